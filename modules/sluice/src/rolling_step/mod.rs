//! sluice.lb.rolling_step: one step of a rollout, on one balancer.

mod options;
mod result;

use std::error::Error;

use anyhow::Result;
use sluice_protocol::{Change, Module, Report, Spec};
use sluice_rollout::Journal;
use sluice_rollout::step::Plan;

use self::options::Options;
use crate::shared;

const SPEC: Spec = Spec {
    name: "rolling_step",
    summary: "One step of a rollout, on one balancer",
    doc: &[
        "The roles C(sluice.lb.take_out) and C(sluice.lb.put_back) are made of this module. Use them instead.",
        "It keeps a record on the balancer of the servers that it took out, and restores only those.",
    ],
    version_added: "1.0.0",
    notes: &[],
    makes_changes: true,
    examples: include_str!("examples.yml"),
    returns: result::RETURNS,
};

pub struct RollingStep {
    plan: Plan,
    journal: Journal,
    timeout: u64,
    unhealthy: Vec<String>,
}

impl Module for RollingStep {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        let (desired, balancer) = options.into_parts()?;
        let (timeout, unhealthy, mut journal) =
            (desired.timeout.as_secs(), desired.unhealthy.clone(), Journal::default());
        let plan = Plan::new(desired, balancer, &mut journal);
        result::write_journal(&journal, report);
        let plan = plan.inspect_err(|error| result::write_cause(error, report))?;
        Ok(RollingStep { plan, journal, timeout, unhealthy })
    }

    fn changes(&self) -> Vec<Change> {
        self.plan.changes().map(|(server, before, after)| Change::of(server, before, after)).collect()
    }

    fn apply(self, report: &mut Report) -> Result<()> {
        let mut journal = self.journal;
        let end = self.plan.apply(&shared::Attended, &mut journal);
        result::write_journal(&journal, report);
        let end = end.inspect_err(|error| result::write_cause(error, report))?;
        result::write(end, self.timeout, &self.unhealthy, report)
    }

    fn explain(error: &(dyn Error + 'static)) -> Option<String> {
        result::explain(error)
    }
}
