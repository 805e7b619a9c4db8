//! A step's changes to its balancer, and its waits.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use sluice_capacity::MinAvailable;
use sluice_sys::wait::Deadline;

use super::claim::Claim;
use crate::balancer::{Balancer, Traffic};
use crate::decide::Step;
use crate::health::{self, Sick};
use crate::journal::{Journal, Notice};
use crate::member::Member;
use crate::ramp::Share;
use crate::record::{Entry, Key, Phase, Record};
use crate::request::{Desired, End};
use crate::survey::Standing;

/// A step that has written its record, and now changes the balancer.
pub struct Work<'a> {
    pub desired: &'a Desired,
    pub balancer: Box<dyn Balancer>,
    pub moves: &'a [(Member, Option<Entry>)],
    pub claim: Claim<'a>,
    pub deadline: Deadline<'a>,
    pub journal: &'a mut Journal,
}

impl Work<'_> {
    pub fn take_out(&mut self, record: Record) -> Result<End> {
        let Desired { step, floor, drain_policy, releases, .. } = *self.desired;
        let members: Vec<&Member> = self.moves.iter().map(|(member, _)| member).collect();
        let traffic = if step == Step::Eject { Traffic::Out } else { Traffic::Stopped };
        let stopped = self.balancer.set(
            &Vec::from_iter(members.iter().map(|member| (*member, traffic))),
            floor,
            self.journal,
        );
        drop(record);
        if step == Step::Release {
            // Release before the wait, because a run that is ending may be killed during it.
            self.claim.edit(|entry| {
                entry
                    .ownership
                    .iter_mut()
                    .for_each(|ownership| (ownership.locked, ownership.phase) = (false, Phase::Failed))
            })?;
        }
        stopped?;
        if !matches!(step, Step::Drain | Step::Release) {
            return Ok(End::Reached);
        }
        let left = self.balancer.await_empty(&members, &self.deadline, drain_policy, self.journal)?;
        if !left.is_empty() {
            return Ok(End::NotDrained(left));
        }
        self.weigh_while_out()?;
        let (members, out) = (self.balancer.observe(&self.desired.hosts)?, self.balancer.out());
        if let Some(member) = members.iter().find(|member| !member.is_out(out)) {
            bail!("something else put {} in service as its drain ended", member.key);
        }
        self.finish(Some(members), |entry, member| {
            if let Some(ownership) = &mut entry.ownership {
                (ownership.arrivals, ownership.changed_at) =
                    (member.map(|it| it.arrivals), member.and_then(|it| it.changed_at));
                if step == Step::Drain {
                    (ownership.phase, ownership.locked) = (Phase::Out, !releases);
                }
            }
            true
        })?;
        Ok(End::Reached)
    }

    /// Sets a ramp's first weight while the server is out, to learn before the deploy whether HAProxy accepts it. A
    /// released host gets its full weight back, in case an operator enables it.
    fn weigh_while_out(&mut self) -> Result<()> {
        let (setting, share) = (self.balancer.out(), self.share());
        let lowered = self.moves.iter().filter_map(|(member, entry)| Some((member, entry.as_ref()?.weight?)));
        let traffic = |full| Traffic::Restored { setting, agent: Some(false), weight: Some(share.of(full)) };
        let changes = Vec::from_iter(lowered.map(|(member, full)| (member, traffic(full))));
        if changes.is_empty() {
            return Ok(());
        }
        self.balancer.set(&changes, MinAvailable::NONE, self.journal)?;
        self.claim.edit(|entry| entry.weight = entry.weight.filter(|_| share != Share::FULL))
    }

    fn share(&self) -> Share {
        self.desired.share.unwrap_or(Share::FULL)
    }

    pub fn weigh(&mut self, _record: Record) -> Result<End> {
        let share = self.share();
        let watched = self.moves.iter().filter_map(|(member, entry)| Some((member, entry.as_ref()?)));
        let watched = Vec::from_iter(watched.filter(|(_, entry)| entry.was.is_in_service()));
        // One that somebody has taken out meanwhile stays out, and is seen not to serve.
        let changes = watched.iter().filter(|(member, entry)| {
            member.setting.is_in_service() && entry.weight.is_some_and(|full| share.of(full) != member.weight)
        });
        let changes = Vec::from_iter(changes.map(|(member, entry)| (*member, restored(entry, share))));
        self.balancer.set(&changes, MinAvailable::NONE, self.journal)?;
        Ok(End::Reached)
    }

    pub fn put_back(&mut self, record: Record) -> Result<End> {
        drop(record);
        let (step, out, share) = (self.desired.step, self.balancer.out(), self.share());
        let is_watched = self.desired.share.is_some();
        let returning = self.moves.iter().filter_map(|(member, entry)| Some((member, entry.as_ref()?)));
        // An undo needs no probe: nothing was deployed to the servers.
        let (mut probed, mut checked): (Vec<_>, Vec<_>) = returning
            .partition(|(member, entry)| member.probe.is_some() && step != Step::Undo && entry.was != out);
        let mut restore = |members: &[(&Member, &Entry)]| {
            let _record = self.claim.reopen()?;
            let moving = members.iter().filter(|(member, entry)| {
                member.setting != entry.was
                    || entry.weight.is_some()
                    || member.agent.is_some_and(|on| on != entry.agent.unwrap_or(true))
            });
            let moving: Vec<_> = moving.map(|(member, entry)| (*member, restored(entry, share))).collect();
            self.balancer.set(&moving, MinAvailable::NONE, self.journal)
        };
        let (mut sick, mut observed) = (Sick::new(), None);
        let due = checked.iter().filter(|(_, entry)| step != Step::Undo && entry.was != out);
        let due = Vec::from_iter(due.map(|(member, _)| *member));
        if !due.is_empty() {
            let unready: HashMap<_, _> =
                self.balancer.await_ready(&due, &self.deadline)?.into_iter().collect();
            sick.extend(due.iter().filter_map(|it| Some((it.host.clone(), unready.get(&it.key)?.clone()))));
            checked.retain(|(member, _)| !sick.contains_key(&member.host));
        }
        restore(&checked)?;
        match step {
            Step::Start => return Ok(End::Reached),
            Step::Restore => {
                sick.extend(health::await_checks(&*self.balancer, &health::due(&checked), &self.deadline)?);
                probed.retain(|(member, _)| !sick.contains_key(&member.host));
                sick.extend(health::restore_once_probed(probed.clone(), &self.deadline, restore)?);
                probed.retain(|(member, _)| !sick.contains_key(&member.host));
                sick.extend(self.await_checks_after_probes(&probed)?);
                let awaited: HashSet<&Key> =
                    self.moves.iter().filter(|_| !is_watched).map(|(member, _)| &member.key).collect();
                let members = health::await_ramps(
                    &mut *self.balancer,
                    &self.desired.hosts,
                    &awaited,
                    &self.deadline,
                    &mut sick,
                )?;
                let ramping = members
                    .iter()
                    .filter(|m| m.ramping && awaited.contains(&m.key) && !sick.contains_key(&m.host));
                self.journal.notices.extend(ramping.map(|member| Notice::StillRamping(member.key.clone())));
                for (member, entry) in
                    members.iter().filter_map(|member| Some((member, self.claim.entry(&member.key)?)))
                {
                    if !member.setting.is_like(entry.was) {
                        let why =
                            format!("{} is {}, and was to be {}", member.key, member.setting, entry.was);
                        sick.entry(member.host.clone()).or_insert(why);
                    }
                }
                observed = Some(members);
            }
            _ => {}
        }
        let sick_members = self.moves.iter().filter(|(member, _)| sick.contains_key(&member.host));
        let kept: HashSet<&Key> = sick_members.map(|(member, _)| &member.key).collect();
        let is_elsewhere = |entry: &Entry, member: &Member| !member.setting.is_like(entry.was);
        self.finish(observed, |entry, member| {
            is_watched
                || kept.contains(&entry.key)
                || member.is_some_and(|member| is_elsewhere(entry, member))
        })?;
        Ok(End::BackExcept(sick))
    }

    /// Takes a host that fails the balancer's checks out again, or keepalived would put it back whenever they passed.
    fn await_checks_after_probes(&mut self, probed: &[(&Member, &Entry)]) -> Result<Sick> {
        let sick = health::await_checks(&*self.balancer, &health::due(probed), &self.deadline)?;
        let members = probed.iter().map(|(member, _)| *member);
        let mut failing = Vec::from_iter(members.filter(|member| sick.contains_key(&member.host)));
        let _record = self.claim.reopen()?;
        // Leave out hosts that only wait for a shared hold to end, or they would keep each other out for ever.
        let waiting = self.balancer.kept_out_by_others(&failing)?;
        failing.retain(|member| !waiting.contains(&member.key));
        self.balancer.set(
            &Vec::from_iter(failing.into_iter().map(|member| (member, Traffic::Out))),
            MinAvailable::NONE,
            self.journal,
        )?;
        Ok(sick)
    }

    /// Edits the step's entries, forgets those that `keep` refuses, and notes where that leaves the hosts.
    pub fn finish(
        &mut self,
        observed: Option<Vec<Member>>,
        mut keep: impl FnMut(&mut Entry, Option<&Member>) -> bool,
    ) -> Result<()> {
        let members = observed.map_or_else(|| self.balancer.observe(&self.desired.hosts), Ok)?;
        let entries =
            self.claim.retain(|entry| keep(entry, members.iter().find(|member| member.key == entry.key)))?;
        self.journal.standing = Some(Standing::of(&entries, &members));
        Ok(())
    }
}

fn restored(entry: &Entry, share: Share) -> Traffic {
    Traffic::Restored {
        setting: entry.was,
        agent: entry.agent,
        weight: entry.weight.map(|full| share.of(full)),
    }
}
