//! The result of the internal_rolling_step module, and its wording.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;

use anyhow::{Result, bail, ensure};
use sluice_capacity::Shortfall;
use sluice_protocol::Shape::{Int, List, Str};
use sluice_protocol::{Report, Returned};
use sluice_rollout::kinds::vrrp;
use sluice_rollout::record::Unwritable;
use sluice_rollout::{
    End, Held, Journal, Kind, NotFound, Notice, Standing, Surprise, Unavailable, VrrpNotice,
};
use sluice_sys::text::{counted, listed};

use crate::shared;

pub const RETURNS: &[Returned] = &[
    Returned::dict("sick", "Why each host did not become healthy here.", &[])
        .when("O(step=restore) came to its end")
        .added(NEW),
    Returned::new(
        "cause",
        Str,
        "V(held), V(floor), V(unavailable), V(not_found), V(not_drained) or V(not_healthy).",
    )
    .when("failure for one of these causes")
    .added(NEW),
    Returned::new("missing", Str, "The host that was not found.").when("RV(cause=not_found)").added(NEW),
    Returned::dicts(
        "holds",
        "What the record says of each server: its host, owner, since, phase, held and out.",
        &[],
    )
    .when("O(step=survey), and RV(cause=held)")
    .added(NEW),
    Returned::new("doubts", List(&Str), "Why a server may get requests although its drain has ended.")
        .when("always")
        .added(NEW),
    Returned::dict("exposed", "For each host that should have been out and was not, what showed it.", &[])
        .when("always")
        .added(NEW),
    Returned::dict("vanished", "For each host, the pools where it served and no longer is.", &[])
        .when("always")
        .added(NEW),
    Returned::new("recorded", List(&Str), "The hosts that a rollout has out here, and has not seen back.")
        .when(OBSERVED)
        .added(NEW),
    Returned::new("serving", List(&Str), "The hosts that can get new clients here, in some pool.")
        .when(OBSERVED)
        .added(NEW),
    Returned::dicts(
        "servers",
        "How each server stands, with its sessions and what the record says of it.",
        &[],
    )
    .when("O(step=status)")
    .added(NEW),
    Returned::dicts(
        "counts",
        "Totals of each server's requests, and of the rest of its pool, the oldest first.",
        &[],
    )
    .when("O(step=watch)")
    .added(NEW),
    Returned::dict(
        "vrrp",
        "The machine's instances, its pools that serve, and why it is unfit, if it is.",
        &[],
    )
    .when("O(step=inspect), and O(step=resume)")
    .added(NEW),
    Returned::new("lost_connections", Int, "How many were open on a virtual address as it moved.")
        .when("there were any")
        .added(NEW),
];

const NEW: &str = "1.1.0";
const OBSERVED: &str = "when the step could observe the balancer at its end";

/// What the controller needs to know of a failure, without reading its words.
pub fn write_cause(error: &anyhow::Error, report: &mut Report) {
    let causes = [
        ("held", error.is::<Held>()),
        ("floor", error.is::<Shortfall>()),
        ("unavailable", error.is::<Unavailable>()),
        ("not_drained", error.is::<vrrp::Busy>()),
        ("not_found", matches!(error.downcast_ref(), Some(NotFound::Server { .. }))),
    ];
    causes.iter().find(|(_, applies)| *applies).inspect(|(cause, _)| report.set("cause", cause));
    if let Some(NotFound::Server { host, .. }) = error.downcast_ref() {
        report.set("missing", host);
    }
}

/// `timeout` is in seconds.
pub fn write(end: End, timeout: u64, report: &mut Report) -> Result<()> {
    match &end {
        End::NotDrained(_) => report.set("cause", "not_drained"),
        End::BackExcept(sick) if !sick.is_empty() => report.set("cause", "not_healthy"),
        _ => {}
    }
    match end {
        End::Reached => {}
        End::NotDrained(left) => bail!(
            "not drained: after {timeout}s, {}. Raise take_out_timeout, or set take_out_shutdown_sessions",
            listed(left, |one| one)
        ),
        End::BackExcept(sick) => {
            report.set("sick", &sick);
            let causes = Vec::from_iter(sick.iter().map(|(host, cause)| format!("{host} ({cause})")));
            ensure!(
                causes.is_empty(),
                "not healthy after {timeout} s, and so kept out: {}",
                causes.join(", ")
            );
        }
    }
    Ok(())
}

