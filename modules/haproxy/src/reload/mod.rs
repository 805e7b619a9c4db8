//! A reload that is validated first, is seen to work, and keeps what was set at run time.

mod carry;
mod control;
mod lines;
mod validation;

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sluice_sys::lock::Lock;
use sluice_sys::text::listed;
use sluice_sys::wait::Deadline;

use self::carry::Carried;
pub use self::control::Instance;
pub use self::validation::validate;
use crate::converge::saved_lines::Dump;
use crate::converge::state_file::{self, StateFile};
use crate::converge::{self, PATIENCE, saved_lines};
use crate::{Bind, Client, Configuration, Declared, Server, ServerId, Snapshot, patiently};

/// Held from reading the old process's state until the new one has it.
pub(crate) const LOCK: &str = "haproxy-reload";
/// HAProxy 3 changes an address a moment after it has said so.
const READ_BACK: Duration = Duration::from_secs(2);

/// Waits for a reload that a task on this machine is making. Until it ends, what is read of a process is
/// not what will stay.
pub fn outwait() {
    Lock::outwait(LOCK);
}

/// What is worth knowing, and does not stop the work.
#[derive(Debug)]
pub enum Notice {
    /// These were in service, and the configuration does not have them, or not with their address.
    Dropped(Vec<ServerId>),
    /// The new process began without the state of these, for this long at most.
    Gap(Vec<ServerId>, Duration),
    /// These slots were out or reweighed, and none has their address now.
    Unplaced(Vec<ServerId>),
    /// These keep their weight from run time, though the configuration has a new one.
    WeightKept(Vec<ServerId>),
    /// The new process loads these, which have lines and were not written for it.
    OtherStateFiles(BTreeSet<PathBuf>),
    Other(converge::Notice),
}

/// The servers that a reload adds and removes, or has.
#[derive(Default)]
pub struct Turnover {
    pub added: BTreeSet<ServerId>,
    pub removed: BTreeSet<ServerId>,
}

/// Filled in as the work goes, so that it is true after an error too.
#[derive(Default)]
pub struct Outcome {
    /// Also where that is not known.
    pub has_reloaded: bool,
    pub workers: Vec<u32>,
    pub turnover: Turnover,
    /// Those that had something from run time to keep.
    pub kept: BTreeSet<ServerId>,
    /// Those that got traffic before, or are new, and are meant to now.
    pub due: BTreeSet<ServerId>,
}

pub struct Plan {
    pub instance: Instance,
    state_file: Option<StateFile>,
    configuration: Option<Configuration>,
    declared: Declared,
}

impl Plan {
    /// Changes nothing.
    pub fn new(instance: Instance, state_file: Option<&Path>) -> Result<Self> {
        let running = instance.running.as_ref();
        let declared = running.and_then(Declared::read).unwrap_or_default();
        if let Some((running, folder)) = running.zip(declared.chroot.as_ref()) {
            ensure!(
                running.path(folder).is_none_or(|path| !path.try_exists().is_ok_and(|exists| !exists)),
                "nothing was reloaded, since the folder of `chroot {}` does not exist, and that would end HAProxy",
                folder.display()
            );
        }
        Ok(Plan {
            state_file: state_file.map(|path| StateFile::new(path, &[])).transpose()?,
            configuration: running.and_then(Configuration::read),
            declared,
            instance,
        })
    }

    /// Where the new configuration listens. `None` if it cannot be read from here.
    pub fn binds(&self) -> Option<&[Bind]> {
        self.configuration.as_ref().map(|_| &self.declared.binds[..])
    }

    /// As far as the configuration can be read.
    pub fn predict(&self, notices: &mut Vec<Notice>) -> Result<Outcome> {
        let before = snapshots(&self.instance.workers()?)?;
        let (servers, declared) = (&before[0].servers, &self.declared.servers);
        let running: HashSet<&ServerId> = servers.iter().map(Server::id).collect();
        let added = declared.iter().filter(|(id, target)| target.is_some() && !running.contains(id));
        let is_gone = |server: &&Server| self.configuration.is_some() && !declared.contains_key(server.id());
        let turnover = Turnover {
            added: added.map(|(id, _)| id.clone()).collect(),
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
        let _lock = Lock::acquire(LOCK)?;
        let old = self.instance.workers()?;
        let before = snapshots(&old)?;
        notices.extend(self.notices_of_state_file(&before[0].servers));
        let configuration = self.configuration.as_ref();
        let for_reload = |dump: &Dump, _: &[u8]| lines::for_reload(dump, configuration, &self.declared);
        let previous = self.state_file.as_ref().map(|file| file.replace(&old[0], for_reload)).transpose()?;

        let deadline = Deadline::after(patience);
        let old_pids = Vec::from_iter(before.iter().map(|snapshot| snapshot.info.pid));
        let new = self.instance.reload(&old_pids, &deadline, &mut outcome.has_reloaded)?;
        let after = snapshots(&new)?;
        outcome.workers = after.iter().map(|snapshot| snapshot.info.pid).collect();
        let pairs = before.iter().cycle().zip(&after);
        let carried =
            Vec::from_iter(pairs.map(|(was, now)| Carried::new(&was.servers, &now.servers, &self.declared)));
        for (client, carried) in new.iter().zip(&carried) {
            client.change(&carried.commands(), |_| {})?;
        }
        carried[0].describe(deadline.elapsed(), outcome, notices);
        self.instance.await_handover(&old, &old_pids)?;
        new.iter().zip(&carried).try_for_each(|(client, carried)| read_back(client, carried))?;
        if let Some((file, previous)) = self.state_file.as_ref().zip(previous) {
            file.replace(&new[0], |dump, _| {
                Ok(saved_lines::select(dump, &previous, &HashSet::new(), configuration))
            })?;
        }
        Ok(())
    }

    fn notices_of_state_file(&self, servers: &[Server]) -> Vec<Notice> {
        let keeping =
            Vec::from_iter(servers.iter().filter(|it| carry::has_something_to_keep(it)).map(Server::id));
        let (own, files) =
            (self.state_file.as_ref(), self.instance.running.as_ref().zip(self.configuration.as_ref()));
        let others =
            files.map(|(running, configuration)| state_file::others_with_lines(own, running, configuration));
        let unread =
            own.filter(|_| !keeping.is_empty()).into_iter().flat_map(|file| file.notices(files, &keeping));
        unread
            .map(Notice::Other)
            .chain(others.filter(|it| !it.is_empty()).map(Notice::OtherStateFiles))
            .collect()
    }
}

fn snapshots(clients: &[Client]) -> Result<Vec<Snapshot>> {
    clients.iter().map(|client| Ok(patiently(PATIENCE, || Snapshot::take(client))?)).collect()
}

fn read_back(client: &Client, carried: &Carried) -> Result<()> {
    let mut wrong = Vec::new();
    Deadline::after(READ_BACK).until(|| -> Result<bool> {
        if !carried.commands().is_empty() {
            wrong = carried.missed_by(&patiently(PATIENCE, || Snapshot::take(client))?.servers);
        }
        Ok(wrong.is_empty())
    })?;
    if !wrong.is_empty() {
        bail!("HAProxy has reloaded, but {}", listed(wrong, |text| text));
    }
    Ok(())
}

fn ids<'a, All: FromIterator<ServerId>>(servers: impl Iterator<Item = &'a Server>) -> All {
    servers.map(|server| server.id().clone()).collect()
}
