//! What a rollout keeps on a balancer: the servers that it took out, how it found them, and who owns them.
//!
//! A server that is out and not in the record was disabled by an operator.

mod entry;
pub mod neighbours;
pub mod unfinished;

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sluice_sys::file;
use sluice_sys::lock::{FileLock, Lock};

pub use self::entry::{Arrivals, Cordon, Entry, Key, Owner, Ownership, Phase, Setting};

/// Each version only adds keys. An older release must refuse this one, or it would ignore a cordon.
const VERSION: u64 = 3;
/// Some 25,000 servers that are out at once.
pub const MAX_BYTES: usize = 16 << 20;
const FILE: &str = "rolling.json";

#[derive(Default, Serialize, Deserialize)]
struct Content<Servers> {
    version: u64,
    servers: Servers,
    #[serde(default, skip_serializing_if = "unfinished::Hosts::is_empty")]
    hosts: unfinished::Hosts,
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>> {
    Ok(parse_whole(bytes)?.servers)
}

fn parse_whole(bytes: &[u8]) -> Result<Content<Vec<Entry>>> {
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
    Ok(serde_json::from_slice(bytes)?)
}

pub fn render(entries: &[Entry]) -> Vec<u8> {
    render_whole(entries, unfinished::Hosts::new())
}

fn render_whole(entries: &[Entry], hosts: unfinished::Hosts) -> Vec<u8> {
    let content = Content { version: VERSION, servers: entries, hosts };
    let mut bytes = serde_json::to_vec_pretty(&content).expect("entries have only string keys");
    bytes.push(b'\n');
    bytes
}

/// On one line, for [`parse`] to read again.
pub fn render_briefly(entries: &[Entry]) -> String {
    serde_json::to_string(&Content { version: VERSION, servers: entries, ..Content::default() })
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
    pub hosts: unfinished::Hosts,
    /// On the folder, since the file is replaced and removed. `None` while there is no folder.
    lock: Option<FileLock>,
    /// Serialises users who each have their own record, so that two cannot both find a server free.
    _among_users: Option<Lock>,
}

impl Record {
    /// Makes nothing, so that a step which only reads leaves no trace.
    pub fn open(folder: &Path) -> Result<Self> {
        let lock = FileLock::acquire(folder)?;
        let is_shared = lock.is_some() && neighbours::is_users_own(folder);
        let _among_users = is_shared.then(|| Lock::acquire("rollout-records")).transpose()?;
        let Content { servers, hosts, .. } =
            if lock.is_some() { Self::read(folder)? } else { Content::default() };
        Ok(Record { folder: folder.into(), entries: servers, hosts, lock, _among_users })
    }

    /// The entries, without the lock. The file is only ever replaced whole.
    pub fn peek(folder: &Path) -> Result<Vec<Entry>> {
        Ok(Self::read(folder)?.servers)
    }

    fn read(folder: &Path) -> Result<Content<Vec<Entry>>> {
        let path = folder.join(FILE);
        file::read(&path, MAX_BYTES).and_then(|bytes| bytes.as_deref().map_or(Ok(Content::default()), parse_whole)).with_context(|| {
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

    pub fn replace(&mut self, entries: Vec<Entry>) -> Result<()> {
        self.replace_whole(entries, self.hosts.clone())
    }

    /// Durably, and all at once. An empty record has no file.
    pub fn replace_whole(&mut self, entries: Vec<Entry>, hosts: unfinished::Hosts) -> Result<()> {
        if entries != self.entries || hosts != self.hosts {
            self.write(&entries, &hosts)
                .map_err(|cause| Unwritable { folder: self.folder.clone(), cause })?;
            (self.entries, self.hosts) = (entries, hosts);
        }
        Ok(())
    }

    fn write(&self, entries: &[Entry], hosts: &unfinished::Hosts) -> Result<()> {
        ensure!(self.is_locked(), "the folder is gone");
        let (path, bytes) = (self.folder.join(FILE), render_whole(entries, hosts.clone()));
        ensure!(bytes.len() <= MAX_BYTES, "it would be larger than {MAX_BYTES} bytes");
        neighbours::publish(&self.folder, (!entries.is_empty()).then_some(&bytes[..]))?;
        if entries.is_empty() && hosts.is_empty() {
            return file::remove(&path);
        }
        file::replace(&path, &bytes, file::Owner::Writer)
    }
}

#[cfg(test)]
mod tests;
