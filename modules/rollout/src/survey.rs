//! Who has which hosts out of a balancer. Pure.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;

use crate::member::Member;
use crate::record::{Entry, Key, Owner, Phase};

/// What an entry says of its host.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Holding {
    pub host: String,
    pub owner: Option<Owner>,
    pub since: String,
    pub phase: Phase,
    pub held: bool,
    /// False for a server that is as it was before: somebody has put it back.
    pub out: bool,
}

impl Holding {
    /// `member` is the entry's server, if it was observed.
    pub fn of(entry: &Entry, member: Option<&Member>) -> Self {
        let hold = entry.hold.as_ref();
        let host = member.map(|member| &member.host).or(hold.map(|hold| &hold.host));
        Holding {
            host: host.unwrap_or(&entry.key.server).clone(),
            owner: hold.map(|hold| hold.owner.clone()),
            since: hold.map(|hold| hold.since.clone()).unwrap_or_default(),
            phase: hold.map_or(Phase::Out, |hold| hold.phase),
            held: hold.is_some_and(|hold| hold.held),
            out: member.is_none_or(|member| !member.setting.is_like(entry.was)) || entry.weight.is_some(),
        }
    }
}

/// Those of the members, and of the balancer's other hosts.
pub fn holdings(entries: &[Entry], members: &[Member]) -> Vec<Holding> {
    let by_key: HashMap<&Key, &Member> = members.iter().map(|member| (&member.key, member)).collect();
    let hosts: HashSet<&str> = members.iter().map(|member| member.host.as_str()).collect();
    let is_here =
        |entry: &&Entry| members.first().is_none_or(|member| member.key.balancer == entry.key.balancer);
    let holding = |entry: &Entry| {
        let (member, holding) = (by_key.get(&entry.key), Holding::of(entry, by_key.get(&entry.key).copied()));
        // An entry in a pool that the host no longer has, or no longer names, says nothing of it.
        (member.is_some() || !hosts.contains(holding.host.as_str())).then_some(holding)
    };
    entries.iter().filter(is_here).filter_map(holding).collect()
}

/// One server, for people to read.
#[derive(Debug, Serialize)]
pub struct ServerStatus {
    pub host: String,
    pub pool: String,
    pub server: String,
    pub setting: String,
    pub in_service: bool,
    pub serving: bool,
    pub weight: u32,
    pub sessions: Option<u64>,
    pub hold: Option<Holding>,
}

impl ServerStatus {
    pub fn of(member: &Member, entry: Option<&Entry>, sessions: Option<u64>) -> Self {
        ServerStatus {
            host: member.host.clone(),
            pool: member.key.pool.clone(),
            server: member.key.server.clone(),
            setting: member.setting.to_string(),
            in_service: member.setting.is_in_service(),
            serving: member.serving,
            weight: member.weight,
            sessions,
            hold: entry.map(|entry| Holding::of(entry, Some(member))),
        }
    }
}

/// Where a step leaves its hosts on this balancer.
#[derive(Debug, Default, PartialEq)]
pub struct Standing {
    /// A rollout has taken these out, and has not seen them back.
    pub recorded: BTreeSet<String>,
    /// These get new clients in some pool.
    pub serving: BTreeSet<String>,
}

impl Standing {
    pub fn of(entries: &[Entry], members: &[Member]) -> Self {
        let keys: HashSet<&Key> = entries.iter().map(|entry| &entry.key).collect();
        let hosts = |test: &dyn Fn(&Member) -> bool| {
            members.iter().filter(|m| test(m)).map(|m| m.host.clone()).collect()
        };
        Standing {
            recorded: hosts(&|member| keys.contains(&member.key)),
            serving: hosts(&|member| member.serving),
        }
    }
}

/// Another owner holds these.
#[derive(Debug, thiserror::Error)]
#[error("another rollout holds {}", hosts_of(.0))]
pub struct Held(pub Vec<Holding>);

fn hosts_of(holdings: &[Holding]) -> String {
    let hosts: BTreeSet<&str> = holdings.iter().map(|holding| holding.host.as_str()).collect();
    Vec::from_iter(hosts).join(", ")
}
