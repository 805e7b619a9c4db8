//! The processes from before a reload, which keep their sessions out of the stats socket's sight.
//!
//! They are counted through a master socket, given or found, or else in the kernel's socket table.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use sluice_sys::process::Process as OsProcess;

use super::Hidden;
use super::old_connections::OldConnections;
use super::process::Process;
use super::progress::Progress;
use crate::reply::State;
use crate::runtime::{Master, if_answered};
use crate::{Cause, Client, Fault, Running, Server, ServerId, Worker, patiently};

/// For a master that was found, and is still busy with the reload that made the old workers.
const MASTER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct OldWorkers {
    /// Named by the user, or by a worker whose process cannot be seen from here.
    given: Vec<Master>,
    /// By the master's pid on this host. `None` for one that has no socket which we can use.
    found: BTreeMap<u32, Option<Master>>,
    /// By the index of the current process.
    families: BTreeMap<usize, Family>,
    /// Of the old processes that no master reaches.
    connections: OldConnections,
    out_of_sight: bool,
    /// Whether such processes run while a server has no address to know its connections by.
    addressless: bool,
}

/// What this host shows of one current process.
struct Family {
    worker: Rc<Worker>,
    predecessors: Vec<OsProcess>,
}

impl OldWorkers {
    pub fn new(given: &[Client]) -> Self {
        OldWorkers { given: given.iter().cloned().map(Master::new).collect(), ..Self::default() }
    }

    pub fn masters(&mut self) -> impl Iterator<Item = &mut Master> {
        self.given.iter_mut().chain(self.found.values_mut().flatten())
    }

    /// Comes after observing the current workers: if they are still current, no reload has moved
    /// sessions between the two observations. Only with `search` does it look beyond the given masters.
    pub fn observe(
        &mut self,
        processes: &[Process],
        ids: &[ServerId],
        search: bool,
        progress: &mut Progress,
    ) -> Result<(), Fault> {
        if self.given.is_empty() && !search {
            return Ok(());
        }
        if search && self.given.is_empty() && self.families.is_empty() {
            for worker in processes.iter().map(Process::worker) {
                let worker = worker?;
                let master = if worker.running.is_none() {
                    if_answered(worker.admin_master())?.flatten()
                } else {
                    None
                };
                if let Some(master) =
                    master.filter(|master| self.given.iter().all(|it| it.client() != *master))
                {
                    self.given.push(Master::new(master.clone()));
                }
            }
        }
        let member = |id| processes.iter().find_map(|process| process.members.get(id));
        let trackers = |id| member(id).into_iter().flat_map(|member| &member.followers);
        let servers = ids.iter().map(|id| latest_state(id, processes, progress));
        let servers = servers.chain(ids.iter().flat_map(trackers).map(|it| &it.state));
        let servers = Vec::from_iter(BTreeMap::from_iter(servers.map(|it| (&it.id, it))).into_values());
        let mut counts: HashMap<ServerId, u64> = servers.iter().map(|it| (it.id.clone(), 0)).collect();
        let mut mastered = HashSet::new();
        for master in &mut self.given {
            mastered.extend(count(master, processes, &servers, &mut counts)?);
        }
        if search {
            self.search(processes, &mastered)?;
            for master in self.found.values_mut().flatten() {
                count(master, processes, &servers, &mut counts)?;
            }
            self.look_at_connections(processes, &mastered);
        }
        for id in ids {
            let out_of_reach = if self.connections.counted.is_empty() {
                Some(0)
            } else {
                // A slot may have had another address when the task began.
                let now = member(id).map(|it| &it.server);
                let addresses = [Some(&progress.entry(id).before), now].into_iter().flatten();
                addresses.filter_map(|server| self.connections.connections_to(server)).max()
            };
            self.addressless |= out_of_reach.is_none();
            let entry = progress.entry_mut(id);
            entry.out_of_reach = out_of_reach.unwrap_or(0);
            entry.old_sessions = counts[id] + entry.out_of_reach;
            let old_sessions =
                |it: &Server| counts[it.id()] + self.connections.connections_to(it).unwrap_or(0);
            entry.old_tracker_sessions = trackers(id).map(old_sessions).sum();
        }
        Ok(())
    }

