//! Finds a child process of keepalived, and has it write its state.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sluice_sys::lock::FileLock;
use sluice_sys::process::{Process, Signals};
use sluice_sys::wait::Deadline;
use sluice_sys::{file, proc};

use crate::config::{self, Declared};

const TIMEOUT: Duration = Duration::from_secs(15);
/// A reload can lose a signal.
const ASK_AGAIN: Duration = Duration::from_secs(2);
const MAX_DUMP_BYTES: usize = 256 << 20;
const CONFIGURATION: &str = "/etc/keepalived/keepalived.conf";
const PID_FOLDERS: [&str; 4] = ["/run", "/run/keepalived", "/var/run", "/usr/local/var/run"];

/// What a child of keepalived does.
#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    /// It manages IPVS.
    Checker,
    Vrrp,
}

pub struct Child {
    process: Process,
    job: Job,
}

impl Job {
    /// The option that names its pid file, and a part of that file's usual name.
    fn pid_file(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Job::Checker => ("-c", "--checkers_pid", "checkers"),
            Job::Vrrp => ("-r", "--vrrp_pid", "vrrp"),
        }
    }
}

/// Where a child writes its dumps.
struct DumpFile {
    folder: PathBuf,
    stem: String,
    /// With its dot.
    extension: String,
}

impl DumpFile {
    /// `configured` is the value of `state_dump_file`: a folder, a name, or both.
    fn new(job: Job, temporary: Option<&Path>, configured: &str) -> Self {
        let (folder, name) = configured.split_at(configured.rfind('/').map_or(0, |slash| slash + 1));
        let folder = [Some(Path::new(folder)), temporary].into_iter().flatten().find(|it| it.is_absolute());
        let name = if name.is_empty() { "keepalived.data" } else { name };
        let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
        DumpFile {
            folder: folder.unwrap_or(Path::new("/tmp")).into(),
            stem: format!("{stem}{}", if job == Job::Checker { "_check" } else { "" }),
            extension: extension.into(),
        }
    }

    /// An instance or a namespace may add its name.
    fn matches(&self, name: &str) -> bool {
        let added = name.strip_prefix(&self.stem).and_then(|rest| rest.strip_suffix(&self.extension));
        added.is_some_and(|added| added.is_empty() || added.starts_with('.'))
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{}{}", self.stem, self.extension))
    }
}

impl Child {
    /// The children with this job in this network namespace.
    pub fn find_all(job: Job) -> Result<Vec<Self>> {
        let processes = Process::running(is_keepalived).context("cannot list the processes in /proc")?;
        Ok(processes.into_iter().map(|process| Child { process, job }).filter(Child::is_genuine).collect())
    }

    /// Any user can choose a process name, and a pid file may be stale. So the process must be root's, run
    /// keepalived's program, and be named in this job's pid file.
    fn is_genuine(&self) -> bool {
        let process = &self.process;
        let names_it = |path: &PathBuf| {
            let pid = file::read(path, 64).ok().flatten().unwrap_or_default();
            pid.trim_ascii() == process.own_pid.to_string().as_bytes()
        };
        process.program().is_ok_and(|program| is_keepalived(&program))
            && process.is_roots()
            && process.shares_namespace("net") == Some(true)
            && self.pid_files().iter().any(names_it)
    }

