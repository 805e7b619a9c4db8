//! Brings a service to a desired state: lock, read, plan, change, wait, read back.

mod order;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sluice_sys::lock::Lock;
use sluice_sys::wait::{Clock, Deadline};

use self::order::{Fate, Preparation};
use crate::address::ServiceKey;
use crate::drain::{self, Sessions};
use crate::kernel::{Command, Ipvs, Servers, host};
use crate::plan::{Desired, Plan, State, Step};
use crate::table::{Live, Server, Service};
use crate::{Notice, Refusal, rules};

/// Makes reading a service and changing it one step among the tasks on this director.
///
/// Every change needs it, guarded or not: the kernel edits only whole entries.
fn lock(key: ServiceKey) -> Result<Lock> {
    Lock::acquire(&format!("ipvs/{key}"))
}

/// Wait for the servers that end at weight 0 or are to go.
#[derive(Clone, Copy)]
pub struct Wait {
    pub budget: Duration,
    /// At the deadline, remove those that are to go all the same.
    pub shutdown_sessions: bool,
}

/// How far one server of the plan has come.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The entry as it was last read.
    pub entry: Option<Server>,
    pub waited: Duration,
    pub left: Sessions,
    pub cut: Sessions,
}

pub struct Outcome {
    /// An error is a fault or a refusal. A timeout is a value.
    pub end: Result<End>,
    pub plan: Plan,
    /// The service as it was last read.
    pub service: Option<Service>,
    /// One for each of the plan's servers, also after an error.
    pub progress: Vec<Progress>,
    /// Whether the table has, or may have, changed.
    pub changed: bool,
}

#[derive(Debug, PartialEq)]
pub enum End {
    Reached,
    /// These of the plan's servers, by index, had sessions at the deadline. They stay at weight 0,
    /// and nothing was removed.
    NotDrained(Vec<usize>),
}

/// A plan, with the lock that keeps it true until it is applied.
pub struct Job {
    pub plan: Plan,
    /// Also sets the traffic counters of the service and its servers to zero, at the end.
    pub zero_counters: bool,
    service: Option<Service>,
    progress: Vec<Progress>,
    wait: Option<Wait>,
    ipvs: Ipvs,
    table: Servers,
    lock: Option<Lock>,
}

impl Job {
    /// Changes nothing.
    pub fn prepare(desired: &Desired, wait: Option<Wait>) -> Result<Self> {
        let mut ipvs = Ipvs::open()?;
        let lock = Some(lock(desired.key)?);
        let service = ipvs.service(desired.key)?.map(|service| service.entry);
        // A server missed by the list would pass for absent. Adding it fails, but removing it would not.
        let removes = desired.exclusive || desired.servers.iter().any(|server| server.state == State::Absent);
        let table = ipvs.servers_until(desired.key, |_| !removes)?;
        let mut plan = Plan::new(desired, service.clone(), &table)?;
        let scheduler = plan.service.after.as_ref().map(|service| &service.scheduler);
        if scheduler != service.as_ref().map(|service| &service.scheduler) {
            scheduler.map_or(Ok(()), host::find_scheduler)?;
        }
        if wait.is_some() && plan.servers.iter().any(|(_, step)| is_removal(step)) {
            plan.notices.extend(plan.service.after.as_ref().and_then(drain::clients_refused));
        }
        let progress =
            plan.servers.iter().map(|(_, step)| Progress { entry: step.before, ..Default::default() });
        Ok(Job { progress: progress.collect(), plan, zero_counters: false, service, wait, ipvs, table, lock })
    }

    pub fn wait(&self) -> Option<Wait> {
        self.wait
    }

    /// The outcome if all went well, with the sessions that there are now.
    pub fn predict(mut self) -> Outcome {
        let end = self.count_sessions().map(|()| End::Reached);
        self.service = self.plan.service.after.clone();
        for (progress, (_, step)) in self.progress.iter_mut().zip(&self.plan.servers) {
            progress.entry = step.after;
            if is_removal(step) && self.wait.is_none() {
                progress.cut = std::mem::take(&mut progress.left);
            }
        }
        self.finish(end)
    }

