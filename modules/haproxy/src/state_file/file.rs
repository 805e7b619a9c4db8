//! Writing the file, and telling whether a reload would read it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sluice_sys::file::{self, Owner};
use sluice_sys::lock::Lock;

use super::lines::Dump;
use crate::config::{StateSource, Unknown};
use crate::lock::short_name;
use crate::runtime::PATIENCE;
use crate::{Cause, Client, Command, Name, Refusal, Server, ServerId, Snapshot, Worker, patiently, reply};

const MAX_BYTES: usize = 128 << 20;
/// With `local` files, each backend has a reason of its own.
const MAX_NOTICES: usize = 8;

/// What the next reload would not take from the file.
#[derive(Debug)]
pub enum Unloaded {
    Backends {
        file: PathBuf,
        backends: Vec<Name>,
        why: NotLoaded,
    },
    /// These slots would get their state from the file, and their address from DNS alone.
    Addresses(Vec<ServerId>),
}

#[derive(Debug, PartialEq)]
pub enum NotLoaded {
    /// There is no `load-server-state-from-file`.
    NoLoadLine,
    /// There is no `server-state-file`.
    NoFileLine,
    /// By HAProxy's own path.
    OtherFile(PathBuf),
    /// The configuration does not tell.
    Unsure(Unknown),
    /// The configuration cannot be read.
    Unread(Unknown),
}

pub struct StateFile {
    /// With links followed, so that a link stays one.
    path: PathBuf,
}

impl StateFile {
    pub fn new(given: &Path) -> Result<Self> {
        let path = resolve(given).with_context(|| format!("cannot use state_file {}", given.display()))?;
        Ok(StateFile { path })
    }

    pub fn require_same_servers(&self, snapshots: &[Snapshot]) -> Result<(), Refusal> {
        let ids = |snapshot| Snapshot::pools(snapshot).flatten().map(Server::id);
        let are_same = snapshots.iter().all(|snapshot| ids(snapshot).eq(ids(&snapshots[0])));
        if are_same { Ok(()) } else { Err(Refusal::SharedStateFile(self.path.clone())) }
    }

    pub fn unloaded(&self, worker: &Worker, servers: &[&ServerId]) -> Vec<Unloaded> {
        let notice = |why, backends| Unloaded::Backends { file: self.path.clone(), backends, why };
        let configuration = match worker.next_configuration() {
            Ok(configuration) => configuration,
            Err(why) => return vec![notice(NotLoaded::Unread(why), Vec::new())],
        };
        let mut reasons: Vec<(NotLoaded, Vec<_>)> = Vec::new();
        for backend in servers.iter().map(|id| &id.backend).collect::<BTreeSet<_>>() {
            let why = match configuration.state_source(backend.as_str()) {
                Ok(Some(StateSource::Nowhere)) => NotLoaded::NoLoadLine,
                Ok(Some(StateSource::Unnamed)) => NotLoaded::NoFileLine,
                Ok(Some(StateSource::File(path)))
                    if worker.path(&path).is_some_and(|it| !self.is_at(&it)) =>
                {
                    NotLoaded::OtherFile(path)
                }
                Ok(_) => continue,
                Err(why) => NotLoaded::Unsure(why),
            };
            match reasons.iter_mut().find(|(known, _)| *known == why) {
                Some((_, backends)) => backends.push(backend.clone()),
                None => reasons.push((why, vec![backend.clone()])),
            }
        }
        let is_loose = |id: &&ServerId| {
            configuration
                .server(id)
                .ok()
                .flatten()
                .is_some_and(|line| line.is_dns_slot() && line.ignores_saved_address())
        };
        let loose = Vec::from_iter(servers.iter().copied().filter(is_loose).cloned());
        let reasons = reasons.into_iter().take(MAX_NOTICES).map(|(why, backends)| notice(why, backends));
        reasons.chain((!loose.is_empty()).then_some(Unloaded::Addresses(loose))).collect()
    }

    fn is_at(&self, path: &Path) -> bool {
        let own = place(&self.path);
        place(path) == own || resolve(path).is_ok_and(|path| place(&path) == own)
    }

    /// Writes what `lines` makes of the process's dump and of the file so far. Gives the latter.
    pub fn replace(
        &self,
        client: &Client,
        lines: impl Fn(&Dump, &[u8]) -> reply::Result<String>,
    ) -> Result<Vec<u8>> {
        // Otherwise a parallel task could put its older dump over ours.
        let _lock = Lock::acquire(&format!("haproxy-state-file-{}", short_name(place(&self.path))))?;
        let previous = file::read(&self.path, MAX_BYTES).ok().flatten().unwrap_or_default();
        let unreadable = |reason| client.unreadable(reason);
        let lines = patiently(PATIENCE, || {
            let replies = client.exchange(&["show servers state", "show info"].map(Command::new))?;
            if reply::info(&replies[1]).map_err(unreadable)?.stopping {
                return Err(client.fault(Cause::Stopping));
            }
            let mut dump = Dump::parse(&replies[0]).map_err(unreadable)?;
            if dump.needs_tracks() {
                let rows = client.query(Command::new("show stat -1 4 -1"), reply::stat)?;
                dump.tracks.extend(rows.into_iter().filter_map(|row| Some((row.id, row.tracks?))));
            }
            lines(&dump, &previous).map_err(unreadable)
        })?;
        file::replace(&self.path, lines.as_bytes(), Owner::Kept).with_context(|| {
            format!("cannot write state_file {}, so a reload would lose the state", self.path.display())
        })?;
        Ok(previous)
    }
}

/// The files other than `own` that a reload would take servers' lines from.
pub fn others_with_lines(own: Option<&StateFile>, worker: &Worker) -> BTreeSet<PathBuf> {
    let mut files = worker.next_configuration().map(|it| it.state_files()).unwrap_or_default();
    files.retain(|name| {
        let path = worker.path(name).filter(|path| own.is_none_or(|own| !own.is_at(path)));
        let text = path.and_then(|path| file::read(&path, MAX_BYTES).ok().flatten());
        text.is_some_and(|text| reply::state(&text).is_ok_and(|lines| !lines.is_empty()))
    });
    files
}

/// A file by its folder and name, since each save makes a new one. A container may have the folder at another path.
fn place(path: &Path) -> Option<(u64, u64, OsString)> {
    let folder = fs::metadata(path.parent()?).ok()?;
    Some((folder.dev(), folder.ino(), path.file_name()?.to_owned()))
}

fn resolve(given: &Path) -> Result<PathBuf> {
    if let Ok(path) = given.canonicalize() {
        ensure!(path.is_file(), "it is not a regular file");
        return Ok(path);
    }
    let given = std::path::absolute(given)?;
    let given = fs::read_link(&given).map(|link| given.with_file_name(link)).unwrap_or(given);
    let (folder, name) = given.parent().zip(given.file_name()).context("it names no file")?;
    Ok(folder.canonicalize().context("its folder cannot be found")?.join(name))
}
