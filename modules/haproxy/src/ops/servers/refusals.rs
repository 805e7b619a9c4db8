//! What HAProxy would refuse, found before any traffic moves.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sluice_capacity::MinAvailable;
use sluice_sys::text::listed;
use sluice_sys::wait::Deadline;

use super::steps::Steps;
use crate::config::{Known, ServerLine};
use crate::ops::state::{Loss, Notice};
use crate::reply::{self, Kind, State};
use crate::runtime::Tracking;
use crate::{Admin, Client, Command, Name, Refusal, Selection, Server, ServerId, Snapshot, Success, Worker};

/// The first release with `add server` and `del server` outside experimental mode.
const SINCE: [u32; 2] = [2, 5];
/// The first release that reuses a connection only for the address that it goes to.
const REUSES_BY_ADDRESS: [u32; 2] = [3, 0];
/// A health check counts as a connection in use, and is given this long to end.
const CHECK_TIME: Duration = Duration::from_secs(1);

pub fn require_possible(snapshot: &Snapshot, backend: &Name, steps: &Steps) -> Result<()> {
    let backends = Vec::from_iter(
        snapshot.proxies.iter().filter(|it| it.kind == Kind::Backend).map(|it| it.id.backend.as_str()),
    );
    if !backends.contains(&backend.as_str()) {
        let close = sluice_sys::text::close_matches(backend.as_str(), backends).join(" or ");
        bail!(
            "HAProxy has no backend {backend}{}",
            if close.is_empty() { close } else { format!("; did you mean {close}?") }
        );
    }
    ensure!(
        snapshot.info.is_at_least(SINCE) || (steps.added.is_empty() && steps.removed.is_empty()),
        "HAProxy {} cannot add or delete servers at run time; 2.5 and later can. Change the configuration and reload",
        snapshot.info.version
    );
    let tracking =
        snapshot.servers.iter().filter_map(|server| Some((server.id(), server.stat.tracks.as_ref()?)));
    let tracking = Vec::from_iter(tracking.filter(|(_, tracked)| steps.removed.contains(tracked)));
    ensure!(
        tracking.is_empty(),
        "HAProxy cannot delete a server that is tracked: {}. Remove that `track` and reload first",
        listed(tracking, |(tracker, tracked)| format!("{tracker} tracks {tracked}"))
    );
    let changing = Selection::Exactly(steps.changes(&snapshot.servers).map(|(id, ..)| id.clone()).collect());
    Ok(Refusal::unless_names_are_distinct(snapshot, &changing)?)
}

/// Only `del server` reveals that the configuration refers to a server. Trying it on a server in service is safe:
/// HAProxy reports the reference first, and otherwise refuses because of the state.
pub fn require_deletable(client: &Client, pool: &[Server], removed: &[ServerId]) -> Result<()> {
    let removed = removed.iter().collect::<BTreeSet<_>>();
    let in_service =
        pool.iter().filter(|it| removed.contains(it.id()) && it.effective_admin() != Admin::Maint);
    let said = Success::Says(&[
        "Only servers in maintenance",
        "Server still has",
        "Server deleted",
        "No such server",
    ]);
    let trials =
        Vec::from_iter(in_service.map(|server| Command::new("del server").arg(server.id()).expecting(said)));
    client.change_counting(&trials).context("nothing was changed")
}

/// Checks the floor in the backends of servers that track a moving one. Changes nothing.
pub fn foresee_moves(
    snapshot: &Snapshot,
    moves: &[(ServerId, SocketAddr)],
    floor: MinAvailable,
) -> Result<Vec<Notice>> {
    let (tracking, mut notices) = (Tracking::new(&snapshot.servers), Vec::new());
    for (id, _) in moves {
        let Some(server) = snapshot.servers.iter().find(|server| server.id() == id) else { continue };
        let followers = tracking.followers(id);
        if server.has_running_check() && !followers.is_empty() {
            let lost = followers.into_iter().map(|it| it.id().clone()).collect();
            let last = Loss::of(lost, snapshot, true).check(snapshot, floor)?;
            notices.extend((!last.is_empty()).then_some(Notice::LastServers(last)));
        }
    }
    Ok(notices)
}

