//! HAProxy's `server-state-file`, which carries the state over a reload.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sluice_capacity::Lock;

use super::fleet::PATIENCE;
use crate::{Cause, Client, Fault, Server, Snapshot, patiently, reply};

/// HAProxy may run as another user, and the file holds no secret.
const NEW_FILE_MODE: u32 = 0o644;

pub struct StateFile {
    /// With links followed, so that a link stays one.
    path: PathBuf,
}

impl StateFile {
    pub fn new(given: &Path, snapshots: &[Snapshot]) -> Result<Self> {
        let ids = |snapshot| Snapshot::pools(snapshot).flatten().map(Server::id);
        ensure!(
            snapshots.iter().all(|snapshot| ids(snapshot).eq(ids(&snapshots[0]))),
            "one state_file cannot serve HAProxy instances with different servers. Use one task for each"
        );
        let path = resolve(given).with_context(|| format!("cannot use state_file {}", given.display()))?;
        Ok(StateFile { path })
    }

    pub fn save(&self, client: &Client) -> Result<()> {
        // Otherwise a parallel task could put its older dump over ours.
        let _lock = Lock::acquire("haproxy-state-file")?;
        let dump = patiently(PATIENCE, || dump(client))?;
        self.replace(&dump).with_context(|| {
            format!("cannot write state_file {}, so a reload would lose the state", self.path.display())
        })
    }

    fn replace(&self, dump: &[u8]) -> Result<()> {
        let folder = self.path.parent().context("it has no folder")?;
        let mut new = tempfile::Builder::new().prefix(".sluice-state-").tempfile_in(folder)?;
        new.as_file_mut().write_all(dump)?;
        let mode = match fs::metadata(&self.path) {
            Ok(old) => {
                fchown(new.as_file(), Some(old.uid()), Some(old.gid())).context("cannot keep its owner")?;
                old.mode()
            }
            Err(error) if error.kind() == ErrorKind::NotFound => NEW_FILE_MODE,
            Err(error) => return Err(error.into()),
        };
        new.as_file().set_permissions(Permissions::from_mode(mode))?;
        new.as_file().sync_all()?;
        new.persist(&self.path).map_err(|failure| failure.error)?;
        Ok(())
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
    let mut replies = client.exchange(&["show servers state", "show info"])?;
    let info = reply::state(&replies[0]).and(reply::info(&replies[1]));
    if info.map_err(|reason| client.fault(Cause::Unreadable(reason)))?.stopping {
        return Err(client.fault(Cause::Stopping));
    }
    Ok(replies.swap_remove(0))
}
