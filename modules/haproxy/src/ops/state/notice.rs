use std::time::Duration;

use sluice_capacity::LastServer;

use super::Sessions;
use crate::state_file::Unloaded;
use crate::{Misses, Name, Server, ServerId};

/// What is worth knowing, and does not stop the work.
#[derive(Debug)]
pub enum Notice {
    NotFound(Misses),
    LastServers(Vec<LastServer>),
    /// These backends meet the floor only with servers that may not do a full server's work.
    ThinFloor(Vec<Thin>),
    /// These have weight 0 in the configuration and get requests all the same, which the floor does not count.
    OutsideFloor(Vec<ServerId>),
    StateFile(Unloaded),
    /// Their agent is on while they are out.
    AgentMayUndo(Vec<ServerId>),
    /// They are given a weight while their agent is on.
    AgentMayReweigh(Vec<ServerId>),
    /// They are put back on another port than the configuration's.
    OtherPort(Vec<ServerId>),
    /// Under `nbproc`.
    UnreachedProcesses {
        configured: usize,
        reached: usize,
    },
    /// Enabled, and kept out by something else.
    StillOut(Vec<Server>),
    /// Enabled while their health check is off or paused.
    Unchecked(Vec<ServerId>),
    /// The wait ended after this long, with these sessions left.
    WentOn(Duration, Vec<Sessions>),
    /// There may be old workers whose sessions cannot be counted.
    HiddenOldWorkers(Hidden),
    /// Old workers have this many clients that may yet be given any server.
    IdleClients(u64),
    /// These sessions were to be cut, and are in old processes that no master socket reaches.
    Uncut(Vec<Sessions>),
    /// These were empty, and got new requests all the same.
    StillReached(Vec<Server>),
    /// These were chosen by address, and since a reload no slot of their backend has that address.
    Unplaced(Vec<Server>),
    /// It has moved, and clients that bypass the balancing reach it before its check has passed.
    StickyUnproven(ServerId),
}

impl Notice {
    /// After a wait that reached its end, `drained` is false exactly when there is such a notice.
    pub fn casts_doubt_on_drain(&self) -> bool {
        match self {
            Self::NotFound(misses) => misses.found_nothing(),
            Self::UnreachedProcesses { .. }
            | Self::WentOn(..)
            | Self::HiddenOldWorkers(_)
            | Self::IdleClients(_)
            | Self::Uncut(_)
            | Self::Unplaced(_)
            | Self::StillReached(_) => true,
            Self::LastServers(_)
            | Self::ThinFloor(_)
            | Self::StickyUnproven(_)
            | Self::OutsideFloor(_)
            | Self::StateFile(_)
            | Self::AgentMayUndo(_)
            | Self::AgentMayReweigh(_)
            | Self::OtherPort(_)
            | Self::StillOut(_)
            | Self::Unchecked(_) => false,
        }
    }
}

/// What a backend is left to rely on.
#[derive(Debug)]
pub struct Thin {
    pub backend: Name,
    /// Servers in slowstart, or else a backup.
    pub servers: Vec<Server>,
}

/// Why old workers' sessions cannot be counted. There is no master socket for them in any case.
#[derive(Debug, PartialEq)]
pub enum Hidden {
    /// HAProxy's process is not among those that this host shows, so there may be old workers or none.
    OutOfSight,
    /// These old processes run, and we may not read their open files.
    Unreadable(Vec<u32>),
    /// These old processes run, and a server has no IP address to know its connections by.
    NoAddress(Vec<u32>),
}