    fn pid_files(&self) -> Vec<PathBuf> {
        let (short, long, usual) = self.job.pid_file();
        if let Some(path) = self.option(short, long) {
            return vec![self.process.locate(path.as_ref())];
        }
        let folders =
            PID_FOLDERS.iter().flat_map(|folder| fs::read_dir(self.process.locate(Path::new(folder))));
        let is_its = |name: &str| name.contains(usual) && name.ends_with(".pid");
        let entries = folders.flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_str().is_some_and(is_its))
            .map(|entry| entry.path())
            .collect()
    }

    /// A whole dump, begun after this call was.
    pub fn dump(&self) -> Result<String> {
        let configured = self.configuration().and_then(|(text, id)| config::state_dump_file(&text, &id));
        let environment = self.process.environment();
        let temporary = environment.get("TMPDIR").map(Path::new);
        let file = DumpFile::new(self.job, temporary, &configured.unwrap_or_default());
        let (pid, folder) = (self.process.pid, self.process.locate(&file.folder));
        self.ensure_safe_to_dump()?;
        // Every task, and every instance of keepalived, may use the same file.
        let _turn = FileLock::acquire(&folder)?;
        let old = dumps(&folder, &file).with_context(|| format!("cannot list {}", file.folder.display()))?;
        let old = Vec::from_iter(old.iter().map(|(_, metadata)| identity(metadata)));
        let (deadline, mut asked, mut text) = (Deadline::after(TIMEOUT), None, None);
        deadline.until(|| -> Result<bool> {
            let new = dumps(&folder, &file).unwrap_or_default();
            if let Some((path, _)) =
                new.iter().find(|(_, new)| asked.is_some() && !old.contains(&identity(new)))
            {
                text = self.read_finished(path)?;
            } else if asked.is_none_or(|at| deadline.elapsed() > at + ASK_AGAIN) {
                self.ensure_safe_to_dump()?;
                ensure!(self.is_genuine(), "its process {pid} has ended");
                if self.process.signals(Signal::SIGUSR1 as i32).is_some_and(takes_signal) {
                    kill(Pid::from_raw(pid.cast_signed()), Signal::SIGUSR1)
                        .with_context(|| format!("cannot signal {pid}"))?;
                    asked = Some(deadline.elapsed());
                }
            }
            Ok(text.is_some())
        })?;
        match text {
            Some(text) => Ok(text),
            None if asked.is_none() => bail!("its process {pid} does not take SIGUSR1"),
            None => bail!("its process {pid} wrote no {} within {TIMEOUT:?}", file.path().display()),
        }
    }

    fn ensure_safe_to_dump(&self) -> Result<()> {
        let mut dropped = None;
        // A reload drops every inotify watch for a moment, so look again before failing.
        Deadline::after(ASK_AGAIN).until(|| -> Result<bool> {
            dropped = self.dropped_file();
            Ok(dropped.is_none())
        })?;
        let Some(file) = dropped else { return Ok(()) };
        bail!(
            "it ignores the track file {}, whose folder was missing when it started, and asking it could crash \
             it; make the folder, and restart keepalived",
            file.display()
        )
    }

    /// A track file of a `FILE_CHECK` or a sync group whose folder keepalived does not watch. keepalived has
    /// freed its data for such a file but still reads that for a dump, which can crash it.
    fn dropped_file(&self) -> Option<PathBuf> {
        let watched = self.process.watched_inodes()?;
        let (mut unexplained, mut unknown) = (watched.clone(), BTreeMap::new());
        let is_dumped = |file: &Declared| if self.job == Job::Vrrp { file.grouped } else { file.checked };
        for file in self.declared_files()?.into_iter().filter(is_dumped).map(|file| file.path) {
            let path = self.process.locate(&file);
            if let Some(folder) = file.parent().filter(|folder| folder.to_string_lossy().contains('$')) {
                unknown.insert(folder.to_owned(), file);
            } else if !path.is_symlink() {
                match path.parent().and_then(|folder| fs::metadata(folder).ok()) {
                    Some(folder) if watched.contains(&folder.ino()) => _ = unexplained.remove(&folder.ino()),
                    _ => return Some(file),
                }
            }
        }
        // A folder with a variable in its name cannot be looked up, so count: each needs one of the watches
        // that are left.
        unknown.into_values().nth(unexplained.len())
    }

    pub fn declared_files(&self) -> Option<Vec<Declared>> {
        self.configuration().map(|(text, id)| config::track_files(&text, &id))
    }

    /// keepalived's copy of all its configuration, and this machine's id in it. Before 2.2 it kept no copy, and
    /// the main file must do.
    fn configuration(&self) -> Option<(String, String)> {
        let copy = self.process.open_files().ok()?.into_iter().find(|file| {
            let target = file.target.to_string_lossy();
            // Under SELinux, or with `tmp_config_directory`, the copy is a file that never had a name.
            target.contains("consolidated_configuration") || target.contains("/#")
        });
        let main = || {
            self.process.locate(self.option("-f", "--use-file").as_deref().unwrap_or(CONFIGURATION).as_ref())
        };
        let text = file::read(&copy.map_or_else(main, |copy| copy.path), MAX_DUMP_BYTES).ok()??;
        let host = || proc::setting("kernel.hostname")?.split('.').next().map(String::from);
        let id = self.option("-i", "--config-id").or_else(host);
        Some((String::from_utf8_lossy(&text).into(), id.unwrap_or_default()))
    }

    /// A dump has no end marker, so it is complete only once keepalived has closed it.
    fn read_finished(&self, path: &Path) -> Result<Option<String>> {
        let file = File::open(path)?;
        let (metadata, mut bytes) = (file.metadata()?, Vec::new());
        let mut open = self.process.open_files()?.into_iter().flat_map(|file| fs::metadata(file.path));
        if open.any(|other| is_same_file(&other, &metadata)) {
            return Ok(None);
        }
        file.take(MAX_DUMP_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_DUMP_BYTES, "its dump is larger than {MAX_DUMP_BYTES} bytes");
        Ok(Some(String::from_utf8_lossy(&bytes).into()))
    }

    /// Translates a path of keepalived's into one that this process can open. keepalived's mounts may be
    /// read-only, so the plain path is preferred if it leads to the same folder.
    pub fn reach(&self, path: &Path) -> PathBuf {
        let inside = self.process.root().join(path.strip_prefix("/").unwrap_or(path));
        match [path, &inside].map(|path| fs::metadata(path.parent()?).ok()) {
            [Some(ours), Some(theirs)] if is_same_file(&ours, &theirs) => path.into(),
            _ => inside,
        }
    }

    fn option(&self, short: &str, long: &str) -> Option<String> {
        option(&self.process.arguments(), short, long).map(String::from)
    }
}

