//! Gives a new process what the old one had, also after a task was killed half-way.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use sluice_sys::text::listed;
use sluice_sys::wait::Deadline;

use super::carry::{self, Carried};
use super::plan::snapshots;
use super::renumbering::Renumbering;
use super::saved::{Dumps, Saved};
use super::{Notice, Outcome, Plan, tables};
use crate::added;
use crate::config::Configuration;
use crate::deleted;
use crate::notes::Kind;
use crate::runtime::PATIENCE;
use crate::{Client, Server, ServerId, Snapshot, patiently};

/// HAProxy 3 changes an address a moment after it has said so.
const READ_BACK: Duration = Duration::from_secs(2);

impl Plan {
    /// Gives the new processes all that they still lack, and reads it back. With `addresses`, servers get the
    /// addresses of that configuration.
    pub(super) fn restore(
        &self,
        new: &[Client],
        saved: &Saved,
        before: &[Vec<Server>],
        addresses: Option<&Configuration>,
        outcome: &mut Outcome,
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        let old = saved.processes.iter().zip(before).cycle();
        for (place, (client, (dumps, was))) in new.iter().zip(old).enumerate() {
            let take = || snapshots(std::slice::from_ref(client), &saved.pids()).map(|mut it| it.remove(0));
            let (mut now, survivors) = (take()?, self.survivors(saved, was));
            let surviving = Vec::from_iter(survivors.ids().cloned());
            let mut readded = Ok(());
            if !surviving.is_empty() {
                readded = survivors.add(client, &now, |new| {
                    let mut notes = added::read_notes(&self.notes, &now.info)?;
                    notes.retain(|note| new.iter().all(|it| it.id != note.id));
                    added::write_notes(&self.notes, &now.info, [notes, new].concat())
                });
                now = take()?;
            }
            let mut carried = Carried::new(was, &now.servers, addresses);
            let kept_out = carried.keep_out(&saved.deleted);
            patiently(PATIENCE, || client.change(&carried.commands(), |_| {}))?;
            if place == 0 {
                carried.describe(outcome, notices);
                notices.extend(carry::kept_out(kept_out.iter()));
                outcome
                    .kept
                    .extend(surviving.into_iter().filter(|id| !outcome.turnover.removed.contains(id)));
            }
            let servers =
                Renumbering { before: was, after: &now.servers, configuration: self.configuration() };
            let is_carried = read_back(client, &carried);
            let filled = self.fill_tables(client, place, saved.time, dumps, &servers);
            let skipped = is_carried.and(filled.context("HAProxy has reloaded"))?;
            notices.extend((skipped > 0).then_some(Notice::UnwritableKeys(skipped)));
            deleted::note(&self.notes, &now.info, kept_out).context("HAProxy has reloaded")?;
            readded.context("HAProxy has reloaded, and lacks servers that were added at run time")?;
        }
        Ok(())
    }

    /// Fills the new process's stick tables. Returns how many entries were left out.
    fn fill_tables(
        &self,
        client: &Client,
        place: usize,
        read: SystemTime,
        dumps: &Dumps,
        servers: &Renumbering,
    ) -> Result<usize> {
        if dumps.tables.is_empty() && dumps.doubtful_tables.is_empty() {
            return Ok(0);
        }
        let client = self.direct(client, place).unwrap_or(client);
        let mut expiries: HashMap<usize, _> = self.notes.read(Kind::Expiry)?.unwrap_or_default();
        let mut fill =
            |dump: &String| tables::fill(client, dump, read, servers, expiries.entry(place).or_default());
        // One table's failure must not cost the others their entries.
        let mut filled = Vec::from_iter(dumps.tables.iter().map(&mut fill));
        for dump in &dumps.doubtful_tables {
            filled.push(
                tables::was_handed_on(client, dump, read).and_then(|it| if it { Ok(0) } else { fill(dump) }),
            );
        }
        self.notes
            .write(Kind::Expiry, &expiries)
            .or_else(|why| if self.allow_exposure { Ok(()) } else { Err(why) })?;
        filled.into_iter().sum()
    }

    /// The task's stats socket, if it leads to the same process. A master passes commands on one by one, which is slow.
    fn direct(&self, client: &Client, place: usize) -> Option<&Client> {
        let direct =
            self.instance.session.clients().get(place).filter(|it| it.address() != client.address())?;
        let is_same = direct.info().ok()?.is_same_process_now(&client.info().ok()?);
        (is_same && direct.lower_level().ok()?.is_none()).then_some(direct)
    }

    /// Finishes the work of a reload task that was killed. A server that has been changed since stays as it is.
    pub(super) fn finish_killed_reload(
        &self,
        mut saved: Saved,
        current: &[Client],
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        let now = snapshots(current, &[])?;
        if !saved.is_for(&now[0].info) {
            return Ok(());
        }
        let changed: HashSet<String> = self.notes.read(Kind::Changed)?.unwrap_or_default();
        let is_changed = |id: &ServerId| changed.contains(&id.to_string());
        saved.added.retain(|note| !is_changed(&note.id) && !changed.contains(note.id.backend.as_str()));
        saved.deleted.retain(|it| !is_changed(&it.id));
        let readded: HashSet<&ServerId> = saved.added.iter().map(|note| &note.id).collect();
        let mut before = Vec::new();
        for (dumps, now) in saved.processes.iter().zip(&now) {
            let mut servers = dumps.servers().map_err(anyhow::Error::msg)?;
            let is_set = |it: &&Server| {
                is_changed(it.id()) || (carry::has_something_to_keep(it) && !readded.contains(it.id()))
            };
            let mut set: HashMap<_, _> = now.servers.iter().filter(is_set).map(|it| (it.id(), it)).collect();
            for server in &mut servers {
                // Take only the state: the saved stick tables refer to the server by its old number.
                set.remove(server.id()).into_iter().for_each(|now| server.state = now.state.clone());
            }
            servers.extend(set.into_values().cloned());
            before.push(servers);
        }
        self.restore(current, &saved, &before, None, &mut Outcome::default(), notices)
            .context("cannot finish an earlier reload, which was cut short")
    }

    pub(super) fn forget_saved(&self) -> Result<()> {
        self.notes.remove(Kind::Reload).and(self.notes.remove(Kind::Changed))
    }
}

/// Sends the commands again while any is missed: the old worker may have taken them.
fn read_back(client: &Client, carried: &Carried) -> Result<()> {
    let mut wrong = Vec::new();
    Deadline::after(READ_BACK).until(|| -> Result<bool> {
        if !carried.commands().is_empty() {
            wrong = carried.missed_by(&patiently(PATIENCE, || Snapshot::take(client))?.servers);
        }
        if !wrong.is_empty() {
            patiently(PATIENCE, || client.change(&carried.commands(), |_| {}))?;
        }
        Ok(wrong.is_empty())
    })?;
    if !wrong.is_empty() {
        bail!("HAProxy has reloaded, but {}", listed(wrong, |text| text));
    }
    Ok(())
}
