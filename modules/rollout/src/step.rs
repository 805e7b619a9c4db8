//! Carries out one step on one balancer: [`Desired`] in, [`End`] out.

mod claim;
#[cfg(test)]
mod tests;
mod work;

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use sluice_capacity::MinAvailable;
use sluice_sys::lock::Lock;
use sluice_sys::wait::{Clock, Deadline};

use self::claim::Claim;
use self::work::Work;
use crate::balancer::Balancer;
use crate::decide::{Decision, Situation, Step, decide, respect_operators};
use crate::journal::{Journal, Notice};
use crate::member::Member;
use crate::observation::{note_slots, observe_those_found, recall, under_one_name};
use crate::record::{self, Entry, Key, Record, Setting, neighbours, unfinished};
use crate::request::{Desired, End};
use crate::survey::{Locked, LockedByNeighbour, RecordedHost, ServerStatus, Standing, recorded_hosts};

/// How long an undo waits for an interrupted drain to notice that its controller has gone, and exit.
const ABANDONED_DRAIN: Duration = Duration::from_secs(10);

pub struct Plan {
    desired: Desired,
    balancer: Box<dyn Balancer>,
    /// Locked from the observation until traffic has stopped, and never during a wait.
    record: Record,
    decision: Decision,
}

impl Plan {
    /// Changes nothing.
    pub fn new(desired: Desired, balancer: Box<dyn Balancer>, journal: &mut Journal) -> Result<Self> {
        Lock::await_free(
            (desired.step == Step::Undo).then(|| lock_name(&desired)).into_iter(),
            ABANDONED_DRAIN,
        );
        let record = Record::open(&desired.record_folder)?;
        let mut plan = Self::with_record(desired, balancer, record, journal)?;
        journal.notices.extend(plan.decision.disabled.drain(..).map(Notice::StaysDisabled));
        journal.notices.extend(plan.decision.let_in.drain(..).map(Notice::LetIn));
        journal.surprises.append(&mut plan.decision.surprises);
        Ok(plan)
    }

    fn with_record(
        mut desired: Desired,
        mut balancer: Box<dyn Balancer>,
        record: Record,
        journal: &mut Journal,
    ) -> Result<Self> {
        let mut entries = record.entries.clone();
        recall(&mut entries, &desired.remembered);
        note_slots(&mut desired.hosts, &entries);
        let (members, miss) = match desired.step {
            Step::Survey | Step::Status => observe_those_found(&mut *balancer, &mut desired.hosts)?,
            Step::Forget | Step::Note => (Vec::new(), None),
            _ => (balancer.observe(&desired.hosts)?, None),
        };
        let mut entries = under_one_name(&entries, &members, &*balancer);
        respect_operators(&mut entries, &members, &desired.claimant, balancer.out());
        journal.roster =
            balancer.roster().into_iter().filter(|it| it.backup || desired.lists_servers).collect();
        if matches!(desired.step, Step::Survey | Step::Check | Step::Stop | Step::Drain)
            || desired.step == Step::Restore && desired.remembered.is_empty()
        {
            require_free_of_neighbours(&desired, &members, &*balancer)?;
        }
        if desired.step == Step::Survey {
            journal.recorded_hosts = recorded_hosts(&entries, &members);
            journal.unfinished = record.hosts.clone();
            journal.standing = Some(Standing::of(&entries, &members));
        }
        let Desired { step, run, claimant, hosts, share, .. } = &desired;
        let (now, out) = (humantime::format_rfc3339_seconds(SystemTime::now()).to_string(), balancer.out());
        let situation =
            Situation { step: *step, run, claimant, now: &now, hosts, share: *share, out, entries: &entries };
        let decision = decide(&situation, members.clone()).map_err(|theirs| {
            let recorded_host = |entry: &Entry| {
                RecordedHost::of(entry, members.iter().find(|member| member.key == entry.key))
            };
            journal.recorded_hosts = theirs.iter().map(recorded_host).collect();
            Locked(journal.recorded_hosts.clone())
        })?;
        for (member, entry) in decision.moves.iter().filter(|_| !matches!(step, Step::Undo | Step::Weigh)) {
            let entry = entry.clone().unwrap_or_else(|| situation.as_found(member));
            share.map_or(Ok(()), |share| share.admit(member, &entry))?;
        }
        match step {
            Step::Status => {
                let sessions = balancer.sessions(&Vec::from_iter(&members))?;
                let rows = decision.moves.iter().zip(sessions);
                journal.servers = rows
                    .map(|((member, entry), open)| ServerStatus::of(member, entry.as_ref(), open))
                    .collect();
            }
            // A failed host is released even if it cannot be taken out.
            Step::Release | Step::Undo | Step::Start | Step::Restore => {}
            Step::Weigh | Step::Note | Step::Forget => {}
            Step::Survey => balancer.check(&Vec::from_iter(&members), MinAvailable::NONE, journal)?,
            _ => balancer.check(&Vec::from_iter(&members), desired.floor, journal)?,
        }
        miss.map_or(Ok(Plan { desired, balancer, record, decision }), Err)
    }

