//! The options that `lvs_server` and `lvs_service` share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use sluice_capacity::MinAvailable;
use sluice_ipvs::address::{Endpoint, Protocol, ServiceKey};
use sluice_ipvs::converge::Wait;
use sluice_ipvs::plan::{DesiredServer, State};
use sluice_ipvs::table::{MAX_WEIGHT, Method};
use sluice_protocol::{opt, options};

const MAX: i64 = MAX_WEIGHT as i64;

pub const PROTOCOLS: &[&str] = &["tcp", "udp", "sctp", "fwmark"];
pub const STATES: &[&str] = &["present", "absent"];

pub const NOTES: &[&str] = &[
    "Needs root and Linux 4.1 or later, but neither C(ipvsadm) nor Python. Loads C(ip_vs) if need be.",
    "The table lives in the kernel and does not survive a reboot. M(sluice.lb.lvs_info) returns rules to \
     save.",
    "A server that keepalived manages is held at weight 0 through its C(FILE_CHECK), if it has one. A weight \
     above 0 releases that hold, and waits for keepalived's checks. To ask keepalived, the module sends it \
     C(SIGUSR1), in check mode too.",
];

options! {
    pub struct ServiceName {
        /// The service's protocol, or V(fwmark) for a service chosen by firewall mark.
        protocol: Protocol = opt::string().default("tcp").choices(PROTOCOLS),
        /// The service's address and port, such as V(192.0.2.1:80) or V([2001:db8::1]:80). Names are not
        /// looked up.
        ///
        /// With O(protocol=fwmark), the mark, such as V(5), or V(5 -6) for IPv6.
        service_address: String = opt::string().required(),
    }

    pub struct ServerOptions {
        /// The real server's address, such as V(198.51.100.11:8080). Without a port it has the service's, or
        /// 0 under a firewall mark.
        ///
        /// Only V(nat) can change the port. With V(dr) or V(tunnel) another port becomes the service's, with
        /// a warning.
        server_address: Endpoint = opt::string().required(),
        /// Whether the server is in the service.
        state: State = opt::string().default("present").choices(STATES),
        /// How packets reach the server: direct routing, a tunnel or NAT. A new server gets V(dr).
        packet_forward_method: Option<Method> = opt::string().choices(&["dr", "tunnel", "nat"]),
        /// The server's share of new connections. At V(0) it gets none, and keeps those it has. A new server
        /// gets V(1).
        weight: Option<u32> = opt::int().range(0, MAX),
        /// With this many connections, active and inactive, the server gets no new ones. V(0) is no limit.
        upper_threshold: Option<u32> = opt::int().range(0, MAX),
        /// Below this many connections a full server gets new ones again. V(0) is three quarters of the upper
        /// threshold.
        lower_threshold: Option<u32> = opt::int().range(0, MAX),
        /// The file through which keepalived holds the server out. Needed only to choose among several, or
        /// where keepalived cannot be asked.
        track_file: Option<PathBuf> = opt::path().added("1.1.0"),
    }

    pub struct Draining {
        /// Wait until a server that ends at weight 0 has no sessions. A server that is to be removed gets
        /// weight 0 first, and is removed after the wait. At the deadline the task fails, and the server
        /// stays at weight 0. A drain adds no server.
        ///
        /// Sessions are open TCP and SCTP connections, and UDP flows that have not timed out. On a persistent
        /// service they include the clients tied to the server, unless the sysctl
        /// C(net.ipv4.vs.expire_quiescent_template) is 1.
        wait_connections: bool = opt::flag(),
        /// The wait lasts at most O(wait_retries) times O(wait_interval) seconds. So does a wait for keepalived
        /// to give a weight.
        wait_retries: u32 = opt::int().default("25").range(0, 10_000_000),
        /// Seconds. It only sets the deadline: the task ends as soon as the last session does.
        wait_interval: f64 = opt::float().default("5").range(0, 1_000_000),
        /// At the deadline of O(wait_connections), remove a server that is to be removed even though it has
        /// sessions, which breaks them.
        ///
        /// IPVS has no other way to cut sessions, so a server that stays, at weight 0, still fails the task.
        shutdown_sessions: bool = opt::flag(),
        /// Refuse, before any change, to leave the service with fewer servers of a weight above 0 than this.
        /// A count, or a percentage of all its servers such as V(50%), rounded up.
        ///
        /// It holds among tasks that run on one director at the same time. IPVS does not know if a server is
        /// healthy.
        min_available: MinAvailable = opt::string().default("0"),
    }
}

impl ServiceName {
    pub fn key(&self) -> Result<ServiceKey> {
        ServiceKey::parse(self.protocol, &self.service_address).context("option service_address")
    }
}

impl From<ServerOptions> for DesiredServer {
    fn from(options: ServerOptions) -> Self {
        let ServerOptions {
            server_address,
            state,
            packet_forward_method,
            weight,
            upper_threshold,
            lower_threshold,
            track_file,
        } = options;
        DesiredServer {
            server_address,
            state,
            packet_forward_method,
            weight,
            upper_threshold,
            lower_threshold,
            creates: true,
            track_file,
        }
    }
}

impl Draining {
    pub fn budget(&self) -> Duration {
        super::timeout(Some(self.wait_retries), Some(self.wait_interval), true)
    }

    pub fn wait(&self) -> Option<Wait> {
        let budget = self.budget();
        self.wait_connections.then_some(Wait { budget, shutdown_sessions: self.shutdown_sessions })
    }
}
