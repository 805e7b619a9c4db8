//! Adds, changes and deletes the servers of a backend in the running process.
//!
//! New servers come first and deletions last, so that the backend never has fewer than it must.

mod steps;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sluice_capacity::MinAvailable;
use sluice_sys::text::listed;
use sluice_sys::wait::{Clock, Deadline};

use self::steps::Steps;
pub use self::steps::{Keywords, Settings, Wanted};
use crate::converge::{self, End, Leftovers, Notice, PATIENCE, State, Wait, Weight, commands, preflight};
use crate::reply::{Kind, Switch};
use crate::{
    Admin, Client, Command, Declared, Name, Running, Selection, Server, ServerId, Snapshot, Sockets, Success,
    patiently, reload,
};

/// The first release with `add server` and `del server` outside experimental mode.
const SINCE: [u32; 2] = [2, 5];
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
    pid: u32,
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
        reload::outwait();
        let (mut processes, mut pid, floor) = (Vec::new(), 0, desired.floor);
        for client in &sockets.clients {
            let snapshot = crate::first_contact(|| Snapshot::take(client))?;
            let steps = Steps::new(&snapshot.servers, &desired)?;
            require_possible(&snapshot, &desired.backend, &steps)?;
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
            pid = if processes.is_empty() { info.pid } else { pid };
            processes.push((pool, steps));
        }
        Ok(Plan { desired, sockets, processes, pid, clock })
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
        let running = Running::find(&self.sockets.clients[0], self.pid).ok().flatten();
        running.and_then(|it| Declared::read(&it)).is_some_and(|it| steps::are_declared(&self.desired, &it))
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
                let steps = Steps::new(&pool, &self.desired)?;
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

    fn pool(&self, client: &Client) -> Result<Vec<Server>> {
        reload::outwait();
        let mut servers = patiently(PATIENCE, || Snapshot::take(client))?.servers;
        servers.retain(|server| server.id().backend == self.desired.backend);
        Ok(servers)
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
        self.converge_any(starting, desired, outcome)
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

    /// Gives servers their new addresses in turn. Each is out until its check passes there.
    fn shift(&self, deadline: &Deadline, outcome: &mut Outcome) -> Result<End> {
        let mut last = None;
        for id in self.all(|steps| steps.moved.iter().map(|(id, _)| id.clone()).collect()) {
            let mut earlier = self.all(|steps| steps.started.clone());
            earlier.extend(last.replace(id.clone()));
            match self.await_these(earlier, deadline, outcome)? {
                End::Reached => {}
                end => return Ok(end),
            }
            for (client, _, steps) in self.each() {
                let pool = self.pool(client)?;
                let address = steps.moved.iter().find(|(moved, _)| *moved == id).map(|(_, address)| *address);
                if let Some((server, address)) = pool.iter().find(|server| *server.id() == id).zip(address) {
                    outcome.has_changed = true;
                    self.shift_one(client, server, address)?;
                }
            }
        }
        Ok(End::Reached)
    }

    fn shift_one(&self, client: &Client, server: &Server, address: SocketAddr) -> Result<()> {
        // `down` would cut sessions under `on-marked-down`.
        let words = if server.load() == 0 { "health down" } else { "health stopping" };
        let hold = Command::new("set server").arg(server.id()).words(words);
        let hold = (server.has_running_check() && server.is_up()).then_some(hold);
        // One line, so that neither a request nor a check's result comes in between.
        let line = Vec::from_iter(hold.into_iter().chain([commands::set_address(server.id(), address)]));
        let said = client.hear_out(&line, MOMENT)?;
        let has_moved = || -> Result<bool> {
            Ok(self.pool(client)?.iter().any(|now| now.id() == server.id() && now.address() == Some(address)))
        };
        let said = String::from_utf8_lossy(&said);
        ensure!(
            Deadline::after(MOMENT).until(has_moved)?,
            "HAProxy did not move {}: {:.200}",
            server.id(),
            said.trim()
        );
        Ok(())
    }

    /// Servers that serve are given up only for ones that have shown that they can.
    fn await_health(&self, deadline: &Deadline, outcome: &mut Outcome) -> Result<End> {
        let gives_up = self.each().any(|(_, pool, steps)| steps.leaving(pool).any(Server::is_usable));
        if !gives_up && !self.desired.awaits_health {
            return Ok(End::Reached);
        }
        let moved = self.all(|steps| steps.moved.iter().map(|(id, _)| id.clone()).collect());
        let present = self.desired.servers.iter().filter(|it| it.settings.is_some()).map(|it| &it.id);
        let (present, pool) = (BTreeSet::from_iter(present), self.observe()?);
        let is_due = |it: &&Server| {
            self.desired.awaits_health || it.stat.total_sessions == 0 || moved.contains(it.id())
        };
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

    fn delete(&self, client: &Client, ids: &[ServerId], may_go: impl Fn(&Server) -> bool) -> Result<()> {
        let (ids, mut refusal) = (BTreeSet::from_iter(ids), None);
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

fn require_possible(snapshot: &Snapshot, backend: &Name, steps: &Steps) -> Result<()> {
    let backends = Vec::from_iter(
        snapshot.proxies.iter().filter(|it| it.kind == Kind::Backend).map(|it| it.id.backend.as_str()),
    );
    if !backends.contains(&backend.as_str()) {
        let close = sluice_sys::text::close_matches(backend.as_str(), backends).join(" or ");
        bail!(
            "HAProxy has no backend {backend}{}",
            if close.is_empty() { close } else { format!("; did you mean {close}?") }
        );
    }
    ensure!(
        snapshot.info.is_at_least(SINCE) || (steps.added.is_empty() && steps.removed.is_empty()),
        "HAProxy {} cannot add or delete servers at run time; 2.5 and later can",
        snapshot.info.version
    );
    let tracking =
        snapshot.servers.iter().filter_map(|server| Some((server.id(), server.stat.tracks.as_ref()?)));
    let tracking = Vec::from_iter(tracking.filter(|(_, tracked)| steps.removed.contains(tracked)));
    ensure!(
        tracking.is_empty(),
        "HAProxy cannot delete a server that is tracked: {}",
        listed(tracking, |(tracker, tracked)| format!("{tracker} tracks {tracked}"))
    );
    let changing = Selection::Exactly(steps.changes(&snapshot.servers).map(|(id, ..)| id.clone()).collect());
    Ok(preflight::require_distinct_names(snapshot, &changing)?)
}

/// Only trying shows that the configuration refers to a server. HAProxy says that before it minds the state.
fn require_deletable(client: &Client, pool: &[Server], removed: &[ServerId]) -> Result<()> {
    let removed = BTreeSet::from_iter(removed);
    let in_service =
        pool.iter().filter(|it| removed.contains(it.id()) && it.effective_admin() != Admin::Maint);
    let said = Success::Says(&["Only servers in maintenance", "Server still has", "Server deleted"]);
    let trials =
        Vec::from_iter(in_service.map(|server| Command::new("del server").arg(server.id()).expecting(said)));
    client.change_aloud(&trials).context("nothing was changed")
}