    /// Adds before it takes away, so that the service has servers throughout.
    pub fn apply(mut self, clock: &dyn Clock) -> Outcome {
        let end = self.carry_out(clock);
        self.lock = None;
        if !matches!(end, Ok(End::Reached)) {
            // The first error is the one to report.
            self.observe().ok();
        }
        self.finish(end)
    }

    fn finish(self, end: Result<End>) -> Outcome {
        let Job { plan, service, progress, ipvs, .. } = self;
        Outcome { end, plan, service, progress, changed: ipvs.has_changed() }
    }

    fn carry_out(&mut self, clock: &dyn Clock) -> Result<End> {
        ensure!(!self.plan.lacks_service(), Refusal::MissingService(self.plan.key));
        self.configure()?;
        let stuck = self.drain(clock)?;
        if !stuck.is_empty() {
            return Ok(End::NotDrained(stuck));
        }
        self.remove()?;
        if self.zero_counters {
            self.ipvs.execute(self.plan.key, &[Command::ZeroCounters])?;
        }
        Ok(End::Reached)
    }

    /// All but the removals.
    fn configure(&mut self) -> Result<()> {
        let Preparation { stages, servers } = Preparation::of(&self.plan, self.wait.is_some());
        stages.iter().try_for_each(|commands| self.ipvs.execute(self.plan.key, commands))?;
        if self.ipvs.has_changed() {
            let Step { before, after } = self.plan.service.clone();
            self.verify(after.or(before).as_ref(), &servers)?;
        }
        self.count_sessions()
    }

    /// Gives the indexes of the servers whose sessions stand in the way.
    fn drain(&mut self, clock: &dyn Clock) -> Result<Vec<usize>> {
        let (out, mut stuck) = (self.out(), Vec::new());
        let Some((wait, service)) = self.wait.zip(self.service.as_ref()).filter(|_| !out.is_empty()) else {
            return Ok(stuck);
        };
        self.lock = None;
        let addresses: Vec<SocketAddr> = out.iter().map(|index| self.plan.servers[*index].0).collect();
        let outcomes = drain::wait(&mut self.ipvs, service, &addresses, &Deadline::on(clock, wait.budget))?;
        for (index, drained) in out.into_iter().zip(outcomes) {
            let (server, step) = &self.plan.servers[index];
            (self.progress[index].waited, self.progress[index].left) = (drained.waited, drained.left);
            match Fate::of(step, drained, wait) {
                Fate::GoesOn => {}
                Fate::Stuck => stuck.push(index),
                Fate::GoneEarly => {
                    self.plan.notices.push(Notice::Vanished { service: service.key, server: *server })
                }
                Fate::Lost => bail!(
                    "something else removed the server {server} of {} while it was draining; run the task again \
                     to add it back",
                    service.key
                ),
            }
        }
        Ok(stuck)
    }

    fn remove(&mut self) -> Result<()> {
        let key = self.plan.key;
        let service_goes = self.plan.service.before.is_some() && self.plan.service.after.is_none();
        if !service_goes && !self.plan.servers.iter().any(|(_, step)| is_removal(step)) {
            return Ok(());
        }
        if self.lock.is_none() {
            self.lock = Some(lock(key)?);
            self.observe()?;
            self.ensure_still_quiescent(service_goes)?;
        }
        let going = self.plan.servers.iter().zip(&self.progress).filter(|((_, step), _)| is_removal(step));
        let commands: Vec<Command> = match service_goes {
            true => self.service.iter().map(|_| Command::DeleteService).collect(),
            false => going.filter_map(|(_, progress)| progress.entry.map(Command::DeleteServer)).collect(),
        };
        // Other tasks may have changed the rest during the wait, so only the removals are checked.
        let service = self.service.clone().filter(|_| !service_goes);
        let kept = self.plan.servers.iter().zip(&self.progress);
        let targets: Vec<_> =
            kept.map(|((_, step), progress)| progress.entry.filter(|_| !is_removal(step))).collect();
        self.ipvs.execute(key, &commands)?;
        self.verify(service.as_ref(), &targets)?;
        for (progress, _) in
            self.progress.iter_mut().zip(&self.plan.servers).filter(|(_, (_, step))| is_removal(step))
        {
            progress.cut = std::mem::take(&mut progress.left);
        }
        Ok(())
    }

