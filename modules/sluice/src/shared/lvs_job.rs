//! Runs an IPVS job for `lvs_server` or `lvs_service`, and words how it went.

use anyhow::{Result, bail};
use serde::Serialize;
use sluice_ipvs::converge::{End, Job, Outcome};
use sluice_ipvs::plan::Plan;
use sluice_ipvs::{Cure, Notice, Refusal, named, rules};
use sluice_keepalived::track_file::Holders;
use sluice_protocol::{Change, Report};
use sluice_sys::wait::SystemClock;

use super::ipvs;

/// What happened to an entry, as the value of `changes`.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Verdict {
    Present,
    Update,
    Absent,
}

impl Verdict {
    /// For the plan's server of this index, whose hold counts as a part of it.
    pub fn of_server(Outcome { plan, progress, .. }: &Outcome, index: usize) -> Option<Self> {
        let (address, step) = &plan.servers[index];
        let name = named(&(plan.key, *address));
        let moves = |(before, after): &(Holders, Holders)| {
            before.include(address.ip()) != after.include(address.ip())
                || before.name(address.ip(), &name) != after.name(address.ip(), &name)
        };
        Self::of(&step.before, &progress[index].entry).or(plan
            .handover
            .files
            .values()
            .any(moves)
            .then_some(Self::Update))
    }

    /// `None` if nothing happened.
    pub fn of<T: PartialEq>(before: &Option<T>, after: &Option<T>) -> Option<Self> {
        match (before, after) {
            _ if before == after => None,
            (None, _) => Some(Self::Present),
            (_, None) => Some(Self::Absent),
            _ => Some(Self::Update),
        }
    }
}

/// Whether a result tells of what was done, or of what would be.
#[derive(Clone, Copy)]
pub enum Tense {
    Done,
    Predicted,
}

impl Tense {
    /// The end of a `msg` about an entry.
    pub fn phrase(self, verdict: Option<Verdict>, exists: bool) -> String {
        let verb = match verdict {
            None => return if exists { "is present" } else { "is already absent" }.into(),
            Some(Verdict::Present) => "created",
            Some(Verdict::Update) => "updated",
            Some(Verdict::Absent) => "removed",
        };
        match self {
            Self::Done => format!("has been {verb}"),
            Self::Predicted => format!("would be {verb}"),
        }
    }
}

/// The plan's steps, in the words of `ipvsadm`.
pub fn changes(plan: &Plan) -> Vec<Change> {
    let service = plan.service.changes().then(|| Change {
        subject: plan.key.to_string(),
        before: plan.service.before.as_ref().map(rules::service_options),
        after: plan.service.after.as_ref().map(rules::service_options),
    });
    let key = plan.key.to_string();
    let servers = plan.servers.iter().filter(|(_, step)| step.changes()).map(|(address, step)| Change {
        subject: format!("{key} -> {address}"),
        before: step.before.as_ref().map(rules::server_options),
        after: step.after.as_ref().map(rules::server_options),
    });
    let files = plan.handover.files.iter().map(|(file, (before, after))| {
        let (before, after) = (before.to_string(), after.to_string());
        let more = if before == after { ", for one more server" } else { "" };
        Change::of(file.display(), format!("held {before}"), format!("held {after}{more}"))
    });
    // The fallback flag of the job's own service shows in that service's line already.
    let cures = plan.cures().filter(|cure| !matches!(cure, Cure::Fallback(key, _) if *key == plan.key));
    cures.map(ipvs::change).chain(service).chain(servers).chain(files).collect()
}

/// Applies the job or predicts it. `describe` writes the result, after a failure too.
pub fn run(
    job: Job,
    tense: Tense,
    report: &mut Report,
    describe: impl FnOnce(&Outcome, &mut Report),
) -> Result<()> {
    let timeout = job.wait().map(|wait| wait.budget).unwrap_or_default();
    let outcome = match tense {
        Tense::Done => job.apply(&SystemClock),
        Tense::Predicted => {
            if job.plan.lacks_service() {
                let missing = ipvs::refusal(&Refusal::MissingService(job.plan.key));
                report.warn(format!("{missing}. Unless an earlier task adds it, this one will fail"));
            }
            job.predict()
        }
    };
    // Settings that were turned on show in the diff, so they need no warning.
    for notice in outcome.plan.notices.iter().filter(|notice| !matches!(notice, Notice::Cured(_))) {
        report.warn(ipvs::warning(notice));
    }
    if outcome.changed {
        report.mark_changed();
    }
    describe(&outcome, report);
    let End::NotDrained(stuck) = outcome.end? else {
        for ((address, _), progress) in outcome.plan.servers.iter().zip(&outcome.progress) {
            if !progress.waited.is_zero() && progress.left.total() > 0 {
                report.warn(format!(
                    "after {timeout:?}, {} still has {}, which stopping it would cut. Raise wait_retries, or set \
                     wait_connections: true to fail instead",
                    named(&(outcome.plan.key, *address)),
                    progress.left
                ));
            }
        }
        return Ok(());
    };
    let (address, step) = &outcome.plan.servers[stuck[0]];
    let others = match stuck.len() - 1 {
        0 => String::new(),
        count => format!(", and {count} more of its servers are not empty"),
    };
    bail!(
        "timed out after {timeout:?}: the server {address} of {} still has {}{others}. It stays at weight 0. Raise \
         wait_retries, or set {}shutdown_sessions: true to remove it regardless",
        outcome.plan.key,
        outcome.progress[stuck[0]].left,
        if step.after.is_some() { "state: absent and " } else { "" }
    )
}
