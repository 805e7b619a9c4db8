//! IPVS's entries as the modules return them, each beside its documentation.

use std::net::SocketAddr;

use serde::Serialize;
use sluice_ipvs::address::Protocol;
use sluice_ipvs::converge::Outcome;
use sluice_ipvs::table::{Method, Scheduler, Server, Service};
use sluice_protocol::Returned;
use sluice_protocol::Shape::{Bool, Float, Int, List, Str};

#[derive(Serialize)]
pub struct ServiceEntry<'a> {
    protocol: Protocol,
    service_address: String,
    scheduler: &'a Scheduler,
    scheduler_flags: Vec<&'static str>,
    persistence_timeout: u32,
    persistence_netmask: String,
    one_packet: bool,
}

pub const SERVICE_ENTRY: [Returned; 7] = [
    Returned::new("protocol", Str, "V(tcp), V(udp), V(sctp) or V(fwmark)."),
    Returned::new("service_address", Str, "The address and port, or the mark."),
    Returned::new("scheduler", Str, "The scheduler."),
    Returned::new("scheduler_flags", List(&Str), "The scheduler's flags that are on."),
    Returned::new("persistence_timeout", Int, "Seconds, or 0 if the service is not persistent."),
    Returned::new("persistence_netmask", Str, "A dotted mask, or for IPv6 a prefix length."),
    Returned::new("one_packet", Bool, "Whether each UDP datagram is scheduled on its own."),
];

impl<'a> From<&'a Service> for ServiceEntry<'a> {
    fn from(service: &'a Service) -> Self {
        ServiceEntry {
            protocol: service.key.protocol(),
            service_address: service.key.address(),
            scheduler: &service.scheduler,
            scheduler_flags: service.scheduler_flags.names(&service.scheduler),
            persistence_timeout: service.persistence.unwrap_or(0),
            persistence_netmask: service.netmask.to_string(),
            one_packet: service.one_packet,
        }
    }
}

#[derive(Serialize)]
pub struct ServerEntry {
    pub server_address: SocketAddr,
    packet_forward_method: Method,
    weight: u32,
    upper_threshold: u32,
    lower_threshold: u32,
}

pub const SERVER_ENTRY: [Returned; 5] = [
    SERVER_ADDRESS,
    Returned::new("packet_forward_method", Str, "V(dr), V(tunnel) or V(nat)."),
    Returned::new("weight", Int, "The weight."),
    Returned::new("upper_threshold", Int, "The upper connection threshold, or 0."),
    Returned::new("lower_threshold", Int, "The lower connection threshold, or 0."),
];

const SERVER_ADDRESS: Returned = Returned::new("server_address", Str, "The address and port in the table.");

impl From<Server> for ServerEntry {
    fn from(Server { address, method, weight, upper_threshold, lower_threshold, .. }: Server) -> Self {
        ServerEntry {
            server_address: address,
            packet_forward_method: method,
            weight,
            upper_threshold,
            lower_threshold,
        }
    }
}

/// What became of one server.
#[derive(Serialize)]
pub struct ServerOutcome {
    pub server_address: SocketAddr,
    pub before: Option<ServerEntry>,
    pub after: Option<ServerEntry>,
    pub previous_weight: Option<u32>,
    pub waited: f64,
    pub sessions_left: u64,
    pub sessions_cut: u64,
    pub drained: bool,
    pub held: bool,
}

pub const SERVER_OUTCOME: [Returned; 9] = [
    SERVER_ADDRESS,
    Returned::dict("before", "The server as it was, or null if there was none.", &SERVER_ENTRY),
    Returned::dict(
        "after",
        "The server as it is now, or in check mode would be. Null if there is none.",
        &SERVER_ENTRY,
    ),
    Returned::new(
        "previous_weight",
        Int,
        "The weight it had, or null if there was no such server. For one that only keepalived's checks kept out, \
 the configured weight.",
    ),
    Returned::new("waited", Float, "Seconds spent waiting for its sessions."),
    Returned::new("sessions_left", Int, "Sessions that still reach it at weight 0. For any other weight, 0."),
    Returned::new("sessions_cut", Int, "Sessions that its removal broke."),
    Returned::new(
        "drained",
        Bool,
        "Whether the task waited, and is sure that no session is left and no new one can reach it.",
    )
    .added("1.1.0"),
    Returned::new(
        "held",
        Bool,
        "Whether it was to have weight 0, and a track file of keepalived's keeps it there.",
    )
    .added("1.1.0"),
];

impl ServerOutcome {
    pub fn new(Outcome { plan, progress, .. }: &Outcome, index: usize) -> Self {
        let ((address, step), progress) = (&plan.servers[index], &progress[index]);
        ServerOutcome {
            server_address: *address,
            before: step.before.map(Into::into),
            after: progress.entry.map(Into::into),
            previous_weight: plan
                .handover
                .intended
                .get(address)
                .copied()
                .or(step.before.map(|server| server.weight)),
            waited: sluice_sys::wait::seconds(progress.waited),
            sessions_left: progress.left.total(),
            sessions_cut: progress.cut.total(),
            drained: progress.drained,
            held: plan.handover.held.contains(address)
                && progress.entry.is_none_or(|server| server.weight == 0),
        }
    }
}
