//! All of haproxy_map and haproxy_acl but the form of their entries.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use sluice_haproxy::ops::patterns::{Desired, Kind, Listing, Plan, Wish, quoted};
use sluice_protocol::Shape::{Bool, Int, Str};
use sluice_protocol::{Change, Report, Returned, opt, options};
use sluice_sys::text::listed;

use super::loaded::{self, LOADED, Loaded, STATES, Source, State};

#[rustfmt::skip]
pub const RETURNS: &[Returned] = &[
    Returned::new("added", Int, "How many entries were added."),
    Returned::new("updated", Int, "How many got another value."),
    Returned::new("removed", Int, "How many were removed."),
    Returned::new("total", Int, "How many there are now."),
    Returned::new("atomic", Bool, "Whether each process changed all at once, or not at all."),
    Returned::new("file", Str, "The file on this host. Null if none was used."),
    LOADED,
];

pub const NOTES: &[&str] = &[
    "Without O(entries), O(content) and O(src), HAProxy gets what its file contains, as by a reload.",
    "Without O(exclusive), only the given entries change, even where HAProxy and the file differ in others.",
    "With C(no_log) or a vaulted O(src), no entry shows in a diff, a warning or an error.",
    "Check mode does not see that HAProxy would refuse an entry.",
    "A file that the task creates belongs to its user. With C(no_log) or a vaulted O(src), only that user can \
     read it. HAProxy checks its entries only when it loads it.",
    "Keys compare as text, so V(10.0.0.1/32) is not V(10.0.0.1). In YAML, put V(on), V(no) and V(1.10) in quotes. \
     If O(src) has a key twice, the first counts. It may have CRLF, tabs, comment lines and a byte order mark.",
    "An ACL of addresses takes published block lists, and drops what follows each address. In any other file, a \
     C(#) after an entry is part of it, as in HAProxy. So are an indented comment on disk, a blank at a pattern's \
     end and invisible characters, and the task warns of those.",
    "It refuses what a file cannot store: a line break, a leading C(#) or blank, a blank in a map's key, and \
     blanks around a value. A running HAProxy resolves no host name in a list of addresses, so O(exclusive) \
     cannot keep one.",
    "Where a change is not atomic, new entries come first, then new values, then deletions. On HAProxy 2.2 each \
     deletion in a large map takes milliseconds.",
    "Set O(persist=false) if there is no file, as for C(virt@), or if HAProxy's rules add entries by C(set-map) \
     or C(add-acl).",
    "A map's backends are checked only if the task can read the configuration, and no converter but C(lower) \
     changes the value.",
    "A file may have 64 MiB, and O(entries) or a O(src) on the controller about 6 MiB. An entry must be UTF-8, \
     and may have 14,900 bytes, or less under a smaller C(tune.bufsize). A diff shows 500 entries.",
    "Old workers keep what they had. Without a master socket, the task misses a reload that another program \
     starts just as it ends.",
    "Until HAProxy has loaded an ACL, it counts as a list of addresses if the configuration shows that, as by C(src) \
     or C(-m ip). Where that names no match method, it also does if most entries are addresses. Any other entry is \
     then refused, except a host name that the file already has.",
];

options! {
    pub struct Common {
        /// The entries as the text of a file, in HAProxy's format. Its comments are not copied.
        content: Option<String> = opt::string(),
        /// Whether those entries exist. Keys compare as text.
        state: State = opt::string().default("present").choices(STATES),
        /// Have only those entries, and in that order. From HAProxy 2.4 on, no request sees a state in between.
        exclusive: bool = opt::flag(),
        /// Let O(exclusive), or loading the file, remove all entries.
        allow_empty: bool = opt::flag().added("2.0.0"),
        ..source: Source,
        ..loaded: Loaded,
    }
}

/// YAML makes booleans of `on` and `no`, and `1.1` of `1.10`.
pub fn text_of(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        Value::Array(_) | Value::Object(_) | Value::Null => bail!("it must be text"),
        _ => bail!(
            "YAML has read it as a boolean or a fraction, which may not be what was typed. Put it in quotes"
        ),
    }
}

/// One key or pattern, or a list of them.
pub fn keys(kind: Kind, given: &Value) -> Result<Listing> {
    let mut listing = Listing::default();
    for (number, item) in (1..).zip(given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice)) {
        let added = text_of(item).and_then(|key| listing.add(kind, &key, ""));
        added.with_context(|| format!("option entries, item {number}"))?;
    }
    Ok(listing)
}

