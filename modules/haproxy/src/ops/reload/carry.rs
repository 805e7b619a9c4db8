//! What the servers of a new process are to take over from the old one's. Pure.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;

use super::outcome::{Notice, Outcome, Turnover, ids};
use crate::config::Configuration;
use crate::deleted::Deleted;
use crate::reply::{Operational, State, Switch};
use crate::runtime::server_commands::{self as commands, Recheck};
use crate::{Admin, Command, Server, ServerId, Setting};

/// A server of the new process.
struct Heir<'a> {
    server: &'a Server,
    was: Option<&'a Server>,
    wanted: Setting,
    /// A new process calls it up until it has checked it.
    is_down: bool,
    /// Under `init-state`, a new process calls it down until it has checked it.
    is_up: bool,
    /// A state file has marked it down, and no check is left that could raise it.
    is_stuck: bool,
    /// The configuration's, where a state file has overruled that.
    address: Option<SocketAddr>,
}

pub struct Carried<'a> {
    before: &'a [Server],
    heirs: Vec<Heir<'a>>,
}

impl<'a> Carried<'a> {
    pub fn new(before: &'a [Server], after: &'a [Server], configuration: Option<&Configuration>) -> Self {
        let by_name: HashMap<&ServerId, &Server> =
            before.iter().map(|server| (server.id(), server)).collect();
        let staying: HashMap<&ServerId, &Server> = after.iter().map(|server| (server.id(), server)).collect();
        let slots = slots(before);
        // A state follows the address of a DNS slot, and of a server that has been renamed.
        let mut by_address = HashMap::<_, Vec<&Server>>::new();
        for server in before.iter().filter(|it| slots.contains(it.id()) || !staying.contains_key(it.id())) {
            by_address.entry(server.address()).or_default().push(server);
        }
        let heir = |server: &'a Server| {
            let id = server.id();
            let was = by_name.get(id).copied().filter(|_| !slots.contains(id)).or_else(|| {
                let found = by_address.get(&Some(server.address()?))?.iter().copied();
                let related = found.filter(|was| was.id().backend == id.backend || was.id().name == id.name);
                related.max_by_key(|was| was.id().backend == id.backend)
            });
            let target = configuration.and_then(|it| it.server(id).ok()??.target.as_ref().ok());
            let port = target.filter(|target| !target.is_srv_record()).map(|target| target.port);
            let address = server.state.ip().zip(port.filter(|port| *port != 0)).map(SocketAddr::from);
            Heir {
                server,
                was,
                wanted: was.map_or(server.setting(), |was| wanted(&was.state, &server.state)),
                is_down: was.is_some_and(|was| is_down(&was.state) && was.address() == server.address()),
                is_up: was.is_some_and(|was| was.is_healthy() && was.address() == server.address()),
                is_stuck: is_stuck(
                    server,
                    server.stat.tracks.as_ref().and_then(|id| staying.get(id).copied()),
                ),
                address: address.filter(|address| Some(*address) != server.address()),
            }
        };
        Carried { before, heirs: after.iter().map(heir).collect() }
    }

    /// Keeps the servers that a task has deleted in maintenance, unless they have a new address. Returns the notes that
    /// still apply.
    pub fn keep_out(&mut self, deleted: &[Deleted]) -> Vec<Deleted> {
        let (notes, mut still_deleted) =
            (HashMap::<_, _>::from_iter(deleted.iter().map(|it| (&it.id, it))), Vec::new());
        for heir in &mut self.heirs {
            let Some(note) = notes.get(heir.server.id()) else { continue };
            // An agent that answers `ready` would end the maintenance.
            let (admin, agent) = match note.is_at(heir.server) {
                true => (Admin::Maint, Switch::Disabled),
                false => (configured(&heir.server.state), Switch::Enabled),
            };
            heir.wanted.admin_state = admin;
            if heir.wanted.agent != Switch::None {
                heir.wanted.agent = agent;
            }
            still_deleted.extend(note.is_at(heir.server).then(|| (*note).clone()));
        }
        still_deleted
    }

    pub fn commands(&self) -> Vec<Vec<Command>> {
        // What keeps traffic away comes first: a static algorithm may refuse a weight.
        let (states, others) =
            (self.heirs.iter().map(Heir::state_commands), self.heirs.iter().map(Heir::others));
        states.chain(others).filter(|group| !group.is_empty()).collect()
    }

    /// What these servers of the new process still lack. The setting of one with a running agent is not compared, since
    /// the agent may have changed it.
    pub fn missed_by(&self, servers: &[Server]) -> Vec<String> {
        let now: HashMap<&ServerId, &Server> = servers.iter().map(|server| (server.id(), server)).collect();
        let missed = |heir: &Heir| match now.get(heir.server.id())? {
            now if now.setting() != heir.wanted && now.state.agent != Switch::Enabled => {
                Some(format!("{} is ({}) and not ({})", now.id(), now.setting(), heir.wanted))
            }
            now => heir
                .address
                .filter(|it| now.address() != Some(*it))
                .map(|it| format!("{} is not at {it}", now.id())),
        };
        self.heirs.iter().filter_map(missed).collect()
    }

    /// The servers that began without their state.
    pub fn late(&self) -> Vec<ServerId> {
        let is_late = |heir: &&Heir| !heir.state_commands().is_empty() || !heir.others().is_empty();
        ids(self.heirs.iter().filter(is_late).map(|heir| heir.server))
    }

    pub fn describe(&self, outcome: &mut Outcome, notices: &mut Vec<Notice>) {
        let heirs = |test: &dyn Fn(&Heir) -> bool| -> Vec<ServerId> {
            ids(self.heirs.iter().filter(|heir| test(heir)).map(|heir| heir.server))
        };
        let old: HashSet<&ServerId> = self.before.iter().map(Server::id).collect();
        let new: HashSet<&ServerId> = self.heirs.iter().map(|heir| heir.server.id()).collect();
        let followed: HashSet<&ServerId> =
            self.heirs.iter().filter_map(|heir| Some(heir.was?.id())).collect();
        outcome.turnover = Turnover {
            added: heirs(&|heir| !old.contains(heir.server.id())).into_iter().collect(),
            removed: ids(self.before.iter().filter(|server| !new.contains(server.id()))),
        };
        outcome.kept.extend(heirs(&|heir| heir.was.is_some_and(has_something_to_keep)));
        outcome.due.extend(heirs(&|heir| {
            let State { inherited, unresolved, .. } = heir.server.state;
            let is_in = heir.wanted.admin_state == Admin::Ready && inherited == Admin::Ready && !unresolved;
            is_in && heir.was.is_none_or(Server::is_usable)
        }));

        let orphans = || self.before.iter().filter(|server| !followed.contains(server.id()));
        let emptied = self
            .heirs
            .iter()
            .filter_map(|heir| heir.was.filter(|was| was_filled(&was.state, &heir.server.state)));
        notices.extend(dropped(orphans().filter(|server| !new.contains(server.id())).chain(emptied)));
        let unplaced = orphans().filter(|it| new.contains(it.id()) && it.address().is_some());
        let unplaced: Vec<ServerId> = ids(unplaced.filter(|server| has_something_to_keep(server)));
        notices.extend((!unplaced.is_empty()).then_some(Notice::Unplaced(unplaced)));
    }
}

