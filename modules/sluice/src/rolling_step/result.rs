//! The result of the rolling_step module, and its wording.

use std::error::Error;

use anyhow::{Result, bail, ensure};
use sluice_protocol::Shape::{Bool, List, Str};
use sluice_protocol::{Report, Returned};
use sluice_rollout::record::Unwritable;
use sluice_rollout::step::End;
use sluice_rollout::{Journal, Kind, NotFound, Notice};
use sluice_sys::text::listed;

use crate::shared;

pub const RETURNS: &[Returned] = &[
    Returned::new("unhealthy", List(&Str), "O(unhealthy), and the hosts that did not become healthy here.")
        .when("always"),
    Returned::new("others_are_back", Bool, "True: all hosts but the unhealthy ones are restored.")
        .when("O(step=restore) came to its end"),
];

/// `timeout` is in seconds, and `unhealthy` is the option of that name.
pub fn write(end: End, timeout: u64, unhealthy: &[String], report: &mut Report) -> Result<()> {
    match end {
        End::Reached => {}
        End::NotDrained(left) => bail!(
            "not drained: after {timeout}s, {}. Raise take_out_timeout, or set take_out_shutdown_sessions",
            listed(left, |one| one)
        ),
        End::BackExcept(sick) => {
            report.set("unhealthy", Vec::from_iter(unhealthy.iter().chain(sick.keys())));
            report.set("others_are_back", true);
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

pub fn write_journal(journal: Journal, report: &mut Report) {
    if journal.changed {
        report.mark_changed();
    }
    for notice in journal.notices {
        report.warn(match notice {
            Notice::StaysDisabled(key) => format!("{key} stays disabled: no rollout took it out"),
            Notice::NotCut(left) => format!("not drained: {left}. Going on; IPVS cannot cut them"),
            Notice::Haproxy(notice) => shared::haproxy::warning(&notice),
            Notice::Ipvs(notice) => shared::ipvs::warning(&notice),
        });
    }
}

pub fn explain(error: &(dyn Error + 'static)) -> Option<String> {
    match error.downcast_ref() {
        Some(NotFound::Server { host, kind, cause }) => {
            let key = match kind {
                Kind::Haproxy => "backend",
                Kind::Ipvs => "service_address",
            };
            Some(format!("check server and {key} in the sluice_balancers of {host}: {cause:#}"))
        }
        Some(NotFound::ProbePort { .. }) => {
            Some(format!("{error}. In sluice_balancers, set probe_port, or probe: false"))
        }
        None if error.is::<Unwritable>() => {
            Some(format!("{error}. Make room or grant access there, or set record_dir in sluice_balancers"))
        }
        None => shared::explain(error),
    }
}
