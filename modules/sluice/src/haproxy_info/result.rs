//! The result of the haproxy_info module.

use std::collections::{BTreeMap, HashMap};
use std::ptr;

use serde::Serialize;
use sluice_haproxy::ops::survey::Survey;
use sluice_haproxy::reply::{Counters, Info, Kind, Operational, Stat};
use sluice_haproxy::{Admin, Name, Selection, Server, Setting, is_empty_slot, serving};
use sluice_protocol::Shape::{Bool, Int, Str};
use sluice_protocol::{Report, Returned};

use crate::shared::certificate;

#[rustfmt::skip]
pub const RETURNS: &[Returned] = &[
    Returned::new("version", Str, "HAProxy's version."),
    Returned::new("socket", Str, "The socket that was used."),
    Returned::dict("process", "The process that answered.", &[
        Returned::new("pid", Int, "Its process id, which a reload changes."),
        Returned::new("uptime", Int, "Seconds since it started."),
        Returned::new("processes", Int, "The number of processes, C(nbproc)."),
        Returned::new("threads", Int, "Its threads."),
        Returned::new("connections", Int, "Its current connections."),
    ]),
    Returned::dict("frontends", "Every frontend, by its name.", &[
        Returned::new("status", Str, "The status in C(show stat)."),
        Returned::new("sessions", Int, "Current sessions."),
        Returned::new("total_sessions", Int, "Sessions since the process started."),
    ]),
    Returned::dict("backends", "Each backend, by its name. The figures cover all its servers.", &[
        Returned::new("status", Str, "The status in C(show stat)."),
        Returned::new("sessions", Int, "Current sessions."),
        Returned::new("total_sessions", Int, "Sessions since the process started."),
        Returned::new("queue", Int, "Queued requests."),
        Returned::new("servers", Int, "How many servers it has, without empty slots."),
        Returned::new("serving", Int, "How many of them take traffic."),
    ]),
    Returned::dicts("servers", "One entry for each backend and server.", &[
        Returned::new("backend", Str, "The backend's name."),
        Returned::new("host", Str, "The server's name."),
        Returned::new("address", Str, "Its IP address, or null."),
        Returned::new("port", Int, "Its port, or null."),
        Returned::new("status", Str, "The status in C(show stat)."),
        Returned::new("admin_state", Str, "V(ready), V(drain) or V(maint), as set on this server."),
        Returned::new("effective_admin_state", Str, "The same, counting a tracked server and failed resolution."),
        Returned::new("operational_state", Str, "V(up), V(starting) (slowstart), V(stopping) or V(down)."),
        Returned::new("takes_traffic", Bool,
            "Whether new clients are sent to it. Among backups, only the first, when no active server is left."),
        Returned::new("healthy", Bool, "Up, with its checks passing. HAProxy also calls unchecked servers up."),
        Returned::new("backup", Bool, "Whether it is a backup server."),
        Returned::new("empty_slot", Bool, "Whether it is a slot of a C(server-template) that has no server.").added("1.1.0"),
        Returned::new("tracks", Str, "The C(BACKEND/SERVER) that it tracks, or null."),
        Returned::new("weight", Int, "The weight as set."),
        Returned::new("initial_weight", Int, "The weight in the configuration."),
        Returned::new("effective_weight", Int, "The weight in use, which is low during slowstart."),
        Returned::new("sessions", Int, "Current sessions in this process."),
        Returned::new("old_sessions", Int, "Sessions and queue in old workers. Null without O(master_socket)."),
        Returned::new("total_sessions", Int, "Sessions since the process started."),
        Returned::new("queue", Int, "Queued requests."),
        Returned::new("health", Str, "The health check: V(enabled), V(disabled) or V(none)."),
        Returned::new("agent", Str, "The agent check: V(enabled), V(disabled) or V(none)."),
        Returned::dict("last_check", "The last health check, or null.", &[
            Returned::new("status", Str, "Such as V(L7OK) or V(L4CON)."),
            Returned::new("passed", Bool, "Whether it passed."),
            Returned::new("code", Int, "The protocol's status code. Null if it has none, and while the next check runs."),
            Returned::new("duration_ms", Int, "How long it took, or null."),
            Returned::new("detail", Str, "HAProxy's description."),
        ]),
        Returned::dict("counters", "Figures since the process started. Health checks are not in them.", &[
            Returned::new("requests", Int, "HTTP requests that it answered. Null in TCP mode, as the responses are."),
            Returned::new("responses_1xx", Int, "Responses with a status from 100 to 199."),
            Returned::new("responses_2xx", Int, "Responses with a status from 200 to 299."),
            Returned::new("responses_3xx", Int, "Responses with a status from 300 to 399."),
            Returned::new("responses_4xx", Int, "Responses with a status from 400 to 499."),
            Returned::new("responses_5xx", Int, "Responses with a status from 500 to 599."),
            Returned::new("responses_other", Int, "Responses with any other status."),
            Returned::new("connection_errors", Int, "Requests that failed because it could not be connected to."),
            Returned::new("response_errors", Int, "Responses that were invalid, cut short or never came."),
            Returned::new("client_aborts", Int, "Transfers that the client broke off."),
            Returned::new("server_aborts", Int, "Transfers that it broke off."),
            Returned::new("retries", Int, "Attempts that were repeated."),
            Returned::new("redispatches", Int, "Requests that were sent to another server instead."),
            Returned::new("downs", Int, "How often its check has marked it down. Null without one."),
            Returned::new("queue_ms", Int, "Time in the queue. Each time is an average over about 1,024 requests."),
            Returned::new("connect_ms", Int, "Time to connect."),
            Returned::new("response_ms", Int, "Time to the response's headers."),
            Returned::new("total_ms", Int, "Time for the whole session."),
        ]).added("1.1.0"),
    ]),
    Returned::dicts("maps", "The files that are loaded as maps.", FILE).when("with V(maps) in O(include)").added("1.1.0"),
    Returned::dicts("acls", "The files that are loaded as ACLs.", FILE).when("with V(acls) in O(include)").added("1.1.0"),
    Returned::dicts("certificates", "The loaded certificates.", certificate::KEYS)
        .when("with V(certificates) in O(include)").added("1.1.0"),
];

