//! The HAProxy engine's errors and notices, in the terms of the modules' options.

use std::error::Error;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sluice_haproxy::ops::state::{End, Hidden, Notice, Thin};
use sluice_haproxy::reply::Switch;
use sluice_haproxy::state_file::{NotLoaded, Unloaded};
use sluice_haproxy::{Admin, Cause, Endpoint, Exposure, Fault, Name, Refusal, Selection, Server, ServerId};
use sluice_sys::text::listed;

const OUT_OF_SIGHT: &str =
    "Set master_socket, or run the task on HAProxy's own host, outside any container and with become";

/// The servers that the options `host`, `backend` and `address` name.
pub fn selection(
    [server, host]: [Option<Vec<Name>>; 2],
    backend: Option<Vec<Name>>,
    address: Option<Vec<Endpoint>>,
) -> Result<Selection> {
    let set = |option, names: Option<Vec<Name>>| {
        ensure!(names.as_ref().is_none_or(|names| !names.is_empty()), "option {option} is an empty list");
        Ok(names.map(|names| names.into_iter().collect()))
    };
    let (server, host) = (set("server", server)?, set("host", host)?);
    ensure!(
        server.is_none() || host.is_none() || server == host,
        "server and host are one option; give only one"
    );
    let named = Selection::Named { names: server.or(host), backends: set("backend", backend)? };
    let Some(addresses) = address else { return Ok(named) };
    ensure!(!addresses.is_empty(), "option address is an empty list");
    Ok(Selection::At(addresses, named.into()))
}

pub fn explain(error: &(dyn Error + 'static)) -> Option<String> {
    if let Some(Refusal::Exposure(exposure)) = error.downcast_ref() {
        return Some(format!(
            "{exposure}. {}. To go ahead regardless, set allow_exposure: true, or in a rollout rolling_allow_exposure",
            cure_for_exposure(exposure)
        ));
    }
    let cure = error
        .downcast_ref()
        .and_then(cure_for_fault)
        .or_else(|| error.downcast_ref().and_then(cure_for_refusal))?;
    Some(format!("{error}. {cure}"))
}

fn cure_for_exposure(exposure: &Exposure) -> String {
    match exposure {
        Exposure::Forced { rule, .. } => format!("Remove `{rule}` from HAProxy's configuration"),
        Exposure::StickyAndCut { .. } => {
            "Remove `on-marked-down shutdown-sessions` from HAProxy's configuration, or first wait for those clients to \
             leave, with state: drain and wait_connections: true".into()
        }
        Exposure::UnreachedProcesses { .. } => {
            "List each process's socket in socket, or give master_socket alone".into()
        }
        Exposure::Twin { .. } => {
            "Name that server too, or choose the servers by address. To leave it in, name the backends with backend".into()
        }
        Exposure::OutOfSight => OUT_OF_SIGHT.into(),
    }
}

fn cure_for_fault(fault: &Fault) -> Option<&'static str> {
    match fault.cause {
        Cause::Forbidden => Some("Use become, or give this user access with the socket's mode and group"),
        Cause::OtherMaster => {
            Some("master_socket and socket belong to different HAProxy instances: give both of the same one")
        }
        Cause::Unreadable(_) => {
            Some("Check that socket names a `stats socket`, and master_socket the one given to -S")
        }
        _ => None,
    }
}

