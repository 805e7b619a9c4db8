//! From what is wanted and what is there to the changes. Nothing here touches the kernel.

mod conflict;
mod handover;
mod server;
mod step;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sluice_capacity::{LastServer, MinAvailable, Shortfall};

use crate::address::{Netmask, Protocol, ServiceKey};
use crate::keepalived::Keepalived;
use crate::kernel::Servers;
use crate::table::{Scheduler, SchedulerFlags, Server, Service};
use crate::{Cure, Notice, Refusal};
pub use conflict::Conflict;
use handover::Planner;
pub use handover::{Handover, with_removed};
pub use server::{DesiredServer, State};
pub use step::Step;

/// What is wanted of one service and its servers.
#[derive(Clone)]
pub struct Desired {
    pub key: ServiceKey,
    pub service: DesiredService,
    pub servers: Vec<DesiredServer>,
    /// Remove the servers that are not listed.
    pub exclusive: bool,
    pub floor: MinAvailable,
    /// How long to wait for keepalived to give a weight. `None` only releases holds.
    pub weight_timeout: Option<Duration>,
    pub check: Option<Check>,
    /// Whether the task fails if there is no such service.
    pub must_exist: bool,
    /// Go ahead although requests may still reach a server that is taken out.
    pub allow_exposure: bool,
}

impl Desired {
    /// Only these servers, with no floor and no waiting.
    pub fn servers(key: ServiceKey, servers: Vec<DesiredServer>) -> Self {
        Desired {
            key,
            service: DesiredService::Untouched,
            servers,
            exclusive: false,
            floor: MinAvailable::NONE,
            weight_timeout: None,
            check: None,
            must_exist: false,
            allow_exposure: false,
        }
    }
}

/// Wait for a TCP server to accept a connection before it gets a weight.
#[derive(Clone, Copy)]
pub struct Check {
    pub budget: Duration,
    /// Also for a new server of a service that has no clients.
    pub is_required: bool,
}

#[derive(Clone)]
pub enum DesiredService {
    /// Only servers are meant.
    Untouched,
    Present(Settings),
    Absent,
}

/// What is `None` stays as it is.
#[derive(Clone, Default)]
pub struct Settings {
    pub scheduler: Option<Scheduler>,
    pub scheduler_flags: Option<Vec<String>>,
    /// 0 turns persistence off.
    pub persistence_timeout: Option<u32>,
    pub persistence_netmask: Option<Netmask>,
    pub one_packet: Option<bool>,
}

#[derive(Debug)]
pub struct Plan {
    pub key: ServiceKey,
    pub service: Step<Service>,
    /// The desired servers in their order, then the others that are to go.
    pub servers: Vec<(SocketAddr, Step<Server>)>,
    pub handover: Handover,
    pub notices: Vec<Notice>,
    /// For a "nearest" hint: existing entries that resemble one that was to be removed but does not exist.
    pub nearest: Vec<String>,
}

impl Plan {
    pub fn new(
        desired: &Desired,
        service: Option<Service>,
        table: &Servers,
        keepalived: &Keepalived,
    ) -> Result<Self> {
        let key = desired.key;
        let after = match &desired.service {
            DesiredService::Untouched => service.clone(),
            DesiredService::Present(settings) => Some(settings.applied_to(key, service.as_ref())?),
            DesiredService::Absent => None,
        };
        let service = Step { before: service, after };
        let mut plan = Plan {
            key,
            service,
            servers: Vec::new(),
            handover: Handover::default(),
            notices: Vec::new(),
            nearest: Vec::new(),
        };
        let widened = keepalived.services.contains_key(&key).then(|| with_removed(table, key, keepalived));
        let pool = widened.as_ref().unwrap_or(table);
        let waits = desired.weight_timeout.is_some();
        let mut planner =
            Planner { key, keepalived, table, waits, handover: Handover::default(), notices: Vec::new() };

        let service_goes = matches!(desired.service, DesiredService::Absent);
        let mut listed = BTreeSet::new();
        let mut moved_ports = Vec::new();
        let staying = desired.servers.iter().filter(|it| it.state == State::Present);
        let mut declared = Vec::from_iter(staying.filter_map(|it| it.packet_forward_method));
        declared.dedup();
        for wanted in desired.servers.iter().filter(|_| !service_goes) {
            let (address, mut step) = wanted.step(key, pool, &declared)?;
            if step.before.is_none() && !wanted.creates && plan.service.before.is_some() {
                plan.notices.extend(step.after.take().map(|_| Notice::NothingToDrain((key, address))));
            }
            planner.adapt(wanted, address, &mut step)?;
            if !listed.insert(address) {
                bail!(Conflict::ListedTwice(address));
            }
            moved_ports.extend(
                (!wanted.server_address.matches(address)).then_some((wanted.server_address, address)),
            );
            plan.servers.push((address, step));
        }
        if let [(given, used), others @ ..] = moved_ports.as_slice() {
            plan.notices.push(Notice::PortIgnored { given: *given, used: *used, others: others.len() });
        }
        if desired.exclusive || service_goes {
            let others = table.iter().filter(|(address, _)| !listed.contains(*address));
            plan.servers.extend(
                others.map(|(address, live)| (*address, Step { before: Some(live.entry), after: None })),
            );
        }

        let unlisted = plan.servers[listed.len()..].iter().map(|(address, _)| (key, *address));
        plan.notices.extend(
            unlisted.filter(|place| keepalived.real(*place).is_some()).map(Notice::KeepalivedWillAdd),
        );
        let (handover, notices) = planner.finish()?;
        plan.handover = handover;
        plan.notices.extend(notices);

        let emptied = plan.guard(desired.floor, pool)?;
        // The default floor does not apply to a pool of one, so removals one at a time could otherwise empty
        // a pool that is in use.
        if desired.floor == MinAvailable::OneOfSeveral
            && let [(address, Step { before: Some(_), after: None })] =
                Vec::from_iter(plan.servers.iter().filter(|(_, it)| it.before.or(it.after).is_some()))[..]
            && table.len() == 1
        {
            ensure!(table[address].connections == Default::default(), Refusal::LastInUse((key, *address)));
        }
        plan.notices.extend(emptied.filter(|_| !service_goes).map(Notice::LastServer));
        Ok(plan)
    }

