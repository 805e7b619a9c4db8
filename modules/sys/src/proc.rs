//! Where things are in /proc, and what it tells of the kernel. No other crate names a path in it.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const ROOT: &str = "/proc";

/// Whether the path leads through /proc, as one from [`Process::locate`](crate::process::Process::locate) does.
pub fn contains(path: &Path) -> bool {
    path.starts_with(ROOT)
}

/// A setting of the kernel, by the name that `sysctl` gives it.
pub fn setting(name: &str) -> Option<String> {
    let text = fs::read_to_string(format!("{ROOT}/sys/{}", name.replace('.', "/"))).ok()?;
    Some(text.trim().into())
}

/// Changes a setting of the kernel, until the next boot.
pub fn set(name: &str, value: &str) -> io::Result<()> {
    fs::write(format!("{ROOT}/sys/{}", name.replace('.', "/")), value)
}

/// The names of the loaded modules. `None` if the kernel is built without modules.
pub fn modules() -> Option<Vec<String>> {
    Some(procfs::modules().ok()?.into_keys().collect())
}

/// A table of our network namespace that `procfs` has no parser for, such as `ip_vs`.
/// It exists only while its module is loaded, and reading it never loads that.
pub struct NetTable(pub &'static str);

impl NetTable {
    pub fn path(&self) -> PathBuf {
        Path::new(ROOT).join("net").join(self.0)
    }

    pub fn exists(&self) -> bool {
        self.path().exists()
    }

    /// For a table that is too long to keep in memory.
    pub fn open(&self) -> io::Result<File> {
        File::open(self.path())
    }

    pub fn read(&self, max_bytes: usize) -> Result<Option<String>> {
        let path = self.path();
        let bytes = crate::file::read(&path, max_bytes).with_context(|| path.display().to_string())?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into()))
    }
}

/// `process` is an id, or `self`.
pub(crate) fn of_process(process: impl Display, file: &str) -> PathBuf {
    format!("{ROOT}/{process}/{file}").into()
}

/// `procfs` would open each process's folder as well, and most are of no interest.
pub(crate) fn pids() -> io::Result<impl Iterator<Item = u32>> {
    Ok(fs::read_dir(ROOT)?.flatten().filter_map(|folder| folder.file_name().to_str()?.parse().ok()))
}
