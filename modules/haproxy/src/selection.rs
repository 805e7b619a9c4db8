//! Which servers a task is about, and what to say of names that match none.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, ensure};
use sluice_protocol::close_matches;

use crate::{Name, Server, ServerId, Snapshot};

const MAX_LISTED: usize = 8;

/// `None` matches every name.
pub(crate) struct Selection {
    hosts: Option<BTreeSet<Name>>,
    backends: Option<BTreeSet<Name>>,
    pub only: Option<HashSet<ServerId>>,
}

impl Selection {
    pub fn new(hosts: Option<Vec<Name>>, backends: Option<Vec<Name>>) -> Result<Self> {
        let set = |option, names: Option<Vec<Name>>| {
            ensure!(names.as_ref().is_none_or(|names| !names.is_empty()), "option {option} is an empty list");
            Ok(names.map(BTreeSet::from_iter))
        };
        Ok(Selection { hosts: set("host", hosts)?, backends: set("backend", backends)?, only: None })
    }

    pub fn names_hosts(&self) -> bool {
        self.hosts.is_some()
    }

    pub fn has_backend(&self, backend: &Name) -> bool {
        self.backends.as_ref().is_none_or(|backends| backends.contains(backend))
    }

    pub fn has(&self, id: &ServerId) -> bool {
        self.hosts.as_ref().is_none_or(|hosts| hosts.contains(&id.name))
            && self.has_backend(&id.backend)
            && self.only.as_ref().is_none_or(|only| only.contains(id))
    }

    /// Names each host found nowhere, and each named backend that has none of the hosts.
    pub fn misses(&self, snapshots: &[Snapshot]) -> Option<String> {
        let all = || snapshots.iter().flat_map(|snapshot| &snapshot.servers).map(Server::id);
        let (found_backends, found_hosts): (HashSet<_>, HashSet<_>) =
            all().filter(|id| self.has(id)).map(|id| (&id.backend, &id.name)).unzip();
        let mut misses = BTreeSet::new();
        let first = |names: &Option<BTreeSet<Name>>| names.as_ref().and_then(|names| names.first().cloned());
        for host in self.hosts.iter().flatten().filter(|host| !found_hosts.contains(host)) {
            misses.insert((first(&self.backends), Some(host.clone())));
        }
        for backend in self.backends.iter().flatten().filter(|backend| !found_backends.contains(backend)) {
            misses.insert((Some(backend.clone()), first(&self.hosts)));
        }
        let describe = |(backend, host): (Option<Name>, Option<Name>)| {
            let exists = |backend: &Name| all().any(|id| id.backend == *backend);
            let hint = match (&backend, &host) {
                (Some(backend), _) if !exists(backend) => {
                    let close = close_matches(backend.as_str(), all().map(|id| id.backend.as_str()));
                    format!("no backend of that name has servers{}", suggestion(&close))
                }
                (_, Some(host)) => {
                    let beside =
                        all().filter(|id| backend.as_ref().is_none_or(|backend| id.backend == *backend));
                    let close = close_matches(host.as_str(), beside.map(|id| id.name.as_str()));
                    format!(
                        "host is the name after `server` in HAProxy's configuration{}",
                        suggestion(&close)
                    )
                }
                _ => String::new(),
            };
            match (backend, host) {
                (Some(backend), Some(host)) => format!("unable to find server {backend}/{host} ({hint})"),
                (None, Some(host)) => format!("unable to find server {host} in any backend ({hint})"),
                (backend, None) => {
                    format!("unable to find backend {} ({hint})", backend.expect("one is named"))
                }
            }
        };
        (!misses.is_empty()).then(|| listed(misses, describe))
    }
}

fn suggestion(close: &[&str]) -> String {
    if close.is_empty() { String::new() } else { format!("; did you mean {}?", close.join(" or ")) }
}

/// The first few items, for a message.
pub(crate) fn listed<T>(items: impl IntoIterator<Item = T>, describe: impl FnMut(T) -> String) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(MAX_LISTED).map(describe).collect::<Vec<_>>().join("; ");
    match items.count() {
        0 => shown,
        more => format!("{shown}; and {more} more"),
    }
}
