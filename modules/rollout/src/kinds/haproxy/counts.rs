//! HAProxy's counters as a watch needs them. Pure.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use sluice_haproxy::{Server, Snapshot};

use crate::member::Member;
use crate::watch::Count;

/// A count for each member, and one for the rest of each of their pools, summed over the processes.
pub fn of(snapshots: &[Snapshot], members: &[&Member]) -> Vec<Count> {
    let mut pools = HashMap::<&str, HashMap<&str, &Member>>::new();
    for member in members {
        pools.entry(&member.key.pool).or_default().insert(&member.key.server, member);
    }
    let mut counts = BTreeMap::<_, (Count, DefaultHasher)>::new();
    for snapshot in snapshots {
        for server in &snapshot.servers {
            let (pool, name) = (server.id().backend.as_str(), server.id().name.as_str());
            let Some(member) = pools.get(pool).map(|members| members.get(name)) else { continue };
            let (count, epoch) = counts.entry((pool, member.map(|_| name))).or_insert_with(|| {
                let count = member.map_or_else(Count::default, |member| Count::of(member));
                (Count { pool: pool.into(), serving: 0, ..count }, DefaultHasher::new())
            });
            // A sum jumps when a server joins it.
            (snapshot.info.pid, name).hash(epoch);
            add(count, server);
        }
    }
    counts.into_values().map(|(count, epoch)| Count { epoch: epoch.finish().to_string(), ..count }).collect()
}

/// HAProxy's own 502, 503 and 504 are no answers of the server's: they show only as faults.
fn add(count: &mut Count, server: &Server) {
    let Some(it) = &server.stat.counters else { return };
    let sum = |figures: &[Option<u64>]| figures.iter().flatten().sum::<u64>();
    let (attempts, refusals) =
        (server.stat.total_sessions, sum(&[it.connection_errors, it.retries, it.redispatches]));
    count.serving += u64::from(server.takes_clients());
    count.attempts += attempts;
    count.downs += it.downs.unwrap_or(0);
    count.faults += refusals;
    count.bad_answers += sum(&[it.responses_5xx, it.server_aborts]);
    if it.responses_2xx.is_none() {
        count.answers += attempts.saturating_sub(refusals);
        return;
    }
    count.answers +=
        sum(&[it.responses_2xx, it.responses_3xx, it.responses_4xx, it.responses_5xx, it.responses_other]);
    count.interim += it.responses_1xx.unwrap_or(0);
    count.latency_ms = count.latency_ms.max(sum(&[it.connect_ms, it.response_ms]));
    count.faults += it.response_errors.unwrap_or(0);
    count.open += server.stat.sessions;
}
