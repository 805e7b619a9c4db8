//! The host's own addresses, which a wildcard stands for.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use nix::libc::{IFA_ADDRESS, IFA_LOCAL, IFLA_IFNAME, RT_SCOPE_LINK, RTM_GETADDR, RTM_GETLINK};
use nix::sys::socket::SockProtocol;
use sluice_sys::netlink::{Attributes, Expect, Socket, Writer, field};

use crate::address::Binding;

/// kube-proxy puts each service's address on this interface of every node. None is meant for the node.
const KUBERNETES: &str = "kube-ipvs0";
const LOOPBACK_INDEX: u32 = 1;
/// The sizes of `ifinfomsg` and `ifaddrmsg`.
const LINK_BYTES: usize = 16;
const ADDRESS_BYTES: usize = 8;

#[derive(Default)]
pub struct Addresses {
    pub own: Vec<IpAddr>,
    pub kubernetes: Vec<IpAddr>,
    /// The first of each family on each interface that clients can arrive at, which is where a redirect sends them.
    pub primary: Vec<IpAddr>,
}

impl Addresses {
    pub fn read() -> Result<Self> {
        let (mut socket, mut all) = (Socket::open(SockProtocol::NetlinkRoute)?, Addresses::default());
        // Use netlink: an ioctl for a missing interface makes the kernel try to load a module.
        let mut kubernetes = [0; 4];
        let name = |writer: &mut Writer, _| {
            writer.0.extend([0; LINK_BYTES]);
            writer.put_text(IFLA_IFNAME, KUBERNETES);
        };
        socket.exchange(RTM_GETLINK, Expect::Ack, 1, name, |link| {
            field(link, 4).map(|index| kubernetes = index)
        })?;
        let mut previous = None;
        socket.dump(RTM_GETADDR, &[0; ADDRESS_BYTES], |payload| {
            let fields = Attributes::after(ADDRESS_BYTES, payload)?;
            // On a point-to-point link, IFA_ADDRESS is the peer's.
            let bytes = fields.get(IFA_LOCAL).or(fields.get(IFA_ADDRESS)).unwrap_or_default();
            let ip = match bytes.len() {
                4 => IpAddr::from(field::<4>(bytes, 0)?),
                16 if payload[3] != RT_SCOPE_LINK => IpAddr::from(field::<16>(bytes, 0)?),
                _ => return Ok(()),
            };
            let index = field(payload, 4)?;
            if index == kubernetes { &mut all.kubernetes } else { &mut all.own }.push(ip);
            let group = Some((index, ip.is_ipv6()));
            if std::mem::replace(&mut previous, group) != group && u32::from_ne_bytes(index) != LOOPBACK_INDEX
            {
                all.primary.push(ip);
            }
            Ok(())
        })?;
        Ok(all)
    }

    /// Whether a server with this binding gets what is sent on to an address.
    pub fn lead_to(&self, binding: &Binding, to: SocketAddr) -> bool {
        to.port() == binding.address.port()
            && binding.covers(to.ip())
            && (to.ip() == binding.address.ip() || self.has(to.ip()))
    }

    pub fn has(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || self.own.contains(&ip)
    }
}
