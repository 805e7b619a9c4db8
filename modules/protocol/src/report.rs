//! What a module has to say. It reaches Ansible on failure too.

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use std::collections::BTreeMap;

/// One planned step, for `changed` and `--diff`. Live counters never belong here.
#[derive(Debug, PartialEq)]
pub struct Change {
    /// What changes, such as `www/web1`.
    pub subject: String,
    /// One line; `None` when the subject does not exist.
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub(crate) changed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    // Kept as text: a tree of values would cost many times the memory of a large result.
    #[serde(flatten)]
    fields: BTreeMap<&'static str, Box<RawValue>>,
}

impl Report {
    /// Sets a key of the result, replacing any earlier value.
    pub fn set(&mut self, key: &'static str, value: impl Serialize) {
        self.fields.insert(key, to_raw_value(&value).expect("results have only string keys"));
    }

    /// Adds a warning, once. Warnings print even under `no_log`.
    pub fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Call as soon as something has, or may have, changed, so that a later failure still says so.
    pub fn mark_changed(&mut self) {
        self.changed = true;
    }

    /// Takes over `changed` and the warnings of a module that ran inside this one.
    pub fn absorb(&mut self, inner: Report) {
        self.changed |= inner.changed;
        inner.warnings.into_iter().for_each(|warning| self.warn(warning));
    }

    pub(crate) fn set_diff(&mut self, changes: &[Change]) {
        let side = |state: fn(&Change) -> &Option<String>| -> String {
            changes.iter().filter_map(|c| Some(format!("{}: {}\n", c.subject, state(c).as_ref()?))).collect()
        };
        self.set("diff", BTreeMap::from([("before", side(|c| &c.before)), ("after", side(|c| &c.after))]));
    }

    pub(crate) fn fail(&mut self, message: String) {
        self.set("failed", true);
        self.set("msg", message);
    }
}