fn cure_for_refusal(refusal: &Refusal) -> Option<&'static str> {
    Some(match refusal {
        Refusal::NoSocket(_) => {
            "Set socket to the path after `stats socket` in HAProxy's configuration, and check that the task runs \
             on the load balancer"
        }
        Refusal::SeveralSockets(_) => "Set socket to the one that you mean",
        Refusal::NoMaster => {
            "Start HAProxy with -W and -S, and from another host or container set master_socket"
        }
        Refusal::CannotValidate(_) => {
            "Run the task on HAProxy's host with become, or set validate to a command that checks it, such as \
             `docker exec lb haproxy -c -f /usr/local/etc/haproxy/haproxy.cfg`"
        }
        Refusal::NoAddress(_) => "To add it, set address",
        Refusal::Unlike(..) => "To add it with nothing but its options, set inherit_defaults: false",
        Refusal::Loss(_) => "To go ahead regardless, set allow_exposure: true",
        Refusal::NoAgent(_) => "Leave out agent: true",
        Refusal::NoHealthCheck(_) => "Leave out health: true",
        Refusal::SharedStateFile(_) => "Use one task and one state_file for each",
        Refusal::Overruled { wanted, found, .. } if found.agent == Switch::Enabled => {
            match wanted.admin_state == Admin::Ready || wanted.agent != Switch::Enabled {
                true => "See what the agent answers",
                false => "To switch it off meanwhile, leave out agent: false",
            }
        }
        Refusal::Overruled { .. }
        | Refusal::Exposure(_)
        | Refusal::StateFile { .. }
        | Refusal::NotFound(_)
        | Refusal::ForbiddenConfiguration(_)
        | Refusal::Ambiguous(_) => return None,
    })
}

/// Fails for a wait that did not reach its end.
pub fn require_reached(end: End, timeout: Duration, notices: &[Notice]) -> Result<()> {
    match end {
        End::Reached => Ok(()),
        End::NotDrained(left) => bail!(
            "not drained: after {timeout:?}, {}. The server stays out of rotation and its sessions go on. Raise \
             wait_retries, or set shutdown_sessions: true to cut them",
            listed(&left, ToString::to_string)
        ),
        End::SurvivedCut(survivors) => bail!(survivors),
        End::InDoubt => bail!(
            "the drain is in doubt: {}. The server stays out. To go ahead regardless, set allow_exposure: true",
            listed(notices.iter().filter(|notice| notice.casts_doubt_on_drain()), warning)
        ),
        End::NotHealthy(sick) => bail!(
            "not healthy after {timeout:?}: {}. {}",
            listed(&sick, why_not_serving),
            match sick.iter().any(|server| server.state.admin != Admin::Ready || server.is_down_by_agent()) {
                true => "It may stay out until this task is run again",
                false => "The state is ready, so traffic returns when HAProxy finds the server healthy",
            }
        ),
        End::Blocked(servers) => bail!(listed(&servers, why_not_serving)),
        End::Removed(gone) => {
            bail!(
                "{} left HAProxy's configuration meanwhile, and was not enabled. Add it again if it is to stay",
                listed(&gone, ToString::to_string)
            )
        }
    }
}

pub fn why_not_serving(server: &Server) -> String {
    let is_unchecked = server.state.check == Switch::Disabled && !server.state.unresolved;
    server.why_not_serving() + if is_unchecked { "; set health: true" } else { "" }
}

