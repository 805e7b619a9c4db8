//! HAProxy's `server-state-file`, which carries the state over a reload.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sluice_sys::file::{self, Owner};
use sluice_sys::lock::Lock;

use super::instances::PATIENCE;
use crate::{Cause, Client, Command, Fault, Refusal, Server, Snapshot, patiently, reply};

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

    pub fn save(&self, client: &Client) -> Result<()> {
        // Otherwise a parallel task could put its older dump over ours.
        let _lock = Lock::acquire("haproxy-state-file")?;
        let dump = patiently(PATIENCE, || dump(client))?;
        file::replace(&self.path, &dump, Owner::Kept).with_context(|| {
            format!("cannot write state_file {}, so a reload would lose the state", self.path.display())
        })
    }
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

fn dump(client: &Client) -> Result<Vec<u8>, Fault> {
    let mut replies = client.exchange(&["show servers state", "show info"].map(Command::new))?;
    let info = reply::state(&replies[0]).and(reply::info(&replies[1]));
    if info.map_err(|reason| client.fault(Cause::Unreadable(reason)))?.stopping {
        return Err(client.fault(Cause::Stopping));
    }
    Ok(replies.swap_remove(0))
}
