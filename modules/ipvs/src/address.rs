//! Addresses as `ipvsadm` spells them. They compare by value.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
    Fwmark,
}

/// What tells one virtual service from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ServiceKey {
    Tcp(SocketAddr),
    Udp(SocketAddr),
    Sctp(SocketAddr),
    Fwmark { mark: u32, ipv6: bool },
}

impl ServiceKey {
    /// Reads `192.0.2.1:80` or `[2001:db8::1]:80`; for a firewall mark, `5`, `0x5` or `5 -6`.
    pub fn parse(protocol: Protocol, text: &str) -> Result<Self> {
        let socket = || {
            ensure!(
                parse_mark(text).is_none(),
                "{text:.60?} is not an address; a mark needs protocol: fwmark"
            );
            let Endpoint { ip, port } = text.parse()?;
            let example = SocketAddr::new(ip, 80);
            let port = port.with_context(|| format!("{text:.60?} has no port; write it like {example}"))?;
            Ok(SocketAddr::new(ip, port))
        };
        match protocol {
            Protocol::Tcp => socket().map(Self::Tcp),
            Protocol::Udp => socket().map(Self::Udp),
            Protocol::Sctp => socket().map(Self::Sctp),
            Protocol::Fwmark => parse_mark(text).with_context(|| {
                format!(
                    "{text:.60?} is not a firewall mark; write a number from 1 to {}, with \" -6\" after \
                     it for IPv6",
                    u32::MAX
                )
            }),
        }
    }

    pub fn protocol(self) -> Protocol {
        match self {
            Self::Tcp(_) => Protocol::Tcp,
            Self::Udp(_) => Protocol::Udp,
            Self::Sctp(_) => Protocol::Sctp,
            Self::Fwmark { .. } => Protocol::Fwmark,
        }
    }

    /// `None` for a firewall mark.
    pub fn socket(self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(socket) | Self::Udp(socket) | Self::Sctp(socket) => Some(socket),
            Self::Fwmark { .. } => None,
        }
    }

    pub fn is_ipv6(self) -> bool {
        matches!(self, Self::Fwmark { ipv6: true, .. })
            || self.socket().is_some_and(|socket| socket.is_ipv6())
    }

    /// The form that [`parse`](Self::parse) reads.
    pub fn address(self) -> String {
        match self {
            Self::Tcp(socket) | Self::Udp(socket) | Self::Sctp(socket) => socket.to_string(),
            Self::Fwmark { mark, ipv6: false } => mark.to_string(),
            Self::Fwmark { mark, ipv6: true } => format!("{mark} -6"),
        }
    }
}

fn parse_mark(text: &str) -> Option<ServiceKey> {
    let text = text.trim();
    let (number, ipv6) = match text.strip_suffix(" -6") {
        Some(number) => (number.trim_end(), true),
        None => (text, false),
    };
    let mark = match number.strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16),
        None => number.parse(),
    };
    mark.ok().filter(|mark| *mark != 0).map(|mark| ServiceKey::Fwmark { mark, ipv6 })
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for ServiceKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.protocol(), self.address())
    }
}

/// A server of a service.
pub type Place = (ServiceKey, SocketAddr);

/// A server and its service, for a message.
pub fn named((service, server): &Place) -> String {
    format!("the server {server} of {service}")
}

/// An address whose port may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint {
    pub ip: IpAddr,
    pub port: Option<u16>,
}

impl Endpoint {
    /// Without a port, it matches every port.
    pub fn matches(self, socket: SocketAddr) -> bool {
        self.ip == socket.ip() && self.port.is_none_or(|port| port == socket.port())
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(socket: SocketAddr) -> Self {
        Endpoint { ip: socket.ip(), port: Some(socket.port()) }
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let trimmed = text.trim();
        if let Ok(ip) = trimmed.parse() {
            return Ok(Endpoint { ip, port: None });
        }
        let (host, port) = match trimmed.rsplit_once(':') {
            Some((host, port)) if !trimmed.ends_with(']') => (host, Some(port)),
            _ => (trimmed, None),
        };
        let ip = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) => inner.parse().map(IpAddr::V6),
            None => host.parse().map(IpAddr::V4),
        };
        let Ok(ip) = ip else {
            bail!(
                "{text:.60?} is not an IP address; write it like 192.0.2.1:80 or [2001:db8::1]:80 (names \
                 are not looked up)"
            );
        };
        let Ok(port) = port.map(str::parse).transpose() else {
            bail!("{text:.60?} has a bad port; write a number from 0 to 65535");
        };
        Ok(Endpoint { ip, port })
    }
}

impl TryFrom<String> for Endpoint {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddr::new(self.ip, port).fmt(f),
            None => self.ip.fmt(f),
        }
    }
}

/// Groups the clients of a persistent service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Netmask {
    V4(Ipv4Addr),
    /// A prefix length.
    V6(u32),
}

impl Netmask {
    /// Each client on its own.
    pub fn host(key: ServiceKey) -> Self {
        if key.is_ipv6() { Self::V6(Ipv6Addr::BITS) } else { Self::V4(Ipv4Addr::BROADCAST) }
    }

    /// Reads a prefix length, or for IPv4 a dotted mask too.
    pub fn parse(key: ServiceKey, text: &str) -> Result<Self> {
        let trimmed = text.trim();
        let length = trimmed.strip_prefix('/').unwrap_or(trimmed).parse::<u32>().ok();
        if key.is_ipv6() {
            let length = length.filter(|length| (1..=Ipv6Addr::BITS).contains(length));
            return length.map(Self::V6).with_context(|| {
                format!("{text:.60?} is not a netmask for an IPv6 service; write a length from 1 to 128")
            });
        }
        let bits = match length {
            Some(length @ 0..=32) => Some(!u32::MAX.unbounded_shr(length)),
            _ => trimmed.parse().map(Ipv4Addr::to_bits).ok(),
        };
        let contiguous = bits.filter(|bits| bits.leading_ones() == bits.count_ones());
        contiguous.map(|bits| Self::V4(bits.into())).with_context(|| {
            format!("{text:.60?} is not a netmask for an IPv4 service; write it like 255.255.255.0 or 24")
        })
    }
}

impl fmt::Display for Netmask {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::V4(mask) => mask.fmt(f),
            Self::V6(length) => length.fmt(f),
        }
    }
}
