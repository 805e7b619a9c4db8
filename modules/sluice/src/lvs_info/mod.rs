//! sluice.lb.lvs_info: reads the IPVS table.

mod options;
mod result;

use std::error::Error;
use std::ops::ControlFlow;

use anyhow::Result;
use sluice_ipvs::{Ipvs, rules};
use sluice_protocol::{Module, Report, Spec};

use self::options::Options;
use self::result::{ServerInfo, ServiceInfo};
use crate::shared;

const MAX_CONNECTIONS: usize = 100_000;

const SPEC: Spec = Spec {
    name: "lvs_info",
    summary: "Read IPVS services, servers, connections and counters",
    doc: &["Reads the kernel's IPVS table. A filter that matches nothing gives empty lists."],
    version_added: "1.0.0",
    notes: &[
        "Needs root and Linux 4.1 or later. Loads C(ip_vs) if need be.",
        "It lists at most 100,000 connections, and may list one that came or went meanwhile.",
    ],
    makes_changes: false,
    examples: include_str!("examples.yml"),
    returns: result::RETURNS,
};

pub struct LvsInfo;

impl Module for LvsInfo {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        let mut ipvs = Ipvs::open()?;
        let table = ipvs.services()?;
        let (mut services, mut lines) = (Vec::new(), Vec::new());
        for service in table.iter().filter(|service| options.wants(service.entry.key)) {
            let key = service.entry.key;
            let mut servers = ipvs.all_servers(key)?;
            if let Some(filter) = options.server_address {
                servers.retain(|address, _| filter.matches(*address));
                if servers.is_empty() {
                    continue;
                }
            }
            lines.push(rules::service_rule(&service.entry));
            lines.extend(servers.values().map(|server| rules::server_rule(key, &server.entry)));
            let servers = servers.into_values().map(|server| ServerInfo {
                entry: server.entry.into(),
                connections: server.connections,
                counters: server.counters,
            });
            let (entry, counters) = ((&service.entry).into(), service.counters);
            services.push(ServiceInfo {
                service: &service.entry,
                entry,
                counters,
                servers: servers.collect(),
            });
        }
        if options.connections {
            list_connections(&ipvs, &options, &services, report)?;
        }
        report.set("services", services);
        report.set("rules", lines);
        Ok(LvsInfo)
    }

    fn explain(error: &(dyn Error + 'static)) -> Option<String> {
        shared::explain(error)
    }
}

fn list_connections(
    ipvs: &Ipvs,
    options: &Options,
    services: &[ServiceInfo],
    report: &mut Report,
) -> Result<()> {
    // Without a filter on services, connections that outlive their service are listed too.
    let any_service = options.protocol.is_none() && options.service_address.is_none();
    let mut flows = Vec::new();
    ipvs.flows(|flow| {
        if options.server_address.is_none_or(|filter| filter.matches(flow.server_address))
            && (any_service || services.iter().any(|service| service.carries(&flow)))
        {
            if flows.len() == MAX_CONNECTIONS {
                report.warn(format!(
                    "only the first {MAX_CONNECTIONS} connections are listed; narrow the filters"
                ));
                return ControlFlow::Break(());
            }
            flows.push(flow);
        }
        ControlFlow::Continue(())
    })?;
    report.set("connections", flows);
    Ok(())
}
