//! sluice.lb.lvs_service: an IPVS virtual service, and optionally its whole pool.

mod options;
mod result;

use std::error::Error;

use anyhow::Result;
use sluice_ipvs::converge::{End, Job};
use sluice_ipvs::plan::State;
use sluice_protocol::{Change, Module, Report, Spec};

use self::options::Options;
use crate::shared;
use crate::shared::lvs_job::{self, Tense};

const SPEC: Spec = Spec {
    name: "lvs_service",
    summary: "Add, change or remove an IPVS virtual service, and its pool of servers",
    doc: &[
        "Manages one virtual service in the kernel's IPVS table, and reads the result back.",
        "On a service or a server that exists, whatever is omitted stays as it is.",
        "Servers are added before any is taken out. All that are draining are waited for under one deadline.",
    ],
    version_added: "1.0.0",
    notes: shared::lvs_options::NOTES,
    makes_changes: true,
    examples: include_str!("examples.yml"),
    returns: result::RETURNS,
};

pub struct LvsService {
    name: String,
    job: Job,
}

impl Module for LvsService {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(mut options: Options, _: &mut Report) -> Result<Self> {
        let (name, wait) = (options.name.take(), options.draining.wait());
        let zero_counters = options.zero_counters && options.state == State::Present;
        let mut job = Job::prepare(&options.into_desired()?, wait)?;
        job.zero_counters = zero_counters;
        Ok(LvsService { name: name.unwrap_or_else(|| job.plan.key.address()), job })
    }

    fn changes(&self) -> Vec<Change> {
        let mut changes = lvs_job::changes(&self.job.plan);
        changes.extend(self.job.zero_counters.then(|| Change {
            subject: format!("{} counters", self.job.plan.key),
            before: None,
            after: Some("zero".into()),
        }));
        changes
    }

    fn predict(self, report: &mut Report) -> Result<()> {
        self.finish(Tense::Predicted, report)
    }

    fn apply(self, report: &mut Report) -> Result<()> {
        self.finish(Tense::Done, report)
    }

    fn explain(error: &(dyn Error + 'static)) -> Option<String> {
        shared::explain(error)
    }
}

impl LvsService {
    fn finish(self, tense: Tense, report: &mut Report) -> Result<()> {
        let zeroes = self.job.zero_counters;
        lvs_job::run(self.job, tense, report, |outcome, report| {
            result::write(
                &self.name,
                outcome,
                zeroes && matches!(outcome.end, Ok(End::Reached)),
                tense,
                report,
            )
        })
    }
}
