//! sluice.lb.lvs_service: an IPVS virtual service, and optionally its whole pool.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use sluice_capacity::MinAvailable;
use sluice_lvs::address::{Netmask, Protocol};
use sluice_lvs::job::Job;
use sluice_lvs::plan::{Request, Settings, State, WantedServer, WantedService};
use sluice_lvs::table::Scheduler;
use sluice_lvs::task::results::{SERVER_OUTCOME, SERVICE_ENTRY, ServerOutcome, ServiceEntry};
use sluice_lvs::task::{self, Tense, Verdict, options};
use sluice_protocol::{Change, Module, Opt, Report, Returned, Spec, Type};

/// 31 days: `ipvsadm` reads no more, and the kernel's count of ticks overflows soon after.
const MAX_PERSISTENCE: i64 = 31 * 24 * 3600;

const SPEC: Spec = Spec {
    name: "lvs_service",
    summary: "Add, change or remove an IPVS virtual service, and its pool of servers",
    doc: &[
        "Manages one virtual service in the kernel's IPVS table, and reads the result back.",
        "On a service or a server that exists, whatever is omitted stays as it is.",
        "Servers are added before any is taken out. All that are draining are waited for under one deadline.",
    ],
    options: &[
        Opt::new(
            "name",
            Type::Str,
            &["A label for RV(changes) and RV(msg). The default is the service's address."],
        ),
        options::PROTOCOL,
        options::SERVICE_ADDRESS,
        Opt::new("state", Type::Str, &["Whether the service exists. Its servers are removed with it."])
            .choices(options::STATES)
            .default("present"),
        Opt::new(
            "scheduler",
            Type::Str,
            &["How a server is chosen: V(rr), V(wrr), V(lc), V(wlc), V(lblc), V(lblcr), V(dh), V(sh), \
                 V(sed), V(nq), V(fo), V(ovf), V(mh), V(twos), or another whose kernel module is loaded. A \
                 new service gets V(wlc)."],
        ),
        Opt::new(
            "scheduler_flags",
            Type::List(&Type::Str),
            &[
                "All the flags that are to be on: V(sh-fallback) and V(sh-port) for V(sh), V(mh-fallback) \
                 and V(mh-port) for V(mh), or V(flag-1) to V(flag-3).",
                "Without their fallback flag, V(sh) and V(mh) refuse the clients of a server of weight 0.",
            ],
        ),
        Opt::new(
            "persistence_timeout",
            Type::Int,
            &["Seconds for which a client keeps going to the same server. V(0) turns persistence off."],
        )
        .range(0, MAX_PERSISTENCE),
        Opt::new(
            "persistence_netmask",
            Type::Str,
            &["Clients in one such network count as one. A prefix length, or for IPv4 a mask such as \
               V(255.255.255.0)."],
        ),
        Opt::new("one_packet", Type::Bool, &["Schedule each UDP datagram on its own, and keep no flows."]),
        Opt::new(
            "servers",
            Type::List(&Type::Dict(&[
                options::SERVER_ADDRESS,
                options::SERVER_STATE,
                options::PACKET_FORWARD_METHOD,
                options::WEIGHT,
                options::UPPER_THRESHOLD,
                options::LOWER_THRESHOLD,
            ])),
            &["Real servers, as in M(sluice.lb.lvs_server). All are checked before the first change."],
        ),
        Opt::new("exclusive", Type::Bool, &["Remove the servers that are not in O(servers)."])
            .default("false"),
        Opt::new(
            "zero_counters",
            Type::Bool,
            &["Set the traffic counters of the service and its servers to zero. This always counts as a \
               change."],
        )
        .default("false"),
        options::WAIT_CONNECTIONS,
        options::WAIT_RETRIES,
        options::WAIT_INTERVAL,
        options::SHUTDOWN_SESSIONS,
        options::MIN_AVAILABLE,
    ],
    notes: options::NOTES,
    makes_changes: true,
    examples: r#"
- name: Make this the whole pool, and drain any other server before it goes
  sluice.lb.lvs_service:
    service_address: 192.0.2.1:80
    scheduler: wrr
    servers:
      - {server_address: "198.51.100.11:8080", packet_forward_method: nat, weight: 10}
      - {server_address: "198.51.100.12:8080", packet_forward_method: nat, weight: 20}
    exclusive: true
    wait_connections: true

- name: Keep each IPv6 network on one server for ten minutes
  sluice.lb.lvs_service:
    service_address: "[2001:db8::1]:443"
    persistence_timeout: 600
    persistence_netmask: 64

- name: Balance marked packets by Maglev hashing
  sluice.lb.lvs_service:
    protocol: fwmark
    service_address: 5
    scheduler: mh
    scheduler_flags: [mh-fallback, mh-port]
"#,
    returns: &[
        Returned::dict(
            "changes",
            "Maps O(name) to V(Present) if the service was created, V(Absent) if it was removed, or \
             V(Update) if it or its servers changed. Empty if nothing did.",
            &[],
        ),
        Returned::new("msg", Type::Str, "What was done, or in check mode would be.").when("always"),
        Returned::dict("before", "The service as it was, or null if there was none.", &SERVICE_ENTRY),
        Returned::dict(
            "after",
            "The service as it is now, or in check mode would be. Null if there is none.",
            &SERVICE_ENTRY,
        ),
        Returned::dicts(
            "servers",
            "Each of O(servers) in order, then the others that were to go.",
            &SERVER_OUTCOME,
        ),
    ],
};

