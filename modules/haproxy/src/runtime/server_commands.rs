//! The commands that take a server from one setting to another. Pure.

use std::net::SocketAddr;

use crate::reply::Switch;
use crate::{Admin, Command, Name, Server, ServerId, Setting, Success};

pub fn set_weight(server: &Server, weight: u16) -> Command {
    Command::new("set weight").arg(server.id()).arg(&weight)
}

pub fn set_address(id: &ServerId, address: SocketAddr) -> Command {
    let said = Success::Says(&["IP changed", "port changed", "no need to change", "nothing changed"]);
    Command::new("set server")
        .arg(id)
        .words("addr")
        .arg(&address.ip())
        .words("port")
        .arg(&address.port())
        .expecting(said)
}

/// Has HAProxy work out the dynamic cookie of each server. Those that have one get the same again.
pub fn renew_cookies(backend: &Name) -> Command {
    Command::new("enable dynamic-cookie backend").arg(backend)
}

/// Which checks must give a new result before a server gets traffic.
#[derive(Clone, Copy, Default)]
pub struct Recheck {
    pub check: bool,
    /// This marks the server down, so it is only for one without sessions.
    pub agent: bool,
}

/// Undoes `agent down`. That also marks the server up, so it is marked down again unless its health check has passed.
pub fn clear_agent_mark(server: &Server) -> Vec<Command> {
    let set = |words| Command::new("set server").arg(server.id()).words(words);
    match server.state.admin {
        // Leaving maintenance, a tracker takes the health of the server that it tracks.
        Admin::Ready if server.stat.tracks.is_some() => {
            vec![set("state maint"), set("agent up"), set("state ready")]
        }
        Admin::Drain if server.stat.tracks.is_some() => {
            vec![set("state maint"), set("agent up"), set("state drain")]
        }
        _ if !server.has_running_check() || server.stat.check.has_risen => vec![set("agent up")],
        Admin::Ready => vec![set("state drain"), set("agent up"), set("health down"), set("state ready")],
        _ => vec![set("agent up"), set("health down")],
    }
}

/// The commands for all but the weight.
pub fn change(server: &Server, wanted: Setting, recheck: Recheck) -> Vec<Command> {
    let now = server.setting();
    let on_server = |verb| Command::new(verb).arg(server.id());
    let set = |words| on_server("set server").words(words);
    let switch = |from, to, direction, verb| (from != to && to == direction).then(|| on_server(verb));
    let mut commands = Vec::new();
    commands.extend(switch(now.agent, wanted.agent, Switch::Disabled, "disable agent"));
    commands.extend(switch(now.health, wanted.health, Switch::Disabled, "disable health"));
    // Before maintenance ends, or the check would stay paused.
    commands.extend(switch(now.health, wanted.health, Switch::Enabled, "enable health"));

    let mut admin = now.admin_state;
    let enable_agent = switch(now.agent, wanted.agent, Switch::Enabled, "enable agent");
    let awaits_check = recheck.check && wanted.health == Switch::Enabled;
    if awaits_check && admin == Admin::Maint {
        // Leaving maintenance marks a server up unchecked, so it must leave into DRAIN.
        commands.extend([set("state drain"), set("health down")]);
        admin = Admin::Drain;
    } else if awaits_check && recheck.agent {
        commands.push(set("health down"));
    } else if awaits_check && server.is_up() && !server.state.check_paused {
        // Unlike `down`, this cuts no session under `on-marked-down`.
        commands.push(set("health stopping"));
    }
    if recheck.agent {
        commands.extend(enable_agent.iter().cloned().chain([set("agent down")]));
    }
    if admin != wanted.admin_state {
        commands.push(match wanted.admin_state {
            Admin::Ready => on_server("enable server"),
            Admin::Drain => set("state drain"),
            Admin::Maint => on_server("disable server"),
        });
    }
    commands.extend(enable_agent.filter(|_| !recheck.agent));
    commands
}
