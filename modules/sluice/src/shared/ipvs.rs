//! The IPVS engine's errors and notices, in the terms of the modules' options.

use std::error::Error;

use sluice_ipvs::plan::Conflict;
use sluice_ipvs::{Cure, Notice, Refusal, named};
use sluice_protocol::Change;
use sluice_sys::text::listed;

pub fn explain(error: &(dyn Error + 'static)) -> Option<String> {
    exposure(error, "allow_exposure")
        .or_else(|| error.downcast_ref().map(refusal))
        .or_else(|| error.downcast_ref().map(conflict))
}

/// `switch` is the option or the variable that overrides such a refusal.
pub fn exposure(error: &(dyn Error + 'static), switch: &str) -> Option<String> {
    let Refusal::Exposure(danger) = error.downcast_ref()? else { return None };
    Some(format!("{error}: {}\nTo go ahead regardless, set {switch}: true", warning(danger)))
}

pub fn change(cure: &Cure) -> Change {
    Change::of(cure.setting(), "off", "on")
}

fn conflict(conflict: &Conflict) -> String {
    match conflict {
        Conflict::EveryPort(_) => format!("{conflict}; it works only with a persistence_timeout"),
        Conflict::IdleNetmask(_) => {
            format!("{conflict}; set persistence_timeout too, or leave out persistence_netmask")
        }
        Conflict::OnePacket(_) => format!("{conflict}; leave out one_packet"),
        Conflict::OverNat { .. } => format!("{conflict}; correct the port, or set packet_forward_method"),
        Conflict::RemovalRepeats { .. } => {
            format!("{conflict}; set packet_forward_method: nat to keep them apart")
        }
        Conflict::Thresholds { server, lower, upper } => {
            format!(
                "the server {server} would have lower_threshold {lower} above upper_threshold {upper}; set both"
            )
        }
        Conflict::MixedFamilies { .. } => format!("{conflict}; set packet_forward_method: tunnel"),
        Conflict::ListedTwice(_)
        | Conflict::PortNeeded { .. }
        | Conflict::NotUnicast(_)
        | Conflict::PortMoves { .. } => conflict.to_string(),
    }
}

/// To follow the name of something that was not found.
pub fn hint(nearest: &[String]) -> String {
    if nearest.is_empty() { String::new() } else { format!(" (nearest: {})", nearest.join(", ")) }
}

pub fn refusal(refusal: &Refusal) -> String {
    match refusal {
        Refusal::NotRoot => format!("{refusal}: set become: true"),
        Refusal::MissingService(_) => {
            format!("{refusal}; check protocol and service_address, or add it with sluice.lb.lvs_service")
        }
        Refusal::NotFound { server, nearest, .. } => {
            let options = if server.is_some() { "server_address" } else { "protocol and service_address" };
            format!("{refusal}{}; check {options}, or set fail_on_not_found: false", hint(nearest))
        }
        Refusal::LastInUse(_) => format!("{refusal}; add another first, or set min_available: 0"),
        Refusal::NotListening { .. } => format!(
            "{refusal}. Start it, or raise wait_retries. If the director cannot reach it there, set wait: false"
        ),
        Refusal::MethodUnknown(_) => format!("{refusal}; check server_address, or set packet_forward_method"),
        Refusal::NotItsHold { .. } | Refusal::HoldIgnored(_) => format!("{refusal}; check track_file"),
        Refusal::NoWeight { .. } => {
            format!(
                "{refusal}. keepalived gives it a weight once its checks pass; wait_retries sets the wait"
            )
        }
        Refusal::OperatorsHold { .. } | Refusal::OthersHold { .. } | Refusal::Exposure(_) => {
            refusal.to_string()
        }
    }
}

pub fn warning(notice: &Notice) -> String {
    match notice {
        Notice::LastServer(last) => super::floor::last_server_warning(last),
        Notice::Cured(cure) => {
            format!("taking a server out turns on {}, since clients would be lost without it", cure.setting())
        }
        Notice::Uncured(cause) => format!(
            "clients may still reach a server that is out, because a sysctl cannot be set ({cause}); run on the \
             director: sysctl -w net.ipv4.vs.expire_nodest_conn=1"
        ),
        Notice::PortIgnored { given, used, others } => {
            let more = if *others == 0 { String::new() } else { format!(", and likewise {others} more") };
            format!(
                "dr and tunnel cannot change the port, so the server {given} is taken as {used}{more}; only nat can"
            )
        }
        Notice::ClientsRefused { service, scheduler, has_fallback } => {
            let name = scheduler.name();
            let cure = match has_fallback {
                true => format!("add {name}-fallback to the service's scheduler_flags"),
                false => "give the service another scheduler, such as mh".into(),
            };
            format!(
                "the scheduler {name} of {service} refuses new connections that hash to a server of weight 0; to \
                 avoid that, {cure}"
            )
        }
        Notice::Vanished { service, server } => {
            format!("something else removed the server {server} of {service} while it was draining")
        }
        Notice::NothingToDrain((service, server)) => {
            format!("{service} had no server {server} to drain; if it should have, check server_address")
        }
        Notice::ReusedPorts { service, cure } => format!(
            "a client of {service} that uses a port again can still reach a server of weight 0; to stop that, run \
             on the director: {cure}"
        ),
        Notice::PersistentClients(service) => format!(
            "{service} is persistent, so the clients that it knows still reach a server of weight 0; to stop that, \
             run on the director: sysctl -w net.ipv4.vs.expire_quiescent_template=1"
        ),
        Notice::KeepalivedUnread { cause } => {
            format!(
                "cannot tell which servers keepalived manages, so it may undo this: {cause}. Name the server's \
                 hold with track_file"
            )
        }
        Notice::NoHold(place) => {
            let ip = place.1.ip();
            let name = format!("hold-{ip}").replace(':', "-");
            format!(
                "keepalived manages {}, and gives it its weight back when a check recovers, as after a restart \
                 of the application. To let it be held out, add to keepalived.conf, above the virtual servers:\n\
                 track_file {name} {{\n  file /etc/keepalived/{name}\n}}\n\
                 and in each real_server {ip}:\n\
                 inhibit_on_failure\nFILE_CHECK {{\n  track_file {name}\n  weight 0\n}}",
                named(place)
            )
        }
        Notice::KeepalivedWillAdd(place) => format!(
            "keepalived manages {}, and adds it again when a check recovers or it restarts; give it weight: 0, \
             and then remove its real_server from keepalived.conf",
            named(place)
        ),
        Notice::KeepalivedMayUndo(place) => format!(
            "keepalived manages {}, and may undo this when a check changes or it restarts; change its \
             configuration too",
            named(place)
        ),
        Notice::LeftToKeepalived(place) => {
            format!("keepalived has removed {}, so it is left to keepalived to add it again", named(place))
        }
        Notice::NotKeepaliveds(place) => {
            format!("keepalived does not manage {}, so track_file does nothing for it", named(place))
        }
        Notice::NowHeld { place, file } => format!(
            "{} had no weight already, and is now held by {} too; sluice.lb.lvs_server with a weight releases it",
            named(place),
            file.display()
        ),
        Notice::SharedHold { file, holds, others } => format!(
            "the track file {} is shared, so this also {} {}",
            file.display(),
            if *holds { "takes out" } else { "releases" },
            listed(others, named)
        ),
    }
}
