//! The result of the haproxy module.

use serde::Serialize;
use sluice_haproxy::ops::state::{Outcome, ServerOutcome};
use sluice_haproxy::{Name, Server, Setting};
use sluice_protocol::Shape::{Bool, Float, Int, List, Str};
use sluice_protocol::{Report, Returned};
use sluice_sys::wait::seconds;

#[rustfmt::skip]
pub const RETURNS: &[Returned] = &[
    Returned::dicts("servers", "One entry for each backend and server.", &[
        Returned::new("backend", Str, "The backend's name."),
        Returned::new("host", Str, "The server's name."),
        Returned::dict("before", "The server as it was found.", SIDE),
        Returned::dict("after", "The server as it was left. In check mode, a prediction.", SIDE),
        Returned::new("waited", Float, "Seconds until the wait for it ended."),
        Returned::new("sessions_left", Int, "Sessions and queued requests. Null if an unseen process may have some."),
        Returned::new("sessions_cut", Int, "Sessions that were cut."),
    ]),
    Returned::new("drained", Bool, "Whether the task waited or cut, and is sure that no session is left or coming. Otherwise a warning says why."),
    Returned::new("reloaded", Bool, "Whether HAProxy reloaded during the task."),
    Returned::new("socket", Str, "The socket that was used; the first of several."),
    Returned::new("command", List(&Str), "The commands that changed something."),
    Returned::new("output", List(&Str), "HAProxy's reply to each, which is empty when it works."),
    Returned::dicts("state_before", "Each server before the task. Null when none was found.", SUMMARY),
    Returned::dicts("state_after", "Each server after the task. Null when none was found.", SUMMARY),
];

const SIDE: &[Returned] = &[
    Returned::new("admin_state", Str, "V(ready), V(drain) or V(maint), as set on this server."),
    Returned::new("weight", Int, "The weight as set, whatever slowstart makes of it."),
    Returned::new("health", Str, "The health check: V(enabled), V(disabled) or V(none)."),
    Returned::new("agent", Str, "The agent check: V(enabled), V(disabled) or V(none)."),
    Returned::new("status", Str, "The status in C(show stat)."),
];

const SUMMARY: &[Returned] = &[
    Returned::new("status", Str, "The status in C(show stat)."),
    Returned::new("weight", Str, "The effective weight."),
    Returned::new("scur", Str, "Current sessions."),
];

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

pub fn write(Outcome { servers, commands, reloaded, drained, .. }: &Outcome, report: &mut Report) {
    let rows =
        servers.iter().map(|ServerOutcome { before, after, waited, sessions_left, sessions_cut }| Row {
            backend: &before.id().backend,
            host: &before.id().name,
            before: side(before),
            after: after.as_ref().map(side),
            waited: seconds(*waited),
            sessions_left: *sessions_left,
            sessions_cut: *sessions_cut,
        });
    report.set("servers", Vec::from_iter(rows));
    report.set("state_before", summaries(servers.iter().map(|server| &server.before)));
    report.set("state_after", summaries(servers.iter().flat_map(|server| &server.after)));
    report.set("command", commands);
    // HAProxy says nothing when these changes work.
    report.set("output", vec![""; commands.len()]);
    report.set("reloaded", reloaded);
    report.set("drained", drained);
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
