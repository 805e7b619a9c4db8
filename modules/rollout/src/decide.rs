//! What a step does to each server, from what is observed and what is recorded. Pure.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;

use crate::cordons::{self, Cordoning};
use crate::member::{Host, Member};
use crate::ramp::Share;
use crate::record::{Cordon, Entry, Key, Owner, Ownership, Phase, Setting};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    /// Only reads who has which servers out.
    Survey,
    /// Only reads how each server stands.
    Status,
    /// Only checks that the servers can be taken out.
    Check,
    /// Records them, and stops new traffic.
    Stop,
    /// Also waits for their connections.
    Drain,
    /// Drains them as failed, and releases them.
    Release,
    /// Takes them out without waiting.
    Eject,
    /// Reverses what one run did.
    Undo,
    /// Lets the balancer begin to check the recorded servers.
    Start,
    /// Also waits until they are healthy, and forgets them.
    Restore,
    /// Gives restored servers a share of their weight.
    Weigh,
    /// Only counts how the servers' requests have fared.
    Watch,
    /// Only writes into the record what is unfinished on the hosts.
    Note,
    /// Keeps out those that the claimant has drained, for as long as the record says so.
    Guard,
    /// Drops the entries that no run has locked. It does not ask the balancer, which may no longer have the servers.
    Forget,
}

impl Step {
    pub fn puts_back(self) -> bool {
        matches!(self, Step::Undo | Step::Start | Step::Restore | Step::Weigh)
    }

    pub fn only_reads(self) -> bool {
        matches!(self, Step::Survey | Step::Status | Step::Check)
    }
}

/// The run that asks for a step.
#[derive(Clone, Debug, Default)]
pub struct Claimant {
    pub owner: Owner,
    /// The ids of dead owners, whose servers it takes.
    pub dead_owners: Vec<String>,
    /// The hosts that it has taken out, and so expects to find out.
    pub taken_out: Vec<String>,
    /// The hosts that served here when its run began. They must end serving, even if they were down at their turn.
    pub served: Vec<String>,
    /// Whether it sets or keeps the hosts' cordons. With `None`, it is refused a cordoned host.
    pub cordoning: Option<Cordoning>,
}

pub struct Situation<'a> {
    pub step: Step,
    pub run: &'a str,
    pub claimant: &'a Claimant,
    pub now: &'a str,
    pub hosts: &'a [Host],
    /// For servers that are to be watched, the share of their weight that they get.
    pub share: Option<Share>,
    /// The setting of a server that is out.
    pub out: Setting,
    pub entries: &'a [Entry],
}

#[derive(Default)]
pub struct Decision {
    /// The members that the step acts on, each with its entry if it has one.
    pub moves: Vec<(Member, Option<Entry>)>,
    /// The record, as it must stand before the first change.
    pub entries: Vec<Entry>,
    /// The servers that are out, and that no rollout took out.
    pub disabled: Vec<Key>,
    /// The servers that another run left drained, and that have had traffic since, or can have it.
    pub let_in: Vec<Key>,
    /// What is not as the claimant left it, by host.
    pub surprises: Vec<(String, Surprise)>,
}

#[derive(Debug, PartialEq)]
pub enum Surprise {
    /// It should have been out, and has this setting. The number is how many clients have reached it.
    PutBack(Key, Setting, u64),
    /// It is out, and yet this number of clients has reached it.
    Reached(Key, u64),
    /// It is in service in a pool that did not have it.
    Appeared(Key),
    /// It served in a pool that no longer has it.
    Vanished(Key),
}

