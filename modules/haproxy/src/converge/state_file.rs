//! HAProxy's `server-state-file`, which carries the state over a reload.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sluice_sys::file::{self, Owner};
use sluice_sys::lock::Lock;

use super::instances::PATIENCE;
use super::process::Process;
use super::saved_lines::{self, Dump};
use super::{NotLoaded, Notice};
use crate::{
    Cause, Client, Command, Configuration, Refusal, Running, Server, ServerId, Snapshot, StateSource,
    patiently, reply,
};

const MAX_BYTES: usize = 128 << 20;
/// With `local` files, each backend has a reason of its own.
const MAX_NOTICES: usize = 8;

pub struct StateFile {
    /// With links followed, so that a link stays one.
    path: PathBuf,
}

impl StateFile {
    pub fn new(given: &Path, snapshots: &[Snapshot]) -> Result<Self> {
        let ids = |snapshot| Snapshot::pools(snapshot).flatten().map(Server::id);
        ensure!(
            snapshots.iter().all(|snapshot| ids(snapshot).eq(ids(&snapshots[0]))),
            Refusal::SharedStateFile(given.into())
        );
        let path = resolve(given).with_context(|| format!("cannot use state_file {}", given.display()))?;
        Ok(StateFile { path })
    }

    /// Why the next reload would not read it for these servers.
    pub fn notices(&self, files: Option<(&Running, &Configuration)>, servers: &[&ServerId]) -> Vec<Notice> {
        let notice = |why, backends| Notice::StateFileNotLoaded { file: self.path.clone(), backends, why };
        let Some((running, configuration)) = files else {
            return vec![notice(NotLoaded::CannotTell, Vec::new())];
        };
        let mut reasons: Vec<(NotLoaded, Vec<_>)> = Vec::new();
        for backend in servers.iter().map(|id| &id.backend).collect::<BTreeSet<_>>() {
            let why = match configuration.state_source(backend) {
                Some(StateSource::Nowhere) => NotLoaded::NoLoadLine,
                Some(StateSource::Unnamed) => NotLoaded::NoFileLine,
                Some(StateSource::Unsure) => NotLoaded::Conditional,
                Some(StateSource::File(path)) if running.path(&path).is_some_and(|it| !self.is_at(&it)) => {
                    NotLoaded::OtherFile(path)
                }
                _ => continue,
            };
            match reasons.iter_mut().find(|(known, _)| *known == why) {
                Some((_, backends)) => backends.push(backend.clone()),
                None => reasons.push((why, vec![backend.clone()])),
            }
        }
        let is_loose = |id: &&ServerId| {
            configuration.server(id).is_some_and(|line| line.is_dns_slot && line.ignores_saved_address)
        };
        let loose = Vec::from_iter(servers.iter().copied().filter(is_loose).cloned());
        let reasons = reasons.into_iter().take(MAX_NOTICES).map(|(why, backends)| notice(why, backends));
        reasons.chain((!loose.is_empty()).then_some(Notice::AddressNotLoaded(loose))).collect()
    }

    /// By its folder and name, since each save makes a new file. A container may have the folder at another path.
    fn is_at(&self, path: &Path) -> bool {
        let place = |path: &Path| {
            let folder = fs::metadata(path.parent()?).ok()?;
            Some((folder.dev(), folder.ino(), path.file_name()?.to_owned()))
        };
        let own = place(&self.path);
        place(path) == own || resolve(path).is_ok_and(|path| place(&path) == own)
    }

    pub(super) fn save(&self, process: &Process) -> Result<()> {
        let held = process.members.iter().filter(|(_, member)| member.held).map(|(id, _)| id).collect();
        let configuration = process.configuration().map(|(_, configuration)| configuration);
        self.replace(&process.client, |dump, previous| {
            Ok(saved_lines::select(dump, previous, &held, configuration))
        })
        .map(drop)
    }

    /// Writes what `lines` makes of the process's dump and of the file so far. Gives the latter.
    pub fn replace(
        &self,
        client: &Client,
        lines: impl Fn(&Dump, &[u8]) -> reply::Result<String>,
    ) -> Result<Vec<u8>> {
        // Otherwise a parallel task could put its older dump over ours.
        let _lock = Lock::acquire("haproxy-state-file")?;
        let previous = file::read(&self.path, MAX_BYTES).ok().flatten().unwrap_or_default();
        let unreadable = |reason| client.fault(Cause::Unreadable(reason));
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
pub fn others_with_lines(
    own: Option<&StateFile>,
    running: &Running,
    configuration: &Configuration,
) -> BTreeSet<PathBuf> {
    let mut files = configuration.state_files();
    files.retain(|name| {
        let path = running.path(name).filter(|path| own.is_none_or(|own| !own.is_at(path)));
        let text = path.and_then(|path| file::read(&path, MAX_BYTES).ok().flatten());
        text.is_some_and(|text| reply::state(&text).is_ok_and(|lines| !lines.is_empty()))
    });
    files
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
