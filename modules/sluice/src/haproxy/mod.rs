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
        "The task reports a change if it sets a state or a weight, switches a check, or cuts sessions.",
        "It reads the configuration that the running process was started with, as HAProxy does. It cannot know a \
         variable without the right to read HAProxy's environment, the lines under an C(.if) that asks about \
         HAProxy's build, or a file that has changed since the last reload.",
        "No command reveals C(on-marked-down). If the configuration is unknown, the server stays in DRAIN until its \
         earlier sessions have ended. If it does have that setting, MAINT then cuts the sticky requests in flight.",
        "With O(state=drain) or weight 0, sticky clients and C(use-server) still reach the server. A task that waits \
         looks for them for three seconds, and misses rarer ones.",
        "The sessions of servers that track this one are waited for, but never cut. Their backends keep the floor \
         too.",
        "Without O(backend), the task is refused if another backend has the same address and port under another name. \
         List both names, or choose by O(address).",
        "A backup server may be only a maintenance page, so backups count towards the floor only if O(min_available) \
         is set. They then count as one server, once no active one is left.",
        "Tasks for one HAProxy on one machine take turns. Tasks on different machines count the servers again after \
         their change, and undo it, so a backend can be under its floor for a few milliseconds.",
        "Whether an agent check was on is noted in C(/var/lib/sluice.lb), or without root in \
         C(~/.local/state/sluice.lb).",
        "An enabled server that tracks another waits for that one's next check. One with an agent is marked down \
         until the agent's next answer, and then gets the agent's weight. An agent that cannot be reached is waited \
         for only with O(agent=true).",
        "HAProxy does not say when a check last ran. If no result changes, the task waits for 1.5 times the check's \
         interval. If that is unknown too, it assumes a third of the wait, but at least 2 and at most 10 seconds.",
        "After a reload, slots of a C(server-template) can change places. A task that waits follows the address. If \
         no slot has it three seconds after the last session, RV(drained) is false.",
        "From HAProxy 3.1, a task that cannot see HAProxy's processes needs O(master_socket) to count old workers. \
         Without a master socket, another program's reload can take over just after the task.",
        "An old worker's sessions are cut by their address in memory. A request that takes over that address in the \
         same millisecond is cut instead.",
        "The state file has lines for servers whose state, weight or check switches differ from the configuration, \
         for those that have not yet passed a check, and where C(init-addr last) or C(init-state) needs one. An \
         address that was set at run time gets no line by itself, so a slot that was filled that way comes back \
         disabled.",
        "Under C(nbproc), the task finds the other processes through the master, or through stats sockets that each \
         have one process. If it cannot, it takes no server out. The floor applies in each process.",
        "A silent socket fails the task after 5 seconds. One that is missing, as in a reload, gets 2 seconds at first \
         contact (8 for the master), and 10 later. A reply may take 30 seconds and 128 MiB, which is about 400,000 \
         servers. Sessions that outlive a cut fail the task after 5 seconds.",
        "Two servers of one name in a backend cannot be changed.",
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
