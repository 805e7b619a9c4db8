//! sluice.lb.lvs_server: one real server of an IPVS service.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, bail};
use serde::Deserialize;
use sluice_capacity::MinAvailable;
use sluice_lvs::address::{Endpoint, Protocol};
use sluice_lvs::job::Job;
use sluice_lvs::plan::{Request, State, Step, WantedServer, WantedService};
use sluice_lvs::table::Method;
use sluice_lvs::task::results::{SERVER_OUTCOME, ServerOutcome, joined};
use sluice_lvs::task::{self, Tense, Verdict, options};
use sluice_protocol::{Change, Module, Opt, Report, Returned, Spec, Type};

const SPEC: Spec = Spec {
    name: "lvs_server",
    summary: "Add, change, drain or remove a real server of an IPVS service",
    doc: &[
        "Manages one real server in the kernel's IPVS table, and reads the result back.",
        "On a server that exists, whatever is omitted stays as it is, settings that have no option here \
         included.",
    ],
    options: &[
        Opt::new(
            "name",
            Type::Str,
            &["A label for RV(changes) and RV(msg). The default is the server's address."],
        ),
        options::PROTOCOL,
        options::SERVICE_ADDRESS,
        options::SERVER_ADDRESS,
        options::SERVER_STATE,
        options::PACKET_FORWARD_METHOD,
        options::WEIGHT,
        options::UPPER_THRESHOLD,
        options::LOWER_THRESHOLD,
        options::WAIT_CONNECTIONS,
        options::WAIT_RETRIES,
        options::WAIT_INTERVAL,
        options::SHUTDOWN_SESSIONS,
        options::MIN_AVAILABLE,
    ],
    notes: options::NOTES,
    makes_changes: true,
    examples: r#"
- name: Add a server
  sluice.lb.lvs_server:
    name: web1
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    packet_forward_method: nat
    weight: 10

- name: Stop new connections, and wait for the others to end
  sluice.lb.lvs_server:
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    weight: 0
    wait_connections: true
    min_available: 1
  register: drained

- name: Give it its weight back
  sluice.lb.lvs_server:
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    weight: "{{ drained.previous_weight }}"

- name: Remove it once it is empty, or after a minute
  sluice.lb.lvs_server:
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    state: absent
    wait_connections: true
    wait_retries: 12
    shutdown_sessions: true
"#,
    returns: &joined::<9>(
        &[
            Returned::dict(
                "changes",
                "Maps O(name) to V(Present) if the server was created, V(Update) or V(Absent). Empty if it \
                 is unchanged.",
                &[],
            ),
            Returned::new("msg", Type::Str, "What was done, or in check mode would be.").when("always"),
        ],
        &SERVER_OUTCOME,
    ),
};

#[derive(Deserialize)]
struct Params {
    name: Option<String>,
    protocol: Protocol,
    service_address: String,
    server_address: Endpoint,
    state: State,
    packet_forward_method: Option<Method>,
    weight: Option<u32>,
    upper_threshold: Option<u32>,
    lower_threshold: Option<u32>,
    min_available: MinAvailable,
    #[serde(flatten)]
    waiting: options::Waiting,
}

struct LvsServer {
    name: String,
    job: Job,
}

impl Module for LvsServer {
    const SPEC: &'static Spec = &SPEC;
    type Params = Params;

    fn plan(params: Params, report: &mut Report) -> Result<Self> {
        let Params {
            server_address,
            state,
            packet_forward_method,
            weight,
            upper_threshold,
            lower_threshold,
            ..
        } = params;
        let key = options::service_key(params.protocol, &params.service_address)?;
        let server = WantedServer {
            server_address,
            state,
            packet_forward_method,
            weight,
            upper_threshold,
            lower_threshold,
        };
        let request = Request {
            key,
            service: WantedService::Untouched,
            servers: vec![server],
            exclusive: false,
            min_available: params.min_available,
        };
        let wait = params.waiting.wait();
        let job = Job::prepare(&request, wait)?;
        let (address, step) = &job.plan.servers[0];
        match step {
            Step { after: Some(server), .. } if wait.is_some() && server.weight > 0 && weight.is_none() => {
                bail!(
                    "wait_connections needs weight: 0 or state: absent, or {address} would go on taking \
                     connections"
                )
            }
            Step { before: None, after: Some(server) } if wait.is_some() && server.weight == 0 => {
                report.warn(format!(
                    "{key} had no server {address} to drain; if it should have, check server_address"
                ));
            }
            _ => {}
        }
        Ok(LvsServer { name: params.name.unwrap_or_else(|| address.to_string()), job })
    }

    fn changes(&self) -> Vec<Change> {
        task::changes(&self.job.plan)
    }

    fn predict(self, report: &mut Report) -> Result<()> {
        self.finish(Tense::Predicted, report)
    }

    fn apply(self, report: &mut Report) -> Result<()> {
        self.finish(Tense::Done, report)
    }
}

impl LvsServer {
    fn finish(mut self, tense: Tense, report: &mut Report) -> Result<()> {
        let outcome = task::carry_out(&mut self.job, tense, report);
        let (planned, progress) = (&self.job.plan.servers[0], &self.job.progress[0]);
        let verdict = Verdict::of(&planned.1.before, &progress.entry);
        report.set("changes", BTreeMap::from_iter(verdict.map(|verdict| (&self.name, verdict))));
        let phrase = tense.phrase(verdict, progress.entry.is_some());
        report.set("msg", format!("server {} of {} {phrase}", self.name, self.job.plan.key));
        let server = ServerOutcome::new(planned, progress);
        report.set("server_address", server.server_address);
        report.set("before", server.before);
        report.set("after", server.after);
        report.set("previous_weight", server.previous_weight);
        report.set("waited", server.waited);
        report.set("sessions_left", server.sessions_left);
        report.set("sessions_cut", server.sessions_cut);
        outcome
    }
}

fn main() -> ExitCode {
    sluice_protocol::run::<LvsServer>()
}

#[test]
fn docs() {
    sluice_protocol::docs::check::<LvsServer>();
}
