//! Lets people who log in as different users see which servers the others have out.
//!
//! Each has a record of their own, and leaves a copy where all can read it. Anybody could forge such a copy, so it
//! is only ever a reason to refuse a step.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use sluice_sys::file;

use super::Entry;

const COPIES: &str = "/var/tmp";
const PREFIX: &str = "sluice.lb-rolling-";
/// Root's record is readable by all, and so needs no copy.
const ROOTS: &str = "/var/lib/sluice.lb/rolling.json";
const MAX_USERS: usize = 100;

/// False for a `record_dir`, which people share by naming it.
pub fn is_users_own(folder: &Path) -> bool {
    file::state_folder().is_some_and(|own| own == folder)
}

fn own_copy() -> PathBuf {
    match geteuid() {
        user if user.is_root() => ROOTS.into(),
        user => Path::new(COPIES).join(format!("{PREFIX}{user}.json")),
    }
}

/// `content` is `None` for a record without entries.
pub(super) fn publish(folder: &Path, content: Option<&[u8]>) -> Result<()> {
    if geteuid().is_root() || !is_users_own(folder) {
        return Ok(());
    }
    let path = own_copy();
    let write = |bytes| {
        file::replace(&path, bytes, file::Owner::Writer)?;
        Ok(fs::set_permissions(&path, Permissions::from_mode(0o644))?)
    };
    (content.map_or_else(|| file::remove(&path), write))
        .with_context(|| format!("cannot tell other users of it in {}", path.display()))
}

/// The other users' files, each with its content. Nothing for a record that people share.
pub fn read(
    folder: &Path,
    parse: fn(&[u8]) -> Result<Vec<Entry>>,
    max_bytes: usize,
) -> Vec<(PathBuf, Vec<Entry>)> {
    if !is_users_own(folder) {
        return Vec::new();
    }
    let files = fs::read_dir(COPIES).into_iter().flatten().flatten();
    let copies =
        files.filter(|file| file.file_name().to_string_lossy().starts_with(PREFIX)).map(|file| file.path());
    let others = copies.take(MAX_USERS).chain([ROOTS.into()]).filter(|path| *path != own_copy());
    others
        .filter_map(|path| Some((path.clone(), parse(&file::read(&path, max_bytes).ok()??).ok()?)))
        .collect()
}
