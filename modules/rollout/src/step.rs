//! Carries out one step on one balancer: [`Desired`] in, [`End`] out.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use sluice_capacity::MinAvailable;
use sluice_sys::wait::{Clock, Deadline};

use crate::decide::{Decision, Situation, decide};
use crate::record::{Entry, Key, Record, Setting};
use crate::{Balancer, Host, Journal, Member, Notice, Step, Traffic, probe};

pub struct Desired {
    pub step: Step,
    pub hosts: Vec<Host>,
    /// Tells this taking out from earlier ones.
    pub run: String,
    pub timeout: Duration,
    /// At the timeout, go on in spite of connections.
    pub force: bool,
    pub floor: MinAvailable,
    /// Hosts that failed on another balancer, and are not to go back.
    pub unhealthy: Vec<String>,
    pub record_folder: PathBuf,
}

#[derive(Debug, PartialEq)]
pub enum End {
    Reached,
    /// What was left on each server at the deadline.
    NotDrained(Vec<String>),
    /// All hosts are back and forgotten but these, each with why it is not healthy.
    BackExcept(BTreeMap<String, String>),
}

pub struct Plan {
    desired: Desired,
    balancer: Box<dyn Balancer>,
    /// Held from the observation until traffic has stopped, and never during a wait.
    record: Record,
    decision: Decision,
}

impl Plan {
    /// Changes nothing.
    pub fn new(desired: Desired, balancer: Box<dyn Balancer>, journal: &mut Journal) -> Result<Self> {
        let record = Record::open(&desired.record_folder)?;
        let plan = Self::with_record(desired, balancer, record, journal)?;
        journal.notices.extend(plan.decision.disabled.iter().cloned().map(Notice::StaysDisabled));
        Ok(plan)
    }

    fn with_record(
        desired: Desired,
        mut balancer: Box<dyn Balancer>,
        record: Record,
        journal: &mut Journal,
    ) -> Result<Self> {
        let Desired { step, run, unhealthy, .. } = &desired;
        let members = balancer.observe(&desired.hosts)?;
        if step.takes_out() {
            balancer.guard(&Vec::from_iter(&members), desired.floor, journal)?;
        }
        let situation =
            Situation { step: *step, run, unhealthy, out: balancer.out(), entries: &record.entries };
        let decision = decide(&situation, members);
        Ok(Plan { desired, balancer, record, decision })
    }

    /// Each server whose setting is to change, with the setting before and after.
    pub fn changes(&self) -> impl Iterator<Item = (&Key, Setting, Setting)> {
        let moves = self.decision.moves.iter().map(|(member, after)| (&member.key, member.setting, *after));
        moves.filter(|(_, before, after)| self.desired.step != Step::Check && before != after)
    }

    pub fn apply(self, clock: &dyn Clock, journal: &mut Journal) -> Result<End> {
        let deadline = Deadline::on(clock, self.desired.timeout);
        match self.desired.step {
            Step::Check => Ok(End::Reached),
            step if !step.takes_out() => self.put_back(&deadline, journal),
            _ if self.record.is_locked() || self.decision.entries.is_empty() => {
                self.take_out(&deadline, journal)
            }
            // There was no folder to lock, so another rollout may have acted since the observation.
            _ => {
                let record = Record::create(&self.desired.record_folder)?;
                Self::with_record(self.desired, self.balancer, record, journal)?.take_out(&deadline, journal)
            }
        }
    }

    fn take_out(self, deadline: &Deadline, journal: &mut Journal) -> Result<End> {
        let Plan { desired, balancer, mut record, decision: Decision { moves, entries, .. } } = self;
        // The record comes first: a run that is killed in between leaves an entry too many, which is harmless.
        let is_news = entries != record.entries;
        record.replace(entries)?;
        journal.changed |= is_news;
        let members: Vec<&Member> = moves.iter().map(|(member, _)| member).collect();
        let (traffic, floor) = match desired.step {
            Step::Hold => (Traffic::Out, MinAvailable::NONE),
            _ => (Traffic::Stopped, desired.floor),
        };
        balancer.set(&Vec::from_iter(members.iter().map(|member| (*member, traffic))), floor, journal)?;
        drop(record);
        let left = match desired.step {
            Step::Drain => balancer.await_empty(&members, deadline, desired.force, journal)?,
            _ => Vec::new(),
        };
        Ok(if left.is_empty() { End::Reached } else { End::NotDrained(left) })
    }

