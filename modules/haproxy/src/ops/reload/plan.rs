//! The checks before a reload, and the steps around it.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use sluice_sys::text::listed;
use sluice_sys::wait::Deadline;

use super::carry::{self, Carried};
use super::lines::for_reload;
use super::outcome::ids;
use super::saved::{Dumps, Saved};
use super::survivors::Survivors;
use super::tables;
use super::{Instance, Notice, Outcome, Turnover, paths, privileges, sharing};
use crate::added;
use crate::config::{Bind, Configuration};
use crate::deleted;
use crate::lock::Purpose;
use crate::notes::{Kind, Notes};
use crate::runtime::PATIENCE;
use crate::state_file::{self, StateFiles, lines};
use crate::{Cause, Client, Refusal, Server, ServerId, Snapshot, patiently};

pub struct Plan {
    pub instance: Instance,
    /// Goes ahead where the reload loses or misroutes something.
    pub allow_exposure: bool,
    files: StateFiles,
    pub(super) notes: Notes,
}

impl Plan {
    /// Changes nothing.
    pub fn new(instance: Instance) -> Result<Self> {
        let files = StateFiles::find(instance.session.state_file(), &instance.worker)?;
        let notes = Notes::of(&instance.session, 0, &instance.worker)?;
        paths::require_usable(&instance.worker)?;
        Ok(Plan { instance, allow_exposure: false, files, notes })
    }

    /// The configuration that the reload will load. `None` if it cannot be read from here.
    pub(super) fn configuration(&self) -> Option<&Configuration> {
        self.instance.worker.next_configuration().ok()
    }

    /// Where the new configuration listens. `None` if it cannot be read from here.
    pub fn binds(&self) -> Option<Vec<Bind>> {
        self.configuration().map(Configuration::binds)
    }

