//! What a rollout needs of a balancer.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Error, Result};
use serde::Deserialize;
use sluice_capacity::MinAvailable;
use sluice_ipvs::address::Protocol;
use sluice_sys::resolve;
use sluice_sys::wait::Deadline;

use crate::probe::{Probe, Probing};
use crate::record::{Arrivals, Key, Setting};
use crate::watch::Count;
use crate::{Holding, ServerStatus, Standing, Surprise};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Haproxy,
    Ipvs,
    Vrrp,
    Tasks,
}

/// A host of the inventory, and how to find its servers on one balancer.
pub struct Host {
    pub name: String,
    /// Its name or address there.
    pub server: String,
    /// `None` is every pool that has the server.
    pub pools: Option<Vec<String>>,
    /// Only pools of this protocol, where pools have one.
    pub protocol: Option<Protocol>,
    /// `None` for a host that is not to be probed.
    pub probing: Option<Probing>,
    /// It is healthy once it passes the balancer's checks in any one of its pools.
    pub any_pool: bool,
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
    /// Its setting is the balancer's own choice for when its check passes again, and not yet in force.
    pub withheld: bool,
    /// It is on its way up to its full weight.
    pub ramping: bool,
    /// Whether its agent check is on, if that is the rollout's to switch.
    pub agent: Option<bool>,
    pub arrivals: Arrivals,
    /// Its weight, apart from any slow start. HAProxy keeps it while the server is out.
    pub weight: u32,
    /// Why a lower weight would not give it less traffic.
    pub fixed_weight: Option<&'static str>,
    /// For a server that the balancer does not check itself, or that has a request of its own to answer.
    pub probe: Option<Probe>,
    /// As its [`Host`] has it.
    pub any_pool: bool,
}

/// How much traffic a member is to get.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Traffic {
    /// No new clients, and nothing is cut. A server that is further out stays there.
    Stopped,
    /// None, at once.
    Out,
    /// That of this setting. A server that the balancer checks gets it only once a check has passed.
    /// Its `agent` check is switched on unless it was off. A `weight` is in place of its own.
    Restored { setting: Setting, agent: Option<bool>, weight: Option<u32> },
}

/// How a wait for connections ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Patience {
    /// At the deadline, cut what is left, or pass over it.
    pub force: bool,
    /// While it is in doubt that none is left, go on until the deadline.
    pub outwait_doubt: bool,
}

/// What a step has done so far. It outlasts an error.
#[derive(Default)]
pub struct Journal {
    pub changed: bool,
    pub notices: Vec<Notice>,
    /// What was not as the step's owner had left it, by host.
    pub surprises: Vec<(String, Surprise)>,
    /// What a survey found, or what another owner holds.
    pub holdings: Vec<Holding>,
    /// As last observed. `None` if the step could not tell.
    pub standing: Option<Standing>,
    /// What a status found.
    pub servers: Vec<ServerStatus>,
    /// What a watch counted, the oldest first.
    pub samples: Vec<Vec<Count>>,
}

#[derive(Debug)]
pub enum Notice {
    /// It is out, and no rollout took it out.
    StaysDisabled(Key),
    /// Another run left it drained, and it did not stay out.
    LetIn(Key),
    /// The wait ended with what this describes, and the balancer cannot cut it.
    NotCut(String),
    /// It is healthy, and the deadline came before its full weight.
    StillRamping(Key),
    Haproxy(sluice_haproxy::converge::Notice),
    Ipvs(sluice_ipvs::Notice),
    Vrrp(crate::kinds::vrrp::Notice),
}

impl Notice {
    /// Whether the server may get requests although its drain has ended.
    pub fn casts_doubt_on_drain(&self) -> bool {
        match self {
            Self::Haproxy(notice) => notice.casts_doubt_on_drain(),
            Self::Ipvs(notice) => notice.casts_doubt_on_drain(),
            Self::StaysDisabled(_)
            | Self::LetIn(_)
            | Self::NotCut(_)
            | Self::StillRamping(_)
            | Self::Vrrp(_) => false,
        }
    }
}

pub trait Balancer {
    /// The setting of a server that is out.
    fn out(&self) -> Setting;

    /// Every host's servers as they are now. A host without one is a [`NotFound`].
    fn observe(&mut self, hosts: &[Host]) -> Result<Vec<Member>>;

    /// Whether the record's name for some balancer means this one, reached another way.
    fn is_also_called(&self, _name: &str) -> bool {
        false
    }

    /// Refuses if taking all these out at once would leave a pool under the floor. Notes what is
    /// worth knowing before the first change.
    fn guard(&self, members: &[&Member], floor: MinAvailable, journal: &mut Journal) -> Result<()>;

    /// Changes the members and reads them back, unless that would take a pool under the floor.
    fn set(&self, members: &[(&Member, Traffic)], floor: MinAvailable, journal: &mut Journal) -> Result<()>;

    /// Waits for the connections of stopped members to end, and leaves them out. Describes what is
    /// left at the deadline, unless it is to be cut or passed over.
    fn await_empty(
        &self,
        members: &[&Member],
        deadline: &Deadline,
        patience: Patience,
        journal: &mut Journal,
    ) -> Result<Vec<String>>;

    /// Waits for what must be so before the members are restored. Gives those for which it is not, and why.
    fn await_ready(&self, _members: &[&Member], _deadline: &Deadline) -> Result<Vec<(Key, String)>> {
        Ok(Vec::new())
    }

    /// Waits for the balancer's own checks of members that were restored to these settings. Gives
    /// those that fail them, and why.
    fn await_healthy(
        &self,
        members: &[(&Member, Setting)],
        deadline: &Deadline,
    ) -> Result<Vec<(Key, String)>>;

    /// The sessions of each member, in old processes too. `None` where they cannot be counted.
    fn sessions(&self, members: &[&Member]) -> Result<Vec<Option<u64>>>;

    /// What the balancer counts of each member's requests, and of the rest of its pool. A member
    /// without a count is probed instead.
    fn counts(&self, _members: &[&Member]) -> Result<Vec<Count>> {
        Ok(Vec::new())
    }

    /// Of members that were restored and do not serve, those that only wait for other hosts to return.
    fn kept_out_by_others(&self, _members: &[&Member]) -> Result<Vec<Key>> {
        Ok(Vec::new())
    }
}

/// The balancer is not running on this machine, as a standby may not be.
#[derive(Debug)]
pub struct Unavailable;

impl std::error::Error for Unavailable {}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the balancer is not running")
    }
}

/// What a host was said to be does not fit the balancer.
#[derive(Debug)]
pub enum NotFound {
    Server {
        host: String,
        kind: Kind,
        cause: Error,
    },
    /// The host needs a probe, and has no TCP port in this pool.
    ProbePort {
        host: String,
        pool: String,
    },
}

impl std::error::Error for NotFound {}

impl fmt::Display for NotFound {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Server { host, cause, .. } => write!(f, "{host}: {cause:#}"),
            Self::ProbePort { host, pool } => {
                write!(f, "cannot tell when {host} is healthy: it has no TCP port in {pool}")
            }
        }
    }
}

impl Member {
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
