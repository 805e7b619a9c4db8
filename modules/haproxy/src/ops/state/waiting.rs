//! Waiting for servers to become empty or healthy, and what happens at the deadline.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use sluice_sys::wait::{Deadline, LONGEST_PAUSE};

use super::instances::{Instances, tolerate_reload};
use super::member::Member;
use super::{End, Hidden, Leftovers, Notice, Survivors, Wait};
use crate::{Admin, Fault, Server, ServerId};

/// Several intervals of any usual check.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(30);
const CUT_TIMEOUT: Duration = Duration::from_secs(5);
/// A cut takes a moment, and lets queued requests through, which need another.
const CUT_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// The time left to sticky clients' last requests when the deadline would cut them.
const STICKY_MARGIN: Duration = Duration::from_secs(5);
/// A client that connected just before a reload sends its request within this time. An idle one may never.
const UNDECIDED_GRACE: Duration = Duration::from_secs(1);
/// A new process asks DNS at once, and again after a second by default.
const SLOT_GRACE: Duration = Duration::from_secs(3);

/// While a server is busy, a cheap query at this interval detects the end of its last session, or a reload.
const BUSY_PAUSE: Duration = Duration::from_millis(40);
/// Meanwhile a full observation runs only at this interval.
const BUSY_OBSERVATION_PAUSE: Duration = Duration::from_millis(400);

/// For a caller that does not wait: stays only until HAProxy can do the rest by itself.
pub fn until_left_to_haproxy(instances: &mut Instances) -> Result<End> {
    if instances.all_members().any(|member| member.needs_the_task()) {
        let done = |instances: &Instances, id: &ServerId| !instances.members(id).any(Member::needs_the_task);
        until(instances, &Deadline::on(instances.clock, HANDOVER_TIMEOUT), done, |_| Ok(true))?;
    }
    Ok(End::Reached)
}

/// The servers that inherit DRAIN or MAINT from a tracked server. Waiting does not help, unless this task is putting
/// that server back too.
fn blocked<'a>(instances: &'a Instances) -> impl Iterator<Item = &'a Server> {
    let members = instances.processes.iter().flat_map(|process| process.members.values());
    let still_out = members.filter(|member| member.server.state.admin != Admin::Ready);
    let passing: HashSet<&ServerId> =
        still_out.flat_map(|member| &member.followers).map(Server::id).collect();
    instances.servers().filter(move |it| it.state.inherited != Admin::Ready && !passing.contains(it.id()))
}

pub fn until_healthy(instances: &mut Instances, deadline: &Deadline) -> Result<End> {
    let done = |instances: &Instances, id: &ServerId| instances.members(id).all(Member::is_back);
    let pending = until(instances, deadline, done, |instances| Ok(blocked(instances).next().is_none()))?;
    let blocked: Vec<Server> = blocked(instances).cloned().collect();
    let sick = pending.iter().filter_map(|id| instances.members(id).find(|member| !member.is_back()));
    Ok(match (blocked.is_empty(), pending.is_empty()) {
        (false, _) => End::Blocked(blocked),
        (true, false) => End::NotHealthy(sick.map(|member| member.server.clone()).collect()),
        (true, true) => End::Reached,
    })
}

/// Whether it is time to stop sticky clients, so that their last requests end before the deadline does.
pub fn must_stop_sticky_clients(deadline: &Deadline, leftovers: Leftovers) -> bool {
    leftovers == Leftovers::Cut && deadline.remaining() <= STICKY_MARGIN.min(deadline.budget() / 2)
}

