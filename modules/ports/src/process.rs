//! Which processes hold a socket, from /proc.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::fs;
use std::mem::MaybeUninit;

use rustix::fs::{Mode, OFlags, RawDir, open, readlinkat};
use rustix::io::Errno;

/// The kernel cuts a process's name to this length.
const NAME_BYTES: usize = 15;
/// Listeners are opened early, so each process's first files are searched before anyone's later
/// ones. That spares reading the thousands of connections of a busy server.
const PASSES: [usize; 5] = [0, 32, 256, 2048, usize::MAX];
/// The kernel works for every file that it lists, and `read_dir` would ask for over a thousand.
const LISTING_BYTES: usize = 1024;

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

    fn read(pid: u32) -> Option<Self> {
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
        let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
        Some(Status {
            name: value("Name:\t")?.to_owned(),
            own_pid: value("NSpid:").and_then(|ids| ids.split_whitespace().last()?.parse().ok()),
            parent: value("PPid:\t")?.parse().ok()?,
        })
    }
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
        let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut pids: Vec<u32> =
            folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok()).collect();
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
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let Ok(folder) = open(format!("/proc/{pid}/fd"), flags, Mode::empty()) else { return false };
        let mut buffer = [MaybeUninit::uninit(); LISTING_BYTES];
        let mut files = RawDir::new(&folder, &mut buffer);
        let (mut held, mut count) = (BTreeSet::new(), 0);
        while count < to
            && let Some(Ok(file)) = files.next()
        {
            count += 1;
            if count > from {
                match readlinkat(&folder, file.file_name(), Vec::new()) {
                    Ok(link) => held.extend(socket_inode(&link).filter(|inode| inodes.contains(inode))),
                    Err(Errno::ACCESS) => return false,
                    Err(_) => {}
                }
            }
        }
        if !held.is_empty()
            && let Some(process) = Process::read(pid)
        {
            held.into_iter().for_each(|inode| self.0.entry(inode).or_default().push(process.clone()));
        }
        count == to
    }
}

fn socket_inode(link: &CStr) -> Option<u32> {
    link.to_str().ok()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
