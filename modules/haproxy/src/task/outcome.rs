//! The result of the haproxy module.

use serde::Serialize;
use sluice_protocol::Report;
use sluice_wait::seconds;

use super::fleet::Fleet;
use super::ledger::Entry;
use crate::{Admin, Name, Server, Setting};

#[derive(Serialize)]
struct Row<'a> {
    backend: &'a Name,
    host: &'a Name,
    before: Side<'a>,
    after: Option<Side<'a>>,
    waited: f64,
    sessions_left: Option<u64>,
    sessions_cut: u64,
}

#[derive(Serialize)]
struct Side<'a> {
    #[serde(flatten)]
    setting: Setting,
    status: &'a str,
}

/// The shape that community.general.haproxy returns.
#[derive(Serialize)]
struct Summary<'a> {
    status: &'a str,
    weight: String,
    scur: String,
}

/// `all_seen` is false when there may be sessions that nobody could count.
pub fn write(fleet: &Fleet, all_seen: bool, report: &mut Report) {
    let entries = &fleet.ledger.entries;
    let after: Vec<Option<Server>> = entries.iter().map(|entry| now(fleet, entry)).collect();
    let rows = entries.iter().zip(&after).map(|(entry, after)| Row {
        backend: &entry.before.id().backend,
        host: &entry.before.id().name,
        before: side(&entry.before),
        after: after.as_ref().map(side),
        waited: seconds(entry.waited.unwrap_or_default()),
        sessions_left: all_seen.then(|| fleet.load(entry.before.id())),
        sessions_cut: entry.cut,
    });
    report.set("servers", rows.collect::<Vec<_>>());
    report.set("state_before", summaries(entries.iter().map(|entry| &entry.before)));
    report.set("state_after", summaries(after.iter().flatten()));
    report.set("command", &fleet.ledger.commands);
    // HAProxy says nothing when a change works.
    report.set("output", vec![""; fleet.ledger.commands.len()]);
    report.set("reloaded", fleet.reloads() > 0);
}

/// Moves every server to where the task would take it.
pub fn predict(fleet: &mut Fleet) {
    let goal = fleet.goal;
    for target in fleet.all_targets() {
        let wanted = goal.setting(&target.server);
        let Server { stat, state } = &mut target.server;
        if wanted.admin_state != state.admin {
            let status = match wanted.admin_state {
                Admin::Ready => "UP",
                Admin::Drain => "DRAIN",
                Admin::Maint => "MAINT",
            };
            stat.status = status.into();
        }
        if wanted.weight != state.weight {
            stat.weight = wanted.weight.into();
        }
        Setting { admin_state: state.admin, weight: state.weight, health: state.check, agent: state.agent } =
            wanted;
    }
}

/// `None` for a server that has left the configuration.
fn now(fleet: &Fleet, entry: &Entry) -> Option<Server> {
    let copies = || fleet.targets(entry.before.id()).map(|target| &target.server);
    let mut server =
        copies().find(|server| server.setting() != fleet.goal.setting(server)).or(copies().next())?.clone();
    server.stat.sessions = copies().map(|server| server.stat.sessions).sum();
    Some(server)
}

fn side(server: &Server) -> Side<'_> {
    Side { setting: server.setting(), status: &server.stat.status }
}

fn summaries<'a>(servers: impl Iterator<Item = &'a Server>) -> Option<Vec<Summary<'a>>> {
    let summary = |Server { stat, .. }: &'a Server| Summary {
        status: &stat.status,
        weight: stat.weight.to_string(),
        scur: stat.sessions.to_string(),
    };
    Some(servers.map(summary).collect::<Vec<_>>()).filter(|all| !all.is_empty())
}
