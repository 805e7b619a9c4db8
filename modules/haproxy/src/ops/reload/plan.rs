//! The checks before a reload, and the steps around it.

use std::collections::HashSet;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sluice_sys::text::listed;
use sluice_sys::wait::Deadline;

use super::carry::{self, Carried};
use super::lines::for_reload;
use super::outcome::ids;
use super::{Instance, Notice, Outcome, Turnover};
use crate::config::{Bind, Configuration};
use crate::lock::Purpose;
use crate::runtime::PATIENCE;
use crate::state_file::{self, StateFiles, lines};
use crate::{Cause, Client, Server, ServerId, Snapshot, patiently};

/// HAProxy 3 changes an address a moment after it has said so.
const READ_BACK: Duration = Duration::from_secs(2);

pub struct Plan {
    pub instance: Instance,
    files: StateFiles,
}

impl Plan {
    /// Changes nothing.
    pub fn new(instance: Instance) -> Result<Self> {
        let files = StateFiles::find(instance.session.state_file(), &instance.worker)?;
        let chroot = instance.worker.next_configuration().and_then(|it| it.setting("chroot")).ok().flatten();
        if let Some(folder) = chroot.filter(|folder| folder.starts_with('/')) {
            ensure!(
                instance.worker.path(folder.as_ref()).is_none_or(|path| path.try_exists().unwrap_or(true)),
                "nothing was reloaded, since the folder of `chroot {folder}` does not exist, and that would end HAProxy"
            );
        }
        Ok(Plan { instance, files })
    }

    /// The new one. `None` if it cannot be read from here.
    fn configuration(&self) -> Option<&Configuration> {
        self.instance.worker.next_configuration().ok()
    }

    /// Where the new configuration listens. `None` if it cannot be read from here.
    pub fn binds(&self) -> Option<Vec<Bind>> {
        self.configuration().map(Configuration::binds)
    }

    /// As far as the configuration can be read.
    pub fn predict(&self, notices: &mut Vec<Notice>) -> Result<Outcome> {
        let before = snapshots(&self.instance.workers()?, &[])?;
        let (servers, configuration) = (&before[0].servers, self.configuration());
        let running: HashSet<&ServerId> = servers.iter().map(Server::id).collect();
        let declared = configuration.into_iter().flat_map(Configuration::servers);
        let added = declared.filter(|(id, line)| line.target.is_ok() && !running.contains(id));
        let is_gone = |server: &&Server| configuration.is_some_and(|it| it.server(server.id()) == Ok(None));
        let turnover = Turnover {
            added: added.map(|(id, _)| id).collect(),
            removed: ids(servers.iter().filter(is_gone)),
        };
        notices.extend(carry::dropped(servers.iter().filter(is_gone)));
        notices.extend(self.notices_of_state_file(servers));
        let kept = ids(servers.iter().filter(|it| carry::has_something_to_keep(it) && !is_gone(it)));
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
        let old = self.instance.workers()?;
        let before = snapshots(&old, &[])?;
        notices.extend(self.notices_of_state_file(&before[0].servers));
        let configuration = self.configuration();
        let previous = self.files.save(&old[0], |dump, _| for_reload(dump, configuration))?;

        let deadline = Deadline::after(patience);
        let old_pids = Vec::from_iter(before.iter().map(|snapshot| snapshot.info.pid));
        let new = self.instance.reload(&old_pids, &deadline, &mut outcome.has_reloaded)?;
        let after = snapshots(&new, &old_pids)?;
        outcome.workers = after.iter().map(|snapshot| snapshot.info.pid).collect();
        let pairs = before.iter().cycle().zip(&after);
        let carried =
            Vec::from_iter(pairs.map(|(was, now)| Carried::new(&was.servers, &now.servers, configuration)));
        for (client, carried) in new.iter().zip(&carried) {
            patiently(PATIENCE, || client.change(&carried.commands(), |_| {}))?;
        }
        carried[0].describe(deadline.elapsed(), outcome, notices);
        self.instance.await_handover(&old, &old_pids)?;
        new.iter().zip(&carried).try_for_each(|(client, carried)| read_back(client, carried))?;
        let lines = |dump: &_, _: &_| Ok(lines::select(dump, &previous, &HashSet::new(), configuration));
        self.files.save(&new[0], lines).map(drop)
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
