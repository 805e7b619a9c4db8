//! From the servers that are wanted and those that there are, to what is to be done. Pure.

use std::collections::{HashMap, HashSet};

use std::net::SocketAddr;

use sluice_capacity::{LastServer, MinAvailable, Pool, Shortfall};

use super::{Desired, Settings, Wanted};
use crate::added::Note;
use crate::config::Configuration;
use crate::ops::state::Loss;
use crate::reply::Switch;
use crate::{Admin, Refusal, Server, ServerId};

const LONGEST_START_SECONDS: u64 = 60;

#[derive(Debug, Default, PartialEq)]
pub struct Steps {
    pub added: Vec<(ServerId, Settings)>,
    /// To be enabled: those that are added, and those that a killed task has added.
    pub started: Vec<ServerId>,
    pub moved: Vec<(ServerId, SocketAddr)>,
    /// The moved servers that a killed task has left in DRAIN.
    pub half_moved: Vec<ServerId>,
    pub reweighed: Vec<(ServerId, u16)>,
    pub limited: Vec<(ServerId, u32)>,
    pub removed: Vec<ServerId>,
}

impl Steps {
    /// `servers` may be those of other backends too.
    pub fn new(
        servers: &[Server],
        desired: &Desired,
        half_added: &HashSet<ServerId>,
    ) -> Result<Self, Refusal> {
        let pool = servers.iter().filter(|server| server.id().backend == desired.backend);
        let found: HashMap<&ServerId, &Server> = pool.clone().map(|server| (server.id(), server)).collect();
        let (mut steps, mut no_address) = (Steps::default(), Vec::new());
        for Wanted { id, settings } in &desired.servers {
            match (found.get(id), settings) {
                (None, None) => {}
                (Some(_), None) => steps.removed.push(id.clone()),
                (None, Some(Settings { address: None, .. })) => no_address.push(id.clone()),
                (None, Some(wanted)) => {
                    steps.added.push((id.clone(), wanted.clone()));
                    steps.started.extend((!wanted.keywords.has("disabled")).then(|| id.clone()));
                }
                (Some(server), Some(wanted)) => {
                    let now = Settings::of(server);
                    steps.moved.extend(differing(id, wanted.address, now.address));
                    steps.reweighed.extend(differing(id, wanted.weight, now.weight));
                    steps.limited.extend(differing(id, wanted.maxconn, now.maxconn));
                    let resumes = half_added.contains(id) && !wanted.keywords.has("disabled");
                    steps.started.extend(resumes.then(|| id.clone()));
                }
            }
        }
        if desired.exclusive {
            let listed: HashSet<&ServerId> = desired.servers.iter().map(|wanted| &wanted.id).collect();
            steps.removed.extend(pool.map(Server::id).filter(|id| !listed.contains(id)).cloned());
        }
        if no_address.is_empty() { Ok(steps) } else { Err(Refusal::NoAddress(no_address)) }
    }

    pub fn resume_moves(&mut self, servers: &[Server], desired: &Desired, notes: &[Note]) {
        for Note { id, .. } in notes.iter().filter(|note| note.is_moving) {
            let is_wanted = desired.servers.iter().any(|it| it.id == *id && it.settings.is_some());
            let drained =
                servers.iter().find(|it| is_wanted && it.id() == id && it.state.admin == Admin::Drain);
            let Some(address) = drained.and_then(Server::address) else { continue };
            self.half_moved.push(id.clone());
            if self.moved.iter().all(|(moved, _)| moved != id) {
                self.moved.push((id.clone(), address));
            }
        }
    }

