use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use sluice_haproxy::Address;
use sluice_port_precheck::haproxy::Haproxy;
use sluice_port_precheck::survey::Survey;
use sluice_port_precheck::verdict::{Cause, Judge};
use sluice_port_precheck::{claim, entry, outcome};
use sluice_protocol::{Module, Opt, Report, Spec, Type};
use sluice_wait::Deadline;

const SPEC: Spec = Spec {
    name: "port_precheck",
    summary: "Check that ports are free, and name every owner that is in the way",
    doc: &[
        "Checks all the ports that a deployment will bind in one task, and fails once with every conflict.",
        "A port conflicts when a local socket would block binding it, when something answers a TCP connection \
         there, or when two enabled entries claim it. Wildcard and dual-stack listeners count, also when the \
         address is not on the host yet.",
        "Never binds a port, and never reports a change. Needs no Python on the host.",
    ],
    options: &[
        Opt::new(
            "ports",
            Type::List(&Type::Raw),
            &[
                "Each entry is a number, a range such as V(8000-8010), or either after a host, as in \
                 V(192.0.2.10:80) and V([2001:db8::10]:80). Add V(/udp) for UDP.",
                "An entry may also be a dictionary of C(port) (a number or a range), C(name), C(host), \
                 C(protocol) (V(tcp) unless it is V(udp)) and C(enabled). A disabled entry is skipped.",
                "At most 10,000 entries, which come to at most 65,536 ports.",
            ],
        )
        .required(),
        Opt::new(
            "host",
            Type::Str,
            &["The address or host name for entries that have none. A name is checked at each of its addresses.",
              "V(0.0.0.0) stands for every IPv4 address. V(::) stands for every address of both families, unless \
               the host sets C(net.ipv6.bindv6only)."],
        )
        .default("0.0.0.0"),
        Opt::new(
            "haproxy_socket",
            Type::Path,
            &[
                "The stats socket of the HAProxy being deployed, at any level: a path or C(tcp://host:port). For \
                 HAProxy in a container, give the path on the host.",
                "A port that this HAProxy holds is no conflict. Nor is an entry named exactly as one of its \
                 proxies, unless another local process holds the port.",
                "A missing or stale socket means that HAProxy is not running. One that cannot be read is an error.",
            ],
        ),
        Opt::new(
            "allowed_processes",
            Type::List(&Type::Str),
            &["Names of other processes that may hold the ports, as C(ps -e) shows them."],
        ),
        Opt::new(
            "probe",
            Type::Bool,
            &["Whether to try a TCP connection to each port that no local socket holds. Turn it off on a standby \
               whose peer holds the address."],
        )
        .default("true"),
        Opt::new(
            "connect_timeout",
            Type::Float,
            &["Seconds to wait for the probes, which run side by side. A port that stays silent is free."],
        )
        .default("1")
        .range(0, 3600),
        Opt::new("timeout", Type::Float, &["Seconds to wait for the ports to become free."])
            .default("0")
            .range(0, 86_400),
    ],
    notes: &[
        "Without root, every conflict is found, but other users' processes cannot be named. They then match \
         neither O(allowed_processes) nor HAProxy, except that an entry named as a proxy passes with a warning.",
        "Host names are resolved with the host's C(getent), within 10 seconds. Without it, only C(/etc/hosts) is read.",
    ],
    makes_changes: false,
    examples: r#"
- name: Check a few ports on every IPv4 address
  sluice.lb.port_precheck:
    ports: [80, 443, 8000-8010, 53/udp]

- name: Check the services' ports on the virtual IP before deploying HAProxy
  become: true
  sluice.lb.port_precheck:
    host: "{{ internal_vip }}"
    haproxy_socket: /run/haproxy/admin.sock
    ports:
      - {name: glance_api, port: 9292, enabled: "{{ enable_glance_api }}"}
      - {name: heat_api, port: 8004, enabled: "{{ enable_heat_api }}"}
      - {name: horizon, host: "{{ external_vip }}", port: 80}

- name: Wait for a stopped service to let go of its port
  sluice.lb.port_precheck:
    ports: ["[::]:8080"]
    timeout: 30
"#,
    returns: outcome::RETURNS,
};

#[derive(Deserialize)]
struct Params {
    ports: Vec<Value>,
    host: String,
    haproxy_socket: Option<Address>,
    allowed_processes: Option<Vec<String>>,
    probe: bool,
    connect_timeout: f64,
    timeout: f64,
}

struct PortPrecheck;

impl Module for PortPrecheck {
    const SPEC: &'static Spec = &SPEC;
    type Params = Params;

    fn plan(params: Params, report: &mut Report) -> Result<Self> {
        ensure!(
            params.connect_timeout > 0.0 || !params.probe,
            "option connect_timeout must be above 0; to do without probes, set probe to false"
        );
        let connect_timeout = params.probe.then(|| Duration::from_secs_f64(params.connect_timeout));
        let allowed: Vec<String> =
            params.allowed_processes.iter().flatten().map(|name| name.trim().into()).collect();
        let entries = entry::parse(params.ports, &params.host.parse().context("option host")?)?;
        let claims = claim::expand(&entries)?;
        let haproxy = params.haproxy_socket.map(Haproxy::ask).transpose()?.unwrap_or_default();

        let deadline = Deadline::after(Duration::from_secs_f64(params.timeout));
        let (mut survey, mut verdicts) = (Survey::default(), Vec::new());
        deadline.until(|| -> Result<bool> {
            survey = Survey::take(&claims, &haproxy, connect_timeout)?;
            verdicts =
                Judge { survey: &survey, haproxy: &haproxy, allowed_processes: &allowed }.verdicts(&claims);
            let mut conflicts = verdicts.iter().flat_map(|verdict| &verdict.conflicts).peekable();
            // No wait cures a duplicate.
            Ok(conflicts.peek().is_none() || conflicts.any(|c| matches!(c.cause, Cause::Duplicate(_))))
        })?;

        report.set("haproxy_running", haproxy.is_running());
        report.set("elapsed", sluice_wait::seconds(deadline.elapsed()));
        outcome::warn_of_unsent(&survey.probed, report);
        outcome::report(&entries, &claims, &verdicts, report).map(|()| PortPrecheck)
    }
}

fn main() -> ExitCode {
    sluice_protocol::run::<PortPrecheck>()
}

#[test]
fn docs() {
    sluice_protocol::docs::check::<PortPrecheck>()
}
