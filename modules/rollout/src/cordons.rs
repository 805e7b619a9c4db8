//! Hosts that an operator keeps out. Pure.
//!
//! Each of a host's entries has a copy of its cordon, so the cordon ends when the host's last server is back.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;

use crate::member::Member;
use crate::record::{Cordon, Entry, Key};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cordoning {
    Set,
    Keep,
}

/// The entries that cordon the members' hosts, including entries for pools that the hosts have left.
pub fn of_hosts<'a>(entries: &'a [Entry], members: &[Member]) -> Vec<&'a Entry> {
    let hosts: HashSet<_> = members.iter().map(|member| (&member.key.balancer, &member.host)).collect();
    let is_theirs =
        |entry: &Entry| entry.host().is_some_and(|host| hosts.contains(&(&entry.key.balancer, host)));
    entries.iter().filter(|entry| entry.cordon.is_some() && is_theirs(entry)).collect()
}

pub fn renewed(
    entry: Entry,
    host: &String,
    cordoned: &[&Entry],
    cordoning: Option<Cordoning>,
    new: Cordon,
) -> Entry {
    let cordon = match cordoning {
        Some(Cordoning::Set) => Some(new),
        Some(Cordoning::Keep) => {
            cordoned.iter().find(|it| it.host() == Some(host)).and_then(|it| it.cordon.clone())
        }
        None => None,
    };
    Entry { cordon, ..entry }
}

/// Clears the cordon from entries for pools that a host has left. No step would ever remove those entries, and the
/// host's current entries now carry the cordon.
pub fn leave_old_pools(
    entries: &mut BTreeMap<Key, Entry>,
    cordoned: &[&Entry],
    moves: &[(Member, Option<Entry>)],
) {
    for old in cordoned {
        let its = Vec::from_iter(moves.iter().filter(|(member, _)| old.host() == Some(&member.host)));
        if !its.is_empty()
            && its.iter().all(|(member, _)| member.key != old.key)
            && let Some(entry) = entries.get_mut(&old.key)
        {
            entry.cordon = None;
        }
    }
}
