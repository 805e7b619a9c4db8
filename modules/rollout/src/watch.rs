//! One reading of how the requests of servers have fared. The controller adds up all readings, and judges.

use std::time::SystemTime;

use anyhow::Result;

use crate::balancer::Balancer;
use crate::member::Member;
use crate::observation::observe_those_found;
use crate::probe;
use crate::reading::{Count, Reading};
use crate::request::Desired;

/// It neither reads the record nor changes anything. A host that is not found has no count.
pub fn read(mut desired: Desired, balancer: &mut dyn Balancer) -> Result<Reading> {
    if let Some(reading) = balancer.counts(&desired.hosts, &desired.watched_pools)? {
        return Ok(reading);
    }
    Ok(probe(&observe_those_found(balancer, &mut desired.hosts)?.0, desired.probes))
}

/// In place of counters. A server's first failure ends its probes, so that one bad moment counts once.
pub(crate) fn probe(members: &[Member], rounds: u8) -> Reading {
    let epoch = humantime::format_rfc3339_nanos(SystemTime::now()).to_string();
    let count = |member: &Member| Count {
        host: Some(member.host.clone()),
        pool: member.key.pool.clone(),
        server: member.key.server.clone(),
        epoch: epoch.clone(),
        in_service: member.setting.is_in_service(),
        serving: member.serving,
        ..Count::default()
    };
    let mut counts = Vec::from_iter(members.iter().map(count));
    for _ in 0..rounds {
        let due = counts.iter_mut().zip(members).filter(|(count, _)| count.serving && count.faults == 0);
        let (counts, probes): (Vec<_>, Vec<_>) =
            due.filter_map(|(count, member)| Some((count, member.probe.as_ref()?))).unzip();
        for (count, outcome) in counts.into_iter().zip(probe::run_all(&probes)) {
            count.attempts += 1;
            count.answers += u64::from(outcome.is_ok());
            count.faults += u64::from(outcome.is_err());
        }
    }
    Reading { rows: counts.len(), counts }
}
