//! Finds a child process of keepalived, and has it write its state.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sluice_sys::file;
use sluice_sys::lock::FileLock;
use sluice_sys::wait::Deadline;

use super::config::{self, Declared};

const TIMEOUT: Duration = Duration::from_secs(15);
/// A reload can lose a signal.
const ASK_AGAIN: Duration = Duration::from_secs(2);
const MAX_DUMP_BYTES: usize = 256 << 20;
const MAX_PROC_BYTES: usize = 4 << 20;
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
    pid: i32,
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

    fn dump_name(self) -> &'static str {
        match self {
            Job::Checker => "keepalived_check.",
            Job::Vrrp => "keepalived.",
        }
    }
}

impl Child {
    /// Those of this network namespace.
    pub fn find_all(job: Job) -> Result<Vec<Self>> {
        let entries = fs::read_dir("/proc").context("cannot list the processes in /proc")?;
        let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(pids.map(|pid| Child { pid, job }).filter(|process| process.is_one() == Some(true)).collect())
    }

    /// A name proves nothing, since any user can choose it, and a pid file may be stale. So it takes
    /// root, keepalived's program, and that child's pid file. `None` if the process is gone.
    fn is_one(&self) -> Option<bool> {
        let program = fs::read_link(self.proc("exe")).ok()?;
        if !matches!(program.file_name()?.to_str()?, "keepalived" | "keepalived (deleted)") {
            return Some(false);
        }
        let status = self.status()?;
        let is_root = field(&status, "Uid")?.split_whitespace().all(|uid| uid == "0");
        let is_here = fs::read_link(self.proc("ns/net")).ok()? == fs::read_link("/proc/self/ns/net").ok()?;
        // In a container it knows itself by another number.
        let own_pid = field(&status, "NSpid").or(field(&status, "Pid"))?.split_whitespace().last()?;
        let names_it = |path: &PathBuf| {
            file::read(path, 64)
                .is_ok_and(|pid| pid.is_some_and(|pid| pid.trim_ascii() == own_pid.as_bytes()))
        };
        Some(is_root && is_here && self.pid_files().iter().any(names_it))
    }

