//! Adds, changes and deletes the servers of a backend in the running process.
//!
//! New servers come first and deletions last, so that the backend never has fewer than it must.

mod moving;
mod refusals;
mod steps;

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sluice_capacity::MinAvailable;
use sluice_sys::lock::Lock;
use sluice_sys::text::listed;
use sluice_sys::wait::{Clock, Deadline};

use self::refusals::{require_deletable, require_possible};
use self::steps::Steps;
pub use self::steps::{Keywords, Settings, Wanted};
use crate::converge::{self, End, Leftovers, Notice, PATIENCE, State, Wait, Weight, preflight};
use crate::reply::{Info, Switch};
use crate::{
    Admin, Client, Command, Configuration, Declared, Name, Running, Selection, Server, ServerId, Snapshot,
    Sockets, Success, patiently, reload,
};

/// Idle connections hold a server for a moment after it has entered MAINT, and HAProxy 3 takes one to move it.
const MOMENT: Duration = Duration::from_secs(5);

pub struct Desired {
    pub backend: Name,
    pub servers: Vec<Wanted>,
    /// Whether all other servers are to go.
    pub exclusive: bool,
    pub floor: MinAvailable,
    pub awaits_health: bool,
    /// For the sessions of the servers that are to go.
    pub wait: Wait,
    pub leftovers: Leftovers,
    pub timeout: Duration,
    pub state_file: Option<PathBuf>,
}

/// Filled in as the work goes, so that it is true after an error too.
#[derive(Default)]
pub struct Outcome {
    pub has_changed: bool,
    /// Whether it is certain that the servers which went had no session left.
    pub drained: bool,
    pub notices: Vec<Notice>,
}

pub struct Plan {
    desired: Desired,
    sockets: Sockets,
    /// The backend as it was found in each process, and what is to be done there.
    processes: Vec<(Vec<Server>, Steps)>,
    half_added: HashSet<ServerId>,
    /// Of the first process.
    info: Info,
    /// Held until the new servers are enabled, or a parallel task would add them too.
    lock: Cell<Option<Lock>>,
    is_configured: bool,
    configuration: Option<Configuration>,
    /// As it was given, for the backends of trackers. That in `desired` is a count for this one.
    given_floor: MinAvailable,
    clock: &'static dyn Clock,
}

impl Plan {
    /// Changes nothing.
    pub fn new(
        sockets: Sockets,
        mut desired: Desired,
        clock: &'static dyn Clock,
        notices: &mut Vec<Notice>,
    ) -> Result<Self> {
        sockets.clients.iter().try_for_each(preflight::require_admin)?;
        let lock = Cell::new(Some(Lock::acquire("haproxy-membership")?));
        reload::outwait();
        let snapshots = sockets.clients.iter().map(|client| crate::first_contact(|| Snapshot::take(client)));
        let snapshots = snapshots.collect::<Result<Vec<_>, _>>()?;
        let first = snapshots[0].info.clone();
        let running = Running::find(&sockets.clients[0], first.pid).ok().flatten();
        let declared = running.as_ref().and_then(Declared::read);
        let configuration = running.as_ref().and_then(Configuration::read);
        let is_configured = (declared.as_ref().zip(configuration.as_ref()))
            .is_some_and(|(declared, configuration)| steps::are_declared(&desired, declared, configuration));
        let (mut processes, mut half_added, floor) = (Vec::new(), HashSet::new(), desired.floor);
        for snapshot in snapshots {
            half_added.extend(steps::half_added(&snapshot.servers, snapshot.info.uptime, declared.as_ref()));
            let steps = Steps::new(&snapshot.servers, &desired, &half_added)?;
            require_possible(&snapshot, &desired.backend, &steps)?;
            notices.extend(moving::foresee(&snapshot, &steps.moved, floor)?);
            let (info, mut pool) = (snapshot.info, snapshot.servers);
            pool.retain(|server| server.id().backend == desired.backend);
            // Of the pool as it was, or new servers would raise it.
            desired.floor = steps::count_of(floor, &pool);
            let last = steps.check_floor(&pool, &desired)?;
            notices.extend(last.map(|last| Notice::LastServers(vec![last])));
            if info.processes > sockets.clients.len() {
                notices.push(Notice::UnreachedProcesses {
                    configured: info.processes,
                    reached: sockets.clients.len(),
                });
            }
            processes.push((pool, steps));
        }
        Ok(Plan {
            desired,
            sockets,
            processes,
            half_added,
            info: first,
            lock,
            is_configured,
            configuration,
            given_floor: floor,
            clock,
        })
    }