    /// Each server that changes, with its settings before and after.
    pub fn changes<'a>(
        &'a self,
        pool: &'a [Server],
    ) -> impl Iterator<Item = (&'a ServerId, Option<Settings>, Option<Settings>)> {
        let mut afters: HashMap<&ServerId, Option<Settings>> =
            self.removed.iter().map(|id| (id, None)).collect();
        let mut edit = |id, edit: &dyn Fn(&mut Settings)| {
            afters.entry(id).or_insert_with(|| Some(Settings::default())).iter_mut().for_each(edit);
        };
        self.started.iter().for_each(|id| edit(id, &|_| {}));
        self.moved.iter().for_each(|(id, address)| edit(id, &|it| it.address = Some(*address)));
        self.reweighed.iter().for_each(|(id, weight)| edit(id, &|it| it.weight = Some(*weight)));
        self.limited.iter().for_each(|(id, limit)| edit(id, &|it| it.maxconn = Some(*limit)));
        let existing = pool.iter().filter_map(move |server| {
            let (after, now) = (afters.remove(server.id())?, Settings::of(server));
            let after = after.map(|it| Settings {
                address: it.address.or(now.address),
                weight: it.weight.or(now.weight),
                maxconn: it.maxconn.or(now.maxconn),
                ..it
            });
            Some((server.id(), Some(now), after))
        });
        self.added.iter().map(|(id, settings)| (id, None, Some(settings.clone()))).chain(existing)
    }

    /// Those that stay out of rotation, and those whose keywords are seen to differ.
    pub fn left_as_they_are<'a>(
        &self,
        pool: &'a [Server],
        desired: &Desired,
    ) -> (Vec<&'a ServerId>, Vec<&'a ServerId>) {
        let found: HashMap<&ServerId, &Server> = pool.iter().map(|server| (server.id(), server)).collect();
        let (mut disabled, mut unlike) = (Vec::new(), Vec::new());
        for Wanted { id, settings } in &desired.servers {
            let Some((server, Settings { keywords, .. })) = found.get(id).zip(settings.as_ref()) else {
                continue;
            };
            let returns = self.started.contains(id) || self.half_moved.contains(id);
            if server.state.admin != Admin::Ready && !keywords.has("disabled") && !returns {
                disabled.push(server.id());
            }
            let lacks = |keyword, has_it: bool| keywords.has(keyword) && !has_it;
            if lacks("backup", server.stat.backup)
                || lacks("track", server.stat.tracks.is_some())
                || lacks("agent-check", server.state.agent != Switch::None)
            {
                unlike.push(server.id());
            }
        }
        (disabled, unlike)
    }

    /// The servers whose weight rises from 0, with their new weights.
    pub fn reweighed_from_zero(&self, pool: &[Server]) -> Vec<(ServerId, u16)> {
        let idle: HashSet<&ServerId> =
            pool.iter().filter(|it| it.state.weight == 0).map(Server::id).collect();
        self.reweighed.iter().filter(|(id, _)| idle.contains(id)).cloned().collect()
    }

    /// The servers that are to get no more traffic.
    pub fn leaving<'a>(&self, pool: &'a [Server]) -> impl Iterator<Item = &'a Server> {
        let idled = self.reweighed.iter().filter(|(_, weight)| *weight == 0).map(|(id, _)| id);
        let leaving: HashSet<&ServerId> = self.removed.iter().chain(idled).collect();
        pool.iter().filter(move |server| leaving.contains(server.id()))
    }

    /// Assumes that the new servers will be healthy. The floor is checked again before any server goes.
    pub fn check_floor(&self, pool: &[Server], desired: &Desired) -> Result<Option<LastServer>, Shortfall> {
        let is_coming = |wanted: &&Wanted| {
            wanted.settings.as_ref().is_some_and(|it| it.weight != Some(0) && !it.keywords.has("backup"))
        };
        let weighted: HashSet<&ServerId> = self.reweighed.iter().map(|(id, _)| id).collect();
        let is_rising = |it: &&Server| is_unproven(it) || (it.is_up() && weighted.contains(it.id()));
        let idle = pool
            .iter()
            .filter(|it| !it.is_usable() && !it.stat.backup && it.effective_admin() == Admin::Ready);
        let new: HashSet<&ServerId> =
            self.started.iter().chain(idle.filter(is_rising).map(Server::id)).collect();
        let coming = desired.servers.iter().filter(is_coming).filter(|wanted| new.contains(&wanted.id));
        self.check_floor_with(coming.count(), pool, desired)
    }

    pub fn check_floor_with(
        &self,
        coming: usize,
        pool: &[Server],
        desired: &Desired,
    ) -> Result<Option<LastServer>, Shortfall> {
        let counts = |server: &&Server| server.is_usable() && !server.stat.backup;
        let leaving: HashSet<&ServerId> = self.leaving(pool).map(Server::id).collect();
        let most = pool.iter().filter(counts).count() + coming;
        let lost = pool.iter().filter(counts).filter(|server| leaving.contains(server.id())).count();
        // A server that moves is out until its check passes, one at a time.
        let is_moving = |server: &&Server| self.moved.iter().any(|(id, _)| id == server.id());
        let moving = pool.iter().filter(counts).filter(is_moving).any(Server::has_running_check);
        let has_backup = pool.iter().any(|it| it.stat.backup && it.is_usable() && !leaving.contains(it.id()));
        desired.floor.check(&Pool {
            name: &format!("backend {}", desired.backend),
            servers: pool.len() + self.added.len(),
            serving_before: most + 1 - usize::from(lost == 0 && !moving),
            serving_after: (most - lost.max(moving.into()))
                .max((has_backup && desired.counts_backups).into()),
        })
    }
}

