//! What HAProxy would refuse, found before any traffic moves.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use sluice_sys::text::listed;

use super::steps::Steps;
use crate::converge::preflight;
use crate::reply::Kind;
use crate::{Admin, Client, Command, Name, Selection, Server, ServerId, Snapshot, Success};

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
    Ok(preflight::require_distinct_names(snapshot, &changing)?)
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
    client.change_aloud(&trials).context("nothing was changed")
}
