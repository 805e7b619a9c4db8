//! Hosts and ports as people write them, and the kernel's rule for when two bound addresses collide.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, bail, ensure};
use serde::Serialize;

const MAX_HOST_BYTES: usize = 254;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "tcp" => Ok(Protocol::Tcp),
            "udp" => Ok(Protocol::Udp),
            _ => bail!("the protocol must be tcp or udp, not {}", quoted(text)),
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if *self == Protocol::Tcp { "tcp" } else { "udp" })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    Ip(IpAddr),
    /// A link-local address, and the name or index of its interface.
    Scoped(Ipv6Addr, String),
    Name(String),
}

impl FromStr for Host {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(!text.is_empty(), "the host is empty");
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let (address, zone) = bare.split_once('%').map_or((bare, None), |(ip, zone)| (ip, Some(zone)));
        match (address.parse(), zone) {
            (Ok(IpAddr::V6(ip)), zone) if ip.is_unicast_link_local() => match zone {
                Some(zone) if is_word(zone) => Ok(Host::Scoped(ip, zone.to_owned())),
                _ => bail!("a link-local address needs its interface, as in {ip}%eth0"),
            },
            (Ok(ip), None) => Ok(Host::Ip(ip.to_canonical())),
            _ if text == "*" => Ok(Host::Ip(Ipv4Addr::UNSPECIFIED.into())),
            _ if is_word(text) && !ends_in_number(text) => Ok(Host::Name(text.to_owned())),
            _ => bail!("{} is neither an IP address nor a host name", quoted(text)),
        }
    }
}

fn is_word(text: &str) -> bool {
    (1..=MAX_HOST_BYTES).contains(&text.len())
        && !text.starts_with(['-', '.'])
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

/// The C library would read a mistyped address, such as `10.0.1` or `010.0.0.1`, as some other address.
fn ends_in_number(name: &str) -> bool {
    name.trim_end_matches('.').rsplit('.').next().is_some_and(|last| last.bytes().all(|b| b.is_ascii_digit()))
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Host::Ip(ip) => ip.fmt(out),
            Host::Scoped(ip, zone) => write!(out, "{ip}%{zone}"),
            Host::Name(name) => name.fmt(out),
        }
    }
}

impl Host {
    pub fn with_port(&self, port: u16) -> String {
        match self {
            Host::Ip(IpAddr::V6(_)) | Host::Scoped(..) => format!("[{self}]:{port}"),
            _ => format!("{self}:{port}"),
        }
    }
}

/// Parses `80` or `8000-8010`.
pub fn parse_ports(text: &str) -> Result<RangeInclusive<u16>> {
    let text = text.trim();
    ensure!(!text.is_empty(), "the port is empty");
    let number = |part: &str| {
        // Jinja's division gives 8080.0.
        let part = part.trim().strip_suffix(".0").unwrap_or(part.trim());
        let digits = part.strip_prefix(['+', '-']).unwrap_or(part);
        ensure!(
            !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()),
            "{} is not a port, or a range such as 8000-8010",
            quoted(text)
        );
        let port = part.parse::<u16>().ok().filter(|port| *port != 0);
        port.ok_or_else(|| anyhow!("port {} is out of range: ports go from 1 to 65535", cut(part)))
    };
    let (first, last) = text.split_once('-').filter(|(first, _)| !first.is_empty()).unwrap_or((text, text));
    let (first, last) = (number(first)?, number(last)?);
    ensure!(first <= last, "the range {first}-{last} runs backwards");
    Ok(first..=last)
}

/// Text from outside, cut to a length that suits a message.
pub fn cut(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

pub fn quoted(text: &str) -> String {
    format!("{:?}", cut(text))
}

/// What a socket is bound to, or would be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Binding {
    pub protocol: Protocol,
    /// Never an IPv4-mapped address.
    pub address: SocketAddr,
    /// The index of the one interface that it is tied to, or 0.
    pub interface: u32,
    /// Whether `::` leaves IPv4 alone.
    pub v6_only: bool,
}

impl Binding {
    /// Only bindings with the same key can collide.
    pub fn key(&self) -> (Protocol, u16) {
        (self.protocol, self.address.port())
    }

    /// Follows the kernel's `inet_bind_conflict` and `inet_rcv_saddr_equal`. Sockets with `SO_REUSEPORT`
    /// collide too: the bind succeeds, but the two then share the traffic.
    pub fn collides_with(&self, other: &Binding) -> bool {
        self.key() == other.key()
            && (self.interface == 0 || other.interface == 0 || self.interface == other.interface)
            && (self.covers(other.address.ip()) || other.covers(self.address.ip()))
    }

    pub(crate) fn covers(&self, ip: IpAddr) -> bool {
        match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => ip.is_ipv4(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => ip.is_ipv6() || !self.v6_only,
            own => own == ip,
        }
    }
}

#[cfg(test)]
impl Binding {
    pub fn tcp(address: &str) -> Self {
        Binding { protocol: Protocol::Tcp, address: address.parse().unwrap(), interface: 0, v6_only: false }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn hosts_as_people_write_them() {
        for (text, shown) in [
            (" 10.0.0.1\r\n", "10.0.0.1:1"),
            ("*", "0.0.0.0:1"),
            ("[FD00:0::1]", "[fd00::1]:1"),
            ("::ffff:10.0.0.1", "10.0.0.1:1"),
            ("[fe80::1%eth0.7]", "[fe80::1%eth0.7]:1"),
            ("api_1.example.", "api_1.example.:1"),
        ] {
            assert_eq!(text.parse::<Host>().unwrap().with_port(1), shown);
        }
        let mistyped =
            ["10.0.1", "010.0.0.1", "10.0.0.256", "8000", "10.0.0.1/24", "fe80::1", "fd00::1%eth0"];
        for text in mistyped.into_iter().chain(["", "-s", "a b", "a;b", "[vip]", "vip:80", &"a".repeat(255)])
        {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
    }

    #[test]
    fn ports_as_people_write_them() {
        for (text, ports) in
            [(" 80 ", 80..=80), ("+80", 80..=80), ("80.0", 80..=80), ("1 - 65535", 1..=65535)]
        {
            assert_eq!(parse_ports(text).unwrap(), ports);
        }
        for (text, cause) in [
            ("0", "out of range"),
            ("-1", "out of range"),
            ("1-65536", "out of range"),
            ("99999999999999999999999", "out of range"),
            ("9-8", "backwards"),
            ("80-", "not a port"),
            ("80.5", "not a port"),
            ("http", "not a port"),
            (" ", "empty"),
        ] {
            assert!(parse_ports(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }

    proptest! {
        #![proptest_config(sluice_sys::testing::seeded())]

        #[test]
        fn an_accepted_host_reads_back_the_same(text in r"\PC{0,20}|\[?(fe80|fd00)?[0-9a-f:.%*\]-]{0,12}") {
            if let Ok(host) = text.parse::<Host>() {
                prop_assert!(!host.to_string().starts_with('-'));
                prop_assert_eq!(host.to_string().parse::<Host>().unwrap(), host);
            }
        }

        #[test]
        fn a_range_is_accepted_just_when_it_is_valid(first in 0..70_000u32, last in 0..70_000u32) {
            let parsed = parse_ports(&format!("{first}-{last}")).ok();
            let valid = 1 <= first && first <= last && last <= 65535;
            prop_assert_eq!(parsed, valid.then_some(first as u16..=last as u16));
        }
    }
}
