//! The process on this host that is behind a command socket: its master, its files, and its predecessors.
//!
//! The pid that HAProxy reports would not do alone. In a container, or behind a relay, that number
//! is another process's here.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use sluice_sys::file;
use sluice_sys::process::Process;
use sluice_sys::sockets::{tcp, unix};

use crate::client::Peer;
use crate::{Address, Cause, Client, CommandLine, Fault};

/// Listeners are opened before any connection.
const FIRST_FILES: usize = 4096;
const MAX_FILE_BYTES: usize = 128 << 20;
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug)]
pub struct Running {
    /// Its `master` is itself unless HAProxy runs in master-worker mode.
    pub worker: Process,
    pub command_line: CommandLine,
}

impl Running {
    /// `pid` is the one in `show info`. `None` if the process is on another host, or cannot be told from here.
    pub fn find(client: &Client, pid: u32) -> Result<Option<Self>, Fault> {
        let peer = client.peer()?;
        let is_it = |process: &Process| is_behind(process, client.address(), &peer);
        let namesake = Process::read(pid).filter(|process| process.own_pid == pid);
        let worker = namesake.filter(|process| is_it(process) == Some(true)).or_else(|| {
            let mut candidates = Process::all(is_haproxy);
            candidates.retain(|process| process.own_pid == pid && is_it(process) != Some(false));
            if candidates.len() > 1 {
                candidates.retain(|process| is_it(process) == Some(true));
            }
            candidates.pop()
        });
        Ok(worker.map(Running::of))
    }

    fn of(worker: Process) -> Self {
        Running { command_line: CommandLine::parse(&worker.arguments()), worker }
    }

    /// The master's socket, if it has one that the kernel shows to be that very process's.
    /// A master closes it for a moment after each reload, which is a transient fault.
    pub fn master_socket(&self) -> Result<Option<Address>, Fault> {
        let mut fault = None;
        for given in &self.command_line.master_sockets {
            let Some(address) = self.reach(given) else {
                fault = Some(Fault { address: given.clone(), cause: Cause::Stale });
                continue;
            };
            match Client::new(address.clone()).peer() {
                Ok(peer) if is_behind(&self.worker, &address, &peer) == Some(true) => {
                    return Ok(Some(address));
                }
                Ok(_) => {}
                Err(error) => fault = Some(error),
            }
        }
        fault.map_or(Ok(None), Err)
    }

    fn reach(&self, address: &Address) -> Option<Address> {
        match address {
            Address::Unix(path) => self.path(path).map(Address::Unix),
            // Only a listener that it is seen to hold is worth a connection.
            Address::Tcp { port, .. } => {
                let mut listeners = tcp::listeners(std::process::id()).ok()?;
                listeners.retain(|socket| socket.local.port() == *port);
                holds(&self.worker, listeners.iter().map(|socket| socket.inode))?.then(|| address.clone())
            }
        }
    }

    /// The files that the next reload reads, in its order, by paths that work from here.
    pub fn configuration_files(&self) -> Option<Vec<PathBuf>> {
        let mut files = Vec::new();
        for given in &self.command_line.configuration {
            let path = self.path(given)?;
            if !path.is_dir() {
                files.push(path);
                continue;
            }
            let names =
                fs::read_dir(path).ok()?.flatten().filter_map(|file| file.file_name().into_string().ok());
            for name in
                names.filter(|name| name.ends_with(".cfg") && !name.starts_with('.')).collect::<BTreeSet<_>>()
            {
                files.push(self.path(&given.join(name))?);
            }
        }
        Some(files).filter(|files| !files.is_empty())
    }

    /// Those files as one, and when the newest was written. `None` if one cannot be read.
    pub fn configuration_text(&self) -> Option<(String, SystemTime)> {
        let (mut text, mut edited) = (String::new(), SystemTime::UNIX_EPOCH);
        for path in self.configuration_files()? {
            text += &String::from_utf8_lossy(&file::read(&path, MAX_FILE_BYTES).ok()??);
            text.push('\n');
            edited = edited.max(fs::metadata(&path).ok()?.modified().ok()?);
        }
        Some((text, edited))
    }

    pub fn master(&self) -> Option<Process> {
        Process::read(self.worker.master)
    }

    /// How to reach from here what HAProxy means by a path, when it reads its configuration.
    pub fn path(&self, path: &Path) -> Option<PathBuf> {
        // A worker may be in a `chroot`, and its master never is.
        let folder = PathBuf::from(format!("/proc/{}", self.worker.master));
        let path = match path.is_relative() {
            true => fs::read_link(folder.join("cwd")).ok()?.join(path),
            false => path.into(),
        };
        let shares_our_files = match fs::read_link(folder.join("ns/mnt")) {
            Ok(theirs) => fs::read_link("/proc/self/ns/mnt").is_ok_and(|ours| ours == theirs),
            Err(_) if self.worker.own_pid == self.worker.pid => true,
            Err(_) => return None,
        };
        if shares_our_files { Some(path) } else { under(&folder.join("root"), &path) }
    }

    /// The earlier processes of this HAProxy that still run: its master's other workers, those that
    /// `-sf` named, and older ones with the same files, since `-sf` names only the latest.
    pub fn predecessors(&self) -> Vec<Process> {
        let worker = &self.worker;
        let mut others = Process::all(|name| is_haproxy(name) || name == worker.name);
        let masters: BTreeSet<u32> = others.iter().filter(|p| p.master != p.pid).map(|p| p.master).collect();
        others.retain(|other| other.pid != worker.pid && !masters.contains(&other.pid));
        let started = worker.started().unwrap_or(u64::MAX);
        others.retain(|other| other.started().is_some_and(|time| time <= started));
        others
            .retain(|other| other.master == worker.master || self.has_replaced(&Running::of(other.clone())));
        others
    }