#[derive(Deserialize)]
struct Params {
    name: Option<String>,
    protocol: Protocol,
    service_address: String,
    state: State,
    scheduler: Option<Scheduler>,
    scheduler_flags: Option<Vec<String>>,
    persistence_timeout: Option<u32>,
    persistence_netmask: Option<String>,
    one_packet: Option<bool>,
    servers: Option<Vec<WantedServer>>,
    exclusive: bool,
    zero_counters: bool,
    min_available: MinAvailable,
    #[serde(flatten)]
    waiting: options::Waiting,
}

struct LvsService {
    name: String,
    zero_counters: bool,
    job: Job,
}

impl Module for LvsService {
    const SPEC: &'static Spec = &SPEC;
    type Params = Params;

    fn plan(params: Params, _: &mut Report) -> Result<Self> {
        let Params {
            scheduler,
            scheduler_flags,
            persistence_timeout,
            one_packet,
            exclusive,
            min_available,
            ..
        } = params;
        let key = options::service_key(params.protocol, &params.service_address)?;
        let netmask = params.persistence_netmask.map(|text| Netmask::parse(key, &text));
        let persistence_netmask = netmask.transpose().context("option persistence_netmask")?;
        ensure!(
            !exclusive || params.servers.is_some() || params.state == State::Absent,
            "exclusive needs servers; to remove them all, write servers: []"
        );
        let settings =
            Settings { scheduler, scheduler_flags, persistence_timeout, persistence_netmask, one_packet };
        let service = match params.state {
            State::Present => WantedService::Present(settings),
            State::Absent => WantedService::Absent,
        };
        let request =
            Request { key, service, servers: params.servers.unwrap_or_default(), exclusive, min_available };
        Ok(LvsService {
            name: params.name.unwrap_or_else(|| key.address()),
            zero_counters: params.zero_counters && params.state == State::Present,
            job: Job::prepare(&request, params.waiting.wait())?,
        })
    }

    fn changes(&self) -> Vec<Change> {
        let mut changes = task::changes(&self.job.plan);
        changes.extend(self.zero_counters.then(|| Change {
            subject: format!("{} counters", self.job.plan.key),
            before: None,
            after: Some("zero".into()),
        }));
        changes
    }

    fn predict(mut self, report: &mut Report) -> Result<()> {
        let outcome = task::carry_out(&mut self.job, Tense::Predicted, report);
        self.describe(Tense::Predicted, report);
        outcome
    }

    fn apply(mut self, report: &mut Report) -> Result<()> {
        let mut outcome = task::carry_out(&mut self.job, Tense::Done, report);
        if self.zero_counters {
            outcome = outcome.and_then(|()| self.job.zero_counters());
            self.zero_counters = outcome.is_ok();
        }
        self.describe(Tense::Done, report);
        outcome
    }
}

impl LvsService {
    fn describe(&self, tense: Tense, report: &mut Report) {
        let Job { plan, service, progress, .. } = &self.job;
        let servers = || plan.servers.iter().zip(progress);
        let mut details = Vec::new();
        for (verdict, word) in
            [(Verdict::Present, "added"), (Verdict::Update, "updated"), (Verdict::Absent, "removed")]
        {
            let count = servers()
                .filter(|((_, step), now)| Verdict::of(&step.before, &now.entry) == Some(verdict))
                .count();
            details.extend(
                (count > 0).then(|| format!("{count} server{} {word}", if count == 1 { "" } else { "s" })),
            );
        }
        details.extend(self.zero_counters.then(|| "counters zeroed".to_owned()));
        let verdict =
            Verdict::of(&plan.service.before, service).or((!details.is_empty()).then_some(Verdict::Update));
        let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) };
        let phrase = tense.phrase(verdict, service.is_some());

        report.set("changes", BTreeMap::from_iter(verdict.map(|verdict| (&self.name, verdict))));
        report.set("msg", format!("{} service {} {phrase}{details}", plan.key.protocol(), self.name));
        report.set("before", plan.service.before.as_ref().map(ServiceEntry::from));
        report.set("after", service.as_ref().map(ServiceEntry::from));
        report.set(
            "servers",
            servers().map(|(planned, now)| ServerOutcome::new(planned, now)).collect::<Vec<_>>(),
        );
    }
}

fn main() -> ExitCode {
    sluice_protocol::run::<LvsService>()
}

#[test]
fn docs() {
    sluice_protocol::docs::check::<LvsService>();
}
