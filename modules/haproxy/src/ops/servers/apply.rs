//! Carries a plan out, and reads the result back.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use sluice_sys::lock::Lock;
use sluice_sys::text::listed;
use sluice_sys::wait::Deadline;

use super::plan::MOMENT;
use super::refusals::require_deletable;
use super::steps::{self, Steps};
use super::{Desired, Outcome, Plan, Wanted};
use crate::lock::short_name;
use crate::ops::state::{self, Agent, End, MustExist, Notice, State, Weight};
use crate::runtime::PATIENCE;
use crate::runtime::server_commands::{self as commands, Recheck};
use crate::state_file::StateFiles;
use crate::{Admin, Cause, Client, Command, Fault, Server, ServerId, Success, patiently};

/// Each reload during the task uses up one attempt.
const ATTEMPTS: usize = 5;

fn with_weight(weight: u16) -> state::Desired {
    state::Desired {
        weight: Weight::Absolute(weight),
        agent: Agent::OffWhileOut(Default::default()),
        ..state::Desired::new(State::AtLeast(Admin::Ready))
    }
}

impl Plan {
    /// Gives the first wait that did not reach its end, or else the backend as it was read back. After a reload it
    /// plans again, within the same deadline.
    pub fn apply(&self, outcome: &mut Outcome) -> Result<Result<Vec<Server>, End>> {
        let (deadline, mut again) = (Deadline::on(self.clock, self.desired.timeout), None);
        let mut attempts_left = ATTEMPTS;
        loop {
            let plan: &Plan = again.as_ref().unwrap_or(self);
            let done = plan.change(&deadline, outcome).and_then(|end| match end {
                End::Reached => plan.verify(outcome).map(Ok),
                end => Ok(Err(end)),
            });
            let was_reloaded = done.is_err() && plan.was_reloaded();
            plan.lock.take();
            self.session.pin(false);
            if !was_reloaded {
                return done;
            }
            plan.put_back_unless_replaced()?;
            attempts_left -= 1;
            if attempts_left == 0 {
                return done;
            }
            let desired = Desired { floor: self.given_floor, ..self.desired.clone() };
            let plan = Plan::new(&self.session, desired, self.clock, &mut outcome.notices);
            again = Some(plan.context("HAProxy reloaded during the task")?);
        }
    }

    fn was_reloaded(&self) -> bool {
        let is_reload = |it: &Fault| matches!(it.cause, Cause::Replaced);
        let mut errors = self.session.clients().iter().filter_map(|client| self.snapshot(client).err());
        errors.any(|error| error.downcast_ref().is_some_and(is_reload))
    }

    /// After a reload that dropped the new servers, puts back the old ones that were being removed. Another task may
    /// have saved those as out in the state file.
    fn put_back_unless_replaced(&self) -> Result<()> {
        for (client, before, steps) in self.each() {
            let pool = self.pool(client)?;
            let now: HashMap<&ServerId, &Server> = pool.iter().map(|server| (server.id(), server)).collect();
            if self.present().all(|id| now.contains_key(id)) {
                continue;
            }
            let put_back = |was: &Server| {
                let now = now.get(was.id()).filter(|now| was.is_usable() && now.is_taken_out())?;
                let mut line = commands::change(now, was.setting(), Recheck::default());
                line.extend((now.state.weight == 0).then(|| commands::set_weight(now, was.state.weight)));
                Some(line)
            };
            let lines = Vec::from_iter(steps.leaving(before).filter_map(put_back));
            patiently(PATIENCE, || client.change(&lines, |_| {}))?;
        }
        Ok(())
    }

    fn change(&self, deadline: &Deadline, outcome: &mut Outcome) -> Result<End> {
        self.each().try_for_each(|(client, pool, steps)| require_deletable(client, pool, &steps.removed))?;
        self.add(outcome)?;
        for stage in [Self::start, Self::update, Self::shift, Self::await_health, Self::remove] {
            match stage(self, deadline, outcome)? {
                End::Reached => {}
                end => return Ok(end),
            }
        }
        Ok(End::Reached)
    }

    /// Reads everything back, and gives the backend.
    fn verify(&self, outcome: &mut Outcome) -> Result<Vec<Server>> {
        if !outcome.has_changed {
            return Ok(self.before().into());
        }
        let mut pools = Vec::new();
        for client in self.session.clients() {
            let (mut pool, mut left) = (Vec::new(), Vec::new());
            Deadline::after(MOMENT).until(|| -> Result<bool> {
                pool = self.pool(client)?;
                let steps = Steps::new(&pool, &self.desired, &HashSet::new())?;
                left = Vec::from_iter(steps.changes(&pool).map(|(id, ..)| id.to_string()));
                Ok(left.is_empty())
            })?;
            ensure!(
                left.is_empty(),
                "{} did not stay as it was set; HAProxy may have reloaded. Run the task again",
                listed(left, |it| it)
            );
            pools.push(pool);
        }
        if !StateFiles::find(self.session.state_file(), &self.worker)?.is_empty() {
            self.converge(BTreeSet::new(), state::Desired::new(State::AtLeast(Admin::Ready)), outcome)?;
        }
        Ok(pools.swap_remove(0))
    }

