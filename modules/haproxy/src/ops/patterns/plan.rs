//! Observes the processes and the file, and decides what each must contain.

use anyhow::{Context, Result, bail, ensure};

use super::backends::Backends;
use super::copy::{self, Copy};
use super::decide::{self, Wish};
use super::file::File;
use super::listing::{BYTE_ORDER_MARK, Kind, Listing, is_address, is_network, quoted, without_remark};
use crate::config::Configuration;
use crate::ops::loaded::{Obstacle, Place, Processes, Target};
use crate::reply::Entries;

/// A diff that is longer says how much it leaves out.
const MAX_EXAMPLES: usize = 500;

pub struct Desired {
    pub kind: Kind,
    pub target: Target,
    pub wish: Wish,
    pub allow_empty: bool,
    pub allow_missing_backends: bool,
    /// No message may quote an entry, and a new file is private.
    pub is_secret: bool,
}

/// What a plan does, for its result.
#[derive(Default)]
pub struct Summary {
    pub entries: usize,
    pub added: usize,
    pub updated: usize,
    pub removed: usize,
    /// The first keys that change, with their values before and after.
    pub examples: Vec<(String, Option<String>, Option<String>)>,
    pub is_loaded: bool,
    pub changes_processes: bool,
    pub changes_file: bool,
    /// Whether some process changes entry by entry.
    pub is_gradual: bool,
    /// Whether a process and the file differ in entries that are not named, or in their order.
    pub has_drifted: bool,
    /// The first key that is unlikely to match what was meant.
    pub suspect: Option<String>,
}

/// What one process needs under one of the file's names.
pub(super) struct Work {
    pub process: usize,
    pub name: String,
    pub live: Entries,
    pub wanted: Listing,
    pub at_once: bool,
}

#[derive(Default)]
pub(super) struct Decision {
    /// In place of the given one, for a list of addresses with remarks.
    pub wish: Option<Wish>,
    pub work: Vec<Work>,
    pub place: Option<Place>,
    pub file: Option<Vec<u8>>,
    pub summary: Summary,
}

impl Desired {
    pub(super) fn copy<'a>(&self, processes: &'a Processes, process: usize, name: &'a str) -> Copy<'a> {
        Copy { client: &processes.clients()[process], kind: self.kind, name, is_secret: self.is_secret }
    }

    fn name(&self) -> &str {
        Configuration::pattern_file(&self.target.name)
    }

    /// The file if it is needed, and each name that HAProxy has loaded it by.
    fn locate(&self, processes: &Processes) -> Result<(Option<Place>, Vec<String>)> {
        let (target, name) = (&self.target, self.name());
        if !target.persist && !matches!(self.wish, Wish::AsInFile) {
            return Ok((None, vec![name.into()]));
        }
        let (mut names, mut loaded) = (Vec::new(), Vec::new());
        if let Some(client) = processes.clients().first() {
            let found = self.copy(processes, 0, name).has_prepared();
            let other_kind = if self.kind == Kind::Map { Kind::Acl } else { Kind::Map };
            let found =
                match found.is_err() && copy::files(client, other_kind)?.iter().any(|it| it.name == name) {
                    true => found.map(Some),
                    false => target.unless_files_suffice(found, || match self.kind {
                        Kind::Map => processes.configuration().names_map(name),
                        Kind::Acl => processes.configuration().names_acl(name),
                    }),
                };
            names.extend(found?.map(|_| name.to_owned()));
            loaded = copy::files(client, self.kind)?;
        }
        ensure!(!name.starts_with("virt@"), Obstacle::Virtual(name.into()));
        let place = processes.locate(name, target.host_path.as_deref())?;
        let others = loaded.into_iter().map(|file| file.name);
        names.extend(others.filter(|other| other != name && processes.leads_to(other, &place)));
        Ok((Some(place), names))
    }

