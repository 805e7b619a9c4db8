//! Why what is desired cannot be, whether in itself or beside what the table holds.

use std::fmt;
use std::net::SocketAddr;

use crate::address::ServiceKey;
use crate::table::Method;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conflict {
    /// Port 0 on a service that is not persistent.
    EveryPort(ServiceKey),
    /// A netmask for a service that is not persistent.
    IdleNetmask(ServiceKey),
    /// One-packet scheduling for a protocol that has connections.
    OnePacket(ServiceKey),
    ListedTwice(SocketAddr),
    /// A server was named without a port, and its host has an entry at another one.
    PortNeeded {
        service: ServiceKey,
        taken_as: SocketAddr,
        other: SocketAddr,
    },
    /// A new server would be dr, so at the service's port, where a nat server is.
    OverNat {
        service: ServiceKey,
        given: SocketAddr,
        nat: SocketAddr,
    },
    /// Once the server is removed, its address would mean another.
    RemovalRepeats {
        given: SocketAddr,
        method: Method,
        other: SocketAddr,
    },
    NotUnicast(SocketAddr),
    Thresholds {
        server: SocketAddr,
        lower: u32,
        upper: u32,
    },
    MixedFamilies {
        service: ServiceKey,
        server: SocketAddr,
    },
    /// A nat server would leave its own port for the service's.
    PortMoves {
        server: SocketAddr,
        method: Method,
        to: SocketAddr,
    },
}

impl std::error::Error for Conflict {}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::EveryPort(service) => {
                write!(f, "{service} has port 0, which takes every port, and is not persistent")
            }
            Self::IdleNetmask(service) => {
                write!(f, "a netmask does nothing on {service}, which is not persistent")
            }
            Self::OnePacket(service) => {
                write!(f, "one-packet scheduling is for udp and fwmark services, not {service}")
            }
            Self::ListedTwice(server) => {
                write!(
                    f,
                    "the server {server} is listed twice (with dr or tunnel, the port is the service's)"
                )
            }
            Self::PortNeeded { service, taken_as, other } => write!(
                f,
                "the server {} has no port, which means {taken_as}, but {service} has {other}; write the port",
                taken_as.ip()
            ),
            Self::OverNat { service, given, nat } => write!(
                f,
                "{service} has no server {given}, and a new one would be dr, at the address of the nat server {nat}"
            ),
            Self::RemovalRepeats { given, method, other } => {
                write!(
                    f,
                    "once {given} is gone, a rerun would take it for the {method} server {other} and remove that"
                )
            }
            Self::NotUnicast(server) => {
                write!(f, "the server {server} is not a unicast address that IPVS can forward to")
            }
            Self::Thresholds { server, lower, upper } => {
                write!(
                    f,
                    "the server {server} would have a lower threshold of {lower}, above its upper one of {upper}"
                )
            }
            Self::MixedFamilies { service, server } => {
                write!(
                    f,
                    "the server {server} and the service {service} mix IPv4 and IPv6, which only a tunnel can"
                )
            }
            Self::PortMoves { server, method, to } => write!(
                f,
                "the nat server {server} cannot become {method}, which keeps the service's port; add {to} and \
                 remove this one"
            ),
        }
    }
}
