//! The part of a job that goes through keepalived.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use sluice_keepalived::track_file::Holders;
use sluice_sys::wait::{Clock, Deadline};

use super::Job;
use crate::keepalived::{self, Keepalived, Standing};
use crate::{Notice, Place, Refusal};

/// keepalived acts on a track file within milliseconds, unless it is reloading.
const HOLD_TIMEOUT: Duration = Duration::from_secs(10);

impl Job {
    /// Releases holds. If the task waits for keepalived to restore the weights, it then plans again.
    pub(super) fn release(&mut self, clock: &dyn Clock) -> Result<()> {
        self.write_files(false)?;
        let Some(timeout) = self.desired.weight_timeout.filter(|_| !self.plan.handover.awaited.is_empty())
        else {
            return Ok(());
        };
        let places =
            Vec::from_iter(self.plan.handover.awaited.iter().map(|address| (self.plan.key, *address)));
        for place in &places {
            self.ensure_no_other_holds(*place)?;
        }
        self.locks.clear();
        let late = keepalived::await_weight(&mut self.ipvs, &places, &Deadline::on(clock, timeout))?;
        if let Some((place, why)) = late.into_iter().next() {
            bail!(Refusal::NoWeight { place, why, waited: timeout });
        }
        let mut next = Job::prepare(&self.desired, self.wait)?;
        if let Some(address) = next.plan.handover.awaited.first() {
            let why = "keepalived took it out again".into();
            bail!(Refusal::NoWeight { place: (self.plan.key, *address), why, waited: timeout });
        }
        (next.zero_counters, next.wrote_files) = (self.zero_counters, self.wrote_files);
        self.first_plan = Some(std::mem::replace(self, next).plan);
        Ok(())
    }

    fn ensure_no_other_holds(&self, place: Place) -> Result<()> {
        for (file, holders) in
            self.keepalived.real(place).into_iter().flat_map(|real| self.keepalived.holding(real))
        {
            let holders = self.plan.handover.files.get(file).map_or(holders, |(_, after)| after);
            if holders.value() != 0 {
                bail!(Refusal::OthersHold { place, file: file.into(), holders: holders.clone() });
            }
        }
        Ok(())
    }

    /// Takes holds, and waits for keepalived to take the servers out. If it does not, restores the files.
    pub(super) fn hold(&mut self) -> Result<()> {
        if !self.write_files(true)? {
            return Ok(());
        }
        let (key, held) = (self.plan.key, Vec::from_iter(self.plan.handover.held.iter().copied()));
        let mut still_in = None;
        Deadline::after(HOLD_TIMEOUT).until(|| -> Result<bool> {
            let (now, table) = (Keepalived::observe()?, self.ipvs.servers_with(key, &held)?);
            still_in = held.iter().copied().find(|address: &SocketAddr| match now.real((key, *address)) {
                Some(real) => {
                    real.given > 0 || !matches!(now.standing((key, *address), 0), Some(Standing::Held(..)))
                }
                None => table.get(address).is_some_and(|server| server.entry.weight > 0),
            });
            Ok(still_in.is_none())
        })?;
        let Some(address) = still_in else { return Ok(()) };
        for (file, (before, _)) in self.plan.handover.files.iter().filter(|(_, change)| is_hold(change)) {
            self.keepalived.files[file].write(before)?;
        }
        self.plan
            .notices
            .retain(|notice| !matches!(notice, Notice::NowHeld { .. } | Notice::SharedHold { .. }));
        bail!(Refusal::HoldIgnored((key, address)))
    }

    /// Writes the files that gain a hold, or with `holds` false the others. Returns whether there were any.
    fn write_files(&mut self, holds: bool) -> Result<bool> {
        let mut any = false;
        for (file, (_, after)) in
            self.plan.handover.files.iter().filter(|(_, change)| is_hold(change) == holds)
        {
            self.keepalived.files[file].write(after)?;
            (any, self.wrote_files) = (true, true);
        }
        Ok(any)
    }
}

fn is_hold(change: &(Holders, Holders)) -> bool {
    let (Holders::Hosts(before), Holders::Hosts(after)) = change else { return false };
    after.iter().any(|(host, servers)| before.get(host) != Some(servers))
}
