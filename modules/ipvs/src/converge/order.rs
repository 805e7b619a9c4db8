//! In which order a plan's changes are made, and what a wait means for them. Pure.

use std::time::Duration;

use crate::drain::Drained;
use crate::kernel::Command;
use crate::plan::{Plan, Step};
use crate::table::Server;

/// Wait for the servers that end at weight 0 or are to go.
#[derive(Clone, Copy)]
pub struct Wait {
    pub budget: Duration,
    /// At the deadline, remove the servers that are to go even if they have sessions.
    pub shutdown_sessions: bool,
    /// A server that stays fails the task too, if it has sessions at the deadline.
    pub is_required: bool,
}

/// All of a plan but its removals.
pub struct Preparation<'a> {
    /// The service, then servers that take traffic, then those of weight 0. The kernel tries all the
    /// commands of one call, so each stage waits for the one before to be accepted.
    pub stages: [Vec<Command<'a>>; 3],
    /// Each of the plan's servers afterwards.
    pub servers: Vec<Option<Server>>,
}

impl<'a> Preparation<'a> {
    /// If the task `waits`, a server that is to go gets weight 0.
    pub fn of(plan: &'a Plan, waits: bool) -> Self {
        let Step { before, after } = &plan.service;
        let command = if before.is_some() { Command::EditService } else { Command::AddService };
        let service = after.as_ref().filter(|_| before != after).map(command);
        let (mut serving, mut quiescent, mut servers) = (Vec::new(), Vec::new(), Vec::new());
        for (_, step) in &plan.servers {
            let interim = match step.after {
                None if waits => step.before.map(|server| Server { weight: 0, ..server }),
                _ => step.after.or(step.before),
            };
            if let Some(server) = interim.filter(|_| interim != step.before) {
                let command = if step.before.is_some() { Command::EditServer } else { Command::AddServer };
                if server.weight > 0 { &mut serving } else { &mut quiescent }.push(command(server));
            }
            servers.push(interim);
        }
        Preparation { stages: [Vec::from_iter(service), serving, quiescent], servers }
    }
}

/// What happens to a server once the wait for its sessions is over.
#[derive(Debug, PartialEq)]
pub enum Fate {
    GoesOn,
    Stuck,
    /// Something else removed it, as the plan would have.
    GoneEarly,
    /// Something else removed it, and it was to stay.
    Lost,
}

impl Fate {
    pub fn of(step: &Step<Server>, drained: Drained, wait: Wait, allow_exposure: bool) -> Self {
        // A persistent client would go on bringing new requests.
        let is_exposed = drained.left.persistent_clients > 0 && !allow_exposure;
        match (drained.vanished, step.after.is_some()) {
            (true, true) => Fate::Lost,
            (true, false) => Fate::GoneEarly,
            (false, true) if !wait.is_required && !is_exposed => Fate::GoesOn,
            // Removal is the only way that IPVS has of cutting sessions.
            (false, stays) if drained.left.total() > 0 && (stays || !wait.shutdown_sessions) => Fate::Stuck,
            (false, _) => Fate::GoesOn,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;
    use std::time::Duration;

    use super::*;
    use crate::address::ServiceKey;
    use crate::drain::Sessions;
    use crate::table::Service;

    fn step(host: u8, before: Option<u32>, after: Option<u32>) -> (SocketAddr, Step<Server>) {
        let address = SocketAddr::from(([198, 51, 100, host], 80));
        let entry = |weight| Server { weight, ..Server::new(address) };
        (address, Step { before: before.map(entry), after: after.map(entry) })
    }

    #[test]
    fn traffic_is_given_before_it_is_taken() {
        // Each server's weight before and after.
        for (exists, weights, waits, expected) in [
            (true, &[(Some(1), Some(1))][..], true, "||"),
            (false, &[(None, Some(0)), (None, Some(2))], false, "service|add 2|add 0"),
            (true, &[(Some(1), Some(0)), (Some(0), Some(3))], false, "|edit 3|edit 0"),
            (true, &[(Some(1), None), (None, Some(2))], true, "|add 2|edit 0"),
            (true, &[(Some(1), None), (None, Some(2))], false, "|add 2|"),
            (true, &[(Some(0), None), (None, None)], true, "||"),
        ] {
            let key = ServiceKey::Tcp(([192, 0, 2, 1], 80).into());
            let plan = Plan {
                key,
                service: Step { before: exists.then(|| Service::new(key)), after: Some(Service::new(key)) },
                servers: (1..)
                    .zip(weights)
                    .map(|(host, (before, after))| step(host, *before, *after))
                    .collect(),
                handover: Default::default(),
                notices: Vec::new(),
                nearest: Vec::new(),
            };
            let show = |command: &Command| match command {
                Command::AddService(_) => "service".into(),
                Command::AddServer(server) => format!("add {}", server.weight),
                Command::EditServer(server) => format!("edit {}", server.weight),
                other => format!("{other:?}"),
            };
            let stages =
                Preparation::of(&plan, waits).stages.map(|stage| stage.iter().map(show).collect::<String>());
            assert_eq!(stages.join("|"), expected, "{weights:?}");
        }
    }

    #[test]
    fn only_a_server_that_is_to_go_may_lose_its_sessions() {
        for (after, connections, vanished, shutdown_sessions, expected) in [
            (Some(0), 0, false, false, Fate::GoesOn),
            (Some(0), 1, false, true, Fate::Stuck),
            (None, 1, false, false, Fate::Stuck),
            (None, 1, false, true, Fate::GoesOn),
            (Some(0), 0, true, true, Fate::Lost),
            (None, 0, true, false, Fate::GoneEarly),
        ] {
            let drained = Drained {
                left: Sessions { connections, ..Default::default() },
                vanished,
                ..Default::default()
            };
            let wait = Wait { budget: Duration::ZERO, shutdown_sessions, is_required: true };
            assert_eq!(Fate::of(&step(1, Some(1), after).1, drained, wait, false), expected);
        }
    }

    #[test]
    fn a_wait_that_nobody_asked_for_fails_only_where_requests_would_be_lost() {
        let wait = Wait { budget: Duration::ZERO, shutdown_sessions: false, is_required: false };
        for (after, persistent_clients, allow_exposure, expected) in [
            (Some(0), 0, false, Fate::GoesOn),
            (Some(0), 1, false, Fate::Stuck),
            (Some(0), 1, true, Fate::GoesOn),
            (None, 0, true, Fate::Stuck),
        ] {
            let left = Sessions { connections: 1, udp_flows: 0, persistent_clients };
            let drained = Drained { left, ..Default::default() };
            assert_eq!(Fate::of(&step(1, Some(1), after).1, drained, wait, allow_exposure), expected);
        }
    }
}