    /// The lock was free during the wait, so a server that is about to go may be taking traffic again.
    fn ensure_still_quiescent(&self, service_goes: bool) -> Result<()> {
        let listed = self.plan.servers.iter().filter(|(_, step)| is_removal(step));
        let listed = listed.filter_map(|(address, _)| self.table.get(address));
        let mut going = listed.chain(self.table.values().filter(|_| service_goes));
        match going.find(|server| server.entry.weight > 0) {
            None => Ok(()),
            Some(server) => bail!(drain::revived(self.plan.key, &server.entry)),
        }
    }

    /// The indexes of the servers that exist, and end at weight 0 or are to go.
    fn out(&self) -> Vec<usize> {
        let is_out = |index: &usize| {
            let after = self.plan.servers[*index].1.after;
            self.progress[*index].entry.is_some() && after.is_none_or(|server| server.weight == 0)
        };
        (0..self.progress.len()).filter(is_out).collect()
    }

    fn count_sessions(&mut self) -> Result<()> {
        let Some(service) = &self.service else { return Ok(()) };
        let out = self.out();
        let servers: Vec<&Live<Server>> =
            out.iter().map(|index| &self.table[&self.plan.servers[*index].0]).collect();
        for (index, left) in out.into_iter().zip(drain::sessions(&self.ipvs, service, &servers)?) {
            self.progress[index].left = left;
        }
        Ok(())
    }

    fn observe(&mut self) -> Result<()> {
        let key = self.plan.key;
        let expected = self.plan.servers.iter().filter(|(_, step)| step.after.is_some());
        let expected: Vec<SocketAddr> = expected.map(|(address, _)| *address).collect();
        self.service = self.ipvs.service(key)?.map(|service| service.entry);
        self.table = self.ipvs.servers_with(key, &expected)?;
        for (progress, (address, _)) in self.progress.iter_mut().zip(&self.plan.servers) {
            progress.entry = self.table.get(address).map(|server| server.entry);
        }
        Ok(())
    }

    /// Reads the service back, and compares it and the plan's servers with what they should now be.
    fn verify(&mut self, service: Option<&Service>, servers: &[Option<Server>]) -> Result<()> {
        self.observe()?;
        let key = self.plan.key;
        let differs = |subject: String, found: Option<String>, wanted: Option<String>| {
            let [found, wanted] = [found, wanted].map(|options| options.unwrap_or("absent".into()));
            bail!(
                "{subject} reads back as `{found}`, not `{wanted}`: something else, such as keepalived, \
                 may be changing the table"
            )
        };
        if self.service.as_ref() != service {
            let [found, wanted] =
                [self.service.as_ref(), service].map(|entry| entry.map(rules::service_options));
            return differs(format!("the service {key}"), found, wanted);
        }
        for (((address, _), progress), wanted) in self.plan.servers.iter().zip(&self.progress).zip(servers) {
            if progress.entry != *wanted {
                let [found, wanted] =
                    [&progress.entry, wanted].map(|entry| entry.as_ref().map(rules::server_options));
                return differs(format!("the server {address} of {key}"), found, wanted);
            }
        }
        Ok(())
    }
}

fn is_removal(step: &Step<Server>) -> bool {
    step.before.is_some() && step.after.is_none()
}
