//! One selected server in one process, and what to send to it next. Pure: the time is an argument.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::hazards::Hazards;
use super::proof::{self, Answer, Leader};
use super::{Agent, Desired};
use crate::reply::{Operational, Switch};
use crate::runtime::server_commands::{self as commands, Recheck};
use crate::{Admin, Command, Refusal, Server, ServerId, Setting};

pub struct Member {
    pub server: Server,
    /// The servers that track it, which its state reaches too.
    pub followers: Vec<Server>,
    /// Its setting when the task first saw it in this process.
    pub found: Setting,
    /// Whether it must pass a check before it gets traffic.
    pub awaits_check: bool,
    /// It stays out until this server, which it tracks, has been checked again.
    pub leader: Option<Leader>,
    /// It does not count as healthy until its agent has answered again.
    pub answer: Option<Answer>,
    /// Whether it may go on from DRAIN to MAINT.
    pub released: bool,
    pub hazards: Hazards,
    /// Its sessions now and so far, when its stick tables were last cleared.
    pub cleared_at: Option<(u64, u64)>,
    /// The state that this process has accepted, or was found in.
    accepted: Option<Admin>,
    /// When it was first seen in DRAIN, and its total of sessions then, with the queue. Any more are from sticky
    /// clients.
    drain_began: Option<(Instant, u64)>,
    /// Its arrivals when it was first seen in MAINT, with those that were queued.
    maint_began: Option<u64>,
    /// Its arrivals when it was found empty.
    emptied_at: Option<u64>,
    /// The total of sessions when some were last counted as cut.
    counted_up_to: Option<u64>,
}

/// What to send to a member next.
pub struct Step {
    pub wanted: Setting,
    pub weight: Option<Command>,
    pub commands: Vec<Command>,
}

impl Member {
    pub fn new(server: Server, followers: Vec<Server>, desired: &Desired) -> Self {
        let (now, wanted) = (server.setting(), desired.setting(&server));
        let regains_weight = now.admin_state == Admin::Ready && now.weight == 0 && wanted.weight > 0;
        Member {
            found: now,
            awaits_check: desired.prove_health
                && (now.admin_state > wanted.admin_state || now.health != wanted.health || regains_weight),
            leader: None,
            answer: None,
            released: !desired.goes_through_drain(),
            hazards: Hazards::default(),
            cleared_at: None,
            accepted: None,
            drain_began: None,
            maint_began: None,
            emptied_at: None,
            counted_up_to: None,
            server,
            followers,
        }
    }

    /// Records the check results of an observation that began at `time`. `intervals` gives the intervals of a server's
    /// health check and agent check.
    pub fn watch_checks(&mut self, time: Instant, intervals: impl Fn(&ServerId) -> [Duration; 2]) {
        if let Some(Leader { server, watch }) = &mut self.leader {
            watch.see(&server.stat.check, time, intervals(server.id())[0]);
        }
        if let Some(answer) = &mut self.answer {
            answer.watch.see(&self.server.stat.agent, time, intervals(self.server.id())[1]);
        }
    }

    /// Ready, and healthy by results that are newer than its return.
    pub fn is_back(&self) -> bool {
        let server = &self.server;
        server.is_healthy()
            && server.effective_admin() == Admin::Ready
            && self.answer.as_ref().is_none_or(|answer| answer.has_arrived(server))
    }

    /// Whether the task must send another command before HAProxy can give this server traffic.
    pub fn needs_the_task(&self) -> bool {
        let needs_clearing =
            |it: &Answer| it.may_have_to_clear_mark(&self.server) || it.must_clear_mark(&self.server);
        self.leader.is_some() || self.answer.as_ref().is_some_and(needs_clearing)
    }

    pub fn is_out_by_agent(&self) -> bool {
        self.server.state.agent == Switch::Enabled && self.server.state.admin != Admin::Ready
    }

    /// Decides, before its first commands, whether its agent must answer again.
    fn await_agent(&mut self, desired: &Desired, wanted: Setting) {
        let (server, was_on) = (&self.server, self.server.state.agent == Switch::Enabled);
        // HAProxy ignores an unreachable agent. If the agent stayed on, its last result shows whether it is reachable.
        let returns =
            self.awaits_check && wanted.agent == Switch::Enabled && (!was_on || proof::is_reachable(server));
        let is_harmless = !server.is_up() || self.with_followers().all(|server| server.load() == 0);
        let marks_down = returns && is_harmless;
        let is_switched_on = !was_on && wanted.agent == Switch::Enabled;
        let is_optional = matches!(desired.agent, Agent::OffWhileOut(_));
        self.answer = (marks_down || is_switched_on || server.is_down_by_agent()).then(|| Answer {
            marks_down,
            is_optional,
            ..Answer::default()
        });
    }

    pub fn with_followers(&self) -> impl Iterator<Item = &Server> + Clone {
        [&self.server].into_iter().chain(&self.followers)
    }