    fn pid_files(&self) -> Vec<PathBuf> {
        let (short, long, usual) = self.job.pid_file();
        if let Some(path) = self.option(short, long) {
            return vec![self.located(&path)];
        }
        let folders = PID_FOLDERS.iter().flat_map(|folder| fs::read_dir(self.inside(Path::new(folder))));
        let is_its = |name: &str| name.contains(usual) && name.ends_with(".pid");
        let entries = folders.flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_str().is_some_and(is_its))
            .map(|entry| entry.path())
            .collect()
    }

    /// A whole dump, begun after this call was.
    pub fn dump(&self) -> Result<String> {
        let (pid, named) = (self.pid, temporary_folder(&self.read("environ").unwrap_or_default()));
        let folder = self.inside(&named);
        self.ensure_unharmed()?;
        // Every task, and every instance of keepalived, may use the same file.
        let _turn = FileLock::acquire(&folder)?;
        let old = dumps(&folder, self.job).with_context(|| format!("cannot list {}", named.display()))?;
        let old = Vec::from_iter(old.iter().map(|(_, metadata)| identity(metadata)));
        let (deadline, mut asked, mut text) = (Deadline::after(TIMEOUT), None, None);
        deadline.until(|| -> Result<bool> {
            let new = dumps(&folder, self.job).unwrap_or_default();
            if let Some((path, _)) =
                new.iter().find(|(_, new)| asked.is_some() && !old.contains(&identity(new)))
            {
                text = self.read_finished(path)?;
            } else if asked.is_none_or(|at| deadline.elapsed() > at + ASK_AGAIN) {
                self.ensure_unharmed()?;
                ensure!(self.is_one() == Some(true), "its process {pid} has ended");
                if self.status().is_some_and(|status| takes_signal(&status)) {
                    kill(Pid::from_raw(pid), Signal::SIGUSR1)
                        .with_context(|| format!("cannot signal {pid}"))?;
                    asked = Some(deadline.elapsed());
                }
            }
            Ok(text.is_some())
        })?;
        match text {
            Some(text) => Ok(text),
            None if asked.is_none() => bail!("its process {pid} does not take SIGUSR1"),
            None => bail!(
                "its process {pid} wrote no {}data in {} within {TIMEOUT:?}",
                self.job.dump_name(),
                named.display()
            ),
        }
    }

    fn ensure_unharmed(&self) -> Result<()> {
        let mut dropped = None;
        // A reload drops them all for a moment.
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

    /// A file of a `FILE_CHECK` or a sync group, whose folder keepalived does not watch. It has freed such a file, and
    /// yet reads it for a dump.
    fn dropped_file(&self) -> Option<PathBuf> {
        let mut watched = BTreeSet::new();
        for entry in fs::read_dir(self.proc("fd")).ok()?.flatten() {
            if fs::read_link(entry.path()).is_ok_and(|target| target == Path::new("anon_inode:inotify")) {
                let info = self.read(&format!("fdinfo/{}", entry.file_name().display()))?;
                let info = String::from_utf8_lossy(&info);
                let inodes = info.split(' ').filter_map(|word| word.strip_prefix("ino:"));
                watched.extend(inodes.flat_map(|inode| u64::from_str_radix(inode, 16)));
            }
        }
        let (mut unexplained, mut unknown) = (watched.clone(), BTreeMap::new());
        let is_dumped = |file: &Declared| if self.job == Job::Vrrp { file.grouped } else { file.checked };
        for file in self.declared_files()?.into_iter().filter(is_dumped).map(|file| file.path) {
            let path = self.located(&file);
            if let Some(folder) = file.parent().filter(|folder| folder.to_string_lossy().contains('$')) {
                unknown.insert(folder.to_owned(), file);
            } else if !path.is_symlink() {
                match path.parent().and_then(|folder| fs::metadata(folder).ok()) {
                    Some(folder) if watched.contains(&folder.ino()) => _ = unexplained.remove(&folder.ino()),
                    _ => return Some(file),
                }
            }
        }
        // A folder that only keepalived can name must have a watch of its own.
        unknown.into_values().nth(unexplained.len())
    }

    /// By keepalived's copy of all its configuration. Before 2.2 it kept none, and the main file must do.
    pub fn declared_files(&self) -> Option<Vec<Declared>> {
        let copy = fs::read_dir(self.proc("fd")).ok()?.flatten().map(|entry| entry.path()).find(|path| {
            let target = fs::read_link(path).unwrap_or_default().to_string_lossy().into_owned();
            // Under SELinux, or with `tmp_config_directory`, the copy is a file that never had a name.
            target.contains("consolidated_configuration") || target.contains("/#")
        });
        let main = || self.located(&self.option("-f", "--use-file").unwrap_or(CONFIGURATION.into()));
        let text = file::read(&copy.unwrap_or_else(main), MAX_DUMP_BYTES).ok()??;
        let id = self.option("-i", "--config-id").map(|id| id.to_string_lossy().into_owned()).or_else(|| {
            let host = fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
            host.trim().split('.').next().map(String::from)
        });
        Some(config::track_files(&String::from_utf8_lossy(&text), &id.unwrap_or_default()))
    }

    /// A dump has no last line to know it by: it is whole once keepalived has closed it.
    fn read_finished(&self, path: &Path) -> Result<Option<String>> {
        let file = File::open(path)?;
        let (metadata, mut bytes) = (file.metadata()?, Vec::new());
        let mut open = fs::read_dir(self.proc("fd"))?.flatten().flat_map(|entry| fs::metadata(entry.path()));
        if open.any(|other| is_same_file(&other, &metadata)) {
            return Ok(None);
        }
        file.take(MAX_DUMP_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_DUMP_BYTES, "its dump is larger than {MAX_DUMP_BYTES} bytes");
        Ok(Some(String::from_utf8_lossy(&bytes).into()))
    }

    /// A path of keepalived's, for this process. Its own view may be read-only, so ours comes first.
    pub fn reach(&self, path: &Path) -> PathBuf {
        let inside = self.inside(path);
        match [path, &inside].map(|path| fs::metadata(path.parent()?).ok()) {
            [Some(ours), Some(theirs)] if is_same_file(&ours, &theirs) => path.into(),
            _ => inside,
        }
    }

    fn option(&self, short: &str, long: &str) -> Option<PathBuf> {
        option(&self.read("cmdline")?, short, long)
    }

    fn located(&self, path: &Path) -> PathBuf {
        if path.is_absolute() { self.inside(path) } else { self.proc("cwd").join(path) }
    }

    fn inside(&self, path: &Path) -> PathBuf {
        self.proc("root").join(path.strip_prefix("/").unwrap_or(path))
    }

    fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        file::read(&self.proc(name), MAX_PROC_BYTES).ok()?
    }

    fn status(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.read("status")?).into())
    }
}