/// Fails with the entries that another owner has locked, or that are cordoned.
pub fn decide(situation: &Situation, members: Vec<Member>) -> Result<Decision, Vec<Entry>> {
    let mut entries =
        situation.entries.iter().map(|entry| (entry.key.clone(), entry.clone())).collect::<BTreeMap<_, _>>();
    let recorded = members.iter().filter_map(|member| entries.get(&member.key));
    let cordoned = cordons::of_hosts(situation.entries, &members);
    let refused = cordoned.iter().filter(|_| situation.claimant.cordoning.is_none());
    let theirs =
        Vec::from_iter(recorded.filter(|it| situation.is_anothers(it)).chain(refused.copied()).cloned());
    // An undo is never refused: it touches only what its own run recorded.
    if !theirs.is_empty() && !matches!(situation.step, Step::Survey | Step::Status | Step::Undo | Step::Note)
    {
        return Err(theirs);
    }

    let mut decision = Decision::default();
    entries.retain(|_, entry| situation.step != Step::Forget || !situation.is_released(entry));
    if situation.keeps_the_record() {
        situation.forget_vanished(&members, &mut entries, &mut decision);
    }
    for member in members {
        let found = entries.get(&member.key).cloned();
        let surprise = found.as_ref().and_then(|entry| situation.exposure(&member, entry));
        decision.surprises.extend(surprise.map(|surprise| (member.host.clone(), surprise)));
        let (entry, moves) = match situation.step {
            Step::Survey | Step::Status | Step::Check => (found, true),
            Step::Stop | Step::Drain | Step::Release | Step::Eject => {
                let mut appeared =
                    || situation.is_still_out(&member).then(|| situation.appeared(&member, &mut decision));
                (Some(situation.leaving(&member, found.or_else(|| appeared().flatten()))), true)
            }
            Step::Undo => situation.undoing(found),
            Step::Forget | Step::Guard | Step::Watch | Step::Note => (found, false),
            Step::Weigh => {
                let entry = found.map(|entry| situation.locked(&member, entry, Phase::Watched));
                (entry.clone(), entry.is_some())
            }
            Step::Start | Step::Restore => {
                let entry = situation.returning(&member, found, &mut decision);
                let stays_out = entry.as_ref().map_or(member.setting, |entry| entry.was) == situation.out;
                decision
                    .disabled
                    .extend((stays_out && situation.step == Step::Restore).then(|| member.key.clone()));
                (entry.clone(), entry.is_some())
            }
        };
        let entry = entry.map(|entry| situation.with_cordon(entry, &member, &cordoned));
        entries.extend(entry.clone().map(|entry| (member.key.clone(), entry)));
        decision.moves.extend(moves.then_some((member, entry)));
    }
    situation.expect_those_that_went_down(&mut decision.moves);
    if situation.keeps_the_record() {
        cordons::leave_old_pools(&mut entries, &cordoned, &decision.moves);
    }
    decision.entries = entries.into_values().collect();
    Ok(decision)
}

/// If an operator has enabled and disabled a server since a rollout left it out, records it as disabled by the
/// operator, so that it is not put back.
pub fn respect_operators(entries: &mut [Entry], members: &[Member], claimant: &Claimant, out: Setting) {
    // In seconds. State changes this soon after a reload are the reload's own, and HAProxy rounds its times.
    const RELOADING: u64 = 5;
    const ROUNDING: u64 = 1;
    let by_key: HashMap<&Key, &Member> = members.iter().map(|member| (&member.key, member)).collect();
    for entry in entries {
        let (Some(member), Some(ownership)) = (by_key.get(&entry.key), &entry.ownership) else { continue };
        let (Some(earlier), Some(then)) = (ownership.arrivals, ownership.changed_at) else { continue };
        let ours_until = if earlier.epoch == member.arrivals.epoch { then + ROUNDING } else { RELOADING };
        if ownership.owner.id != claimant.owner.id
            && member.setting == out
            && member.changed_at > Some(ours_until)
        {
            (entry.was, entry.served, entry.served_earlier) = (out, false, false);
        }
    }
}