pub fn are_declared(desired: &Desired, configuration: &Configuration) -> bool {
    let agrees = |Wanted { id, settings }: &Wanted| match (settings, configuration.server(id)) {
        (None, line) => line == Ok(None),
        (Some(Settings { address, weight, maxconn, .. }), Ok(Some(line))) => {
            let Ok(target) = &line.target else { return false };
            address.is_none_or(|address| (target.ip(), target.port) == (Some(address.ip()), address.port()))
                && weight.is_none_or(|weight| line.weight == Ok(weight))
                && maxconn.is_none_or(|maxconn| line.maxconn == Ok(maxconn))
        }
        (Some(_), _) => false,
    };
    let present = desired.servers.iter().filter(|wanted| wanted.settings.is_some()).count();
    desired.servers.iter().all(agrees)
        && (!desired.exclusive || configuration.count_servers(&desired.backend) == Ok(present))
}

/// The floor as a number of servers. By default a backend's only server may be deleted or moved, but not while it is
/// in use, nor before the servers that replace it are healthy.
pub fn count_of(floor: MinAvailable, pool: &[Server], steps: &Steps) -> MinAvailable {
    let count = floor.needed(Loss::size(pool, floor));
    let goes =
        |it: &&Server| steps.removed.contains(it.id()) || steps.moved.iter().any(|(id, _)| id == it.id());
    let is_needed =
        || Loss::size(pool, floor) + steps.added.len() > 1 || pool.iter().filter(goes).any(Server::is_in_use);
    MinAvailable::Count(if floor == MinAvailable::OneOfSeveral && count == 0 {
        is_needed().into()
    } else {
        count
    })
}

fn differing<T: PartialEq>(id: &ServerId, wanted: Option<T>, now: Option<T>) -> Option<(ServerId, T)> {
    wanted.filter(|wanted| Some(wanted) != now.as_ref()).map(|wanted| (id.clone(), wanted))
}

/// Whether it may be one that an earlier task has added, and is still to show that it can serve.
pub fn is_unproven(Server { stat, .. }: &Server) -> bool {
    stat.total_sessions == 0 && !stat.has_failed_check
}

