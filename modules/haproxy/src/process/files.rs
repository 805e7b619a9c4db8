//! Reads the configuration files that a process was started with.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use nix::unistd::gethostname;
use sluice_sys::file;

use super::Running;
use crate::config::{Configuration, File, Known, Start, Unknown};

const MAX_FILE_BYTES: usize = 128 << 20;
/// The kernel gives a process's age in hundredths of a second.
const CLOCK_ERROR: Duration = Duration::from_millis(30);

pub struct Files {
    pub configuration: Configuration,
    /// An error if the process may have read something else in them.
    pub are_unchanged: Known<()>,
}

impl Files {
    pub fn read(running: &Running, version: &str) -> Known<Self> {
        let (mut files, mut sources) = (Vec::new(), Vec::new());
        for given in &running.command_line.configuration {
            let place = reach(running, given)?;
            let names = if place.is_dir() { names_in(&place, given)? } else { vec![given.clone()] };
            // A folder's own time tells of a file that has left it.
            sources.push((given.clone(), place));
            for path in names {
                let place = reach(running, &path)?;
                files.push(File {
                    text: text(&place).map_err(|reason| unreadable(&path, reason))?,
                    path: path.clone(),
                });
                sources.push((path, place));
            }
        }
        if files.is_empty() {
            return Err(Unknown::NoFiles);
        }
        let started = running.worker.start_time().ok_or(Unknown::ProcessHidden)? + CLOCK_ERROR;
        let newer =
            sources.into_iter().rev().find(|(_, place)| changed(place).is_none_or(|time| time > started));
        Ok(Files {
            configuration: Configuration::parse(files, start(running, version))?,
            are_unchanged: newer.map_or(Ok(()), |(path, _)| Err(Unknown::Newer(path))),
        })
    }
}

fn start(running: &Running, version: &str) -> Start {
    let master = running.master();
    let environment = master.as_ref().map(|master| master.environment()).filter(|all| !all.is_empty());
    // After an upgrade, the next reload starts a program of another version.
    let program = master.as_ref().and_then(|master| master.program().ok());
    let is_replaced = program.is_some_and(|program| program.to_string_lossy().ends_with(" (deleted)"));
    let has_our_name = master.is_some_and(|master| master.shares_namespace("uts") == Some(true));
    Start {
        environment,
        version: (!is_replaced).then(|| version.into()),
        host_name: gethostname().ok().and_then(|name| name.into_string().ok()).filter(|_| has_our_name),
        given_peer: running.command_line.local_peer.clone(),
    }
}

fn reach(running: &Running, path: &Path) -> Known<PathBuf> {
    running.path(path).ok_or_else(|| Unknown::OutOfReach(path.into()))
}

fn unreadable(file: &Path, reason: anyhow::Error) -> Unknown {
    match reason.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => Unknown::Forbidden(file.into()),
        _ => Unknown::Unreadable { file: file.into(), reason: format!("{reason:#}") },
    }
}

/// What HAProxy reads of a folder, in its order.
fn names_in(place: &Path, given: &Path) -> Known<Vec<PathBuf>> {
    let entries = fs::read_dir(place).map_err(|error| unreadable(given, error.into()))?.flatten();
    let names = entries
        .filter(|entry| !entry.path().is_dir())
        .filter_map(|entry| entry.file_name().into_string().ok());
    let mut paths = Vec::from_iter(
        names.filter(|it| it.ends_with(".cfg") && !it.starts_with('.')).map(|it| given.join(it)),
    );
    paths.sort();
    Ok(paths)
}

fn text(place: &Path) -> anyhow::Result<String> {
    let bytes = file::read(place, MAX_FILE_BYTES)?.ok_or_else(|| anyhow::anyhow!("it does not exist"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The time of its last change of any kind. A file that is moved or copied into place can keep an old `mtime`.
fn changed(place: &Path) -> Option<SystemTime> {
    let file = fs::metadata(place).ok()?;
    SystemTime::UNIX_EPOCH
        .checked_add(Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?))
}
