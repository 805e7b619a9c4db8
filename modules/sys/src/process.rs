//! Processes, and which of them hold a socket, from /proc.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::iter::successors;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rustix::fs::{Mode, OFlags, RawDir, open, readlinkat};
use rustix::io::Errno;

/// The kernel cuts a process's name to this length.
const NAME_BYTES: usize = 15;
/// Listeners are opened early, so each process's first files are searched before anyone's later
/// ones. That spares reading the thousands of connections of a busy server.
const PASSES: [usize; 5] = [0, 32, 256, 2048, usize::MAX];
/// The kernel works for every file that it lists, and `read_dir` would ask for over a thousand.
const LISTING_BYTES: usize = 1024;
/// `USER_HZ`, the unit of times in /proc.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    /// The id that it knows itself by, which in a container is not `pid`.
    pub own_pid: u32,
    /// The top of its line of ancestors with the same name: a worker's master, or else itself.
    pub master: u32,
}

impl Process {
    pub fn is_called(&self, name: &str) -> bool {
        self.name == String::from_utf8_lossy(&name.as_bytes()[..name.len().min(NAME_BYTES)])
            || self.name == name
    }

    /// Every process whose name passes.
    pub fn all(has_name: impl Fn(&str) -> bool) -> Vec<Self> {
        let passes = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| has_name(name.trim_end()))
        };
        pids().filter(passes).filter_map(Process::read).collect()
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

    fn strings(&self, file: &str) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
    }

    /// Its effective user and group.
    pub fn owner(&self) -> Option<(u32, u32)> {
        let text = status(self.pid)?;
        let id = |key| field(&text, key)?.split_whitespace().nth(1)?.parse().ok();
        id("Uid:").zip(id("Gid:"))
    }

    /// Whether it is idle, and has a handler for the signal of this number.
    pub fn awaits_signal(&self, number: i32) -> bool {
        let text = status(self.pid).unwrap_or_default();
        let has = |key| {
            let mask = field(&text, key).and_then(|mask| u64::from_str_radix(mask, 16).ok());
            mask.is_some_and(|mask| mask >> (number - 1) & 1 == 1)
        };
        has("SigCgt:\t") && !has("SigBlk:\t") && field(&text, "State:\tS").is_some()
    }

    /// When it began, in clock ticks since the boot. `None` once it has ended.
    pub fn started(&self) -> Option<u64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
        fields.nth(18)?.parse().ok()
    }

    /// The name of its namespace of a kind, such as `mnt`. Without root, only one's own processes tell.
    pub fn namespace(&self, kind: &str) -> Option<std::path::PathBuf> {
        fs::read_link(format!("/proc/{}/ns/{kind}", self.pid)).ok()
    }

    /// The first process of its container, if it descends from that. Unlike a namespace's name, anyone may read this.
    pub fn container(&self) -> Option<u32> {
        let line = successors(Status::read(self.pid).map(|it| (self.pid, it)), |(_, below)| {
            Some((below.parent, Status::read(below.parent)?))
        });
        line.filter(|(pid, status)| *pid != 1 && status.own_pid == Some(1)).map(|(pid, _)| pid).next()
    }

    /// When it began, by the wall clock.
    pub fn start_time(&self) -> Option<SystemTime> {
        let uptime: f64 = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
        let age = uptime - self.started()? as f64 / TICKS_PER_SECOND;
        SystemTime::now().checked_sub(Duration::try_from_secs_f64(age.max(0.0)).ok()?)
    }

    /// The inodes of the sockets among so many of its first files.
    pub fn sockets(&self, files: usize) -> io::Result<BTreeSet<u32>> {
        Ok(sockets(self.pid, 0..files)?.0)
    }

    pub fn read(pid: u32) -> Option<Self> {
        let Status { name, own_pid, mut parent } = Status::read(pid)?;
        let mut master = pid;
        while let Some(above) = Status::read(parent).filter(|above| above.name == name) {
            (master, parent) = (parent, above.parent);
        }
        Some(Process { pid, name, own_pid: own_pid.unwrap_or(pid), master })
    }
}

struct Status {
    name: String,
    own_pid: Option<u32>,
    parent: u32,
}

impl Status {
    fn read(pid: u32) -> Option<Self> {
        let text = status(pid)?;
        let value = |key| field(&text, key);
        Some(Status {
            name: value("Name:\t")?.to_owned(),
            own_pid: value("NSpid:").and_then(|ids| ids.split_whitespace().last()?.parse().ok()),
            parent: value("PPid:\t")?.parse().ok()?,
        })
    }
}

fn status(pid: u32) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?).into())
}

fn field<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(key))
}

/// The processes that hold each socket, by its inode. Without root, only one's own are seen.
#[derive(Default)]
pub struct Owners(pub BTreeMap<u32, Vec<Process>>);

impl Owners {
    pub fn find(inodes: &BTreeSet<u32>) -> Self {
        let mut owners = Owners::default();
        if inodes.is_empty() {
            return owners;
        }
        let mut pids: Vec<u32> = pids().collect();
        for pass in PASSES.windows(2) {
            pids.retain(|pid| owners.search(*pid, pass[0], pass[1], inodes));
            if owners.0.len() == inodes.len() {
                break;
            }
        }
        owners
    }

    pub fn of(&self, inode: u32) -> &[Process] {
        self.0.get(&inode).map_or(&[], Vec::as_slice)
    }

    /// Searches a stretch of a process's open files, and says whether it may have more.
    fn search(&mut self, pid: u32, from: usize, to: usize, inodes: &BTreeSet<u32>) -> bool {
        let Ok((mut held, count)) = sockets(pid, from..to) else { return false };
        held.retain(|inode| inodes.contains(inode));
        if !held.is_empty()
            && let Some(process) = Process::read(pid)
        {
            held.into_iter().for_each(|inode| self.0.entry(inode).or_default().push(process.clone()));
        }
        count == to
    }
}

fn pids() -> impl Iterator<Item = u32> {
    let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
    folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok())
}

/// The sockets in a stretch of a process's open files, and how many files were listed.
fn sockets(pid: u32, stretch: Range<usize>) -> io::Result<(BTreeSet<u32>, usize)> {
    let folder = open(format!("/proc/{pid}/fd"), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let mut buffer = [MaybeUninit::uninit(); LISTING_BYTES];
    let mut files = RawDir::new(&folder, &mut buffer);
    let (mut held, mut count) = (BTreeSet::new(), 0);
    while count < stretch.end
        && let Some(Ok(file)) = files.next()
    {
        count += 1;
        if count > stretch.start {
            match readlinkat(&folder, file.file_name(), Vec::new()) {
                Ok(link) => held.extend(socket_inode(&link)),
                Err(Errno::ACCESS) => return Err(Errno::ACCESS.into()),
                Err(_) => {}
            }
        }
    }
    Ok((held, count))
}

fn socket_inode(link: &CStr) -> Option<u32> {
    link.to_str().ok()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
