//! Waiting for servers to become empty or healthy, and what happens at the deadline.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sluice_protocol::Report;
use sluice_wait::Deadline;

use super::fleet::{Fleet, tolerate_reload};
use super::goal::Leftovers;
use crate::master::Master;
use crate::reply::Switch;
use crate::selection::listed;
use crate::{Admin, Server, ServerId};

const CUT_TIMEOUT: Duration = Duration::from_secs(5);
/// A cut takes a moment, and lets queued requests through, which need another.
const CUT_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// The time left to sticky clients' last requests when the deadline would cut them.
const STICKY_MARGIN: Duration = Duration::from_secs(5);
/// A client that connected just before a reload speaks within this time. An idle one may never.
const UNDECIDED_GRACE: Duration = Duration::from_secs(1);

/// The servers are enabled, but the time ran out before all were healthy.
#[derive(Debug)]
pub struct NotHealthy(String);

impl fmt::Display for NotHealthy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn until_healthy(fleet: &mut Fleet, deadline: &Deadline) -> Result<()> {
    let is_healthy = |server: &Server| server.is_healthy() && server.effective_admin() == Admin::Ready;
    let done = |fleet: &Fleet, id: &ServerId| fleet.targets(id).all(|target| is_healthy(&target.server));
    let hopeless = |fleet: &mut Fleet| {
        // Only an operator ends what is inherited, so waiting would not help.
        let blocked: Vec<_> =
            fleet.all_targets().filter(|t| t.server.state.inherited != Admin::Ready).collect();
        ensure!(blocked.is_empty(), "{}", listed(blocked, |target| why_not_serving(&target.server)));
        Ok(())
    };
    let pending = until(fleet, deadline, done, hopeless)?;
    let sick = pending.iter().filter_map(|id| fleet.targets(id).find(|target| !is_healthy(&target.server)));
    ensure!(
        pending.is_empty(),
        NotHealthy(format!(
            "not healthy after {:?}: {}. The state is ready, so traffic returns when HAProxy finds the server healthy",
            deadline.budget(),
            listed(sick, |target| why_not_serving(&target.server))
        ))
    );
    Ok(())
}

pub fn why_not_serving(server: &Server) -> String {
    let Server { stat, state } = server;
    let cause = match &stat.tracks {
        _ if state.unresolved => "its name does not resolve (resolution maintenance)".into(),
        Some(tracked) if state.inherited != Admin::Ready => {
            format!("it inherits {} from {tracked}, which it tracks; enable that server too", state.inherited)
        }
        Some(tracked) => format!("it tracks {tracked}, which is not healthy"),
        None if stat.status.ends_with("(agent)") => "its agent check says so".into(),
        None if state.check == Switch::Disabled => {
            "its health check is switched off; set health: true".into()
        }
        None if !server.has_running_check() => "it has no running health check to bring it up".into(),
        None => {
            let code = stat.check_code.map(|code| format!("/{code}")).unwrap_or_default();
            format!("last check {}{code}, {}", stat.check_status, stat.check_detail)
        }
    };
    format!("{} is {}: {cause}", stat.id, stat.status)
}

pub fn until_empty(fleet: &mut Fleet, deadline: &Deadline, report: &mut Report) -> Result<()> {
    let done =
        |fleet: &Fleet, id: &ServerId| fleet.load(id) == 0 && fleet.targets(id).all(|target| target.released);
    let stop_sticky_clients = |fleet: &mut Fleet| {
        let is_late = deadline.remaining() <= STICKY_MARGIN.min(deadline.budget() / 2);
        if is_late && fleet.goal.leftovers != Leftovers::Fail {
            fleet.all_targets().for_each(|target| target.released |= target.sticky_since().is_some());
        }
        for process in &mut fleet.processes {
            tolerate_reload(process.release_sticky_targets())?;
        }
        Ok(())
    };
    let mut pending = until(fleet, deadline, done, stop_sticky_clients)?;
    if pending.is_empty() && fleet.masters.iter().any(Master::has_old_workers) {
        Deadline::after(UNDECIDED_GRACE.min(deadline.remaining()))
            .until(|| fleet.undecided_clients().map(|n| n == 0))?;
        fleet.look(&fleet.ledger.ids())?;
        fleet.settle()?;
        pending = until(fleet, deadline, done, stop_sticky_clients)?;
    }
    if pending.is_empty() {
        return Ok(());
    }
    let left = format!("after {:?}, {}", deadline.budget(), listed(&pending, |id| what_is_left(fleet, id)));
    match fleet.goal.leftovers {
        Leftovers::Fail => bail!(
            "not drained: {left}. The server stays out of rotation and its sessions go on. Raise wait_retries, \
             or set shutdown_sessions: true to cut them"
        ),
        Leftovers::Cut => fleet.cutting = true,
        _ => report.warn(format!("not drained: {left}. Going on; wait_connections: true would fail instead")),
    }
    fleet.all_targets().for_each(|target| target.released = true);
    fleet.settle().map(drop)
}

