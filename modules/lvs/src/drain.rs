//! Waiting for servers of weight 0 to empty.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, bail};
use sluice_wait::Deadline;

use crate::address::{Protocol, ServiceKey};
use crate::kernel::{Ipvs, host};
use crate::table::{Live, Server, Service};

/// What still reaches a server that has weight 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sessions {
    /// Open TCP and SCTP connections.
    pub connections: u32,
    /// UDP has no close, so a flow lasts until it has been silent for IPVS's UDP timeout.
    pub udp_flows: u32,
    /// Clients whose next connection would go to the server all the same.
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
    /// Since the deadline began.
    pub waited: Duration,
    pub left: Sessions,
    /// Something else deleted it meanwhile, so nothing is known of its sessions.
    pub vanished: bool,
}

/// Counts the sessions of each server, as it was read.
pub fn sessions(ipvs: &Ipvs, service: &Service, servers: &[&Live<Server>]) -> Result<Vec<Sessions>> {
    let protocol = service.key.protocol();
    let sticky = service.persistence.is_some() && !host::expires_quiescent_templates();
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

/// The connection table does not name a flow's service, so these may be too many but never too few.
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
    let mut outcomes: Vec<Option<Drained>> = vec![None; servers.len()];
    deadline.until(|| -> Result<bool> {
        let table = ipvs.servers_with(service.key, servers)?;
        let found: Vec<&Live<Server>> = servers.iter().filter_map(|address| table.get(address)).collect();
        if let Some(server) = found.iter().find(|server| server.entry.weight > 0) {
            bail!(revived(service.key, &server.entry));
        }
        let mut counts = sessions(ipvs, service, &found)?.into_iter();
        let waited = deadline.elapsed();
        for (address, outcome) in servers.iter().zip(&mut outcomes) {
            let vanished = !table.contains_key(address);
            let left = if vanished { None } else { counts.next() }.unwrap_or_default();
            let emptied = outcome.filter(|earlier| earlier.left.total() == 0 && left.total() == 0);
            *outcome =
                Some(Drained { waited: emptied.map_or(waited, |earlier| earlier.waited), left, vanished });
        }
        Ok(outcomes.iter().flatten().all(|outcome| outcome.left.total() == 0))
    })?;
    Ok(outcomes.into_iter().flatten().collect())
}

pub(crate) fn revived(key: ServiceKey, Server { address, weight, .. }: &Server) -> String {
    format!(
        "the server {address} of {key} got weight {weight} while it was draining: something else, such as \
         keepalived, manages it. Take it out there"
    )
}

/// A warning for a service whose scheduler turns away the clients of a server of weight 0.
pub fn refusal_warning(service: &Service) -> Option<String> {
    let [fallback, ..] = service.scheduler_flags.0;
    let name = service.scheduler.name();
    let cure = match name {
        "sh" | "mh" if !fallback => format!("add {name}-fallback to the service's scheduler_flags"),
        "dh" => "use another scheduler, or remove the server without waiting".into(),
        _ => return None,
    };
    Some(format!(
        "the scheduler {name} of {} refuses new connections that hash to a server of weight 0; to avoid \
         that, {cure}",
        service.key
    ))
}
