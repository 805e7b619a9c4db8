//! sluice.lb.haproxy_reload: a reload that is checked before and after.

mod options;
pub mod result;

use std::error::Error;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sluice_haproxy::ops::reload::{self, Instance, Notice, Outcome, Plan};
use sluice_haproxy::ops::state::{self, Desired, State, Wait};
use sluice_haproxy::{Access, Admin, Selection};
use sluice_ports::binds;
use sluice_protocol::{Change, Module, Report, Spec};
use sluice_sys::text::listed;
use sluice_sys::wait::Deadline;

use self::options::Options;
use crate::shared::haproxy::{require_reached, warning};
use crate::shared::{self, Attended};

/// The least time that a reload gets, whatever the wait options say. A large configuration takes time to read.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

const SPEC: Spec = Spec {
    name: "haproxy_reload",
    summary: "Reload HAProxy, see that it worked, and keep its servers' state",
    doc: &[
        "A handler in place of C(service) with C(state=reloaded). It checks the configuration and its ports, reloads \
         through the master, and says ok only once a new worker answers.",
        "Servers that were drained, disabled, reweighed or down stay that way. Addresses and ports are the new \
         configuration's. Stick tables, and the servers that M(sluice.lb.haproxy_server) added, are kept.",
        "It needs no Python on the load balancer.",
    ],
    version_added: "1.1.0",
    notes: &[
        "It always reloads, and so always reports a change. Check mode makes the same checks, and stops there.",
        "It does not start an HAProxy that is stopped, and needs one in master-worker mode.",
        "Beside C(haproxy -c), it checks for a taken port, a foreign address, a missing capability, too low a limit \
         on open files, and an unusable path for C(chroot), C(pidfile) or a Unix socket. It passes over addresses \
         that are unknown, or have C(interface) or C(namespace). Before HAProxy 2.7, or without a master socket, \
         start-up errors are only in HAProxy's log.",
        "It refuses to drop an added server that cannot be added again, and to leave a busy backend with no server \
         until the added ones are back. Put such a server into the configuration. Any other server that the new \
         configuration lacks is gone, with a warning if it was in service.",
        "A server that M(sluice.lb.haproxy_server) deleted, and that the configuration still has at the same address, \
         comes back in maintenance with its agent check off, and the task warns. That lasts until a task enables or \
         adds it, or its line goes or gets another address. Without a state file, it can get requests in the moment \
         before its state is set.",
        "It refuses to empty a stick table with binary keys, or before HAProxy 3.2 one with arrays such as C(gpc(2)). \
         Give such a table a local peer. Without one, an entry can last up to twice its C(expire), and keys that are \
         not one line of UTF-8 are left out, with a warning.",
        "It follows a stats socket that the new configuration moves.",
        "Other tasks on the machine wait while their HAProxy reloads. They tell HAProxies apart by C(node) and by the \
         paths of the stats sockets. Give containers that are alike in both a C(node) each.",
        "It keeps notes in C(/var/lib/sluice.lb/haproxy), or without root in C(~/.local/state/sluice.lb/haproxy), \
         which only that user can read. Each is a JSON object with a C(version) of 1 and a C(note), and you may \
         delete any. C(NAME.servers.json) has the added servers, and C(NAME.deleted.json) the deleted ones. \
         C(NAME.reload.json) has the old process's servers \
         and stick tables, until the new one has them. C(NAME.changed.json) has the servers that were set since a \
         reload was killed, and C(NAME.expiry.json) the expiry of carried entries. NAME is the master's process id \
         and start time, or a hash of the stats socket.",
        "It refuses to change the type of a stick table that has entries, except from C(ip) to C(ipv6). A process \
         that has just started may not hand a table on to its local peer, so the task waits up to 12 seconds for \
         that.",
        "A table counts as having no local peer in a reload that changes its C(len), or that peer's name or address. \
         HAProxy does not show the C(len) of strings, so after an edit of the configuration the task reads such a \
         table before and after the reload, and fills it if the peer has not. Before HAProxy 3.2, that leaves out \
         its arrays.",
    ],
    makes_changes: true,
    examples: include_str!("examples.yml"),
    returns: result::RETURNS,
};

pub struct HaproxyReload {
    options: Options,
    plan: Plan,
    prediction: (Outcome, Vec<Notice>),
}

