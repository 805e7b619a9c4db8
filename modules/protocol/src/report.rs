//! What a module has to say. It reaches Ansible on failure too.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use crate::secrets::Secrets;

/// One planned step, for `changed` and `--diff`. Live counters never belong here.
#[derive(Debug, PartialEq)]
pub struct Change {
    /// What changes, such as `www/web1`.
    pub subject: String,
    /// One line; `None` when the subject does not exist.
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Change {
    /// Of a subject that exists before and after.
    pub fn of(subject: impl Display, before: impl Display, after: impl Display) -> Self {
        Change {
            subject: subject.to_string(),
            before: Some(before.to_string()),
            after: Some(after.to_string()),
        }
    }
}

#[derive(Default)]
pub struct Report {
    pub(crate) changed: bool,
    pub(crate) is_secret: bool,
    warnings: Vec<String>,
    /// As JSON. A tree of values would cost many times the memory of a large result, and a `RawValue` a
    /// second pass over it.
    fields: BTreeMap<String, Vec<u8>>,
}

impl Report {
    /// Sets a key of the result, replacing any earlier value.
    pub fn set(&mut self, key: &str, value: impl Serialize) {
        let mut json = BufWriter::new(Vec::new());
        serde_json::to_writer(&mut json, &value).expect("results have only string keys");
        self.fields.insert(key.into(), json.into_inner().expect("a vector takes any bytes"));
    }

    /// Sets a key for each field of a struct that is not `None`.
    pub fn set_each(&mut self, fields: impl Serialize) {
        let fields = serde_json::to_value(fields).expect("results have only string keys");
        for (key, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            self.set(key, value);
        }
    }

    /// Writes the result as one line of JSON.
    pub fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, r#"{{"changed":{}"#, self.changed)?;
        if !self.warnings.is_empty() {
            write!(out, r#","warnings":{}"#, serde_json::to_string(&self.warnings)?)?;
        }
        for (key, json) in &self.fields {
            write!(out, ",{}:", serde_json::to_string(key)?)?;
            out.write_all(json)?;
        }
        out.write_all(b"}\n")
    }

    /// Whether the task has `no_log` or a vaulted source. Then no warning, diff or error may quote the user's data.
    pub fn is_secret(&self) -> bool {
        self.is_secret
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

    pub(crate) fn mask(&mut self, secrets: &Secrets) {
        self.warnings = self.warnings.drain(..).map(|warning| secrets.mask_text(warning)).collect();
        for (key, json) in std::mem::take(&mut self.fields) {
            self.set(&key, secrets.mask(serde_json::from_slice(&json).unwrap_or_default()));
        }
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
