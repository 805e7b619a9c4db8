//! What /proc tells of one process.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::iter::successors;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use procfs::process::{Stat, Status};
use procfs::{Current, FromRead, Uptime};

use super::files::{self, OpenFile};
use crate::proc::{of_process, pids};

/// The kernel cuts a process's name to this length.
const NAME_BYTES: usize = 15;
/// The kernel allows a program 6 MiB for its arguments and environment.
const MAX_FILE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    /// The id that it knows itself by, which in a container is not `pid`.
    pub own_pid: u32,
    /// The top of its line of ancestors with the same name: a worker's master, or else itself.
    pub master: u32,
}

/// What a process does with one signal.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Signals {
    pub blocked: bool,
    pub ignored: bool,
    pub caught: bool,
}

impl Process {
    pub fn read(pid: u32) -> Option<Self> {
        let own = stat(pid)?;
        let line = successors(stat(own.ppid.cast_unsigned()), |below| stat(below.ppid.cast_unsigned()));
        let top = line.take_while(|above| above.comm == own.comm).last();
        let master = top.map_or(pid, |top| top.pid.cast_unsigned());
        Some(Process { pid, name: own.comm, own_pid: own_pid(&status(pid)?), master })
    }

    /// Every process whose name passes.
    pub fn all(has_name: impl Fn(&str) -> bool) -> Vec<Self> {
        let passes = |pid: &u32| {
            // One read gives all of it, and this is done for each process of the machine.
            let mut name = [0; 64];
            let size = fs::File::open(of_process(*pid, "comm")).and_then(|mut file| file.read(&mut name));
            size.is_ok_and(|size| has_name(String::from_utf8_lossy(&name[..size]).trim_end()))
        };
        pids().into_iter().flatten().filter(passes).filter_map(Process::read).collect()
    }

    /// Every process whose [program](Self::program) passes. Without root, only one's own are seen.
    pub fn running(is_program: impl Fn(&Path) -> bool) -> io::Result<Vec<Self>> {
        let passes = |pid: &u32| fs::read_link(of_process(*pid, "exe")).is_ok_and(|path| is_program(&path));
        Ok(pids()?.filter(passes).filter_map(Process::read).collect())
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name == String::from_utf8_lossy(&name.as_bytes()[..name.len().min(NAME_BYTES)])
            || self.name == name
    }

    /// Its command line. A process that has ended has none.
    pub fn arguments(&self) -> Vec<String> {
        self.strings("cmdline")
    }

    /// As it was started. Empty if we may not read it.
    pub fn environment(&self) -> BTreeMap<String, String> {
        let pair = |text: &String| text.split_once('=').map(|(name, value)| (name.into(), value.into()));
        self.strings("environ").iter().filter_map(pair).collect()
    }

    /// `procfs` drops empty arguments, after which an option would take the wrong value.
    fn strings(&self, file: &str) -> Vec<String> {
        text(self.pid, file).unwrap_or_default().split_terminator('\0').map(String::from).collect()
    }

    /// Its effective user and group.
    pub fn owner(&self) -> Option<(u32, u32)> {
        status(self.pid).map(|status| (status.euid, status.egid))
    }

    /// Whether all its user ids are root's, unlike those of a setuid program that another user started.
    pub fn is_roots(&self) -> bool {
        status(self.pid).is_some_and(|it| [it.ruid, it.euid, it.suid, it.fuid] == [0; 4])
    }

    /// What it does with the signal of this number.
    pub fn signals(&self, number: i32) -> Option<Signals> {
        status(self.pid).map(|status| Signals::of(&status, number))
    }

    /// Whether it is idle, and has a handler for the signal of this number.
    pub fn awaits_signal(&self, number: i32) -> bool {
        status(self.pid).is_some_and(|status| {
            let Signals { caught, blocked, .. } = Signals::of(&status, number);
            caught && !blocked && status.state.starts_with('S')
        })
    }

    /// When it began, in clock ticks since the boot. `None` once it has ended.
    pub fn started(&self) -> Option<u64> {
        stat(self.pid).filter(|stat| !matches!(stat.state, 'Z' | 'X')).map(|stat| stat.starttime)
    }

    /// When it began, by the wall clock.
    pub fn start_time(&self) -> Option<SystemTime> {
        let age = Uptime::current().ok()?.uptime - self.started()? as f64 / procfs::ticks_per_second() as f64;
        SystemTime::now().checked_sub(Duration::try_from_secs_f64(age.max(0.0)).ok()?)
    }

    /// The name of its namespace of a kind, such as `mnt`. Without root, only one's own processes tell.
    pub fn namespace(&self, kind: &str) -> Option<PathBuf> {
        fs::read_link(of_process(self.pid, "ns").join(kind)).ok()
    }

