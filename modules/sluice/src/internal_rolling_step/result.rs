//! The result of the internal_rolling_step module, and its wording.

use std::collections::BTreeMap;
use std::error::Error;

use anyhow::{Result, bail, ensure};
use sluice_capacity::Shortfall;
use sluice_protocol::Report;
use sluice_rollout::kinds::vrrp;
use sluice_rollout::record::{Unwritable, render_briefly};
use sluice_rollout::{
    End, Journal, Kind, Locked, LockedByNeighbour, NotFound, Notice, Surprise, Unavailable, VrrpNotice,
};
use sluice_sys::text::{counted, listed};

use super::reply::{Cause, Reply};
use crate::shared;

pub fn write_cause(error: &anyhow::Error, report: &mut Report) {
    let missing = match error.downcast_ref() {
        Some(NotFound::Server { host, .. }) => Some(host.as_str()),
        _ => None,
    };
    let causes = [
        (Cause::Locked, error.is::<Locked>()),
        (Cause::Floor, error.is::<Shortfall>()),
        (Cause::Unavailable, error.is::<Unavailable>()),
        (Cause::NotDrained, error.is::<vrrp::Busy>()),
        (Cause::NotFound, missing.is_some()),
    ];
    let cause = causes.into_iter().find_map(|(cause, applies)| applies.then_some(cause));
    report.set_each(Reply { cause, missing, ..Reply::default() });
}

/// `timeout` is in seconds.
pub fn write(end: End, timeout: u64, report: &mut Report) -> Result<()> {
    match end {
        End::Reached => {}
        End::StillGuarding => report.set_each(Reply { guarding: Some(true), ..Reply::default() }),
        End::NotDrained(left) => {
            report.set_each(Reply { cause: Some(Cause::NotDrained), ..Reply::default() });
            bail!(
                "not drained: after {timeout}s, {}. Raise take_out_timeout, or set take_out_shutdown_sessions",
                listed(left, |one| one)
            )
        }
        End::BackExcept(sick) => {
            let cause = (!sick.is_empty()).then_some(Cause::NotHealthy);
            report.set_each(Reply { cause, sick: Some(&sick), ..Reply::default() });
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
    let (mut exposed, mut vanished) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (host, surprise) in &journal.surprises {
        let (kind, what) = match surprise {
            Surprise::PutBack(key, setting, 0) => (&mut exposed, format!("{key} was {setting}")),
            Surprise::PutBack(key, setting, clients) => {
                (&mut exposed, format!("{key} was {setting}, and got {}", counted(*clients, "new client")))
            }
            Surprise::Reached(key, clients) => {
                (&mut exposed, format!("{key} got {}", counted(*clients, "new client")))
            }
            Surprise::Appeared(key) => (&mut exposed, format!("{key} appeared in service")),
            Surprise::Vanished(key) => (&mut vanished, format!("{key} is gone")),
        };
        kind.entry(host.as_str()).or_default().push(what);
    }
    let [exposed, vanished] = [exposed, vanished]
        .map(|by_host| Some(by_host.into_iter().map(|(host, all)| (host, listed(all, |it| it))).collect()));
    let standing = journal.standing.as_ref();
    report.set_each(Reply {
        doubts: Some(
            journal.notices.iter().filter(|notice| notice.casts_doubt_on_drain()).map(warning).collect(),
        ),
        exposed,
        vanished,
        recorded: Some(&journal.recorded_hosts),
        roster: Some(&journal.roster),
        unfinished: Some(&journal.unfinished),
        servers: Some(&journal.servers),
        counts: Some(&journal.reading.counts),
        rows: Some(journal.reading.rows),
        pools: standing.map(|it| &it.pools),
        serving: standing.map(|it| &it.serving),
        entries: standing
            .map(|it| it.entries.iter().map(|(host, all)| (host.as_str(), render_briefly(all))).collect()),
        lost_connections: journal.notices.iter().rev().find_map(|notice| match notice {
            Notice::Vrrp(VrrpNotice::Lost(count, _)) => Some(*count),
            _ => None,
        }),
        ..Reply::default()
    });
}

fn warning(notice: &Notice) -> String {
    match notice {
        Notice::StaysDisabled(key) => format!("{key} stays disabled: no rollout took it out"),
        Notice::LetIn(key) => {
            format!("{key} was exposed: it did not stay out after an earlier run drained it")
        }
        Notice::OutAgain(key) => {
            format!("something, such as a reload, put {key} back, and it was taken out again")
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
        Some(NotFound::Slot { .. }) => Some(format!("{error}. In sluice_balancers, give its address")),
        None if error.is::<LockedByNeighbour>() => Some(format!(
            "{error}. Wait for that rollout, or finish it as that user. If it was abandoned, enable the servers and delete that file"
        )),
        None if error.is::<Unwritable>() => {
            Some(format!("{error}. Make room or grant access there, or set record_dir in sluice_balancers"))
        }
        None => shared::ipvs::exposure(error, "rolling_allow_exposure")
            .or_else(|| super::vrrp::explain(error))
            .or_else(|| shared::explain(error)),
    }
}
