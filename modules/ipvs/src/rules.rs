//! The table in the words of `ipvsadm`.

use crate::address::{Netmask, Protocol, ServiceKey};
use crate::table::{Method, Server, Service, Tunnel};

/// A line for `ipvsadm -R` that adds the service.
pub fn service_rule(service: &Service) -> String {
    format!("-A {} {}", selector(service.key), service_options(service))
}

/// A line for `ipvsadm -R` that adds the server. Unlike `ipvsadm -S`, it keeps the thresholds.
pub fn server_rule(key: ServiceKey, server: &Server) -> String {
    format!("-a {} -r {} {}", selector(key), server.address, server_options(server))
}

fn selector(key: ServiceKey) -> String {
    let option = match key.protocol() {
        Protocol::Tcp => "-t",
        Protocol::Udp => "-u",
        Protocol::Sctp => "--sctp-service",
        Protocol::Fwmark => "-f",
    };
    format!("{option} {}", key.address())
}

pub fn service_options(service: &Service) -> String {
    let flags = service.scheduler_flags.names(&service.scheduler);
    let masked = service.persistence.is_some() && service.netmask != Netmask::host(service.key);
    words([
        Some(format!("-s {}", service.scheduler.name())),
        service.persistence.map(|seconds| format!("-p {seconds}")),
        masked.then(|| format!("-M {}", service.netmask)),
        service.persistence_engine.as_ref().map(|name| format!("--pe {name}")),
        service.one_packet.then(|| "-o".into()),
        (!flags.is_empty()).then(|| format!("-b {}", flags.join(","))),
    ])
}

pub fn server_options(server: &Server) -> String {
    let method = match server.method {
        Method::Nat => "-m",
        Method::Tunnel => "-i",
        Method::Dr | Method::Other(_) => "-g",
    };
    words([
        Some(format!("{method} -w {}", server.weight)),
        (server.upper_threshold > 0).then(|| format!("-x {}", server.upper_threshold)),
        (server.lower_threshold > 0).then(|| format!("-y {}", server.lower_threshold)),
        tunnel_options(server.tunnel).filter(|_| server.method == Method::Tunnel),
    ])
}

/// Plain IP in IP gets no option, so that an `ipvsadm` older than these options can read the rule.
fn tunnel_options(Tunnel { kind, port, flags }: Tunnel) -> Option<String> {
    let checksum = match flags {
        0 => "--tun-nocsum",
        1 => "--tun-csum",
        _ => "--tun-remcsum",
    };
    match kind {
        1 => Some(format!("--tun-type gue --tun-port {port} {checksum}")),
        2 => Some(format!("--tun-type gre {checksum}")),
        _ => None,
    }
}

fn words(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
