//! What became of the servers.

use std::fmt;

use std::time::Duration;

use anyhow::Result;

use sluice_sys::text::{counted, listed};

use crate::{Server, ServerId};

pub struct Outcome {
    /// An error is a fault or a refusal. A timeout is a value.
    pub end: Result<End>,
    /// In HAProxy's order, also after an error.
    pub servers: Vec<ServerOutcome>,
    /// Each command that changed something, or may have.
    pub commands: Vec<String>,
    pub reloaded: bool,
    /// Sessions were waited for or cut, and it is certain that none is left.
    pub drained: bool,
}

#[derive(Debug)]
pub enum End {
    Reached,
    /// At the deadline. The servers are out of rotation, and their sessions go on.
    NotDrained(Vec<Sessions>),
    SurvivedCut(Survivors),
    /// The servers are out, and may still have or get requests. The notices say why.
    InDoubt,
    /// At the deadline. The servers are ready, so their traffic returns when their checks pass.
    NotHealthy(Vec<Server>),
    /// These track a server that is out, which no wait would change.
    Blocked(Vec<Server>),
    /// These left the configuration while they were being enabled.
    Removed(Vec<ServerId>),
}

pub struct ServerOutcome {
    pub before: Server,
    /// `None` for a server that has left the configuration.
    pub after: Option<Server>,
    pub waited: Duration,
    /// `None` if a process that cannot be seen may have some.
    pub sessions_left: Option<u64>,
    pub sessions_cut: u64,
}

/// Sessions that outlived being cut.
#[derive(Debug, thiserror::Error)]
#[error(
    "sessions were cut for {cut_for:?}, yet {}. Look for `option persist` or `force-persist`, which send clients to a \
     server even in maintenance",
    listed(.left, ToString::to_string)
)]
pub struct Survivors {
    pub(super) cut_for: Duration,
    pub(super) left: Vec<Sessions>,
}

/// What is left on one server.
#[derive(Debug)]
pub struct Sessions {
    pub server: ServerId,
    pub(super) total: u64,
    pub(super) queued: u64,
    pub(super) in_old_workers: u64,
    pub(super) on_trackers: u64,
    pub(super) sticky: bool,
}

impl fmt::Display for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} has {} left", self.server, counted(self.total, "session"))?;
        let places = [
            (self.queued, "queued"),
            (self.in_old_workers, "in old workers"),
            (self.on_trackers, "more on servers that track it"),
        ];
        places
            .iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, place)| write!(f, ", {count} {place}"))?;
        if self.sticky {
            f.write_str(", and sticky clients keep arriving, which DRAIN allows and MAINT does not")?;
        }
        Ok(())
    }
}