    /// Each server whose setting is to change, with the setting before and after.
    pub fn changes(&self) -> impl Iterator<Item = (&Key, Setting, Setting)> {
        let step = self.desired.step;
        let change = move |(member, entry): &'_ (Member, Option<Entry>)| match entry {
            Some(entry) if step.puts_back() => entry.was,
            _ if step.only_reads() => member.setting,
            _ => self.balancer.out(),
        };
        let moves =
            self.decision.moves.iter().map(move |moving| (&moving.0.key, moving.0.setting, change(moving)));
        moves.filter(|(_, before, after)| before != after)
    }

    fn unfinished(&self) -> unfinished::Hosts {
        let Desired { step, hosts, .. } = &self.desired;
        let mut known = unfinished::updated(self.record.hosts.clone(), hosts);
        known.retain(|name, _| *step != Step::Forget || hosts.iter().all(|host| host.name != *name));
        known
    }

    pub fn apply(mut self, clock: &dyn Clock, journal: &mut Journal) -> Result<End> {
        if self.desired.step.only_reads() {
            return Ok(End::Reached);
        }
        let has_content = !self.decision.entries.is_empty() || !self.unfinished().is_empty();
        if has_content && !self.record.is_locked() {
            // There was no folder to lock, so another rollout may have acted since the observation.
            let record = Record::create(&self.desired.record_folder)?;
            self = Self::with_record(self.desired, self.balancer, record, journal)?;
        }
        let hosts = self.unfinished();
        let Plan { desired, balancer, mut record, decision: Decision { moves, entries, .. } } = self;
        let moving: HashSet<&Key> = moves.iter().map(|(member, _)| &member.key).collect();
        let claim =
            Claim::new(&desired.record_folder, entries.iter().filter(|entry| moving.contains(&entry.key)));
        // The record comes first: a run that is killed in between leaves an entry too many, which is harmless.
        let is_news = entries != record.entries || hosts != record.hosts;
        record.replace_whole(entries, hosts)?;
        journal.changed |= is_news;

        // An undo waits for this lock, or a drain that is still running would take out again what the undo puts back.
        let is_leaving = matches!(desired.step, Step::Stop | Step::Drain);
        let _leaving = is_leaving.then(|| Lock::acquire_within(&lock_name(&desired), Duration::ZERO));
        let deadline = Deadline::on(clock, desired.timeout);
        let mut work = Work { desired: &desired, balancer, moves: &moves, claim, deadline, journal };
        let end = match desired.step {
            Step::Forget | Step::Note => return Ok(End::Reached),
            Step::Weigh => work.weigh(record),
            step if step.puts_back() => work.put_back(record),
            _ => work.take_out(record),
        };
        if work.journal.standing.is_none() {
            // Report the first error. If this fails too, the missing standing tells the caller that the state is
            // unknown.
            work.finish(None, |_, _| true).ok();
        }
        end
    }
}

fn lock_name(desired: &Desired) -> String {
    format!("rollout-leaving-{:.40}", desired.run)
}

fn require_free_of_neighbours(desired: &Desired, members: &[Member], balancer: &dyn Balancer) -> Result<()> {
    for (file, entries) in neighbours::read(&desired.record_folder, record::parse, record::MAX_BYTES) {
        let mut theirs = recorded_hosts(&under_one_name(&entries, members, balancer), members);
        theirs.retain(|it| (it.locked || it.out) && members.iter().any(|member| member.host == it.host));
        ensure!(theirs.is_empty(), LockedByNeighbour(theirs, file));
    }
    Ok(())
}