    fn put_back(self, deadline: &Deadline, journal: &mut Journal) -> Result<End> {
        let Plan { desired, balancer, record, decision: Decision { moves, .. } } = self;
        let claim = Claim::new(&desired.record_folder, record, moves.iter().map(|(member, _)| &member.key));
        let mut restore = |members: &[(&Member, Setting)]| {
            let _record = claim.reopen()?;
            let moving = members.iter().filter(|(member, was)| member.setting != *was);
            let moving: Vec<_> = moving.map(|(member, was)| (*member, Traffic::Restored(*was))).collect();
            balancer.set(&moving, MinAvailable::NONE, journal)
        };
        // An undoing finds the servers as they were, and has nothing to probe for.
        let (mut probed, checked): (Vec<_>, Vec<_>) = (moves.iter().map(|(member, was)| (member, *was)))
            .partition(|(member, _)| member.probe.is_some() && desired.step != Step::Undo);
        restore(&checked)?;
        let mut unhealthy = BTreeMap::new();
        match desired.step {
            Step::Start => return Ok(End::Reached),
            Step::Restore => {
                unhealthy.extend(balancer.await_healthy(&checked, deadline)?);
                probed.retain(|(member, _)| !unhealthy.contains_key(&member.host));
                unhealthy.extend(restore_once_probed(probed.clone(), deadline, restore)?);
                // A balancer may have checks of its own to pass after the probe.
                probed.retain(|(member, _)| !unhealthy.contains_key(&member.host));
                if !probed.is_empty() {
                    unhealthy.extend(balancer.await_healthy(&probed, deadline)?);
                }
            }
            _ => {}
        }
        let members = moves.iter().map(|(member, _)| member);
        let back: HashSet<&Key> = members
            .filter(|member| !unhealthy.contains_key(&member.host))
            .map(|member| &member.key)
            .collect();
        let mut record = claim.reopen()?;
        record
            .replace(record.entries.iter().filter(|entry| !back.contains(&entry.key)).cloned().collect())?;
        Ok(End::BackExcept(unhealthy))
    }
}

/// The entries that a putting back began with.
///
/// The module outlives a playbook that is killed, and must not enable a server that the rerun is working on.
struct Claim<'a> {
    folder: &'a Path,
    entries: Vec<Entry>,
}

impl<'a> Claim<'a> {
    fn new<'k>(folder: &'a Path, record: Record, keys: impl Iterator<Item = &'k Key>) -> Self {
        let keys: HashSet<&Key> = keys.collect();
        Claim {
            folder,
            entries: record.entries.iter().filter(|entry| keys.contains(&entry.key)).cloned().collect(),
        }
    }

    fn reopen(&self) -> Result<Record> {
        let record = Record::open(self.folder)?;
        let now: HashMap<_, _> = record.entries.iter().map(|entry| (&entry.key, entry)).collect();
        // An entry that is gone was restored by another putting back, which is no conflict.
        match self.entries.iter().find(|entry| now.get(&entry.key).is_some_and(|now| now != entry)) {
            Some(entry) => bail!("another rollout has taken {} out meanwhile", entry.key),
            None => Ok(record),
        }
    }
}

/// Restores each host as soon as all its probes pass. Gives the others, each with why it failed.
fn restore_once_probed(
    mut waiting: Vec<(&Member, Setting)>,
    deadline: &Deadline,
    mut restore: impl FnMut(&[(&Member, Setting)]) -> Result<()>,
) -> Result<BTreeMap<String, String>> {
    let mut unhealthy = BTreeMap::new();
    deadline.until(|| -> Result<bool> {
        let probes: Vec<_> = waiting.iter().flat_map(|(member, _)| &member.probe).collect();
        let outcomes = waiting.iter().zip(probe::run_all(&probes));
        unhealthy = outcomes
            .filter_map(|((member, _), outcome)| Some((member.host.clone(), format!("{:#}", outcome.err()?))))
            .collect();
        restore(&Vec::from_iter(
            waiting.extract_if(.., |(member, _)| !unhealthy.contains_key(&member.host)),
        ))?;
        Ok(waiting.is_empty())
    })?;
    Ok(unhealthy)
}
