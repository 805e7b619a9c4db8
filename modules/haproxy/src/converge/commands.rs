//! The commands that take a server from one setting to another. Pure.

use crate::reply::Switch;
use crate::{Admin, Command, Server, Setting};

pub fn set_weight(server: &Server, weight: u16) -> Command {
    Command::new("set weight").arg(server.id()).arg(&weight)
}

/// The commands for all but the weight. `hold` keeps traffic away until a new check has passed.
pub fn change(server: &Server, wanted: Setting, hold: bool) -> Vec<Command> {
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
    let hold = hold && wanted.health == Switch::Enabled;
    if hold && admin == Admin::Maint {
        // Leaving maintenance marks a server up unchecked, so it must leave into DRAIN.
        commands.extend([set("state drain"), set("health down")]);
        admin = Admin::Drain;
    } else if hold && server.is_up() && !server.state.check_paused {
        // Unlike `down`, this cuts no session under `on-marked-down`.
        commands.push(set("health stopping"));
    }
    if admin != wanted.admin_state {
        commands.push(match wanted.admin_state {
            Admin::Ready => on_server("enable server"),
            Admin::Drain => set("state drain"),
            Admin::Maint => on_server("disable server"),
        });
    }
    commands.extend(switch(now.agent, wanted.agent, Switch::Enabled, "enable agent"));
    commands
}