    pub fn cures(&self) -> impl Iterator<Item = &Cure> {
        self.notices
            .iter()
            .filter_map(|notice| if let Notice::Cured(cure) = notice { Some(cure) } else { None })
    }

    /// Whether servers are wanted in a service that neither exists nor is to be made.
    pub fn lacks_service(&self) -> bool {
        self.service.after.is_none() && self.servers.iter().any(|(_, step)| step.after.is_some())
    }

    /// Checks the floor of another service, some of whose servers a shared track file takes out.
    pub fn guard_other(
        &self,
        floor: MinAvailable,
        key: ServiceKey,
        table: &Servers,
    ) -> Result<Option<LastServer>, Shortfall> {
        let serving = || table.iter().filter(|(_, server)| server.entry.weight > 0);
        floor.check(&sluice_capacity::Pool {
            name: &key.to_string(),
            servers: table.len(),
            serving_before: serving().count(),
            serving_after: serving()
                .filter(|(address, _)| !self.handover.also_held.contains(&(key, **address)))
                .count(),
        })
    }

    fn guard(&self, floor: MinAvailable, table: &Servers) -> Result<Option<LastServer>, Shortfall> {
        let serving = |server: &Option<Server>| server.is_some_and(|server| server.weight > 0);
        let count =
            |test: &dyn Fn(&Step<Server>) -> bool| self.servers.iter().filter(|(_, step)| test(step)).count();
        let serving_before = table.values().filter(|server| server.entry.weight > 0).count();
        let is_new = |(address, step): &&(SocketAddr, Step<Server>)| {
            step.after.is_some() && !table.contains_key(address)
        };
        let added = self.servers.iter().filter(is_new).count();
        let stays = |address: &SocketAddr| match self.servers.iter().find(|(listed, _)| listed == address) {
            Some((_, step)) => serving(&step.after),
            None => serving(&table.get(address).map(|server| server.entry)),
        };
        let also_held =
            self.handover.also_held.iter().filter(|(key, address)| *key == self.key && stays(address));
        let removed = count(&|step| step.before.is_some() && step.after.is_none());
        floor.check(&sluice_capacity::Pool {
            name: &self.key.to_string(),
            // The larger of the pool before and after: removing servers must not lower their own floor.
            servers: table.len() + added.saturating_sub(removed),
            serving_before,
            serving_after: serving_before + count(&|step| serving(&step.after))
                - count(&|step| serving(&step.before))
                - also_held.count(),
        })
    }
}

impl Settings {
    fn applied_to(&self, key: ServiceKey, existing: Option<&Service>) -> Result<Service> {
        let mut service = existing.cloned().unwrap_or_else(|| Service::new(key));
        service.scheduler = self.scheduler.clone().unwrap_or(service.scheduler);
        if let Some(names) = &self.scheduler_flags {
            service.scheduler_flags = SchedulerFlags::parse(&service.scheduler, names)?;
        }
        if let Some(seconds) = self.persistence_timeout {
            service.persistence = (seconds > 0).then_some(seconds);
        }
        service.netmask = self.persistence_netmask.unwrap_or(service.netmask);
        service.one_packet = self.one_packet.unwrap_or(service.one_packet);

        ensure!(
            service.persistence.is_some() || key.socket().is_none_or(|socket| socket.port() != 0),
            Conflict::EveryPort(key)
        );
        ensure!(
            self.persistence_netmask.is_none()
                || service.persistence.is_some()
                || self.persistence_timeout.is_some(),
            Conflict::IdleNetmask(key)
        );
        ensure!(
            self.one_packet != Some(true) || matches!(key.protocol(), Protocol::Udp | Protocol::Fwmark),
            Conflict::OnePacket(key)
        );
        Ok(service)
    }
}