pub fn until_empty(instances: &mut Instances, deadline: &Deadline, notices: &mut Vec<Notice>) -> Result<End> {
    let done = |instances: &Instances, id: &ServerId| {
        instances.is_empty(id) && instances.members(id).all(|member| member.released)
    };
    let stop_sticky_clients = |instances: &mut Instances| {
        if must_stop_sticky_clients(deadline, instances.desired.leftovers) {
            instances.all_members().for_each(|member| member.released |= member.sticky_since().is_some());
        }
        instances.clear_stick_tables()?;
        for process in &mut instances.processes {
            tolerate_reload(process.release_sticky_members(instances.clock, instances.desired.leftovers))?;
        }
        Ok(true)
    };
    let pending = loop {
        let pending = until(instances, deadline, done, stop_sticky_clients)?;
        if !pending.is_empty() {
            break pending;
        }
        match settle(instances, deadline, done)? {
            Settled::Busy => {}
            Settled::Quiet(clients) => {
                notices.extend((clients > 0).then_some(Notice::IdleClients(clients)));
                return Ok(End::Reached);
            }
            Settled::StillReached(servers) => {
                notices.push(Notice::StillReached(servers));
                return Ok(End::Reached);
            }
        }
    };
    let left = pending.iter().map(|id| instances.sessions(id)).collect();
    let cuts = instances.desired.leftovers == Leftovers::Cut;
    let goes_on = |member: &Member| cuts || member.released || member.hazards.maint_cuts == Some(false);
    // A server that stays in DRAIN and still gets sticky clients is not out of rotation.
    let is_reached = |member: &Member| {
        !goes_on(member) && member.sticky_since().is_some() && member.server.was_reached_lately()
    };
    if instances.desired.leftovers == Leftovers::Spare
        || instances.all_members().any(|member| is_reached(member))
    {
        return Ok(End::NotDrained(left));
    }
    notices.extend((!cuts).then(|| Notice::WentOn(deadline.budget(), left)));
    instances.cutting = cuts;
    instances.all_members().for_each(|member| member.released = goes_on(member));
    instances.converge().map(|_| End::Reached)
}

enum Settled {
    /// With the number of idle clients in old workers.
    Quiet(u64),
    /// Sessions have come back, and are to be waited for.
    Busy,
    StillReached(Vec<Server>),
}

/// Servers that are empty now may not stay so. Waits for what could fill them again to pass.
fn settle(
    instances: &mut Instances,
    deadline: &Deadline,
    done: impl Fn(&Instances, &ServerId) -> bool,
) -> Result<Settled> {
    let (began, waits_until_certain) = (deadline.elapsed(), !instances.desired.allow_exposure);
    instances.all_members().for_each(Member::count_arrivals_from_now);
    let (mut settled, mut is_first, mut last_connection) = (Settled::Quiet(0), true, began);
    deadline.until(|| {
        // Count idle clients first: one that sends a request in between then shows as a session.
        let idle_clients = instances.old_workers.undecided_clients()?;
        // A sticky request may have come between the last observation and the clearing of its entry.
        instances.clear_stick_tables()?;
        let has_tables = instances.all_members().any(|member| !member.hazards.tables.is_empty());
        if !std::mem::take(&mut is_first) || has_tables || instances.old_workers.exist() {
            instances.observe(&instances.progress.ids())?;
            instances.converge()?;
        }
        let expecting: Vec<&Member> = instances
            .processes
            .iter()
            .flat_map(|it| it.members.values())
            .filter(|it| it.expects_requests())
            .collect();
        let reached: Vec<Server> =
            expecting.iter().filter(|it| it.has_arrivals()).map(|it| it.server.clone()).collect();
        if !reached.is_empty() {
            settled = Settled::StillReached(reached);
            return anyhow::Ok(!waits_until_certain);
        }
        let is_cleared =
            instances.processes.iter().flat_map(|it| it.members.values()).all(Member::is_cleared);
        if !instances.progress.ids().iter().all(|id| done(instances, id)) {
            settled = Settled::Busy;
            return Ok(true);
        }
        settled = Settled::Quiet(idle_clients);
        let waits_for_clients =
            idle_clients > 0 && (waits_until_certain || deadline.elapsed() < began + UNDECIDED_GRACE);
        if instances
            .progress
            .entries
            .iter()
            .any(|entry| instances.old_workers.may_hide_some_of(&entry.before))
        {
            last_connection = deadline.elapsed();
        }
        let waits_for_processes = match instances.old_workers.hidden() {
            None | Some(Hidden::OutOfSight) => false,
            Some(Hidden::NoAddress(_)) => true,
            // Old processes may be busy with other servers for hours, so their mere presence delays only a strict wait.
            Some(Hidden::Unreadable(_)) => {
                waits_until_certain || deadline.elapsed() < last_connection + UNDECIDED_GRACE
            }
        };
        let waits_for_slots =
            instances.unplaced().next().is_some() && deadline.elapsed() < began + SLOT_GRACE;
        Ok(is_cleared
            && expecting.is_empty()
            && !waits_for_clients
            && !waits_for_processes
            && !waits_for_slots)
    })?;
    Ok(settled)
}

