//! IPVS services, from `/proc`. Unlike netlink, that needs no root and never loads the module.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use sluice_sys::proc::NetTable;

use super::{Addresses, Diversion, Forwarding, Kind};
use crate::address::{Binding, Protocol};
use crate::claim::Claim;

const MAX_BYTES: usize = 16 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Table {
    services: Vec<Service>,
    has_marks: bool,
}

#[derive(Debug, PartialEq)]
struct Service {
    protocol: Protocol,
    /// Port 0 stands for every port.
    address: SocketAddr,
    /// With whether each is reached by NAT.
    servers: Vec<(SocketAddr, bool)>,
}

pub(super) fn search(claims: &[Claim], own: &Addresses, all: &mut Forwarding) -> Result<()> {
    let Some(text) = NetTable("ip_vs").read(MAX_BYTES)? else {
        return Ok(());
    };
    let table = Table::parse(&text).context("its table has an unknown format")?;
    if table.has_marks {
        let why = "an IPVS service goes by a firewall mark, which any port's packets may get";
        all.add_gaps(claims, Kind::Ipvs, why, |binding| !binding.address.ip().is_loopback());
    }
    for (index, claim) in claims.iter().enumerate() {
        for binding in &claim.bindings {
            table.services.iter().filter_map(|it| it.takes(binding, own)).for_each(|it| all.add(index, it));
        }
    }
    Ok(())
}

impl Table {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut table, mut is_wanted) = (Table::default(), false);
        for line in text.lines() {
            let mut words = line.split_ascii_whitespace();
            match words.next() {
                Some(word @ ("TCP" | "UDP")) => {
                    let protocol = if word == "TCP" { Protocol::Tcp } else { Protocol::Udp };
                    table.services.push(Service {
                        protocol,
                        address: address(words.next()?)?,
                        servers: vec![],
                    });
                    is_wanted = true;
                }
                Some("->") if is_wanted => {
                    let server = (address(words.next()?)?, words.next()? == "Masq");
                    table.services.last_mut()?.servers.push(server);
                }
                Some("->") => {}
                other => {
                    table.has_marks |= other == Some("FWM");
                    is_wanted = false;
                }
            }
        }
        Some(table)
    }
}

/// Reads `C0000201:0050` or `[2001:0db8:0000:0000:0000:0000:0000:0001]:0050`.
fn address(word: &str) -> Option<SocketAddr> {
    let (ip, port) = word.rsplit_once(':')?;
    let ip: IpAddr = match ip.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']')?.parse().ok()?,
        None => Ipv4Addr::from(u32::from_str_radix(ip, 16).ok()?).into(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

impl Service {
    fn takes(&self, binding: &Binding, own: &Addresses) -> Option<Diversion> {
        let (ip, port) = (self.address.ip(), binding.address.port());
        if ![0, port].contains(&self.address.port())
            || self.protocol != binding.protocol
            || !binding.covers(ip)
            || (ip != binding.address.ip() && own.kubernetes.contains(&ip))
        {
            return None;
        }
        // Only NAT rewrites the address that a server on this host sees.
        let leads_back = self.servers.iter().any(|&(server, by_nat)| match server.port() {
            _ if !by_nat => own.has(server.ip()),
            0 => own.lead_to(binding, SocketAddr::new(server.ip(), port)),
            _ => own.lead_to(binding, server),
        });
        let by = format!("the IPVS service {}", self.address);
        Some(Diversion { claimed: binding.address, kind: Kind::Ipvs, by, leads_back })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TABLE: &str = "IP Virtual Server version 1.2.1 (size=4096)
Prot LocalAddress:Port Scheduler Flags
  -> RemoteAddress:Port Forward Weight ActiveConn InActConn
TCP  C0000201:0050 wlc
  -> C633640B:0050      Masq    1      0          0
FWM  00000005 wlc
  -> C6336401:0050      Route   1      0          0
UDP  C0000201:0035 rr ops
TCP  C0000202:0000 wlc persistent 90000 FFFFFFFF
TCP  0A600001:01BB rr
TCP  C0000201:0051 wlc
  -> C6336401:0051      Route   1      0          0
TCP  C0000201:0052 wlc
  -> C6336401:0052      Masq    1      0          0
TCP  [2001:0db8:0000:0000:0000:0000:0000:0001]:0053 wlc
";

    #[test]
    fn a_service_takes_what_it_covers_and_may_lead_back() {
        let ip = |text: &str| vec![text.parse().unwrap()];
        let own = Addresses { own: ip("198.51.100.1"), kubernetes: ip("10.96.0.1"), primary: Vec::new() };
        let table = Table::parse(TABLE).unwrap();
        assert!(table.has_marks);
        // The claim, the service, and whether that takes the claim without leading back.
        for (claimed, service, expected) in [
            ("192.0.2.1:80", 0, Some(true)),
            ("0.0.0.0:80", 0, Some(true)),
            ("[::]:80", 0, Some(true)),
            ("192.0.2.9:80", 0, None),
            ("192.0.2.1:79", 0, None),
            ("192.0.2.1:53", 1, None),
            ("192.0.2.2:1234", 2, Some(true)),
            ("0.0.0.0:443", 3, None),
            ("10.96.0.1:443", 3, Some(true)),
            ("192.0.2.1:81", 4, Some(false)),
            ("192.0.2.1:82", 5, Some(true)),
            ("0.0.0.0:82", 5, Some(false)),
            ("0.0.0.0:83", 6, None),
            ("[2001:db8::1]:83", 6, Some(true)),
        ] {
            let found = table.services[service].takes(&Binding::tcp(claimed), &own);
            assert_eq!(found.map(|it| !it.leads_back), expected, "{claimed}");
        }
    }

    proptest! {
        #![proptest_config(sluice_sys::testing::seeded())]

        #[test]
        fn a_service_reads_back_whatever_follows(ip: u32, port: u16, rest: String) {
            let table = Table::parse(&format!("TCP  {ip:08X}:{port:04X} {}", rest.replace('\n', " "))).unwrap();
            prop_assert_eq!(table.services[0].address, (Ipv4Addr::from(ip), port).into());
            prop_assert!(Table::parse(&["TCP  x", &rest].concat()).is_none());
        }
    }
}
