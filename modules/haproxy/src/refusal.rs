//! Why a task refuses to go on. The module adds the cure, in terms of its own options.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use sluice_sys::text::listed;

use crate::reply::Switch;
use crate::{Address, Misses, Name, Selection, Server, ServerId, Setting, Snapshot};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// None of these usual places has one.
    #[error("found no HAProxy socket at {}", .0.join(", "))]
    NoSocket(Vec<&'static str>),
    #[error("found several HAProxy sockets: {}", Vec::from_iter(.0.iter().map(Address::to_string)).join(", "))]
    SeveralSockets(Vec<Address>),
    #[error("{0}")]
    NotFound(Misses),
    #[error(
        "several servers share the name {}, and a command reaches only the first. Give each a name of its own in \
         HAProxy's configuration",
        names(.0)
    )]
    Ambiguous(Vec<ServerId>),
    #[error("Agent was not configured on {}, so it cannot be enabled", names(.0))]
    NoAgent(Vec<ServerId>),
    #[error("Health check was not configured on {}, so it cannot be enabled", names(.0))]
    NoHealthCheck(Vec<ServerId>),
    #[error("{} cannot serve HAProxy instances with different servers", .0.display())]
    SharedStateFile(PathBuf),
    #[error(
        "cannot write state_file {} ({cause:#}), so a reload would lose the servers' state. Use become, or set \
         state_file: false",
        .path.display()
    )]
    StateFile { path: PathBuf, cause: anyhow::Error },
    #[error(
        "this user may not read {}, so it cannot keep the state file that a reload may load. Use become, or set \
         state_file to that file or to false",
        .0.display()
    )]
    ForbiddenConfiguration(PathBuf),
    /// Requests could reach the server, or be cut, although the task has said that it is out.
    #[error("{0}")]
    Exposure(Exposure),
    /// HAProxy runs without a master, or with one that cannot be reached from here.
    #[error("found no master of this HAProxy to reload it through")]
    NoMaster,
    /// HAProxy's program or files are not where this task could check them.
    #[error("cannot check the configuration: {0}")]
    CannotValidate(&'static str),
    /// These servers are to be added, and no address is given.
    #[error("{} does not exist", names(.0))]
    NoAddress(Vec<ServerId>),
    /// A new server would not be what a line in the configuration would make it.
    #[error("{0} cannot be added like the backend's other servers: {1}")]
    Unlike(Name, String),
    /// A reload or a move would lose requests or state.
    #[error("{0}")]
    Loss(String),
    /// Something undid a setting that HAProxy had accepted.
    #[error("{server} was set to ({wanted}) but is now ({found}). {}", match .found.agent {
        Switch::Enabled => "Its agent check undoes the state",
        _ => "Something else is changing this server. Stop that, and run the task again",
    })]
    Overruled { server: ServerId, wanted: Setting, found: Setting },
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Exposure {
    #[error("backend {backend} has `{way}` and `{rule}`, which send clients to a server even in maintenance")]
    Forced { backend: Name, way: String, rule: &'static str },
    #[error(
        "clients reach {server} by `{way}`, which only maintenance stops, and `on-marked-down shutdown-sessions` would \
         then cut their requests"
    )]
    StickyAndCut { server: ServerId, way: String },
    #[error(
        "{twin} has the address and port of {server} under another name, and would go on getting requests"
    )]
    Twin { server: ServerId, twin: ServerId },
    #[error("HAProxy runs {configured} processes (nbproc), and only {reached} can be reached")]
    UnreachedProcesses { configured: usize, reached: usize },
    #[error(
        "HAProxy's processes cannot be seen from here, so the sessions of old workers cannot be waited for"
    )]
    OutOfSight,
}

impl Exposure {
    /// A server in service, in a backend that has none of the chosen ones, and at the address of one of them.
    pub fn of_twin(snapshot: &Snapshot, is_chosen: impl Fn(&Server) -> bool) -> Option<Self> {
        let chosen = snapshot.servers.iter().filter(|server| is_chosen(server));
        let tracked: HashSet<_> = chosen.clone().filter_map(|it| it.stat.tracks.as_ref()).collect();
        let is_only_for_checks = |it: &Server| tracked.contains(it.id()) && it.stat.total_sessions == 0;
        let by_address: HashMap<_, _> = chosen.filter_map(|it| Some((it.address()?, it.id()))).collect();
        let others = snapshot.pools().filter(|pool| !pool.iter().any(&is_chosen)).flatten();
        // A tracker goes out with the server that it tracks.
        others
            .filter(|it| it.takes_clients() && it.stat.tracks.is_none() && !is_only_for_checks(it))
            .find_map(|twin| {
                let server = (*by_address.get(&twin.address()?)?).clone();
                Some(Exposure::Twin { server, twin: twin.id().clone() })
            })
    }
}

impl Refusal {
    /// HAProxy lets servers of a backend share a name if each has an `id`.
    pub(crate) fn unless_names_are_distinct(snapshot: &Snapshot, selection: &Selection) -> Result<(), Self> {
        let shared = selection.shared_names(snapshot);
        if shared.is_empty() { Ok(()) } else { Err(Refusal::Ambiguous(shared)) }
    }
}

fn names(servers: &[ServerId]) -> String {
    listed(servers, ToString::to_string)
}
