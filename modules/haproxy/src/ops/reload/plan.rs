//! The checks before a reload, and the steps around it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use sluice_sys::text::listed;
use sluice_sys::wait::Deadline;

use super::carry::{self, Carried};
use super::lines::for_reload;
use super::outcome::ids;
use super::saved::{Dumps, Saved};
use super::survivors::Survivors;
use super::tables::{self, Renumbering};
use super::{Instance, Notice, Outcome, Turnover, startup};
use crate::added::{self, Note};
use crate::config::{Bind, Configuration};
use crate::lock::Purpose;
use crate::notes::{Kind, Notes};
use crate::runtime::PATIENCE;
use crate::state_file::{self, StateFiles, lines};
use crate::{Cause, Client, Refusal, Server, ServerId, Snapshot, patiently};

/// HAProxy 3 changes an address a moment after it has said so.
const READ_BACK: Duration = Duration::from_secs(2);

pub struct Plan {
    pub instance: Instance,
    /// Goes ahead where the reload loses or misroutes something.
    pub allow_exposure: bool,
    files: StateFiles,
    notes: Notes,
}

impl Plan {
    /// Changes nothing.
    pub fn new(instance: Instance) -> Result<Self> {
        let files = StateFiles::find(instance.session.state_file(), &instance.worker)?;
        let notes = Notes::of(&instance.session, 0, &instance.worker)?;
        startup::require_folders(&instance.worker)?;
        Ok(Plan { instance, allow_exposure: false, files, notes })
    }

    /// The new one. `None` if it cannot be read from here.
    fn configuration(&self) -> Option<&Configuration> {
        self.instance.worker.next_configuration().ok()
    }

    /// Where the new configuration listens. `None` if it cannot be read from here.
    pub fn binds(&self) -> Option<Vec<Bind>> {
        self.configuration().map(Configuration::binds)
    }

