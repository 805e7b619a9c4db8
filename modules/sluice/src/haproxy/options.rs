use std::path::PathBuf;

use serde::Deserialize;
use sluice_capacity::MinAvailable;
use sluice_haproxy::ops::state::{self, Desired, Leftovers, Wait, Weight};
use sluice_haproxy::{Address, Admin, Endpoint, Name};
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
        /// workers hold after a reload are waited for and cut too. A list serves several instances.
        ///
        /// By default it is found from the running process, if that is on this host.
        master_socket: Option<Vec<Address>> = opt::list(opt::path()),
        /// HAProxy's C(server-state-file). It is replaced atomically after every change, keeping its owner
        /// and mode, so that a reload keeps the state. Give it when enabling too.
        ///
        /// It holds only the servers that differ from the configuration. It is a warning if HAProxy does not load it.
        state_file: Option<PathBuf> = opt::path(),
        /// Refuse, changing nothing, if a backend would be left with fewer servers that take traffic. A
        /// count, or a percentage of the backend's active servers, rounded up. Empty slots are not servers.
        ///
        /// A server that gets no traffic may always be taken out. At V(0), taking out the last one is a
        /// warning.
        min_available: MinAvailable = opt::string().default("0"),
        /// With O(state=enabled), keep traffic away until new health checks have passed and any agent has
        /// answered anew, and wait for that.
        ///
        /// With O(drain), fail at the deadline instead of going on. The state is read back in any case.
        wait: bool = opt::flag(),
        /// With O(state=disabled) or O(state=drain), wait until the server has no sessions and no queue.
        ///
        /// At the deadline O(shutdown_sessions) cuts what is left. Without it the task fails, and leaves the
        /// server out of rotation and the sessions alone. A server that does not exist is an error.
        wait_connections: bool = opt::flag(),
        /// A wait lasts at most O(wait_retries) times O(wait_interval) seconds, and ends as soon as it can.
        wait_retries: u32 = opt::int().default("25").range(0, 10_000_000),
        /// Seconds. Only the product with O(wait_retries) counts.
        wait_interval: f64 = opt::float().default("5").range(0, 1_000_000),
        /// Wait for the sessions as O(wait_connections) does. With neither that nor O(wait), the deadline is
        /// a warning and the task goes on. Ignored with O(state=enabled).
        drain: bool = opt::flag(),
        /// Cut the server's sessions and see that they are gone: at the deadline with O(wait_connections) or
        /// O(drain), and otherwise at once. Ignored with O(state=enabled).
        shutdown_sessions: bool = opt::flag(),
        /// Fail instead of warning when a server is found nowhere, or a named backend has none of them.
        fail_on_not_found: bool = opt::flag(),
        /// Switch the health check off with O(state=disabled), and on with O(state=enabled).
        health: bool = opt::flag(),
        /// Switch the agent check off while the server is out, and on with O(state=enabled). An agent that
        /// answers C(ready) otherwise puts the server back.
        agent: bool = opt::flag(),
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
        let empties = match self.state {
            Some(_) => !enables,
            None => matches!(self.weight, Some(Weight::Absolute(0) | Weight::Percent(0))),
        };
        let wait = match enables {
            true if self.wait => Wait::Healthy,
            false if empties && (self.wait_connections || self.drain) => Wait::Empty,
            _ => Wait::Nothing,
        };
        Desired {
            state: match self.state {
                None => state::State::AtLeast(Admin::Ready),
                Some(State::Enabled) => state::State::Exactly(Admin::Ready),
                Some(State::Drain) => state::State::AtLeast(Admin::Drain),
                Some(State::Disabled) => state::State::Exactly(Admin::Maint),
            },
            weight: self.weight.unwrap_or(Weight::Unchanged),
            // Sticky clients still reach a draining server, so it keeps its health check.
            health: (self.health && self.state.is_some_and(|state| state != State::Drain)).then_some(enables),
            agent: (self.agent && self.state.is_some()).then_some(enables),
            prove_health: wait == Wait::Healthy,
            wait,
            timeout: shared::timeout(Some(self.wait_retries), Some(self.wait_interval), true),
            outwait_doubt: false,
            leftovers: match wait {
                _ if empties && self.shutdown_sessions => Leftovers::Cut,
                Wait::Empty if self.wait || self.wait_connections => Leftovers::Spare,
                Wait::Empty => Leftovers::GoOn,
                _ => Leftovers::Ignore,
            },
            floor: self.min_available,
            must_exist: self.fail_on_not_found || (self.wait_connections && empties),
        }
    }
}

#[cfg(test)]
mod tests {
    use sluice_protocol::read_options;

    use super::*;

    #[test]
    fn the_switches_say_how_long_to_wait_and_what_becomes_of_sessions() {
        for (state, switches, wait, leftovers) in [
            ("disabled", "", Wait::Nothing, Leftovers::Ignore),
            ("disabled", "wait", Wait::Nothing, Leftovers::Ignore),
            ("disabled", "shutdown_sessions", Wait::Nothing, Leftovers::Cut),
            ("disabled", "drain", Wait::Empty, Leftovers::GoOn),
            ("disabled", "drain wait", Wait::Empty, Leftovers::Spare),
            ("drain", "wait_connections", Wait::Empty, Leftovers::Spare),
            ("drain", "wait_connections shutdown_sessions", Wait::Empty, Leftovers::Cut),
            ("enabled", "drain wait_connections shutdown_sessions", Wait::Nothing, Leftovers::Ignore),
            ("enabled", "drain wait", Wait::Healthy, Leftovers::Ignore),
        ] {
            let given = switches
                .split_whitespace()
                .map(|name| (name, "yes"))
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
