//! What a rollout needs of HAProxy and of IPVS.

use anyhow::Result;
use sluice_capacity::MinAvailable;
use sluice_protocol::Report;
use sluice_wait::Deadline;

use crate::probe::Probe;
use crate::record::{Key, Setting};

pub const NOT_DRAINED_ADVICE: &str = "Raise take_out_timeout, or set take_out_shutdown_sessions";

/// A host's server in one pool.
#[derive(Clone)]
pub struct Seat {
    pub host: String,
    pub key: Key,
    /// As observed, or as it is to be restored.
    pub setting: Setting,
    /// For a server that the balancer does not check itself.
    pub probe: Option<Probe>,
}

pub trait Balancer {
    /// The setting of a server that is out.
    fn out(&self) -> Setting;

    /// Refuses if taking all these out at once would leave a pool under the floor.
    fn guard(&self, seats: &[&Seat], floor: MinAvailable) -> Result<()>;

    /// Stops new traffic, and cuts nothing.
    fn stop(&self, seats: &[&Seat], floor: MinAvailable, report: &mut Report) -> Result<()>;

    /// Waits for the connections of stopped servers to end, and leaves them out.
    fn drain(&self, seats: &[&Seat], deadline: &Deadline, force: bool, report: &mut Report) -> Result<()>;

    /// Takes servers out at once.
    fn disable(&self, seats: &[&Seat], report: &mut Report) -> Result<()>;

    /// Gives each seat its setting. A server that the balancer checks gets traffic only once it passes.
    fn enable(&self, seats: &[&Seat], report: &mut Report) -> Result<()>;

    /// Waits for the balancer's own checks of enabled servers. Gives the hosts that fail them, and why.
    fn await_checks(&self, seats: &[&Seat], deadline: &Deadline) -> Result<Vec<(String, String)>>;
}
