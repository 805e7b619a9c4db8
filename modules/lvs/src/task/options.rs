//! The options that more than one module has.

use std::time::Duration;

use anyhow::{Context, Result};
use sluice_protocol::{Opt, Type};

use crate::address::{Protocol, ServiceKey};
use crate::job::Wait;
use crate::table::MAX_WEIGHT;

const MAX: i64 = MAX_WEIGHT as i64;

pub const PROTOCOLS: &[&str] = &["tcp", "udp", "sctp", "fwmark"];
pub const STATES: &[&str] = &["present", "absent"];

pub const PROTOCOL: Opt = Opt::new(
    "protocol",
    Type::Str,
    &["The service's protocol, or V(fwmark) for a service chosen by firewall mark."],
)
.choices(PROTOCOLS)
.default("tcp");

pub const SERVICE_ADDRESS: Opt = Opt::new(
    "service_address",
    Type::Str,
    &[
        "The service's address and port, such as V(192.0.2.1:80) or V([2001:db8::1]:80). Names are not \
         looked up.",
        "With O(protocol=fwmark), the mark, such as V(5), or V(5 -6) for IPv6.",
    ],
)
.required();

pub const SERVER_ADDRESS: Opt = Opt::new(
    "server_address",
    Type::Str,
    &[
        "The real server's address, such as V(198.51.100.11:8080). Without a port it has the service's, or \
         0 under a firewall mark.",
        "Only V(nat) can change the port. With V(dr) or V(tunnel) another port becomes the service's, with \
         a warning.",
    ],
)
.required();

pub const SERVER_STATE: Opt = Opt::new("state", Type::Str, &["Whether the server is in the service."])
    .choices(STATES)
    .default("present");

pub const PACKET_FORWARD_METHOD: Opt = Opt::new(
    "packet_forward_method",
    Type::Str,
    &["How packets reach the server: direct routing, a tunnel or NAT. A new server gets V(dr)."],
)
.choices(&["dr", "tunnel", "nat"]);

pub const WEIGHT: Opt = Opt::new(
    "weight",
    Type::Int,
    &["The server's share of new connections. At V(0) it gets none, and keeps those it has. A new server \
       gets V(1)."],
)
.range(0, MAX);

pub const UPPER_THRESHOLD: Opt = Opt::new(
    "upper_threshold",
    Type::Int,
    &["With this many connections, active and inactive, the server gets no new ones. V(0) is no limit."],
)
.range(0, MAX);

pub const LOWER_THRESHOLD: Opt = Opt::new(
    "lower_threshold",
    Type::Int,
    &["Below this many connections a full server gets new ones again. V(0) is three quarters of the upper \
       threshold."],
)
.range(0, MAX);

pub const WAIT_CONNECTIONS: Opt = Opt::new(
    "wait_connections",
    Type::Bool,
    &[
        "Wait until a server that ends at weight 0 has no sessions. A server that is to be removed gets \
         weight 0 first, and is removed after the wait. At the deadline the task fails, and the server \
         stays at weight 0.",
        "Sessions are open TCP and SCTP connections, and UDP flows that have not timed out. On a \
         persistent service they include the clients tied to the server, unless the sysctl \
         C(net.ipv4.vs.expire_quiescent_template) is 1.",
    ],
)
.default("false");

pub const WAIT_RETRIES: Opt = Opt::new(
    "wait_retries",
    Type::Int,
    &["The wait lasts at most O(wait_retries) times O(wait_interval) seconds."],
)
.range(0, 10_000_000)
.default("25");

pub const WAIT_INTERVAL: Opt = Opt::new(
    "wait_interval",
    Type::Float,
    &["Seconds. It only sets the deadline: the task ends as soon as the last session does."],
)
.range(0, 1_000_000)
.default("5");

pub const SHUTDOWN_SESSIONS: Opt = Opt::new(
    "shutdown_sessions",
    Type::Bool,
    &[
        "At the deadline of O(wait_connections), remove a server that is to be removed even though it has \
         sessions, which breaks them.",
        "IPVS has no other way to cut sessions, so a server that stays, at weight 0, still fails the task.",
    ],
)
.default("false");

pub const MIN_AVAILABLE: Opt = Opt::new(
    "min_available",
    Type::Str,
    &[
        "Refuse, before any change, to leave the service with fewer servers of a weight above 0 than this. \
         A count, or a percentage of all its servers such as V(50%), rounded up.",
        "It holds among tasks that run on one director at the same time. IPVS does not know if a server is \
         healthy.",
    ],
)
.default("0");

pub const NOTES: &[&str] = &[
    "Needs root and Linux 4.1 or later, but neither C(ipvsadm) nor Python. Loads C(ip_vs) if need be.",
    "The table lives in the kernel and does not survive a reboot. M(sluice.lb.lvs_info) returns rules to \
     save.",
    "keepalived sets the weights of the servers in its own configuration, and may undo a change to one of \
     those.",
];

pub fn service_key(protocol: Protocol, service_address: &str) -> Result<ServiceKey> {
    ServiceKey::parse(protocol, service_address).context("option service_address")
}

/// The options about waiting, for `#[serde(flatten)]`.
#[derive(serde::Deserialize)]
pub struct Waiting {
    wait_connections: bool,
    wait_retries: u32,
    wait_interval: f64,
    shutdown_sessions: bool,
}

impl Waiting {
    pub fn wait(&self) -> Option<Wait> {
        let budget = Duration::from_secs_f64(f64::from(self.wait_retries) * self.wait_interval);
        self.wait_connections.then_some(Wait { budget, shutdown_sessions: self.shutdown_sessions })
    }
}
