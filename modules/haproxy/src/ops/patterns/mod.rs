//! Maps and ACLs: brings every process and the file to the same entries, in the same order.
//!
//! HAProxy takes the entries first, in a version that no request sees, so one that it refuses never
//! reaches the file. Then the file is written, and then the version is committed. Changes that go entry by
//! entry come before the file too, and are undone if anything fails.

mod copy;
mod decide;
mod file;
mod listing;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail, ensure};

use self::copy::Copy;
pub use self::decide::Wish;
pub use self::file::File;
pub use self::listing::{Kind, Listing};
use crate::ops::loaded::{Obstacle, Place, Processes, Target};
use crate::reply::{self, Entries};
use crate::{Client, Session};

/// A diff that is longer says how much it leaves out.
const MAX_EXAMPLES: usize = 500;

pub struct Desired {
    pub kind: Kind,
    pub target: Target,
    pub wish: Wish,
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
    pub changes_processes: bool,
    pub changes_file: bool,
    /// Whether some process changes entry by entry.
    pub is_gradual: bool,
    /// Keys that only HAProxy had and are saved now, and those that only the file had and are loaded now.
    pub saved: Vec<String>,
    pub loaded: Vec<String>,
    /// The first key that is unlikely to match what was meant.
    pub suspect: Option<String>,
}

/// What one process needs under one of the file's names.
struct Work {
    process: usize,
    name: String,
    live: Entries,
    wanted: Listing,
    at_once: bool,
}

struct Decision {
    work: Vec<Work>,
    file: Option<Vec<u8>>,
    summary: Summary,
}

pub struct Plan {
    desired: Desired,
    processes: Processes,
    pub place: Option<Place>,
    decision: Option<Decision>,
    pub summary: Summary,
}

/// The name and the number of entries of each loaded file.
pub fn inventory(client: &Client, kind: Kind) -> Result<Vec<(String, usize)>> {
    let count = |file: reply::PatternFile| {
        let entries = Copy { client, kind, name: &file.name }.entries(None)?;
        Ok((file.name, entries.lines().count()))
    };
    copy::files(client, kind)?.into_iter().map(count).collect()
}

impl Plan {
    /// Changes nothing.
    pub fn new(session: &Session, mut desired: Desired) -> Result<Self> {
        // HAProxy 3 lists a file without these.
        let name = &mut desired.target.name;
        *name = name.strip_prefix("opt@").or(name.strip_prefix("file@")).unwrap_or(name).into();
        let mut processes = Processes::hold(session)?;
        let (mut decision, place) = processes.despite_reloads(&mut |processes| desired.decide(processes))?;
        let summary = std::mem::take(&mut decision.summary);
        Ok(Plan { desired, processes, place, decision: Some(decision), summary })
    }

    /// `has_changed` is true after an error too, if something may be left changed.
    pub fn apply(&mut self, has_changed: &mut bool) -> Result<()> {
        let Plan { desired, processes, place, decision, .. } = self;
        processes.despite_reloads(&mut |processes| {
            let decision = match decision.take() {
                Some(decision) => decision,
                None => {
                    let again;
                    (again, *place) = desired.decide(processes)?;
                    again
                }
            };
            desired.carry_out(processes, &decision, place.as_ref(), has_changed)
        })
    }
}

impl Desired {
    fn copy<'a>(&self, processes: &'a Processes, process: usize, name: &'a str) -> Copy<'a> {
        Copy { client: &processes.clients()[process], kind: self.kind, name }
    }

    /// The file if it is needed, and each name that HAProxy has loaded it by.
    fn locate(&self, processes: &Processes) -> Result<(Option<Place>, Vec<String>)> {
        let (target, first) = (&self.target, self.copy(processes, 0, &self.target.name));
        let mut names = vec![target.name.clone()];
        if !target.persist && !matches!(self.wish, Wish::AsInFile) {
            return Ok((None, names));
        }
        first.has_prepared()?;
        ensure!(!target.name.starts_with("virt@"), Obstacle::Virtual(target.name.clone()));
        let place = processes.locate(&target.name, target.host_path.as_deref())?;
        let loaded = Vec::from_iter(copy::files(first.client, self.kind)?.into_iter().map(|file| file.name));
        names.extend(processes.aliases(&target.name, &place, &loaded));
        Ok((Some(place), names))
    }

