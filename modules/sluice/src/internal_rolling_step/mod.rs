//! sluice.lb.internal_rolling_step: one step of a rollout, on one balancer.

pub mod options;
pub mod reply;
pub mod result;
mod vrrp;

use std::error::Error;

use anyhow::Result;
use sluice_protocol::{Change, Module, Report, Spec};
use sluice_rollout::guard::Guard;
use sluice_rollout::kinds::tasks::Probes;
use sluice_rollout::step::Plan;
use sluice_rollout::{End, Journal, Notice, Step, watch};

use self::options::{Job, Options};
use self::vrrp::Peer;
use crate::shared;

const SPEC: Spec = Spec {
    name: "internal_rolling_step",
    summary: "One step of a rollout, on one balancer (internal)",
    doc: &[
        "Internal. It may change or go in any release, so do not call it from your own plays.",
        "Use the playbook C(sluice.lb.rolling), or the roles C(sluice.lb.take_out) and C(sluice.lb.put_back).",
        "It keeps a record on the balancer of the servers that it took out, and restores only those.",
    ],
    version_added: "1.0.0",
    notes: &[],
    makes_changes: true,
    examples: include_str!("examples.yml"),
    returns: &[],
};

enum Work {
    Step(Plan),
    Guard(Guard),
    Nothing,
    Probes(Probes),
    Peer(Peer),
}

pub struct RollingStep {
    work: Work,
    journal: Journal,
    timeout: u64,
}

impl Module for RollingStep {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        let timeout = options.timeout;
        let mut journal = Journal::default();
        let work = options.into_job().and_then(|job| match job {
            Job::Step(desired, balancer) if desired.step == Step::Guard => {
                Ok(Work::Guard(Guard { desired, balancer }))
            }
            Job::Step(desired, mut balancer) if desired.step == Step::Watch => {
                journal.reading = watch::read(desired, &mut *balancer)?;
                Ok(Work::Nothing)
            }
            Job::Step(desired, balancer) => Plan::new(desired, balancer, &mut journal).map(Work::Step),
            Job::Probes(desired) => Probes::new(desired).map(Work::Probes),
            Job::Peer(peer) => Ok(Work::Peer(peer)),
        });
        result::write_journal(&journal, report);
        let work = work.inspect_err(|error| result::write_cause(error, report))?;
        Ok(RollingStep { work, journal, timeout })
    }

    fn changes(&self) -> Vec<Change> {
        let Work::Step(plan) = &self.work else { return Vec::new() };
        let mut changes =
            Vec::from_iter(plan.changes().map(|(server, before, after)| Change::of(server, before, after)));
        // A read-only step also notes the IPVS fixes that a drain would make, but must not report them as changes.
        if !changes.is_empty() {
            changes.extend(self.journal.notices.iter().filter_map(|notice| match notice {
                Notice::Ipvs(sluice_ipvs::Notice::Cured(cure)) => Some(shared::ipvs::change(cure)),
                _ => None,
            }));
        }
        changes
    }

    fn predict(self, report: &mut Report) -> Result<()> {
        let Work::Peer(peer) = &self.work else { return Ok(()) };
        peer.inspect(report)
    }

    fn apply(self, report: &mut Report) -> Result<()> {
        let mut journal = self.journal;
        let end = match self.work {
            Work::Step(plan) => plan.apply(&shared::Attended, &mut journal),
            Work::Guard(guard) => guard.run(&shared::Attended, &mut journal),
            Work::Nothing => return Ok(()),
            Work::Probes(probes) => probes.run(&shared::Attended, &mut journal),
            Work::Peer(peer) => {
                peer.apply(&mut journal).and_then(|()| peer.inspect(report)).map(|()| End::Reached)
            }
        };
        result::write_journal(&journal, report);
        let end = end.inspect_err(|error| result::write_cause(error, report))?;
        result::write(end, self.timeout, report)
    }

    fn explain(error: &(dyn Error + 'static)) -> Option<String> {
        result::explain(error)
    }
}