impl Situation<'_> {
    fn is_ours(&self, entry: &Entry) -> bool {
        entry.ownership.as_ref().is_some_and(|ownership| ownership.locked && self.claims(ownership))
    }

    fn is_anothers(&self, entry: &Entry) -> bool {
        let Some(ownership) = &entry.ownership else { return false };
        ownership.locked
            && !self.claims(ownership)
            && !self.claimant.dead_owners.contains(&ownership.owner.id)
    }

    /// Whether the step brings the hosts' entries up to date.
    fn keeps_the_record(&self) -> bool {
        !self.step.only_reads() && !matches!(self.step, Step::Undo | Step::Note)
    }

    fn with_cordon(&self, entry: Entry, member: &Member, cordoned: &[&Entry]) -> Entry {
        if !self.keeps_the_record() {
            return entry;
        }
        let new = Cordon { owner: self.claimant.owner.clone(), since: self.now.into() };
        cordons::renewed(entry, &member.host, cordoned, self.claimant.cordoning, new)
    }

    fn expects_out(&self, host: &String) -> bool {
        self.claimant.taken_out.contains(host)
    }

    fn exposure(&self, member: &Member, entry: &Entry) -> Option<Surprise> {
        let ownership = entry
            .ownership
            .as_ref()
            .filter(|ownership| self.expects_out(&member.host) && self.claims(ownership))?;
        self.change(member, ownership)
    }

    /// What has become of a server since its drain ended.
    fn change(&self, member: &Member, ownership: &Ownership) -> Option<Surprise> {
        let earlier = ownership.arrivals.filter(|_| !member.is_vacated)?;
        let arrived = member.arrived_since(earlier) + ownership.reached.unwrap_or(0);
        if !member.is_out(self.out) {
            return Some(Surprise::PutBack(member.key.clone(), member.setting, arrived));
        }
        let appeared = ownership.appeared.then(|| Surprise::Appeared(member.key.clone()));
        (arrived > 0).then(|| Surprise::Reached(member.key.clone(), arrived)).or(appeared)
    }

    /// Whether the claimant is the owner, even if it has released the server.
    fn claims(&self, ownership: &Ownership) -> bool {
        self.claimant.owner.id == ownership.owner.id
    }

    /// The entry of a server that nothing has changed yet.
    pub fn as_found(&self, member: &Member) -> Entry {
        Entry {
            key: member.key.clone(),
            was: member.setting,
            run: self.run.into(),
            last_run: self.run.into(),
            served: member.serving,
            served_earlier: false,
            agent: member.agent,
            weight: None,
            ownership: None,
            cordon: None,
        }
    }

    /// Refreshes another run's entry if its server is in service again, since somebody has put it back. That may have
    /// been a run that died before the server was healthy, so a server that had to pass its checks still has to. A
    /// server that a ramp has left at part of its weight does not count as back.
    fn updated(&self, member: &Member, entry: Entry) -> Entry {
        if !member.setting.is_in_service()
            || member.withheld
            || self.is_ours(&entry)
            || entry.weight.is_some()
        {
            return entry;
        }
        let found = self.as_found(member);
        Entry {
            served: found.served || entry.served,
            served_earlier: entry.served_earlier,
            agent: found.agent.max(entry.agent),
            ownership: entry.ownership,
            ..found
        }
    }

    fn locked(&self, member: &Member, entry: Entry, phase: Phase) -> Entry {
        let earlier = entry.ownership.as_ref().filter(|_| self.is_ours(&entry));
        let ownership = Ownership {
            host: member.host.clone(),
            server: member.server.clone(),
            owner: self.claimant.owner.clone(),
            since: earlier.map_or(self.now, |ownership| &ownership.since).into(),
            phase,
            locked: true,
            arrivals: None,
            changed_at: None,
            reached: None,
            appeared: false,
        };
        let weight = self.share.and_then(|share| share.lowers(member, &entry)).or(entry.weight);
        let served_earlier =
            entry.served_earlier || (!entry.served && self.claimant.served.contains(&member.host));
        Entry { ownership: Some(ownership), weight, served_earlier, ..entry }
    }

    /// A server that an operator disabled is recorded too: to lock its host, and to disable it again after a reload.
    fn leaving(&self, member: &Member, found: Option<Entry>) -> Entry {
        let entry = match found {
            Some(entry) => Entry { last_run: self.run.into(), ..self.updated(member, entry) },
            None => self.as_found(member),
        };
        self.locked(member, entry, Phase::Draining)
    }

    /// The entry, and whether the server goes back. One that an earlier run left out may be broken, and stays out.
    fn undoing(&self, mut found: Option<Entry>) -> (Option<Entry>, bool) {
        let Some(entry) = found.as_mut().filter(|entry| !self.is_anothers(entry)) else {
            return (found, false);
        };
        let goes_back = entry.run == self.run;
        if let Some(ownership) =
            entry.ownership.as_mut().filter(|ownership| !goes_back && self.claims(ownership))
        {
            (ownership.locked, ownership.phase) = (false, Phase::Failed);
        }
        // Clearing `arrivals` ends the guard, which would otherwise take the server out again.
        entry.ownership.iter_mut().filter(|_| goes_back).for_each(|ownership| ownership.arrivals = None);
        (found, goes_back)
    }

    fn returning(&self, member: &Member, found: Option<Entry>, decision: &mut Decision) -> Option<Entry> {
        let theirs = found
            .as_ref()
            .and_then(|entry| entry.ownership.as_ref())
            .filter(|ownership| !self.claims(ownership));
        decision
            .let_in
            .extend(theirs.and_then(|ownership| self.change(member, ownership)).map(|_| member.key.clone()));
        let entry = match found {
            Some(entry) => self.updated(member, entry),
            None => self.appeared(member, decision)?,
        };
        let entry = Entry { served: entry.served && !member.is_vacated, ..entry };
        Some(self.locked(member, entry, Phase::Returning))
    }

    /// The entry of a server that has none, if it is in service though its host should be out.
    fn appeared(&self, member: &Member, decision: &mut Decision) -> Option<Entry> {
        if !self.expects_out(&member.host) || !member.setting.is_in_service() {
            return None;
        }
        let has_vanished = |(host, surprise): &(String, Surprise)| {
            *host == member.host && matches!(surprise, Surprise::Vanished(_))
        };
        // If the pool was only renamed, the host must still serve in it.
        let served = member.serving || decision.surprises.iter().any(has_vanished);
        decision.surprises.push((member.host.clone(), Surprise::Appeared(member.key.clone())));
        Some(Entry { served, ..self.as_found(member) })
    }

    /// Whether the claimant still has the host out here. One that failed on another balancer may be back on this one.
    fn is_still_out(&self, member: &Member) -> bool {
        let is_its = |entry: &&Entry| entry.key.balancer == member.key.balancer && self.is_ours(entry);
        let mut ownerships = self.entries.iter().filter(is_its).flat_map(|entry| &entry.ownership);
        ownerships.any(|ownership| ownership.host == member.host && self.takes_every_pool(ownership))
    }

    fn takes_every_pool(&self, ownership: &Ownership) -> bool {
        self.hosts.iter().any(|host| {
            host.name == ownership.host && host.server == ownership.server && host.takes_every_pool()
        })
    }

    /// A host that served when the run began, but was down at its turn, must come back healthy. Its pools at the start
    /// are not known, so any one pool will do.
    fn expect_those_that_went_down(&self, moves: &mut [(Member, Option<Entry>)]) {
        let hosts = |test: fn(&Entry) -> bool| -> HashSet<String> {
            let found = moves.iter().filter(|(_, entry)| entry.as_ref().is_some_and(test));
            found.map(|(member, _)| member.host.clone()).collect()
        };
        let went_down = &hosts(|entry| entry.served_earlier) - &hosts(|entry| entry.served);
        for (member, entry) in moves.iter_mut().filter(|_| self.step == Step::Restore) {
            if went_down.contains(&member.host) {
                member.any_pool = true;
                entry.iter_mut().for_each(|entry| entry.served = true);
            }
        }
    }

    /// Whether the entry is of one of the hosts, and no run has it locked.
    fn is_released(&self, entry: &Entry) -> bool {
        self.hosts.iter().any(|host| match &entry.ownership {
            Some(ownership) => !ownership.locked && ownership.host == host.name,
            None => entry.key.server == host.server,
        })
    }

    fn may_forget(&self, entry: &Entry) -> bool {
        self.is_ours(entry) || (self.step.puts_back() && !self.is_anothers(entry))
    }

    /// Drops the entries for pools that no longer have the host. A host that names its pools never gets here: the
    /// observation fails with `NotFound`.
    fn forget_vanished(
        &self,
        members: &[Member],
        entries: &mut BTreeMap<Key, Entry>,
        decision: &mut Decision,
    ) {
        let observed: HashSet<&Key> = members.iter().map(|member| &member.key).collect();
        let is_selected = |entry: &Entry, ownership: &Ownership| {
            members
                .iter()
                .any(|member| member.host == ownership.host && member.key.balancer == entry.key.balancer)
                && self.takes_every_pool(ownership)
        };
        entries.retain(|key, entry| {
            let ownership = entry
                .ownership
                .as_ref()
                .filter(|ownership| self.may_forget(entry) && is_selected(entry, ownership));
            let Some(ownership) = ownership.filter(|_| !observed.contains(key)) else { return true };
            // Report only this run's entries. An earlier run's may be long out of date.
            let served = entry.served && entry.was.is_in_service() && self.is_ours(entry);
            decision
                .surprises
                .extend(served.then(|| (ownership.host.clone(), Surprise::Vanished(key.clone()))));
            false
        });
    }
}
