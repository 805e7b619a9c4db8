//! Who has which hosts out of a balancer. Pure.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::path::PathBuf;

use serde::Serialize;

use crate::member::Member;
use crate::record::{Cordon, Entry, Key, Owner, Phase};

/// What an entry says of its host.
#[derive(Clone, Debug, PartialEq, Serialize, schemars::JsonSchema)]
pub struct RecordedHost {
    pub host: String,
    pub owner: Option<Owner>,
    pub since: String,
    pub phase: Phase,
    pub locked: bool,
    /// False for a server that is as it was before: somebody has put it back.
    pub out: bool,
    pub cordon: Option<Cordon>,
}

impl RecordedHost {
    /// `member` is the entry's server, if it was observed.
    pub fn of(entry: &Entry, member: Option<&Member>) -> Self {
        let ownership = entry.ownership.as_ref();
        let host = member.map(|member| &member.host).or(ownership.map(|ownership| &ownership.host));
        RecordedHost {
            host: host.unwrap_or(&entry.key.server).clone(),
            owner: ownership.map(|ownership| ownership.owner.clone()),
            since: ownership.map(|ownership| ownership.since.clone()).unwrap_or_default(),
            phase: ownership.map_or(Phase::Out, |ownership| ownership.phase),
            locked: ownership.is_some_and(|ownership| ownership.locked),
            out: member.is_none_or(|member| !member.setting.is_like(entry.was)) || entry.weight.is_some(),
            cordon: entry.cordon.clone(),
        }
    }
}

/// What the record says of the members' hosts, and of the balancer's other hosts.
pub fn recorded_hosts(entries: &[Entry], members: &[Member]) -> Vec<RecordedHost> {
    let by_key: HashMap<&Key, &Member> = members.iter().map(|member| (&member.key, member)).collect();
    let hosts: HashSet<&str> = members.iter().map(|member| member.host.as_str()).collect();
    let is_here =
        |entry: &&Entry| members.first().is_none_or(|member| member.key.balancer == entry.key.balancer);
    let recorded_host = |entry: &Entry| {
        let (member, recorded_host) =
            (by_key.get(&entry.key), RecordedHost::of(entry, by_key.get(&entry.key).copied()));
        // An entry in a pool that the host no longer has, or no longer names, says nothing of it but its cordon.
        (member.is_some() || entry.cordon.is_some() || !hosts.contains(recorded_host.host.as_str()))
            .then_some(recorded_host)
    };
    entries.iter().filter(is_here).filter_map(recorded_host).collect()
}

/// One server, for people to read.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct ServerStatus {
    pub host: String,
    pub pool: String,
    pub server: String,
    pub setting: String,
    pub in_service: bool,
    pub serving: bool,
    pub weight: u32,
    pub sessions: Option<u64>,
    pub recorded: Option<RecordedHost>,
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
            recorded: entry.map(|entry| RecordedHost::of(entry, Some(member))),
        }
    }
}

/// A server of the balancer, for the controller to find in the inventory.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, schemars::JsonSchema)]
pub struct Listed {
    pub server: String,
    pub address: Option<IpAddr>,
    /// The host name that its address comes from.
    pub fqdn: Option<String>,
    pub backup: bool,
}

/// Where a step leaves its hosts on this balancer.
#[derive(Debug, Default, PartialEq)]
pub struct Standing {
    /// These get new clients in some pool.
    pub serving: BTreeSet<String>,
    pub pools: BTreeSet<String>,
    /// By host, the entries of those that a rollout has taken out, and has not seen back.
    pub entries: BTreeMap<String, Vec<Entry>>,
}

impl Standing {
    pub fn of(entries: &[Entry], members: &[Member]) -> Self {
        let by_key: HashMap<&Key, &Entry> = entries.iter().map(|entry| (&entry.key, entry)).collect();
        let mut standing = Standing::default();
        for member in members {
            standing.serving.extend(member.serving.then(|| member.host.clone()));
            standing.pools.insert(member.key.pool.clone());
            if let Some(&entry) = by_key.get(&member.key) {
                standing.entries.entry(member.host.clone()).or_default().push(entry.clone());
            }
        }
        standing
    }
}

/// Another user's record on this balancer has these hosts out.
#[derive(Debug, thiserror::Error)]
#[error("{} was taken out by a rollout that logs in as another user, and whose record is in {}", hosts_of(.0), .1.display())]
pub struct LockedByNeighbour(pub Vec<RecordedHost>, pub PathBuf);

/// Another owner has locked these hosts.
#[derive(Debug, thiserror::Error)]
#[error("another rollout has locked {}", hosts_of(.0))]
pub struct Locked(pub Vec<RecordedHost>);

fn hosts_of(recorded_hosts: &[RecordedHost]) -> String {
    let hosts: BTreeSet<&str> =
        recorded_hosts.iter().map(|recorded_host| recorded_host.host.as_str()).collect();
    Vec::from_iter(hosts).join(", ")
}