pub struct Job {
    plan: Plan,
    name: String,
    kind: Kind,
    is_secret: bool,
}

impl Job {
    pub fn plan(
        kind: Kind,
        entries: Option<Listing>,
        options: Common,
        allow_missing_backends: bool,
        report: &mut Report,
    ) -> Result<Self> {
        let (is_secret, allow_empty) = (report.is_secret(), options.allow_empty);
        let text = options.source.or_content(options.content)?;
        ensure!(entries.is_none() || text.is_none(), "give only one of entries, content and src");
        let parsed = text.map(|text| Listing::parse(kind, &text).context("cannot use the given file"));
        let mut listing = entries.or(parsed.transpose()?);
        let overruled = listing.as_mut().map(|listing| listing.drop_duplicates(kind)).unwrap_or_default();
        let wish = match (listing, options.state, options.exclusive) {
            (_, State::Absent, true) => bail!("exclusive cannot go with state: absent"),
            (Some(listing), State::Absent, _) => Wish::Absent(listing),
            (Some(listing), _, true) => Wish::Exactly(listing),
            (Some(listing), _, false) => Wish::Present(listing),
            (None, State::Present, false) => Wish::AsInFile,
            (None, ..) => bail!("exclusive and state: absent need entries, content or src"),
        };
        if !overruled.is_empty() && options.state == State::Present {
            let keys = listed(overruled, |key| quoted(&key, is_secret));
            report.warn(format!("{keys} is given with several values. The first counts, as in HAProxy"));
        }
        let is_whole = matches!(wish, Wish::Exactly(_) | Wish::AsInFile);
        let (session, target) = options.loaded.open()?;
        let name = target.name.clone();
        let desired = Desired { kind, target, wish, allow_empty, allow_missing_backends, is_secret };
        let plan = Plan::new(session.as_ref(), desired)?;
        let summary = &plan.summary;
        loaded::report_loaded(&name, summary.is_loaded, report);
        if is_whole && summary.is_gradual {
            report.warn(format!(
                "HAProxy before 2.4 cannot replace {name} at once. New entries come first, then new values, and \
                 then the old entries go, so a request may see some of both"
            ));
        }
        if summary.has_drifted {
            report.warn(format!(
                "the running HAProxy and {name} differ in entries that this task does not name, and a reload will \
                 take the file's. To load it now, run the task without entries"
            ));
        }
        if let Some(key) = summary.suspect.as_ref().map(|key| quoted(key, is_secret)) {
            report.warn(format!(
                "{name} has the entry {key}. HAProxy takes an indented comment, a blank at a pattern's end and \
                 invisible characters as text to match"
            ));
        }
        Ok(Job { plan, name, kind, is_secret })
    }

    pub fn changes(&self) -> Vec<Change> {
        let summary = &self.plan.summary;
        let change = |(key, before, after): &(String, Option<String>, Option<String>)| {
            let shown = |value: &String| if self.kind == Kind::Map { value.clone() } else { "listed".into() };
            Change {
                subject: key.clone(),
                before: before.as_ref().map(shown),
                after: after.as_ref().map(shown),
            }
        };
        let mut changes = Vec::from_iter(summary.examples.iter().filter(|_| !self.is_secret).map(change));
        let more = summary.added + summary.updated + summary.removed - changes.len();
        let what = match (summary.changes_processes, summary.changes_file) {
            (false, false) => return changes,
            _ if more > 0 && self.is_secret => format!("{more} hidden entries change"),
            _ if more > 0 => format!("{more} more entries change"),
            (false, true) => "only the file changes".into(),
            _ if changes.is_empty() => "the order or the duplicates change".into(),
            _ => return changes,
        };
        changes.push(Change { subject: self.name.clone(), before: None, after: Some(what) });
        changes
    }

    pub fn predict(self, report: &mut Report) -> Result<()> {
        let summary = &self.plan.summary;
        let counts = [summary.added, summary.updated, summary.removed, summary.entries];
        ["added", "updated", "removed", "total"]
            .into_iter()
            .zip(counts)
            .for_each(|(key, count)| report.set(key, count));
        report.set("atomic", !summary.is_gradual);
        report.set("file", self.plan.file.as_ref().map(|path| path.display().to_string()));
        Ok(())
    }

    pub fn apply(mut self, report: &mut Report) -> Result<()> {
        let mut has_changed = false;
        let applied = self.plan.apply(&mut has_changed);
        if has_changed {
            report.mark_changed();
        }
        applied.and_then(|()| self.predict(report))
    }
}
