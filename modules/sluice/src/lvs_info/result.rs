//! The result of the lvs_info module.

use std::net::SocketAddr;

use serde::Serialize;
use sluice_ipvs::kernel::flows::Flow;
use sluice_ipvs::table::{Connections, Counters, Service};
use sluice_protocol::Returned;
use sluice_protocol::Shape::{Int, List, Str};

use crate::shared::lvs_result::{SERVER_ENTRY, SERVICE_ENTRY, ServerEntry, ServiceEntry};

pub const RETURNS: &[Returned] = &[
    Returned::dicts(
        "services",
        "The virtual services.",
        &Returned::joined::<9>(&SERVICE_ENTRY, &[COUNTERS, SERVERS]),
    ),
    Returned::new("rules", List(&Str), "The same services and servers, as lines for C(ipvsadm -R)."),
    Returned::dicts(
        "connections",
        "The entries of the connection table. The kernel does not record a connection's mark, so for a \
         service chosen by mark these are the connections to its servers.",
        &[
            Returned::new(
                "protocol",
                Str,
                "V(tcp), V(udp) or V(sctp); V(fwmark) for a mark's persistent client.",
            ),
            Returned::new(
                "client_address",
                Str,
                "The client. Port 0 marks the record of a persistent client.",
            ),
            Returned::new("virtual_address", Str, "The address that the client connected to."),
            Returned::new("server_address", Str, "The real server."),
            Returned::new("state", Str, "Such as V(ESTABLISHED) or V(TIME_WAIT)."),
            Returned::new("expires", Int, "Seconds until the kernel forgets it, unless more packets come."),
        ],
    )
    .when("when O(connections=true)"),
];

const COUNTERS: Returned = Returned::dict(
    "counters",
    "Traffic since the entry was made or zeroed. The kernel updates these every two seconds.",
    &[
        Returned::new("connections", Int, "Connections scheduled."),
        Returned::new("packets_in", Int, "Packets from clients."),
        Returned::new("packets_out", Int, "Packets to clients. The director sees them only with V(nat)."),
        Returned::new("bytes_in", Int, "Bytes from clients."),
        Returned::new("bytes_out", Int, "Bytes to clients."),
        Returned::new("connections_per_second", Int, "The present rate."),
        Returned::new("packets_in_per_second", Int, "The present rate."),
        Returned::new("packets_out_per_second", Int, "The present rate."),
        Returned::new("bytes_in_per_second", Int, "The present rate."),
        Returned::new("bytes_out_per_second", Int, "The present rate."),
    ],
);

const CONNECTIONS: Returned = Returned::dict(
    "connections",
    "What the server has now.",
    &[
        Returned::new("active", Int, "Open TCP and SCTP connections."),
        Returned::new("inactive", Int, "Closed connections that the kernel still remembers, and UDP flows."),
        Returned::new("persistent", Int, "Clients that persistence ties to the server."),
    ],
);

const SERVERS: Returned = Returned::dicts(
    "servers",
    "Its servers, by address.",
    &Returned::joined::<7>(&SERVER_ENTRY, &[CONNECTIONS, COUNTERS]),
);

#[derive(Serialize)]
pub struct ServiceInfo<'a> {
    #[serde(skip)]
    pub service: &'a Service,
    #[serde(flatten)]
    pub entry: ServiceEntry<'a>,
    pub counters: Counters,
    pub servers: Vec<ServerInfo>,
}

#[derive(Serialize)]
pub struct ServerInfo {
    #[serde(flatten)]
    pub entry: ServerEntry,
    pub connections: Connections,
    pub counters: Counters,
}

impl ServiceInfo<'_> {
    pub fn carries(&self, flow: &Flow) -> bool {
        let key = self.service.key;
        match key.socket() {
            Some(socket) => flow.protocol == key.protocol() && covers(socket, flow.virtual_address),
            None => self.servers.iter().any(|server| {
                covers(self.service.destination(server.entry.server_address), flow.server_address)
            }),
        }
    }
}

/// An entry of port 0 takes every port.
fn covers(entry: SocketAddr, used: SocketAddr) -> bool {
    entry.ip() == used.ip() && [0, used.port()].contains(&entry.port())
}
