//! Why a desired state is impossible, in itself or given what is in the table.

use std::net::SocketAddr;

use crate::address::ServiceKey;
use crate::table::Method;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Conflict {
    /// Port 0 on a service that is not persistent.
    #[error("{0} has port 0, which takes every port, and is not persistent")]
    EveryPort(ServiceKey),
    /// A netmask for a service that is not persistent.
    #[error("a netmask does nothing on {0}, which is not persistent")]
    IdleNetmask(ServiceKey),
    /// One-packet scheduling for a protocol that has connections.
    #[error("one-packet scheduling is for udp and fwmark services, not {0}")]
    OnePacket(ServiceKey),
    #[error("the server {0} is listed twice (with dr or tunnel, the port is the service's)")]
    ListedTwice(SocketAddr),
    /// A server was named without a port, and its host has an entry at another one.
    #[error("the server {} has no port, which means {taken_as}, but {service} has {other}; write the port", taken_as.ip())]
    PortNeeded { service: ServiceKey, taken_as: SocketAddr, other: SocketAddr },
    /// In a pool of mixed methods, a new server that is not nat would be at the address of one that is.
    #[error(
        "{service} has no server {given}, and unless a new one is nat, it would replace the nat server {nat}"
    )]
    OverNat { service: ServiceKey, given: SocketAddr, nat: SocketAddr },
    /// Once the server is removed, its address would mean another.
    #[error("once {given} is gone, a rerun would take it for the {method} server {other} and remove that")]
    RemovalRepeats { given: SocketAddr, method: Method, other: SocketAddr },
    #[error("the server {0} is not a unicast address that IPVS can forward to")]
    NotUnicast(SocketAddr),
    #[error("the server {server} would have a lower threshold of {lower}, above its upper one of {upper}")]
    Thresholds { server: SocketAddr, lower: u32, upper: u32 },
    #[error("the server {server} and the service {service} mix IPv4 and IPv6, which only a tunnel can")]
    MixedFamilies { service: ServiceKey, server: SocketAddr },
    /// A nat server would leave its own port for the service's.
    #[error(
        "the nat server {server} cannot become {method}, which keeps the service's port; add {to} and \
         remove this one"
    )]
    PortMoves { server: SocketAddr, method: Method, to: SocketAddr },
}
