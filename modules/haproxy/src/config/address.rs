//! Addresses, as `bind` and `server` lines write them.

use std::net::IpAddr;

use super::unknown::{Known, Unknown};

/// Where a server is.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub host: String,
    /// 0 for none.
    pub port: u16,
}

impl Target {
    pub(super) fn parse(address: &str) -> Known<Self> {
        let Some(Inet { host, ports, .. }) = inet(address) else {
            return Ok(Target { host: address.into(), port: 0 });
        };
        // HAProxy keeps an offset such as `+1000` as the port 1000.
        let port = if ports.is_empty() { Some(0) } else { ports.parse().ok() };
        Ok(Target { host: host.into(), port: port.ok_or_else(|| Unknown::Value(address.into()))? })
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }

    /// DNS then gives the port too.
    pub fn is_srv_record(&self) -> bool {
        self.host.starts_with('_')
    }
}

pub struct Inet<'a> {
    pub host: &'a str,
    pub ports: &'a str,
    pub is_udp: bool,
}

/// `None` for an address of another family.
pub fn inet(address: &str) -> Option<Inet<'_>> {
    let (prefix, rest) = address.split_once('@').unwrap_or(("ipv", address));
    let family = prefix.rsplit('+').next()?;
    let is_udp = prefix.starts_with("dgram+") || family.starts_with("udp") || family.starts_with("quic");
    if rest.contains('/') || !(is_udp || ["ipv", "tcp", "mptcp"].iter().any(|it| family.starts_with(it))) {
        return None;
    }
    let (host, ports) = rest.rsplit_once(':').filter(|_| !rest.ends_with(']')).unwrap_or((rest, ""));
    let host = if matches!(host, "" | "*") && family.ends_with('6') { "::" } else { host };
    Some(Inet { host: host.trim_matches(['[', ']']), ports, is_udp })
}
