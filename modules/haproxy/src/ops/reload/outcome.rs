//! What a reload did.

use std::collections::BTreeSet;

use std::time::Duration;

use crate::state_file::Unloaded;
use crate::{Server, ServerId};

/// What is worth knowing, and does not stop the work.
#[derive(Debug)]
pub enum Notice {
    /// These were in service, and the configuration does not have them, or not with their address.
    Dropped(Vec<ServerId>),
    /// A task has deleted these and the configuration still has them, so they are in maintenance.
    Deleted(Vec<ServerId>),
    /// The new process ran without these servers' state for at most this long.
    Gap(Vec<ServerId>, Duration),
    /// These slots were out or reweighed, and none has their address now.
    Unplaced(Vec<ServerId>),
    /// This many stick table entries have a key that cannot be written in a command.
    UnwritableKeys(usize),
    StateFile(Unloaded),
}

/// The servers that a reload adds and removes, or has.
#[derive(Default)]
pub struct Turnover {
    pub added: BTreeSet<ServerId>,
    pub removed: BTreeSet<ServerId>,
}

/// Filled in as the work goes, so that it is true after an error too.
#[derive(Default)]
pub struct Outcome {
    /// True also if HAProxy may have reloaded.
    pub has_reloaded: bool,
    pub workers: Vec<u32>,
    pub turnover: Turnover,
    /// The servers whose run-time settings were carried over.
    pub kept: BTreeSet<ServerId>,
    /// The servers that should get traffic now: those that did before, and new ones.
    pub due: BTreeSet<ServerId>,
}

pub fn ids<'a, All: FromIterator<ServerId>>(servers: impl Iterator<Item = &'a Server>) -> All {
    servers.map(|server| server.id().clone()).collect()
}
