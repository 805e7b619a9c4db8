//! What the entries ask for: one claim for each port, with its host resolved.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, SocketAddrV6};

use anyhow::{Context, Result, ensure};
use nix::net::if_::if_nametoindex;
use sluice_sys::resolve::Addresses;

use crate::address::{Binding, Host, Protocol};
use crate::entry::{Entry, Target};

/// Counts each port of a range, at each address of its host.
pub const MAX_PORTS: usize = 65_536;

pub struct Claim<'a> {
    pub entry: &'a Entry,
    pub host: &'a Host,
    pub port: u16,
    pub protocol: Protocol,
    /// One for each address of the host.
    pub bindings: Vec<Binding>,
}

impl Claim<'_> {
    pub fn name(&self) -> String {
        self.entry.name.clone().unwrap_or_else(|| self.host.with_port(self.port))
    }
}

/// The claims of the enabled entries, in order.
pub fn expand(entries: &[Entry]) -> Result<Vec<Claim<'_>>> {
    let enabled: Vec<_> = entries.iter().filter_map(|entry| Some((entry, entry.target.as_ref()?))).collect();
    let resolved = resolve_names(&enabled)?;
    let v6_only = sluice_sys::proc::setting("net.ipv6.bindv6only").is_some_and(|value| value == "1");
    let (mut claims, mut total) = (Vec::new(), 0);
    for (entry, &Target { ref host, ref ports, protocol }) in enabled {
        let (addresses, interface) = match host {
            Host::Ip(ip) => (vec![SocketAddr::new(*ip, 0)], 0),
            Host::Name(name) => {
                (resolved[name.as_str()].iter().map(|ip| SocketAddr::new(*ip, 0)).collect(), 0)
            }
            Host::Scoped(ip, zone) => {
                let index = if_nametoindex(zone.as_str()).ok().or_else(|| zone.parse().ok());
                let index =
                    index.with_context(|| format!("{}: there is no interface {zone}", entry.place))?;
                (vec![SocketAddrV6::new(*ip, 0, 0, index).into()], index)
            }
        };
        total += addresses.len() * ports.len();
        ensure!(
            total <= MAX_PORTS,
            "{}: this takes the task over the limit of {MAX_PORTS} ports",
            entry.place
        );
        claims.extend(ports.clone().map(|port| {
            let bind = |mut address: SocketAddr| {
                address.set_port(port);
                Binding { protocol, address, interface, v6_only }
            };
            Claim { entry, host, port, protocol, bindings: addresses.iter().copied().map(bind).collect() }
        }));
    }
    Ok(claims)
}

fn resolve_names<'a>(enabled: &[(&Entry, &'a Target)]) -> Result<BTreeMap<&'a str, Addresses>> {
    let mut named = enabled.iter().filter_map(|(entry, target)| match &target.host {
        Host::Name(name) => Some((name.as_str(), &entry.place)),
        _ => None,
    });
    let mut seen = BTreeSet::new();
    let names: Vec<_> = named.clone().map(|(name, _)| name).filter(|name| seen.insert(*name)).collect();
    sluice_sys::resolve::all(&names).map_err(|(failed, error)| {
        let (_, place) = named.find(|(name, _)| *name == failed).expect("the name came from an entry");
        error.context(place.clone())
    })
}