/// Cuts the sessions that are left, and sees that they are gone.
pub fn cut(instances: &mut Instances, notices: &mut Vec<Notice>) -> Result<End> {
    let deadline = Deadline::on(instances.clock, CUT_TIMEOUT);
    let (mut busy, mut next_cut) = (Vec::new(), Duration::ZERO);
    let gone = deadline.until(|| {
        let ids = instances.progress.ids();
        if !busy.is_empty() {
            instances.observe(&ids)?;
            instances.all_members().for_each(|member| member.released = true);
            instances.converge()?;
        }
        busy = ids.into_iter().filter(|id| instances.can_cut(id)).collect();
        if !busy.is_empty() && deadline.elapsed() >= next_cut {
            tolerate_reload(instances.cut(&busy))?;
            next_cut = deadline.elapsed() + CUT_AGAIN_AFTER;
        }
        anyhow::Ok(busy.is_empty())
    })?;
    let mut uncut = instances.progress.ids();
    uncut.retain(|id| instances.progress.entry(id).out_of_reach > 0);
    if !uncut.is_empty() {
        notices.push(Notice::Uncut(uncut.iter().map(|id| instances.sessions(id)).collect()));
    }
    let left = busy.iter().map(|id| instances.sessions(id)).collect();
    Ok(if gone { End::Reached } else { End::SurvivedCut(Survivors { cut_for: CUT_TIMEOUT, left }) })
}

/// Waits until every server is `done`, and returns those that are not. `review` runs after each
/// observation, and says whether waiting is still of use.
///
/// One pending server is enough to keep waiting. So each poll asks about a single server, in turn, and about the others
/// only when that one has changed.
fn until(
    instances: &mut Instances,
    deadline: &Deadline,
    done: impl Fn(&Instances, &ServerId) -> bool,
    mut review: impl FnMut(&mut Instances) -> Result<bool>,
) -> Result<Vec<ServerId>> {
    let take_stock = |instances: &mut Instances| {
        let (mut pending, now) = (Vec::new(), deadline.elapsed());
        for id in instances.progress.ids() {
            let is_done = done(instances, &id);
            let waited = &mut instances.progress.entry_mut(&id).waited;
            *waited = is_done.then(|| waited.unwrap_or(now));
            pending.extend((!is_done).then_some(id));
        }
        pending
    };
    let is_hopeless = Cell::new(false);
    let mut poll = |instances: &mut Instances, ids: &[ServerId]| {
        instances.observe(ids)?;
        let mut moved = instances.converge()?;
        is_hopeless.set(!review(instances)?);
        moved |= instances.converge()?;
        anyhow::Ok(moved || is_hopeless.get() || ids.iter().any(|id| done(instances, id)))
    };
    let (mut pending, mut turn) = (take_stock(instances), 0);
    if pending.is_empty() {
        return Ok(pending);
    }
    let (pause, mut observed_at) = (Cell::new(LONGEST_PAUSE), deadline.elapsed());
    deadline.until_paced(
        || pause.get(),
        || {
            turn += 1;
            let is_last = deadline.remaining().is_zero();
            let is_busy = !is_last && is_still_busy(instances, &pending[turn % pending.len()])?;
            pause.set(if is_busy { BUSY_PAUSE } else { LONGEST_PAUSE });
            if is_busy && deadline.elapsed() < observed_at + BUSY_OBSERVATION_PAUSE {
                return Ok(false);
            }
            observed_at = deadline.elapsed();
            if !is_last && pending.len() > 1 && !poll(instances, &[pending[turn % pending.len()].clone()])? {
                return Ok(false);
            }
            if !poll(instances, &pending)? && !is_last {
                return Ok(false);
            }
            let asked = pending.len();
            pending = take_stock(instances);
            // Those that were done earlier must still be, and a reload may have changed them all.
            if (pending.is_empty() || is_last) && asked < instances.progress.entries.len() {
                poll(instances, &instances.progress.ids())?;
                pending = take_stock(instances);
            }
            anyhow::Ok(pending.is_empty() || is_hopeless.get())
        },
    )?;
    pending.iter().for_each(|id| instances.progress.entry_mut(id).waited = Some(deadline.elapsed()));
    Ok(pending)
}

/// Whether a server still has sessions, and is as it was in every process.
fn is_still_busy(instances: &Instances, id: &ServerId) -> Result<bool, Fault> {
    if instances.desired.wait != Wait::Empty || instances.members(id).all(|it| it.server.stat.sessions == 0) {
        return Ok(false);
    }
    let sessions = instances.processes.iter().map(|process| process.sessions_if_unchanged(id));
    Ok(sessions.sum::<Result<Option<u64>, _>>()? > Some(0))
}
