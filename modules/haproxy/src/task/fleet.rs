//! All the processes of a task, kept at the goal: look, send what is missing, look again.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Result, bail};

use super::goal::{self, Goal};
use super::ledger::Ledger;
use super::process::Process;
use super::state_file::StateFile;
use super::target::{Step, Target};
use crate::master::Master;
use crate::selection::Selection;
use crate::{Cause, Fault, ServerId, patiently};

/// How long a reload may keep a socket from answering.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// DRAIN and MAINT take a round each, and each reload or broken reply another.
const MAX_ROUNDS: usize = 12;

pub struct Fleet {
    pub goal: Goal,
    pub selection: Selection,
    pub processes: Vec<Process>,
    pub masters: Vec<Master>,
    /// The current workers of those masters.
    pub mastered: HashSet<u32>,
    pub state_file: Option<StateFile>,
    pub ledger: Ledger,
    /// Sessions that are open when MAINT is sent are about to be cut, by it or by us.
    pub cutting: bool,
}

/// For each process, what to send to which server.
type Steps = Vec<Vec<(ServerId, Step)>>;

impl Fleet {
    /// A server's copies, one for each process that has it.
    pub fn targets(&self, id: &ServerId) -> impl Iterator<Item = &Target> {
        self.processes.iter().filter_map(move |process| process.targets.get(id))
    }

    pub fn all_targets(&mut self) -> impl Iterator<Item = &mut Target> {
        self.processes.iter_mut().flat_map(|process| process.targets.values_mut())
    }

    /// Sessions and queue, in every process that can be seen.
    pub fn load(&self, id: &ServerId) -> u64 {
        self.targets(id).map(|target| target.server.load()).sum::<u64>() + self.ledger.entry(id).old_sessions
    }

    /// `nbproc`, if that is more processes than the task reaches.
    pub fn short_of_processes(&self) -> Option<usize> {
        let configured = self.processes.iter().map(|process| process.info.processes).max();
        configured.filter(|configured| *configured > self.processes.len())
    }

    pub fn undecided_clients(&self) -> Result<u64, Fault> {
        self.masters.iter().map(Master::undecided_clients).sum()
    }

    pub fn look(&mut self, ids: &[ServerId]) -> Result<(), Fault> {
        let reloads_before = self.reloads();
        patiently(PATIENCE, || {
            for process in &mut self.processes {
                let reloads = process.reloads;
                process.look(ids, &self.selection, &self.goal)?;
                if process.reloads != reloads {
                    process.targets.values().for_each(|target| self.ledger.enrol(&target.server));
                }
            }
            // A reload moves every server's sessions to an old worker, not only those asked about.
            match self.reloads() > reloads_before {
                true => self.look_at_old_workers(&self.ledger.ids()),
                false => self.look_at_old_workers(ids),
            }
        })
    }

    /// Comes after a look at the current workers: if they are still current, no reload has moved
    /// sessions between the two looks.
    pub fn look_at_old_workers(&mut self, ids: &[ServerId]) -> Result<(), Fault> {
        let mut counts: HashMap<ServerId, u64> = HashMap::new();
        if !self.masters.is_empty() {
            counts.extend(ids.iter().map(|id| (id.clone(), 0)));
        }
        self.mastered.clear();
        for master in &mut self.masters {
            let current = master.count_old(&mut counts)?;
            if !self.processes.iter().any(|process| current.contains(&process.info.pid)) {
                return Err(master.client().fault(Cause::OtherMaster));
            }
            self.mastered.extend(current);
        }
        counts.into_iter().for_each(|(id, count)| self.ledger.entry_mut(&id).old_sessions = count);
        Ok(())
    }

    /// Sends what the latest look calls for and reads it back, until nothing is missing.
    /// Returns whether anything was.
    pub fn settle(&mut self) -> Result<bool> {
        let mut interruption = None;
        for round in 0..MAX_ROUNDS {
            let steps = self.next_steps()?;
            let mut ids: Vec<ServerId> = steps.iter().flatten().map(|(id, _)| id.clone()).collect();
            if ids.is_empty() {
                return Ok(round > 0);
            }
            let sent = self.send_weights(&steps).and_then(|()| self.send_states(&steps));
            interruption = tolerate_reload(sent)?;
            self.save_state()?;
            ids.sort_unstable();
            ids.dedup();
            self.look(&ids)?;
        }
        interruption.map_or(Ok(()), Err)?;
        bail!("HAProxy reloads faster than the state can be set. Run the task again when it has calmed down")
    }

    fn next_steps(&mut self) -> Result<Steps> {
        let of_process = |process: &mut Process| {
            let mut steps = Vec::new();
            for (id, target) in &mut process.targets {
                let is_tracked_last = target.server.stat.tracks.is_none();
                steps.extend(target.next_step(&self.goal)?.map(|step| (is_tracked_last, (id.clone(), step))));
            }
            // Trackers first: what they inherit then holds their traffic until the check has passed.
            steps.sort_by_key(|(last, _)| *last);
            Ok(steps.into_iter().map(|(_, step)| step).collect())
        };
        self.processes.iter_mut().map(of_process).collect()
    }

