//! The result and the warnings of the haproxy_reload module.

use std::collections::BTreeSet;

use sluice_haproxy::ServerId;
use sluice_haproxy::ops::reload::{Notice, Outcome};
use sluice_protocol::Shape::{Bool, Int, List, Str};
use sluice_protocol::{Report, Returned};
use sluice_sys::text::listed;

use crate::shared;

#[rustfmt::skip]
pub const RETURNS: &[Returned] = &[
    Returned::new("reloaded", Bool, "Whether a new worker has answered. False in check mode."),
    Returned::new("added", List(&Str), "The servers that were added, each as V(BACKEND/SERVER). In check mode, a prediction."),
    Returned::new("removed", List(&Str), "The servers that were removed."),
    Returned::new("kept", List(&Str), "The servers that kept a state, a weight or a check's switch from run time, or were added then and stay."),
    Returned::new("workers", List(&Int), "The process ids of the new workers, as HAProxy knows them."),
    Returned::new("old_workers", List(&Int), "The process ids of the old workers that still have sessions.").when("after a reload"),
];

pub fn write(outcome: &Outcome, notices: &[Notice], report: &mut Report) {
    let names = |ids: &BTreeSet<ServerId>| Vec::from_iter(ids.iter().map(ToString::to_string));
    report.set("reloaded", !outcome.workers.is_empty());
    report.set("added", names(&outcome.turnover.added));
    report.set("removed", names(&outcome.turnover.removed));
    report.set("kept", names(&outcome.kept));
    report.set("workers", &outcome.workers);
    notices.iter().for_each(|notice| report.warn(warning(notice)));
}

pub fn warning(notice: &Notice) -> String {
    let names = |ids: &[ServerId]| listed(ids, ToString::to_string);
    match notice {
        Notice::Dropped(ids) => format!(
            "the reload drops {}, which was in service. If it is to stay, put it into the configuration",
            names(ids)
        ),
        Notice::Deleted(ids) => format!(
            "haproxy_server has deleted {}, which the configuration still has, so the reload keeps it in maintenance. \
             Remove its line, or enable it",
            names(ids)
        ),
        Notice::Gap(ids, longest) => format!(
            "there was a gap of at most {} ms, in which the new process had forgotten the state of {}, and could \
             send it requests. To close it, add `server-state-file` and `load-server-state-from-file global` to \
             the configuration",
            longest.as_millis(),
            names(ids)
        ),
        Notice::Unplaced(ids) => format!(
            "{} had a state from run time, and no slot has its address now. If DNS puts that into one, it gets \
             traffic. Have HAProxy load a `server-state-file`, and add `last` to its `init-addr`",
            names(ids)
        ),
        Notice::UnwritableKeys(count) => format!(
            "{count} entries of stick tables were not carried over, since their keys are not one line of text. A local \
             peer in `peers` keeps those too"
        ),
        Notice::StateFile(unloaded) => shared::haproxy::state_file_warning(unloaded),
    }
}
