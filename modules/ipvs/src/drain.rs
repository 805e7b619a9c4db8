//! Waiting for servers of weight 0 to empty.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, bail};
use sluice_sys::wait::Deadline;

use crate::address::{Protocol, ServiceKey};
use crate::keepalived::Keepalived;
use crate::kernel::{Ipvs, Servers, host};
use crate::table::{Live, Server, Service};

const MAX_RELOADS_IN_A_ROW: usize = 5;

/// What still reaches a server that has weight 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sessions {
    /// Open TCP and SCTP connections.
    pub connections: u32,
    /// UDP has no close, so a flow lasts until it has been silent for IPVS's UDP timeout.
    pub udp_flows: u32,
    /// Persistent clients, whose next connection still goes to the server.
    pub persistent_clients: u32,
}

impl Sessions {
    pub fn total(self) -> u64 {
        u64::from(self.connections) + u64::from(self.udp_flows) + u64::from(self.persistent_clients)
    }
}

impl fmt::Display for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kinds = [
            (self.connections, "active connection", ""),
            (
                self.udp_flows,
                "UDP flow",
                " (a flow ends after a silence as long as `ipvsadm -L --timeout` shows)",
            ),
            (
                self.persistent_clients,
                "persistent client",
                " (the sysctl net.ipv4.vs.expire_quiescent_template=1 sends those to other servers)",
            ),
        ];
        let mut separator = "";
        for (count, kind, hint) in kinds.into_iter().filter(|(count, ..)| *count > 0) {
            write!(f, "{separator}{count} {kind}{}{hint}", if count == 1 { "" } else { "s" })?;
            separator = " and ";
        }
        Ok(())
    }
}

/// How the wait ended for one server.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Drained {
    /// Since the wait began.
    pub waited: Duration,
    pub left: Sessions,
    /// Something else deleted it meanwhile, so nothing is known of its sessions.
    pub vanished: bool,
}

/// Counts the sessions of each server, as it was read.
pub fn sessions(ipvs: &Ipvs, service: &Service, servers: &[&Live<Server>]) -> Result<Vec<Sessions>> {
    let protocol = service.key.protocol();
    let sticky = service.persistence.is_some() && host::sysctls().keeps_clients(service);
    // A mark may carry any protocol, and "inactive" mixes UDP flows with closed TCP connections.
    let mixed = protocol == Protocol::Fwmark && servers.iter().any(|server| server.connections.inactive > 0);
    let marked_flows = if mixed { udp_flows(ipvs, service, servers)? } else { BTreeMap::new() };
    let count = |server: &&Live<Server>| Sessions {
        connections: server.connections.active,
        udp_flows: match protocol {
            Protocol::Udp => server.connections.inactive,
            _ => marked_flows
                .get(&service.destination(server.entry.address))
                .map_or(0, |flows| server.connections.inactive.min(*flows)),
        },
        persistent_clients: if sticky { server.connections.persistent } else { 0 },
    };
    Ok(servers.iter().map(count).collect())
}

/// The connection table does not name a flow's service, so the counts may be too high but never too low.
fn udp_flows(ipvs: &Ipvs, service: &Service, servers: &[&Live<Server>]) -> Result<BTreeMap<SocketAddr, u32>> {
    let mut counts = BTreeMap::new();
    counts.extend(servers.iter().map(|server| (service.destination(server.entry.address), 0)));
    ipvs.flows(|flow| {
        if flow.protocol == Protocol::Udp && !flow.is_template() {
            for address in [flow.server_address, SocketAddr::new(flow.server_address.ip(), 0)] {
                counts.entry(address).and_modify(|count| *count += 1);
            }
        }
        ControlFlow::Continue(())
    })?;
    Ok(counts)
}

/// Waits until all the servers, which must have weight 0, are empty at once, or until the deadline.
///
/// Gives an outcome for each, in their order. Fails if one gets a weight again.
pub fn wait(
    ipvs: &mut Ipvs,
    service: &Service,
    servers: &[SocketAddr],
    deadline: &Deadline,
) -> Result<Vec<Drained>> {
    watch(service.key, servers, deadline, || {
        let mut table = ipvs.servers_with(service.key, servers)?;
        // A keepalived reload briefly gives a held server its weight. keepalived answers only after the
        // reload, so ask it and then read the table again.
        for _ in 0..MAX_RELOADS_IN_A_ROW {
            let has_weight = |address| table.get(address).is_some_and(|server| server.entry.weight > 0);
            if !servers.iter().any(has_weight)
                || !Keepalived::observe().is_ok_and(|all| !all.files.is_empty())
            {
                break;
            }
            table = ipvs.servers_with(service.key, servers)?;
        }
        let found: Vec<&Live<Server>> = servers.iter().filter_map(|address| table.get(address)).collect();
        let counts = sessions(ipvs, service, &found)?;
        Ok((table, counts))
    })
}