    /// The backend as it was found.
    pub fn before(&self) -> &[Server] {
        &self.processes[0].0
    }

    /// Each server that is to change, with its settings before and after.
    pub fn changes(&self) -> Vec<(&ServerId, Option<Settings>, Option<Settings>)> {
        let changes = self.processes.iter().flat_map(|(pool, steps)| steps.changes(pool));
        let mut seen = BTreeSet::new();
        changes.filter(|(id, ..)| seen.insert(*id)).collect()
    }

    /// Of the servers that are to be present: those that somebody has taken out, and those that are seen to have
    /// other keywords.
    pub fn left_as_they_are(&self) -> (Vec<&ServerId>, Vec<&ServerId>) {
        let (pool, steps) = &self.processes[0];
        steps.left_as_they_are(pool, &self.desired)
    }

    /// Whether the next reload is seen to read the same servers.
    pub fn is_configured(&self) -> bool {
        self.is_configured
    }

    /// The backend as it is now.
    pub fn observe(&self) -> Result<Vec<Server>> {
        self.pool(&self.sockets.clients[0])
    }

    /// Gives the first wait that did not reach its end, or else [`End::Reached`].
    pub fn apply(&self, outcome: &mut Outcome) -> Result<End> {
        let deadline = Deadline::on(self.clock, self.desired.timeout);
        self.each().try_for_each(|(client, pool, steps)| require_deletable(client, pool, &steps.removed))?;
        self.add(outcome)?;
        for stage in [Self::start, Self::update, Self::shift, Self::await_health, Self::remove] {
            match stage(self, &deadline, outcome)? {
                End::Reached => {}
                end => return Ok(end),
            }
        }
        Ok(End::Reached)
    }

    /// Reads everything back, and gives the backend.
    pub fn verify(&self, outcome: &mut Outcome) -> Result<Vec<Server>> {
        if !outcome.has_changed {
            return Ok(self.before().into());
        }
        let mut pools = Vec::new();
        for client in &self.sockets.clients {
            let (mut pool, mut left) = (Vec::new(), Vec::new());
            Deadline::after(MOMENT).until(|| -> Result<bool> {
                pool = self.pool(client)?;
                let steps = Steps::new(&pool, &self.desired, &self.half_added)?;
                left = Vec::from_iter(steps.changes(&pool).map(|(id, ..)| id.to_string()));
                Ok(left.is_empty())
            })?;
            ensure!(
                left.is_empty(),
                "{} did not stay as it was set; HAProxy may have reloaded",
                listed(left, |it| it)
            );
            pools.push(pool);
        }
        if self.desired.state_file.is_some() {
            self.converge(BTreeSet::new(), converge::Desired::new(State::AtLeast(Admin::Ready)), outcome)?;
        }
        Ok(pools.swap_remove(0))
    }

    fn each(&self) -> impl Iterator<Item = (&Client, &[Server], &Steps)> {
        self.sockets
            .clients
            .iter()
            .zip(&self.processes)
            .map(|(client, (pool, steps))| (client, &pool[..], steps))
    }

    fn all(&self, of: impl Fn(&Steps) -> Vec<ServerId>) -> BTreeSet<ServerId> {
        self.processes.iter().flat_map(|(_, steps)| of(steps)).collect()
    }

    fn moved(&self) -> BTreeSet<ServerId> {
        self.all(|steps| steps.moved.iter().map(|(id, _)| id.clone()).collect())
    }

    fn present(&self) -> impl Iterator<Item = &ServerId> {
        self.desired.servers.iter().filter(|it| it.settings.is_some()).map(|it| &it.id)
    }

    fn pool(&self, client: &Client) -> Result<Vec<Server>> {
        Ok(self.pool_in(snapshot(client)?))
    }