    pub(super) fn decide(&self, processes: &Processes) -> Result<Decision> {
        let (kind, name, (place, names)) = (self.kind, self.name(), self.locate(processes)?);
        let mut decision = Decision::default();
        decision.summary.is_loaded = !names.is_empty();
        let bytes = place.as_ref().map(Place::read).transpose()?.flatten();
        if let (Some(place), None) = (&place, &bytes) {
            // If HAProxy has loaded the file and it is not at this path, the path is wrong. Do not create it.
            let may_be_new = names.is_empty() || self.target.name.starts_with("opt@");
            ensure!(may_be_new && !matches!(self.wish, Wish::AsInFile), Obstacle::NoFile(place.path.clone()));
        }
        let file = File::parse(kind, bytes.as_deref().unwrap_or_default());
        let file = file.with_context(|| format!("cannot use {name}"))?;
        let in_file = Vec::from_iter(file.entries.lines());
        let awaits_addresses = names.is_empty() && self.will_match_addresses(processes, &in_file);
        let has_remarks = awaits_addresses || self.has_remarks(processes, &names, &in_file)?;
        let bare = has_remarks.then(|| self.wish.without_remarks());
        let wish = bare.as_ref().unwrap_or(&self.wish);
        let readable =
            in_file.iter().filter_map(|line| if bare.is_some() { without_remark(line) } else { Some(line) });
        let saved = wish.applied_to(kind, readable.collect());
        if awaits_addresses {
            self.require_addresses(&saved, &in_file)?;
        }

        for process in 0..processes.clients().len() {
            for copy in names.iter().map(|name| self.copy(processes, process, name)) {
                let (has_prepared, live) = (copy.has_prepared()?, copy.entries(None)?);
                let (had, summary) = (Vec::from_iter(live.lines()), &mut decision.summary);
                let wanted = match wish.named() {
                    Some(_) if file.has_byte_order_mark => {
                        wish.applied_to(kind, without_byte_order_mark(&had))
                    }
                    Some(_) => wish.applied_to(kind, had.clone()),
                    None => saved.clone(),
                };
                summary.describe(kind, &wanted);
                summary.has_drifted |= self.target.persist && wanted != saved;
                if had == wanted {
                    continue;
                }
                self.require_harmless(processes, Some(&copy), &had, &wanted)?;
                copy.require_sendable(&wanted, processes.room())?;
                summary.count(kind, &had, &wanted);
                let steps = decide::steps(kind, &had, &wanted);
                let is_as_in_file = self.target.persist && wanted == saved;
                let at_once = processes.info(process).is_at_least([2, 4])
                    && !(wish.named().is_some() && steps.beat_a_version(kind, is_as_in_file, has_prepared));
                self.require_utf8(if at_once { &wanted } else { steps.add })?;
                summary.changes_processes = true;
                summary.is_gradual |= !at_once && steps.count() > 1;
                let wanted = Listing::of(&wanted);
                decision.work.push(Work { process, name: copy.name.into(), live, wanted, at_once });
            }
        }

        if names.is_empty() {
            decision.summary.describe(kind, &saved);
        }
        if let Some(place) = place.as_ref().filter(|_| self.target.persist)
            && (bytes.is_none() || file.has_byte_order_mark || in_file != saved)
        {
            place.require_replaceable()?;
            self.require_harmless(processes, None, &in_file, &saved)?;
            decision.summary.count(kind, &in_file, &saved);
            (decision.summary.changes_file, decision.file) = (true, Some(file.render(&saved)));
        }
        Ok(Decision { wish: bare, place, ..decision })
    }

    /// For a file that HAProxy has not loaded. Where the configuration does not tell, most entries decide.
    fn will_match_addresses(&self, processes: &Processes, in_file: &[&str]) -> bool {
        let lines = || self.wish.given().chain(in_file.iter().copied());
        let by_entries = || match lines().filter_map(without_remark).count() {
            0 => lines().any(|line| line.starts_with("; ") || line.starts_with('#')),
            all => 2 * lines().filter_map(without_remark).filter(|it| is_address(it)).count() > all,
        };
        self.kind == Kind::Acl
            && processes.configuration().acl_matches_addresses(self.name()).unwrap_or_else(by_entries)
    }

