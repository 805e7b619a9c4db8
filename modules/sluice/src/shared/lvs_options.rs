//! The options that `lvs_server` and `lvs_service` share.

use std::path::PathBuf;

use anyhow::{Context, Result};
use sluice_capacity::MinAvailable;
use sluice_ipvs::address::{Endpoint, Protocol, ServiceKey};
use sluice_ipvs::converge::Wait;
use sluice_ipvs::plan::{Check, Desired, DesiredServer, State};
use sluice_ipvs::table::{MAX_WEIGHT, Method};
use sluice_protocol::{opt, options};

const MAX: i64 = MAX_WEIGHT as i64;

pub const PROTOCOLS: &[&str] = &["tcp", "udp", "sctp", "fwmark"];
pub const STATES: &[&str] = &["present", "absent"];

pub const NOTES: &[&str] = &[
    "Needs root and Linux 4.1 or later, but neither C(ipvsadm) nor Python. Loads C(ip_vs) if need be.",
    "The table lives in the kernel and does not survive a reboot. M(sluice.lb.lvs_info) returns rules to \
     save.",
    "To take a server out without loss, a task may turn on the sysctl C(net.ipv4.vs.expire_nodest_conn) and the \
     fallback flag of V(sh) or V(mh). The diff shows them, and they stay on. The sysctl applies to every service of \
     the director, so it is turned on only for a server that has clients.",
    "A server that keepalived manages is held at weight 0 through its C(FILE_CHECK), if it has one. A weight \
     above 0 releases that hold, and waits for keepalived's checks. To ask keepalived, the module sends it \
     C(SIGUSR1), in check mode too.",
    "To be asked, keepalived's checker must be root's, in the same network namespace, with its pid file under \
     C(/run) or named by C(--checkers_pid). If it is not, or does not answer in 15 seconds, name the hold with \
     C(track_file). Before keepalived 2.2, asking can crash it if an included file names a track file whose \
     folder was missing.",
    "A C(FILE_CHECK) whose negative weight cancels the server's is a hold too, and C(weight -1000) also keeps a \
     reload from giving the server weight for a moment. A hold is refused if it would lose the C(quorum) of a \
     service with a C(sorry_server). A shared file takes out all its servers, but the task waits only for those \
     that you name.",
    "keepalived may undo any change but a hold, so that is a warning. Only keepalived gives weight to a server \
     whose checks have failed.",
    "To remove a V(nat) server whose host is also a V(dr) one, name its method. Under a persistent mark the \
     kernel keeps the client's port, even with V(nat). A service on port 0 needs persistence, and a server of the \
     other IP version needs V(tunnel).",
    "A connection that is still opening counts only for TCP, from Linux 4.8. A service with C(one_packet) keeps \
     no UDP flows. If C(/proc/sys) is read-only, as in a container, set C(expire_nodest_conn) yourself.",
    "A reply from the kernel may take 30 seconds and 256 MiB, and reading the connection table 60 seconds. The \
     kernel searches a whole pool for each server that it changes, which is slow beyond a few thousand.",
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
        /// How packets reach the server: direct routing, a tunnel or NAT. A new server gets the method of the
        /// service's other servers, or V(dr) if there are none. If they differ, the task fails.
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
        /// weight 0 first, and is removed after the wait.
        ///
        /// If it is not set, the task waits too, unless it has O(shutdown_sessions). At the deadline a removal
        /// fails, and the server stays at weight 0; but UDP flows move to the other servers. With V(true), any
        /// session that is left fails a removal or a drain. V(false) does not wait.
        ///
        /// Sessions are open TCP and SCTP connections, and UDP flows that have not timed out. On a persistent
        /// service they include the clients tied to the server, unless the sysctl
        /// C(net.ipv4.vs.expire_quiescent_template) is 1.
        wait_connections: Option<bool> = opt::boolean(),
        /// Wait until a TCP server accepts a connection from the director, before it gets a weight. At the
        /// deadline the task fails, and changes nothing.
        ///
        /// If it is not set, the task checks a server that has weight 0 now, and a new one in a service that
        /// has clients. V(true) checks every new server, and V(false) none.
        wait: Option<bool> = opt::boolean().added("2.0.0"),
        /// Each wait lasts at most O(wait_retries) times O(wait_interval) seconds, which default to 25 and 5.
        /// If neither is set, the waits that happen by default last 30 seconds, unless O(wait) or
        /// O(wait_connections) asks for them. The wait for keepalived's checks always gets the full
        /// time.
        wait_retries: Option<u32> = opt::int().range(0, 10_000_000),
        /// Seconds. It only sets the deadline: the task ends as soon as the last session does.
        wait_interval: Option<f64> = opt::float().range(0, 1_000_000),
        /// At the deadline of O(wait_connections), remove a server that is to be removed even though it has
        /// sessions, which breaks them. If that option is not set, remove it at once.
        ///
        /// IPVS has no other way to cut sessions, so a server that stays, at weight 0, still fails the task.
        shutdown_sessions: bool = opt::flag(),
        /// Refuse, before any change, to leave the service with fewer servers of a weight above 0 than this.
        /// A count, or a percentage of all its servers such as V(50%), rounded up.
        ///
        /// It also works for tasks that run on one director at once. IPVS does not know if a server is
        /// healthy.
        ///
        /// If it is not set, the task refuses to take out the last such server of several, or to remove the
        /// only server while it has connections, active or inactive. Neither applies if the service is
        /// removed too.
        min_available: Option<MinAvailable> = opt::string(),
        /// By default, the task fails and names the nearest match if a server that is to get weight 0 is
        /// missing, or if one that is to be removed exists only on another port.
        ///
        /// V(true) also fails if anything to be removed is missing. With V(false), a missing server is
        /// added at weight 0, unless O(wait_connections=true).
        fail_on_not_found: Option<bool> = opt::boolean().added("2.0.0"),
        /// Go ahead although requests may still reach the server, or be refused because of it. Without this,
        /// such a task fails before any change, and says how to fix that.
        allow_exposure: bool = opt::flag().added("2.0.0"),
    }
}

