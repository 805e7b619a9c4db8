//! The haproxy module: takes servers out of rotation and puts them back.

mod fleet;
mod goal;
mod guard;
mod ledger;
mod outcome;
mod params;
mod preflight;
mod process;
mod spec;
mod state_file;
mod target;
mod unseen;
mod waiting;

use anyhow::{Context, Result, bail, ensure};
use sluice_capacity::{Lock, MinAvailable};
use sluice_protocol::{Change, Module, Report, Spec};
use sluice_wait::Deadline;

use self::fleet::{Fleet, PATIENCE};
use self::goal::{Goal, Leftovers, Wait};
use self::guard::Loss;
use self::ledger::{Entry, Ledger};
pub use self::params::{Params, State, Weight};
use self::process::Process;
use self::state_file::StateFile;
pub use self::waiting::{NotHealthy, why_not_serving};
use crate::selection::{Selection, listed};
use crate::sockets::first_contact;
use crate::{Admin, Snapshot, Sockets, patiently};

pub struct Task {
    fleet: Fleet,
    floor: MinAvailable,
    /// One for each process.
    losses: Vec<Loss>,
    /// Held from the count of servers until they are out.
    lock: Option<Lock>,
}

impl Module for Task {
    const SPEC: &'static Spec = &spec::SPEC;
    type Params = Params;

    fn plan(params: Params, report: &mut Report) -> Result<Self> {
        let (goal, floor) = (Goal::new(&params), params.min_available);
        let mut selection = Selection::new(Some(params.host), params.backend)?;
        selection.only = params.only;
        let Sockets { clients, masters } = Sockets::find(params.socket, params.master_socket)?;
        report.set("socket", clients[0].address().to_string());
        let cutters =
            masters.iter().filter(|_| goal.leftovers == Leftovers::Cut).map(|master| master.client());
        clients.iter().chain(cutters).try_for_each(preflight::require_admin)?;

        let lock = (floor.guards() && goal.may_take_out()).then(|| Lock::acquire("haproxy")).transpose()?;
        let snapshots = clients.iter().map(|client| first_contact(|| Snapshot::take(client)));
        let snapshots = snapshots.collect::<Result<Vec<_>, _>>()?;
        match selection.misses(&snapshots) {
            Some(misses)
                if params.fail_on_not_found || (params.wait_connections && goal.admin != Admin::Ready) =>
            {
                bail!(misses)
            }
            misses => misses.into_iter().for_each(|misses| report.warn(misses)),
        }
        let state_file = params.state_file.map(|path| StateFile::new(&path, &snapshots)).transpose()?;

        let (mut ledger, mut processes, mut losses) = (Ledger::default(), Vec::new(), Vec::new());
        for (client, snapshot) in clients.into_iter().zip(snapshots) {
            snapshot.servers.iter().filter(|s| selection.has(s.id())).for_each(|s| ledger.merge(s, &goal));
            let process = Process::new(client, &snapshot, &selection, &goal);
            let loss = Loss::new(&process, &snapshot, &goal);
            let warnings = loss.check(&snapshot, floor)?;
            if !warnings.is_empty() {
                report.warn(listed(warnings, |warning| warning));
            }
            processes.push(process);
            losses.push(loss);
        }
        let mastered = Default::default();
        let mut fleet =
            Fleet { goal, selection, processes, masters, mastered, state_file, ledger, cutting: false };
        let ids = fleet.ledger.ids();
        if fleet.look_at_old_workers(&ids).is_err() {
            fleet.look(&ids)?;
        }
        preflight::require_checks(&fleet)?;
        preflight::warn_before(&fleet, report);
        Ok(Task { fleet, floor, losses, lock })
    }

    fn changes(&self) -> Vec<Change> {
        let change = |Entry { before, .. }: &Entry| {
            let (found, wanted) = (before.setting(), self.fleet.goal.setting(before));
            (found != wanted).then(|| Change {
                subject: before.id().to_string(),
                before: Some(found.to_string()),
                after: Some(wanted.to_string()),
            })
        };
        self.fleet.ledger.entries.iter().filter_map(change).collect()
    }

