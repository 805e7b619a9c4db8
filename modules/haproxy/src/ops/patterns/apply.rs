//! Carries out a decision, and decides again if a reload comes in between.

use std::path::PathBuf;

use anyhow::Result;

use super::copy::{self, Copy};
use super::decide::Wish;
use super::listing::Kind;
use super::plan::{Decision, Desired, Summary};
use crate::ops::loaded::{Model, Processes};
use crate::reply::{self, Entries};
use crate::{Client, Session};

pub struct Plan {
    desired: Desired,
    processes: Processes,
    decision: Option<Decision>,
    pub file: Option<PathBuf>,
    pub summary: Summary,
}

/// The name and the number of entries of each loaded file.
pub fn inventory(client: &Client, kind: Kind) -> Result<Vec<(String, usize)>> {
    let count = |file: reply::PatternFile| {
        let entries = Copy { client, kind, name: &file.name, is_secret: false }.entries(None)?;
        Ok((file.name, entries.lines().count()))
    };
    copy::files(client, kind)?.into_iter().map(count).collect()
}

impl Plan {
    /// Changes nothing. Without a session there is only the file.
    pub fn new(session: Option<&Session>, desired: Desired) -> Result<Self> {
        let mut processes = Processes::lock(session)?;
        let mut decision = processes.despite_reloads(&mut |processes| desired.decide(processes))?;
        let summary = std::mem::take(&mut decision.summary);
        let file = decision.place.as_ref().map(|place| place.path.clone());
        Ok(Plan { desired, processes, decision: Some(decision), file, summary })
    }

    /// `has_changed` is true after an error too, if something may be left changed.
    pub fn apply(&mut self, has_changed: &mut bool) -> Result<()> {
        let Plan { desired, processes, decision, .. } = self;
        processes.despite_reloads(&mut |processes| {
            let decision = decision.take().map_or_else(|| desired.decide(processes), Ok)?;
            carry_out(desired, processes, &decision, has_changed)
        })
    }
}

fn carry_out(
    desired: &Desired,
    processes: &Processes,
    decision: &Decision,
    has_changed: &mut bool,
) -> Result<()> {
    let wish = decision.wish.as_ref().unwrap_or(&desired.wish);
    let model = if desired.is_secret { Model::Private } else { Model::Kept };
    let room = processes.room();
    let work = decision
        .work
        .iter()
        .map(|it| (desired.copy(processes, it.process, &it.name), it, Vec::from_iter(it.wanted.lines())));
    let (work, mut prepared, mut walked) = (Vec::from_iter(work), Vec::new(), Vec::new());
    let mut stage = || {
        for (copy, work, wanted) in &work {
            if work.at_once {
                // HAProxy drops its cached lookup misses only if a commit deletes something. With no live entries, this
                // throwaway version gives it something to delete.
                if work.live.lines().next().is_none() {
                    copy.prepare(&wanted[..1], room)?;
                }
                prepared.push((copy, copy.prepare(wanted, room)?, wanted));
            } else {
                walked.push((copy, &work.live));
                copy.walk(&work.live, wanted, room)?;
                verify(wish, copy, wanted)?;
            }
        }
        let file = decision.place.as_ref().zip(decision.file.as_ref());
        file.map_or(Ok(()), |(place, content)| place.write(content, &model))
    };
    if let Err(error) = stage() {
        prepared.iter().for_each(|(copy, version, _)| copy.discard(*version));
        for (copy, live) in walked {
            *has_changed |= undo(wish, copy, live, room).is_err();
        }
        return Err(error);
    }
    *has_changed |= !work.is_empty() || decision.file.is_some();
    prepared.iter().try_for_each(|(copy, version, _)| copy.commit(*version))?;
    // The version's entries were read back before the commit.
    prepared.iter().try_for_each(|(copy, version, wanted)| match copy.uses(*version)? {
        true => Ok(()),
        false => verify(wish, copy, wanted),
    })
}

/// Where entries are named only those count, since HAProxy's own rules may be changing others.
fn verify(wish: &Wish, copy: &Copy, wanted: &[&str]) -> Result<()> {
    if wish.named().is_none() {
        return copy.verify(None, wanted);
    }
    let live = copy.entries(None)?;
    copy.require_equal(&live, &wish.applied_to(copy.kind, live.lines().collect()))
}

fn undo(wish: &Wish, copy: &Copy, before: &Entries, room: usize) -> Result<()> {
    let now = copy.entries(None)?;
    let wanted = wish.undone(copy.kind, before.lines().collect(), &Vec::from_iter(now.lines()));
    copy.walk(&now, &wanted, room)?;
    copy.verify(None, &wanted)
}
