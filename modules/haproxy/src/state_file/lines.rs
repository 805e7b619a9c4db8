//! Which lines of `show servers state` go into the state file. Pure.
//!
//! A line also pins its server's port, `ssl`, resolved address and health over the configuration's.
//! So a server gets one only if a reload would otherwise lose something.

use std::collections::{HashMap, HashSet};

use crate::config::{Configuration, ServerLine};
use crate::reply::{self, Operational, State, Switch};
use crate::{Admin, ServerId};

/// The index of `srv_op_state` in version 1 of the format, and its value for a server that is up.
const OPERATIONAL: (usize, &str) = (5, "2");

/// A reply to `show servers state`.
pub struct Dump {
    text: String,
    pub states: Vec<State>,
    /// Each tracker with the server that it tracks. Only `show stat` tells.
    pub tracks: HashMap<ServerId, ServerId>,
}

impl Dump {
    pub fn parse(reply: &[u8]) -> reply::Result<Self> {
        let text = String::from_utf8_lossy(reply).into();
        Ok(Dump { text, states: reply::state(reply)?, tracks: HashMap::new() })
    }

    pub fn needs_tracks(&self) -> bool {
        self.states.iter().any(|state| is_down_unchecked(state) && was_changed(state))
    }
}

/// The servers in `awaiting_check` are saved as down until a check passes. So are those that are still down and that
/// `previous`, the current file, has as down: another task may be waiting for them.
pub fn select(
    dump: &Dump,
    previous: &[State],
    awaiting_check: &HashSet<&ServerId>,
    configuration: Option<&Configuration>,
) -> String {
    let was_down: HashSet<&ServerId> = previous.iter().filter(|it| is_down(it)).map(|it| &it.id).collect();
    // We never write a line for a plain healthy server. One comes from somebody's full dump, and may save a port that
    // was set at run time.
    let plain = previous.iter().filter(|it| !is_down(it) && !was_changed(it));
    let saved_ports: HashMap<&ServerId, _> = plain.map(|it| (&it.id, it.port)).collect();
    let mut lines = dump.text.split_inclusive('\n');
    let mut file: String = lines.by_ref().take(2).collect();
    let mut kept = Vec::new();
    for pool in dump.states.chunk_by(|a, b| a.id.backend == b.id.backend) {
        for (state, line) in pool.iter().zip(lines.by_ref()) {
            let is_moved = configuration.is_some_and(|it| has_other_port(state, it));
            let awaits_check = is_down(state)
                && is_checked(state)
                && !is_moved
                && (awaiting_check.contains(&state.id) || was_down.contains(&state.id));
            let configured = configuration.and_then(|it| it.server(&state.id).ok()?);
            let needs_its_health = !is_down(state) && configured.is_some_and(|it| it.starts_down == Ok(true));
            if !would_lose_its_address(state, configured)
                && (awaits_check
                    || (is_moved && saved_ports.get(&state.id) == Some(&state.port))
                    || needs_its_health
                    || was_changed(state)
                    || needs_its_address(state, pool, configured))
            {
                kept.push((state, line));
            }
        }
    }
    let rising = kept.iter().filter(|(state, _)| is_down(state) && is_checked(state));
    let rising: HashSet<&ServerId> = rising.map(|(state, _)| &state.id).collect();
    for (state, line) in kept {
        let mut fields: Vec<&str> = line.split(' ').collect();
        let tracked = std::iter::successors(Some(&state.id), |id| dump.tracks.get(*id));
        // No check would ever mark this server up again, so save it as up.
        if is_down_unchecked(state) && !tracked.take(dump.states.len()).any(|id| rising.contains(id)) {
            fields.iter_mut().skip(OPERATIONAL.0).take(1).for_each(|field| *field = OPERATIONAL.1);
        }
        file += &fields.join(" ");
    }
    file
}

pub fn has_other_port(state: &State, configuration: &Configuration) -> bool {
    let target = configuration.server(&state.id).ok().flatten().and_then(|line| line.target.as_ref().ok());
    target.zip(state.port).is_some_and(|(it, port)| it.port != 0 && it.port != port && !state.from_srv_record)
}

fn is_down(state: &State) -> bool {
    matches!(state.operational, Operational::Down | Operational::Stopping)
}

fn is_checked(state: &State) -> bool {
    state.check == Switch::Enabled && !state.check_paused
}

fn is_down_unchecked(state: &State) -> bool {
    is_down(state) && !is_checked(state) && state.admin != Admin::Maint && state.address.is_some()
}

fn was_changed(state: &State) -> bool {
    state.admin != if state.configured_disabled { Admin::Maint } else { Admin::Ready }
        || state.weight != state.initial_weight
        || state.check == Switch::Disabled
        || state.agent == Switch::Disabled
        // An SRV record names its slot in the same way as an operator would.
        || (state.renamed && !state.from_srv_record)
}

