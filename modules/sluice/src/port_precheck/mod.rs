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
        "A TCP listener or a UDP socket on the address or a wildcard conflicts, with C(SO_REUSEPORT) too. So does an \
         outgoing connection from the port, and from Linux 6.8 a TCP socket that is only bound. An accepted \
         connection that has outlived its listener conflicts only in the ephemeral range. A closed one never does, \
         though it can block a bind for a minute.",
        "An IPVS service on the port or on port 0 conflicts, even without servers. So does a C(dnat), C(redirect), \
         C(NETMAP) or C(TPROXY) rule in prerouting, even for only some clients. Neither does if it leads back to the \
         entry, which TPROXY never does.",
        "Rules are read from nftables and both kinds of iptables, which covers Docker and kube-proxy. One in the \
         output hook is found only by the probe. Reading them loads no kernel module, except nftables where \
         C(/lib/modules) is missing.",
        "For a wildcard entry, services count at any address but those on C(kube-ipvs0), and rules at the host's \
         addresses but loopback and link-local ones.",
        "A port is unchecked if the host has no route to it, if a rule depends on a mark or an ipset of destinations, \
         or if a service goes by a firewall mark. It is also unchecked if the rules take over 10 seconds to read, \
         or if iptables-legacy has over 1 MiB of them or lacks its program.",
        "It sees only the task's network namespace, and needs the kernel's C(tcp_diag), C(udp_diag) and C(unix_diag). \
         It makes 4,096 probes at a time, or as many as the limit on open files allows.",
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
            // Waiting cannot resolve a duplicate entry, so stop at once.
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
