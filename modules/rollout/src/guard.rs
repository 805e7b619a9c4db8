//! Keeps drained servers out while the user's tasks run: a reload without a state file puts them back.
//!
//! It guards the entries that its owner has drained. Any later step of the owner's changes them, and so ends it.
//! What it finds goes into the record, where that step reads it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Result;
use sluice_capacity::MinAvailable;
use sluice_sys::wait::{Clock, Deadline};

use crate::balancer::{Balancer, Traffic};
use crate::decide::Surprise;
use crate::journal::{Journal, Notice};
use crate::member::Member;
use crate::observation::{note_slots, observe_those_found, under_one_name};
use crate::record::{Arrivals, Entry, Key, Ownership, Record};
use crate::request::{Desired, End};

/// How often to ask whether the balancer has restarted or reloaded.
const RESTART_POLL: Duration = Duration::from_millis(4);
/// The pause between two full observations. It grows with their duration, to limit the load on a large balancer.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const PAUSES_PER_OBSERVATION: u32 = 30;

pub struct Guard {
    pub desired: Desired,
    pub balancer: Box<dyn Balancer>,
}

impl Guard {
    /// Ends at the timeout. It ends early if clients have reached a released host, since no later step would report
    /// that.
    pub fn run(mut self, clock: &dyn Clock, journal: &mut Journal) -> Result<End> {
        let deadline = Deadline::on(clock, self.desired.timeout);
        loop {
            let began = deadline.elapsed();
            let mut guarded = self.observe(&Record::peek(&self.desired.record_folder)?)?;
            let pause = SHORTEST_PAUSE.max((deadline.elapsed() - began) * PAUSES_PER_OBSERVATION);
            if guarded.iter().any(|(member, entry)| self.has_changed(member, entry)) {
                guarded = self.take_out_again(journal)?;
            }
            if guarded.is_empty() {
                return Ok(End::Reached);
            }
            if !journal.surprises.is_empty() || deadline.remaining().is_zero() {
                return Ok(End::StillGuarding);
            }
            let until = deadline.elapsed() + pause.min(deadline.remaining());
            while deadline.elapsed() < until {
                if self.balancer.has_restarted() {
                    self.hurry_out(&guarded, journal)?;
                    break;
                }
                clock.sleep(RESTART_POLL);
            }
        }
    }

    fn guarded_ownership<'a>(&self, entry: &'a Entry) -> Option<&'a Ownership> {
        entry.ownership.as_ref().filter(|ownership| {
            ownership.owner.id == self.desired.claimant.owner.id && ownership.arrivals.is_some()
        })
    }

    /// The members to keep out. One that has appeared in a new pool gets an entry like those of its host.
    fn observe(&mut self, recorded: &[Entry]) -> Result<Vec<(Member, Entry)>> {
        let mut hosts = self.desired.hosts.clone();
        note_slots(&mut hosts, recorded);
        let (members, _) = observe_those_found(&mut *self.balancer, &mut hosts)?;
        let entries = under_one_name(recorded, &members, &*self.balancer);
        let by_key: HashMap<&Key, &Entry> = entries.iter().map(|entry| (&entry.key, entry)).collect();
        let appeared = |member: &Member| {
            let of_its_host = |entry: &&Entry| {
                entry.key.balancer == member.key.balancer
                    && self
                        .guarded_ownership(entry)
                        .is_some_and(|it| it.host == member.host && it.server == member.server)
            };
            let model = entries.iter().find(of_its_host).filter(|_| member.setting.is_in_service())?;
            let ownership = Ownership {
                arrivals: Some(Arrivals::default()),
                reached: None,
                appeared: true,
                ..model.ownership.clone()?
            };
            // If the pool was only renamed, the host must still serve in it.
            let is_renamed = !members.iter().any(|other| other.key == model.key);
            let served = member.serving || (is_renamed && model.served);
            let (key, was) = (member.key.clone(), member.setting);
            Some(Entry {
                key,
                was,
                served,
                agent: member.agent,
                weight: None,
                ownership: Some(ownership),
                ..model.clone()
            })
        };
        let entry = |member: &Member| match by_key.get(&member.key) {
            Some(&entry) => self.guarded_ownership(entry).map(|_| entry.clone()),
            None => appeared(member),
        };
        Ok(members
            .iter()
            .filter(|it| !it.is_vacated)
            .filter_map(|it| Some((it.clone(), entry(it)?)))
            .collect())
    }

    fn has_changed(&self, member: &Member, entry: &Entry) -> bool {
        let earlier =
            self.guarded_ownership(entry).and_then(|ownership| ownership.arrivals).unwrap_or_default();
        !member.is_out(self.balancer.out())
            || member.arrivals.epoch != earlier.epoch
            || member.arrived_since(earlier) > 0
    }

    fn hurry_out(&self, guarded: &[(Member, Entry)], journal: &mut Journal) -> Result<()> {
        let record = Record::open(&self.desired.record_folder)?;
        let still = guarded.iter().filter(|(_, entry)| record.entries.contains(entry));
        let members = Vec::from_iter(still.map(|(member, _)| member));
        // The observation that follows finds whatever this has missed.
        if self.balancer.hurry_out(&members).unwrap_or(false) {
            journal.changed = true;
            journal.notices.extend(members.iter().map(|member| Notice::OutAgain(member.key.clone())));
        }
        Ok(())
    }

    fn take_out_again(&mut self, journal: &mut Journal) -> Result<Vec<(Member, Entry)>> {
        let mut record = Record::open(&self.desired.record_folder)?;
        let (guarded, out) = (self.observe(&record.entries)?, self.balancer.out());
        write(&mut record, &guarded)?;
        // A host that is being worked on must go out. One that has failed stays in if the pool cannot spare it.
        for (is_locked, floor) in [(true, MinAvailable::NONE), (false, self.desired.floor)] {
            let exposed = guarded.iter().filter(|(member, entry)| {
                self.guarded_ownership(entry).is_some_and(|ownership| ownership.locked == is_locked)
                    && (!member.is_out(out) || member.agent == Some(true))
            });
            let exposed = Vec::from_iter(exposed.map(|(member, _)| (member, Traffic::Out)));
            self.balancer.set(&exposed, floor, journal)?;
            let were_in = exposed.iter().filter(|(member, _)| !member.is_out(out));
            journal.notices.extend(were_in.map(|(member, _)| Notice::OutAgain(member.key.clone())));
        }
        let mut guarded = self.observe(&record.entries)?;
        for (member, ownership) in
            guarded.iter_mut().filter_map(|(member, entry)| Some((member, entry.ownership.as_mut()?)))
        {
            let arrived = member.arrived_since(ownership.arrivals.unwrap_or_default());
            (ownership.arrivals, ownership.changed_at) = (Some(member.arrivals), member.changed_at);
            ownership.reached = Some(ownership.reached.unwrap_or(0) + arrived).filter(|count| *count > 0);
            if arrived > 0 && !ownership.locked {
                journal.surprises.push((member.host.clone(), Surprise::Reached(member.key.clone(), arrived)));
            }
        }
        write(&mut record, &guarded)?;
        Ok(guarded)
    }
}

fn write(record: &mut Record, guarded: &[(Member, Entry)]) -> Result<()> {
    let all = record.entries.iter().chain(guarded.iter().map(|(_, entry)| entry));
    let by_key: BTreeMap<_, _> = all.map(|entry| (&entry.key, entry.clone())).collect();
    record.replace(by_key.into_values().collect())
}
