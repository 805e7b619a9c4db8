//! The checks and settings that keep a job from losing requests.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sluice_sys::proc;
use sluice_sys::text::close_matches;
use sluice_sys::wait::{Clock, Deadline};

use super::needs::{self, Exit};
use super::{Job, is_removal};
use crate::address::ServiceKey;
use crate::cure::EXPIRE_NODEST_CONN;
use crate::kernel::{Command, host};
use crate::plan::{DesiredServer, DesiredService, State, with_removed};
use crate::{Cure, Notice, Refusal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

impl Job {
    /// A mistyped address would pass for a server that is out, and the deploy would then run on a live one.
    pub(super) fn ensure_found(&mut self) -> Result<()> {
        let (key, wanted) = (self.plan.key, &self.desired.servers);
        let nearest = |given: String, known: Vec<String>| -> Vec<String> {
            close_matches(&given, known.iter().map(String::as_str)).into_iter().map(String::from).collect()
        };
        let will_exist = self.plan.service.after.is_some();
        if self.plan.service.before.is_none() {
            let is_drain = |it: &DesiredServer| {
                it.must_exist == Some(true) && !(will_exist && it.packet_forward_method.is_some())
            };
            let fails = self.desired.must_exist || (!wanted.is_empty() && wanted.iter().all(is_drain));
            if fails || !(will_exist || self.plan.lacks_service()) {
                let known =
                    self.ipvs.services()?.iter().map(|service| service.entry.key.to_string()).collect();
                self.plan.nearest = nearest(key.to_string(), known);
            }
            ensure!(
                !fails,
                Refusal::NotFound { service: key, server: None, nearest: self.plan.nearest.clone() }
            );
            return Ok(());
        }
        let pool = with_removed(&self.table, key, &self.keepalived);
        for (wanted, (address, step)) in wanted.iter().zip(&self.plan.servers) {
            let is_sought = wanted.must_exist == Some(true) || wanted.state == State::Absent;
            if !is_sought || pool.contains_key(address) || step.after.is_some() {
                continue;
            }
            // An entry that the task lists too, or that has another method than the one given, is not the one meant.
            let other_port = pool.values().map(|it| it.entry).find(|it| {
                it.address.ip() == address.ip()
                    && wanted.packet_forward_method.is_none_or(|method| method == it.method)
                    && self.plan.servers.iter().all(|(listed, _)| *listed != it.address)
            });
            let nearest = match other_port {
                Some(other) => vec![other.address.to_string()],
                None => nearest(address.to_string(), pool.keys().map(ToString::to_string).collect()),
            };
            if wanted.must_exist.unwrap_or(other_port.is_some()) {
                bail!(Refusal::NotFound { service: key, server: Some(*address), nearest });
            }
            if self.plan.nearest.is_empty() {
                self.plan.nearest = nearest;
            }
        }
        Ok(())
    }

    /// Whether the task itself takes out the plan's server of this index.
    pub(super) fn takes_out(&self, index: usize) -> bool {
        is_removal(&self.plan.servers[index].1)
            || (self.plan.service.after.is_some()
                && self.desired.servers.get(index).is_some_and(|it| it.weight == Some(0)))
    }

    /// Adds the needed settings to the plan, and refuses a change that would still lose requests.
    pub(super) fn safeguard(&mut self) -> Result<()> {
        let mut needs = self.own_needs();
        needs.extend(self.needs_of_shared_holds()?);
        let plan = &mut self.plan;
        for need in needs {
            if let (Notice::Cured(Cure::Fallback(key, _)), Some(service)) = (&need, &mut plan.service.after)
                && *key == service.key
            {
                service.scheduler_flags.set_fallback();
            }
            if !plan.notices.contains(&need) {
                plan.notices.push(need);
            }
        }
        // A hold named by `track_file` is verified in the IPVS table, so it is safe even if keepalived does
        // not answer.
        let is_unheld = |index: usize| {
            self.takes_out(index) && self.desired.servers.get(index).is_none_or(|it| it.track_file.is_none())
        };
        let stops = |notice: &Notice| match notice {
            Notice::KeepalivedUnread { .. } => (0..self.plan.servers.len()).any(is_unheld),
            _ => notice.casts_doubt_on_drain(),
        };
        match self.plan.notices.iter().position(stops).filter(|_| !self.desired.allow_exposure) {
            Some(index) => bail!(Refusal::Exposure(Box::new(self.plan.notices.remove(index)))),
            None => Ok(()),
        }
    }

    fn own_needs(&self) -> Vec<Notice> {
        let (plan, mut needs) = (&self.plan, Vec::new());
        let Some(service) = plan.service.after.as_ref().or(plan.service.before.as_ref()) else {
            return needs;
        };
        let is_listed = |address| plan.servers.iter().any(|(listed, _)| listed == address);
        // New settings must not turn away the clients of a server that is out already.
        let mut has_weight_0 = plan.service.changes()
            && (self.table.iter().any(|(address, server)| server.entry.weight == 0 && !is_listed(address))
                || plan.servers.iter().any(|(_, step)| step.after.is_some_and(|server| server.weight == 0)));
        let mut sysctls = None;
        for index in (0..plan.servers.len()).filter(|index| self.takes_out(*index)) {
            let (address, step) = &plan.servers[index];
            let exit = match (&plan.service.after, step.after) {
                (None, _) => Exit::RemovedWithService,
                (_, None) => Exit::Removed,
                _ => Exit::WeightZero,
            };
            has_weight_0 |= step.after.is_some() || (is_removal(step) && self.wait.is_some());
            if let Some(server) = self.table.get(address) {
                let sysctls = *sysctls.get_or_insert_with(host::sysctls);
                needs.extend(needs::of_server(service, server, exit, self.wait, sysctls));
            }
        }
        let has_several =
            self.table.len() + plan.servers.iter().filter(|it| it.1.before.is_none()).count() > 1;
        if has_weight_0 && has_several && plan.service.after.is_some() {
            let gives_flags =
                matches!(&self.desired.service, DesiredService::Present(it) if it.scheduler_flags.is_some());
            needs.extend(needs::of_scheduler(service, !gives_flags));
        }
        needs
    }

    /// As `own_needs`, for the servers that a shared track file also takes out. Checks the floor of their
    /// services too.
    fn needs_of_shared_holds(&mut self) -> Result<Vec<Notice>> {
        let (also_held, mut needs) = (&self.plan.handover.also_held, Vec::new());
        for key in also_held.iter().map(|place| place.0).collect::<BTreeSet<_>>() {
            let Some(service) = self.ipvs.service(key)?.map(|service| service.entry) else { continue };
            let pool = with_removed(&self.ipvs.all_servers(key)?, key, &self.keepalived);
            if key != self.plan.key {
                needs.extend(self.plan.guard_other(self.desired.floor, key, &pool)?.map(Notice::LastServer));
                needs.extend(needs::of_scheduler(&service, true).filter(|_| pool.len() > 1));
            }
            for (_, server) in pool.iter().filter(|(address, _)| also_held.contains(&(key, **address))) {
                needs.extend(needs::of_server(
                    &service,
                    server,
                    Exit::WeightZero,
                    self.wait,
                    host::sysctls(),
                ));
            }
        }
        Ok(needs)
    }

    /// Turns on the planned settings. The job's own service gets its fallback flag later, in `configure`.
    pub(super) fn cure(&mut self) -> Result<()> {
        for cure in Vec::from_iter(self.plan.cures().cloned()) {
            match cure {
                Cure::ExpireNodestConn => match proc::set(EXPIRE_NODEST_CONN, "1") {
                    Ok(()) => self.wrote_files = true,
                    Err(cause) => {
                        let notice = Notice::Uncured(cause.to_string());
                        if !self.desired.allow_exposure {
                            bail!(Refusal::Exposure(Box::new(notice)));
                        }
                        self.plan.notices.retain(|it| *it != Notice::Cured(Cure::ExpireNodestConn));
                        self.plan.notices.push(notice);
                    }
                },
                Cure::Fallback(key, _) if key == self.plan.key => {}
                Cure::Fallback(key, _) => {
                    let mut service = self.ipvs.service(key)?.ok_or(Refusal::MissingService(key))?.entry;
                    service.scheduler_flags.set_fallback();
                    self.ipvs.execute(key, &[Command::EditService(&service)])?;
                }
            }
        }
        Ok(())
    }

    /// A server that was idle when the plan was made may have got a client just before it lost its weight.
    pub(super) fn cure_for_late_clients(&mut self) -> Result<()> {
        let expiry = Notice::Cured(Cure::ExpireNodestConn);
        let is_settled = self.plan.notices.iter().any(|it| *it == expiry || matches!(it, Notice::Uncured(_)));
        if is_settled
            || !(self.own_needs().contains(&expiry) || self.needs_of_shared_holds()?.contains(&expiry))
        {
            return Ok(());
        }
        self.plan.notices.push(expiry);
        self.cure()
    }

    /// IPVS has no health checks, so a server must accept a connection before it gets clients.
    pub(super) fn await_listening(&mut self, clock: &dyn Clock) -> Result<()> {
        let (Some(check), key @ ServiceKey::Tcp(_)) = (self.desired.check, self.plan.key) else {
            return Ok(());
        };
        // A pool that has no clients yet may be declared before its servers run.
        let checks_new =
            check.is_required || self.table.values().any(|it| it.connections != Default::default());
        let returning = self.plan.servers.iter().filter(|(address, step)| {
            address.port() != 0
                && step.after.is_some_and(|server| server.weight > 0)
                && step.before.map_or(checks_new, |server| server.weight == 0)
        });
        let mut unproven = Vec::from_iter(returning.map(|(address, _)| *address));
        let Some(mut failure) = first_not_listening(&mut unproven) else { return Ok(()) };
        self.locks.clear();
        let all_listen = Deadline::on(clock, check.budget).until(|| -> Result<bool> {
            Ok(first_not_listening(&mut unproven).map(|now| failure = now).is_none())
        })?;
        if !all_listen {
            bail!(Refusal::NotListening { place: (key, failure.0), why: failure.1, waited: check.budget });
        }
        // The lock was free meanwhile, so the plan may be out of date.
        *self = Job { zero_counters: self.zero_counters, ..Job::prepare(&self.desired, self.wait)? };
        Ok(())
    }
}

/// Drops servers from the list until one does not accept a connection. Gives that one, and why.
fn first_not_listening(servers: &mut Vec<SocketAddr>) -> Option<(SocketAddr, String)> {
    while let Some(&address) = servers.last() {
        if let Err(cause) = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT) {
            return Some((address, cause.to_string()));
        }
        servers.pop();
    }
    None
}