    /// Decides on the latest observation. Fails if something has undone what was accepted.
    pub fn next_step(&mut self, desired: &Desired, time: Instant) -> Result<Option<Step>, Refusal> {
        let (now, mut wanted) = (self.server.setting(), desired.setting(&self.server));
        if now.admin_state == Admin::Drain && self.drain_began.is_none() {
            let reachable =
                self.with_followers().map(|server| server.stat.total_sessions + server.stat.queue);
            self.drain_began = Some((time, reachable.sum()));
        }
        if now.admin_state == Admin::Maint {
            self.maint_began.get_or_insert(self.server.stat.arrivals() + self.server.stat.queue);
        }
        self.released |= self.is_safe_in_maint();
        if !self.released && now.admin_state != Admin::Maint {
            wanted.admin_state = Admin::Drain;
        }
        self.leader.take_if(|leader| leader.is_current());
        if self.leader.is_some() {
            return Ok(None);
        }
        let (is_first, proves) = (self.accepted.is_none(), desired.prove_health && desired.enables());
        if proves && is_first {
            self.await_agent(desired, wanted);
        } else if proves && now.agent == Switch::Enabled {
            // An agent may ask for DRAIN or MAINT while its application warms up, and ends that itself.
            wanted.admin_state = now.admin_state;
        }
        if self.accepted == Some(wanted.admin_state) && now != wanted {
            return Err(Refusal::Overruled { server: self.server.id().clone(), wanted, found: now });
        }
        let agent = is_first && self.answer.as_ref().is_some_and(|answer| answer.marks_down);
        let mut step = Step {
            wanted,
            weight: (now.weight != wanted.weight).then(|| commands::set_weight(&self.server, wanted.weight)),
            commands: commands::change(
                &self.server,
                wanted,
                Recheck { check: self.awaits_check && is_first, agent },
            ),
        };
        // Send the weight last: an agent that is still on could overwrite it, and a server that is not yet marked
        // unhealthy would get traffic from it.
        if (wanted.weight == 0 && now.agent != wanted.agent) || (self.awaits_check && now.weight == 0) {
            step.commands.extend(step.weight.take());
        }
        if self.answer.as_ref().is_some_and(|answer| answer.must_clear_mark(&self.server)) {
            step.commands.extend(commands::clear_agent_mark(&self.server));
        }
        if step.weight.is_none() && step.commands.is_empty() {
            self.accept(wanted);
            return Ok(None);
        }
        Ok(Some(step))
    }

    /// Whether the time has come to go on from DRAIN.
    fn is_safe_in_maint(&self) -> bool {
        let is_empty = self.with_followers().all(|server| server.load() == 0);
        let is_draining = self.server.state.admin == Admin::Drain;
        // MAINT cuts nothing on a server that is already down.
        self.server.state.operational == Operational::Down
            || match self.hazards.maint_cuts {
                Some(false) => is_empty || self.sticky_since().is_some(),
                // The next sticky request could arrive just before the command does.
                Some(true) => {
                    is_draining && is_empty && !self.with_followers().any(Server::has_sticky_clients)
                }
                None => is_draining && is_empty,
            }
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

    /// Only MAINT stops sticky clients, so allow it once the sessions from before the drain have ended. `oldest` has
    /// the age of each server's oldest session.
    pub fn release_if_only_sticky(&mut self, oldest: &HashMap<ServerId, Duration>, time: Instant) {
        if let Some(began) = self.sticky_since() {
            let all_young =
                self.with_followers().filter_map(|s| oldest.get(s.id())).all(|age| *age <= time - began);
            self.released |= all_young;
        }
    }

    /// Whether requests have lately come by a way that its state does not close. `use-server` and sticky
    /// clients pass by the balancing algorithm, and only MAINT stops them; `force-persist` passes that too.
    pub fn expects_requests(&self) -> bool {
        let stat = &self.server.stat;
        match self.maint_began {
            Some(arrivals) => stat.arrivals() > arrivals && self.server.was_reached_lately(),
            None => self.server.has_sticky_clients(),
        }
    }

    /// The open sessions and the total, including those of its trackers.
    pub fn session_counts(&self) -> (u64, u64) {
        let add = |(open, total), it: &Server| (open + it.stat.sessions, total + it.stat.total_sessions);
        self.with_followers().fold((0, 0), add)
    }

    /// Whether no session has come or gone since its stick tables were cleared, if they need to be.
    pub fn is_cleared(&self) -> bool {
        self.hazards.tables.is_empty()
            || !self.server.is_taken_out()
            || self.cleared_at == Some(self.session_counts())
    }

    pub fn count_arrivals_from_now(&mut self) {
        self.emptied_at = Some(self.server.stat.arrivals());
    }

    pub fn has_arrivals(&self) -> bool {
        self.server.stat.arrivals() > self.emptied_at.unwrap_or(0)
    }

    /// The sessions that a cut now would end, less those counted at an earlier cut.
    pub fn count_as_cut(&mut self) -> u64 {
        let (sessions, total) = (self.server.stat.sessions, self.server.stat.total_sessions);
        self.counted_up_to
            .replace(total)
            .map_or(sessions, |before| sessions.min(total.saturating_sub(before)))
    }
}
