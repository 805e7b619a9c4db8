//! Brings a service to a desired state: lock, read, plan, change, wait, read back.

mod holds;
mod needs;
mod order;
mod safeguards;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sluice_sys::lock::Lock;
use sluice_sys::wait::{Clock, Deadline};

pub use self::order::Wait;
use self::order::{Fate, Preparation};
use crate::address::ServiceKey;
use crate::drain::{self, Sessions};
use crate::keepalived::Keepalived;
use crate::kernel::{Command, Ipvs, Servers, host};
use crate::plan::{Desired, DesiredServer, DesiredService, Plan, State, Step, with_removed};
use crate::table::{Live, Server, Service};
use crate::{Notice, Refusal, rules};

/// Keeps other tasks on this director from changing the service between our read and our write.
///
/// Every change needs it, even one with no floor, because the kernel only replaces whole entries.
fn lock(key: ServiceKey) -> Result<Lock> {
    Lock::acquire(&format!("ipvs/{key}"))
}

/// How far one server of the plan has come.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The entry as it was last read.
    pub entry: Option<Server>,
    pub waited: Duration,
    pub left: Sessions,
    pub cut: Sessions,
    /// It was waited for, is empty, and new connections cannot reach it.
    pub drained: bool,
}

pub struct Outcome {
    /// A drain that timed out is not an error here, but [`End::NotDrained`].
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

/// A plan, with the locks that keep it valid until it is applied.
pub struct Job {
    pub plan: Plan,
    /// Also sets the traffic counters of the service and its servers to zero, at the end.
    pub zero_counters: bool,
    service: Option<Service>,
    progress: Vec<Progress>,
    wait: Option<Wait>,
    ipvs: Ipvs,
    table: Servers,
    desired: Desired,
    keepalived: Keepalived,
    /// The plan that was made before keepalived was waited for.
    first_plan: Option<Plan>,
    wrote_files: bool,
    locks: Vec<Lock>,
}

impl Job {
    /// Changes nothing.
    pub fn prepare(desired: &Desired, wait: Option<Wait>) -> Result<Self> {
        let mut ipvs = Ipvs::open()?;
        let key = desired.key;
        let has_servers = !desired.servers.is_empty()
            || desired.exclusive
            || matches!(desired.service, DesiredService::Absent);
        let has_holds = desired.servers.iter().any(|server| server.track_file.is_some());
        let (mut keepalived, locks) = match has_servers {
            true => Keepalived::observe_locked(has_holds, || lock(key))?,
            false => (Keepalived::default(), vec![lock(key)?]),
        };
        let service = ipvs.service(desired.key)?.map(|service| service.entry);
        // A listing can skip a server, which then looks absent. Adding it again fails safely, but a removal
        // or a drain would wrongly succeed, so those list again.
        let removes = desired.exclusive || desired.servers.iter().any(|server| server.state == State::Absent);
        let is_found = |server: &DesiredServer, table: &Servers| {
            (server.creates && !keepalived.services.contains_key(&key))
                || server.locate(key, table).is_ok_and(|address| table.contains_key(&address))
        };
        let table = ipvs.servers_until(key, |table| {
            !removes && desired.servers.iter().all(|server| is_found(server, table))
        })?;
        for (server, file) in
            desired.servers.iter().filter_map(|server| Some((server, server.track_file.as_ref()?)))
        {
            let address = server.locate(key, &with_removed(&table, key, &keepalived))?;
            keepalived.assume((key, address), table.get(&address).map(|server| server.entry), file)?;
        }
        let mut plan = Plan::new(desired, service.clone(), &table, &keepalived)?;
        plan.notices.extend(keepalived.notice());
        let scheduler = plan.service.after.as_ref().map(|service| &service.scheduler);
        if scheduler != service.as_ref().map(|service| &service.scheduler) {
            scheduler.map_or(Ok(()), host::find_scheduler)?;
        }
        let progress =
            plan.servers.iter().map(|(_, step)| Progress { entry: step.before, ..Default::default() });
        let mut job = Job {
            progress: progress.collect(),
            plan,
            zero_counters: false,
            service,
            wait,
            ipvs,
            table,
            desired: desired.clone(),
            keepalived,
            first_plan: None,
            wrote_files: false,
            locks,
        };
        job.ensure_found()?;
        job.safeguard()?;
        Ok(job)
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
        self.locks.clear();
        if !matches!(end, Ok(End::Reached)) {
            // The first error is the one to report.
            self.observe().ok();
        }
        self.finish(end)
    }

