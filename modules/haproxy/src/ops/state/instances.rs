//! All the HAProxy processes, kept at the desired state: observe, send what is missing, observe again.

use anyhow::{Result, bail};
use sluice_sys::wait::Clock;

use super::member::{Member, Step};
use super::old_workers::{OldWorkers, latest_state};
use super::process::Process;
use super::progress::{Entry, Progress};
use super::{Desired, End, Leftovers, Outcome, ServerOutcome, Sessions};
use crate::runtime::PATIENCE;
use crate::runtime::server_commands::{self as commands, Recheck};
use crate::state_file::lines;
use crate::{Admin, Command, Fault, Selection, Server, ServerId, Session, patiently};

/// DRAIN and MAINT take a round each, and each reload or broken reply another.
const MAX_ROUNDS: usize = 12;

pub struct Instances<'a> {
    pub clock: &'a dyn Clock,
    pub desired: Desired,
    pub selection: Selection,
    pub processes: Vec<Process>,
    pub old_workers: OldWorkers,
    pub session: Session,
    pub progress: Progress,
    /// Sessions that are open when MAINT is sent are about to be cut, by it or by us.
    pub cutting: bool,
}

/// For each process, what to send to which server.
type Steps = Vec<Vec<(ServerId, Step)>>;

impl Instances<'_> {
    /// A server's copies, one for each process that has it.
    pub fn members(&self, id: &ServerId) -> impl Iterator<Item = &Member> {
        self.processes.iter().filter_map(move |process| process.members.get(id))
    }

    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.processes.iter().flat_map(|process| process.members.values()).map(|member| &member.server)
    }

    pub fn all_members(&mut self) -> impl Iterator<Item = &mut Member> {
        self.processes.iter_mut().flat_map(|process| process.members.values_mut())
    }

    /// Sessions and queue, in every process that can be seen.
    pub fn load(&self, id: &ServerId) -> u64 {
        self.members(id).map(|member| member.server.load()).sum::<u64>()
            + self.progress.entry(id).old_sessions
    }

    /// Its trackers go out with it, and usually stand for another port of the same machine.
    fn trackers_load(&self, id: &ServerId) -> u64 {
        self.members(id).flat_map(|member| &member.followers).map(Server::load).sum::<u64>()
            + self.progress.entry(id).old_tracker_sessions
    }

    pub fn is_empty(&self, id: &ServerId) -> bool {
        self.load(id) == 0 && self.trackers_load(id) == 0
    }

    /// Whether it has sessions that a command reaches.
    pub fn can_cut(&self, id: &ServerId) -> bool {
        self.load(id) > self.progress.entry(id).out_of_reach
    }

    /// `nbproc`, if that is more processes than the task reaches.
    pub fn short_of_processes(&self) -> Option<usize> {
        let configured = self.processes.iter().map(|process| process.info.processes).max();
        configured.filter(|configured| *configured > self.processes.len())
    }

    /// Servers that were chosen by address, and that a reload has left in no slot so far.
    pub fn unplaced(&self) -> impl Iterator<Item = &Server> {
        self.processes.iter().flat_map(|process| &process.unplaced)
    }

    /// Whether every session can be counted.
    pub fn all_seen(&self) -> bool {
        self.old_workers.hidden().is_none() && self.short_of_processes().is_none()
    }

    pub fn observe(&mut self, ids: &[ServerId]) -> Result<(), Fault> {
        let reloads_before = self.reloads();
        self.session.await_reload()?;
        loop {
            match self.observe_patiently(ids, reloads_before) {
                Err(fault) if self.old_workers.do_without(&fault) => {}
                observed => return observed,
            }
        }
    }

    fn observe_patiently(&mut self, ids: &[ServerId], reloads_before: u32) -> Result<(), Fault> {
        patiently(PATIENCE, || {
            for process in &mut self.processes {
                let (reloads, awaits_slots) = (process.reloads, !process.unplaced.is_empty());
                let time = self.clock.now();
                process.observe(ids, &self.selection, &self.desired)?;
                process.watch_checks(ids, &self.desired, time)?;
                if process.reloads != reloads || awaits_slots {
                    process.members.values().for_each(|member| self.progress.enrol(&member.server));
                }
            }
            // A reload moves every server's sessions to an old worker, not only those asked about.
            match self.reloads() > reloads_before {
                true => self.observe_old_workers(&self.progress.ids()),
                false => self.observe_old_workers(ids),
            }
        })
    }

    pub fn observe_old_workers(&mut self, ids: &[ServerId]) -> Result<(), Fault> {
        let search =
            self.desired.leftovers != Leftovers::Ignore || (self.reloads() > 0 && self.desired.takes_out());
        self.old_workers.observe(&self.processes, ids, search, &mut self.progress)
    }

    /// Sends what the latest observation calls for and reads it back, until nothing is missing.
    /// Returns whether anything was.
    pub fn converge(&mut self) -> Result<bool> {
        let mut interruption = None;
        for round in 0..MAX_ROUNDS {
            let steps = self.next_steps()?;
            let mut ids: Vec<ServerId> = steps.iter().flatten().map(|(id, _)| id.clone()).collect();
            if ids.is_empty() {
                return Ok(round > 0);
            }
            tolerate_reload(self.processes.iter_mut().try_for_each(|it| it.await_grace_end(self.clock)))?;
            let sent = self.send_weights(&steps).and_then(|()| self.send_states(&steps));
            interruption = tolerate_reload(sent)?;
            self.save_state()?;
            ids.sort_unstable();
            ids.dedup();
            self.observe(&ids)?;
        }
        interruption.map_or(Ok(()), Err)?;
        bail!(
            "HAProxy reloads faster than the state can be set, so some servers may lack it. Run the task \
             again when the reloads have stopped"
        )
    }

    fn next_steps(&mut self) -> Result<Steps> {
        let of_process = |process: &mut Process| {
            let mut steps = Vec::new();
            for (id, member) in &mut process.members {
                let is_tracked_last = member.server.stat.tracks.is_none();
                steps.extend(
                    member
                        .next_step(&self.desired, self.clock.now())?
                        .map(|step| (is_tracked_last, (id.clone(), step))),
                );
            }
            // Trackers first: the state that they inherit then keeps their traffic away until the check has passed.
            steps.sort_by_key(|(last, _)| *last);
            Ok(steps.into_iter().map(|(_, step)| step).collect())
        };
        self.processes.iter_mut().map(of_process).collect()
    }

    /// Only trying shows if an algorithm takes a weight. So weights go first, and a refusal undoes them.
    fn send_weights(&mut self, steps: &Steps) -> Result<(), Fault> {
        let before = self.progress.commands.len();
        let sent = self.processes.iter().zip(steps).try_for_each(|(process, steps)| {
            let groups: Vec<_> =
                steps.iter().filter_map(|(_, step)| Some(vec![step.weight.clone()?])).collect();
            process.client().change(&groups, |command| self.progress.commands.push(command.to_string()))
        });
        if sent.as_ref().is_err_and(|fault| !fault.is_transient()) && self.progress.commands.len() > before {
            for (process, steps) in self.processes.iter().zip(steps) {
                let reweighed = steps.iter().filter(|(_, step)| step.weight.is_some());
                let servers = reweighed.map(|(id, _)| &process.members[id].server);
                let undo: Vec<_> = servers.map(|s| vec![commands::set_weight(s, s.state.weight)]).collect();
                process.client().change(&undo, |_| {})?;
            }
            self.progress.commands.truncate(before);
        }
        sent
    }

    fn send_states(&mut self, steps: &Steps) -> Result<(), Fault> {
        for (process, steps) in self.processes.iter_mut().zip(steps) {
            let groups: Vec<_> =
                steps.iter().map(|(_, step)| step.commands.clone()).filter(|g| !g.is_empty()).collect();
            process.client().change(&groups, |command| self.progress.commands.push(command.to_string()))?;
            for (id, step) in steps {
                let member = process.members.get_mut(id).expect("steps come from members");
                member.accept(step.wanted);
                if self.cutting
                    || (step.wanted.admin_state == Admin::Maint
                        && member.server.is_up()
                        && member.hazards.maint_cuts == Some(true))
                {
                    self.progress.entry_mut(id).cut += member.count_as_cut();
                }
            }
        }
        Ok(())
    }

    /// Asks every process to end these servers' sessions. They end a moment later.
    pub fn cut(&mut self, ids: &[ServerId]) -> Result<(), Fault> {
        for process in &mut self.processes {
            let busy =
                |id: &&ServerId| process.members.get(id).is_some_and(|member| member.server.load() > 0);
            let busy: Vec<&ServerId> = ids.iter().filter(busy).collect();
            let groups: Vec<_> =
                busy.iter().map(|id| vec![Command::new("shutdown sessions server").arg(*id)]).collect();
            process.client().change(&groups, |command| self.progress.commands.push(command.to_string()))?;
            for id in busy {
                self.progress.entry_mut(id).cut +=
                    process.members.get_mut(id).map_or(0, Member::count_as_cut);
            }
        }
        let in_old_workers = ids.iter().filter(|id| self.progress.entry(id).old_sessions > 0);
        let in_old_workers: Vec<_> =
            in_old_workers.map(|id| latest_state(id, &self.processes, &self.progress).clone()).collect();
        let in_old_workers = Vec::from_iter(&in_old_workers);
        for master in self.old_workers.masters().filter(|_| !in_old_workers.is_empty()) {
            master.cut_old(&in_old_workers, |id, command| {
                self.progress.entry_mut(id).cut += 1;
                self.progress.commands.push(command);
            })?;
        }
        Ok(())
    }

    /// Puts every server back as the task found it.
    pub fn undo(&mut self) -> Result<()> {
        for process in &self.processes {
            let restore = |member: &Member| {
                let (server, found) = (&member.server, member.found);
                let weight =
                    (found.weight != server.state.weight).then(|| commands::set_weight(server, found.weight));
                weight
                    .into_iter()
                    .chain(commands::change(server, found, Recheck::default()))
                    .collect::<Vec<_>>()
            };
            let groups: Vec<_> =
                process.members.values().map(restore).filter(|group| !group.is_empty()).collect();
            process.client().change(&groups, |command| self.progress.commands.push(command.to_string()))?;
        }
        self.observe(&self.progress.ids())?;
        self.save_state()
    }

    /// The state file lists a server that awaits its check as down, and a reload just before this save would have
    /// restored that. Returns whether there was such a reload.
    pub fn save_state_and_see_a_reload(&mut self) -> Result<bool> {
        let before = self.reloads();
        if !self.processes[0].state_files()?.is_empty() {
            self.save_state()?;
            self.observe(&[])?;
            self.converge()?;
        }
        Ok(self.reloads() > before)
    }

    pub fn reloads(&self) -> u32 {
        self.processes.iter().map(|process| process.reloads).sum()
    }

    pub fn save_state(&self) -> Result<()> {
        self.session.await_reload()?;
        for (place, process) in self.processes.iter().enumerate() {
            let files = process.state_files()?;
            if files.is_empty()
                || (place > 0 && files.shared_with(self.processes[0].state_files()?).is_some())
            {
                continue;
            }
            let awaiting_check =
                process.members.iter().filter(|(_, member)| member.awaits_check).map(|(id, _)| id).collect();
            let worker = process.worker()?;
            let configuration = worker.next_configuration().ok();
            files.save(process.client(), |dump, previous| {
                Ok(lines::select(dump, previous, &awaiting_check, configuration))
            })?;
        }
        Ok(())
    }

    pub fn clear_stick_tables(&mut self) -> Result<()> {
        match self.processes.iter_mut().try_for_each(Process::clear_stick_tables) {
            Err(error) if error.downcast_ref().is_some_and(Fault::is_transient) => Ok(()),
            cleared => cleared,
        }
    }

    pub fn sessions(&self, id: &ServerId) -> Sessions {
        Sessions {
            server: id.clone(),
            total: self.load(id),
            queued: self.members(id).map(|member| member.server.stat.queue).sum(),
            in_old_workers: self.progress.entry(id).old_sessions,
            on_trackers: self.trackers_load(id),
            sticky: self.members(id).any(|member| member.sticky_since().is_some()),
        }
    }

    /// `all_seen` is false when there may be sessions that nobody could count.
    pub fn into_outcome(self, end: Result<End>, all_seen: bool, drained: bool) -> Outcome {
        let server = |entry: &Entry| ServerOutcome {
            before: entry.before.clone(),
            after: self.latest(entry.before.id()),
            waited: entry.waited.unwrap_or_default(),
            sessions_left: all_seen.then(|| self.load(entry.before.id())),
            sessions_cut: entry.cut,
        };
        let servers = self.progress.entries.iter().map(server).collect();
        Outcome { end, servers, reloaded: self.reloads() > 0, drained, commands: self.progress.commands }
    }

    /// The server's latest state. Where processes differ, from one that is not yet as desired. Sessions are summed.
    fn latest(&self, id: &ServerId) -> Option<Server> {
        let copies = || self.members(id).map(|member| &member.server);
        let lagging = copies().find(|server| server.setting() != self.desired.setting(server));
        let mut server = lagging.or(copies().next())?.clone();
        server.stat.sessions = copies().map(|server| server.stat.sessions).sum();
        Some(server)
    }
}

/// Hands back a fault that a reload explains, since the next observation shows what is left to do.
pub fn tolerate_reload(outcome: Result<(), Fault>) -> Result<Option<Fault>, Fault> {
    match outcome {
        Err(fault) if fault.is_transient() => Ok(Some(fault)),
        outcome => outcome.map(|()| None),
    }
}
