use std::collections::HashSet;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use sluice_capacity::MinAvailable;
use sluice_haproxy::ops::servers::{Desired, Keywords, Settings, Wanted};
use sluice_haproxy::ops::state::{Leftovers, Wait};
use sluice_haproxy::{Address, Name, ServerId, StateFile};
use sluice_protocol::{opt, options};

use crate::shared;

const STATES: &[&str] = &["present", "absent"];

options! {
    pub struct Options {
        /// The backend, which must exist.
        backend: Name = opt::string().required(),
        /// Several servers in place of O(server). O(state), O(weight), O(maxconn) and O(options) are then their
        /// defaults.
        servers: Option<Vec<Server>> = opt::list(opt::dict::<Server>()),
        /// Delete the backend's servers that are not in O(servers), once the new ones are healthy.
        exclusive: bool = opt::flag(),
        /// Let O(exclusive) delete every server when O(servers) is empty, as it also is after a lookup that failed.
        /// O(min_available) still applies.
        allow_empty: bool = opt::flag().added("2.0.0"),
        /// A new server gets the keywords of its own line in the configuration, or else those of C(default-server) and
        /// a cookie. The task fails where those cannot be read or set. With V(false) it gets only O(options).
        inherit_defaults: bool = opt::boolean().default("true").added("2.0.0"),
        /// Refuse, changing nothing, if the backend would be left with fewer servers that take traffic. A count,
        /// or a percentage of the active servers that it has before the task, rounded up.
        ///
        /// By default 1, unless it has only one server, and that is idle or only gets weight 0. Backup servers count only if this option is set.
        min_available: Option<MinAvailable> = opt::string(),
        /// The C(stats socket), or several, as in M(sluice.lb.haproxy).
        socket: Option<Vec<Address>> = opt::list(opt::path()),
        /// The master socket, as in M(sluice.lb.haproxy).
        master_socket: Option<Vec<Address>> = opt::list(opt::path()),
        /// As in M(sluice.lb.haproxy). A state file does not carry a new server over a reload.
        state_file: Option<StateFile> = opt::path(),
        /// By default the task waits for the checks of the servers that it adds or moves, and warns at the deadline.
        ///
        /// V(true) waits for every listed server that is not disabled, and fails at the deadline. V(false) does not
        /// wait.
        wait: Option<bool> = opt::boolean(),
        /// Wait for the sessions of a server that is to go, since HAProxy deletes none that has any. At the
        /// deadline O(shutdown_sessions) cuts them; without it the task fails, and the server stays out of rotation.
        ///
        /// By default true, unless O(shutdown_sessions) is. A server of weight 0 is waited for only if this is set.
        wait_connections: Option<bool> = opt::boolean(),
        /// The same as O(wait_connections=true).
        drain: bool = opt::flag(),
        /// Cut those sessions: at the deadline with O(wait_connections=true), and otherwise at once.
        shutdown_sessions: bool = opt::flag(),
        /// All the waits together last at most O(wait_retries) times O(wait_interval) seconds.
        ///
        /// By default 25. If neither is given and no option asks for a wait, they last at most 30 seconds.
        wait_retries: Option<u32> = opt::int().range(0, 10_000_000),
        /// Seconds, by default 5. Only the product with O(wait_retries) counts.
        wait_interval: Option<f64> = opt::float().range(0, 1_000_000),
        /// As in M(sluice.lb.haproxy), for the servers that are to go. It also moves a server where requests could
        /// then reach an address that is not checked, or the old one.
        allow_exposure: bool = opt::flag().added("2.0.0"),
        ..own: Server,
        .._group: Group,
    }

    pub struct Server {
        /// The server's name.
        server: Option<Name> = opt::string(),
        /// Another word for the server's name, as M(sluice.lb.haproxy) has it.
        host: Option<Name> = opt::string(),
        /// Whether the server exists. By default V(present). One that has been disabled stays so.
        state: Option<State> = opt::string().choices(STATES),
        /// V(IP:PORT). Required for a new server. One that moves gets no new clients until its check passes there.
        address: Option<Place> = opt::string(),
        /// From 0 to 256. By default a new server has that of C(default-server), and another keeps its own.
        weight: Option<u16> = opt::int().range(0, 256),
        /// How many sessions it gets at once; V(0) for any number.
        maxconn: Option<u32> = opt::int().range(0, 2_000_000_000),
        /// Further keywords of its C(server) line, such as V(inter 1s) or V(ssl verify none). They outrank
        /// C(default-server). V(check) is implied, unless there is V(no-check) or V(track).
        ///
        /// They count only when the server is added: HAProxy neither shows nor changes them.
        options: Option<Vec<String>> = opt::list(opt::string()),
    }

    /// What a play may give to all of the action group `haproxy`, and this module does not need.
    pub struct Group {
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        fail_on_not_found: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        health: IgnoredAny = opt::raw(),
        /// Ignored, so that C(module_defaults) can give it to the whole action group.
        agent: IgnoredAny = opt::raw(),
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Present,
    Absent,
}

/// Where a server listens. HAProxy would wrap a port that is too large, and give a name no address.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Place(SocketAddr);

impl TryFrom<String> for Place {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.trim().parse::<SocketAddr>() {
            Ok(it) if it.port() != 0 && !it.ip().is_unspecified() => {
                Ok(Place((it.ip().to_canonical(), it.port()).into()))
            }
            _ => Err(format!(
                "{:?} is not IP:PORT with a port from 1 to 65535, such as 192.0.2.1:80 or [2001:db8::1]:80",
                String::from_iter(text.chars().take(80))
            )),
        }
    }
}

