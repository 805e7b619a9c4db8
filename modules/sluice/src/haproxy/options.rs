use serde::Deserialize;
use sluice_capacity::MinAvailable;
use sluice_haproxy::ops::state::{self, Agent, Desired, Leftovers, MustExist, Wait, Weight};
use sluice_haproxy::{Address, Admin, Endpoint, Name, StateFile};
use sluice_protocol::{opt, options};

use crate::shared;

options! {
    pub struct Options {
        /// V(disabled) is HAProxy's MAINT, which stops all new traffic.
        ///
        /// V(drain) stops new traffic except from sticky clients. A server in MAINT stays there.
        ///
        /// Required unless O(weight) is given. Without it only the weight changes, and the options that wait for
        /// sessions or cut them apply to a weight of 0.
        state: Option<State> = opt::string().choices(&["enabled", "disabled", "drain"]),
        /// The server's name in HAProxy's configuration, or several. All change together, under one deadline.
        ///
        /// Required unless O(address) is given.
        server: Option<Vec<Name>> = opt::list(opt::string()).added("1.1.0"),
        /// Another word for O(server), as C(community.general.haproxy) has it.
        host: Option<Vec<Name>> = opt::list(opt::string()),
        /// Chooses the servers at an IP address or V(IP:PORT), or at any of several, whatever their names. This
        /// finds a host in the slots of a C(server-template). With O(server), it must match both.
        address: Option<Vec<Endpoint>> = opt::list(opt::string()).added("1.1.0"),
        /// One backend or several. By default, every backend that has the server.
        backend: Option<Vec<Name>> = opt::list(opt::string()),
        /// A weight from 0 to 256, or a percentage of the configured weight such as V(50%). Applies in every
        /// state.
        weight: Option<Weight> = opt::string(),
        /// The C(stats socket), which needs C(level admin): a path, V(tcp://HOST:PORT), or an address that
        /// starts with V(ipv4@), V(ipv6@) or V(unix@).
        ///
        /// A list reaches several processes. All are checked before any is changed, and sessions are summed.
        ///
        /// By default V(/var/run/haproxy.sock). If that is absent, the one usual place that exists, such as
        /// V(/run/haproxy/admin.sock) or V(/var/lib/haproxy/stats).
        socket: Option<Vec<Address>> = opt::list(opt::path()),
        /// The master socket (HAProxy's C(-S)), alone or beside O(socket). Through it, the sessions that old
        /// workers have after a reload are waited for and cut too. A list serves several instances.
        ///
        /// By default it is found from the running process, if that is on this host.
        master_socket: Option<Vec<Address>> = opt::list(opt::path()),
        /// The state files that HAProxy's configuration names are replaced after every change, so that a reload keeps
        /// the state. Each keeps its owner and mode, and contains only the servers that need a line.
        ///
        /// Give a path on this host where the task cannot read the configuration. V(false) writes no file.
        state_file: Option<StateFile> = opt::path(),
        /// Refuse, changing nothing, if a backend would be left with fewer servers that take traffic. A
        /// count, or a percentage of the backend's active servers, rounded up. Empty slots are not servers.
        ///
        /// By default 1, unless the backend has only one server. One that gets no traffic may always be taken out.
        min_available: Option<MinAvailable> = opt::string(),
        /// With O(state=enabled), keep traffic away until new health checks have passed and any agent has
        /// answered anew, and wait for that.
        ///
        /// By default the task waits, and warns at the deadline. V(true) fails instead. V(false) gives the server
        /// traffic at once.
        wait: Option<bool> = opt::boolean(),
        /// When taking a server out, wait until it has no sessions and no queue.
        ///
        /// By default O(state=disabled) waits, unless O(shutdown_sessions) is set. At the deadline it cuts nothing, and
        /// warns. V(false) does not wait.
        ///
        /// V(true) waits with O(state=drain) too, and fails unless the server is certain to be drained. At the
        /// deadline O(shutdown_sessions) cuts what is left; without it the sessions go on.
        wait_connections: Option<bool> = opt::boolean(),
        /// A wait lasts at most O(wait_retries) times O(wait_interval) seconds, and ends as soon as it can.
        ///
        /// By default 25. If neither is given and no option asks for the wait, it lasts at most 30 seconds.
        wait_retries: Option<u32> = opt::int().range(0, 10_000_000),
        /// Seconds, by default 5. Only the product with O(wait_retries) counts.
        wait_interval: Option<f64> = opt::float().range(0, 1_000_000),
        /// The same as O(wait_connections=true). Ignored with O(state=enabled).
        drain: bool = opt::flag(),
        /// Cut the server's sessions and see that they are gone: at the deadline with O(wait_connections=true) or
        /// O(drain), and otherwise at once. Ignored with O(state=enabled).
        shutdown_sessions: bool = opt::flag(),
        /// Fail instead of warning when a server is found nowhere, or a named backend has none of them.
        ///
        /// By default, taking out a server that is found nowhere fails, and the rest is a warning.
        fail_on_not_found: Option<bool> = opt::boolean(),
        /// Switch the health check off with O(state=disabled), and on with O(state=enabled).
        health: bool = opt::flag(),
        /// An agent check that answers C(ready) would put the server back. So by default it is off while the server is
        /// out, and on again afterwards if it was on.
        ///
        /// V(true) always switches it on with O(state=enabled). V(false) leaves it alone.
        agent: Option<bool> = opt::boolean(),
        /// Take the server out although requests may still reach it or be cut, as under C(force-persist), or
        /// where old workers cannot be seen. What would fail the task is then a warning.
        allow_exposure: bool = opt::flag().added("2.0.0"),
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Enabled,
    Disabled,
    Drain,
}

impl Options {
    pub fn desired(&self) -> Desired {
        let enables = self.state == Some(State::Enabled);
        let is_weightless = matches!(self.weight, Some(Weight::Absolute(0) | Weight::Percent(0)));
        let is_told_to_wait = self.wait_connections == Some(true) || self.drain;
        let empties = match self.state {
            Some(State::Enabled) => is_weightless && is_told_to_wait,
            Some(_) => true,
            None => is_weightless,
        };
        let asks_for_drain = empties && is_told_to_wait;
        let drains_unasked =
            self.state == Some(State::Disabled) && self.wait_connections.is_none() && !self.shutdown_sessions;
        let wait = match enables {
            _ if asks_for_drain || drains_unasked => Wait::Empty,
            true if self.wait != Some(false) => Wait::Healthy,
            _ => Wait::Nothing,
        };
        let cuts = empties && self.shutdown_sessions;
        Desired {
            backups: None,
            state: match self.state {
                None => state::State::AtLeast(Admin::Ready),
                Some(State::Enabled) => state::State::Exactly(Admin::Ready),
                Some(State::Drain) => state::State::AtLeast(Admin::Drain),
                Some(State::Disabled) => state::State::Exactly(Admin::Maint),
            },
            weight: self.weight.unwrap_or(Weight::Unchanged),
            // Sticky clients still reach a draining server, so it keeps its health check.
            health: (self.health && self.state.is_some_and(|state| state != State::Drain)).then_some(enables),
            agent: match self.agent {
                Some(true) if self.state.is_some() => Agent::Switched(enables),
                Some(false) => Agent::Unchanged,
                _ => Agent::OffWhileOut(Default::default()),
            },
            must_have_checks: true,
            prove_health: self.wait != Some(false) && (enables || self.state.is_none()),
            wait,
            timeout: shared::timeout(
                self.wait_retries,
                self.wait_interval,
                asks_for_drain || self.insists_on_health(),
            ),
            allow_exposure: self.allow_exposure || (self.wait_connections == Some(false) && !asks_for_drain),
            must_be_certain: asks_for_drain,
            leftovers: match wait {
                _ if cuts => Leftovers::Cut,
                Wait::Empty if asks_for_drain => Leftovers::Spare,
                Wait::Empty => Leftovers::GoOn,
                _ => Leftovers::Ignore,
            },
            floor: self.min_available.unwrap_or_default(),
            must_exist: match self.fail_on_not_found {
                _ if empties && self.wait_connections == Some(true) => MustExist::Everywhere,
                Some(true) => MustExist::Everywhere,
                None if empties => MustExist::Somewhere,
                _ => MustExist::Never,
            },
        }
    }

    pub fn insists_on_health(&self) -> bool {
        self.state == Some(State::Enabled) && self.wait == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use sluice_protocol::read_options;

    use super::*;

    #[test]
    fn the_switches_say_how_long_to_wait_and_what_becomes_of_sessions() {
        for (state, switches, wait, leftovers) in [
            ("disabled", "", Wait::Empty, Leftovers::GoOn),
            ("disabled", "wait", Wait::Empty, Leftovers::GoOn),
            ("disabled", "-wait_connections", Wait::Nothing, Leftovers::Ignore),
            ("disabled", "shutdown_sessions", Wait::Nothing, Leftovers::Cut),
            ("disabled", "drain", Wait::Empty, Leftovers::Spare),
            ("drain", "", Wait::Nothing, Leftovers::Ignore),
            ("enabled", "-wait", Wait::Nothing, Leftovers::Ignore),
            ("disabled", "drain wait", Wait::Empty, Leftovers::Spare),
            ("drain", "wait_connections", Wait::Empty, Leftovers::Spare),
            ("drain", "wait_connections shutdown_sessions", Wait::Empty, Leftovers::Cut),
            ("enabled", "drain wait_connections shutdown_sessions", Wait::Healthy, Leftovers::Ignore),
            ("enabled", "drain wait", Wait::Healthy, Leftovers::Ignore),
        ] {
            let given = switches
                .split_whitespace()
                .map(|name| name.strip_prefix('-').map_or((name, "yes"), |name| (name, "no")))
                .chain([("state", state), ("host", "a")]);
            let options: Options =
                read_options(given.map(|(name, value)| (name.into(), value.into())).collect()).unwrap();
            assert_eq!(
                (options.desired().wait, options.desired().leftovers),
                (wait, leftovers),
                "{state} {switches}"
            );
        }
    }
}
