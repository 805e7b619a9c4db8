//! sluice.lb.haproxy: takes servers out of rotation and puts them back.

mod options;
mod result;

use std::error::Error;
use std::time::Duration;

use anyhow::{Result, ensure};
use sluice_haproxy::ops::state::{End, Notice, Plan};
use sluice_haproxy::{Access, Server, Session};
use sluice_protocol::{Change, Module, Report, Spec};

use self::options::Options;
use crate::shared;
use crate::shared::haproxy::{require_reached, selection, warning};

const SPEC: Spec = Spec {
    name: "haproxy",
    summary: "Take servers out of HAProxy, wait for their sessions, and put them back",
    doc: &[
        "Disables, drains and enables HAProxy's backend servers through its command socket, and sets their weight.",
        "It takes the options of C(community.general.haproxy). Every reply is checked, and the state is read back.",
        "It needs no Python on the load balancer.",
    ],
    version_added: "1.0.0",
    notes: &[
        "While it waits for sessions, a server is in DRAIN, because C(on-marked-down shutdown-sessions) makes MAINT \
         cut them. It enters MAINT when it is empty, or to stop sticky clients where that cuts nothing.",
        "Traffic never counts as a change. The state, the weight, the check switches and sessions cut do.",
    ],
    makes_changes: true,
    examples: include_str!("examples.yml"),
    returns: result::RETURNS,
};

pub struct Haproxy {
    plan: Plan<'static>,
    timeout: Duration,
    insists_on_health: bool,
}

impl Module for Haproxy {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        let (desired, insists_on_health) = (options.desired(), options.insists_on_health());
        let timeout = desired.timeout;
        ensure!(options.state.is_some() || options.weight.is_some(), "missing required option state");
        let is_named = options.server.is_some() || options.host.is_some();
        ensure!(is_named || options.address.is_some(), "missing required option host, or server");
        let Options { server, host, address, backend, socket, master_socket, state_file, .. } = options;
        let selection = selection([server, host], backend, address)?;
        ensure!(
            socket.as_ref().is_none_or(|all| !all.is_empty()),
            "option socket is an empty list; give at least one socket"
        );
        let session = Session::open(Access {
            sockets: socket,
            masters: master_socket,
            state_file: state_file.unwrap_or_default(),
        })?;
        report.set("socket", session.clients()[0].address().to_string());
        let mut notices = Vec::new();
        let plan = Plan::new(&session, selection, desired, &shared::Attended, &mut notices);
        notices.iter().for_each(|notice| report.warn(warning(notice)));
        Ok(Haproxy { plan: plan?, timeout, insists_on_health })
    }

    fn changes(&self) -> Vec<Change> {
        self.plan.changes().map(|(server, before, after)| Change::of(server, before, after)).collect()
    }

    fn predict(self, report: &mut Report) -> Result<()> {
        if self.plan.cuts() {
            report.mark_changed();
        }
        result::write(&self.plan.predict(), report);
        Ok(())
    }

    fn apply(self, report: &mut Report) -> Result<()> {
        let (mut notices, timeout) = (Vec::new(), self.timeout);
        let outcome = self.plan.apply(&mut notices);
        notices.iter().for_each(|notice| report.warn(warning(notice)));
        if !outcome.commands.is_empty() {
            report.mark_changed();
        }
        result::write(&outcome, report);
        match outcome.end? {
            End::NotHealthy(servers) | End::Blocked(servers)
                if !self.insists_on_health
                    && outcome.servers.iter().flat_map(|it| &it.after).all(Server::returns_unaided) =>
            {
                report.warn(warning(&Notice::StillOut(servers)));
                Ok(())
            }
            end => require_reached(end, timeout, &notices),
        }
    }

    fn explain(error: &(dyn Error + 'static)) -> Option<String> {
        shared::explain(error)
    }
}
