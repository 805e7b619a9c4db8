//! Which processes hold a socket, from /proc.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirEntry};
use std::io::ErrorKind;

/// The kernel cuts a process's name to this length.
const NAME_BYTES: usize = 15;
/// Listeners are opened early, so each process's first files are searched before anyone's later
/// ones. That spares reading the thousands of connections of a busy server.
const PASSES: [usize; 4] = [0, 128, 2048, usize::MAX];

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
        let Ok(files) = fs::read_dir(format!("/proc/{pid}/fd")) else { return false };
        let (mut held, mut count) = (BTreeSet::new(), from);
        for file in files.map_while(Result::ok).take(to).skip(from) {
            match socket_inode(&file) {
                Err(ErrorKind::PermissionDenied) => return false,
                inode => held.extend(inode.ok().flatten().filter(|inode| inodes.contains(inode))),
            }
            count += 1;
        }
        if !held.is_empty()
            && let Some(process) = Process::read(pid)
        {
            held.into_iter().for_each(|inode| self.0.entry(inode).or_default().push(process.clone()));
        }
        count == to
    }
}

fn socket_inode(file: &DirEntry) -> Result<Option<u32>, ErrorKind> {
    let link = fs::read_link(file.path()).map_err(|error| error.kind())?;
    Ok(link.to_str().and_then(|text| text.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()))
}
