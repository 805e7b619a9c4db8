//! Tells whether two paths lead to one file, also where one goes through a process's root.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Where to write the file that HAProxy calls `name` and sees at `view`. systemd shows it our own files, but read-only.
pub fn writable<'a>(name: &'a Path, view: &'a Path) -> &'a Path {
    if is_same_entry(&resolved(name), &resolved(view)) { name } else { view }
}

/// A path into a container has no links left, but for the kernel's own, which must not be followed.
pub fn resolved(path: &Path) -> PathBuf {
    fs::canonicalize(path).ok().filter(|_| !sluice_sys::proc::contains(path)).unwrap_or(path.into())
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|it| Some(it) == identity(other))
}

/// By folder and name, so that it works for a file that is replaced, or does not exist yet.
pub fn is_same_entry(one: &Path, other: &Path) -> bool {
    one == other
        || one.file_name() == other.file_name()
            && one.parent().zip(other.parent()).is_some_and(|(one, other)| is_same_file(one, other))
}
