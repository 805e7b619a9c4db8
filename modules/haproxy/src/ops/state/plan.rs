//! From what is desired and what is observed to a plan, and from applying it to an outcome.

use anyhow::{Context, Result, bail};
use sluice_sys::wait::{Clock, Deadline};

use super::floor::Loss;
use super::instances::Instances;
use super::old_workers::OldWorkers;
use super::process::Process;
use super::progress::Progress;
use super::{
    Agent, Desired, End, Leftovers, MustExist, Notice, Outcome, Wait, agent_notes, preflight, waiting,
};
use crate::lock::{Locked, Purpose};
use crate::runtime::PATIENCE;
use crate::{Admin, Misses, Refusal, Selection, Server, ServerId, Session, Setting, Snapshot, patiently};

/// What was observed, and found possible.
pub struct Plan<'a> {
    instances: Instances<'a>,
    /// One for each process.
    losses: Vec<(Loss, Snapshot)>,
    /// The floor's lock, kept from counting the servers until they are out.
    lock: Option<Locked>,
}

impl<'a> Plan<'a> {
    /// Changes nothing.
    pub fn new(
        session: &Session,
        selection: Selection,
        desired: Desired,
        clock: &'a dyn Clock,
        notices: &mut Vec<Notice>,
    ) -> Result<Self> {
        Self::on(None, session, selection, desired, clock, notices)
    }

    /// The same on snapshots that were taken a moment ago, if there are any. The floor is counted again after the change.
    pub fn on(
        snapshots: Option<Vec<Snapshot>>,
        session: &Session,
        selection: Selection,
        mut desired: Desired,
        clock: &'a dyn Clock,
        notices: &mut Vec<Notice>,
    ) -> Result<Self> {
        session.require_admin()?;
        if desired.leftovers == Leftovers::Cut {
            session.given_masters().iter().try_for_each(|master| master.require_admin())?;
        }
        let mut lock = None;
        if desired.floor.guards() && desired.may_lower_capacity() {
            session.await_reload()?;
            lock = Some(session.locks()?.acquire(Purpose::Floor)?);
        }
        let snapshots = snapshots.map_or_else(|| session.snapshots_by(Snapshot::take_servers), Ok)?;
        notices.extend(preflight::stranded_slots(&snapshots, &selection, &desired));
        // DNS can take an address out of its slot, and then no check says that it is back.
        let awaits_address = desired.wait == Wait::Healthy && matches!(selection, Selection::At(..));
        let is_fatal = |misses: &Misses| match desired.must_exist {
            MustExist::Never => false,
            MustExist::Somewhere => misses.lacks_a_server(),
            MustExist::Everywhere => true,
        };
        match selection.misses(&snapshots) {
            Some(misses) if is_fatal(&misses) || (awaits_address && misses.lacks_a_server()) => {
                bail!(Refusal::NotFound(misses))
            }
            misses => notices.extend(misses.map(Notice::NotFound)),
        }
        if let Agent::OffWhileOut(were_on) = &mut desired.agent {
            let servers = snapshots.iter().flat_map(|snapshot| &snapshot.servers);
            *were_on = agent_notes::read(session, servers.filter(|server| selection.picks(server)))?;
        }

        let (mut progress, mut processes, mut losses) = (Progress::default(), Vec::new(), Vec::new());
        for (place, snapshot) in snapshots.iter().enumerate() {
            snapshot.servers.iter().filter(|s| selection.picks(s)).for_each(|s| progress.merge(s, &desired));
            let process = Process::new(session, place, snapshot, &selection, &desired)?;
            Refusal::unless_names_are_distinct(snapshot, &selection)?;
            let loss = Loss::new(&process.members, snapshot, &desired);
            let emptied = loss.check(snapshot, desired.floor)?;
            notices.extend((!emptied.is_empty()).then_some(Notice::LastServers(emptied)));
            notices.extend(loss.notices(snapshot, desired.floor));
            processes.push(process);
            losses.push(loss);
        }
        preflight::require_own_state_files(&processes, &snapshots)?;
        let losses = Vec::from_iter(losses.into_iter().zip(snapshots));
        let mut instances = Instances {
            clock,
            desired,
            selection,
            processes,
            old_workers: OldWorkers::new(session.given_masters()),
            session: session.clone(),
            progress,
            cutting: false,
        };
        let ids = instances.progress.ids();
        if instances.observe_old_workers(&ids).is_err() {
            instances.observe(&ids)?;
        }
        preflight::require_checks(&instances)?;
        preflight::require_writable_state_files(&instances)?;
        preflight::exposure(&instances, &losses[0].1)
            .map_or(Ok(()), |exposure| Err(Refusal::Exposure(exposure)))?;
        preflight::notices_before(&instances, notices)?;
        Ok(Plan { instances, losses, lock })
    }

    /// Each server whose setting is to change, with the setting before and after.
    pub fn changes(&self) -> impl Iterator<Item = (&ServerId, Setting, Setting)> {
        let servers = self.instances.progress.entries.iter().map(|entry| &entry.before);
        let settings =
            servers.map(|server| (server.id(), server.setting(), self.instances.desired.setting(server)));
        settings.filter(|(_, before, after)| before != after)
    }

    /// Whether applying it now would cut sessions.
    pub fn cuts(&self) -> bool {
        let instances = &self.instances;
        instances.desired.cuts_at_once() && instances.progress.ids().iter().any(|id| instances.can_cut(id))
    }

