//! sluice.lb.haproxy_acl: changes an ACL's patterns without a reload.

use std::error::Error;

use anyhow::Result;
use serde_json::Value;
use sluice_haproxy::ops::patterns::Kind;
use sluice_protocol::{Change, Module, Report, Spec, opt, options};

use crate::shared::loaded;
use crate::shared::patterns::{self, Common, Job};

const SPEC: Spec = Spec {
    name: "haproxy_acl",
    summary: "Change the patterns of an HAProxy ACL, live and in its file",
    doc: &[
        "Changes the entries in every running process and in the file, and reads them back. A reload then changes nothing.",
        "The file keeps its comments, order, owner and mode. An entry that HAProxy refuses never reaches it.",
    ],
    version_added: "1.1.0",
    notes: patterns::NOTES,
    makes_changes: true,
    examples: include_str!("examples.yml"),
    returns: patterns::RETURNS,
};

options! {
    pub struct Options {
        /// A list of patterns, or one. New ones come last, in this order.
        ///
        /// In an ACL of addresses, comments after C(;) or C(#) and further columns are dropped, also from a file.
        entries: Option<Value> = opt::raw(),
        ..common: Common,
    }
}

pub struct HaproxyAcl(Job);

impl Module for HaproxyAcl {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        let entries = options.entries.map(|given| patterns::keys(Kind::Acl, &given)).transpose()?;
        Job::plan(Kind::Acl, entries, options.common, false, report).map(HaproxyAcl)
    }

    fn changes(&self) -> Vec<Change> {
        self.0.changes()
    }

    fn predict(self, report: &mut Report) -> Result<()> {
        self.0.predict(report)
    }

    fn apply(self, report: &mut Report) -> Result<()> {
        self.0.apply(report)
    }

    fn explain(error: &(dyn Error + 'static)) -> Option<String> {
        loaded::explain(error)
    }
}
