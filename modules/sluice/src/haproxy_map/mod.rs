//! sluice.lb.haproxy_map: changes a map's entries without a reload.

use std::error::Error;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use sluice_haproxy::ops::patterns::{Kind, Listing, quoted};
use sluice_protocol::{Change, Module, Report, Spec, opt, options};

use crate::shared::loaded::{self, State};
use crate::shared::patterns::{self, Common, Job};

const SPEC: Spec = Spec {
    name: "haproxy_map",
    summary: "Change an HAProxy map, live and in its file",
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
        /// A dictionary of keys and their values. New keys come last, in this order. With O(state=absent) values
        /// do not count, and a list of keys will do.
        entries: Option<Value> = opt::raw(),
        /// Accept a value that names no backend, in a map that C(use_backend) reads.
        allow_missing_backends: bool = opt::flag().added("2.0.0"),
        ..common: Common,
    }
}

pub struct HaproxyMap(Job);

impl Module for HaproxyMap {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        let entries = options
            .entries
            .map(|given| listing(&given, options.common.state, report.is_secret()))
            .transpose()?;
        Job::plan(Kind::Map, entries, options.common, options.allow_missing_backends, report).map(HaproxyMap)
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

fn listing(given: &Value, state: State, is_secret: bool) -> Result<Listing> {
    let pairs = match given {
        Value::Object(pairs) => pairs,
        keys if state == State::Absent => return patterns::keys(Kind::Map, keys),
        _ => bail!("option entries must be a dictionary of keys and values"),
    };
    let mut listing = Listing::default();
    for (key, value) in pairs {
        let value = if state == State::Present { patterns::text_of(value) } else { Ok(String::new()) };
        let added = value.and_then(|value| listing.add(Kind::Map, key, &value));
        added.with_context(|| format!("option entries, at the key {}", quoted(key, is_secret)))?;
    }
    Ok(listing)
}