    fn survivors<'a>(&self, added: &'a [Note], before: &[Server]) -> Survivors<'a> {
        let worker = &self.instance.worker;
        Survivors::new(added, before, worker.next_configuration(), &worker.info)
    }

    /// Reads the old processes, and refuses what the reload would lose. Gives their servers too.
    fn observe(&self, old: &[Client], reads_tables: bool) -> Result<(Saved, Vec<Vec<Server>>)> {
        let (worker, info) = (&self.instance.worker, patiently(PATIENCE, || old[0].info())?);
        let added = added::read_notes(&self.notes, &info)?;
        let mut saved = Saved { time: SystemTime::now(), processes: Vec::new(), added };
        let (mut servers, mut losses) = (Vec::new(), Vec::new());
        for client in old {
            let (tables, lost) = tables::choose(client, &info, self.configuration())?;
            let dumps = Dumps::take(client, if reads_tables { &tables } else { &[] })?;
            servers.push(dumps.servers().map_err(|why| client.unreadable(why))?);
            saved.processes.push(dumps);
            losses.extend(lost);
        }
        losses.extend(self.survivors(&saved.added, &servers[0]).losses);
        if let Some((running, binds)) = worker.running.as_ref().zip(self.binds()) {
            losses.extend(startup::newly_shared(&binds, &running.listening_sockets()));
        }
        ensure!(
            losses.is_empty() || self.allow_exposure,
            Refusal::Loss(format!("nothing was reloaded, since {}", listed(losses, |text| text)))
        );
        Ok((saved, servers))
    }

    /// As far as the configuration can be read.
    pub fn predict(&self, notices: &mut Vec<Notice>) -> Result<Outcome> {
        let (saved, before) = self.observe(&self.instance.workers()?, false)?;
        let (servers, configuration) = (&before[0], self.configuration());
        let surviving: HashSet<&ServerId> = self.survivors(&saved.added, servers).ids().collect();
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
        // What cannot be finished once is not tried again, or it would block every later reload.
        self.finish_killed_reload(&old, notices).and(self.forget_saved())?;
        let (saved, before) = self.observe(&old, true)?;
        notices.extend(self.notices_of_state_file(&before[0]));
        if !saved.added.is_empty()
            || saved.processes.iter().any(|it| !it.tables.is_empty())
            || before.iter().flatten().any(carry::has_something_to_keep)
        {
            let written = self.notes.write(Kind::Reload, &saved);
            written.or_else(|why| match self.allow_exposure {
                true => Ok(()),
                false => Err(Refusal::Loss(format!("nothing was reloaded: {why:#}"))),
            })?;
        }
        let previous = self.files.save(&old[0], |dump, _| for_reload(dump, configuration))?;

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
            let carried = Carried::new(was, &now.servers, configuration);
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

    /// Gives the new processes all that they still lack, and reads it back. `addresses` has the ones that they are to
    /// have.
    fn restore(
        &self,
        new: &[Client],
        saved: &Saved,
        before: &[Vec<Server>],
        addresses: Option<&Configuration>,
        outcome: &mut Outcome,
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        let old = saved.processes.iter().zip(before).cycle();
        for (place, (client, (dumps, was))) in new.iter().zip(old).enumerate() {
            let take = || snapshots(std::slice::from_ref(client), &saved.pids()).map(|mut it| it.remove(0));
            let (mut now, survivors) = (take()?, self.survivors(&saved.added, was));
            let surviving = Vec::from_iter(survivors.ids().cloned());
            let mut readded = Ok(());
            if !surviving.is_empty() {
                readded = survivors.add(client, &now, |new| {
                    let mut notes = added::read_notes(&self.notes, &now.info)?;
                    notes.retain(|note| new.iter().all(|it| it.id != note.id));
                    added::write_notes(&self.notes, &now.info, [notes, new].concat())
                });
                now = take()?;
            }
            let carried = Carried::new(was, &now.servers, addresses);
            patiently(PATIENCE, || client.change(&carried.commands(), |_| {}))?;
            if place == 0 {
                carried.describe(outcome, notices);
                outcome
                    .kept
                    .extend(surviving.into_iter().filter(|id| !outcome.turnover.removed.contains(id)));
            }
            let servers =
                Renumbering { before: was, after: &now.servers, configuration: self.configuration() };
            let filled = dumps.tables.iter().map(|dump| tables::fill(client, dump, saved.age(), &servers));
            let skipped = filled.sum::<Result<usize>>().context("HAProxy has reloaded")?;
            notices.extend((skipped > 0).then_some(Notice::UnwritableKeys(skipped)));
            read_back(client, &carried)?;
            readded.context("HAProxy has reloaded, and lacks servers that were added at run time")?;
        }
        Ok(())
    }

    /// A server that has been set since stays as it is.
    fn finish_killed_reload(&self, current: &[Client], notices: &mut Vec<Notice>) -> Result<()> {
        let Some(mut saved) = self.notes.read::<Saved>(Kind::Reload)? else { return Ok(()) };
        let now = snapshots(current, &[])?;
        if !saved.is_for(&now[0].info) {
            return Ok(());
        }
        let changed: HashSet<String> = self.notes.read(Kind::Changed)?.unwrap_or_default();
        let is_changed = |id: &ServerId| changed.contains(&id.to_string());
        saved.added.retain(|note| !is_changed(&note.id) && !changed.contains(note.id.backend.as_str()));
        let readded: HashSet<&ServerId> = saved.added.iter().map(|note| &note.id).collect();
        let mut before = Vec::new();
        for (dumps, now) in saved.processes.iter().zip(&now) {
            let mut servers = dumps.servers().map_err(anyhow::Error::msg)?;
            let is_set = |it: &&Server| {
                is_changed(it.id()) || (carry::has_something_to_keep(it) && !readded.contains(it.id()))
            };
            let mut set: HashMap<_, _> = now.servers.iter().filter(is_set).map(|it| (it.id(), it)).collect();
            for server in &mut servers {
                // Its old number is still what the stick tables hold.
                set.remove(server.id()).into_iter().for_each(|now| server.state = now.state.clone());
            }
            servers.extend(set.into_values().cloned());
            before.push(servers);
        }
        self.restore(current, &saved, &before, None, &mut Outcome::default(), notices)
            .context("cannot finish an earlier reload, which was cut short")
    }

    fn forget_saved(&self) -> Result<()> {
        self.notes.remove(Kind::Reload).and(self.notes.remove(Kind::Changed))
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
fn snapshots(clients: &[Client], replaced: &[u32]) -> Result<Vec<Snapshot>> {
    let take = |client| match Snapshot::take(client)? {
        old if replaced.contains(&old.info.pid) => Err(client.fault(Cause::Stopping)),
        snapshot => Ok(snapshot),
    };
    clients.iter().map(|client| Ok(patiently(PATIENCE, || take(client))?)).collect()
}

/// Sends the commands again while any is missed: the old worker may have taken them.
fn read_back(client: &Client, carried: &Carried) -> Result<()> {
    let mut wrong = Vec::new();
    Deadline::after(READ_BACK).until(|| -> Result<bool> {
        if !carried.commands().is_empty() {
            wrong = carried.missed_by(&patiently(PATIENCE, || Snapshot::take(client))?.servers);
        }
        if !wrong.is_empty() {
            patiently(PATIENCE, || client.change(&carried.commands(), |_| {}))?;
        }
        Ok(wrong.is_empty())
    })?;
    if !wrong.is_empty() {
        bail!("HAProxy has reloaded, but {}", listed(wrong, |text| text));
    }
    Ok(())
}