    fn has_replaced(&self, other: &Running) -> bool {
        let is_neighbour = match (self.worker.namespace("pid"), other.worker.namespace("pid")) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => match (self.worker.container(), other.worker.container()) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => (self.worker.own_pid == self.worker.pid) == (other.worker.own_pid == other.worker.pid),
            },
        };
        let (ours, theirs) = (&self.command_line, &other.command_line);
        let its_master = Process::read(other.worker.master).map(|master| master.own_pid);
        let is_named =
            ours.replaced.iter().any(|pid| *pid == other.worker.own_pid || Some(*pid) == its_master);
        let files =
            |it: &Running| Vec::from_iter(it.command_line.configuration.iter().map(|file| it.absolute(file)));
        let shares_pid_file = (ours.pid_file.as_ref().zip(theirs.pid_file.as_ref()))
            .is_some_and(|(ours, theirs)| self.absolute(ours) == other.absolute(theirs));
        let is_alike = || (shares_pid_file || files(self) == files(other)) && !self.serves_apart_from(other);
        is_neighbour && (is_named || is_alike())
    }

    /// Whether the other is seen to be an instance of its own. Variables can make two of one file.
    /// An old process listens nowhere, or where the current one does.
    fn serves_apart_from(&self, other: &Running) -> bool {
        if let (Some(ours), Some(theirs)) = (self.worker.namespace("net"), other.worker.namespace("net"))
            && ours != theirs
        {
            return true;
        }
        let theirs = other.listeners();
        !theirs.is_empty() && theirs.is_disjoint(&self.listeners())
    }

    /// Where its worker takes TCP clients. Empty if that cannot be seen.
    pub fn listeners(&self) -> BTreeSet<SocketAddr> {
        let all = tcp::listeners(self.worker.pid).unwrap_or_default();
        let held = self.worker.sockets(FIRST_FILES).unwrap_or_default();
        all.iter().filter(|socket| held.contains(&socket.inode)).map(|socket| socket.local).collect()
    }

    fn absolute(&self, path: &Path) -> PathBuf {
        fs::read_link(format!("/proc/{}/cwd", self.worker.master)).unwrap_or_default().join(path)
    }
}

fn is_haproxy(name: &str) -> bool {
    name.starts_with("haproxy") || name.starts_with("hapee")
}

/// Whether the socket is this worker's or its master's. `None` if it is local, and the kernel says no more.
fn is_behind(worker: &Process, address: &Address, peer: &Peer) -> Option<bool> {
    match (peer, address) {
        (Peer::Process(pid), _) if [worker.pid, worker.master].contains(pid) => Some(true),
        (Peer::Process(pid), Address::Unix(path)) => {
            let is_held = holds(worker, unix::listening_at(path).unwrap_or_default()) == Some(true);
            // A daemon's parent ends, and a socket may be handed down from a predecessor.
            let is_foreign = Process::read(*pid).is_some_and(|process| !is_haproxy(&process.name));
            (is_held || is_foreign).then_some(is_held)
        }
        (Peer::Local(at), _) => {
            let mut listeners = tcp::listeners(std::process::id()).unwrap_or_default();
            listeners
                .retain(|s| s.local == *at || (s.local.port() == at.port() && s.local.ip().is_unspecified()));
            holds(worker, listeners.iter().map(|socket| socket.inode))
        }
        _ => Some(false),
    }
}

/// Whether the worker or its master has one of these sockets open. `None` if we may not look.
fn holds(worker: &Process, inodes: impl IntoIterator<Item = u32>) -> Option<bool> {
    let mut held = worker.sockets(FIRST_FILES).ok()?;
    held.extend(Process::read(worker.master).and_then(|it| it.sockets(FIRST_FILES).ok()).unwrap_or_default());
    Some(inodes.into_iter().any(|inode| held.contains(&inode)))
}

/// Follows links as a process with that root would. The kernel would lead an absolute one out to our own.
fn under(root: &Path, path: &Path) -> Option<PathBuf> {
    let (mut inside, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    while let Some(part) = rest.components().next() {
        let mut after: PathBuf = rest.components().skip(1).collect();
        match part {
            Component::RootDir => inside.clear(),
            Component::ParentDir => _ = inside.pop(),
            Component::Normal(name) => match fs::read_link(root.join(&inside).join(name)) {
                Ok(_) if links == MAX_LINKS => return None,
                Ok(target) => (after, links) = (target.join(after), links + 1),
                Err(_) => inside.push(name),
            },
            _ => {}
        }
        rest = after;
    }
    Some(root.join(inside))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_does_not_lead_out_of_a_containers_root() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir(root.join("var")).unwrap();
        for (link, target) in [("var/run", "/run"), ("var/up", "../../../etc"), ("loop", "loop")] {
            symlink(target, root.join(link)).unwrap();
        }
        assert_eq!(under(root, "/var/run/m.sock".as_ref()), Some(root.join("run/m.sock")));
        assert_eq!(under(root, "/var/up/a".as_ref()), Some(root.join("etc/a")));
        assert_eq!(under(root, "/loop/a".as_ref()), None);
    }
}
