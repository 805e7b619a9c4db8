//! A host of the inventory, and its servers on one balancer.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Error, Result};
use serde::Deserialize;
use sluice_haproxy::Endpoint;
use sluice_ipvs::address::Protocol;
use sluice_sys::resolve;

use crate::probe::{Probe, Probing};
use crate::record::{Arrivals, Key, Setting};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Haproxy,
    Ipvs,
    Vrrp,
    Tasks,
}

/// A host of the inventory, and how to find its servers on one balancer.
#[derive(Clone, Default)]
pub struct Host {
    pub name: String,
    /// Its name or address there.
    pub server: String,
    /// If set, the server is found by this address, in whichever slot DNS has put it.
    pub address: Option<Endpoint>,
    /// Where the record says that it was taken out.
    pub recorded: Vec<Key>,
    /// `None` is every pool that has the server.
    pub pools: Option<Vec<String>>,
    /// Only pools of this protocol, where pools have one.
    pub protocol: Option<Protocol>,
    /// `None` for a host that is not to be probed.
    pub probing: Option<Probing>,
    /// It is healthy once it passes the balancer's checks in any one of its pools.
    pub any_pool: bool,
    /// The handlers that were notified and have not run. `None` leaves them as the record has them.
    pub handlers: Option<Vec<String>>,
    pub has_bad_build: Option<bool>,
}

/// A host's server in one pool.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub host: String,
    /// As its [`Host`] names it.
    pub server: String,
    pub key: Key,
    /// As observed. A failing check does not change it.
    pub setting: Setting,
    /// Whether it can get new clients now.
    pub serving: bool,
    /// keepalived has it at weight 0 for now. `setting` is the weight that it will get back.
    pub withheld: bool,
    /// It is on its way up to its full weight.
    pub ramping: bool,
    /// Whether its agent check is on, if that is the rollout's to switch.
    pub agent: Option<bool>,
    pub arrivals: Arrivals,
    /// All the `arrivals` were counted by an earlier process, as with HAProxy's `stats-file`.
    pub has_old_arrivals: bool,
    /// For how many seconds the balancer's process had run when the server's state last changed, if that is known.
    pub changed_at: Option<u64>,
    /// It is a slot that was taken out for the host, and that DNS has since given to another.
    pub is_vacated: bool,
    /// Its weight, apart from any slow start. HAProxy keeps it while the server is out.
    pub weight: u32,
    /// Why a lower weight would not give it less traffic.
    pub fixed_weight: Option<&'static str>,
    /// For a server that the balancer does not check itself, or that has a request of its own to answer.
    pub probe: Option<Probe>,
    /// As its [`Host`] has it.
    pub any_pool: bool,
}

/// A host's entry in `sluice_balancers` does not match the balancer.
#[derive(Debug, thiserror::Error)]
pub enum NotFound {
    #[error("{host}: {cause:#}")]
    Server { host: String, kind: Kind, cause: Error },
    #[error("{slot} is a slot that DNS fills, and so may be another machine than {host}")]
    Slot { host: String, slot: String },
    /// The host needs a probe, and has no TCP port in this pool.
    #[error("cannot tell when {host} is healthy: it has no TCP port in {pool}")]
    ProbePort { host: String, pool: String },
}

impl Member {
    /// The clients that have reached it since these arrivals were counted.
    pub(crate) fn arrived_since(&self, earlier: Arrivals) -> u64 {
        if self.has_old_arrivals && self.arrivals.epoch != earlier.epoch {
            0
        } else {
            self.arrivals.since(earlier)
        }
    }

    pub(crate) fn is_out(&self, out: Setting) -> bool {
        self.setting == out || self.withheld
    }

    /// Tells the servers of one host apart, whatever their pools.
    pub(crate) fn identity(&self) -> (&str, &str) {
        (&self.host, &self.server)
    }
}

impl Host {
    /// A member of this host, for the balancer to fill in.
    pub(crate) fn member(&self, key: Key, setting: Setting) -> Member {
        Member {
            host: self.name.clone(),
            server: self.server.clone(),
            key,
            setting,
            any_pool: self.any_pool,
            ..Member::default()
        }
    }

    pub(crate) fn takes_every_pool(&self) -> bool {
        self.pools.is_none()
    }

    pub(crate) fn not_found(&self, kind: Kind, cause: impl Into<Error>) -> NotFound {
        NotFound::Server { host: self.name.clone(), kind, cause: cause.into() }
    }

    /// The probe for a server that no balancer gives the address of: a name or an address, with or without a port.
    pub fn probe_by_name(&self) -> Result<Option<Probe>> {
        if self.probing.is_none() {
            return Ok(None);
        }
        let with_port = self.server.rsplit_once(':').filter(|_| self.server.parse::<IpAddr>().is_err());
        let with_port = with_port.and_then(|(name, port)| Some((name, port.parse().ok()?)));
        let (name, port) = with_port.unwrap_or((&self.server, 0));
        let found = resolve::one(name.trim_matches(['[', ']']));
        let ip = found.and_then(|all| all.first().copied().context("it has no address"));
        let ip = ip.map_err(|cause| self.not_found(Kind::Tasks, cause))?;
        Ok(self.probe("its entry", SocketAddr::new(ip, port))?)
    }

    /// The probe for its server in a pool that does not check it. Port 0 says that no TCP port is known.
    pub(crate) fn probe(&self, pool: &str, mut address: SocketAddr) -> Result<Option<Probe>, NotFound> {
        let Some(Probing { port, request }) = &self.probing else { return Ok(None) };
        address.set_port(port.unwrap_or(address.port()));
        match address.port() {
            0 => Err(NotFound::ProbePort { host: self.name.clone(), pool: pool.into() }),
            _ => Ok(Some(Probe { address, request: request.clone() })),
        }
    }
}