impl Server {
    fn wanted(&self, defaults: &Server, backend: &Name) -> Result<Wanted> {
        let name = match (&self.server, &self.host) {
            (Some(server), Some(host)) if server != host => {
                bail!("server and host are one option; give only one")
            }
            (server, host) => server.as_ref().or(host.as_ref()).context("missing required option server")?,
        };
        let words = self.options.as_ref().or(defaults.options.as_ref()).map_or(&[][..], Vec::as_slice);
        let settings = Settings {
            address: self.address.map(|place| place.0),
            weight: self.weight.or(defaults.weight),
            maxconn: self.maxconn.or(defaults.maxconn),
            keywords: Keywords::new(words).context("option options")?,
        };
        Ok(Wanted {
            id: ServerId { backend: backend.clone(), name: name.clone() },
            settings: (self.state.or(defaults.state) != Some(State::Absent)).then_some(settings),
        })
    }
}

impl Options {
    pub fn desired(&self) -> Result<Desired> {
        let Options { own, backend, shutdown_sessions, .. } = self;
        let servers = match &self.servers {
            None if self.exclusive => bail!("exclusive needs servers"),
            Some(servers) if self.exclusive && servers.is_empty() && !self.allow_empty => bail!(
                "servers is empty, so exclusive would delete every server. If you mean that, set allow_empty: true"
            ),
            None => vec![own.wanted(own, backend)?],
            Some(_) if own.server.is_some() || own.host.is_some() || own.address.is_some() => {
                bail!("with servers, give server and address in each of its entries")
            }
            Some(_) if self.exclusive && own.state == Some(State::Absent) => {
                bail!(
                    "exclusive with state: absent would delete every server; to do that, write servers: [] and allow_empty: true"
                )
            }
            Some(servers) => {
                let wanted = |(place, it): (usize, &Server)| {
                    it.wanted(own, backend).with_context(|| format!("servers[{place}]"))
                };
                servers.iter().enumerate().map(wanted).collect::<Result<_>>()?
            }
        };
        let mut seen = HashSet::new();
        for Wanted { id, .. } in &servers {
            ensure!(seen.insert(id), "{} is listed twice in servers", id.name);
        }
        let asks_for_drain = self.drain || self.wait_connections == Some(true);
        let waits = self.drain || self.wait_connections.unwrap_or(!shutdown_sessions);
        Ok(Desired {
            backend: backend.clone(),
            servers,
            exclusive: self.exclusive,
            inherits: self.inherit_defaults,
            allows_unsafe_moves: self.allow_exposure,
            floor: self.min_available.unwrap_or_default(),
            counts_backups: self.min_available.unwrap_or_default().counts_backups(),
            allow_exposure: self.allow_exposure || self.wait_connections == Some(false),
            must_be_certain: asks_for_drain,
            awaits_health: self.wait,
            wait: if waits { Wait::Empty } else { Wait::Nothing },
            leftovers: match (shutdown_sessions, waits) {
                (true, _) => Leftovers::Cut,
                (false, true) => Leftovers::Spare,
                (false, false) => Leftovers::Ignore,
            },
            timeout: shared::timeout(
                self.wait_retries,
                self.wait_interval,
                asks_for_drain || self.wait == Some(true),
            ),
        })
    }
}
