//! What a rollout needs of a balancer.

use anyhow::Result;
use sluice_capacity::MinAvailable;
use sluice_sys::wait::Deadline;

use crate::journal::Journal;
use crate::member::{Host, Member};
use crate::reading::Reading;
use crate::record::{Key, Setting};
use crate::survey::Listed;

/// How much traffic a member is to get.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Traffic {
    /// No new clients, and nothing is cut. A server that is already fully out stays out.
    Stopped,
    /// None, at once.
    Out,
    /// The traffic that `setting` allows. A server that the balancer checks gets it only once a check has passed. Its
    /// agent check is switched on unless `agent` is false. `weight` replaces its current weight.
    Restored { setting: Setting, agent: Option<bool>, weight: Option<u32> },
}

/// How a wait for connections ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct DrainPolicy {
    /// At the deadline, cut the remaining connections, or go on without them if they cannot be cut.
    pub force: bool,
    /// If connections may remain that cannot be counted, keep waiting until the deadline.
    pub await_certainty: bool,
}

pub trait Balancer {
    /// The setting of a server that is out.
    fn out(&self) -> Setting;

    /// Every host's servers as they are now. A host without one is a [`NotFound`](crate::NotFound).
    fn observe(&mut self, hosts: &[Host]) -> Result<Vec<Member>>;

    /// Whether the record's name for some balancer means this one, reached another way.
    fn is_also_called(&self, _name: &str) -> bool {
        false
    }

    /// All the servers of the last observation, including those of other hosts.
    fn roster(&self) -> Vec<Listed> {
        Vec::new()
    }

    /// Whether it has started anew since the last observation. It is asked every few milliseconds.
    fn has_restarted(&self) -> bool {
        false
    }

    /// After a restart: takes the members out by the quickest way, unchecked. Gives whether they were in service.
    fn hurry_out(&self, _members: &[&Member]) -> Result<bool> {
        Ok(false)
    }

    /// Refuses if taking all these out at once would leave a pool under the floor. Notes what is
    /// worth knowing before the first change.
    fn check(&self, members: &[&Member], floor: MinAvailable, journal: &mut Journal) -> Result<()>;

    /// Changes the members and reads them back, unless that would take a pool under the floor.
    fn set(&self, members: &[(&Member, Traffic)], floor: MinAvailable, journal: &mut Journal) -> Result<()>;

    /// Waits for the connections of stopped members to end, and leaves them out. Describes what is
    /// left at the deadline, unless it is to be cut or passed over.
    fn await_empty(
        &self,
        members: &[&Member],
        deadline: &Deadline,
        drain_policy: DrainPolicy,
        journal: &mut Journal,
    ) -> Result<Vec<String>>;

    /// Waits until the members may be restored. Gives those that are not ready, and why.
    fn await_ready(&self, _members: &[&Member], _deadline: &Deadline) -> Result<Vec<(Key, String)>> {
        Ok(Vec::new())
    }

    /// Waits for the balancer's own checks of members that were restored to these settings. Gives
    /// those that fail them, and why.
    fn await_healthy(
        &self,
        members: &[(&Member, Setting)],
        deadline: &Deadline,
    ) -> Result<Vec<(Key, String)>>;

    /// The sessions of each member, in old processes too. `None` where they cannot be counted.
    fn sessions(&self, members: &[&Member]) -> Result<Vec<Option<u64>>>;

    /// The balancer's counters for each server in the hosts' pools. `pools` is where the hosts were last seen. `None`
    /// if it counts nothing, and the hosts are to be probed instead.
    fn counts(&self, _hosts: &[Host], _pools: &[String]) -> Result<Option<Reading>> {
        Ok(None)
    }

    /// Of members that were restored and do not serve, those that only wait for other hosts to return.
    fn kept_out_by_others(&self, _members: &[&Member]) -> Result<Vec<Key>> {
        Ok(Vec::new())
    }
}

/// The balancer is not running on this machine, as a standby may not be.
#[derive(Debug, thiserror::Error)]
#[error("the balancer is not running")]
pub struct Unavailable;