/// Refuses a move after which requests could reach an address that is not checked, or the old one.
pub fn require_safe_moves(
    client: &Client,
    worker: &Worker,
    snapshot: &Snapshot,
    moves: &[(ServerId, SocketAddr)],
) -> Result<()> {
    let (tracking, configuration) = (Tracking::new(&snapshot.servers), worker.next_configuration().ok());
    let reuses_any_connection =
        !snapshot.info.is_at_least(REUSES_BY_ADDRESS) && !configuration.is_some_and(|it| it.is_tcp_only());
    for (id, address) in moves {
        let Some(server) = snapshot.servers.iter().find(|server| server.id() == id) else { continue };
        let line = configuration.and_then(|it| it.server(id).ok());
        let mut danger = danger_of_move(server, *address, tracking.leader(server), line);
        if danger.is_none() && reuses_any_connection && server.stat.total_sessions > 0 {
            let question = Command::new("show servers conn").arg(&id.backend);
            let is_unused =
                || client.query(question.clone(), |it| reply::used_connections(it, id)).map(|it| it == 0);
            let is_busy = server.takes_clients() && server.was_reached_lately();
            danger = (is_busy || !Deadline::after(CHECK_TIME).until(is_unused)?).then_some(
                "before 3.0 HAProxy would go on using the connections that it has to the old address. Disable it \
                 first, or add it under a new name and delete the old one",
            );
        }
        if let Some(danger) = danger {
            bail!(Refusal::Loss(format!("{id} was not moved, since {danger}")));
        }
    }
    Ok(())
}

/// `line` is `None` where the configuration is unknown, and `Some(None)` for a server that it lacks. Pure.
fn danger_of_move(
    server: &Server,
    new: SocketAddr,
    leader: Option<&Server>,
    line: Option<Option<&ServerLine>>,
) -> Option<&'static str> {
    let may_have =
        |setting: fn(&ServerLine) -> &Known<bool>| line.flatten().is_none_or(|it| *setting(it) != Ok(false));
    let State { fqdn, unresolved, from_srv_record, check_ip, .. } = &server.state;
    let checked = leader.map_or(*check_ip, |it| it.state.check_ip.or(it.state.ip()));
    let leaves_check =
        (checked.is_some() && checked != Some(new.ip()) && server.state.ip() != Some(new.ip()))
            || leader.is_some_and(|it| it.address() == server.address());
    let has_sticky_clients =
        server.takes_clients() && server.is_in_use() && server.stat.arrivals() > server.stat.balanced;
    if *unresolved || *from_srv_record || (fqdn.is_some() && may_have(|it| &it.follows_dns)) {
        Some("DNS sets its address, and would move it back unchecked. Change its record")
    } else if leaves_check && leader.is_some() {
        Some("nothing would check its new address, as it has `track`. Move the tracked server there first")
    } else if leaves_check {
        Some("nothing would check its new address, as its check has `addr`. Move it with a reload")
    } else if has_sticky_clients && server.has_running_check() && may_have(|it| &it.cuts_when_down) {
        Some(
            "sticky clients would reach it unchecked: marking it down could cut them, by `on-marked-down`. Disable it first",
        )
    } else {
        None
    }
}

/// Deleting an unknown server is normally no error. But if the task says `web1.example.org` for `web1`, that would
/// report ok and leave `web1` serving.
pub(super) fn require_no_namesake(pool: &[Server], desired: &super::Desired) -> Result<()> {
    let is_short_for =
        |short: &str, long: &str| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('.'));
    let is_listed =
        |server: &&Server| desired.exclusive || desired.servers.iter().any(|it| it.id == *server.id());
    let absent = desired.servers.iter().filter(|it| it.settings.is_none()).map(|it| &it.id);
    for id in absent.filter(|id| pool.iter().all(|server| server.id() != *id)) {
        let (given, mut servers) = (id.name.as_str(), pool.iter());
        let is_namesake = |name| is_short_for(name, given) || is_short_for(given, name);
        if let Some(other) = servers.find(|it| is_namesake(it.id().name.as_str()) && !is_listed(it)) {
            anyhow::bail!(
                "there is no server {id}. Did you mean {}? If that is to stay, list it too",
                other.id()
            );
        }
    }
    Ok(())
}