impl Heir<'_> {
    fn state_commands(&self) -> Vec<Command> {
        let Heir { server, wanted, .. } = *self;
        // When a server leaves maintenance, as a re-added one does, HAProxy assumes its health without a check.
        let returns = server.state.admin == Admin::Maint && wanted.admin_state != Admin::Maint;
        let mut commands =
            commands::change(server, wanted, Recheck { check: returns && self.is_down, agent: false });
        let set = |words| Command::new("set server").arg(server.id()).words(words);
        let is_taken_for_up = server.has_running_check() && server.is_up() && !server.stat.check_passed();
        if self.is_down && is_taken_for_up && wanted.health == Switch::Enabled {
            commands.push(set("health down"));
        }
        let is_taken_for_down =
            is_down(&server.state) && (server.state.is_unchecked || server.stat.check_passed());
        let is_taken_for_down = is_taken_for_down || (returns && wanted.health == Switch::Enabled);
        if self.is_up && is_taken_for_down && wanted.admin_state != Admin::Maint {
            commands.push(set("health up"));
        }
        if self.is_stuck && wanted.admin_state != Admin::Maint {
            // A trip through maintenance marks the server up, or gives it the health of the server that it tracks.
            let back = if wanted.admin_state == Admin::Drain { "state drain" } else { "state ready" };
            commands.extend(["state maint", back].map(set));
        }
        commands
    }

    fn others(&self) -> Vec<Command> {
        let Heir { server, wanted, address, .. } = *self;
        let weight =
            (wanted.weight != server.state.weight).then(|| commands::set_weight(server, wanted.weight));
        weight.into_iter().chain(address.map(|address| commands::set_address(server.id(), address))).collect()
    }
}

/// Warns of the servers that a reload removes while they are in service. One that was taken out first is meant to go.
pub fn dropped<'a>(gone: impl Iterator<Item = &'a Server>) -> Option<Notice> {
    let dropped: Vec<ServerId> = ids(gone.filter(|server| server.effective_admin() == Admin::Ready));
    (!dropped.is_empty()).then_some(Notice::Dropped(dropped))
}

pub fn kept_out<'a>(deleted: impl Iterator<Item = &'a Deleted>) -> Option<Notice> {
    let ids = Vec::from_iter(deleted.map(|it| it.id.clone()));
    (!ids.is_empty()).then_some(Notice::Deleted(ids))
}

pub fn has_something_to_keep(server: &Server) -> bool {
    let state = &server.state;
    state.admin != configured(state)
        || state.weight != state.initial_weight
        || [state.check, state.agent].contains(&Switch::Disabled)
}

/// Whether its own health check has marked it down.
pub fn is_down(state: &State) -> bool {
    state.operational == Operational::Down && state.check == Switch::Enabled && !state.check_paused
}