    fn search(&mut self, processes: &[Process], mastered: &HashSet<u32>) -> Result<(), Fault> {
        for (place, process) in processes.iter().enumerate() {
            let (worker, mut patience) = (process.worker()?, Duration::ZERO);
            if self.families.get(&place).is_none_or(|family| !Rc::ptr_eq(&family.worker, &worker)) {
                let predecessors: Vec<_> = worker.running.iter().flat_map(Running::predecessors).collect();
                patience = if predecessors.is_empty() { patience } else { MASTER_PATIENCE };
                self.families.insert(place, Family { worker: worker.clone(), predecessors });
            }
            let Some(running) = &worker.running else { continue };
            if !mastered.contains(&process.info.pid) && !self.found.contains_key(&running.worker.master) {
                match patiently(patience, || usable_master(&worker)) {
                    // It does not answer during a reload, so the next observation tries again.
                    Err(fault) if fault.is_transient() => {}
                    master => _ = self.found.insert(running.worker.master, if_answered(master)?.flatten()),
                }
            }
        }
        let current: HashSet<u32> = self.workers().map(|worker| worker.master).collect();
        self.found.retain(|pid, _| current.contains(pid));
        Ok(())
    }

    fn workers(&self) -> impl Iterator<Item = &OsProcess> {
        self.families.values().flat_map(|family| &family.worker.running).map(|running| &running.worker)
    }

    fn look_at_connections(&mut self, processes: &[Process], mastered: &HashSet<u32>) {
        let mut masterless = BTreeMap::new();
        self.out_of_sight = false;
        for (process, family) in processes.iter().zip(self.families.values()) {
            let is_mastered = mastered.contains(&process.info.pid);
            let Some(Running { worker, .. }) = &family.worker.running else {
                self.out_of_sight |= !is_mastered;
                continue;
            };
            let has_master = is_mastered || matches!(self.found.get(&worker.master), Some(Some(_)));
            let unreached =
                family.predecessors.iter().filter(|old| !has_master || old.master != worker.master);
            masterless.extend(unreached.map(|old| (old.pid, old)));
        }
        // Under `nbproc`, the current workers are each other's siblings.
        self.workers().for_each(|worker| _ = masterless.remove(&worker.pid));
        let is_tcp_only = || {
            self.families.values().all(|it| it.worker.next_configuration().is_ok_and(|it| it.is_tcp_only()))
        };
        self.connections =
            OldConnections::look(masterless.into_values().filter(|old| old.started().is_some()), is_tcp_only);
        self.addressless &= !self.connections.counted.is_empty();
    }

    /// Stops using a master that no longer answers, if the user has not named it. Says whether it did.
    pub fn do_without(&mut self, fault: &Fault) -> bool {
        let is_at_fault =
            |master: &Master| *master.client().address() == fault.address && !fault.is_unreadable();
        self.found.values_mut().any(|master| master.take_if(|master| is_at_fault(master)).is_some())
    }

    pub fn exist(&mut self) -> bool {
        !self.connections.counted.is_empty() || self.masters().any(|master| master.has_old_workers())
    }

    /// Why sessions may remain where they cannot be counted.
    pub fn hidden(&self) -> Option<Hidden> {
        match &self.connections {
            _ if self.out_of_sight => Some(Hidden::OutOfSight),
            OldConnections { unreadable, .. } if !unreadable.is_empty() => {
                Some(Hidden::Unreadable(unreadable.clone()))
            }
            OldConnections { counted, .. } => self.addressless.then(|| Hidden::NoAddress(counted.clone())),
        }
    }

    /// Whether old processes that cannot be read may have connections to this server.
    pub fn may_hide_some_of(&self, server: &Server) -> bool {
        self.connections.may_hide_connections_to(server)
    }

    /// Old workers' clients that may yet be given any server.
    pub fn undecided_clients(&mut self) -> Result<u64, Fault> {
        let out_of_reach = self.connections.undecided_clients;
        self.masters().try_fold(out_of_reach, |sum, master| Ok(sum + master.undecided_clients()?))
    }
}

/// As a current process has the server, or else as it was when the task began.
pub fn latest_state<'a>(id: &ServerId, processes: &'a [Process], progress: &'a Progress) -> &'a State {
    let member = processes.iter().find_map(|process| process.members.get(id));
    member.map_or_else(|| &progress.entry(id).before.state, |member| &member.server.state)
}

/// Adds what a master's old workers have, and returns its current workers.
fn count(
    master: &mut Master,
    processes: &[Process],
    servers: &[&State],
    counts: &mut HashMap<ServerId, u64>,
) -> Result<Vec<u32>, Fault> {
    let current = master.count_old(servers, counts)?;
    match processes.iter().any(|process| current.contains(&process.info.pid)) {
        true => Ok(current),
        false => Err(master.client().fault(Cause::OtherMaster)),
    }
}

fn usable_master(worker: &Worker) -> Result<Option<Master>, Fault> {
    let Some(master) = worker.admin_master()?.cloned().map(Master::new) else { return Ok(None) };
    if !master.workers()?.current.contains(&worker.info.pid) {
        return Err(master.client().fault(Cause::OtherMaster));
    }
    Ok(Some(master))
}
