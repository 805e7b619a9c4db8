//! Notes: what tasks must remember about an HAProxy between runs. Each kind is a file in this user's state folder.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use sluice_sys::file::{self, Owner, state_folder};
use sluice_sys::lock::Lock;
use sluice_sys::process::Process;

use crate::lock::short_name;
use crate::reply::Info;
use crate::{Running, Session, Worker};

const VERSION: u32 = 1;
const MAX_BYTES: usize = 1 << 30;
/// The keys of a stick table may be secrets.
const FOLDER_MODE: u32 = 0o700;
/// The notes of a master that seems to have ended are kept this long. A task in a container may share the folder
/// without seeing that master.
const KEPT_AT_LEAST: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy)]
pub enum Kind {
    /// The servers that were added at run time.
    Servers,
    /// The configured servers that were deleted at run time.
    Deleted,
    /// What a reload has yet to give to the new process.
    Reload,
    /// The servers and backends that tasks have set since that reload was cut short.
    Changed,
    /// When the entries that a reload put into stick tables were to expire.
    Expiry,
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Kind::Servers => "servers",
            Kind::Deleted => "deleted",
            Kind::Reload => "reload",
            Kind::Changed => "changed",
            Kind::Expiry => "expiry",
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    note: T,
}

pub struct Notes {
    /// `None` for a user without a home.
    folder: Option<PathBuf>,
    name: String,
}

/// A note of servers that is valid for one process only.
#[derive(Serialize, Deserialize)]
pub struct OfProcess<T> {
    pid: u32,
    uptime: u64,
    pub servers: Vec<T>,
}

impl<T> OfProcess<T> {
    pub fn new(info: &Info, servers: Vec<T>) -> Self {
        OfProcess { pid: info.pid, uptime: info.uptime, servers }
    }
}

impl Notes {
    /// Notes are named after the master process, which survives even a reload that moves every socket. `place` is the
    /// worker's index among the session's clients.
    pub fn of(session: &Session, place: usize, worker: &Worker) -> Result<Self> {
        let master = worker.running.as_ref().and_then(Running::master);
        let name = match master.as_ref().and_then(name_of) {
            Some(name) => name,
            None => short_name((session.locks()?.name(), place)),
        };
        Ok(Notes { folder: state_folder().map(|folder| folder.join("haproxy")), name })
    }

    fn path(&self, kind: Kind) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{}.{}.json", self.name, kind.word())))
    }

    /// For a note that parallel tasks read and rewrite.
    pub fn lock(&self, kind: Kind) -> Result<Lock> {
        Lock::acquire(&format!("haproxy-{}-{}", kind.word(), self.name))
    }

    fn existing(&self, kind: Kind) -> Option<PathBuf> {
        self.path(kind).filter(|path| path.exists())
    }

    pub fn read<T: DeserializeOwned>(&self, kind: Kind) -> Result<Option<T>> {
        let Some(path) = self.existing(kind) else { return Ok(None) };
        let read = || {
            let Some(text) = file::read(&path, MAX_BYTES)? else { return Ok(None) };
            let Versioned::<IgnoredAny> { version, .. } = serde_json::from_slice(&text)?;
            ensure!(version == VERSION, "it has version {version}, and this release knows {VERSION}");
            Ok(Some(serde_json::from_slice::<Versioned<T>>(&text)?.note))
        };
        read().with_context(|| format!("cannot read {}; to do without it, delete it", path.display()))
    }

    /// Empty if the note is of another process.
    pub fn servers_of<T: DeserializeOwned>(&self, kind: Kind, info: &Info) -> Result<Vec<T>> {
        let noted =
            self.read::<OfProcess<T>>(kind)?.filter(|it| it.pid == info.pid && it.uptime <= info.uptime);
        Ok(noted.map(|it| it.servers).unwrap_or_default())
    }

    pub fn write(&self, kind: Kind, note: &impl Serialize) -> Result<()> {
        let (folder, path) = self
            .folder
            .as_ref()
            .zip(self.path(kind))
            .context("this user has no home for notes. Use become")?;
        let write = || {
            folder.parent().map_or(Ok(()), fs::create_dir_all)?;
            DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(folder)?;
            remove_those_of_ended_masters(folder);
            file::replace(&path, &serde_json::to_vec(&Versioned { version: VERSION, note })?, Owner::Writer)
        };
        write().with_context(|| format!("cannot write {}. Use become", path.display()))
    }

    pub fn remove(&self, kind: Kind) -> Result<()> {
        self.existing(kind).map_or(Ok(()), |path| file::remove(&path))
    }

    /// Keeps the rerun of a killed reload from undoing what a task has set since. Each name is a server's or a backend's.
    pub fn mark_changed(&self, names: impl Iterator<Item = String>) -> Result<()> {
        if self.existing(Kind::Reload).is_none() {
            return Ok(());
        }
        let _lock = self.lock(Kind::Changed)?;
        let mut changed: BTreeSet<String> = self.read(Kind::Changed)?.unwrap_or_default();
        changed.extend(names);
        self.write(Kind::Changed, &changed)
    }
}

fn name_of(master: &Process) -> Option<String> {
    Some(format!("{}-{}", master.pid, master.started()?))
}

fn remove_those_of_ended_masters(folder: &Path) {
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        let file_name = file.file_name().to_string_lossy().into_owned();
        let name = file_name.split('.').next().unwrap_or_default();
        let pid = name.split_once('-').and_then(|(pid, _)| pid.parse().ok());
        let age = file.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(KEPT_AT_LEAST)
            && pid.is_some_and(|pid| Process::read(pid).as_ref().and_then(name_of).as_deref() != Some(name))
        {
            let _ = fs::remove_file(file.path());
        }
    }
}