/// The servers that a killed task has added and not enabled. Without a note, they look like a disabled server with its
/// check off after a reload. But such a server is in the configuration, and unchanged since the process began.
pub fn half_added(
    pool: &[Server],
    notes: &[Note],
    uptime: u64,
    declared: Option<&Configuration>,
) -> HashSet<ServerId> {
    let noted: HashMap<&ServerId, bool> = notes.iter().map(|note| (&note.id, note.is_started)).collect();
    let came_later = |server: &Server| {
        u64::from(server.stat.unchanged_seconds) + LONGEST_START_SECONDS < uptime
            || declared.is_some_and(|it| it.server(server.id()) == Ok(None))
    };
    let is_half_added = |it: &&Server| match noted.get(it.id()) {
        Some(is_started) => !is_started && it.state.admin != Admin::Ready && it.stat.total_sessions == 0,
        None => was_never_started(it) && came_later(it),
    };
    pool.iter().filter(is_half_added).map(|it| it.id().clone()).collect()
}

/// As `add server` leaves it.
fn was_never_started(Server { state, .. }: &Server) -> bool {
    state.admin == Admin::Maint
        && !state.configured_disabled
        && state.check == Switch::Disabled
        && state.is_unchecked
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::ops::state::{Leftovers, Wait};
    use crate::runtime::testing::server;

    /// `wanted` is names, each with a weight, or with none to go.
    fn desired(wanted: &[(&str, Option<u16>)], exclusive: bool, floor: usize) -> Desired {
        let settings = |weight| Settings { address: "[::1]:80".parse().ok(), weight, ..Settings::default() };
        let wanted = wanted.iter().map(|(name, weight)| Wanted {
            id: ServerId::new("b", name).unwrap(),
            settings: weight.map(|weight| settings(Some(weight))),
        });
        Desired {
            backend: "b".parse().unwrap(),
            servers: wanted.collect(),
            exclusive,
            inherits: true,
            allows_unsafe_moves: false,
            floor: MinAvailable::Count(floor),
            counts_backups: true,
            awaits_health: None,
            allow_exposure: false,
            must_be_certain: false,
            wait: Wait::Empty,
            leftovers: Leftovers::Spare,
            timeout: Duration::ZERO,
        }
    }

    fn pool() -> Vec<Server> {
        let mut pool = vec![server("a", Admin::Ready), server("b", Admin::Ready), server("c", Admin::Maint)];
        pool.iter_mut().for_each(|it| (it.state.address, it.state.port) = (Some("::1".into()), Some(80)));
        pool
    }

    #[test]
    fn only_what_differs_changes_and_the_floor_counts_what_is_to_come() {
        for (wanted, exclusive, floor, changing, is_allowed) in [
            (&[("a", Some(10)), ("c", Some(10)), ("z", None)][..], false, 9, "", true),
            (&[("a", Some(0))], false, 2, "a", false),
            (&[("a", None), ("c", None)], false, 1, "a c", true),
            (&[("c", None)], false, 9, "c", true),
            (&[("x", Some(1)), ("y", Some(1))], true, 2, "x y a b c", true),
            (&[("x", Some(1)), ("y", Some(0))], true, 2, "x y a b c", false),
        ] {
            let (pool, desired) = (pool(), desired(wanted, exclusive, floor));
            let steps = Steps::new(&pool, &desired, &HashSet::new()).unwrap();
            assert_eq!(
                Vec::from_iter(steps.changes(&pool).map(|(id, ..)| id.name.as_str())).join(" "),
                changing
            );
            assert_eq!(steps.check_floor(&pool, &desired).is_ok(), is_allowed, "{wanted:?}");
        }
    }

    #[test]
    fn a_server_that_came_with_the_process_is_not_taken_for_half_added() {
        let mut it = server("s", Admin::Maint);
        (it.state.check, it.state.is_unchecked, it.stat.unchanged_seconds) = (Switch::Disabled, true, 100);
        let configuration = |text| Some(crate::config::tests::parse(text));
        for (uptime, declared, is_half_added) in [
            (101, configuration("backend b\nserver s h:1"), false),
            (101, None, false),
            (101, configuration("backend b"), true),
            (500, configuration("backend b\nserver s h:1"), true),
        ] {
            let found = half_added(std::slice::from_ref(&it), &[], uptime, declared.as_ref());
            assert_eq!(found.contains(it.id()), is_half_added, "{uptime} {declared:?}");
        }
    }
}
