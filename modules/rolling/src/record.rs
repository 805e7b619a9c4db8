//! What a rollout keeps on a balancer: the servers that it took out, and how it found them.
//!
//! A server that is out and not in the record was disabled by an operator.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};
use sluice_capacity::Lock;

const VERSION: u64 = 1;
/// Some 100,000 servers that are out at once.
pub const MAX_BYTES: usize = 16 << 20;
const FILE: &str = "rolling.json";

/// How far a server is in rotation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Setting {
    Ready,
    Drain,
    Maint,
    Weight(u32),
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Setting::Ready => f.write_str("ready"),
            Setting::Drain => f.write_str("drain"),
            Setting::Maint => f.write_str("maint"),
            Setting::Weight(weight) => write!(f, "weight {weight}"),
        }
    }
}

/// One server of one pool.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    /// HAProxy's socket, or `ipvs`.
    pub balancer: String,
    pub pool: String,
    pub server: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.pool, self.server)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub key: Key,
    pub was: Setting,
    /// The taking out that made the entry, which alone may undo it.
    pub run: String,
    /// The latest taking out. When it changes, an earlier run's putting back must give up.
    pub last_run: String,
}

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
    ensure!(version == VERSION, "it has version {version}, and this sluice.lb reads only version {VERSION}");
    Ok(serde_json::from_slice::<Content<_>>(bytes)?.servers)
}

pub fn render(entries: &[Entry]) -> Vec<u8> {
    let content = Content { version: VERSION, servers: entries };
    let mut bytes = serde_json::to_vec_pretty(&content).expect("entries have only string keys");
    bytes.push(b'\n');
    bytes
}

/// The record's place, which is not in a cache or under /run: it must outlast both.
pub fn default_folder() -> Result<PathBuf> {
    if nix::unistd::geteuid().is_root() {
        return Ok("/var/lib/sluice.lb".into());
    }
    let home = env::var_os("HOME").context("HOME is not set, so set record_dir in sluice_balancers")?;
    Ok(Path::new(&home).join(".local/state/sluice.lb"))
}

/// The record, for this process alone until it is dropped.
pub struct Record {
    folder: PathBuf,
    pub entries: Vec<Entry>,
    _lock: Lock,
}

impl Record {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut hasher = DefaultHasher::new();
        folder.hash(&mut hasher);
        let lock = Lock::acquire(&format!("record/{:x}", hasher.finish()))?;
        let path = folder.join(FILE);
        let entries = read(&path).with_context(|| {
            format!(
                "cannot read the rollout's record {} (if it is beyond repair, delete it, and enable by hand the \
                 servers that a rollout left out)",
                path.display()
            )
        })?;
        Ok(Record { folder: folder.into(), entries, _lock: lock })
    }

    /// Replaces the entries, durably and all at once. No entries, no file.
    pub fn replace(&mut self, entries: Vec<Entry>) -> Result<()> {
        if entries != self.entries {
            write(&self.folder, &entries).with_context(|| {
                format!(
                    "cannot write the rollout's record in {} (make room or grant access there, or set record_dir \
                     in sluice_balancers)",
                    self.folder.display()
                )
            })?;
            self.entries = entries;
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<Vec<Entry>> {
    // Opening a pipe would block.
    let file = match File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened?,
    };
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    parse(&bytes)
}

fn write(folder: &Path, entries: &[Entry]) -> io::Result<()> {
    let (path, draft) = (folder.join(FILE), folder.join(FILE).with_extension("new"));
    if entries.is_empty() {
        fs::remove_file(path)?;
    } else {
        let bytes = render(entries);
        if bytes.len() > MAX_BYTES {
            return Err(ErrorKind::FileTooLarge.into());
        }
        fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        // Left by a run that was killed, if it is there at all.
        let _ = fs::remove_file(&draft);
        let mut file = File::options().write(true).create_new(true).mode(0o644).open(&draft)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
    }
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests;