    /// Only trying shows if an algorithm takes a weight. So weights go first, and a refusal undoes them.
    fn send_weights(&mut self, steps: &Steps) -> Result<(), Fault> {
        let before = self.ledger.commands.len();
        let sent = self.processes.iter().zip(steps).try_for_each(|(process, steps)| {
            let groups: Vec<_> =
                steps.iter().filter_map(|(_, step)| Some(vec![step.weight.clone()?])).collect();
            process.client.change(&groups, |command| self.ledger.commands.push(command.into()))
        });
        if sent.as_ref().is_err_and(|fault| !fault.is_transient()) && self.ledger.commands.len() > before {
            for (process, steps) in self.processes.iter().zip(steps) {
                let reweighed = steps.iter().filter(|(_, step)| step.weight.is_some());
                let servers = reweighed.map(|(id, _)| &process.targets[id].server);
                let undo: Vec<_> = servers.map(|s| vec![goal::weight_command(s, s.state.weight)]).collect();
                process.client.change(&undo, |_| {})?;
            }
            self.ledger.commands.truncate(before);
        }
        sent
    }

    fn send_states(&mut self, steps: &Steps) -> Result<(), Fault> {
        for (process, steps) in self.processes.iter_mut().zip(steps) {
            let groups: Vec<_> =
                steps.iter().map(|(_, step)| step.commands.clone()).filter(|g| !g.is_empty()).collect();
            process.client.change(&groups, |command| self.ledger.commands.push(command.into()))?;
            for (id, step) in steps {
                let target = process.targets.get_mut(id).expect("steps come from targets");
                target.accept(step.wanted);
                if self.cutting {
                    self.ledger.entry_mut(id).cut += target.count_as_cut();
                }
            }
        }
        Ok(())
    }

    /// Asks every process to end these servers' sessions. They end a moment later.
    pub fn cut(&mut self, ids: &[ServerId]) -> Result<(), Fault> {
        for process in &mut self.processes {
            let busy =
                |id: &&ServerId| process.targets.get(id).is_some_and(|target| target.server.load() > 0);
            let busy: Vec<&ServerId> = ids.iter().filter(busy).collect();
            let groups: Vec<_> =
                busy.iter().map(|id| vec![format!("shutdown sessions server {id}")]).collect();
            process.client.change(&groups, |command| self.ledger.commands.push(command.into()))?;
            for id in busy {
                self.ledger.entry_mut(id).cut += process.targets.get_mut(id).map_or(0, Target::count_as_cut);
            }
        }
        let held: HashSet<&ServerId> =
            ids.iter().filter(|id| self.ledger.entry(id).old_sessions > 0).collect();
        for master in self.masters.iter_mut().filter(|_| !held.is_empty()) {
            master.cut_old(&held, |id, command| {
                self.ledger.entry_mut(id).cut += 1;
                self.ledger.commands.push(command);
            })?;
        }
        Ok(())
    }

    /// Puts every server back as the task found it.
    pub fn undo(&mut self) -> Result<()> {
        for process in &self.processes {
            let restore = |target: &Target| {
                let (server, found) = (&target.server, target.found);
                let weight =
                    (found.weight != server.state.weight).then(|| goal::weight_command(server, found.weight));
                weight.into_iter().chain(goal::commands(server, found, false)).collect::<Vec<_>>()
            };
            let groups: Vec<_> =
                process.targets.values().map(restore).filter(|group| !group.is_empty()).collect();
            process.client.change(&groups, |command| self.ledger.commands.push(command.into()))?;
        }
        self.look(&self.ledger.ids())?;
        self.save_state()
    }

    /// The file has a held server as down. A reload just before this save has brought that back.
    pub fn save_state_and_see_a_reload(&mut self) -> Result<bool> {
        let before = self.reloads();
        if self.state_file.is_some() {
            self.save_state()?;
            self.look(&[])?;
            self.settle()?;
        }
        Ok(self.reloads() > before)
    }

    pub fn reloads(&self) -> u32 {
        self.processes.iter().map(|process| process.reloads).sum()
    }

    pub fn save_state(&self) -> Result<()> {
        self.state_file.as_ref().map_or(Ok(()), |file| file.save(&self.processes[0].client))
    }
}

/// Hands back a fault that a reload explains, since the next look shows what is left to do.
pub fn tolerate_reload(outcome: Result<(), Fault>) -> Result<Option<Fault>, Fault> {
    match outcome {
        Err(fault) if fault.is_transient() => Ok(Some(fault)),
        outcome => outcome.map(|()| None),
    }
}
