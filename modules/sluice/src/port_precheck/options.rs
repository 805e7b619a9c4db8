use serde_json::Value;
use sluice_haproxy::Address;
use sluice_protocol::{opt, options};

options! {
    pub struct Options {
        /// Each entry is a number, a range such as V(8000-8010), or either after a host, as in
        /// V(192.0.2.10:80) and V([2001:db8::10]:80). Add V(/udp) for UDP.
        ///
        /// An entry may also be a dictionary of C(port) (a number or a range), C(name), C(host), C(protocol)
        /// (V(tcp) unless it is V(udp)) and C(enabled). A disabled entry is skipped.
        ///
        /// At most 10,000 entries, which come to at most 65,536 ports.
        ports: Vec<Value> = opt::list(opt::raw()).required(),
        /// The address or host name for entries that have none. A name is checked at each of its addresses.
        ///
        /// V(0.0.0.0) stands for every IPv4 address. V(::) stands for every address of both families, unless
        /// the host sets C(net.ipv6.bindv6only).
        host: String = opt::string().default("0.0.0.0"),
        /// The stats socket of the HAProxy being deployed, at any level: a path or C(tcp://host:port). For
        /// HAProxy in a container, give the path on the host.
        ///
        /// A port that this HAProxy uses is no conflict. Nor is an entry named exactly as one of its
        /// proxies, unless another local process uses the port.
        ///
        /// A missing or stale socket means that HAProxy is not running. One that cannot be read is an error.
        haproxy_socket: Option<Address> = opt::path(),
        /// Names of other processes that may use the ports, as C(ps -e) shows them.
        allowed_processes: Option<Vec<String>> = opt::list(opt::string()),
        /// Whether an IPVS service may take the ports' clients. A port that one takes, or might take, is then V(allowed).
        allow_ipvs: bool = opt::boolean().default("false").added("1.1.0"),
        /// Whether a DNAT, redirect or TPROXY rule may take the ports' clients. A port that one takes, or might take,
        /// is then V(allowed).
        allow_nat: bool = opt::boolean().default("false").added("1.1.0"),
        /// Whether the task passes with ports that it could not check, as without root. They are V(unchecked) either
        /// way, and a conflict that was found still fails.
        allow_unchecked: bool = opt::boolean().default("false").added("2.0.0"),
        /// Whether to try a TCP connection to each port that no local socket uses. Turn it off on a standby
        /// whose peer has the address.
        probe: bool = opt::boolean().default("true"),
        /// Seconds to wait for the probes, which run side by side. A port that stays silent is free.
        connect_timeout: f64 = opt::float().default("1").range(0, 3600),
        /// Seconds to wait for the ports to become free.
        timeout: f64 = opt::float().default("0").range(0, 86_400),
    }
}
