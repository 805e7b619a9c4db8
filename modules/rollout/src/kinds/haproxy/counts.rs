//! HAProxy's counters as a watch needs them. Pure.

use std::collections::{BTreeMap, HashMap};

use sluice_haproxy::{Admin, Selection, Server, Snapshot};

use crate::member::Host;
use crate::reading::{Count, Reading};

/// A count for each server of the pools that have one of the hosts, summed over the processes.
pub fn of(snapshots: &[Snapshot], hosts: &[(&Host, Selection)]) -> Reading {
    // Those that are found by their address are under `None`.
    let mut by_name = HashMap::<Option<&str>, Vec<_>>::new();
    for each @ (host, _) in hosts {
        by_name.entry(host.address.is_none().then_some(&host.server)).or_default().push(each);
    }
    let host_of = |server: &Server| {
        let names = [Some(server.id().name.as_str()), None];
        let mut candidates = names.iter().filter_map(|name| by_name.get(name)).flatten();
        candidates.find(|(_, selection)| selection.picks(server)).map(|(host, _)| host.name.clone())
    };
    let mut counts = BTreeMap::new();
    for snapshot in snapshots {
        for pool in snapshot.pools().filter(|pool| pool.iter().any(|server| host_of(server).is_some())) {
            for server in pool {
                let count = counts.entry(server.id()).or_insert_with(|| Count {
                    host: host_of(server),
                    pool: server.id().backend.to_string(),
                    server: server.id().name.to_string(),
                    ..Count::default()
                });
                count.epoch += &format!("{} ", snapshot.info.pid);
                add(count, server);
            }
        }
    }
    Reading {
        counts: counts.into_values().collect(),
        rows: snapshots.iter().map(|it| it.servers.len()).sum(),
    }
}

/// HAProxy's own 502, 503 and 504 do not count as the server's answers. They show only as faults.
fn add(count: &mut Count, server: &Server) {
    let Some(it) = &server.stat.counters else { return };
    let sum = |figures: &[Option<u64>]| figures.iter().flatten().sum::<u64>();
    let (attempts, refusals) =
        (server.stat.total_sessions, sum(&[it.connection_errors, it.retries, it.redispatches]));
    count.in_service |= server.effective_admin() == Admin::Ready;
    count.is_backup = server.stat.backup;
    count.serving |= server.takes_clients();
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
    count.answers_4xx += it.responses_4xx.unwrap_or(0);
    count.interim += it.responses_1xx.unwrap_or(0);
    count.response_ms = count.response_ms.max(it.response_ms);
    count.faults += it.response_errors.unwrap_or(0);
    count.open += server.stat.sessions;
}
