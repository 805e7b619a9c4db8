//! The ways by which a backend sends a client to one particular server. A line that HAProxy may have skipped counts.

use std::collections::BTreeSet;

use super::sections::{Section, Sections};
use super::unknown::Known;
use super::words::known;

const KEYWORDS: [&str; 7] = ["cookie", "persist", "use-server", "stick", "force-persist", "option", "no"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stickiness {
    /// The keyword of a way that no command can close: `cookie`, `persist` or `use-server`.
    pub fixed: Option<String>,
    /// The stick tables that it looks clients up in.
    pub tables: BTreeSet<String>,
    /// The line that sends those clients to a server even in maintenance: `option persist` or `force-persist`.
    pub forced: Option<&'static str>,
}

impl Stickiness {
    pub(super) fn read(sections: &Sections, backend: &Section) -> Known<Self> {
        let (mut it, mut persists) = (Stickiness::default(), false);
        for line in sections.inherited(backend, &KEYWORDS)? {
            match line.words[..] {
                [keyword @ ("cookie" | "persist"), ..] => it.fixed = Some(keyword.into()),
                ["use-server", ..] => _ = it.fixed.get_or_insert("use-server".into()),
                ["stick", "on" | "match", _, "table", table, ..] => {
                    _ = it.tables.insert(known(table)?.into())
                }
                ["stick", "on" | "match", ..] => _ = it.tables.insert(backend.name.clone()),
                ["force-persist", ..] => it.forced = Some("force-persist"),
                ["option", "persist"] => persists = true,
                ["no", "option", "persist"] if line.is_read.is_ok() => persists = false,
                _ => {}
            }
        }
        Ok(Stickiness { forced: it.forced.or(persists.then_some("option persist")), ..it })
    }
}
