//! What the options ask for, and the commands that get a server there. All of it is pure.

use std::time::Duration;

use super::params::{Params, State, Weight};
use crate::reply::Switch;
use crate::{Admin, Server, Setting};

#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Nothing,
    Healthy,
    Empty,
}

/// What becomes of the sessions that are left after any wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Leftovers {
    Leave,
    Warn,
    Fail,
    Cut,
}

#[derive(Clone, Copy)]
pub struct Goal {
    pub admin: Admin,
    pub wait: Wait,
    pub leftovers: Leftovers,
    pub budget: Duration,
    weight: Weight,
    pub health: bool,
    pub agent: bool,
}

impl Goal {
    pub fn new(params: &Params) -> Self {
        let (admin, wait) = match params.state {
            State::Enabled => (Admin::Ready, if params.wait { Wait::Healthy } else { Wait::Nothing }),
            out => (
                if out == State::Drain { Admin::Drain } else { Admin::Maint },
                if params.wait_connections || params.drain { Wait::Empty } else { Wait::Nothing },
            ),
        };
        let leftovers = match wait {
            _ if admin != Admin::Ready && params.shutdown_sessions => Leftovers::Cut,
            Wait::Empty if params.wait || params.wait_connections => Leftovers::Fail,
            Wait::Empty => Leftovers::Warn,
            _ => Leftovers::Leave,
        };
        Goal {
            admin,
            wait,
            leftovers,
            budget: Duration::from_secs_f64(f64::from(params.wait_retries) * params.wait_interval),
            weight: params.weight.unwrap_or(Weight::Unchanged),
            // Sticky clients still reach a draining server, so it keeps its health check.
            health: params.health && admin != Admin::Drain,
            agent: params.agent,
        }
    }

    pub fn may_take_out(&self) -> bool {
        self.admin != Admin::Ready || self.weight != Weight::Unchanged
    }

    pub fn cuts_at_once(&self) -> bool {
        self.leftovers == Leftovers::Cut && self.wait == Wait::Nothing
    }

    /// MAINT cuts sessions under `on-marked-down shutdown-sessions`, which no command reveals.
    /// So a server whose sessions matter waits in DRAIN first.
    pub fn goes_through_drain(&self) -> bool {
        self.admin == Admin::Maint && self.wait == Wait::Empty
    }

    /// The setting that the server ends with.
    pub fn setting(&self, server: &Server) -> Setting {
        let now = server.setting();
        let switched = |asked: bool, switch: Switch| match (asked && switch != Switch::None, self.admin) {
            (false, _) => switch,
            (true, Admin::Ready) => Switch::Enabled,
            (true, _) => Switch::Disabled,
        };
        Setting {
            // DRAIN would end maintenance.
            admin_state: if self.admin == Admin::Ready {
                Admin::Ready
            } else {
                self.admin.max(now.admin_state)
            },
            weight: self.weight.resolve(server.state.initial_weight).unwrap_or(now.weight),
            health: switched(self.health, now.health),
            agent: switched(self.agent, now.agent),
        }
    }
}

pub fn weight_command(server: &Server, weight: u16) -> String {
    format!("set weight {} {weight}", server.id())
}

/// The commands for all but the weight. `hold` keeps traffic away until a new check has passed.
pub fn commands(server: &Server, wanted: Setting, hold: bool) -> Vec<String> {
    let (id, now) = (server.id(), server.setting());
    let switch = |from, to, direction, what| {
        let verb = if direction == Switch::Enabled { "enable" } else { "disable" };
        (from != to && to == direction).then(|| format!("{verb} {what} {id}"))
    };
    let mut commands = Vec::new();
    commands.extend(switch(now.agent, wanted.agent, Switch::Disabled, "agent"));
    commands.extend(switch(now.health, wanted.health, Switch::Disabled, "health"));
    // Before maintenance ends, or the check would stay paused.
    commands.extend(switch(now.health, wanted.health, Switch::Enabled, "health"));

    let leaves_maintenance = now.admin_state == Admin::Maint;
    let hold = hold && wanted.health == Switch::Enabled && (leaves_maintenance || !server.state.check_paused);
    if hold && leaves_maintenance {
        // Leaving maintenance marks a server up unchecked, so it must leave into DRAIN.
        commands.extend([format!("set server {id} state drain"), format!("set server {id} health down")]);
    } else if hold && server.is_up() {
        // Unlike `down`, this cuts no session under `on-marked-down`.
        commands.push(format!("set server {id} health stopping"));
    }
    if now.admin_state != wanted.admin_state {
        commands.push(match wanted.admin_state {
            Admin::Ready => format!("enable server {id}"),
            Admin::Drain => format!("set server {id} state drain"),
            Admin::Maint => format!("disable server {id}"),
        });
    }
    commands.extend(switch(now.agent, wanted.agent, Switch::Enabled, "agent"));
    commands
}