fn is_keepalived(program: &Path) -> bool {
    program.ends_with("keepalived") || program.ends_with("keepalived (deleted)")
}

/// Lists only the dumps that root owns, since anybody can write in /tmp.
fn dumps(folder: &Path, file: &DumpFile) -> Result<Vec<(PathBuf, Metadata)>> {
    let is_dump = |name: &str| file.matches(name);
    let named =
        fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_dump));
    let found = named.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
    Ok(found.filter(|(_, metadata)| metadata.is_file() && metadata.uid() == 0).collect())
}

/// Each dump is a new file, but may reuse an inode number, so the creation time is compared too.
fn identity(metadata: &Metadata) -> (u64, Option<std::time::SystemTime>) {
    (metadata.ino(), metadata.created().ok())
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Until keepalived has blocked SIGUSR1, to read it from a descriptor, the signal kills it.
fn takes_signal(signals: Signals) -> bool {
    (signals.blocked || signals.caught) && !signals.ignored
}

fn option<'a>(command: &'a [String], short: &str, long: &str) -> Option<&'a str> {
    command.iter().enumerate().find_map(|(index, word)| match word == short || word == long {
        true => command.get(index + 1).map(String::as_str),
        false => word.strip_prefix(long).and_then(|rest| rest.strip_prefix('=')).or(word.strip_prefix(short)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_signalled_only_once_it_listens() {
        for ([blocked, ignored, caught], expected) in [
            ([false, false, false], false),
            ([true, false, false], true),
            ([false, false, true], true),
            ([true, true, false], false),
        ] {
            let signals = Signals { blocked, ignored, caught };
            assert_eq!(takes_signal(signals), expected, "{signals:?}");
        }
    }

    #[test]
    fn its_files_are_where_it_was_told_to_put_them() {
        for (temporary, configured, expected) in [
            (None, "", "/tmp/keepalived_check.data"),
            (Some("/x"), "", "/x/keepalived_check.data"),
            (Some("x"), "", "/tmp/keepalived_check.data"),
            (Some("/x"), "/run/", "/run/keepalived_check.data"),
            (Some("/x"), "/run/a.b.txt", "/run/a.b_check.txt"),
            (Some("/x"), "ignored/state", "/x/state_check"),
        ] {
            let file = DumpFile::new(Job::Checker, temporary.map(Path::new), configured);
            assert_eq!(file.path(), Path::new(expected));
        }
        let names = ["keepalived.data", "keepalived.blue.data", "keepalived_check.data", "keepalived.json"];
        assert_eq!(
            names.map(|it| DumpFile::new(Job::Vrrp, None, "").matches(it)),
            [true, true, false, false]
        );
        for (options, expected) in [
            ("-c /p", Some("/p")),
            ("-c/p", Some("/p")),
            ("-n --checkers_pid /p", Some("/p")),
            ("--checkers_pid=/p -n", Some("/p")),
            ("--check -C", None),
        ] {
            let command = Vec::from_iter(format!("keepalived {options}").split(' ').map(String::from));
            assert_eq!(option(&command, "-c", "--checkers_pid"), expected, "{options}");
        }
    }
}