    fn pool_in(&self, Snapshot { mut servers, .. }: Snapshot) -> Vec<Server> {
        servers.retain(|server| server.id().backend == self.desired.backend);
        servers
    }

    /// New servers are in MAINT, so after a refusal they can go again, and nothing has changed.
    fn add(&self, outcome: &mut Outcome) -> Result<()> {
        let command = |(id, wanted): &(ServerId, Settings)| {
            let mut command =
                Command::new("add server").arg(id).arg(&wanted.address.expect("the plan requires it"));
            for word in wanted.keywords.words() {
                command = command.text(word)?;
            }
            command =
                wanted.weight.iter().fold(command, |command, weight| command.words("weight").arg(weight));
            command =
                wanted.maxconn.iter().fold(command, |command, limit| command.words("maxconn").arg(limit));
            Ok(command.expecting(Success::Says(&["New server registered"])))
        };
        let added = self.each().try_for_each(|(client, _, steps)| -> Result<()> {
            Ok(client.change_aloud(&steps.added.iter().map(command).collect::<Result<Vec<_>>>()?)?)
        });
        outcome.has_changed = self.processes.iter().any(|(_, steps)| !steps.added.is_empty());
        if let Err(refusal) = &added {
            for (client, _, steps) in self.each() {
                let new = Vec::from_iter(steps.added.iter().map(|(id, _)| id.clone()));
                self.delete(client, &new, |server| server.state.admin == Admin::Maint)
                    .with_context(|| format!("{refusal:#}; and deleting the other new servers failed"))?;
            }
            outcome.has_changed = false;
        }
        added
    }

    fn start(&self, _: &Deadline, outcome: &mut Outcome) -> Result<End> {
        let starting = self.all(|steps| steps.started.clone());
        let has = |test: fn(&Keywords) -> bool| {
            let mut wanted = self.desired.servers.iter().filter(|it| starting.contains(&it.id));
            wanted.any(|it| it.settings.as_ref().is_some_and(|it| test(&it.keywords))).then_some(true)
        };
        let desired = converge::Desired {
            health: has(Keywords::checks),
            agent: has(Keywords::has_agent),
            prove_health: true,
            ..converge::Desired::new(State::Exactly(Admin::Ready))
        };
        let end = self.converge_any(starting, desired, outcome);
        self.lock.take();
        end
    }

    fn update(&self, _: &Deadline, outcome: &mut Outcome) -> Result<End> {
        for (client, _, steps) in self.each() {
            let weights = steps.reweighed.iter().filter(|(_, weight)| *weight > 0);
            let weights = weights.map(|(id, weight)| Command::new("set weight").arg(id).arg(weight));
            let limits =
                steps.limited.iter().map(|(id, limit)| Command::new("set maxconn server").arg(id).arg(limit));
            let groups = Vec::from_iter(weights.chain(limits).map(|command| vec![command]));
            client.change(&groups, |_| outcome.has_changed = true)?;
        }
        Ok(End::Reached)
    }

    /// Servers that serve are given up only for ones that have shown that they can.
    fn await_health(&self, deadline: &Deadline, outcome: &mut Outcome) -> Result<End> {
        let gives_up = self.each().any(|(_, pool, steps)| steps.leaving(pool).any(Server::is_usable));
        if !gives_up && !self.desired.awaits_health {
            return Ok(End::Reached);
        }
        let (moved, present, pool) = (self.moved(), self.present().collect::<BTreeSet<_>>(), self.observe()?);
        let is_due =
            |it: &&Server| self.desired.awaits_health || steps::is_unproven(it) || moved.contains(it.id());
        let due = pool.iter().filter(|server| present.contains(server.id())).filter(is_due);
        self.await_these(due.map(|server| server.id().clone()).collect(), deadline, outcome)
    }