/// A slot that DNS has filled would start empty, or with another slot's address. Where the address is not read
/// the line only does harm: HAProxy 2.2 then never resolves a slot for SRV records again.
fn needs_its_address(state: &State, pool: &[State], configured: Option<&ServerLine>) -> bool {
    let is_slot = || state.from_srv_record || pool.iter().any(|other| state.shares_name_with(other));
    state.fqdn.is_some()
        && state.address.is_some()
        && !state.unresolved
        && !configured.is_some_and(ServerLine::ignores_saved_address)
        && (configured.is_some_and(ServerLine::needs_saved_address) || is_slot())
}

/// An IP in the configuration wins over the file's, so the slot would come back enabled at its placeholder.
fn would_lose_its_address(state: &State, configured: Option<&ServerLine>) -> bool {
    state.configured_disabled
        && configured.and_then(ServerLine::placeholder).is_some_and(|ip| state.ip() != Some(ip))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = "1\n# be_id be_name srv_id srv_name srv_addr srv_op_state srv_admin_state srv_uweight \
                          srv_iweight srv_check_state srv_agent_state srv_fqdn srv_port srvrecord\n";

    #[test]
    fn keeps_what_a_reload_would_lose() {
        let configuration = crate::config::tests::parse(
            "backend b\n server-template t 2 0.0.0.0:80 disabled\n server-template n 2 _a.example init-addr none\n\
 server d 192.0.2.1:80 init-state fully-down",
        );
        let file = |line: &str| format!("{HEADER}1 b 1 {line}\n");
        // A line, its operational state in the previous file, and in the new one.
        for (line, previous, expected) in [
            ("s 192.0.2.1 2 0 1 1 6 0 - 80 -", None, None),
            ("s 192.0.2.1 2 0 1 1 6 0 a.example 80 -", None, None),
            ("s 192.0.2.1 0 0 1 1 6 0 - 80 -", None, None),
            ("s 192.0.2.1 0 0 1 1 6 0 - 80 -", Some("2"), None),
            ("s 192.0.2.1 0 0 1 1 6 0 - 80 -", Some("0"), Some("0")),
            ("s 192.0.2.1 2 0 1 1 6 0 - 80 -", Some("0"), None),
            ("s 192.0.2.1 0 1 1 1 14 0 - 80 -", None, Some("0")),
            ("s 192.0.2.1 0 2 1 1 8 0 - 80 -", Some("0"), None),
            ("s 192.0.2.1 0 5 1 1 8 0 - 80 -", None, None),
            ("s 192.0.2.1 2 4 1 1 6 0 - 80 -", None, Some("2")),
            ("s 192.0.2.1 2 8 1 1 6 0 - 80 -", None, Some("2")),
            ("s 192.0.2.1 0 0 5 1 6 0 - 80 -", None, Some("0")),
            ("s 192.0.2.1 0 0 5 1 0 0 - 80 -", None, Some("2")),
            ("s 192.0.2.1 2 0 1 1 2 0 - 80 -", None, Some("2")),
            ("s 192.0.2.1 2 0 1 1 6 18 - 80 -", None, Some("2")),
            ("s 192.0.2.1 2 0 1 1 6 0 a.example 80 _a.example", None, Some("2")),
            ("s - 0 32 1 1 14 0 - 0 _a.example", None, None),
            ("s - 0 96 1 1 14 0 - 0 _a.example", None, None),
            ("n1 192.0.2.1 2 64 1 1 6 0 a.example 80 _a.example", None, None),
            ("n1 192.0.2.1 0 65 1 1 14 0 a.example 80 _a.example", None, Some("0")),
            ("t1 192.0.2.1 2 4 1 1 6 0 - 80 -", None, None),
            ("d 192.0.2.1 2 0 1 1 6 0 - 80 -", None, Some("2")),
            ("d 192.0.2.1 0 0 1 1 6 0 - 80 -", None, None),
        ] {
            let previous = previous.map(|state| file(&format!("s 192.0.2.1 {state} 0 1 1 6 0 - 80 -")));
            let (dump, previous) = (file(line), previous.unwrap_or_default());
            let dump = Dump::parse(dump.as_bytes()).unwrap();
            let kept = select(
                &dump,
                &reply::state(previous.as_bytes()).unwrap_or_default(),
                &HashSet::new(),
                Some(&configuration),
            );
            assert_eq!(
                kept.strip_prefix(HEADER).unwrap().split(' ').nth(5),
                expected,
                "{line} after {previous}"
            );
        }
    }
}