impl Module for HaproxyReload {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(mut options: Options, report: &mut Report) -> Result<Self> {
        let (sockets, masters) = (options.socket.take(), options.master_socket.take());
        ensure!(
            masters.iter().flatten().count() <= 1,
            "option master_socket has several sockets; use a task for each master"
        );
        let patience = options.timeout().max(LEAST_PATIENCE);
        let instance = Instance::find(
            Access { sockets, masters, state_file: options.state_file.take().unwrap_or_default() },
            patience,
        )?;
        let command = options.validate.as_ref().map(|command| &command.0[..]);
        reload::validate(instance.worker.running.as_ref(), command, patience)?;
        let mut plan = Plan::new(instance)?;
        plan.allow_exposure = options.allow_exposure;
        check_ports(&plan, report)?;
        let mut notices = Vec::new();
        let prediction = (plan.predict(&mut notices)?, notices);
        Ok(HaproxyReload { options, plan, prediction })
    }

    fn changes(&self) -> Vec<Change> {
        let turnover = &self.prediction.0.turnover;
        let change = |id: &sluice_haproxy::ServerId, came: bool| Change {
            subject: id.to_string(),
            before: (!came).then(|| "present".into()),
            after: came.then(|| "present".into()),
        };
        let servers = turnover.added.iter().map(|id| change(id, true));
        let servers = servers.chain(turnover.removed.iter().map(|id| change(id, false)));
        [Change::of("HAProxy", "running", "reloaded")].into_iter().chain(servers).collect()
    }

    fn predict(self, report: &mut Report) -> Result<()> {
        result::write(&self.prediction.0, &self.prediction.1, report);
        Ok(())
    }

    fn apply(self, report: &mut Report) -> Result<()> {
        let HaproxyReload { options, plan, .. } = self;
        let (mut outcome, mut notices, timeout) = (Outcome::default(), Vec::new(), options.timeout());
        let reloaded = plan.apply(timeout.max(LEAST_PATIENCE), &mut outcome, &mut notices);
        if outcome.has_reloaded {
            report.mark_changed();
        }
        result::write(&outcome, &notices, report);
        reloaded?;

        let deadline = Deadline::on(&Attended, timeout);
        if options.wait && !outcome.due.is_empty() {
            let desired =
                Desired { wait: Wait::Healthy, timeout, ..Desired::new(State::AtLeast(Admin::Ready)) };
            let (session, due, mut notices) =
                (plan.instance.session()?, Selection::Exactly(outcome.due), Vec::new());
            let end =
                state::Plan::new(&session, due, desired, &Attended, &mut notices)?.apply(&mut notices).end;
            notices.iter().for_each(|notice| report.warn(warning(notice)));
            require_reached(end?, timeout, &notices).context("HAProxy has reloaded")?;
        }
        let mut old = Vec::new();
        let have_ended = deadline.until(|| -> Result<bool> {
            old = plan.instance.old_workers(&outcome.workers)?;
            Ok(old.is_empty() || !options.wait_connections)
        })?;
        report.set("old_workers", &old);
        ensure!(
            have_ended,
            "HAProxy has reloaded, and after {timeout:?} the old worker {} still has sessions. Raise wait_retries, or \
             limit its life with hard-stop-after",
            listed(&old, ToString::to_string)
        );
        Ok(())
    }

    fn explain(error: &(dyn Error + 'static)) -> Option<String> {
        shared::explain(error)
    }
}

impl Options {
    fn timeout(&self) -> Duration {
        shared::timeout(Some(self.wait_retries), Some(self.wait_interval), true)
    }
}

fn check_ports(plan: &Plan, report: &mut Report) -> Result<()> {
    let seen = plan.instance.worker.running.as_ref().zip(plan.binds());
    match seen.map(|(running, wanted)| binds::obstacles(&wanted, running)).transpose()?.flatten() {
        None => report.warn(
            "the configuration's ports were not checked, as HAProxy's files or its network cannot be seen from here. \
             One that is taken fails the reload, and the others refuse connections for 2 s meanwhile",
        ),
        Some(obstacles) => ensure!(
            obstacles.is_empty(),
            "nothing was reloaded, since HAProxy could not listen: {}",
            listed(obstacles, |text| text)
        ),
    }
    Ok(())
}