    /// Whether we are in its namespace of that kind. `None` if we may not look.
    pub fn shares_namespace(&self, kind: &str) -> Option<bool> {
        Some(self.namespace(kind)? == fs::read_link(of_process("self", "ns").join(kind)).ok()?)
    }

    /// The first process of its container, if it descends from that. Unlike a namespace's name, anyone may read this.
    pub fn container(&self) -> Option<u32> {
        let mut line = successors(status(self.pid), |below| status(below.ppid.cast_unsigned()));
        line.find(|status| status.pid != 1 && own_pid(status) == 1).map(|status| status.pid.cast_unsigned())
    }

    /// The folder through which we open files as it sees them, whatever its root and its mounts.
    pub fn root(&self) -> PathBuf {
        of_process(self.pid, "root")
    }

    /// Where we open a file that it calls `path`. A relative one starts at its working folder.
    pub fn locate(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("/") {
            Ok(below_root) => self.root().join(below_root),
            Err(_) => of_process(self.pid, "cwd").join(path),
        }
    }

    pub fn working_folder(&self) -> io::Result<PathBuf> {
        fs::read_link(of_process(self.pid, "cwd"))
    }

    /// The file that it runs. The kernel adds ` (deleted)` once an upgrade has replaced that.
    pub fn program(&self) -> io::Result<PathBuf> {
        fs::read_link(of_process(self.pid, "exe"))
    }

    pub fn open_files(&self) -> io::Result<Vec<OpenFile>> {
        files::all(self.pid)
    }

    /// The inodes of the files and folders that it watches with inotify.
    pub fn watched_inodes(&self) -> Option<BTreeSet<u64>> {
        let mut watched = BTreeSet::new();
        for file in self.open_files().ok()?.iter().filter(|it| it.target == Path::new("anon_inode:inotify")) {
            let watches = text(self.pid, &format!("fdinfo/{}", file.path.file_name()?.display()))?;
            let inodes = watches.split(' ').filter_map(|word| word.strip_prefix("ino:"));
            watched.extend(inodes.flat_map(|inode| u64::from_str_radix(inode, 16)));
        }
        Some(watched)
    }

    /// The inodes of the sockets among its first `files` open files.
    pub fn sockets(&self, files: usize) -> io::Result<BTreeSet<u32>> {
        Ok(files::sockets(self.pid, 0..files)?.0)
    }
}

impl Signals {
    fn of(status: &Status, number: i32) -> Self {
        let has = |mask: u64| mask >> (number - 1) & 1 == 1;
        Signals { blocked: has(status.sigblk), ignored: has(status.sigign), caught: has(status.sigcgt) }
    }
}

fn own_pid(status: &Status) -> u32 {
    status.nspid.iter().flatten().last().unwrap_or(&status.pid).cast_unsigned()
}

fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(of_process(pid, "stat")).ok()
}

/// The kernel may cut a name within a character, and `procfs` refuses a file that is not UTF-8.
pub(super) fn status(pid: u32) -> Option<Status> {
    Status::from_read(text(pid, "status")?.as_bytes()).ok()
}

fn text(pid: u32, file: &str) -> Option<String> {
    let bytes = crate::file::read(&of_process(pid, file), MAX_FILE_BYTES).ok()??;
    Some(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::io::Read;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::symlink;
    use std::process::{Command, Stdio};

    use nix::libc::{SIGUSR1, SIGUSR2};

    use super::*;

    #[test]
    fn a_process_is_read_whatever_its_name_and_arguments() {
        let folder = tempfile::tempdir().unwrap();
        let script = "trap : USR1; trap '' USR2; echo; read line";
        for (name, expected) in [(&b"a: b) c"[..], "a: b) c"), (b"caf\xc3", "caf\u{fffd}")] {
            let link = folder.path().join(OsStr::from_bytes(name));
            symlink("/bin/sh", &link).unwrap();
            let mut command = Command::new(&link);
            command.args(["-c", script, "", "last"]).current_dir(&folder).env("GREETING", "a=b");
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

            let process = Process::read(child.id()).unwrap();
            assert_eq!((&*process.name, process.master), (expected, child.id()));
            assert_eq!(process.arguments()[1..], ["-c", script, "", "last"]);
            assert_eq!(process.environment()["GREETING"], "a=b");
            assert_eq!(process.program().unwrap(), link.canonicalize().unwrap());
            assert_eq!(process.working_folder().unwrap(), folder.path().canonicalize().unwrap());
            assert!(
                process.locate(&link).is_symlink()
                    && process.locate(OsStr::from_bytes(name).as_ref()).is_symlink()
            );
            assert_eq!(process.shares_namespace("net"), Some(true));
            assert!(process.signals(SIGUSR1).unwrap().caught && process.signals(SIGUSR2).unwrap().ignored);
            assert!(process.started().is_some());

            child.wait().unwrap();
            assert_eq!((process.started(), process.shares_namespace("net")), (None, None));
        }
    }
}