impl ServiceName {
    pub fn key(&self) -> Result<ServiceKey> {
        ServiceKey::parse(self.protocol, &self.service_address).context("option service_address")
    }
}

impl Draining {
    /// A server that `is_declared` is added if it is missing, even at weight 0.
    pub fn server(&self, options: ServerOptions, is_declared: bool) -> DesiredServer {
        let ServerOptions {
            server_address,
            state,
            packet_forward_method,
            weight,
            upper_threshold,
            lower_threshold,
            track_file,
        } = options;
        let drains = weight == Some(0) && !is_declared;
        DesiredServer {
            server_address,
            state,
            packet_forward_method,
            weight,
            upper_threshold,
            lower_threshold,
            creates: !drains
                || (self.fail_on_not_found == Some(false) && self.wait_connections != Some(true)),
            must_exist: match state {
                State::Present => Some(drains && self.fail_on_not_found != Some(false)),
                State::Absent => self.fail_on_not_found,
            },
            track_file,
        }
    }

    pub fn desired(&self, key: ServiceKey, servers: Vec<DesiredServer>) -> Desired {
        let timeout = |is_asked_for| super::timeout(self.wait_retries, self.wait_interval, is_asked_for);
        let is_required = self.wait == Some(true);
        Desired {
            floor: self.min_available.unwrap_or_default(),
            weight_timeout: Some(timeout(true)),
            check: (self.wait != Some(false)).then(|| Check { budget: timeout(is_required), is_required }),
            allow_exposure: self.allow_exposure,
            ..Desired::servers(key, servers)
        }
    }

    pub fn wait(&self) -> Option<Wait> {
        let (is_required, shutdown_sessions) = (self.wait_connections == Some(true), self.shutdown_sessions);
        let budget = super::timeout(self.wait_retries, self.wait_interval, is_required);
        let waits = self.wait_connections.unwrap_or(!shutdown_sessions);
        waits.then_some(Wait { budget, shutdown_sessions, is_required })
    }
}
