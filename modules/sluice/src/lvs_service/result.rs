//! The result of the lvs_service module.

use std::collections::BTreeMap;

use sluice_ipvs::converge::Outcome;
use sluice_protocol::Shape::Str;
use sluice_protocol::{Report, Returned};
use sluice_sys::text::counted;

use crate::shared::ipvs::hint;
use crate::shared::lvs_job::{Tense, Verdict};
use crate::shared::lvs_result::{SERVER_OUTCOME, SERVICE_ENTRY, ServerOutcome, ServiceEntry};

pub const RETURNS: &[Returned] = &[
    Returned::dict(
        "changes",
        "Maps O(name) to V(Present) if the service was created, V(Absent) if it was removed, or \
         V(Update) if it or its servers changed. Empty if nothing did.",
        &[],
    ),
    Returned::new("msg", Str, "What was done, or in check mode would be.").when("always"),
    Returned::dict("before", "The service as it was, or null if there was none.", &SERVICE_ENTRY),
    Returned::dict(
        "after",
        "The service as it is now, or in check mode would be. Null if there is none.",
        &SERVICE_ENTRY,
    ),
    Returned::dicts(
        "servers",
        "Each of O(servers) in order, then the others that were to go.",
        &SERVER_OUTCOME,
    ),
];

pub fn write(
    name: &str,
    outcome @ Outcome { plan, service, .. }: &Outcome,
    zeroed: bool,
    tense: Tense,
    report: &mut Report,
) {
    let servers = || 0..plan.servers.len();
    let mut details = Vec::new();
    for (verdict, word) in
        [(Verdict::Present, "added"), (Verdict::Update, "updated"), (Verdict::Absent, "removed")]
    {
        let count = servers().filter(|index| Verdict::of_server(outcome, *index) == Some(verdict)).count();
        details.extend((count > 0).then(|| format!("{} {word}", counted(count as u64, "server"))));
    }
    details.extend(zeroed.then(|| "counters zeroed".to_owned()));
    let verdict =
        Verdict::of(&plan.service.before, service).or((!details.is_empty()).then_some(Verdict::Update));
    let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) };
    let phrase = tense.phrase(verdict, service.is_some());

    report.set("changes", BTreeMap::from_iter(verdict.map(|verdict| (name, verdict))));
    report.set(
        "msg",
        format!("{} service {} {phrase}{details}{}", plan.key.protocol(), name, hint(&plan.nearest)),
    );
    report.set("before", plan.service.before.as_ref().map(ServiceEntry::from));
    report.set("after", service.as_ref().map(ServiceEntry::from));
    report.set("servers", servers().map(|index| ServerOutcome::new(outcome, index)).collect::<Vec<_>>());
}
