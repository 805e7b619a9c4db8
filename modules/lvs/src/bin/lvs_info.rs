//! sluice.lb.lvs_info: reads the IPVS table.

use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::process::ExitCode;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sluice_lvs::address::{Endpoint, Protocol, ServiceKey};
use sluice_lvs::kernel::flows::Flow;
use sluice_lvs::table::{Connections, Counters, Service};
use sluice_lvs::task::options;
use sluice_lvs::task::results::{SERVER_ENTRY, SERVICE_ENTRY, ServerEntry, ServiceEntry, joined};
use sluice_lvs::{Ipvs, rules};
use sluice_protocol::{Module, Opt, Report, Returned, Spec, Type};

const MAX_CONNECTIONS: usize = 100_000;

const COUNTERS: Returned = Returned::dict(
    "counters",
    "Traffic since the entry was made or zeroed. The kernel updates these every two seconds.",
    &[
        Returned::new("connections", Type::Int, "Connections scheduled."),
        Returned::new("packets_in", Type::Int, "Packets from clients."),
        Returned::new(
            "packets_out",
            Type::Int,
            "Packets to clients. The director sees them only with V(nat).",
        ),
        Returned::new("bytes_in", Type::Int, "Bytes from clients."),
        Returned::new("bytes_out", Type::Int, "Bytes to clients."),
        Returned::new("connections_per_second", Type::Int, "The present rate."),
        Returned::new("packets_in_per_second", Type::Int, "The present rate."),
        Returned::new("packets_out_per_second", Type::Int, "The present rate."),
        Returned::new("bytes_in_per_second", Type::Int, "The present rate."),
        Returned::new("bytes_out_per_second", Type::Int, "The present rate."),
    ],
);

const CONNECTIONS: Returned = Returned::dict(
    "connections",
    "What the server has now.",
    &[
        Returned::new("active", Type::Int, "Open TCP and SCTP connections."),
        Returned::new(
            "inactive",
            Type::Int,
            "Closed connections that the kernel still remembers, and UDP flows.",
        ),
        Returned::new("persistent", Type::Int, "Clients that persistence ties to the server."),
    ],
);

const SERVERS: Returned = Returned::dicts(
    "servers",
    "Its servers, by address.",
    &joined::<7>(&SERVER_ENTRY, &[CONNECTIONS, COUNTERS]),
);

const SPEC: Spec = Spec {
    name: "lvs_info",
    summary: "Read IPVS services, servers, connections and counters",
    doc: &["Reads the kernel's IPVS table. A filter that matches nothing gives empty lists."],
    options: &[
        Opt::new("protocol", Type::Str, &["Only services of this protocol."]).choices(options::PROTOCOLS),
        Opt::new(
            "service_address",
            Type::Str,
            &["Only services at this address, on any port if it has none. Or a firewall mark, such as V(5) \
               or V(5 -6)."],
        ),
        Opt::new(
            "server_address",
            Type::Str,
            &["Only servers at this address, on any port if it has none, and only the services that have \
               one."],
        ),
        Opt::new(
            "connections",
            Type::Bool,
            &["Also list the single connections, at most 100,000. Their numbers are always returned."],
        )
        .default("false"),
    ],
    notes: &["Needs root and Linux 4.1 or later. Loads C(ip_vs) if need be."],
    makes_changes: false,
    examples: r#"
- name: Find every service that a machine serves in
  sluice.lb.lvs_info:
    server_address: 198.51.100.11
  register: found

- name: Read the whole table
  sluice.lb.lvs_info:
  register: ipvs

- name: Save it for the next boot
  ansible.builtin.copy:
    content: "{{ ipvs.rules | join('\n') }}\n"
    dest: /etc/ipvsadm.rules
    mode: "0644"
"#,
    returns: &[
        Returned::dicts(
            "services",
            "The virtual services.",
            &joined::<9>(&SERVICE_ENTRY, &[COUNTERS, SERVERS]),
        ),
        Returned::new(
            "rules",
            Type::List(&Type::Str),
            "The same services and servers, as lines for C(ipvsadm -R).",
        ),
        Returned::dicts(
            "connections",
            "The entries of the connection table. The kernel does not record a connection's mark, so for a \
             service chosen by mark these are the connections to its servers.",
            &[
                Returned::new(
                    "protocol",
                    Type::Str,
                    "V(tcp), V(udp) or V(sctp); V(fwmark) for a mark's persistent client.",
                ),
                Returned::new(
                    "client_address",
                    Type::Str,
                    "The client. Port 0 marks the record of a persistent client.",
                ),
                Returned::new("virtual_address", Type::Str, "The address that the client connected to."),
                Returned::new("server_address", Type::Str, "The real server."),
                Returned::new("state", Type::Str, "Such as V(ESTABLISHED) or V(TIME_WAIT)."),
                Returned::new(
                    "expires",
                    Type::Int,
                    "Seconds until the kernel forgets it, unless more packets come.",
                ),
            ],
        )
        .when("when O(connections=true)"),
    ],
};

