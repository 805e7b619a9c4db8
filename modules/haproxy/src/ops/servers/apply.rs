//! Carries a plan out, and reads the result back.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use sluice_sys::lock::Lock;
use sluice_sys::text::listed;
use sluice_sys::wait::Deadline;

use super::plan::MOMENT;
use super::refusals::require_deletable;
use super::steps::{self, Steps};
use super::{Desired, Keywords, Outcome, Plan, Settings};
use crate::lock::short_name;
use crate::ops::state::{self, Agent, End, MustExist, Notice, State, Weight};
use crate::reply::Switch;
use crate::state_file::StateFiles;
use crate::{Admin, Client, Command, Server, ServerId, Success};

fn with_weight(weight: u16) -> state::Desired {
    state::Desired {
        weight: Weight::Absolute(weight),
        agent: Agent::OffWhileOut(Default::default()),
        ..state::Desired::new(State::AtLeast(Admin::Ready))
    }
}

impl Plan {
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
        for client in self.session.clients() {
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
        if !StateFiles::find(self.session.state_file(), &self.worker)?.is_empty() {
            self.converge(BTreeSet::new(), state::Desired::new(State::AtLeast(Admin::Ready)), outcome)?;
        }
        Ok(pools.swap_remove(0))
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
            Ok(client.change_counting(&steps.added.iter().map(command).collect::<Result<Vec<_>>>()?)?)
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
        let desired = state::Desired {
            health: has(Keywords::checks),
            agent: has(Keywords::has_agent).map_or(Agent::Unchanged, Agent::Switched),
            prove_health: true,
            ..state::Desired::new(State::Exactly(Admin::Ready))
        };
        let end = self.converge_any(starting, desired, outcome);
        self.lock.take();
        end
    }

    fn update(&self, _: &Deadline, outcome: &mut Outcome) -> Result<End> {
        for (client, pool, steps) in self.each() {
            let is_idled = |it: &&Server| it.state.weight == 0 && it.state.agent == Switch::Disabled;
            for server in pool.iter().filter(is_idled) {
                if let Some((id, weight @ 1..)) = steps.reweighed.iter().find(|(id, _)| id == server.id()) {
                    self.converge([id.clone()].into(), with_weight(*weight), outcome)?;
                }
            }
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
        let (moved, awaits) = (self.moved(), self.desired.awaits_health);
        if !gives_up && awaits != Some(true) {
            let changed =
                moved.into_iter().chain(self.all(|steps| steps.started.clone())).filter(|_| awaits.is_none());
            return Ok(match self.await_these(changed.collect(), deadline, outcome)? {
                End::NotHealthy(sick) if sick.iter().all(Server::returns_unaided) => {
                    outcome.notices.push(Notice::StillOut(sick));
                    End::Reached
                }
                end => end,
            });
        }
        let (present, pool) = (BTreeSet::from_iter(self.present()), self.observe()?);
        let is_due = |it: &&Server| awaits == Some(true) || steps::is_unproven(it) || moved.contains(it.id());
        let due = pool.iter().filter(|server| present.contains(server.id())).filter(is_due);
        self.await_these(due.map(|server| server.id().clone()).collect(), deadline, outcome)
    }

    fn remove(&self, deadline: &Deadline, outcome: &mut Outcome) -> Result<End> {
        let Desired { floor, wait, leftovers, allow_exposure, must_be_certain, .. } = self.desired;
        let idled =
            self.all(|steps| steps.reweighed.iter().filter(|it| it.1 == 0).map(|it| it.0.clone()).collect());
        self.converge_any(idled, state::Desired { floor, ..with_weight(0) }, outcome)?;

        let removed = self.all(|steps| steps.removed.clone());
        if removed.is_empty() {
            return Ok(End::Reached);
        }
        let _turn = self.await_turn_to_remove(deadline)?;

        let desired = state::Desired {
            floor,
            wait,
            leftovers,
            timeout: deadline.remaining(),
            agent: Agent::Switched(false),
            must_exist: MustExist::Never,
            allow_exposure,
            must_be_certain,
            ..state::Desired::new(State::Exactly(Admin::Maint))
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
        let ids = Vec::from_iter(self.desired.servers.iter().map(|server| &server.id));
        let list = short_name((self.worker.info.pid, &self.desired.backend, ids));
        Lock::acquire_within(&format!("haproxy-removal-{list}"), deadline.remaining() + 2 * MOMENT)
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
            refusal = client.change_counting(&Vec::from_iter(left.iter().map(command))).err();
            Ok(refusal.is_none())
        })?;
        match refusal.filter(|_| !deleted) {
            Some(refusal) => Err(refusal).context("the server stays in maintenance, and was not deleted"),
            None => Ok(()),
        }
    }
}
