//! Old processes that no master socket reaches, seen through the kernel's socket table.

use std::collections::HashSet;
use std::net::SocketAddr;

use sluice_sys::process::Process;
use sluice_sys::sockets::tcp::{self, Socket};

use crate::Server;

/// One look at some old processes.
#[derive(Default)]
pub struct OldConnections {
    /// Those whose connections could be read.
    pub counted: Vec<u32>,
    /// Those that run, and whose open files we may not read.
    pub unreadable: Vec<u32>,
    /// Where their outgoing connections lead.
    targets: Vec<SocketAddr>,
    /// The targets of all connections in the unreadable processes' network namespace. `None` stands for anywhere.
    possible_targets: Vec<Option<SocketAddr>>,
    /// Their clients that may yet be given a server. A process that still listens counts as having one more.
    pub undecided_clients: u64,
}

impl OldConnections {
    /// Under `is_tcp_only`, each outgoing connection stands for a client that has its server for good.
    pub fn look<'a>(
        processes: impl IntoIterator<Item = &'a Process>,
        is_tcp_only: impl Fn() -> bool,
    ) -> Self {
        let mut found = OldConnections::default();
        let mut table: Option<(Option<_>, Vec<Socket>)> = None;
        for process in processes {
            let sockets = process.sockets(usize::MAX).and_then(|inodes| {
                let namespace = process.namespace("net");
                if table.as_ref().is_none_or(|(read_in, _)| *read_in != namespace) {
                    // A table that changes while it is read can skip a line, so it is read twice.
                    let mut sockets = [tcp::all(process.pid)?, tcp::all(process.pid)?].concat();
                    sockets.sort_unstable_by_key(|socket| socket.inode);
                    sockets.dedup_by_key(|socket| socket.inode);
                    table = Some((namespace, sockets));
                }
                Ok(inodes)
            });
            match (sockets, &table) {
                (Ok(inodes), Some((_, table))) => {
                    found.counted.push(process.pid);
                    found.add(table, is_tcp_only(), |inode| inodes.contains(&inode));
                }
                _ => found.unreadable.extend(process.started().map(|_| process.pid)),
            }
        }
        // Any user may read the socket table, but it does not say which process owns a connection.
        match found.unreadable.first().map(|pid| tcp::all(*pid)) {
            Some(Ok(table)) => {
                let open = table.iter().filter(|socket| !socket.listens && socket.inode != 0);
                found.possible_targets = open.map(|socket| Some(socket.remote)).collect();
            }
            Some(Err(_)) => found.possible_targets = vec![None],
            None => {}
        }
        found
    }

    fn add(&mut self, table: &[Socket], is_tcp_only: bool, is_own: impl Fn(u32) -> bool) {
        let served: HashSet<u16> = table.iter().filter(|s| s.listens).map(|s| s.local.port()).collect();
        let connections = table.iter().filter(|socket| !socket.listens && is_own(socket.inode));
        let (clients, outgoing): (Vec<&Socket>, Vec<_>) =
            connections.partition(|socket| served.contains(&socket.local.port()));
        let accepts = table.iter().any(|socket| socket.listens && is_own(socket.inode));
        let decided = if is_tcp_only { outgoing.len() } else { 0 };
        self.undecided_clients += clients.len().saturating_sub(decided) as u64 + u64::from(accepts);
        self.targets.extend(outgoing.iter().map(|socket| socket.remote));
    }

    /// `None` for a server without an IP address. One without a port is reached on the client's.
    pub fn connections_to(&self, server: &Server) -> Option<u64> {
        let leads_there = leads_to(server)?;
        Some(self.targets.iter().filter(|target| leads_there(**target)).count() as u64)
    }

    pub fn may_hide_connections_to(&self, server: &Server) -> bool {
        let may_have =
            |leads_there| self.possible_targets.iter().any(|target| target.is_none_or(&leads_there));
        !self.unreadable.is_empty() && leads_to(server).is_none_or(may_have)
    }
}

fn leads_to(server: &Server) -> Option<impl Fn(SocketAddr) -> bool> {
    let (ip, port) = (server.state.ip()?, server.state.port);
    Some(move |target: SocketAddr| target.ip() == ip && port.is_none_or(|port| port == target.port()))
}