    fn update(&self, _: &Deadline, outcome: &mut Outcome) -> Result<End> {
        // Weight 0 is how some deploys take a server out, so its last check may be from before a restart.
        let mut returning = BTreeMap::<u16, BTreeSet<ServerId>>::new();
        for (id, weight) in self.returning() {
            returning.entry(weight).or_default().insert(id);
        }
        for (weight, ids) in returning {
            let prove_health = self.desired.awaits_health != Some(false);
            self.converge(ids, state::Desired { prove_health, ..with_weight(weight) }, outcome)?;
        }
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

    fn returning(&self) -> impl Iterator<Item = (ServerId, u16)> {
        self.each().flat_map(|(_, pool, steps)| steps.reweighed_from_zero(pool))
    }

    /// Servers that serve are removed only once the new ones have passed a check.
    fn await_health(&self, deadline: &Deadline, outcome: &mut Outcome) -> Result<End> {
        let removes_one = self.each().any(|(_, pool, steps)| steps.leaving(pool).any(Server::is_usable));
        let (mut checked, awaits) = (self.moved(), self.desired.awaits_health);
        checked.extend(self.returning().map(|(id, _)| id));
        if !removes_one && awaits != Some(true) {
            let changed = checked
                .into_iter()
                .chain(self.all(|steps| steps.started.clone()))
                .filter(|_| awaits.is_none());
            return Ok(match self.await_these(changed.collect(), deadline, outcome)? {
                End::NotHealthy(sick) if sick.iter().all(Server::returns_unaided) => {
                    outcome.notices.push(Notice::StillOut(sick));
                    End::Reached
                }
                end => end,
            });
        }
        let (present, pool) = (BTreeSet::from_iter(self.present()), self.observe()?);
        let is_due =
            |it: &&Server| awaits == Some(true) || steps::is_unproven(it) || checked.contains(it.id());
        let due = pool.iter().filter(|server| present.contains(server.id())).filter(is_due);
        self.await_these(due.map(|server| server.id().clone()).collect(), deadline, outcome)
    }

    fn remove(&self, deadline: &Deadline, outcome: &mut Outcome) -> Result<End> {
        let Desired { floor, wait, leftovers, allow_exposure, must_be_certain, .. } = self.desired;
        let backups = (!self.desired.counts_backups).then(Default::default);
        let mut idled =
            self.all(|steps| steps.reweighed.iter().filter(|it| it.1 == 0).map(|it| it.0.clone()).collect());
        let mut idling = state::Desired { floor, backups: backups.clone(), ..with_weight(0) };
        // As in the module haproxy, weight 0 waits for the sessions only if the task asks for a drain.
        if must_be_certain {
            let is_idle = |it: &&Wanted| it.settings.as_ref().is_some_and(|it| it.weight == Some(0));
            idled.extend(self.desired.servers.iter().filter(is_idle).map(|it| it.id.clone()));
            let timeout = deadline.remaining();
            idling = state::Desired { wait, leftovers, timeout, allow_exposure, must_be_certain, ..idling };
        }
        match self.converge_any(idled, idling, outcome)? {
            End::Reached => {}
            end => return Ok(end),
        }

        let removed = self.all(|steps| steps.removed.clone());
        if removed.is_empty() {
            return Ok(End::Reached);
        }
        let _turn = self.await_turn_to_remove(deadline)?;

        let desired = state::Desired {
            floor,
            backups,
            wait,
            leftovers,
            timeout: deadline.remaining(),
            agent: Agent::Switched(false),
            must_exist: MustExist::Never,
            allow_exposure,
            must_be_certain,
            ..state::Desired::new(State::Exactly(Admin::Maint))
        };
        // A state file would keep these out after another program's reload, which drops their replacements.
        let session = match self.relies_on_added_servers() {
            true => self.session.without_state_file(),
            false => self.session.clone(),
        };
        let end = self.converge_in(&session, removed, desired, outcome)?;
        if matches!(end, End::Reached) {
            outcome.has_changed = true;
            for (client, pool, steps) in self.each() {
                self.note_deletions(client, pool, &steps.removed)?;
                self.delete(client, &steps.removed, |_| true)?;
            }
        }
        Ok(end)
    }

    /// Whether a server that stays is not in the configuration.
    fn relies_on_added_servers(&self) -> bool {
        let (pool, steps) = &self.processes[0];
        let Ok(configuration) = self.worker.next_configuration() else { return !steps.started.is_empty() };
        let removed: HashSet<&ServerId> = steps.removed.iter().collect();
        let staying = pool.iter().map(Server::id).filter(|id| !removed.contains(id));
        staying.chain(&steps.started).any(|id| configuration.server(id) == Ok(None))
    }

    /// Serializes tasks with the same list of servers. Otherwise one would drain what another has put in MAINT or
    /// deleted.
    fn await_turn_to_remove(&self, deadline: &Deadline) -> Result<Lock> {
        let ids = Vec::from_iter(self.desired.servers.iter().map(|server| &server.id));
        let list = short_name((self.worker.info.pid, &self.desired.backend, ids));
        Lock::acquire_within(&format!("haproxy-removal-{list}"), deadline.remaining() + 2 * MOMENT)
    }

    /// Observes before each try, which fails if HAProxy has reloaded.
    pub(super) fn delete(
        &self,
        client: &Client,
        ids: &[ServerId],
        may_go: impl Fn(&Server) -> bool,
    ) -> Result<()> {
        let (ids, mut refusal) = (ids.iter().collect::<BTreeSet<_>>(), None);
        let deleted = Deadline::after(MOMENT).until(|| -> Result<bool> {
            let pool = self.pool(client)?;
            let left =
                Vec::from_iter(pool.iter().filter(|server| ids.contains(server.id()) && may_go(server)));
            let command = |it: &&Server| {
                Command::new("del server").arg(it.id()).expecting(Success::Says(&["Server deleted"]))
            };
            refusal = client.change_counting(&Vec::from_iter(left.iter().map(command))).err();
            Ok(refusal.is_none())
        })?;
        match refusal.filter(|_| !deleted) {
            Some(refusal) => Err(refusal).context("the server stays in maintenance, and was not deleted"),
            None => Ok(()),
        }
    }
}