    fn await_these(
        &self,
        mut ids: BTreeSet<ServerId>,
        deadline: &Deadline,
        outcome: &mut Outcome,
    ) -> Result<End> {
        if !ids.is_empty() {
            let is_in =
                |it: &Server| it.effective_admin() == Admin::Ready && it.state.check != Switch::Disabled;
            self.observe()?
                .iter()
                .filter(|server| !is_in(server))
                .for_each(|server| _ = ids.remove(server.id()));
        }
        let desired = converge::Desired {
            wait: Wait::Healthy,
            timeout: deadline.remaining(),
            ..converge::Desired::new(State::AtLeast(Admin::Ready))
        };
        self.converge_any(ids, desired, outcome)
    }

    fn remove(&self, deadline: &Deadline, outcome: &mut Outcome) -> Result<End> {
        let Desired { floor, wait, leftovers, .. } = self.desired;
        let idled =
            self.all(|steps| steps.reweighed.iter().filter(|it| it.1 == 0).map(|it| it.0.clone()).collect());
        let unchanged = converge::Desired { floor, ..converge::Desired::new(State::AtLeast(Admin::Ready)) };
        self.converge_any(idled, converge::Desired { weight: Weight::Absolute(0), ..unchanged }, outcome)?;

        let removed = self.all(|steps| steps.removed.clone());
        if removed.is_empty() {
            return Ok(End::Reached);
        }
        let _turn = self.await_turn_to_remove(deadline)?;
        let (state, timeout) = (State::Exactly(Admin::Maint), deadline.remaining());
        let desired = converge::Desired {
            state,
            wait,
            leftovers,
            timeout,
            agent: Some(false),
            must_exist: false,
            ..unchanged
        };
        let end = self.converge(removed, desired, outcome)?;
        if matches!(end, End::Reached) {
            outcome.has_changed = true;
            self.each().try_for_each(|(client, _, steps)| self.delete(client, &steps.removed, |_| true))?;
        }
        Ok(end)
    }

    /// Parallel tasks with one list would drain what another has put in MAINT or deleted. Others need not wait.
    fn await_turn_to_remove(&self, deadline: &Deadline) -> Result<Lock> {
        let mut list = DefaultHasher::new();
        (self.info.pid, &self.desired.backend).hash(&mut list);
        self.desired.servers.iter().for_each(|server| server.id.hash(&mut list));
        Lock::acquire_within(
            &format!("haproxy-removal-{:x}", list.finish()),
            deadline.remaining() + 2 * MOMENT,
        )
    }

    fn delete(&self, client: &Client, ids: &[ServerId], may_go: impl Fn(&Server) -> bool) -> Result<()> {
        let (ids, mut refusal) = (ids.iter().collect::<BTreeSet<_>>(), None);
        let deleted = Deadline::after(MOMENT).until(|| -> Result<bool> {
            let pool = self.pool(client)?;
            let left =
                Vec::from_iter(pool.iter().filter(|server| ids.contains(server.id()) && may_go(server)));
            let command = |it: &&Server| {
                Command::new("del server").arg(it.id()).expecting(Success::Says(&["Server deleted"]))
            };
            refusal = client.change_aloud(&Vec::from_iter(left.iter().map(command))).err();
            Ok(refusal.is_none())
        })?;
        match refusal.filter(|_| !deleted) {
            Some(refusal) => Err(refusal).context("the server stays in maintenance, and was not deleted"),
            None => Ok(()),
        }
    }

    fn converge_any(
        &self,
        ids: BTreeSet<ServerId>,
        desired: converge::Desired,
        outcome: &mut Outcome,
    ) -> Result<End> {
        if ids.is_empty() { Ok(End::Reached) } else { self.converge(ids, desired, outcome) }
    }

    fn converge(
        &self,
        ids: BTreeSet<ServerId>,
        desired: converge::Desired,
        outcome: &mut Outcome,
    ) -> Result<End> {
        let (sockets, file, notices) =
            (self.sockets.again(), self.desired.state_file.as_deref(), &mut outcome.notices);
        let plan = converge::Plan::new(sockets, file, Selection::Exactly(ids), desired, self.clock, notices)?;
        let done = plan.apply(notices);
        outcome.has_changed |= !done.commands.is_empty();
        outcome.drained |= done.drained;
        done.end
    }
}

fn snapshot(client: &Client) -> Result<Snapshot> {
    reload::outwait();
    Ok(patiently(PATIENCE, || Snapshot::take(client))?)
}
