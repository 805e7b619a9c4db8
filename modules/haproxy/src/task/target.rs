//! One server of the task, in one process.

use std::time::Instant;

use anyhow::{Result, bail};

use super::goal::{self, Goal, Wait};
use crate::reply::{Operational, Switch};
use crate::{Admin, Server, Setting};

pub struct Target {
    pub server: Server,
    /// The servers that track it, which its state reaches too.
    pub followers: Vec<Server>,
    /// Its setting when the task first saw it in this process.
    pub found: Setting,
    /// Whether it must pass a check before it gets traffic.
    pub held: bool,
    /// Whether it may go on from DRAIN to MAINT.
    pub released: bool,
    /// The state that this process has accepted, or was found in.
    accepted: Option<Admin>,
    /// When it was first seen in DRAIN, and the total of sessions that it could reach unaided.
    drain_began: Option<(Instant, u64)>,
    /// The total of sessions when some were last counted as cut.
    counted_up_to: Option<u64>,
}

/// What to send to a target next.
pub struct Step {
    pub wanted: Setting,
    pub weight: Option<String>,
    pub commands: Vec<String>,
}

impl Target {
    pub fn new(server: Server, followers: Vec<Server>, goal: &Goal) -> Self {
        let (now, wanted) = (server.setting(), goal.setting(&server));
        Target {
            found: now,
            held: goal.wait == Wait::Healthy
                && (now.admin_state != Admin::Ready || now.health != wanted.health),
            released: !goal.goes_through_drain(),
            accepted: None,
            drain_began: None,
            counted_up_to: None,
            server,
            followers,
        }
    }

    pub fn with_followers(&self) -> impl Iterator<Item = &Server> {
        [&self.server].into_iter().chain(&self.followers)
    }

    /// Decides on the latest observation. Fails if something has undone what was accepted.
    pub fn next_step(&mut self, goal: &Goal) -> Result<Option<Step>> {
        let (now, mut wanted) = (self.server.setting(), goal.setting(&self.server));
        if now.admin_state == Admin::Drain && self.drain_began.is_none() {
            let reachable =
                self.with_followers().map(|server| server.stat.total_sessions + server.stat.queue);
            self.drain_began = Some((Instant::now(), reachable.sum()));
        }
        // MAINT cuts nothing on a server that is already down.
        self.released |= self.server.state.operational == Operational::Down
            || (now.admin_state == Admin::Drain && self.with_followers().all(|server| server.load() == 0));
        if !self.released && now.admin_state != Admin::Maint {
            wanted.admin_state = Admin::Drain;
        }
        if self.accepted == Some(wanted.admin_state) && now != wanted {
            let cause = match (now.agent, goal.admin) {
                (Switch::Enabled, Admin::Ready) => {
                    "Its agent check overrules the task: see what the agent answers"
                }
                (Switch::Enabled, _) => {
                    "Its agent check undoes the state: set agent: true to switch it off meanwhile"
                }
                _ => "Something else is changing this server",
            };
            bail!("{} was set to ({wanted}) but is now ({now}). {cause}", self.server.id());
        }
        let step = Step {
            wanted,
            weight: (now.weight != wanted.weight).then(|| goal::weight_command(&self.server, wanted.weight)),
            commands: goal::commands(&self.server, wanted, self.held && self.accepted.is_none()),
        };
        if step.weight.is_none() && step.commands.is_empty() {
            self.accept(wanted);
            return Ok(None);
        }
        Ok(Some(step))
    }

    pub fn accept(&mut self, wanted: Setting) {
        self.accepted = Some(wanted.admin_state);
    }

    /// When the drain began, if sticky clients have arrived in spite of it.
    pub fn sticky_since(&self) -> Option<Instant> {
        let (began, reachable) = self.drain_began.filter(|_| self.server.state.admin == Admin::Drain)?;
        let total: u64 = self.with_followers().map(|server| server.stat.total_sessions).sum();
        (total > reachable).then_some(began)
    }

    /// The sessions that a cut now would end, less those counted at an earlier cut.
    pub fn count_as_cut(&mut self) -> u64 {
        let (sessions, total) = (self.server.stat.sessions, self.server.stat.total_sessions);
        self.counted_up_to
            .replace(total)
            .map_or(sessions, |before| sessions.min(total.saturating_sub(before)))
    }
}