    pub(super) fn survivors<'a>(&self, saved: &'a Saved, before: &[Server]) -> Survivors<'a> {
        let worker = &self.instance.worker;
        Survivors::new(&saved.added, &saved.deleted, before, worker.next_configuration(), &worker.info)
    }

    /// Reads the old processes, and refuses what the reload would lose. Gives their servers too.
    fn observe(&self, old: &[Client], reads_tables: bool) -> Result<(Saved, Vec<Vec<Server>>)> {
        let (worker, info) = (&self.instance.worker, patiently(PATIENCE, || old[0].info())?);
        let added = added::read_notes(&self.notes, &info)?;
        let deleted = deleted::read(&self.notes, &info)?;
        let mut saved = Saved { time: SystemTime::now(), processes: Vec::new(), added, deleted };
        let (mut servers, mut losses) = (Vec::new(), Vec::new());
        for client in old {
            let tables =
                tables::choose(client, &info, self.configuration(), worker.configuration().is_err())?;
            let dumps = match reads_tables {
                true => Dumps::take(client, &tables.carried, &tables.doubtful)?,
                false => Dumps::take(client, &[], &[])?,
            };
            servers.push(dumps.servers().map_err(|why| client.unreadable(why))?);
            saved.processes.push(dumps);
            losses.extend(tables.losses);
        }
        saved.deleted.retain(|it| it.is_out_of(&servers[0]));
        losses.extend(self.survivors(&saved, &servers[0]).losses);
        if let Some((running, binds)) = worker.running.as_ref().zip(self.binds()) {
            losses.extend(sharing::newly_shared(&binds, &running.listening_sockets()));
        }
        losses.extend(privileges::lacking(worker));
        ensure!(
            losses.is_empty() || self.allow_exposure,
            Refusal::Loss(format!("nothing was reloaded, since {}", listed(losses, |text| text)))
        );
        Ok((saved, servers))
    }

    /// What the reload would do, as far as the configuration can be read.
    pub fn predict(&self, notices: &mut Vec<Notice>) -> Result<Outcome> {
        let (saved, before) = self.observe(&self.instance.workers()?, false)?;
        let (servers, configuration) = (&before[0], self.configuration());
        let surviving: HashSet<&ServerId> = self.survivors(&saved, servers).ids().collect();
        let running: HashSet<&ServerId> = servers.iter().map(Server::id).collect();
        let declared = configuration.into_iter().flat_map(Configuration::servers);
        let added = declared.filter(|(id, line)| line.target.is_ok() && !running.contains(id));
        let is_gone = |server: &&Server| {
            configuration.is_some_and(|it| it.server(server.id()) == Ok(None))
                && !surviving.contains(server.id())
        };
        let turnover = Turnover {
            added: added.map(|(id, _)| id).collect(),
            removed: ids(servers.iter().filter(is_gone)),
        };
        notices.extend(carry::dropped(servers.iter().filter(is_gone)));
        let returns = |it: &&deleted::Deleted| configuration.is_some_and(|next| it.target_in(next).is_some());
        notices.extend(carry::kept_out(saved.deleted.iter().filter(returns)));
        notices.extend(self.notices_of_state_file(servers));
        let is_kept = |it: &&Server| carry::has_something_to_keep(it) || surviving.contains(it.id());
        let kept = ids(servers.iter().filter(|it| is_kept(it) && !is_gone(it)));
        Ok(Outcome { turnover, kept, ..Outcome::default() })
    }

    /// `patience` is how long the new process may take to start.
    pub fn apply(&self, patience: Duration, outcome: &mut Outcome, notices: &mut Vec<Notice>) -> Result<()> {
        let reloaded = self.reload(patience, outcome, notices);
        self.instance.end_turn();
        match reloaded.is_err() && self.instance.has_ended() {
            true => {
                reloaded.context("HAProxy has ended, and serves nothing: see its log, and start it again")
            }
            false => reloaded,
        }
    }

    fn reload(&self, patience: Duration, outcome: &mut Outcome, notices: &mut Vec<Notice>) -> Result<()> {
        let _lock = self.instance.session.locks()?.acquire(Purpose::Reload)?;
        let (old, configuration) = (self.instance.workers()?, self.configuration());
        if let Some(saved) = self.notes.read(Kind::Reload)? {
            // What cannot be finished is not tried again, or it would block every later reload.
            self.finish_killed_reload(saved, &old, notices).and(self.forget_saved())?;
        }
        let (saved, before) = self.observe(&old, true)?;
        notices.extend(self.notices_of_state_file(&before[0]));
        if !saved.added.is_empty()
            || !saved.deleted.is_empty()
            || saved.processes.iter().any(|it| !it.tables.is_empty() || !it.doubtful_tables.is_empty())
            || before.iter().flatten().any(carry::has_something_to_keep)
        {
            let written = self.notes.write(Kind::Reload, &saved);
            written.or_else(|why| match self.allow_exposure {
                true => Ok(()),
                false => Err(Refusal::Loss(format!("nothing was reloaded: {why:#}"))),
            })?;
        }
        let previous = self.files.save(&old[0], |dump, _| for_reload(dump, &saved.deleted, configuration))?;

        let (deadline, old_pids) = (Deadline::after(patience), saved.pids());
        let new = self.instance.reload(&old_pids, &deadline, &mut outcome.has_reloaded);
        if !outcome.has_reloaded {
            self.forget_saved()?;
        }
        let new = new?;
        let after = snapshots(&new, &old_pids)?;
        outcome.workers = after.iter().map(|snapshot| snapshot.info.pid).collect();
        // What keeps traffic away comes first.
        let mut late = BTreeSet::new();
        for ((client, was), now) in new.iter().zip(before.iter().cycle()).zip(&after) {
            let mut carried = Carried::new(was, &now.servers, configuration);
            carried.keep_out(&saved.deleted);
            patiently(PATIENCE, || client.change(&carried.commands(), |_| {}))?;
            late.extend(carried.late());
        }
        notices.extend((!late.is_empty()).then(|| Notice::Gap(Vec::from_iter(late), deadline.elapsed())));
        self.instance.await_handover(&old, &old_pids)?;
        self.restore(&new, &saved, &before, configuration, outcome, notices)?;
        let lines = |dump: &_, _: &_| Ok(lines::select(dump, &previous, &HashSet::new(), configuration));
        self.files.save(&new[0], lines)?;
        self.forget_saved()
    }

    fn notices_of_state_file(&self, servers: &[Server]) -> impl Iterator<Item = Notice> + use<> {
        let keeping =
            Vec::from_iter(servers.iter().filter(|it| carry::has_something_to_keep(it)).map(Server::id));
        let (choice, worker) = (self.instance.session.state_file(), &self.instance.worker);
        let unloaded =
            if keeping.is_empty() { Vec::new() } else { state_file::unloaded(choice, worker, &keeping) };
        unloaded.into_iter().map(Notice::StateFile)
    }
}

/// For a moment after a reload, it is chance whether a stats socket leads to a `replaced` process or to its successor.
pub(super) fn snapshots(clients: &[Client], replaced: &[u32]) -> Result<Vec<Snapshot>> {
    let take = |client| match Snapshot::take(client)? {
        old if replaced.contains(&old.info.pid) => Err(client.fault(Cause::Stopping)),
        snapshot => Ok(snapshot),
    };
    clients.iter().map(|client| Ok(patiently(PATIENCE, || take(client))?)).collect()
}
