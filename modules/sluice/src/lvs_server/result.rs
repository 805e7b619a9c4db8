//! The result of the lvs_server module.

use std::collections::BTreeMap;

use sluice_ipvs::converge::Outcome;
use sluice_protocol::Shape::Str;
use sluice_protocol::{Report, Returned};

use crate::shared::ipvs::hint;
use crate::shared::lvs_job::{Tense, Verdict};
use crate::shared::lvs_result::{SERVER_OUTCOME, ServerOutcome};

pub const RETURNS: &[Returned] = &Returned::joined::<11>(
    &[
        Returned::dict(
            "changes",
            "Maps O(name) to V(Present) if the server was created, V(Update) or V(Absent). Empty if it \
             is unchanged.",
            &[],
        ),
        Returned::new("msg", Str, "What was done, or in check mode would be.").when("always"),
    ],
    &SERVER_OUTCOME,
);

pub fn write(name: &str, outcome: &Outcome, tense: Tense, report: &mut Report) {
    let verdict = Verdict::of_server(outcome, 0);
    report.set("changes", BTreeMap::from_iter(verdict.map(|verdict| (name, verdict))));
    let phrase = tense.phrase(verdict, outcome.progress[0].entry.is_some());
    report.set(
        "msg",
        format!("server {} of {} {phrase}{}", name, outcome.plan.key, hint(&outcome.plan.nearest)),
    );
    let server = ServerOutcome::new(outcome, 0);
    report.set("server_address", server.server_address);
    report.set("before", server.before);
    report.set("after", server.after);
    report.set("previous_weight", server.previous_weight);
    report.set("waited", server.waited);
    report.set("sessions_left", server.sessions_left);
    report.set("sessions_cut", server.sessions_cut);
    report.set("drained", server.drained);
    report.set("held", server.held);
}
