//! sluice.lb.haproxy_map: changes a map's entries without a reload.

use std::error::Error;

use anyhow::{Result, bail};
use serde_json::Value;
use sluice_haproxy::ops::patterns::{Kind, Listing};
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
        ..common: Common,
    }
}

pub struct HaproxyMap(Job);

impl Module for HaproxyMap {
    const SPEC: &'static Spec = &SPEC;
    type Options = Options;

    fn plan(options: Options, report: &mut Report) -> Result<Self> {
        let entries = options.entries.map(|given| listing(&given, options.common.state)).transpose()?;
        Job::plan(Kind::Map, entries, options.common, report).map(HaproxyMap)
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

fn listing(given: &Value, state: State) -> Result<Listing> {
    let pairs = match given {
        Value::Object(pairs) => pairs,
        keys if state == State::Absent => return patterns::keys(Kind::Map, keys),
        _ => bail!("option entries must be a dictionary of keys and values"),
    };
    let mut listing = Listing::default();
    for (key, value) in pairs {
        let value = match state {
            State::Present => patterns::text_of(value, &|| format!("the value of {key:?}"))?,
            State::Absent => String::new(),
        };
        listing.add(Kind::Map, key, &value)?;
    }
    Ok(listing)
}
