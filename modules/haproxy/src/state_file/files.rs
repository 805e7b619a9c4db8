//! Which state files a task keeps up to date, and writing them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use sluice_sys::file::{self, Owner};
use sluice_sys::lock::Lock;

use super::lines::Dump;
use crate::config::Unknown;
use crate::lock::short_name;
use crate::process::paths::{is_same_entry, resolved, writable};
use crate::reply::{self, State};
use crate::runtime::PATIENCE;
use crate::{Cause, Client, Command, Refusal, Worker, patiently};

const MAX_BYTES: usize = 128 << 20;

/// The option `state_file`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "String")]
pub enum StateFile {
    /// Those that the configuration names.
    #[default]
    Configured,
    /// Those, and this one on the task's host, which may be another path to one of them.
    Given(PathBuf),
    None,
}

impl From<String> for StateFile {
    fn from(text: String) -> Self {
        match text.to_ascii_lowercase().as_str() {
            "false" | "no" | "off" | "0" => StateFile::None,
            "" | "true" | "yes" | "on" | "1" => StateFile::Configured,
            _ => StateFile::Given(text.into()),
        }
    }
}

/// The files of one process.
#[derive(Default)]
pub struct StateFiles {
    /// With links followed, so that a link stays one.
    paths: Vec<PathBuf>,
    /// The index of the file that each backend loads.
    places: HashMap<String, usize>,
    /// The index of the file that the user has named. It gets the lines of every backend.
    given: Option<usize>,
}

impl StateFiles {
    pub fn find(choice: &StateFile, worker: &Worker) -> Result<Self> {
        if let (StateFile::Configured, Err(Unknown::Forbidden(file))) = (choice, worker.next_configuration())
        {
            bail!(Refusal::ForbiddenConfiguration(file));
        }
        let mut files = StateFiles::default();
        let named = worker.next_configuration().ok().filter(|_| *choice != StateFile::None);
        let named = named.map(|configuration| configuration.state_files()).unwrap_or_default();
        let views = named.iter().map(|(name, backends)| (name, worker.path(name), backends));
        let views = Vec::from_iter(views);
        // For HAProxy in a container, the path in its configuration is not the one on this host.
        if let StateFile::Given(path) = choice
            && !views.iter().any(|(name, view, _)| {
                *name == path && view.as_ref().is_some_and(|view| writable(name, view) != *name)
            })
        {
            files.paths.push(resolve(path).map_err(unwritable(path))?);
            files.given = Some(0);
        }
        for (name, view, backends) in views {
            let is_given =
                |view: &PathBuf| files.given.is_some() && is_same_entry(&files.paths[0], &resolved(view));
            // Without the right to look into a container, the given file stands for the one that it loads.
            let place = if view.as_ref().map_or(files.given.is_some(), is_given) {
                0
            } else {
                let view = view.context("this user cannot tell where it is").map_err(unwritable(name))?;
                files.paths.push(resolve(writable(name, &view)).map_err(unwritable(name))?);
                files.paths.len() - 1
            };
            files.places.extend(backends.iter().map(|backend| (backend.to_string(), place)));
        }
        Ok(files)
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    pub fn shared_with(&self, other: &StateFiles) -> Option<&PathBuf> {
        self.paths.iter().find(|path| other.paths.iter().any(|theirs| is_same_entry(path, theirs)))
    }

    /// For the files of these backends. It changes nothing.
    pub fn require_writable<'a>(&self, backends: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let places =
            backends.into_iter().flat_map(|it| self.places.get(it).copied().into_iter().chain(self.given));
        for place in HashSet::<usize>::from_iter(places) {
            let path = &self.paths[place];
            self.read(place).and_then(|_| file::require_replaceable(path)).map_err(unwritable(path))?;
        }
        Ok(())
    }

    /// Writes what `lines` makes of the process's dump and of the files' lines so far, and gives the latter.
    pub fn save(
        &self,
        client: &Client,
        lines: impl Fn(&Dump, &[State]) -> reply::Result<String>,
    ) -> Result<Vec<State>> {
        let Some(first) = self.paths.first() else { return Ok(Vec::new()) };
        // Otherwise a parallel task could put its older dump over ours.
        let folder =
            first.parent().and_then(|folder| fs::metadata(folder).ok()).map(|it| (it.dev(), it.ino()));
        let _lock =
            Lock::acquire(&format!("haproxy-state-file-{}", short_name((folder, first.file_name()))))?;
        let old =
            self.paths.iter().enumerate().map(|(place, path)| self.read(place).map_err(unwritable(path)));
        let old = old.collect::<Result<Vec<_>, _>>()?;
        let previous = Vec::from_iter(
            old.iter().flat_map(|text| reply::state(text.trim_ascii_end()).unwrap_or_default()),
        );
        let all =
            patiently(PATIENCE, || lines(&dump(client)?, &previous).map_err(|why| client.unreadable(why)))?;

        let mut rows = all.split_inclusive('\n');
        let header = String::from_iter(rows.by_ref().take(2));
        let mut texts = vec![header.clone(); self.paths.len()];
        for row in rows {
            let own = row.split(' ').nth(1).and_then(|backend| self.places.get(backend)).copied();
            own.filter(|own| Some(*own) != self.given)
                .into_iter()
                .chain(self.given)
                .for_each(|it| texts[it] += row);
        }

        for (place, (path, text)) in self.paths.iter().zip(texts).enumerate() {
            let is_same = old[place] == text.as_bytes() || (old[place].is_empty() && text == header);
            if !is_same || Some(place) == self.given {
                file::replace(path, text.as_bytes(), Owner::Kept).map_err(unwritable(path))?;
            }
        }
        Ok(previous)
    }

    /// A file that only the configuration names is not overwritten if it is something else.
    fn read(&self, place: usize) -> Result<Vec<u8>> {
        let text = file::read(&self.paths[place], MAX_BYTES).ok().flatten().unwrap_or_default();
        let mut lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        let version = lines.find(|line| !line.is_empty() && !line.starts_with(b"#"));
        ensure!(
            Some(place) == self.given || version.is_none_or(|it| it == b"1"),
            "it contains something other than servers' state"
        );
        Ok(text)
    }
}

fn unwritable(path: &Path) -> impl FnOnce(anyhow::Error) -> Refusal {
    move |cause| Refusal::StateFile { path: path.into(), cause }
}

fn dump(client: &Client) -> Result<Dump, crate::Fault> {
    let unreadable = |reason| client.unreadable(reason);
    let replies = client.exchange(&["show servers state", "show info"].map(Command::new))?;
    if reply::info(&replies[1]).map_err(unreadable)?.stopping {
        return Err(client.fault(Cause::Stopping));
    }
    let mut dump = Dump::parse(&replies[0]).map_err(unreadable)?;
    if dump.needs_tracks() {
        let rows = client.query(Command::new("show stat -1 4 -1"), reply::stat)?;
        dump.tracks.extend(rows.into_iter().filter_map(|row| Some((row.id, row.tracks?))));
    }
    Ok(dump)
}

fn resolve(given: &Path) -> Result<PathBuf> {
    if given.exists() {
        ensure!(given.is_file(), "it is not a regular file");
        return Ok(resolved(given));
    }
    let given = std::path::absolute(given)?;
    let given = fs::read_link(&given).map(|link| given.with_file_name(link)).unwrap_or(given);
    let (folder, name) = given.parent().zip(given.file_name()).context("it names no file")?;
    ensure!(folder.is_dir(), "its folder cannot be found");
    Ok(resolved(folder).join(name))
}
