//! The checks and agents that must answer again before a server gets traffic again, where HAProxy would go by an old result. Pure.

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
    /// `None` unless HAProxy would let a tracker's traffic in on this server's word.
    pub fn new(server: &Server) -> Option<Self> {
        vouches(server).then(|| Leader { server: server.clone(), watch: Watch::default() })
    }

    /// Whether its word can be taken now: it has passed anew, or keeps its trackers out by itself.
    pub fn is_current(&self) -> bool {
        !vouches(&self.server) || (self.watch.has_run && self.server.is_healthy())
    }
}

fn vouches(server: &Server) -> bool {
    server.is_up() && server.effective_admin() == Admin::Ready && server.has_running_check()
}

/// The wait for an agent's next answer.
#[derive(Default)]
pub struct Answer {
    pub watch: Watch,
    /// Whether the server is marked down in the agent's name meanwhile, which its next `up` undoes.
    pub holds: bool,
    /// Whether to go on without an agent that cannot be reached, as HAProxy would have had it stayed on.
    pub excuses_absence: bool,
}

impl Answer {
    pub fn is_heard(&self, server: &Server) -> bool {
        let is_fresh = self.holds || (self.watch.has_run && is_reachable(server)) || self.is_excused(server);
        server.state.agent != Switch::Enabled || (is_fresh && !server.is_held_by_agent())
    }

    /// An agent that never says `up` would leave the mark for good, so the task lifts it.
    pub fn calls_for_lifting(&self, server: &Server) -> bool {
        let is_neutral = self.watch.has_run && server.stat.agent.status == NEUTRAL;
        server.is_held_by_agent() && (is_neutral || self.is_excused(server))
    }

    fn is_excused(&self, server: &Server) -> bool {
        self.excuses_absence
            && self.watch.has_run
            && !is_reachable(server)
            && server.stat.agent.status != NOT_RUN
    }

    /// Whether an answer that calls for that may be about to come.
    pub fn may_call_for_lifting(&self, server: &Server) -> bool {
        server.is_held_by_agent()
            && !self.watch.has_run
            && !UP_OR_DOWN.contains(&server.stat.agent.status.as_str())
    }
}

/// Whether the agent's last check got an answer.
pub fn is_reachable(server: &Server) -> bool {
    let status = server.stat.agent.status.as_str();
    status == NEUTRAL || UP_OR_DOWN.contains(&status)
}
