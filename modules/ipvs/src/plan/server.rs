//! Which entry a user means by a server, and what it becomes.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::conflict::Conflict;
use super::step::Step;
use crate::Refusal;
use crate::address::{Endpoint, ServiceKey};
use crate::kernel::Servers;
use crate::table::{Method, Server};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Present,
    Absent,
}

/// What is `None` stays as it is.
#[derive(Clone, Debug)]
pub struct DesiredServer {
    pub server_address: Endpoint,
    pub state: State,
    pub packet_forward_method: Option<Method>,
    pub weight: Option<u32>,
    pub upper_threshold: Option<u32>,
    pub lower_threshold: Option<u32>,
    /// False for a drain, which leaves a missing server missing.
    pub creates: bool,
    /// Whether the task fails if the service lacks it. `None` fails only if its host is there on another port.
    pub must_exist: Option<bool>,
    /// keepalived's hold for it. `None` asks keepalived.
    pub track_file: Option<PathBuf>,
}

impl DesiredServer {
    /// Present, and otherwise as it is.
    pub fn at(server_address: Endpoint) -> Self {
        DesiredServer {
            server_address,
            state: State::Present,
            packet_forward_method: None,
            weight: None,
            upper_threshold: None,
            lower_threshold: None,
            creates: true,
            must_exist: Some(false),
            track_file: None,
        }
    }

    /// `declared` has the methods that the task gives to its servers.
    pub(super) fn step(
        &self,
        key: ServiceKey,
        table: &Servers,
        declared: &[Method],
    ) -> Result<(SocketAddr, Step<Server>)> {
        let mut address = self.locate(key, table)?;
        let before = table.get(&address).map(|server| server.entry);
        if self.state == State::Absent {
            return Ok((address, Step { before, after: None }));
        }
        let mut base = before.unwrap_or(Server::new(address));
        // A server that is reached in another way than the rest of its pool would probably not answer.
        if before.is_none() && self.packet_forward_method.is_none() && self.creates {
            let declared = declared.iter().map(|method| (*method, base.tunnel));
            let mut ways = table.values().map(|it| (it.entry.method, it.entry.tunnel)).chain(declared);
            let way = ways.next().unwrap_or((base.method, base.tunnel));
            ensure!(ways.all(|other| other == way), Refusal::MethodUnknown((key, address)));
            (base.method, base.tunnel) = way;
            address = DesiredServer { packet_forward_method: Some(base.method), ..self.clone() }
                .locate(key, table)?;
            base.address = address;
        }
        let after = Server {
            method: self.packet_forward_method.unwrap_or(base.method),
            weight: self.weight.unwrap_or(base.weight),
            upper_threshold: self.upper_threshold.unwrap_or(base.upper_threshold),
            lower_threshold: self.lower_threshold.unwrap_or(base.lower_threshold),
            ..base
        };
        check(key, before, after)?;
        Ok((address, Step { before, after: Some(after) }))
    }

    /// The address of the entry that is meant, whether or not it exists.
    pub fn locate(&self, key: ServiceKey, table: &Servers) -> Result<SocketAddr> {
        let Endpoint { ip, port } = self.server_address;
        let service_port = key.socket().map(|socket| socket.port());
        let given = SocketAddr::new(ip, port.or(service_port).unwrap_or(0));
        let (exists, removes) = (table.contains_key(&given), self.state == State::Absent);

        // Draining or removing a server other than the one in use would be a false success.
        let same_host = table.range(SocketAddr::new(ip, 0)..=SocketAddr::new(ip, u16::MAX));
        let other = same_host.map(|(address, _)| *address).find(|address| *address != given);
        if let Some(other) = other.filter(|_| port.is_none() && (removes || !exists)) {
            bail!(Conflict::PortNeeded { service: key, taken_as: given, other });
        }

        let all_nat = !table.is_empty() && table.values().all(|server| server.entry.method == Method::Nat);
        let method = self.packet_forward_method.or(all_nat.then_some(Method::Nat));
        let normal = SocketAddr::new(ip, service_port.unwrap_or(given.port()));
        if normal == given || method == Some(Method::Nat) {
            return Ok(given);
        }
        match table.get(&normal).map(|server| server.entry.method) {
            Some(Method::Nat) | None if removes => Ok(given),
            Some(Method::Nat) if !exists && method.is_none() => {
                bail!(Conflict::OverNat { service: key, given, nat: normal })
            }
            Some(direct) if exists && removes => {
                bail!(Conflict::RemovalRepeats { given, method: direct, other: normal })
            }
            _ => Ok(if exists { given } else { normal }),
        }
    }
}

/// Refuses what the kernel would, before the first change, and what could not work.
fn check(key: ServiceKey, before: Option<Server>, after: Server) -> Result<()> {
    let Server { address, method, upper_threshold, lower_threshold, .. } = after;
    ensure!(before.is_some() || is_unicast(address.ip()), Conflict::NotUnicast(address));
    ensure!(
        lower_threshold <= upper_threshold,
        Conflict::Thresholds { server: address, lower: lower_threshold, upper: upper_threshold }
    );
    ensure!(
        address.is_ipv6() == key.is_ipv6() || method == Method::Tunnel,
        Conflict::MixedFamilies { service: key, server: address }
    );
    let leaves_nat = before.is_some_and(|before| before.method == Method::Nat) && method != Method::Nat;
    if let Some(service) = key.socket().filter(|service| leaves_nat && service.port() != address.port()) {
        bail!(Conflict::PortMoves {
            server: address,
            method,
            to: SocketAddr::new(address.ip(), service.port())
        });
    }
    Ok(())
}

fn is_unicast(ip: IpAddr) -> bool {
    let special = match ip {
        IpAddr::V4(ip) => ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.to_ipv4_mapped().is_some(),
    };
    !(special || ip.is_unspecified() || ip.is_multicast())
}