pub fn warning(notice: &Notice) -> String {
    let names = |ids: &[ServerId]| listed(ids, ToString::to_string);
    match notice {
        Notice::NotFound(misses) => misses.to_string(),
        Notice::LastServers(pools) => listed(pools, super::floor::last_server_warning),
        Notice::ThinFloor(pools) => listed(pools, |Thin { backend, servers }| {
            let weakness = |server: &Server| match server.stat.backup {
                true => format!("{}, a backup, which may be only a maintenance page", server.id().name),
                false => format!(
                    "{}, in slowstart at weight {} of {}",
                    server.id().name,
                    server.stat.weight,
                    server.state.weight
                ),
            };
            format!(
                "backend {backend} is left to rely on {}. min_available counts that as a whole server",
                listed(servers, weakness)
            )
        }),
        Notice::OutsideFloor(ids) => format!(
            "{} has weight 0 and gets requests all the same, as by `use-server`. min_available does not cover \
             those: see that another server can take them",
            names(ids)
        ),
        Notice::StateFile(unloaded) => state_file_warning(unloaded),
        Notice::AgentMayUndo(ids) => format!(
            "{} has an agent check, which undoes this state if it answers `ready`. Without agent: false it is \
             switched off while the server is out",
            names(ids)
        ),
        Notice::OtherPort(ids) => format!(
            "{} has another port than in the configuration. A state file keeps the port of a server that is out; \
             reload again to apply the configuration's",
            names(ids)
        ),
        Notice::AgentMayReweigh(ids) => {
            format!("{} has an agent check, which replaces this weight if it answers with one", names(ids))
        }
        Notice::UnreachedProcesses { configured, reached } => format!(
            "HAProxy runs {configured} processes (nbproc) and this task reaches {reached}. List each process's \
             socket in socket, or give master_socket alone"
        ),
        Notice::StillOut(servers) => {
            format!("enabled, but still out of rotation: {}", listed(servers, why_not_serving))
        }
        Notice::Unchecked(ids) => format!(
            "{} was not checked: its health check is switched off or paused. Take it out and put it back with \
             health: true",
            names(ids)
        ),
        Notice::WentOn(waited, left) => format!(
            "not drained: after {waited:?}, {}. They were not cut. To wait longer, raise wait_retries; to fail instead, set wait_connections: true",
            listed(left, ToString::to_string)
        ),
        Notice::HiddenOldWorkers(why) => format!(
            "Old workers may still have sessions on the server, and the stats socket cannot see them. {}",
            match why {
                Hidden::OutOfSight => format!("HAProxy's process cannot be seen from here. {OUT_OF_SIGHT}"),
                Hidden::Unreadable(pids) => format!(
                    "This user may not read the connections of process {}: use become, or set master_socket",
                    listed(pids, ToString::to_string)
                ),
                Hidden::NoAddress(pids) => format!(
                    "Process {} still runs, and the server has no IP address to know its connections by: start \
                     HAProxy with -W and -S, so that it has a master_socket",
                    listed(pids, ToString::to_string)
                ),
            }
        ),
        Notice::Uncut(left) => format!(
            "not drained: {}. Only a master_socket of level admin can cut those: start HAProxy with -W and -S, or \
             limit old workers' life with hard-stop-after",
            listed(left, ToString::to_string)
        ),
        Notice::StillReached(servers) => format!(
            "not drained: new requests keep arriving at {}",
            listed(servers, |server| match server.state.admin {
                Admin::Maint => format!(
                    "{}, even in MAINT. Look for `option persist` or `force-persist` in HAProxy's configuration",
                    server.id()
                ),
                _ => format!(
                    "{}, by `use-server` or from sticky clients. state: disabled stops them",
                    server.id()
                ),
            })
        ),
        Notice::Unplaced(servers) => format!(
            "HAProxy reloaded, and no slot has {} now. If DNS puts it into one, it gets traffic again: run the task \
             again",
            listed(servers, |server| format!(
                "{} in backend {}",
                server.state.address.as_deref().unwrap_or_default(),
                server.id().backend
            ))
        ),
        Notice::StickyUnproven(id) => format!(
            "sticky clients reach the new address of {id} before its check has passed: it was busy, and marking it \
             down could have cut its sessions under `on-marked-down`. Disable it first"
        ),
        Notice::IdleClients(clients) => format!(
            "old workers have {clients} client(s), or still accept new ones. An old worker ignores state changes, so \
             it may send their next request to the server; hard-stop-after limits for how long"
        ),
    }
}

pub fn state_file_warning(unloaded: &Unloaded) -> String {
    match unloaded {
        Unloaded::Backends { file, backends, why } => {
            let (file, backends) = (file.display(), listed(backends, ToString::to_string));
            let lost = format!("a reload will not read state_file for backend {backends}");
            match why {
                NotLoaded::NoLoadLine => format!(
                    "{lost}: add `load-server-state-from-file global` to it or to `defaults`, and have \
                     `server-state-file {file}` in `global`"
                ),
                NotLoaded::NoFileLine => format!("{lost}: add `server-state-file {file}` to `global`"),
                NotLoaded::Unread(why) => format!(
                    "cannot read HAProxy's configuration to see that a reload loads state_file, because {why}. It \
                     needs `server-state-file {file}` and `load-server-state-from-file global`; on HAProxy's host, \
                     become lets the task check"
                ),
            }
        }
        Unloaded::Unsure(backends, why) => format!(
            "cannot tell which state file a reload loads for backend {}, because {why}. Set state_file to it",
            listed(backends, ToString::to_string)
        ),
        Unloaded::Addresses(ids) => format!(
            "a reload may give {} another host, or none, along with this state. Add `last` to its `init-addr`, as in \
             `init-addr last,none`",
            listed(ids, ToString::to_string)
        ),
    }
}
