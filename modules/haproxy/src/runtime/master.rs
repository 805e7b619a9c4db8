//! The master socket, and through it the old workers that still have sessions after a reload.

use std::collections::{HashMap, HashSet};

use super::moves::Moves;
use super::snapshot::stat_commands;
use crate::reply::{self, Stat, State, Workers};
use crate::{Cause, Client, Command, Fault, ServerId};

pub struct Master {
    client: Client,
    old: Vec<OldWorker>,
    /// The workers that were current when the old ones were compared with them.
    compared_with: Vec<u32>,
}

struct OldWorker {
    pid: u32,
    client: Client,
    /// Kept for the servers' numeric ids. Before HAProxy 2.5, a proxy that has stopped has no statistics.
    servers: HashMap<ServerId, Stat>,
    moves: Moves,
    /// Each pointer with its server, so that a session that is slow to die counts once.
    cut: HashSet<(u64, ServerId)>,
}

impl Master {
    pub fn new(client: Client) -> Self {
        Master { client, old: Vec::new(), compared_with: Vec::new() }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn workers(&self) -> Result<Workers, Fault> {
        let workers = self.client.query(Command::new("show proc"), reply::workers)?;
        if workers.current.is_empty() { Err(self.client.fault(Cause::WorkerGone)) } else { Ok(workers) }
    }

    /// Adds the old workers' sessions on each server to its count, and returns the current workers.
    /// A worker that exits meanwhile is a transient fault: only the master's list proves it gone.
    pub fn count_old(
        &mut self,
        servers: &[&State],
        counts: &mut HashMap<ServerId, u64>,
    ) -> Result<Vec<u32>, Fault> {
        let workers = self.workers()?;
        self.old.retain(|worker| workers.old.contains(&worker.pid));
        for pid in workers.old {
            if self.old.iter().all(|worker| worker.pid != pid) {
                let client = self.client.worker(pid);
                let rows = client.query(Command::new("show stat -1 4 -1"), reply::stat)?;
                let servers = rows.into_iter().map(|stat| (stat.id.clone(), stat)).collect();
                self.old.push(OldWorker {
                    pid,
                    client,
                    servers,
                    moves: Moves::default(),
                    cut: HashSet::new(),
                });
                self.compared_with.clear();
            }
        }
        if !self.old.is_empty() && self.compared_with != workers.current {
            self.find_moves()?;
            self.compared_with.clone_from(&workers.current);
        }
        self.old.iter().try_for_each(|worker| worker.count(servers, counts))?;
        Ok(workers.current)
    }

    fn find_moves(&mut self) -> Result<(), Fault> {
        let states = |client: &Client| client.query(Command::new("show servers state"), reply::state);
        let current = states(&self.client.current_worker(1))?;
        for worker in &mut self.old {
            worker.moves = Moves::between(states(&worker.client)?, &current);
        }
        Ok(())
    }

    /// Cuts the old workers' sessions on these servers, and tells `cut` of each.
    pub fn cut_old(
        &mut self,
        servers: &[&State],
        mut cut: impl FnMut(&ServerId, String),
    ) -> Result<(), Fault> {
        for worker in &mut self.old {
            // An old worker refuses `shutdown sessions server`.
            let mut sessions = worker.client.query(Command::new("show sess"), reply::sessions)?;
            let names = worker.moves.names(servers);
            sessions.retain(|session| names.contains_key(&session.server));
            let commands: Vec<_> =
                sessions.iter().map(|s| vec![Command::new("shutdown session").pointer(s.pointer)]).collect();
            let mut sessions = sessions.into_iter();
            for line in worker.client.lines(&commands) {
                let replies = worker.client.exchange(&line)?;
                for ((command, reply), session) in line.into_iter().zip(replies).zip(sessions.by_ref()) {
                    if !reply.is_empty() && !reply.starts_with(b"No such session") {
                        return Err(worker.client.fault(Cause::refusal(&command, &reply)));
                    }
                    if reply.is_empty() && worker.cut.insert((session.pointer, session.server.clone())) {
                        cut(names[&session.server], format!("@!{} {command}", worker.pid));
                    }
                }
            }
        }
        Ok(())
    }

    pub fn has_old_workers(&self) -> bool {
        !self.old.is_empty()
    }

    /// Old workers' clients whose next request may go to any server, since those workers ignore state changes.
    /// One that still accepts, as under `grace`, counts as having one more.
    pub fn undecided_clients(&self) -> Result<u64, Fault> {
        let count = |OldWorker { client, .. }: &OldWorker| {
            // In this order, a client that comes or goes in between is never missed.
            let frontends = client.query(Command::new("show stat -1 1 -1"), reply::stat)?;
            let accepts = frontends.iter().any(|it| matches!(it.status.as_str(), "OPEN" | "FULL"));
            let clients = client.info()?.connections;
            let sessions = client.query(Command::new("show sess"), reply::sessions)?;
            let tunnels = sessions.iter().filter(|session| session.is_tunnel).count() as u64;
            Ok::<_, Fault>(clients.saturating_sub(tunnels) + u64::from(accepts))
        };
        self.old.iter().map(count).filter(|count| !count.as_ref().is_err_and(Fault::is_transient)).sum()
    }
}

impl OldWorker {
    fn count(&self, servers: &[&State], counts: &mut HashMap<ServerId, u64>) -> Result<(), Fault> {
        let names = self.moves.names(servers);
        let mut add = |name: &ServerId, load: u64| {
            if let Some(count) = names.get(name).and_then(|id| counts.get_mut(*id)) {
                *count += load;
            }
        };
        match self.statistics(names.keys().copied())? {
            Some(rows) => rows.iter().for_each(|(name, load)| add(name, *load)),
            None => {
                let sessions = self.client.query(Command::new("show sess"), reply::sessions)?;
                sessions.iter().for_each(|session| add(&session.server, 1));
            }
        }
        Ok(())
    }

    /// `None` unless they cover every server that is asked about: one that is missing from them may
    /// still have sessions, in a proxy that has stopped.
    fn statistics<'a>(
        &self,
        asked: impl Iterator<Item = &'a ServerId>,
    ) -> Result<Option<HashMap<ServerId, u64>>, Fault> {
        let known: Option<Vec<&Stat>> = asked.map(|id| self.servers.get(id)).collect();
        let Some(known) = known else { return Ok(None) };
        let (commands, mut rows) = (stat_commands(&known), HashMap::new());
        if !commands.is_empty() {
            for reply in self.client.exchange(&commands)? {
                let stats = reply::stat(&reply).map_err(|reason| self.client.unreadable(reason))?;
                rows.extend(stats.into_iter().map(|stat| (stat.id, stat.sessions + stat.queue)));
            }
        }
        Ok(known.iter().all(|stat| rows.contains_key(&stat.id)).then_some(rows))
    }
}
