//! sluice.lb.lvs_server: one real server of an IPVS service.

mod options;
mod result;

use std::error::Error;

use anyhow::{Result, ensure};
use sluice_ipvs::converge::Job;
use sluice_protocol::{Change, Module, Report, Spec};

use self::options::Options;
use crate::shared;
use crate::shared::lvs_job::{self, Tense};

const SPEC: Spec = Spec {
    name: "lvs_server",
    summary: "Add, change, drain or remove a real server of an IPVS service",
    doc: &[
        "Manages one real server in the kernel's IPVS table, and reads the result back.",
        "On a server that exists, whatever is omitted stays as it is, settings that have no option here \
         included.",
    ],
    version_added: "1.0.0",
    notes: shared::lvs_options::NOTES,
    makes_changes: true,
    examples: include_str!("examples.yml"),
    returns: result::RETURNS,
};

pub struct LvsServer {
    name: String,
    job: Job,
}

impl Module for LvsServer {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(Options { name, service, server, draining }: Options, _: &mut Report) -> Result<Self> {
        let (key, weight, wait) = (service.key()?, server.weight, draining.wait());
        let job = Job::prepare(&draining.desired(key, vec![draining.server(server, false)]), wait)?;
        let (address, step) = &job.plan.servers[0];
        ensure!(
            draining.wait_connections != Some(true)
                || weight.is_some()
                || step.after.is_none_or(|server| server.weight == 0),
            "wait_connections needs weight: 0 or state: absent, or {address} would go on taking connections"
        );
        Ok(LvsServer { name: name.unwrap_or_else(|| address.to_string()), job })
    }

    fn changes(&self) -> Vec<Change> {
        lvs_job::changes(&self.job.plan)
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

impl LvsServer {
    fn finish(self, tense: Tense, report: &mut Report) -> Result<()> {
        lvs_job::run(self.job, tense, report, |outcome, report| {
            result::write(&self.name, outcome, tense, report)
        })
    }
}
