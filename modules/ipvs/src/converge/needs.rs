//! The settings to turn on before servers leave a service, and the risks that no setting removes. Pure.

use super::order::Wait;
use crate::address::Protocol;
use crate::reuse::Sysctls;
use crate::table::{Live, Server, Service};
use crate::{Cure, Notice};

/// What becomes of a server that is taken out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    WeightZero,
    Removed,
    RemovedWithService,
}

/// For a service with a server of weight 0 among others. `may_set_flags` is false if the task sets
/// `scheduler_flags` itself.
pub fn of_scheduler(service: &Service, may_set_flags: bool) -> Option<Notice> {
    let has_fallback = match service.scheduler.name() {
        "sh" | "mh" if !service.scheduler_flags.has_fallback() => true,
        "dh" => false,
        _ => return None,
    };
    let (service, scheduler) = (service.key, service.scheduler.clone());
    Some(match has_fallback && may_set_flags {
        true => Notice::Cured(Cure::Fallback(service, scheduler)),
        false => Notice::ClientsRefused { service, scheduler, has_fallback },
    })
}

pub fn of_server(
    service: &Service,
    Live { entry, connections, .. }: &Live<Server>,
    exit: Exit,
    wait: Option<Wait>,
    sysctls: Sysctls,
) -> Vec<Notice> {
    let has_clients = *connections != Default::default();
    if entry.weight == 0 && !has_clients {
        return Vec::new();
    }
    let stays = exit == Exit::WeightZero;
    let may_cut = !stays && wait.is_none_or(|wait| wait.shutdown_sessions);
    let must_empty = wait.is_some_and(|wait| wait.is_required);
    let ports_return =
        exit != Exit::RemovedWithService && sysctls.reused_ports(service, entry.method, false).is_some();
    let flows_move = exit == Exit::Removed && service.key.protocol() == Protocol::Udp && !must_empty;
    let needs_expiry = !sysctls.expire_nodest_conn && has_clients && (ports_return || may_cut || flows_move);
    let cured = Sysctls { expire_nodest_conn: true, ..sysctls };
    // Persistence lasts minutes, longer than the default wait. Only an explicit wait can outlast it.
    let keeps_clients = sysctls.keeps_clients(service) && connections.persistent > 0;
    let needs = [
        needs_expiry.then_some(Notice::Cured(Cure::ExpireNodestConn)),
        cured.reused_ports(service, entry.method, must_empty).filter(|_| stays),
        (keeps_clients && !must_empty && !may_cut).then_some(Notice::PersistentClients(service.key)),
    ];
    needs.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Exit::{Removed, RemovedWithService, WeightZero};
    use super::*;
    use crate::address::ServiceKey;
    use crate::table::Method::{Dr, Nat};
    use crate::table::{Connections, SchedulerFlags};

    fn service() -> Service {
        Service::new(ServiceKey::Tcp(([192, 0, 2, 1], 80).into()))
    }

    fn names(notices: impl IntoIterator<Item = Notice>) -> String {
        let name = |notice| format!("{notice:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        notices.into_iter().map(name).collect::<Vec<String>>().join(" ")
    }

    #[test]
    fn a_hashing_scheduler_gets_its_fallback_unless_it_has_none_or_the_task_gives_the_flags() {
        for (scheduler, fallback, may_set_flags, expected) in [
            ("sh", false, true, "Cured"),
            ("mh", false, false, "ClientsRefused"),
            ("mh", true, false, ""),
            ("dh", true, true, "ClientsRefused"),
            ("wrr", false, true, ""),
        ] {
            let scheduler_flags = SchedulerFlags([fallback, false, false]);
            let service = Service { scheduler: scheduler.parse().unwrap(), scheduler_flags, ..service() };
            assert_eq!(names(of_scheduler(&service, may_set_flags)), expected, "{service:?}");
        }
    }

    #[test]
    fn what_a_sysctl_cannot_cure_harmlessly_is_a_danger() {
        let wait = |is_required| Some(Wait { budget: Duration::ZERO, shutdown_sessions: false, is_required });
        let (unset, required) = (wait(false), wait(true));
        // The server's weight, its connections, its persistent clients, and conn_reuse_mode.
        for (method, [weight, active, persistent, mode], exit, wait, expected) in [
            (Dr, [1, 0, 0, 1], WeightZero, unset, ""),
            (Dr, [0, 0, 0, 1], WeightZero, unset, ""),
            (Dr, [0, 1, 0, 1], WeightZero, None, "Cured"),
            (Dr, [1, 1, 0, 1], Removed, unset, "Cured"),
            (Dr, [1, 1, 0, 1], RemovedWithService, unset, ""),
            (Nat, [1, 1, 0, 1], WeightZero, unset, ""),
            (Nat, [1, 1, 0, 1], Removed, unset, ""),
            (Nat, [1, 1, 0, 1], Removed, None, "Cured"),
            (Nat, [1, 1, 0, 0], WeightZero, required, "Cured ReusedPorts"),
            (Nat, [1, 1, 0, 0], Removed, unset, "Cured"),
            (Nat, [1, 0, 1, 1], WeightZero, unset, "Cured PersistentClients"),
            (Nat, [1, 0, 1, 1], WeightZero, None, "Cured PersistentClients"),
            (Nat, [1, 0, 1, 1], WeightZero, required, "Cured"),
            (Nat, [1, 0, 1, 1], Removed, None, "Cured"),
        ] {
            let service = Service { persistence: (persistent > 0).then_some(60), ..service() };
            let server = Live {
                entry: Server { method, weight, ..Server::new(([198, 51, 100, 1], 80).into()) },
                connections: Connections { active, inactive: 0, persistent },
                counters: Default::default(),
            };
            let sysctls = Sysctls {
                conn_reuse_mode: mode,
                expire_nodest_conn: false,
                expire_quiescent_template: false,
                expires_in_every_mode: false,
            };
            let needs = names(of_server(&service, &server, exit, wait, sysctls));
            assert_eq!(needs, expected, "{server:?} {exit:?} mode {mode}");
        }
    }
}
