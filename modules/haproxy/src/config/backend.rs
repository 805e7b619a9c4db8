//! The servers that one backend declares.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::address::Target;
use super::sections::{Directive, Section, Sections};
use super::server_line::ServerLine;
use super::unknown::{Known, Unknown};
use super::words::known;

const KEYWORDS: [&str; 3] = ["default-server", "server", "server-template"];
const MAX_SLOTS: u32 = 100_000;

#[derive(Debug)]
pub struct Backend {
    servers: HashMap<String, ServerLine>,
    templates: Vec<Template>,
    /// An error if it may have servers of other names too.
    pub is_whole: Known<()>,
}

#[derive(Debug)]
struct Template {
    prefix: String,
    slots: RangeInclusive<u32>,
    line: ServerLine,
}

impl Backend {
    /// A disabled backend has no servers.
    pub fn read(sections: &Sections, section: &Section) -> Known<Self> {
        let mut backend = Backend { servers: HashMap::new(), templates: Vec::new(), is_whole: Ok(()) };
        let is_enabled = sections.is_enabled(section);
        if is_enabled == Ok(false) {
            return Ok(backend);
        }
        let exists = is_enabled.and(sections.is_taken(section.branch));
        let mut defaults = ServerLine::new();
        for Directive { words, is_read, .. } in sections.inherited(section, &KEYWORDS)? {
            // If the server runs at all, HAProxy has read its line. So an undecided `.if` makes only its address
            // unknown, and not its options.
            let server = |address: &str, options: &[&str]| {
                let target = exists.clone().and(is_read.clone()).and(known(address)).and_then(Target::parse);
                let mut line = ServerLine { target, ..defaults.clone() };
                line.apply(options, &Ok(()));
                line
            };
            let added = match words[..] {
                ["server", name, address, ref options @ ..] => backend.add(name, server(address, options)),
                ["server-template", prefix, slots, address, ref options @ ..] => backend.add_template(
                    prefix,
                    slots,
                    ServerLine { is_slot: true, ..server(address, options) },
                ),
                ["default-server", ref options @ ..] => {
                    defaults.apply(options, &is_read);
                    Ok(())
                }
                _ => words.iter().try_for_each(|word| known(word).map(drop)),
            };
            backend.is_whole = backend.is_whole.and(added);
        }
        Ok(backend)
    }

    fn add(&mut self, name: &str, line: ServerLine) -> Known<()> {
        let name = known(name)?;
        match self.servers.get_mut(name) {
            // The server is declared in two branches of an `.if`.
            Some(first) => line.target.err().iter().for_each(|why| first.forget(why)),
            None => _ = self.servers.insert(name.into(), line),
        }
        Ok(())
    }

    fn add_template(&mut self, prefix: &str, slots: &str, line: ServerLine) -> Known<()> {
        let (first, last) = known(slots)?.split_once('-').unwrap_or(("1", slots));
        let number = |text: &str| {
            text.parse().ok().filter(|slot| *slot <= MAX_SLOTS).ok_or_else(|| Unknown::Value(slots.into()))
        };
        let (prefix, slots) = (known(prefix)?.to_owned(), number(first)?..=number(last)?);
        if let Err(why) = &line.target {
            self.templates.iter_mut().filter(|it| it.prefix == prefix).for_each(|it| it.line.forget(why));
        }
        self.templates.push(Template { prefix, slots, line });
        Ok(())
    }

    pub fn server(&self, name: &str) -> Known<Option<&ServerLine>> {
        let has_it = |template: &&Template| {
            let digits = name.strip_prefix(&template.prefix).unwrap_or_default();
            digits.parse().is_ok_and(|slot: u32| template.slots.contains(&slot) && slot.to_string() == digits)
        };
        match self.servers.get(name).or_else(|| Some(&self.templates.iter().find(has_it)?.line)) {
            None => self.is_whole.clone().map(|()| None),
            found => Ok(found),
        }
    }

    pub fn servers(&self) -> impl Iterator<Item = (String, &ServerLine)> {
        let slots = self.templates.iter().flat_map(|Template { prefix, slots, line }| {
            slots.clone().map(move |slot| (format!("{prefix}{slot}"), line))
        });
        self.servers.iter().map(|(name, line)| (name.clone(), line)).chain(slots)
    }
}