#[derive(Deserialize)]
struct Params {
    protocol: Option<Protocol>,
    service_address: Option<ServiceFilter>,
    server_address: Option<Endpoint>,
    connections: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
enum ServiceFilter {
    Address(Endpoint),
    Mark(ServiceKey),
}

impl TryFrom<String> for ServiceFilter {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        ServiceKey::parse(Protocol::Fwmark, &text)
            .map(Self::Mark)
            .or_else(|_| text.parse().map(Self::Address))
    }
}

impl Params {
    fn wants(&self, key: ServiceKey) -> bool {
        self.protocol.is_none_or(|protocol| protocol == key.protocol())
            && self.service_address.is_none_or(|filter| match filter {
                ServiceFilter::Address(address) => key.socket().is_some_and(|socket| address.matches(socket)),
                ServiceFilter::Mark(mark) => mark == key,
            })
    }
}

#[derive(Serialize)]
struct ServiceInfo<'a> {
    #[serde(skip)]
    service: &'a Service,
    #[serde(flatten)]
    entry: ServiceEntry<'a>,
    counters: Counters,
    servers: Vec<ServerInfo>,
}

#[derive(Serialize)]
struct ServerInfo {
    #[serde(flatten)]
    entry: ServerEntry,
    connections: Connections,
    counters: Counters,
}

impl ServiceInfo<'_> {
    fn carries(&self, flow: &Flow) -> bool {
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

struct LvsInfo;

impl Module for LvsInfo {
    const SPEC: &'static Spec = &SPEC;
    type Params = Params;

    fn plan(params: Params, report: &mut Report) -> Result<Self> {
        let mut ipvs = Ipvs::open()?;
        let table = ipvs.services()?;
        let (mut services, mut lines) = (Vec::new(), Vec::new());
        for service in table.iter().filter(|service| params.wants(service.entry.key)) {
            let key = service.entry.key;
            let mut servers = ipvs.servers(key)?;
            if let Some(filter) = params.server_address {
                servers.retain(|address, _| filter.matches(*address));
                if servers.is_empty() {
                    continue;
                }
            }
            lines.push(rules::service_rule(&service.entry));
            lines.extend(servers.values().map(|server| rules::server_rule(key, &server.entry)));
            let servers = servers.into_values().map(|server| ServerInfo {
                entry: server.entry.into(),
                connections: server.connections,
                counters: server.counters,
            });
            let (entry, counters) = ((&service.entry).into(), service.counters);
            services.push(ServiceInfo {
                service: &service.entry,
                entry,
                counters,
                servers: servers.collect(),
            });
        }
        if params.connections {
            list_connections(&ipvs, &params, &services, report)?;
        }
        report.set("services", services);
        report.set("rules", lines);
        Ok(LvsInfo)
    }
}

fn list_connections(
    ipvs: &Ipvs,
    params: &Params,
    services: &[ServiceInfo],
    report: &mut Report,
) -> Result<()> {
    // Without a filter on services, connections that outlive their service are listed too.
    let any_service = params.protocol.is_none() && params.service_address.is_none();
    let mut flows = Vec::new();
    ipvs.flows(|flow| {
        if params.server_address.is_none_or(|filter| filter.matches(flow.server_address))
            && (any_service || services.iter().any(|service| service.carries(&flow)))
        {
            if flows.len() == MAX_CONNECTIONS {
                report.warn(format!(
                    "only the first {MAX_CONNECTIONS} connections are listed; narrow the filters"
                ));
                return ControlFlow::Break(());
            }
            flows.push(flow);
        }
        ControlFlow::Continue(())
    })?;
    report.set("connections", flows);
    Ok(())
}

fn main() -> ExitCode {
    sluice_protocol::run::<LvsInfo>()
}

#[test]
fn docs() {
    sluice_protocol::docs::check::<LvsInfo>();
}
