//! What a balancer shows, set beside its record.

use std::collections::HashSet;

use anyhow::Result;

use crate::balancer::Balancer;
use crate::member::{Host, Member, NotFound};
use crate::record::{Entry, Key};

/// The most hosts that a survey may fail to find. Each one costs another observation.
const MAX_MISSES: usize = 20;

/// Gives the members of the hosts that are found, and the first miss. The others leave `hosts`.
pub fn observe_those_found(
    balancer: &mut dyn Balancer,
    hosts: &mut Vec<Host>,
) -> Result<(Vec<Member>, Option<anyhow::Error>)> {
    let mut misses = Vec::new();
    loop {
        let error = match balancer.observe(hosts) {
            Ok(members) => return Ok((members, misses.into_iter().next())),
            Err(error) => error,
        };
        match error.downcast_ref() {
            Some(NotFound::Server { host: missing, .. }) if misses.len() < MAX_MISSES => {
                hosts.retain(|host| host.name != *missing);
            }
            _ => return Err(error),
        }
        misses.push(error);
    }
}

/// The entries, with the balancer's current name in place of any other, as when an earlier run used another socket.
pub fn under_one_name(entries: &[Entry], members: &[Member], balancer: &dyn Balancer) -> Vec<Entry> {
    let mut entries = entries.to_vec();
    let Some(name) = members.first().map(|member| &member.key.balancer) else { return entries };
    let others: HashSet<String> =
        entries.iter().map(|entry| entry.key.balancer.clone()).filter(|other| other != name).collect();
    for other in others.iter().filter(|other| balancer.is_also_called(other)) {
        entries
            .iter_mut()
            .filter(|entry| entry.key.balancer == *other)
            .for_each(|entry| entry.key.balancer.clone_from(name));
    }
    entries
}

/// Adds the remembered entries that the record has lost.
pub fn recall(entries: &mut Vec<Entry>, remembered: &[Entry]) {
    let recorded: HashSet<Key> = entries.iter().map(|entry| entry.key.clone()).collect();
    entries.extend(remembered.iter().filter(|entry| !recorded.contains(&entry.key)).cloned());
}

/// Tells each host that is found by its address in which slots it was taken out.
pub fn note_slots(hosts: &mut [Host], entries: &[Entry]) {
    for host in hosts.iter_mut().filter(|host| host.address.is_some()) {
        let is_its = |entry: &&Entry| {
            entry.ownership.as_ref().is_some_and(|it| it.host == host.name && it.server == host.server)
        };
        host.recorded = entries.iter().filter(is_its).map(|entry| entry.key.clone()).collect();
    }
}
