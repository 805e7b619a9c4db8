//! What a rollout keeps on a balancer: the servers that it took out, how it found them, and who holds them.
//!
//! A server that is out and not in the record was disabled by an operator.

mod entry;
pub mod neighbours;

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sluice_sys::file;
use sluice_sys::lock::{FileLock, Lock};

pub use self::entry::{Arrivals, Entry, Hold, Key, Owner, Phase, Setting};

/// Version 2 only adds to the entries of version 1.
const VERSION: u64 = 2;
/// Some 25,000 servers that are out at once.
pub const MAX_BYTES: usize = 16 << 20;
const FILE: &str = "rolling.json";

#[derive(Serialize, Deserialize)]
struct Content<Servers> {
    version: u64,
    servers: Servers,
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than {MAX_BYTES} bytes");
    // An editor may have added a byte order mark.
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    let Header { version } = serde_json::from_slice(bytes)?;
    ensure!(
        (1..=VERSION).contains(&version),
        "it has version {version}, and this sluice.lb reads up to version {VERSION}"
    );
    Ok(serde_json::from_slice::<Content<_>>(bytes)?.servers)
}

pub fn render(entries: &[Entry]) -> Vec<u8> {
    let content = Content { version: VERSION, servers: entries };
    let mut bytes = serde_json::to_vec_pretty(&content).expect("entries have only string keys");
    bytes.push(b'\n');
    bytes
}

/// On one line, for [`parse`] to read again.
pub fn render_briefly(entries: &[Entry]) -> String {
    serde_json::to_string(&Content { version: VERSION, servers: entries })
        .expect("entries have only string keys")
}

/// The record cannot be written in this folder.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the rollout's record in {}: {cause:#}", folder.display())]
pub struct Unwritable {
    folder: PathBuf,
    cause: anyhow::Error,
}

/// The record, for this process alone until it is dropped.
pub struct Record {
    folder: PathBuf,
    pub entries: Vec<Entry>,
    /// On the folder, since the file is replaced and removed. `None` while there is no folder.
    lock: Option<FileLock>,
    /// For a user's own folder: two users must not both find a server free.
    _among_users: Option<Lock>,
}

impl Record {
    /// Makes nothing, so that a step which only reads leaves no trace.
    pub fn open(folder: &Path) -> Result<Self> {
        let lock = FileLock::acquire(folder)?;
        let is_shared = lock.is_some() && neighbours::is_users_own(folder);
        let _among_users = is_shared.then(|| Lock::acquire("rollout-records")).transpose()?;
        let entries = if lock.is_some() { Self::peek(folder)? } else { Vec::new() };
        Ok(Record { folder: folder.into(), entries, lock, _among_users })
    }

    /// The entries, without the lock. The file is only ever replaced whole.
    pub fn peek(folder: &Path) -> Result<Vec<Entry>> {
        let path = folder.join(FILE);
        file::read(&path, MAX_BYTES).and_then(|bytes| bytes.as_deref().map_or(Ok(Vec::new()), parse)).with_context(|| {
            format!(
                "cannot read the rollout's record {} (if it is beyond repair, delete it, and enable by hand the \
                 servers that a rollout left out)",
                path.display()
            )
        })
    }

    /// Opens it, making its folder if need be.
    pub fn create(folder: &Path) -> Result<Self> {
        let made = fs::DirBuilder::new().recursive(true).mode(0o755).create(folder);
        made.map_err(|cause| Unwritable { folder: folder.into(), cause: cause.into() })?;
        Self::open(folder)
    }

    /// False if there was no folder to lock. It cannot be written then, and may be out of date by now.
    pub fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    /// Replaces the entries, durably and all at once. No entries, no file.
    pub fn replace(&mut self, entries: Vec<Entry>) -> Result<()> {
        if entries != self.entries {
            self.write(&entries).map_err(|cause| Unwritable { folder: self.folder.clone(), cause })?;
            self.entries = entries;
        }
        Ok(())
    }

    fn write(&self, entries: &[Entry]) -> Result<()> {
        ensure!(self.is_locked(), "the folder is gone");
        let (path, bytes) = (self.folder.join(FILE), render(entries));
        ensure!(bytes.len() <= MAX_BYTES, "it would be larger than {MAX_BYTES} bytes");
        let content = (!entries.is_empty()).then_some(&bytes[..]);
        neighbours::publish(&self.folder, content)?;
        match content {
            Some(bytes) => file::replace(&path, bytes, file::Owner::Writer),
            None => file::remove(&path),
        }
    }
}

#[cfg(test)]
mod tests;
