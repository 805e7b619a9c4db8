//! Waiting until hosts that have come back can be relied on.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use sluice_sys::wait::Deadline;

use crate::balancer::Balancer;
use crate::member::{Host, Member};
use crate::probe;
use crate::record::{Entry, Key, Setting};

/// With `health: any`, how long to wait for all of a host's pools before checking whether one has passed.
const ANY_POOL_POLL: Duration = Duration::from_millis(250);
/// A ramp lasts many seconds, and each observation reads all the balancer's servers.
const RAMP_PAUSE: Duration = Duration::from_millis(200);

/// Why each host is not healthy.
pub type Sick = BTreeMap<String, String>;

/// The members whose checks count: those that served, or all of a host that may serve in any pool.
pub fn due<'a>(returning: &[(&'a Member, &Entry)]) -> Vec<(&'a Member, Setting)> {
    let served = returning.iter().filter(|(_, entry)| entry.served && entry.was.is_in_service());
    let served: HashSet<_> = served.map(|(member, _)| member.identity()).collect();
    let is_due = |(member, entry): &&(&Member, &Entry)| {
        entry.was.is_in_service()
            && (entry.served || (member.any_pool && served.contains(&member.identity())))
    };
    returning.iter().filter(is_due).map(|(member, entry)| (*member, entry.was)).collect()
}

/// The hosts that these failures make sick.
pub fn judge(due: &[(&Member, Setting)], failures: &HashMap<Key, String>) -> Sick {
    let passing = due.iter().filter(|(member, _)| member.any_pool && !failures.contains_key(&member.key));
    let served_by_one: HashSet<_> = passing.map(|(member, _)| member.identity()).collect();
    let counted =
        due.iter().filter(|(member, _)| !(member.any_pool && served_by_one.contains(&member.identity())));
    counted
        .filter_map(|(member, _)| Some((member.host.clone(), failures.get(&member.key)?.clone())))
        .collect()
}

/// Waits for the balancer's own checks.
pub fn await_checks(
    balancer: &dyn Balancer,
    due: &[(&Member, Setting)],
    deadline: &Deadline,
) -> Result<Sick> {
    if due.is_empty() {
        return Ok(Sick::new());
    }
    let one_may_do = due.iter().any(|(member, _)| member.any_pool);
    let mut sick = Sick::new();
    deadline.until(|| -> Result<bool> {
        let part = if one_may_do { ANY_POOL_POLL.min(deadline.remaining()) } else { deadline.remaining() };
        let failures = balancer.await_healthy(due, &Deadline::on(deadline.clock(), part))?;
        sick = judge(due, &failures.into_iter().collect());
        Ok(sick.is_empty() || !one_may_do)
    })?;
    Ok(sick)
}

/// Restores each host as soon as all its probes pass. Gives the others.
pub fn restore_once_probed<'a, T>(
    mut waiting: Vec<(&'a Member, T)>,
    deadline: &Deadline,
    mut restore: impl FnMut(&[(&'a Member, T)]) -> Result<()>,
) -> Result<Sick> {
    let mut sick = Sick::new();
    deadline.until(|| -> Result<bool> {
        let probes: Vec<_> = waiting.iter().flat_map(|(member, _)| &member.probe).collect();
        let outcomes = waiting.iter().zip(probe::run_all(&probes));
        sick = outcomes
            .filter_map(|((member, _), outcome)| Some((member.host.clone(), format!("{:#}", outcome.err()?))))
            .collect();
        restore(&Vec::from_iter(waiting.extract_if(.., |(member, _)| !sick.contains_key(&member.host))))?;
        Ok(waiting.is_empty())
    })?;
    Ok(sick)
}

/// Waits until these servers have their full weight, and gives the last observation. A host whose
/// server stops serving on the way up joins the sick.
pub fn await_ramps(
    balancer: &mut dyn Balancer,
    hosts: &[Host],
    awaited: &HashSet<&Key>,
    deadline: &Deadline,
    sick: &mut Sick,
) -> Result<Vec<Member>> {
    let mut ramping = HashSet::new();
    loop {
        let members = balancer.observe(hosts)?;
        for member in members
            .iter()
            .filter(|member| ramping.contains(&member.key) && !member.serving && !member.any_pool)
        {
            sick.insert(member.host.clone(), format!("{} stopped serving during its slow start", member.key));
        }
        let healthy =
            members.iter().filter(|member| awaited.contains(&member.key) && !sick.contains_key(&member.host));
        ramping = healthy.filter(|member| member.ramping).map(|member| member.key.clone()).collect();
        if ramping.is_empty() || deadline.remaining().is_zero() {
            return Ok(members);
        }
        deadline.clock().sleep(RAMP_PAUSE.min(deadline.remaining()));
    }
}
