//! Waits for new results of checks and agents before a server gets traffic, where HAProxy would use old ones. Pure.

use std::time::{Duration, Instant};

use crate::reply::{Probe, Switch};
use crate::{Admin, Server};

/// An agent's result for an answer that says neither `up` nor `down`, such as `ready` or `75%`.
const NEUTRAL: &str = "CHECKED";
const NOT_RUN: &str = "INI";
const UP_OR_DOWN: [&str; 2] = ["L7OK", "L7STS"];

/// Tells when a check has run again. HAProxy keeps no count or time of checks, so the signs are a
/// result that differs, a run that is seen to end, or an interval that has passed.
#[derive(Default)]
pub struct Watch {
    first: Option<(Instant, Probe)>,
    was_in_progress: bool,
    has_run: bool,
}

impl Watch {
    /// `time` is from before the observation.
    pub fn see(&mut self, probe: &Probe, time: Instant, interval: Duration) {
        let (since, first) = self.first.get_or_insert_with(|| (time, probe.clone()));
        // `spread-checks` lengthens an interval by up to a half.
        let is_due = time - *since >= interval.saturating_add(interval / 2);
        self.has_run |= (&first.status, first.milliseconds) != (&probe.status, probe.milliseconds)
            || (!probe.in_progress && (self.was_in_progress || is_due));
        self.was_in_progress = probe.in_progress;
    }
}

/// The checked server that a member tracks, which has stayed in while the member was out.
pub struct Leader {
    pub server: Server,
    pub watch: Watch,
}

impl Leader {
    /// `None` unless this server's last result would let a tracker get traffic at once.
    pub fn new(server: &Server) -> Option<Self> {
        lets_trackers_in(server).then(|| Leader { server: server.clone(), watch: Watch::default() })
    }

    /// Whether the tracker can be enabled: this server has passed a new check, or its state keeps trackers out anyway.
    pub fn is_current(&self) -> bool {
        !lets_trackers_in(&self.server) || (self.watch.has_run && self.server.is_healthy())
    }
}

fn lets_trackers_in(server: &Server) -> bool {
    server.is_up() && server.effective_admin() == Admin::Ready && server.has_running_check()
}

/// The wait for an agent's next answer.
#[derive(Default)]
pub struct Answer {
    pub watch: Watch,
    /// Whether the task marks the server down meanwhile, with `agent down`. The agent's next `up` clears that mark.
    pub marks_down: bool,
    /// Whether to go on if the agent is unreachable, as HAProxy does with an agent that was never switched off.
    pub is_optional: bool,
}

impl Answer {
    pub fn has_arrived(&self, server: &Server) -> bool {
        let is_fresh =
            self.marks_down || (self.watch.has_run && is_reachable(server)) || self.can_skip_agent(server);
        server.state.agent != Switch::Enabled || (is_fresh && !server.is_down_by_agent())
    }

    /// An agent that never says `up` would leave the server marked down for good, so the task clears the mark.
    pub fn must_clear_mark(&self, server: &Server) -> bool {
        let is_neutral = self.watch.has_run && server.stat.agent.status == NEUTRAL;
        server.is_down_by_agent() && (is_neutral || self.can_skip_agent(server))
    }

    fn can_skip_agent(&self, server: &Server) -> bool {
        self.is_optional && self.watch.has_run && !is_reachable(server) && server.stat.agent.status != NOT_RUN
    }

    /// Whether the agent's next answer may make `must_clear_mark` true.
    pub fn may_have_to_clear_mark(&self, server: &Server) -> bool {
        server.is_down_by_agent()
            && !self.watch.has_run
            && !UP_OR_DOWN.contains(&server.stat.agent.status.as_str())
    }
}

/// Whether the agent's last check got an answer.
pub fn is_reachable(server: &Server) -> bool {
    let status = server.stat.agent.status.as_str();
    status == NEUTRAL || UP_OR_DOWN.contains(&status)
}