    /// The outcome if all went well, with the sessions that there are now.
    pub fn predict(self) -> Outcome {
        let mut instances = self.instances;
        let desired = instances.desired.clone();
        for member in instances.all_members() {
            let wanted = desired.setting(&member.server);
            let Server { stat, state } = &mut member.server;
            if wanted.admin_state != state.admin {
                let status = match wanted.admin_state {
                    Admin::Ready => "UP",
                    Admin::Drain => "DRAIN",
                    Admin::Maint => "MAINT",
                };
                stat.status = status.into();
            }
            if wanted.weight != state.weight {
                stat.weight = wanted.weight.into();
            }
            Setting {
                admin_state: state.admin,
                weight: state.weight,
                health: state.check,
                agent: state.agent,
            } = wanted;
        }
        let all_seen = instances.all_seen();
        instances.into_outcome(Ok(End::Reached), all_seen, false)
    }

    /// Changes, waits and reads back.
    pub fn apply(mut self, notices: &mut Vec<Notice>) -> Outcome {
        let earlier = notices.len();
        let mut end = self.carry_out(notices);
        let mut instances = self.instances;
        let counts_sessions = instances.desired.leftovers != Leftovers::Ignore;
        notices.extend(instances.old_workers.hidden().map(Notice::HiddenOldWorkers));
        let unplaced: Vec<Server> = instances.unplaced().cloned().collect();
        notices.extend((!unplaced.is_empty()).then_some(Notice::Unplaced(unplaced)));
        let has_counted = notices[earlier..].iter().any(|notice| matches!(notice, Notice::IdleClients(_)));
        if counts_sessions && matches!(end, Ok(End::Reached)) && !has_counted {
            match instances.old_workers.undecided_clients() {
                Ok(clients) => notices.extend((clients > 0).then_some(Notice::IdleClients(clients))),
                Err(fault) => end = Err(fault.into()),
            }
        }
        let (ids, all_seen) = (instances.progress.ids(), instances.all_seen());
        let is_empty = all_seen && !ids.is_empty() && ids.iter().all(|id| instances.is_empty(id));
        let in_doubt = notices[earlier..].iter().any(Notice::casts_doubt_on_drain);
        let drained = matches!(end, Ok(End::Reached)) && counts_sessions && is_empty && !in_doubt;
        // Waiting longer would not stop requests that keep arriving, so they fail the task even without
        // `must_be_certain`.
        let is_reached = notices[earlier..].iter().any(|it| matches!(it, Notice::StillReached(_)));
        let Desired { must_be_certain, allow_exposure, .. } = instances.desired;
        if matches!(end, Ok(End::Reached)) && in_doubt && !allow_exposure && (must_be_certain || is_reached) {
            end = Ok(End::InDoubt);
        }
        instances.into_outcome(end, all_seen, drained)
    }

    fn carry_out(&mut self, notices: &mut Vec<Notice>) -> Result<End> {
        let desired = self.instances.desired.clone();
        let deadline = Deadline::on(self.instances.clock, desired.timeout);
        // If an earlier task was killed before it saved the state file, this repairs the file.
        self.instances.save_state()?;
        if matches!(desired.agent, Agent::OffWhileOut(_)) && desired.stops_traffic() {
            agent_notes::write(&self.instances.session, self.instances.servers())?;
        }
        if desired.enables() || desired.weight != super::Weight::Unchanged {
            for (place, process) in self.instances.processes.iter().enumerate() {
                let notes = crate::notes::Notes::of(&self.instances.session, place, &*process.worker()?)?;
                notes.mark_changed(process.members.keys().map(ToString::to_string))?;
                crate::deleted::forget(&notes, |id| desired.enables() && process.members.contains_key(id))?;
            }
        }
        self.instances.cutting = desired.cuts_at_once();
        self.instances.converge()?;
        if matches!(desired.agent, Agent::OffWhileOut(_)) && !desired.stops_traffic() {
            agent_notes::forget(&self.instances.session, self.instances.servers())?;
        }
        if self.lock.is_some() {
            self.recount()?;
            self.lock = None;
        }

        let instances = &mut self.instances;
        let end = match desired.wait {
            Wait::Nothing => waiting::until_left_to_haproxy(instances)?,
            Wait::Empty => waiting::until_empty(instances, &deadline, notices)?,
            Wait::Healthy => loop {
                match waiting::until_healthy(instances, &deadline)? {
                    End::Reached if instances.save_state_and_see_a_reload()? => {}
                    end => break end,
                }
            },
        };
        match end {
            End::Reached if desired.leftovers == Leftovers::Cut => waiting::cut(instances, notices),
            End::Reached if desired.enables() => {
                let mut gone = instances.progress.ids();
                gone.retain(|id| instances.members(id).next().is_none());
                preflight::notices_after_enabling(instances, notices);
                Ok(if gone.is_empty() { End::Reached } else { End::Removed(gone) })
            }
            end => Ok(end),
        }
    }

    /// Checks the floor again after the change. The lock covers only this machine, and a task on another may have
    /// counted at the same moment.
    fn recount(&mut self) -> Result<()> {
        for (process, (loss, snapshot)) in
            self.instances.processes.iter().zip(&mut self.losses).filter(|(_, it)| !it.0.is_empty())
        {
            patiently(PATIENCE, || snapshot.refresh_states(process.client()))?;
            if let Err(shortfall) = loss.check(snapshot, self.instances.desired.floor) {
                self.instances
                    .undo()
                    .with_context(|| format!("{shortfall}; and putting the servers back failed"))?;
                return Err(shortfall)
                    .context("another server went out at the same moment, so this one was put back");
            }
        }
        Ok(())
    }
}
