//! Which servers a task is about, and what to say of names that match none.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use sluice_sys::text::{close_matches, listed};

use crate::{Endpoint, Name, Server, ServerId, Snapshot};

#[derive(Clone)]
pub enum Selection {
    /// Every server that has one of the names, in one of the backends. `None` matches all.
    Named {
        names: Option<BTreeSet<Name>>,
        backends: Option<BTreeSet<Name>>,
    },
    Exactly(BTreeSet<ServerId>),
    /// Those of a selection that are at one of these addresses, whichever slot has it.
    At(Vec<Endpoint>, Box<Selection>),
}

/// What was selected and does not exist, with any names that come close.
#[derive(Debug)]
pub struct Misses {
    text: String,
    found_nothing: bool,
    /// A name or an address matches no server.
    lacks_a_server: bool,
}

impl Misses {
    /// Whether more is missed than a backend that lacks the servers.
    pub fn lacks_a_server(&self) -> bool {
        self.lacks_a_server || self.found_nothing
    }

    /// Whether not one server was selected.
    pub fn found_nothing(&self) -> bool {
        self.found_nothing
    }
}

impl fmt::Display for Misses {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Selection {
    pub fn picks(&self, server: &Server) -> bool {
        match self {
            Self::At(addresses, among) => {
                among.picks(server) && addresses.iter().any(|at| at.is_of(&server.state))
            }
            _ => self.has(server.id()),
        }
    }

    /// As far as the name tells.
    pub fn has(&self, id: &ServerId) -> bool {
        let among =
            |names: &Option<BTreeSet<Name>>, name| names.as_ref().is_none_or(|names| names.contains(name));
        match self {
            Self::Named { names, backends } => among(names, &id.name) && among(backends, &id.backend),
            Self::Exactly(ids) => ids.contains(id),
            Self::At(_, among) => among.has(id),
        }
    }

    /// Of the servers that it picks, those whose name another server of their backend has too.
    pub(crate) fn shared_names(&self, snapshot: &Snapshot) -> Vec<ServerId> {
        let picked = snapshot.servers.iter().filter(|server| self.picks(server)).map(Server::id);
        let mut counts: HashMap<&ServerId, usize> = picked.map(|id| (id, 0)).collect();
        for server in snapshot.servers.iter().filter(|server| self.has(server.id())) {
            counts.entry(server.id()).and_modify(|count| *count += 1);
        }
        let shared = counts.into_iter().filter(|(_, count)| *count > 1).map(|(id, _)| id.clone());
        BTreeSet::from_iter(shared).into_iter().collect()
    }

    /// Each name that is found nowhere, and each named backend that has none of the names.
    pub fn misses(&self, snapshots: &[Snapshot]) -> Option<Misses> {
        let all: Vec<&ServerId> =
            snapshots.iter().flat_map(|snapshot| &snapshot.servers).map(Server::id).collect();
        let found: HashSet<&ServerId> = all.iter().copied().filter(|id| self.has(id)).collect();
        let mut misses = BTreeSet::new();
        let lacks_a_server;
        match self {
            Self::At(addresses, among) => {
                let servers = snapshots.iter().flat_map(|snapshot| &snapshot.servers);
                let found: Vec<&Server> = servers.filter(|server| self.picks(server)).collect();
                let missing =
                    addresses.iter().filter(|at| !found.iter().any(|server| at.is_of(&server.state)));
                let by_name = among.misses(snapshots);
                let lacks_a_server =
                    missing.clone().next().is_some() || by_name.as_ref().is_some_and(Misses::lacks_a_server);
                let texts = by_name.map(|misses| misses.text).into_iter();
                let text = listed(
                    texts.chain(missing.map(|at| format!("unable to find a server at {at}"))),
                    |text| text,
                );
                return (!text.is_empty()).then_some(Misses {
                    text,
                    found_nothing: found.is_empty(),
                    lacks_a_server,
                });
            }
            Self::Exactly(ids) => {
                misses.extend(
                    ids.iter().filter(|id| !found.contains(id)).map(|id| (Some(&id.backend), Some(&id.name))),
                );
                lacks_a_server = !misses.is_empty();
            }
            Self::Named { names, backends } => {
                let (found_backends, found_names): (HashSet<_>, HashSet<_>) =
                    found.iter().map(|id| (&id.backend, &id.name)).unzip();
                for name in names.iter().flatten().filter(|name| !found_names.contains(name)) {
                    misses.insert((backends.iter().flatten().next(), Some(name)));
                }
                lacks_a_server = !misses.is_empty();
                for backend in backends.iter().flatten().filter(|backend| !found_backends.contains(backend)) {
                    misses.insert((Some(backend), names.iter().flatten().next()));
                }
            }
        }
        (!misses.is_empty()).then(|| Misses {
            text: listed(misses, |(backend, name)| describe(backend, name, &all)),
            found_nothing: found.is_empty(),
            lacks_a_server,
        })
    }
}

fn describe(backend: Option<&Name>, name: Option<&Name>, all: &[&ServerId]) -> String {
    let beside = || all.iter().filter(|id| backend.is_none_or(|backend| id.backend == *backend));
    let (hint, close) = match (backend, name) {
        (Some(backend), _) if beside().next().is_none() => (
            "no backend of that name has servers",
            close_matches(backend.as_str(), all.iter().map(|id| id.backend.as_str())),
        ),
        _ => (
            "a server goes by the name after `server` in HAProxy's configuration",
            close_matches(name.map_or("", Name::as_str), beside().map(|id| id.name.as_str())),
        ),
    };
    let what = match (backend, name) {
        (Some(backend), Some(name)) => format!("server {backend}/{name}"),
        (None, Some(name)) => format!("server {name} in any backend"),
        (backend, None) => format!("backend {}", backend.map_or("", Name::as_str)),
    };
    let suggestion =
        if close.is_empty() { String::new() } else { format!("; did you mean {}?", close.join(" or ")) };
    format!("unable to find {what} ({hint}{suggestion})")
}
