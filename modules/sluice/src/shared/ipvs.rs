//! The IPVS engine's errors and notices, in the terms of the modules' options.

use std::error::Error;

use sluice_ipvs::{Notice, Refusal};

pub fn explain(error: &(dyn Error + 'static)) -> Option<String> {
    error.downcast_ref().map(refusal)
}

pub fn refusal(refusal: &Refusal) -> String {
    match refusal {
        Refusal::NotRoot => format!("{refusal}: set become: true"),
        Refusal::MissingService(_) => {
            format!("{refusal}; check protocol and service_address, or add it with sluice.lb.lvs_service")
        }
    }
}

pub fn warning(notice: &Notice) -> String {
    match notice {
        Notice::LastServer(last) => super::last_server_warning(last),
        Notice::PortIgnored { given, used, others } => {
            let more = if *others == 0 { String::new() } else { format!(", and so for {others} more") };
            format!(
                "dr and tunnel cannot change the port, so the server {given} is taken as {used}{more}; only nat can"
            )
        }
        Notice::ClientsRefused { service, scheduler, has_fallback } => {
            let name = scheduler.name();
            let cure = match has_fallback {
                true => format!("add {name}-fallback to the service's scheduler_flags"),
                false => "use another scheduler, or remove the server without waiting".into(),
            };
            format!(
                "the scheduler {name} of {service} refuses new connections that hash to a server of weight 0; to \
                 avoid that, {cure}"
            )
        }
        Notice::Vanished { service, server } => {
            format!("something else removed the server {server} of {service} while it was draining")
        }
    }
}
