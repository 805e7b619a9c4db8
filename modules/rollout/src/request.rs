//! What a step is asked to do, and how it can end.

use std::path::PathBuf;
use std::time::Duration;

use sluice_capacity::MinAvailable;

use crate::balancer::DrainPolicy;
use crate::decide::{Claimant, Step};
use crate::health::Sick;
use crate::member::Host;
use crate::ramp::Share;
use crate::record::Entry;

pub struct Desired {
    pub step: Step,
    pub hosts: Vec<Host>,
    /// The id of the batch, so that an undo puts back only what that batch took out.
    pub run: String,
    pub claimant: Claimant,
    /// The claimant releases the servers as soon as they are drained.
    pub releases: bool,
    pub timeout: Duration,
    pub drain_policy: DrainPolicy,
    pub floor: MinAvailable,
    /// For servers that are to be watched: the share of their weight that they get, or will get first.
    /// A restore then keeps their entries, and leaves the slow start to the restore that follows the watch.
    pub share: Option<Share>,
    /// For a watch: the pools where the hosts were last seen, and how often to probe where nothing is counted.
    pub watched_pools: Vec<String>,
    pub probes: u8,
    /// The claimant's entries as it last saw them, in case the record has been deleted.
    pub remembered: Vec<Entry>,
    pub lists_servers: bool,
    pub record_folder: PathBuf,
}

#[derive(Debug, PartialEq)]
pub enum End {
    Reached,
    /// A guard has ended, and still has servers to keep out.
    StillGuarding,
    /// What was left on each server at the deadline.
    NotDrained(Vec<String>),
    /// All hosts are back and forgotten but these.
    BackExcept(Sick),
}
