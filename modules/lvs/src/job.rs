//! Carries a request out: lock, read, plan, change, wait, read back.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sluice_capacity::Lock;
use sluice_wait::Deadline;

use crate::address::ServiceKey;
use crate::drain::{self, Drained, Sessions};
use crate::kernel::{Command, Ipvs, Servers, host};
use crate::plan::{Plan, Request, State, Step};
use crate::rules;
use crate::table::{Live, Server, Service};

/// Makes reading a service and changing it one step among the tasks on this director.
///
/// Every change needs it, guarded or not: the kernel edits only whole entries.
pub fn lock(key: ServiceKey) -> Result<Lock> {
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

/// A plan, with the lock that keeps it true until it is applied.
pub struct Job {
    pub plan: Plan,
    /// The service as it was last read.
    pub service: Option<Service>,
    /// One for each of the plan's servers. Kept up to date through a failure too.
    pub progress: Vec<Progress>,
    wait: Option<Wait>,
    ipvs: Ipvs,
    table: Servers,
    lock: Option<Lock>,
}

impl Job {
    /// Changes nothing.
    pub fn prepare(request: &Request, wait: Option<Wait>) -> Result<Self> {
        let mut ipvs = Ipvs::open()?;
        let lock = Some(lock(request.key)?);
        let service = ipvs.service(request.key)?.map(|service| service.entry);
        // A server missed by the list would pass for absent. Adding it fails, but removing it would not.
        let removes = request.exclusive || request.servers.iter().any(|server| server.state == State::Absent);
        let table = ipvs.servers_until(request.key, |_| !removes)?;
        let mut plan = Plan::new(request, service.clone(), &table)?;
        let scheduler = plan.service.after.as_ref().map(|service| &service.scheduler);
        if scheduler != service.as_ref().map(|service| &service.scheduler) {
            scheduler.map_or(Ok(()), host::find_scheduler)?;
        }
        if wait.is_some() && plan.servers.iter().any(|(_, step)| is_removal(step)) {
            plan.warnings.extend(plan.service.after.as_ref().and_then(drain::refusal_warning));
        }
        let progress =
            plan.servers.iter().map(|(_, step)| Progress { entry: step.before, ..Default::default() });
        Ok(Job { progress: progress.collect(), plan, service, wait, ipvs, table, lock })
    }

    /// Whether the table has, or may have, changed.
    pub fn has_changed(&self) -> bool {
        self.ipvs.has_changed()
    }

    /// Fills in the progress as if the plan had been applied, with the sessions that there are now.
    pub fn predict(&mut self) -> Result<()> {
        self.count_sessions()?;
        self.service = self.plan.service.after.clone();
        for (progress, (_, step)) in self.progress.iter_mut().zip(&self.plan.servers) {
            progress.entry = step.after;
            if is_removal(step) && self.wait.is_none() {
                progress.cut = std::mem::take(&mut progress.left);
            }
        }
        Ok(())
    }

    /// Adds before it takes away, so that the service has servers throughout.
    pub fn apply(&mut self) -> Result<()> {
        ensure!(!self.plan.lacks_service(), missing_service(self.plan.key));
        let outcome = self.configure().and_then(|()| self.drain()).and_then(|()| self.remove());
        self.lock = None;
        if outcome.is_err() {
            // The first error is the one to report.
            self.observe().ok();
        }
        outcome
    }

    pub fn zero_counters(&mut self) -> Result<()> {
        self.ipvs.execute(self.plan.key, &[Command::ZeroCounters])
    }

    /// All but the removals. A server that is to go after a wait gets weight 0.
    fn configure(&mut self) -> Result<()> {
        let (key, Step { before, after }) = (self.plan.key, &self.plan.service);
        if let Some(service) = after.as_ref().filter(|_| before != after) {
            let command = if before.is_some() { Command::EditService } else { Command::AddService };
            self.ipvs.execute(key, &[command(service)])?;
        }
        let service = after.clone().or(before.clone());
        let interim = |step: &Step<Server>| match step.after {
            None if self.wait.is_some() => step.before.map(|server| Server { weight: 0, ..server }),
            _ => step.after.or(step.before),
        };
        let targets: Vec<Option<Server>> = self.plan.servers.iter().map(|(_, step)| interim(step)).collect();
        let (mut serving, mut quiescent) = (Vec::new(), Vec::new());
        for ((_, step), target) in self.plan.servers.iter().zip(&targets) {
            if let Some(server) = target.filter(|_| *target != step.before) {
                let command = if step.before.is_some() { Command::EditServer } else { Command::AddServer };
                if server.weight > 0 { &mut serving } else { &mut quiescent }.push(command(server));
            }
        }
        self.ipvs.execute(key, &serving)?;
        self.ipvs.execute(key, &quiescent)?;
        if self.has_changed() {
            self.verify(service.as_ref(), &targets)?;
        }
        self.count_sessions()
    }

    fn drain(&mut self) -> Result<()> {
        let (Some(wait), Some(service)) = (self.wait, self.service.clone()) else { return Ok(()) };
        let out = self.out();
        if out.is_empty() {
            return Ok(());
        }
        self.lock = None;
        let addresses: Vec<SocketAddr> = out.iter().map(|index| self.plan.servers[*index].0).collect();
        let outcomes = drain::wait(&mut self.ipvs, &service, &addresses, &Deadline::after(wait.budget))?;
        let mut stuck = Vec::new();
        for (index, Drained { waited, left, vanished }) in out.into_iter().zip(outcomes) {
            let (address, step) = &self.plan.servers[index];
            (self.progress[index].waited, self.progress[index].left) = (waited, left);
            if vanished {
                let news = format!(
                    "something else removed the server {address} of {} while it was draining",
                    service.key
                );
                ensure!(step.after.is_none(), "{news}; run the task again to add it back");
                self.plan.warnings.push(news);
            }
            if left.total() > 0 && !(wait.shutdown_sessions && step.after.is_none()) {
                stuck.push((*address, left, step.after.is_some()));
            }
        }
        let Some((address, left, stays)) = stuck.first() else { return Ok(()) };
        let others = match stuck.len() - 1 {
            0 => String::new(),
            count => format!(", and {count} more of its servers are not empty"),
        };
        bail!(
            "timed out after {:?}: the server {address} of {} still has {left}{others}. It stays at weight \
             0. Raise wait_retries, or set {}shutdown_sessions: true to remove it regardless",
            wait.budget,
            service.key,
            if *stays { "state: absent and " } else { "" }
        )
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

pub fn missing_service(key: ServiceKey) -> String {
    format!(
        "the service {key} does not exist; check protocol and service_address, or add it with \
         sluice.lb.lvs_service"
    )
}
