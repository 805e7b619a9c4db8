//! sluice.lb.haproxy_server: adds and deletes servers without a reload.

mod options;
mod result;

use std::error::Error;
use std::time::Duration;

use anyhow::Result;
use sluice_haproxy::ops::servers::{Outcome, Plan};
use sluice_haproxy::{Access, Session};
use sluice_protocol::{Change, Module, Report, Spec};
use sluice_sys::text::listed;

use self::options::Options;
use crate::shared;
use crate::shared::haproxy::{require_reached, warning};

const SPEC: Spec = Spec {
    name: "haproxy_server",
    summary: "Add, change and delete HAProxy's servers without a reload",
    doc: &[
        "Brings one server, or all of a backend's, to the given state in the running process, and reads that back.",
        "A new server gets no traffic until its checks pass. One that is to go is drained and deleted once the new \
         ones are healthy.",
        "It needs no Python on the load balancer.",
    ],
    version_added: "1.1.0",
    notes: &[
        "M(sluice.lb.haproxy_reload) keeps the servers that were added, and keeps deleted ones in maintenance while \
         the configuration has their lines. Listing such a server here enables it. Any other reload, and a restart, \
         go back to the configuration's servers, so put the same change there.",
        "Adding and deleting need HAProxy 2.5 or later. Adding needs an algorithm that is not static, and deleting a \
         server that the configuration does not refer to, by C(track), C(use-server) or C(resolvers). Check mode does \
         not see those refusals, nor a wrong keyword.",
        "A new server's cookie is the C(dynamic) one, or its name if the other servers' cookies are their names. If every active server has \
         C(ssl), C(proto), C(send-proxy) or another cookie on its own line, give that in O(options). A \
         keyword that HAProxy cannot set at run time, such as C(non-stick), or C(cookie) before 3.0, needs a reload.",
        "A listed server that has been down since the last reload counts as new, and blocks deletions. Any that is \
         down blocks moves. Disable it, or take it off the list.",
        "Servers move one at a time, and each is in DRAIN until a check has passed at the new address. An agent that \
         answers C(ready) ends that early.",
        "A move is refused if the server's C(track) or its check's C(addr) does not reach the new address, or if it \
         gets its address from C(resolvers). It is also refused for sticky clients with C(on-marked-down), and before \
         HAProxy 3.0 for HTTP connections that are in use. In those two cases, disable the server first.",
        "If HAProxy reloads during the task, the task starts over in the new process.",
    ],
    makes_changes: true,
    examples: include_str!("examples.yml"),
    returns: result::RETURNS,
};

pub struct HaproxyServer {
    plan: Plan,
    timeout: Duration,
}

impl Module for HaproxyServer {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        let desired = options.desired()?;
        let (timeout, mut notices) = (desired.timeout, Vec::new());
        let Options { socket: sockets, master_socket: masters, state_file, .. } = options;
        let session = Session::open(Access { sockets, masters, state_file: state_file.unwrap_or_default() })?;
        let plan = Plan::new(&session, desired, &shared::Attended, &mut notices)?;
        notices.iter().for_each(|notice| report.warn(warning(notice)));
        let (disabled, unlike) = plan.left_as_they_are();
        if !disabled.is_empty() {
            let names = listed(disabled, ToString::to_string);
            report.warn(format!(
                "{names} stays out of rotation, as it was found. sluice.lb.haproxy enables it"
            ));
        }
        if !unlike.is_empty() {
            let names = listed(unlike, ToString::to_string);
            report.warn(format!(
                "{names} was not added with these options, and keeps its own. Delete it and add it again"
            ));
        }
        let survives = plan.is_configured();
        report.set("survives_reload", survives);
        if !survives {
            report.set("msg", "A reload undoes this, unless the configuration has the same servers. Only haproxy_reload keeps \
                 those that were added");
        }
        Ok(HaproxyServer { plan, timeout })
    }

    fn changes(&self) -> Vec<Change> {
        let change = |(id, before, after): (_, Option<_>, Option<_>)| Change {
            subject: ToString::to_string(id),
            before: before.as_ref().map(ToString::to_string),
            after: after.as_ref().map(ToString::to_string),
        };
        self.plan.changes().into_iter().map(change).collect()
    }

    fn predict(self, report: &mut Report) -> Result<()> {
        let changes = self.plan.changes().into_iter().map(|(id, before, after)| (&id.name, before, after));
        result::write(&Vec::from_iter(changes), self.plan.before(), false, report);
        Ok(())
    }

    fn apply(self, report: &mut Report) -> Result<()> {
        let (plan, mut outcome) = (&self.plan, Outcome::default());
        let verified = plan.apply(&mut outcome).and_then(|done| {
            done.or_else(|end| {
                require_reached(end, self.timeout, &outcome.notices).and_then(|()| plan.observe())
            })
        });
        outcome.notices.iter().for_each(|notice| report.warn(warning(notice)));
        if outcome.has_changed {
            report.mark_changed();
        }
        let so_far = verified.is_err().then(|| plan.observe().ok()).flatten();
        if let Some(pool) = verified.as_ref().ok().or(so_far.as_ref()) {
            result::write(&result::differences(plan.before(), pool), pool, outcome.drained, report);
        }
        verified.map(drop)
    }

    fn explain(error: &(dyn Error + 'static)) -> Option<String> {
        shared::explain(error)
    }
}
