//! The process on this host that is behind a command socket: its master, its sockets, and its predecessors.
//!
//! The pid that HAProxy reports would not do alone. In a container, or behind a relay, that number
//! is another process's here.

use std::collections::BTreeSet;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use sluice_sys::process::Process;
use sluice_sys::sockets::{tcp, unix};

use super::view::View;
use crate::runtime::Peer;
use crate::{Address, Cause, Client, CommandLine, Fault};

/// Listeners are opened before any connection.
const FIRST_FILES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Running {
    /// Its `master` is itself unless HAProxy runs in master-worker mode.
    pub worker: Process,
    pub command_line: CommandLine,
    view: Option<View>,
}

impl Running {
    /// `pid` is the one in `show info`. `None` if the process is on another host, or cannot be told from here.
    pub(super) fn find(client: &Client, pid: u32) -> Result<Option<Self>, Fault> {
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
        let view = Process::read(worker.master).as_ref().and_then(View::of);
        Running { command_line: CommandLine::parse(&worker.arguments()), worker, view }
    }

    /// The master's socket, if it has one that the kernel shows to be that very process's.
    /// A master closes it for a moment after each reload, which is a transient fault.
    pub(super) fn master_socket(&self) -> Result<Option<Address>, Fault> {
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
            // Connect only to a port that HAProxy is seen to listen on.
            Address::Tcp { port, .. } => {
                let mut listeners = tcp::listeners(std::process::id()).ok()?;
                listeners.retain(|socket| socket.local.port() == *port);
                has_open(&self.worker, listeners.iter().map(|socket| socket.inode))?.then(|| address.clone())
            }
        }
    }

    pub fn master(&self) -> Option<Process> {
        Process::read(self.worker.master)
    }

    /// How to reach from here what HAProxy means by a path, when it reads its configuration.
    pub fn path(&self, path: &Path) -> Option<PathBuf> {
        self.view.as_ref()?.path(path)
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
        self.listening_sockets().into_iter().collect()
    }

    /// The same, with an address for each socket.
    pub fn listening_sockets(&self) -> Vec<SocketAddr> {
        let all = tcp::listeners(self.worker.pid).unwrap_or_default();
        let open = self.worker.sockets(FIRST_FILES).unwrap_or_default();
        all.iter().filter(|socket| open.contains(&socket.inode)).map(|socket| socket.local).collect()
    }

    fn absolute(&self, path: &Path) -> PathBuf {
        self.master().and_then(|master| master.working_folder().ok()).unwrap_or_default().join(path)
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
            let is_own = has_open(worker, unix::listening_at(path).unwrap_or_default()) == Some(true);
            // A daemon's parent ends, and a socket may be handed down from a predecessor.
            let is_foreign = Process::read(*pid).is_some_and(|process| !is_haproxy(&process.name));
            (is_own || is_foreign).then_some(is_own)
        }
        (Peer::Local(at), _) => {
            let mut listeners = tcp::listeners(std::process::id()).unwrap_or_default();
            listeners
                .retain(|s| s.local == *at || (s.local.port() == at.port() && s.local.ip().is_unspecified()));
            has_open(worker, listeners.iter().map(|socket| socket.inode))
        }
        _ => Some(false),
    }
}

/// Whether the worker or its master has one of these sockets open. `None` if we may not look.
fn has_open(worker: &Process, inodes: impl IntoIterator<Item = u32>) -> Option<bool> {
    let mut open = worker.sockets(FIRST_FILES).ok()?;
    open.extend(Process::read(worker.master).and_then(|it| it.sockets(FIRST_FILES).ok()).unwrap_or_default());
    Some(inodes.into_iter().any(|inode| open.contains(&inode)))
}
