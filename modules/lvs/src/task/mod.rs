//! What the Ansible modules share.

pub mod options;
pub mod results;

use anyhow::Result;
use serde::Serialize;
use sluice_protocol::{Change, Report};

use crate::job::{Job, missing_service};
use crate::plan::Plan;
use crate::rules;

/// What happened to an entry, as the value of `changes`.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Verdict {
    Present,
    Update,
    Absent,
}

impl Verdict {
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
    service.into_iter().chain(servers).collect()
}

/// Applies the job or predicts it. Its warnings, and the fact of a change, reach the report even on failure.
pub fn carry_out(job: &mut Job, tense: Tense, report: &mut Report) -> Result<()> {
    let outcome = match tense {
        Tense::Done => job.apply(),
        Tense::Predicted => {
            if job.plan.lacks_service() {
                report.warn(format!(
                    "{}. Unless an earlier task adds it, this one will fail",
                    missing_service(job.plan.key)
                ));
            }
            job.predict()
        }
    };
    job.plan.warnings.iter().for_each(|warning| report.warn(warning));
    if job.has_changed() {
        report.mark_changed();
    }
    outcome
}
