//! What HAProxy would refuse, found before any traffic moves.

use std::net::SocketAddr;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use sluice_capacity::MinAvailable;
use sluice_sys::text::listed;

use super::steps::Steps;
use crate::ops::state::{Loss, Notice};
use crate::reply::Kind;
use crate::runtime::Tracking;
use crate::{Admin, Client, Command, Name, Refusal, Selection, Server, ServerId, Snapshot, Success};

/// The first release with `add server` and `del server` outside experimental mode.
const SINCE: [u32; 2] = [2, 5];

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
        "HAProxy {} cannot add or delete servers at run time; 2.5 and later can",
        snapshot.info.version
    );
    let tracking =
        snapshot.servers.iter().filter_map(|server| Some((server.id(), server.stat.tracks.as_ref()?)));
    let tracking = Vec::from_iter(tracking.filter(|(_, tracked)| steps.removed.contains(tracked)));
    ensure!(
        tracking.is_empty(),
        "HAProxy cannot delete a server that is tracked: {}",
        listed(tracking, |(tracker, tracked)| format!("{tracker} tracks {tracked}"))
    );
    let changing = Selection::Exactly(steps.changes(&snapshot.servers).map(|(id, ..)| id.clone()).collect());
    Ok(Refusal::unless_names_are_distinct(snapshot, &changing)?)
}

/// Only trying shows that the configuration refers to a server. HAProxy says that before it minds the state.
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

/// What the moves mean beyond the backend's own floor. Changes nothing.
pub fn foresee_moves(
    snapshot: &Snapshot,
    moves: &[(ServerId, SocketAddr)],
    floor: MinAvailable,
) -> Result<Vec<Notice>> {
    let (tracking, mut notices) = (Tracking::new(&snapshot.servers), Vec::new());
    for (id, address) in moves {
        let Some(server) = snapshot.servers.iter().find(|server| server.id() == id) else { continue };
        let (new, leader) = (Some(address.ip()), tracking.leader(server));
        let checked = leader.map_or(server.state.check_ip, |it| it.state.check_ip.or(it.state.ip()));
        if checked.is_some() && checked != new && server.state.ip() != new {
            ensure!(
                leader.is_some() || checked != server.state.ip(),
                "the check of {id} would stay at its old address, by `addr`. Move it with a reload"
            );
            notices.push(Notice::CheckedElsewhere(id.clone()));
        }
        let followers = tracking.followers(id);
        if server.has_running_check() && !followers.is_empty() {
            let lost = followers.into_iter().map(|it| it.id().clone()).collect();
            let last = Loss::of(lost, snapshot, true).check(snapshot, floor)?;
            notices.extend((!last.is_empty()).then_some(Notice::LastServers(last)));
        }
    }
    Ok(notices)
}

/// A server that is not there is absent. But `web1.example.org` for `web1` would leave that one serving.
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
