//! Listens for the adverts of other machines. An instance in FAULT drops them uncounted, so keepalived cannot tell.

use std::io::ErrorKind;
use std::net::{IpAddr, UdpSocket};

use anyhow::{Context, Result};
use sluice_sys::wait::Deadline;
use socket2::{Domain, Protocol, Socket, Type};

use crate::Instance;

const VRRP: i32 = 112;
const AH: i32 = 51;
/// A busy network must not keep a wait from its deadline.
const MAX_PACKETS_AT_ONCE: usize = 10_000;

pub struct Listener<'a> {
    awaited: Vec<(&'a Instance, UdpSocket)>,
}

impl<'a> Listener<'a> {
    /// keepalived stays in its multicast groups, so a raw socket gets a copy of each advert.
    pub fn open(instances: impl Iterator<Item = &'a Instance>) -> Result<Self> {
        let open = |instance: &'a Instance| {
            let is_ipv6 = instance.source_address.is_some_and(|address| address.is_ipv6());
            let (domain, protocol) =
                (if is_ipv6 { Domain::IPV6 } else { Domain::IPV4 }, if instance.uses_ah { AH } else { VRRP });
            let socket = Socket::new(domain, Type::RAW.nonblocking(), Some(Protocol::from(protocol)))?;
            Ok((instance, socket.into()))
        };
        let awaited = instances.map(open).collect::<std::io::Result<_>>();
        Ok(Listener { awaited: awaited.context("cannot listen for VRRP adverts")? })
    }

    /// Waits for adverts. Returns the instances for which no other machine has advertised itself as master.
    pub fn silent_after(mut self, deadline: &Deadline) -> Result<Vec<&'a Instance>> {
        deadline.until(|| -> Result<bool> {
            let mut silent = Vec::new();
            for (instance, socket) in self.awaited.drain(..) {
                if !has_received_advert(instance, &socket)? {
                    silent.push((instance, socket));
                }
            }
            self.awaited = silent;
            Ok(self.awaited.is_empty())
        })?;
        Ok(self.awaited.into_iter().map(|(instance, _)| instance).collect())
    }
}

fn has_received_advert(instance: &Instance, socket: &UdpSocket) -> Result<bool> {
    let mut packet = [0; 4200];
    for _ in 0..MAX_PACKETS_AT_ONCE {
        match socket.recv_from(&mut packet) {
            Ok((length, sender)) if is_masters(instance, sender.ip(), &packet[..length]) => return Ok(true),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => return Err(error).context("cannot read VRRP adverts"),
        }
    }
    Ok(false)
}

/// Whether the packet says that another machine is the master of this instance.
pub fn is_masters(instance: &Instance, sender: IpAddr, packet: &[u8]) -> bool {
    let advert = || {
        // Only an IPv4 socket gives the IP header.
        let rest = packet.get(if sender.is_ipv4() { usize::from(packet.first()? & 0xf) * 4 } else { 0 }..)?;
        rest.get(if instance.uses_ah { (usize::from(*rest.get(1)?) + 2) * 4 } else { 0 }..)?
            .split_first_chunk::<8>()
    };
    let Some((&[_, router_id, priority, count, ..], rest)) = advert() else { return false };
    // Another network of this machine may use the same router id.
    let is_ours = |bytes: &[u8]| {
        instance.addresses.iter().any(|address| match address {
            IpAddr::V4(address) => address.octets() == bytes,
            IpAddr::V6(address) => address.octets() == bytes,
        })
    };
    let mut addresses = rest.chunks(if sender.is_ipv4() { 4 } else { 16 }).take(count.into());
    router_id == instance.router_id
        && priority > 0
        && instance.source_address != Some(sender)
        && (count == 0 || addresses.any(is_ours))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_machines_advert_for_our_addresses_counts() {
        let ip = |last| IpAddr::from([192, 0, 2, last]);
        let instance = Instance {
            router_id: 7,
            addresses: vec![ip(100)],
            source_address: Some(ip(1)),
            ..Instance::default()
        };
        for (sender, [router_id, priority, last], expected) in [
            (2, [7, 100, 100], true),
            (1, [7, 100, 100], false),
            (2, [8, 100, 100], false),
            (2, [7, 0, 100], false),
            (2, [7, 100, 101], false),
        ] {
            let packet =
                [&[0x45; 20][..], &[0x31, router_id, priority, 1, 0, 0, 0, 0, 192, 0, 2, last]].concat();
            assert_eq!(is_masters(&instance, ip(sender), &packet), expected, "{packet:?}");
            assert!((0..packet.len()).all(|length| !is_masters(&instance, ip(sender), &packet[..length])));
        }
    }
}