    fn predict(mut self, report: &mut Report) -> Result<()> {
        let fleet = &mut self.fleet;
        if fleet.goal.cuts_at_once() && fleet.ledger.ids().iter().any(|id| fleet.load(id) > 0) {
            report.mark_changed();
        }
        outcome::predict(fleet);
        outcome::write(fleet, fleet.short_of_processes().is_none(), report);
        report.set("drained", false);
        Ok(())
    }

    fn apply(mut self, report: &mut Report) -> Result<()> {
        let outcome = self.carry_out(report);
        let fleet = &self.fleet;
        if !fleet.ledger.commands.is_empty() {
            report.mark_changed();
        }
        let counts_sessions = fleet.goal.leftovers != Leftovers::Leave;
        let was_reloaded = fleet.reloads() > 0;
        let matters = counts_sessions || (was_reloaded && fleet.goal.admin != Admin::Ready);
        let hidden = matters.then(|| unseen::hidden_sessions(fleet)).flatten();
        let all_seen = hidden.is_none() && fleet.short_of_processes().is_none();
        outcome::write(fleet, all_seen, report);
        let undecided =
            if counts_sessions && outcome.is_ok() { unseen::undecided_clients(fleet)? } else { None };
        let doubts: Vec<String> = hidden.into_iter().chain(undecided).collect();
        let ids = fleet.ledger.ids();
        let is_empty = all_seen && !ids.is_empty() && ids.iter().all(|id| fleet.load(id) == 0);
        report.set("drained", outcome.is_ok() && counts_sessions && is_empty && doubts.is_empty());
        doubts.into_iter().for_each(|doubt| report.warn(doubt));
        outcome
    }
}

impl Task {
    fn carry_out(&mut self, report: &mut Report) -> Result<()> {
        let goal = self.fleet.goal;
        let deadline = Deadline::after(goal.budget);
        // Finds out that the file cannot be written before anything changes, and mends it on a rerun.
        self.fleet.save_state()?;
        self.fleet.cutting = goal.cuts_at_once();
        self.fleet.settle()?;
        if self.lock.is_some() {
            self.recount()?;
            self.lock = None;
        }

        let fleet = &mut self.fleet;
        match goal.wait {
            Wait::Nothing => {}
            Wait::Empty => waiting::until_empty(fleet, &deadline, report)?,
            Wait::Healthy => loop {
                waiting::until_healthy(fleet, &deadline)?;
                if !fleet.save_state_and_see_a_reload()? {
                    break;
                }
            },
        }
        if goal.leftovers == Leftovers::Cut {
            waiting::cut(fleet)?;
        }
        if goal.admin == Admin::Ready {
            let gone: Vec<_> =
                fleet.ledger.ids().into_iter().filter(|id| fleet.targets(id).next().is_none()).collect();
            ensure!(
                gone.is_empty(),
                "{} left HAProxy's configuration meanwhile",
                listed(gone, |id| id.to_string())
            );
            preflight::warn_after_enabling(fleet, report);
        }
        Ok(())
    }

    /// The lock holds on one machine. A task on another may have counted at the same moment.
    fn recount(&mut self) -> Result<()> {
        for (process, loss) in
            self.fleet.processes.iter().zip(&self.losses).filter(|(_, loss)| !loss.is_empty())
        {
            let snapshot = patiently(PATIENCE, || Snapshot::take(&process.client))?;
            if let Err(refusal) = loss.check(&snapshot, self.floor) {
                self.fleet
                    .undo()
                    .with_context(|| format!("{refusal}; and putting the servers back failed"))?;
                return Err(
                    refusal.context("another server went out at the same moment, so this one was put back")
                );
            }
        }
        Ok(())
    }
}
