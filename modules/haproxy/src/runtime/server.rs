//! A server as HAProxy sees it.

use std::fmt;
use std::net::SocketAddr;

use serde::Serialize;

use crate::ServerId;
use crate::reply::{Admin, Operational, Stat, State, Switch};

/// A server counts as quiet once its last session began this many seconds ago.
const QUIET_SECONDS: u32 = 3;

/// All that an operator sets on a server, and nothing that traffic changes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Setting {
    pub admin_state: Admin,
    pub weight: u16,
    pub health: Switch,
    pub agent: Switch,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, weight {}", self.admin_state, self.weight)?;
        for (name, switch) in [("health", self.health), ("agent", self.agent)] {
            match switch {
                Switch::None => {}
                Switch::Disabled => write!(f, ", {name} check off")?,
                Switch::Enabled => write!(f, ", {name} check on")?,
            }
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Server {
    pub stat: Stat,
    pub state: State,
}

impl Server {
    pub fn id(&self) -> &ServerId {
        &self.stat.id
    }

    pub fn setting(&self) -> Setting {
        let State { admin, weight, check, agent, .. } = self.state;
        Setting { admin_state: admin, weight, health: check, agent }
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.state.ip().zip(self.state.port).map(SocketAddr::from)
    }

    /// Sessions, and the queued requests that will become sessions.
    pub fn load(&self) -> u64 {
        self.stat.sessions.saturating_add(self.stat.queue)
    }

    pub fn was_reached_lately(&self) -> bool {
        self.stat.idle_seconds.is_some_and(|seconds| seconds < QUIET_SECONDS)
    }

    pub fn is_in_use(&self) -> bool {
        self.load() > 0 || self.was_reached_lately()
    }

    /// Whether it is in use, and has clients that pass by the balancing algorithm.
    pub fn has_sticky_clients(&self) -> bool {
        self.stat.arrivals() > self.stat.balanced && self.was_reached_lately()
    }

    /// The administrative state in effect, whoever set it.
    pub fn effective_admin(&self) -> Admin {
        if self.state.unresolved { Admin::Maint } else { self.state.admin.max(self.state.inherited) }
    }

    /// By its own state or weight.
    pub fn is_taken_out(&self) -> bool {
        self.state.admin != Admin::Ready || (self.state.weight == 0 && self.state.initial_weight > 0)
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state.operational, Operational::Up | Operational::Starting)
    }

    /// Whatever its weight: `use-server` and sticky clients reach a server of weight 0.
    pub fn takes_clients(&self) -> bool {
        self.is_up() && self.effective_admin() == Admin::Ready
    }

    /// Whether the balancing algorithm may pick it.
    pub fn is_usable(&self) -> bool {
        self.takes_clients() && self.state.weight > 0
    }

    pub fn has_running_check(&self) -> bool {
        self.state.check == Switch::Enabled && !self.state.check_paused
    }

    /// Up on evidence. HAProxy also calls a server up that it has not checked yet.
    pub fn is_healthy(&self) -> bool {
        let proven = match self.has_running_check() {
            true => self.stat.check_passed() && !self.stat.in_transition(),
            false => self.stat.tracks.is_none() || !self.stat.in_transition(),
        };
        self.is_up() && proven
    }

    /// Down until its agent answers `up`.
    pub fn is_down_by_agent(&self) -> bool {
        self.state.agent == Switch::Enabled && !self.stat.agent.has_risen
    }

    /// Whether HAProxy will give it traffic, with no further command, once its checks and its agent agree.
    pub fn returns_unaided(&self) -> bool {
        let awaits_first_answer = self.is_down_by_agent() && self.stat.agent.status != "L7STS";
        (self.state.admin == Admin::Ready || self.state.agent == Switch::Enabled) && !awaits_first_answer
    }

    /// Taken out, and since left without an address by DNS.
    pub fn is_stranded(&self) -> bool {
        self.state.unresolved && self.state.admin != Admin::Ready && !self.state.configured_disabled
    }

    pub fn why_not_serving(&self) -> String {
        let Server { stat, state } = self;
        let cause = match &stat.tracks {
            _ if self.is_stranded() => format!(
                "it has lost its address while it was out, and keeps out the next one that DNS gives it; enable {} \
                 by name",
                stat.id.name
            ),
            _ if state.unresolved => "its name does not resolve (resolution maintenance)".into(),
            Some(tracked) if state.inherited != Admin::Ready => {
                format!(
                    "it inherits {} from {tracked}, which it tracks; enable that server too",
                    state.inherited
                )
            }
            _ if state.agent == Switch::Enabled && state.admin != Admin::Ready => {
                format!("its agent check, or an operator, has set {}", state.admin)
            }
            _ if self.is_down_by_agent() && stat.agent.status == "L7STS" => "its agent check says so".into(),
            _ if self.is_down_by_agent() || (state.agent == Switch::Enabled && self.is_healthy()) => {
                format!("its agent has not answered yet (last result {})", stat.agent.status)
            }
            Some(tracked) if state.admin != Admin::Ready => {
                format!("it tracks {tracked}, which has not passed a new check yet")
            }
            Some(tracked) => format!("it tracks {tracked}, which is not healthy"),
            None if stat.status.ends_with("(agent)") => "its agent check says so".into(),
            None if state.check == Switch::Disabled => "its health check is switched off".into(),
            None if !self.has_running_check() => "it has no running health check to bring it up".into(),
            None => {
                let code = stat.check_code.map(|code| format!("/{code}")).unwrap_or_default();
                format!("last check {}{code}, {}", stat.check.status, stat.check_detail)
            }
        };
        format!("{} is {}: {cause}", stat.id, stat.status)
    }
}

/// Those of one backend's usable servers that get traffic: the active ones, or else the first backup.
pub fn serving<'a>(usable: impl Iterator<Item = &'a Server>) -> Vec<&'a Server> {
    let (mut backups, active): (Vec<_>, Vec<_>) = usable.partition(|server| server.stat.backup);
    backups.truncate(1);
    if active.is_empty() { backups } else { active }
}

/// Whether it is an unused slot of a `server-template`. HAProxy does not mark those, but they are in maintenance and
/// have no address of their own.
pub fn is_empty_slot(server: &Server, pool: &[Server]) -> bool {
    let state = &server.state;
    let mut others = pool.iter().map(|other| &other.state).filter(|other| other.id != state.id);
    let is_unused = |state: &State| state.configured_disabled && state.admin == Admin::Maint;
    match state.unresolved {
        true => state.from_srv_record || others.any(|other| state.shares_name_with(other)),
        false if is_unused(state) => {
            state.ip().is_some_and(|ip| ip.is_unspecified())
                || others.any(|it| {
                    is_unused(it)
                        && it.address.is_some()
                        && (&it.address, it.port) == (&state.address, state.port)
                })
        }
        false => state.admin == Admin::Maint && state.ip().is_some_and(|ip| ip.is_unspecified()),
    }
}