fn is_stuck(server: &Server, tracked: Option<&Server>) -> bool {
    let State { operational, check, agent, .. } = server.state;
    (operational, check, agent) == (Operational::Down, Switch::None, Switch::None)
        && server.effective_admin() != Admin::Maint
        && tracked.is_none_or(Server::is_up)
}

fn configured(state: &State) -> Admin {
    if state.configured_disabled { Admin::Maint } else { Admin::Ready }
}

/// A placeholder that was given an address and enabled. It must not be enabled without that address.
fn was_filled(was: &State, now: &State) -> bool {
    was.configured_disabled && now.configured_disabled && was.admin != Admin::Maint && was.ip() != now.ip()
}

/// What differed from the old configuration stays. The rest is the new one's, whatever a state file said.
fn wanted(was: &State, now: &State) -> Setting {
    let is_newly_disabled = now.configured_disabled && !was.configured_disabled;
    let keeps_state = was.admin != configured(was) && !is_newly_disabled && !was_filled(was, now);
    // A new weight in the configuration wins, unless the server is drained by weight 0.
    let keeps_weight =
        was.weight != was.initial_weight && (was.weight == 0 || was.initial_weight == now.initial_weight);
    let switch = |was, now| match (was, now) {
        (_, Switch::None) => Switch::None,
        (Switch::Disabled, _) => Switch::Disabled,
        _ => Switch::Enabled,
    };
    Setting {
        admin_state: if keeps_state { was.admin } else { configured(now) },
        weight: if keeps_weight { was.weight } else { now.initial_weight },
        health: switch(was.check, now.check),
        agent: switch(was.agent, now.agent),
    }
}

/// The `server-template` slots, among which DNS distributes addresses in any order.
fn slots(servers: &[Server]) -> HashSet<&ServerId> {
    let mut by_name = HashMap::<_, Vec<&ServerId>>::new();
    for Server { state, .. } in servers.iter().filter(|server| server.state.fqdn.is_some()) {
        by_name.entry((&state.id.backend, &state.fqdn, state.port)).or_default().push(&state.id);
    }
    let from_records = servers.iter().filter(|server| server.state.from_srv_record).map(Server::id);
    by_name.into_values().filter(|ids| ids.len() > 1).flatten().chain(from_records).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Admin::{Drain, Maint, Ready};
    use crate::runtime::testing::server;

    fn at(name: &str, address: &str, admin: Admin) -> Server {
        let mut it = server(name, admin);
        (it.state.address, it.state.port) = (Some(address.into()), Some(80));
        it
    }

    fn sent(before: &[Server], after: &[Server]) -> String {
        let commands = Carried::new(before, after, None).commands();
        Vec::from_iter(commands.concat().iter().map(Command::to_string)).join("; ")
    }

    #[test]
    fn what_was_set_at_run_time_stays_and_the_rest_is_the_new_configurations() {
        // The state and whether the old configuration disabled it; the same for the new process; what is wanted.
        for ((admin, was_disabled), (found, is_disabled), expected) in [
            ((Drain, false), (Ready, false), Drain),
            ((Maint, false), (Ready, false), Maint),
            ((Ready, false), (Maint, false), Ready),
            ((Maint, true), (Ready, false), Ready),
            ((Ready, true), (Maint, true), Ready),
            ((Drain, false), (Maint, true), Maint),
        ] {
            let (mut was, mut now) = (server("s", admin).state, server("s", found).state);
            (was.configured_disabled, now.configured_disabled) = (was_disabled, is_disabled);
            assert_eq!(
                wanted(&was, &now).admin_state,
                expected,
                "{admin} {was_disabled} {found} {is_disabled}"
            );
        }
        for (weight, configured, expected) in [(10, 20, 20), (0, 20, 0), (5, 20, 20), (5, 10, 5)] {
            let now = State { weight: configured, initial_weight: configured, ..server("s", Ready).state };
            assert_eq!(wanted(&State { weight, ..server("s", Ready).state }, &now).weight, expected);
        }
    }

    #[test]
    fn a_state_follows_the_address_of_a_slot_and_of_a_renamed_server() {
        assert_eq!(
            sent(&[at("a", "::1", Maint)], &[at("z", "::1", Ready), at("y", "::2", Ready)]),
            "disable server b/z"
        );
        let slot = |name, address, admin| {
            let mut it = at(name, address, admin);
            it.state.from_srv_record = true;
            it
        };
        let after = [slot("s1", "::2", Ready), slot("s2", "::1", Ready)];
        assert_eq!(
            sent(&[slot("s1", "::1", Maint), slot("s2", "::2", Ready)], &after),
            "disable server b/s2"
        );
    }

    #[test]
    fn a_placeholder_is_not_enabled() {
        let (mut was, mut now) = (at("s", "192.0.2.1", Ready), at("s", "0.0.0.0", Maint));
        (was.state.configured_disabled, now.state.configured_disabled) = (true, true);
        assert_eq!(sent(&[was], &[now]), "");
    }
}
