//! sluice.lb.keepalived_info: reads keepalived's VRRP instances and real servers.

mod result;

use anyhow::{Result, bail, ensure};
use sluice_ipvs::keepalived::Keepalived;
use sluice_keepalived::process::{Child, Job};
use sluice_protocol::{Module, Report, Spec, opt, options};
use sluice_vrrp::Router;

const SPEC: Spec = Spec {
    name: "keepalived_info",
    summary: "Read keepalived's VRRP instances, and its real servers' checks and holds",
    doc: &["Asks every keepalived of the host's network namespace for its state. It fails if none runs."],
    version_added: "1.1.0",
    notes: &[
        "Needs root. keepalived answers SIGUSR1 with a file in its temporary folder, and a line in its log.",
        "keepalived 2.2.7 crashes if it is asked while a sync group tracks a file whose folder was missing at its \
         start. The module sees that, and fails without asking.",
    ],
    makes_changes: false,
    examples: include_str!("examples.yml"),
    returns: result::RETURNS,
};

options! {
    pub struct Options {
        /// Wait until each backup has received an advert, which RV(instances[].hears_adverts) needs. That
        /// takes one advert interval, or four for a backup that receives none.
        listen: bool = opt::boolean().default("true"),
    }
}

pub struct KeepalivedInfo;

impl Module for KeepalivedInfo {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        let router = if options.listen { Router::settled() } else { Router::observe() }?;
        let keepalived = Keepalived::observe()?;
        if let Some(cause) = &keepalived.unread {
            bail!("cannot ask keepalived: {cause}");
        }
        let runs = !router.instances.is_empty() || !Child::find_all(Job::Checker)?.is_empty();
        ensure!(runs, "keepalived is not running here, or has neither a VRRP instance nor a virtual server");
        result::write(&router, &keepalived, report)?;
        Ok(KeepalivedInfo)
    }
}