    fn finish(self, end: Result<End>) -> Outcome {
        let Job { mut plan, service, progress, ipvs, first_plan, wrote_files, .. } = self;
        if let Some(mut first) = first_plan {
            for (address, step) in &mut plan.servers {
                let earlier = first.servers.iter().find(|(earlier, _)| earlier == address);
                step.before = earlier.map_or(step.before, |(_, earlier)| earlier.before);
            }
            plan.notices.append(&mut first.notices);
            plan.handover.intended = first.handover.intended;
            plan.handover.files.append(&mut first.handover.files);
        }
        Outcome { end, plan, service, progress, changed: ipvs.has_changed() || wrote_files }
    }

    fn carry_out(&mut self, clock: &dyn Clock) -> Result<End> {
        ensure!(!self.plan.lacks_service(), Refusal::MissingService(self.plan.key));
        self.await_listening(clock)?;
        self.release(clock)?;
        self.cure()?;
        self.configure()?;
        self.cure_for_late_clients()?;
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

    /// Makes every change except the removals.
    fn configure(&mut self) -> Result<()> {
        let Preparation { stages: [service, serving, _], .. } =
            Preparation::of(&self.plan, self.wait.is_some());
        [service, serving].iter().try_for_each(|commands| self.ipvs.execute(self.plan.key, commands))?;
        self.hold()?;
        let Preparation { stages: [.., quiescent], servers } =
            Preparation::of(&self.plan, self.wait.is_some());
        self.ipvs.execute(self.plan.key, &quiescent)?;
        if self.ipvs.has_changed() {
            let Step { before, after } = self.plan.service.clone();
            self.verify(after.or(before).as_ref(), &servers)?;
        }
        self.count_sessions()
    }

    /// Waits for the servers to empty. Returns the indexes of those whose remaining sessions fail the task.
    fn drain(&mut self, clock: &dyn Clock) -> Result<Vec<usize>> {
        let (mut out, mut stuck) = (self.out(), Vec::new());
        out.retain(|index| self.takes_out(*index) || self.wait.is_some_and(|wait| wait.is_required));
        let Some((wait, service)) = self.wait.zip(self.service.as_ref()).filter(|_| !out.is_empty()) else {
            return Ok(stuck);
        };
        self.locks.clear();
        let sysctls = host::sysctls();
        let addresses: Vec<SocketAddr> = out.iter().map(|index| self.plan.servers[*index].0).collect();
        let outcomes = drain::wait(&mut self.ipvs, service, &addresses, &Deadline::on(clock, wait.budget))?;
        for (index, mut drained) in out.into_iter().zip(outcomes) {
            let (server, step) = &self.plan.servers[index];
            // The UDP flows of a removed server move to the others.
            if is_removal(step)
                && self.plan.service.after.is_some()
                && sysctls.expire_nodest_conn
                && !wait.is_required
            {
                drained.left.udp_flows = 0;
            }
            (self.progress[index].waited, self.progress[index].left) = (drained.waited, drained.left);
            let may_return = self.plan.notices.contains(&Notice::NoHold((service.key, *server)))
                || (self.keepalived.unread.is_some() && !self.plan.handover.held.contains(server));
            let is_in_doubt = (may_return && step.after.is_some())
                || self.plan.notices.contains(&Notice::KeepalivedWillAdd((service.key, *server)))
                || (self.table[server].connections != Default::default()
                    && sysctls.reused_ports(service, self.table[server].entry.method, true).is_some());
            self.progress[index].drained = drained.left.total() == 0 && !drained.vanished && !is_in_doubt;
            match Fate::of(step, drained, wait, self.desired.allow_exposure) {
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
        if self.locks.is_empty() {
            self.locks.push(lock(key)?);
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
            let is_awaited = self.plan.handover.awaited.contains(&self.plan.servers[*index].0);
            !is_awaited
                && self.progress[*index].entry.is_some()
                && after.is_none_or(|server| server.weight == 0)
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
                 may be changing the table. The task stopped partway; stop the other writer, and run it again"
            )
        };
        if self.service.as_ref() != service {
            let [found, wanted] =
                [self.service.as_ref(), service].map(|entry| entry.map(rules::service_options));
            return differs(format!("the service {key}"), found, wanted);
        }
        for (((address, _), progress), wanted) in self.plan.servers.iter().zip(&self.progress).zip(servers) {
            // keepalived may be giving it a weight at this moment.
            if progress.entry != *wanted && !self.plan.handover.awaited.contains(address) {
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
