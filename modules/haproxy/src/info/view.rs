//! The result of the haproxy_info module.

use serde::Serialize;

use crate::reply::{Info, Operational, Stat};
use crate::{Admin, Name, Server, Setting};

#[derive(Serialize)]
pub struct Process {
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
pub struct Traffic<'a> {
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
pub struct Backend<'a> {
    #[serde(flatten)]
    pub traffic: Traffic<'a>,
    pub queue: u64,
    pub servers: usize,
    pub serving: usize,
}

#[derive(Serialize)]
pub struct Row<'a> {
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
    tracks: Option<String>,
    initial_weight: u16,
    effective_weight: u64,
    old_sessions: Option<u64>,
    queue: u64,
    last_check: Option<Check<'a>>,
}

#[derive(Serialize)]
struct Check<'a> {
    status: &'a str,
    passed: bool,
    code: Option<u32>,
    duration_ms: Option<i64>,
    detail: &'a str,
}

impl<'a> Row<'a> {
    pub fn new(server: &'a Server, takes_traffic: bool, old_sessions: Option<u64>) -> Self {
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
            tracks: stat.tracks.as_ref().map(ToString::to_string),
            initial_weight: state.initial_weight,
            effective_weight: stat.weight,
            old_sessions,
            queue: stat.queue,
            last_check: (!stat.check_status.is_empty()).then(|| Check {
                status: &stat.check_status,
                passed: stat.check_passed(),
                code: stat.check_code,
                duration_ms: stat.check_milliseconds,
                detail: &stat.check_detail,
            }),
        }
    }
}
