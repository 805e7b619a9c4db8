//! sluice.lb.port_precheck: checks that ports are free.

pub mod entries;
mod options;
mod result;

use std::error::Error;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sluice_ports::claim;
use sluice_ports::forwarding::{self, Allowed};
use sluice_ports::haproxy::Haproxy;
use sluice_ports::survey::Survey;
use sluice_ports::verdict::{Cause, Judge};
use sluice_protocol::{Module, Report, Spec};
use sluice_sys::wait::Deadline;

use self::options::Options;
use crate::shared;

const SPEC: Spec = Spec {
    name: "port_precheck",
    summary: "Check that ports are free, and name every owner that is in the way",
    doc: &[
        "Checks all the ports that a deployment will bind in one task, and fails once with every conflict.",
        "A port conflicts when a local socket would block binding it, when an IPVS service or a NAT rule \
         would take its clients, when something answers a TCP connection there, or when two enabled entries claim \
         it. Wildcard and dual-stack listeners count, also when the address is not on the host yet.",
        "Never binds a port, and never reports a change. Needs no Python on the host.",
    ],
    version_added: "1.0.0",
    notes: &[
        "A port that cannot be checked fails the task too, unless O(allow_unchecked) is set. It takes root to read \
         NAT rules and to recognise other users' processes, so use C(become).",
        "What an eBPF program does with a port is not seen.",
        "Host names are resolved with the host's C(getent), within 10 seconds. Without it, only C(/etc/hosts) is read.",
    ],
    makes_changes: false,
    examples: include_str!("examples.yml"),
    returns: result::RETURNS,
};

pub struct PortPrecheck;

impl Module for PortPrecheck {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        ensure!(
            options.connect_timeout > 0.0 || !options.probe,
            "option connect_timeout must be above 0; to do without probes, set probe to false"
        );
        let connect_timeout = options.probe.then(|| Duration::from_secs_f64(options.connect_timeout));
        let allowed: Vec<String> =
            options.allowed_processes.iter().flatten().map(|name| name.trim().into()).collect();
        let allowed_forwarding = Allowed { ipvs: options.allow_ipvs, nat: options.allow_nat };
        let entries = entries::parse(options.ports, &options.host.parse().context("option host")?)?;
        let claims = claim::expand(&entries)?;
        let haproxy = options
            .haproxy_socket
            .map(Haproxy::ask)
            .transpose()
            .context("option haproxy_socket")?
            .unwrap_or_default();

        let deadline = Deadline::after(Duration::from_secs_f64(options.timeout));
        let (mut survey, mut verdicts) = (Survey::default(), Vec::new());
        deadline.until(|| -> Result<bool> {
            survey = Survey::take(&claims, &haproxy, connect_timeout)?;
            survey.forwarding = forwarding::read(&claims)?;
            verdicts =
                Judge { survey: &survey, haproxy: &haproxy, allowed_processes: &allowed, allowed_forwarding }
                    .verdicts(&claims);
            let mut conflicts = verdicts.iter().flat_map(|verdict| &verdict.conflicts).peekable();
            // No wait cures a duplicate.
            Ok(conflicts.peek().is_none() || conflicts.any(|c| matches!(c.cause, Cause::Duplicate(_))))
        })?;

        report.set("haproxy_running", haproxy.is_running());
        report.set("elapsed", sluice_sys::wait::seconds(deadline.elapsed()));
        let conflicts = result::report(&entries, &claims, &verdicts, report);
        let unchecked =
            result::unchecked(&claims, &verdicts, survey.as_root).filter(|_| !options.allow_unchecked);
        let faults: Vec<_> = conflicts.into_iter().chain(unchecked).collect();
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(PortPrecheck)
    }

    fn explain(error: &(dyn Error + 'static)) -> Option<String> {
        shared::explain(error)
    }
}