/// Cuts the sessions that are left, and sees that they are gone.
pub fn cut(fleet: &mut Fleet) -> Result<()> {
    let deadline = Deadline::after(CUT_TIMEOUT);
    let (mut busy, mut next_cut) = (Vec::new(), Duration::ZERO);
    let gone = deadline.until(|| {
        let ids = fleet.ledger.ids();
        if !busy.is_empty() {
            fleet.look(&ids)?;
            fleet.all_targets().for_each(|target| target.released = true);
            fleet.settle()?;
        }
        busy = ids.into_iter().filter(|id| fleet.load(id) > 0).collect();
        if !busy.is_empty() && deadline.elapsed() >= next_cut {
            tolerate_reload(fleet.cut(&busy))?;
            next_cut = deadline.elapsed() + CUT_AGAIN_AFTER;
        }
        anyhow::Ok(busy.is_empty())
    })?;
    ensure!(
        gone,
        "sessions were cut for {CUT_TIMEOUT:?}, yet {}. Look for `option persist` or `force-persist`, which send \
         clients to a server even in maintenance",
        listed(&busy, |id| what_is_left(fleet, id))
    );
    Ok(())
}

fn what_is_left(fleet: &Fleet, id: &ServerId) -> String {
    let left = fleet.load(id);
    let mut text = format!("{id} has {left} session{} left", if left == 1 { "" } else { "s" });
    let queued: u64 = fleet.targets(id).map(|target| target.server.stat.queue).sum();
    let tracking: u64 = fleet.targets(id).flat_map(|target| &target.followers).map(Server::load).sum();
    let old = fleet.ledger.entry(id).old_sessions;
    for (count, place) in
        [(queued, "queued"), (old, "in old workers"), (tracking, "more on servers that track it")]
    {
        if count > 0 {
            text += &format!(", {count} {place}");
        }
    }
    if fleet.targets(id).any(|target| target.sticky_since().is_some()) {
        text += ", and sticky clients keep arriving, which DRAIN allows and MAINT does not";
    }
    text
}

/// Waits until every server is `done`, and returns those that are not. `review` runs after each look.
///
/// While one server is not done, the wait is not. So a poll asks about a single server, each in
/// turn, and about the others only when that one has moved.
fn until(
    fleet: &mut Fleet,
    deadline: &Deadline,
    done: impl Fn(&Fleet, &ServerId) -> bool,
    mut review: impl FnMut(&mut Fleet) -> Result<()>,
) -> Result<Vec<ServerId>> {
    let take_stock = |fleet: &mut Fleet| {
        let (mut pending, now) = (Vec::new(), deadline.elapsed());
        for id in fleet.ledger.ids() {
            let is_done = done(fleet, &id);
            let waited = &mut fleet.ledger.entry_mut(&id).waited;
            *waited = is_done.then(|| waited.unwrap_or(now));
            pending.extend((!is_done).then_some(id));
        }
        pending
    };
    let mut poll = |fleet: &mut Fleet, ids: &[ServerId]| {
        fleet.look(ids)?;
        let mut moved = fleet.settle()?;
        review(fleet)?;
        moved |= fleet.settle()?;
        anyhow::Ok(moved || ids.iter().any(|id| done(fleet, id)))
    };
    let (mut pending, mut turn) = (take_stock(fleet), 0);
    if pending.is_empty() {
        return Ok(pending);
    }
    deadline.until(|| {
        turn += 1;
        let is_last = deadline.remaining().is_zero();
        if !is_last && pending.len() > 1 && !poll(fleet, &[pending[turn % pending.len()].clone()])? {
            return Ok(false);
        }
        if !poll(fleet, &pending)? && !is_last {
            return Ok(false);
        }
        let asked = pending.len();
        pending = take_stock(fleet);
        // Those that were done earlier must still be, and a reload may have changed them all.
        if (pending.is_empty() || is_last) && asked < fleet.ledger.entries.len() {
            poll(fleet, &fleet.ledger.ids())?;
            pending = take_stock(fleet);
        }
        anyhow::Ok(pending.is_empty())
    })?;
    pending.iter().for_each(|id| fleet.ledger.entry_mut(id).waited = Some(deadline.elapsed()));
    Ok(pending)
}