/// Only root's: anybody can write in /tmp. An instance or a namespace may add its name.
fn dumps(folder: &Path, job: Job) -> Result<Vec<(PathBuf, Metadata)>> {
    let is_dump = |name: &str| name.starts_with(job.dump_name()) && name.ends_with(".data");
    let named =
        fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_dump));
    let found = named.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
    Ok(found.filter(|(_, metadata)| metadata.is_file() && metadata.uid() == 0).collect())
}

/// Each dump is a new file, though its number may be an old one's.
fn identity(metadata: &Metadata) -> (u64, Option<std::time::SystemTime>) {
    (metadata.ino(), metadata.created().ok())
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}

/// Until keepalived has blocked SIGUSR1, to read it from a descriptor, the signal kills it.
fn takes_signal(status: &str) -> bool {
    let has = |name| {
        let mask = field(status, name).and_then(|mask| u128::from_str_radix(mask, 16).ok());
        mask.is_some_and(|mask| mask >> (Signal::SIGUSR1 as u32 - 1) & 1 == 1)
    };
    (has("SigBlk") || has("SigCgt")) && !has("SigIgn")
}

fn temporary_folder(environment: &[u8]) -> PathBuf {
    let named = environment.split(|byte| *byte == 0).find_map(|pair| pair.strip_prefix(b"TMPDIR="));
    OsStr::from_bytes(named.filter(|path| path.starts_with(b"/")).unwrap_or(b"/tmp")).into()
}

fn option(command: &[u8], short: &str, long: &str) -> Option<PathBuf> {
    let (short, long) = (short.as_bytes(), long.as_bytes());
    let mut words = command.split(|byte| *byte == 0);
    while let Some(word) = words.next() {
        let path = match word == short || word == long {
            true => words.next(),
            false => {
                word.strip_prefix(long).and_then(|rest| rest.strip_prefix(b"=")).or(word.strip_prefix(short))
            }
        };
        if let Some(path) = path {
            return Some(OsStr::from_bytes(path).into());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_signalled_only_once_it_listens() {
        for ([blocked, ignored, caught], expected) in [
            (["0", "0", "0"], false),
            (["4000000000014203", "bffffffe7ffab834", "0"], true),
            (["0", "0", "200"], true),
            (["200", "200", "0"], false),
            (["14003", "0", "0"], false),
        ] {
            let status =
                format!("Name:\tkeepalived\nSigBlk:\t{blocked}\nSigIgn:\t{ignored}\nSigCgt:\t{caught}\n");
            assert_eq!(takes_signal(&status), expected, "{status}");
        }
    }

    #[test]
    fn its_files_are_where_it_was_told_to_put_them() {
        for (environment, expected) in [("A=1\0", "/tmp"), ("A=1\0TMPDIR=/x\0", "/x"), ("TMPDIR=x\0", "/tmp")]
        {
            assert_eq!(temporary_folder(environment.as_bytes()), Path::new(expected));
        }
        for options in ["-c /p", "-c/p", "-n --checkers_pid /p", "--checkers_pid=/p -n"] {
            let command = format!("keepalived {options}").replace(' ', "\0");
            assert_eq!(option(command.as_bytes(), "-c", "--checkers_pid"), Some("/p".into()), "{options}");
        }
        assert_eq!(option(b"keepalived\0--check\0-C\0", "-c", "--checkers_pid"), None);
    }
}