    /// A host name that the file has already may stay, since HAProxy resolves it when it starts.
    fn require_addresses(&self, entries: &[&str], in_file: &[&str]) -> Result<()> {
        let is_host = |it: &str| it.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
        let is_wrong = |it: &&str| !(is_network(it) || is_host(it) && in_file.contains(it));
        let Some(place) = entries.iter().position(is_wrong) else { return Ok(()) };
        let mut lines = self.wish.given().chain(in_file.iter().copied());
        let line = lines.find(|line| without_remark(line) == Some(entries[place])).unwrap_or(entries[place]);
        bail!(
            "{} is a list of addresses, and HAProxy would fail to load its entry {}, the line {}. Correct or remove \
             that line. If the list is text, give its ACL a match method such as `-m str` in the configuration first",
            self.name(),
            place + 1,
            quoted(line, self.is_secret)
        )
    }

    /// Whether this is a loaded ACL of addresses, of which some line says more than HAProxy can read.
    fn has_remarks(&self, processes: &Processes, names: &[String], in_file: &[&str]) -> Result<bool> {
        let lines = || self.wish.given().chain(in_file.iter().copied());
        if self.kind == Kind::Map
            || names.is_empty()
            || lines().all(|line| without_remark(line) == Some(line))
        {
            return Ok(false);
        }
        names.iter().try_fold(true, |all, name| Ok(all && self.copy(processes, 0, name).matches_addresses()?))
    }

    /// For the change of a process's copy, or else of the file.
    fn require_harmless(
        &self,
        processes: &Processes,
        copy: Option<&Copy>,
        had: &[&str],
        wanted: &[&str],
    ) -> Result<()> {
        let is_wiped = self.wish.named().is_none() && wanted.is_empty() && !had.is_empty();
        ensure!(self.allow_empty || !is_wiped, Obstacle::Emptied(self.name().into()));
        if self.kind == Kind::Acl || self.allow_missing_backends {
            return Ok(());
        }
        let (name, client) = copy.map_or((self.name(), None), |copy| (copy.name, Some(copy.client)));
        Backends { processes, is_secret: self.is_secret }.require(name, had, wanted, client)
    }

    /// An entry that was read in another encoding would go back as something else.
    fn require_utf8(&self, lines: &[&str]) -> Result<()> {
        let Some(line) = lines.iter().find(|it| !it.is_ascii() && it.contains(char::REPLACEMENT_CHARACTER))
        else {
            return Ok(());
        };
        bail!(
            "the entry {} of {} is not UTF-8. Save the file as UTF-8",
            quoted(line, self.is_secret),
            self.name()
        )
    }
}

/// HAProxy has taken the mark for the start of a key, even before a comment. The file is saved without it.
fn without_byte_order_mark<'a>(live: &[&'a str]) -> Vec<&'a str> {
    let mended = |line: &&'a str| match line.strip_prefix(BYTE_ORDER_MARK) {
        Some(rest) => Some(rest).filter(|rest| !rest.trim().is_empty() && !rest.starts_with('#')),
        None => Some(*line),
    };
    live.iter().filter_map(mended).collect()
}

impl Summary {
    fn describe(&mut self, kind: Kind, entries: &[&str]) {
        self.entries = entries.len();
        self.suspect = entries.iter().find(|it| kind.is_suspect(it)).map(|it| kind.key(it).into());
    }

    /// The first process that changes stands for all, and the file counts only if none does.
    fn count(&mut self, kind: Kind, before: &[&str], after: &[&str]) {
        if self.changes_processes {
            return;
        }
        decide::differences(kind, before, after, &mut |(key, before, after)| {
            match (before, after) {
                (None, _) => self.added += 1,
                (_, None) => self.removed += 1,
                _ => self.updated += 1,
            }
            if self.examples.len() < MAX_EXAMPLES {
                self.examples.push((key.into(), before.map(Into::into), after.map(Into::into)));
            }
        });
    }
}
