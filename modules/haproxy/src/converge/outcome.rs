//! What became of the servers.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sluice_capacity::LastServer;
use sluice_sys::text::{counted, listed};

use super::instances::Instances;
use super::progress::Entry;
use crate::{Misses, Name, Server, ServerId};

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
    /// `None` if a process that cannot be seen may hold some.
    pub sessions_left: Option<u64>,
    pub sessions_cut: u64,
}

/// What is worth knowing, and does not stop the work.
#[derive(Debug)]
pub enum Notice {
    NotFound(Misses),
    LastServers(Vec<LastServer>),
    /// The floor holds in these backends only by servers that may not do a full server's work.
    ThinFloor(Vec<Thin>),
    /// These have weight 0 in the configuration and get requests all the same, which the floor does not count.
    OutsideFloor(Vec<ServerId>),
    /// A reload would not take these backends' state from the file.
    StateFileNotLoaded {
        file: PathBuf,
        backends: Vec<Name>,
        why: NotLoaded,
    },
    /// These slots would get their state from the file at a reload, and their address from DNS alone.
    AddressNotLoaded(Vec<ServerId>),
    /// Their agent is on while they are out.
    AgentMayUndo(Vec<ServerId>),
    /// They are given a weight while their agent is on.
    AgentMayReweigh(Vec<ServerId>),
    /// Under `nbproc`.
    UnreachedProcesses {
        configured: usize,
        reached: usize,
    },
    /// Enabled, and kept out by something else.
    StillOut(Vec<Server>),
    /// Enabled while their health check is off or paused.
    Unchecked(Vec<ServerId>),
    /// The wait ended after so long with these left.
    WentOn(Duration, Vec<Sessions>),
    /// There may be old workers whose sessions cannot be counted.
    HiddenOldWorkers(Hidden),
    /// Old workers hold so many clients that have no server yet.
    IdleClients(u64),
    /// These sessions were to be cut, and are in old processes that no master socket reaches.
    Uncut(Vec<Sessions>),
    /// These were empty, and got new requests all the same.
    StillReached(Vec<Server>),
    /// These were chosen by address, and since a reload no slot of their backend has that address.
    Unplaced(Vec<Server>),
    /// It has a new address, and connections to its old one may be reused.
    OldAddressInUse(ServerId),
    /// It gets an IP that its health does not come from.
    CheckedElsewhere(ServerId),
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
            | Self::OldAddressInUse(_)
            | Self::CheckedElsewhere(_)
            | Self::StickyUnproven(_)
            | Self::OutsideFloor(_)
            | Self::StateFileNotLoaded { .. }
            | Self::AddressNotLoaded(_)
            | Self::AgentMayUndo(_)
            | Self::AgentMayReweigh(_)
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

#[derive(Debug, PartialEq)]
pub enum NotLoaded {
    /// There is no `load-server-state-from-file`.
    NoLoadLine,
    /// There is no `server-state-file`.
    NoFileLine,
    /// By HAProxy's own path.
    OtherFile(PathBuf),
    /// It depends on a variable or an `.if`.
    Conditional,
    /// The configuration cannot be read from here.
    CannotTell,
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

/// Sessions that outlived being cut.
#[derive(Debug)]
pub struct Survivors {
    pub(super) cut_for: Duration,
    pub(super) left: Vec<Sessions>,
}

impl std::error::Error for Survivors {}

impl fmt::Display for Survivors {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "sessions were cut for {:?}, yet {}. Look for `option persist` or `force-persist`, which send clients \
             to a server even in maintenance",
            self.cut_for,
            listed(&self.left, ToString::to_string)
        )
    }
}

/// What is left on one server.
#[derive(Debug)]
pub struct Sessions {
    pub server: ServerId,
    total: u64,
    queued: u64,
    in_old_workers: u64,
    on_trackers: u64,
    sticky: bool,
}

impl Sessions {
    pub(super) fn of(instances: &Instances, id: &ServerId) -> Self {
        Sessions {
            server: id.clone(),
            total: instances.load(id),
            queued: instances.members(id).map(|member| member.server.stat.queue).sum(),
            in_old_workers: instances.progress.entry(id).old_sessions,
            on_trackers: instances.members(id).flat_map(|member| &member.followers).map(Server::load).sum(),
            sticky: instances.members(id).any(|member| member.sticky_since().is_some()),
        }
    }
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

impl Outcome {
    /// `all_seen` is false when there may be sessions that nobody could count.
    pub(super) fn new(instances: Instances, end: Result<End>, all_seen: bool, drained: bool) -> Self {
        let server = |entry: &Entry| ServerOutcome {
            before: entry.before.clone(),
            after: latest(&instances, entry.before.id()),
            waited: entry.waited.unwrap_or_default(),
            sessions_left: all_seen.then(|| instances.load(entry.before.id())),
            sessions_cut: entry.cut,
        };
        let servers = instances.progress.entries.iter().map(server).collect();
        Outcome {
            end,
            servers,
            reloaded: instances.reloads() > 0,
            drained,
            commands: instances.progress.commands,
        }
    }
}

/// Where processes differ, from one that has not arrived. The sessions are the sum.
fn latest(instances: &Instances, id: &ServerId) -> Option<Server> {
    let copies = || instances.members(id).map(|member| &member.server);
    let lagging = copies().find(|server| server.setting() != instances.desired.setting(server));
    let mut server = lagging.or(copies().next())?.clone();
    server.stat.sessions = copies().map(|server| server.stat.sessions).sum();
    Some(server)
}