const FILE: &[Returned] = &[
    Returned::new("path", Str, "As the configuration names it."),
    Returned::new("entries", Int, "How many entries are in use."),
];

pub fn write(Survey { snapshot, old_sessions }: &Survey, selection: &Selection, report: &mut Report) {
    // Such a backend is listed even if it has no servers.
    let is_named_whole = |backend| matches!(selection, Selection::Named { names: None, backends } if backends.as_ref().is_none_or(|all| all.contains(backend)));
    let pools: HashMap<&Name, &[Server]> =
        snapshot.pools().map(|pool| (&pool[0].id().backend, pool)).collect();
    let (mut frontends, mut backends, mut rows) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for proxy in &snapshot.proxies {
        let name = &proxy.id.backend;
        if proxy.kind == Kind::Frontend {
            frontends.insert(name, Traffic::from(proxy));
            continue;
        }
        let pool = pools.get(name).copied().unwrap_or_default();
        let serving = serving(pool.iter().filter(|server| server.is_usable()));
        // These are in the pool's order.
        let mut next_serving = serving.iter().peekable();
        let earlier_rows = rows.len();
        for server in pool {
            let takes_traffic = next_serving.next_if(|next| ptr::eq(**next, server)).is_some();
            if selection.picks(server) {
                let old_sessions = old_sessions.get(server.id()).copied();
                rows.push(Row::new(server, takes_traffic, is_empty_slot(server, pool), old_sessions));
            }
        }
        if rows.len() > earlier_rows || is_named_whole(name) {
            let (servers, serving) =
                (pool.iter().filter(|it| !is_empty_slot(it, pool)).count(), serving.len());
            backends.insert(name, Backend { traffic: proxy.into(), queue: proxy.queue, servers, serving });
        }
    }
    report.set("version", &snapshot.info.version);
    report.set("process", Process::from(&snapshot.info));
    report.set("frontends", frontends);
    report.set("backends", backends);
    report.set("servers", rows);
}

#[derive(Serialize)]
struct Process {
    pid: u32,
    uptime: u64,
    processes: usize,
    threads: u32,
    connections: u64,
}

impl From<&Info> for Process {
    fn from(&Info { pid, uptime, processes, threads, connections, .. }: &Info) -> Self {
        Process { pid, uptime, processes, threads, connections }
    }
}

#[derive(Serialize)]
struct Traffic<'a> {
    status: &'a str,
    sessions: u64,
    total_sessions: u64,
}

impl<'a> From<&'a Stat> for Traffic<'a> {
    fn from(stat: &'a Stat) -> Self {
        Traffic { status: &stat.status, sessions: stat.sessions, total_sessions: stat.total_sessions }
    }
}

#[derive(Serialize)]
struct Backend<'a> {
    #[serde(flatten)]
    traffic: Traffic<'a>,
    queue: u64,
    servers: usize,
    serving: usize,
}

#[derive(Serialize)]
struct Row<'a> {
    backend: &'a Name,
    host: &'a Name,
    address: Option<&'a str>,
    port: Option<u16>,
    #[serde(flatten)]
    setting: Setting,
    #[serde(flatten)]
    traffic: Traffic<'a>,
    effective_admin_state: Admin,
    operational_state: Operational,
    takes_traffic: bool,
    healthy: bool,
    backup: bool,
    empty_slot: bool,
    tracks: Option<String>,
    initial_weight: u16,
    effective_weight: u64,
    old_sessions: Option<u64>,
    queue: u64,
    last_check: Option<Check<'a>>,
    counters: Option<&'a Counters>,
}

#[derive(Serialize)]
struct Check<'a> {
    status: &'a str,
    passed: bool,
    code: Option<u32>,
    duration_ms: Option<u32>,
    detail: &'a str,
}

impl<'a> Row<'a> {
    fn new(server: &'a Server, takes_traffic: bool, empty_slot: bool, old_sessions: Option<u64>) -> Self {
        let Server { stat, state } = server;
        Row {
            backend: &stat.id.backend,
            host: &stat.id.name,
            address: state.address.as_deref(),
            port: state.port,
            setting: server.setting(),
            traffic: stat.into(),
            effective_admin_state: server.effective_admin(),
            operational_state: state.operational,
            takes_traffic,
            healthy: server.is_healthy(),
            backup: stat.backup,
            empty_slot,
            counters: stat.counters.as_deref(),
            tracks: stat.tracks.as_ref().map(ToString::to_string),
            initial_weight: state.initial_weight,
            effective_weight: stat.weight,
            old_sessions,
            queue: stat.queue,
            last_check: (!stat.check.status.is_empty()).then(|| Check {
                status: &stat.check.status,
                passed: stat.check_passed(),
                code: stat.check_code,
                duration_ms: stat.check.milliseconds,
                detail: &stat.check_detail,
            }),
        }
    }
}