/// `observe` gives the table, and the sessions of those of the servers that are in it.
fn watch(
    key: ServiceKey,
    servers: &[SocketAddr],
    deadline: &Deadline,
    mut observe: impl FnMut() -> Result<(Servers, Vec<Sessions>)>,
) -> Result<Vec<Drained>> {
    let mut outcomes: Vec<Option<Drained>> = vec![None; servers.len()];
    deadline.until(|| -> Result<bool> {
        let (table, counts) = observe()?;
        let (mut counts, waited) = (counts.into_iter(), deadline.elapsed());
        for (address, outcome) in servers.iter().zip(&mut outcomes) {
            let found = table.get(address);
            if let Some(server) = found.filter(|server| server.entry.weight > 0) {
                bail!(revived(key, &server.entry));
            }
            let left = found.and_then(|_| counts.next()).unwrap_or_default();
            let emptied = outcome.filter(|earlier| earlier.left.total() == 0 && left.total() == 0);
            let waited = emptied.map_or(waited, |earlier| earlier.waited);
            *outcome = Some(Drained { waited, left, vanished: found.is_none() });
        }
        Ok(outcomes.iter().flatten().all(|outcome| outcome.left.total() == 0))
    })?;
    Ok(outcomes.into_iter().flatten().collect())
}

pub(crate) fn revived(key: ServiceKey, Server { address, weight, .. }: &Server) -> String {
    format!(
        "the server {address} of {key} got weight {weight} while it was draining: something else, such as \
         keepalived, manages it. It is in service again, so take it out there"
    )
}

#[cfg(test)]
mod tests {
    use sluice_sys::testing::FakeClock;

    use super::*;

    /// A server in each second of the wait: its connections, `-` for gone, or `w` for a weight above 0.
    /// The last lasts. Gives each one's whole seconds waited, and what was left.
    fn watched(timelines: [&str; 2]) -> Result<String> {
        let clock = FakeClock::default();
        let deadline = Deadline::on(&clock, Duration::from_secs(5));
        let servers = [1, 2].map(|host| SocketAddr::from(([198, 51, 100, host], 80)));
        let outcomes = watch(ServiceKey::Tcp(servers[0]), &servers, &deadline, || {
            let (mut table, mut counts) = (Servers::new(), Vec::new());
            for (address, timeline) in servers.into_iter().zip(timelines) {
                let now = timeline.chars().take(deadline.elapsed().as_secs() as usize + 1).last().unwrap();
                if now != '-' {
                    let entry = Server { weight: (now == 'w').into(), ..Server::new(address) };
                    table.insert(
                        address,
                        Live { entry, connections: Default::default(), counters: Default::default() },
                    );
                    counts
                        .push(Sessions { connections: now.to_digit(10).unwrap_or(0), ..Default::default() });
                }
            }
            Ok((table, counts))
        })?;
        let show = |outcome: &Drained| {
            format!(
                "{}s:{}",
                outcome.waited.as_secs(),
                if outcome.vanished { "-".into() } else { outcome.left.total().to_string() }
            )
        };
        Ok(Vec::from_iter(outcomes.iter().map(show)).join(" "))
    }

    #[test]
    fn the_wait_ends_when_all_are_empty_at_once() {
        for (timelines, expected) in [
            (["0", "0"], "0s:0 0s:0"),
            (["10", "3210"], "1s:0 3s:0"),
            (["0110", "110"], "3s:0 2s:0"),
            (["0", "2"], "0s:0 5s:2"),
            (["111110", "0"], "5s:0 0s:0"),
            (["1-", "2220"], "1s:- 3s:0"),
        ] {
            assert_eq!(watched(timelines).unwrap(), expected, "{timelines:?}");
        }
    }

    #[test]
    fn a_server_that_gets_a_weight_ends_the_wait_even_if_it_was_empty() {
        assert!(watched(["00w", "1"]).unwrap_err().to_string().contains("got weight 1"));
    }
}
