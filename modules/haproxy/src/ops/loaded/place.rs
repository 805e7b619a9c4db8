//! Where on this host a file of HAProxy's is, and reading and writing it there.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sluice_sys::file;

use super::Obstacle;
use crate::process::paths::{is_same_entry, is_same_file, resolved, writable};

const MAX_BYTES: usize = 64 << 20;

/// A file, by the name that HAProxy knows it by.
#[derive(Clone, Default)]
pub struct Target {
    pub name: String,
    /// Where it is on this host, if that has to be said.
    pub host_path: Option<PathBuf>,
    /// False leaves all files alone.
    pub persist: bool,
    /// Where HAProxy cannot take the change now, only the files get it.
    pub allow_unloaded: bool,
}

impl Target {
    /// Turns a failure to plan for the processes into `None` where writing only the files is acceptable: with
    /// `allow_unloaded`, or if the configuration on disk names a file that is not loaded yet.
    pub fn unless_files_suffice<T>(
        &self,
        outcome: Result<T>,
        is_configured: impl Fn() -> bool,
    ) -> Result<Option<T>> {
        match outcome.as_ref().err().filter(|_| self.persist).and_then(|error| error.downcast_ref()) {
            Some(Obstacle::NotLoaded { .. }) if self.allow_unloaded || is_configured() => Ok(None),
            Some(Obstacle::NeedsReload(_)) if self.allow_unloaded => Ok(None),
            _ => outcome.map(Some),
        }
    }
}

/// Whose owner and mode a file gets.
#[derive(Clone)]
pub enum Model {
    /// Its own. A new one is the writer's, and readable by all.
    Kept,
    /// Its own. A new one is the writer's alone.
    Private,
    Like(PathBuf),
}

#[derive(Clone)]
pub struct Place {
    /// Without links, so that writing keeps them.
    pub path: PathBuf,
    /// The name that leads there, which may be a link.
    pub entry: PathBuf,
    /// A container has this very file mounted, and would not see a new one under its name.
    is_mounted_alone: bool,
}

impl Place {
    /// `view` leads to the file as HAProxy sees it, where that is known. `given` is the option `host_path`.
    pub(super) fn find(name: &str, given: Option<&Path>, view: Option<PathBuf>) -> Result<Self> {
        let entry = match (given, &view) {
            (Some(given), _) => given,
            (None, Some(view)) => writable(name.as_ref(), view),
            (None, None) => bail!(Obstacle::NoPlace(name.into())),
        };
        let (path, entry) = (resolved(entry), entry.to_owned());
        let view = view.map(|view| resolved(&view));
        let other =
            view.filter(|view| view.parent().is_some_and(Path::exists) && !is_same_entry(&path, view));
        if let Some(view) = &other {
            ensure!(
                is_same_file(&path, view),
                "{} is not the file that HAProxy sees as {name}",
                path.display()
            );
        }
        Ok(Place { is_mounted_alone: other.is_some() || file::is_mount_point(&path), path, entry })
    }

    pub fn is_at(&self, other: &Place) -> bool {
        is_same_entry(&self.path, &other.path) || is_same_file(&self.path, &other.path)
    }

    /// Whether replacing `other` changes this file too. False for a hard link, which keeps the old content.
    pub fn changes_with(&self, other: &Place) -> bool {
        is_same_entry(&self.path, &other.path)
    }

    /// Whether it would be gone after `other` is removed.
    pub fn goes_with(&self, other: &Place) -> bool {
        is_same_entry(&self.entry, &other.entry) || !other.is_link() && self.changes_with(other)
    }

    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        file::read(&self.path, MAX_BYTES).with_context(|| format!("cannot read {}", self.path.display()))
    }

    pub fn read_existing(&self) -> Result<Vec<u8>> {
        self.read()?.ok_or_else(|| Obstacle::NoFile(self.path.clone()).into())
    }

    pub fn require_replaceable(&self) -> Result<()> {
        ensure!(
            !self.is_mounted_alone,
            "{} is mounted into HAProxy's container as a single file, which cannot be replaced at once. Mount its \
             folder instead",
            self.path.display()
        );
        Ok(())
    }

    pub fn write(&self, content: &[u8], model: &Model) -> Result<()> {
        let failure = || format!("cannot write {}", self.path.display());
        ensure!(content.len() <= MAX_BYTES, "{}: it would be larger than {MAX_BYTES} bytes", failure());
        match model {
            Model::Like(other) => file::replace_like(&self.path, content, other),
            Model::Private if !self.path.exists() => file::create_private(&self.path, content),
            Model::Kept | Model::Private => file::replace(&self.path, content, file::Owner::Kept),
        }
        .with_context(failure)
    }

    /// Whether only its owner and its group may read it.
    pub fn is_private(&self) -> bool {
        self.path.metadata().is_ok_and(|file| file.mode() & 0o004 == 0)
    }

    pub fn is_link(&self) -> bool {
        self.entry.is_symlink()
    }

    /// Of a link, only the link goes.
    pub fn remove(&self) -> Result<()> {
        file::remove(&self.entry).with_context(|| format!("cannot remove {}", self.entry.display()))
    }
}