pub fn write_journal(journal: &Journal, report: &mut Report) {
    if journal.changed {
        report.mark_changed();
    }
    journal.notices.iter().for_each(|notice| report.warn(warning(notice)));
    let doubts = journal.notices.iter().filter(|notice| notice.casts_doubt_on_drain());
    report.set("doubts", doubts.map(warning).collect::<BTreeSet<_>>());
    let (mut exposed, mut vanished) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (host, surprise) in &journal.surprises {
        let (kind, what) = match surprise {
            Surprise::PutBack(key, setting) => (&mut exposed, format!("{key} was {setting}")),
            Surprise::Reached(key, clients) => {
                (&mut exposed, format!("{key} got {}", counted(*clients, "new client")))
            }
            Surprise::Appeared(key) => (&mut exposed, format!("{key} appeared in service")),
            Surprise::Vanished(key) => (&mut vanished, format!("{key} is gone")),
        };
        kind.entry(host).or_default().push(what);
    }
    for (key, by_host) in [("exposed", exposed), ("vanished", vanished)] {
        report.set(
            key,
            by_host
                .into_iter()
                .map(|(host, all)| (host, listed(all, |what| what)))
                .collect::<BTreeMap<_, _>>(),
        );
    }
    for notice in &journal.notices {
        if let Notice::Vrrp(VrrpNotice::Lost(count, _)) = notice {
            report.set("lost_connections", count);
        }
    }
    if !journal.holdings.is_empty() {
        report.set("holds", &journal.holdings);
    }
    if !journal.servers.is_empty() {
        report.set("servers", &journal.servers);
    }
    if !journal.samples.is_empty() {
        report.set("counts", journal.samples.concat());
    }
    if let Some(Standing { recorded, serving }) = &journal.standing {
        report.set("recorded", recorded);
        report.set("serving", serving);
    }
}

fn warning(notice: &Notice) -> String {
    match notice {
        Notice::StaysDisabled(key) => format!("{key} stays disabled: no rollout took it out"),
        Notice::LetIn(key) => {
            format!("{key} was exposed: it did not stay out after an earlier run drained it")
        }
        Notice::NotCut(left) => format!("not drained: {left}. Going on; IPVS cannot cut them"),
        Notice::StillRamping(key) => {
            format!(
                "{key} is still in its slow start, and the rollout goes on. To wait for it, raise put_back_timeout"
            )
        }
        Notice::Haproxy(notice) => shared::haproxy::warning(notice),
        Notice::Ipvs(notice) => shared::ipvs::warning(notice),
        Notice::Vrrp(notice) => super::vrrp::warning(notice),
    }
}

pub fn explain(error: &(dyn Error + 'static)) -> Option<String> {
    match error.downcast_ref() {
        Some(NotFound::Server { host, kind, cause }) => {
            let keys = match kind {
                Kind::Haproxy => "server and backend",
                Kind::Ipvs => "server and service_address",
                Kind::Vrrp | Kind::Tasks => "server",
            };
            Some(format!("check {keys} in the sluice_balancers of {host}: {cause:#}"))
        }
        Some(NotFound::ProbePort { .. }) => {
            Some(format!("{error}. In sluice_balancers, set probe_port, or probe: false"))
        }
        None if error.is::<Unwritable>() => {
            Some(format!("{error}. Make room or grant access there, or set record_dir in sluice_balancers"))
        }
        None => shared::ipvs::exposure(error, "rolling_allow_exposure")
            .or_else(|| super::vrrp::explain(error))
            .or_else(|| shared::explain(error)),
    }
}