    fn decide(&self, processes: &Processes) -> Result<(Decision, Option<Place>)> {
        let (kind, target, mut summary) = (self.kind, &self.target, Summary::default());
        let (place, names) = self.locate(processes)?;
        let (mut copies, mut lives) = (Vec::new(), Vec::new());
        for process in 0..processes.clients().len() {
            for copy in names.iter().map(|name| self.copy(processes, process, name)) {
                let has_prepared = copy.has_prepared()?;
                lives.push(copy.entries(None)?);
                copies.push((process, copy, has_prepared));
            }
        }
        let bytes = place.as_ref().map(Place::read_existing).transpose()?;
        let file = bytes.as_ref().map(|bytes| File::parse(kind, bytes)).transpose();
        let file = file.with_context(|| format!("cannot use {}", target.name))?;
        let common = file.as_ref().map(|file| self.merged(file, &lives, &mut summary)).transpose()?;

        let mut needs = Vec::new();
        for ((process, copy, has_prepared), live) in copies.iter().zip(&lives) {
            let own;
            let had = Vec::from_iter(live.lines());
            let wanted = match &common {
                Some(common) => common,
                None => {
                    own = self.wish.applied_to(kind, had.clone());
                    &own
                }
            };
            summary.entries = wanted.len();
            summary.suspect = wanted.iter().find(|it| kind.is_suspect(it)).map(|it| kind.key(it).into());
            if had == *wanted {
                needs.push(None);
                continue;
            }
            copy.require_sendable(wanted, processes.room())?;
            if !summary.changes_processes {
                summary.count(kind, &had, wanted);
            }
            let steps = decide::steps(kind, &had, wanted);
            let at_once = processes.info(*process).is_at_least([2, 4])
                && !(self.wish.named().is_some()
                    && steps.beat_a_version(kind, target.persist, *has_prepared));
            // An entry that was read in another encoding would go back as something else.
            self.require_utf8(if at_once { wanted } else { steps.add })?;
            summary.changes_processes = true;
            summary.is_gradual |= !at_once && steps.count() > 1;
            needs.push(Some((*process, copy.name.to_owned(), Listing::of(wanted), at_once)));
        }

        let mut rewritten = None;
        if let (Some(file), Some(wanted), Some(place), true) = (&file, &common, &place, target.persist)
            && (file.has_byte_order_mark || !file.entries.lines().eq(wanted.iter().copied()))
        {
            place.require_replaceable()?;
            if !summary.changes_processes {
                summary.count(kind, &Vec::from_iter(file.entries.lines()), wanted);
            }
            (summary.changes_file, rewritten) = (true, Some(file.render(wanted)));
        }
        let work = lives.into_iter().zip(needs).filter_map(|(live, need)| {
            need.map(|(process, name, wanted, at_once)| Work { process, name, live, wanted, at_once })
        });
        Ok((Decision { work: work.collect(), file: rewritten, summary }, place))
    }

    /// The entries for the file and every process. One that is not named stays, whichever of them has it.
    fn merged<'a>(
        &'a self,
        file: &'a File,
        lives: &'a [Entries],
        summary: &mut Summary,
    ) -> Result<Vec<&'a str>> {
        let (kind, mut lines) = (self.kind, Vec::from_iter(file.entries.lines()));
        let keys = |lines: &[&str]| Vec::from_iter(lines.iter().map(|line| kind.key(line).to_owned()));
        if let Some(named) = self.wish.named() {
            for live in lives {
                let drift = decide::drift(kind, &lines, &Vec::from_iter(live.lines()), named);
                ensure!(drift.unclear.is_empty(), Obstacle::Disagreement(keys(&drift.unclear)));
                summary.saved.extend(keys(&drift.unsaved));
                if summary.loaded.is_empty() {
                    summary.loaded = keys(&drift.unloaded);
                }
                lines.extend(drift.unsaved);
            }
        }
        let lines = self.wish.applied_to(kind, lines);
        self.require_utf8(&lines).map(|()| lines)
    }

    fn require_utf8(&self, lines: &[&str]) -> Result<()> {
        if let Some(line) =
            lines.iter().find(|line| !line.is_ascii() && line.contains(char::REPLACEMENT_CHARACTER))
        {
            bail!("the entry {line:?} of {} is not UTF-8. Save the file as UTF-8", self.target.name);
        }
        Ok(())
    }

    fn carry_out(
        &self,
        processes: &Processes,
        decision: &Decision,
        place: Option<&Place>,
        has_changed: &mut bool,
    ) -> Result<()> {
        let room = processes.room();
        let work = decision
            .work
            .iter()
            .map(|it| (self.copy(processes, it.process, &it.name), it, Vec::from_iter(it.wanted.lines())));
        let (work, mut prepared, mut walked) = (Vec::from_iter(work), Vec::new(), Vec::new());
        let mut stage = || {
            for (copy, work, wanted) in &work {
                if work.at_once {
                    // HAProxy forgets its cached misses only if a commit deletes something, such as this version.
                    if work.live.lines().next().is_none() {
                        copy.prepare(&wanted[..1], room)?;
                    }
                    prepared.push((copy, copy.prepare(wanted, room)?, wanted));
                } else {
                    walked.push((copy, &work.live));
                    copy.walk(&work.live, wanted, room)?;
                    self.verify(copy, wanted)?;
                }
            }
            let file = place.zip(decision.file.as_ref());
            file.map_or(Ok(()), |(place, content)| place.write(content, &place.path))
        };
        if let Err(error) = stage() {
            prepared.iter().for_each(|(copy, version, _)| copy.discard(*version));
            for (copy, live) in walked {
                *has_changed |= self.undo(copy, live, room).is_err();
            }
            return Err(error);
        }
        *has_changed |= !work.is_empty() || decision.file.is_some();
        prepared.iter().try_for_each(|(copy, version, _)| copy.commit(*version))?;
        // The version's entries were read back before the commit.
        prepared.iter().try_for_each(|(copy, version, wanted)| match copy.uses(*version)? {
            true => Ok(()),
            false => self.verify(copy, wanted),
        })
    }

    /// Without a file to agree with, only the named entries count.
    fn verify(&self, copy: &Copy, wanted: &[&str]) -> Result<()> {
        if self.target.persist || self.wish.named().is_none() {
            return copy.verify(None, wanted);
        }
        let live = copy.entries(None)?;
        copy.require_equal(&live, &self.wish.applied_to(self.kind, live.lines().collect()))
    }

    fn undo(&self, copy: &Copy, before: &Entries, room: usize) -> Result<()> {
        let (now, mut wanted) = (copy.entries(None)?, Vec::from_iter(before.lines()));
        if let Some(named) = self.wish.named() {
            // What HAProxy's own rules have added meanwhile stays.
            wanted.extend(decide::drift(self.kind, &wanted, &Vec::from_iter(now.lines()), named).unsaved);
        }
        copy.walk(&now, &wanted, room)?;
        copy.verify(None, &wanted)
    }
}

impl Summary {
    fn count(&mut self, kind: Kind, before: &[&str], after: &[&str]) {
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
