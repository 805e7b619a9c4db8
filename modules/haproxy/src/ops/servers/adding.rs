//! Adds servers and enables them, with a note before and after, so that a rerun and a reload know of them.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use sluice_sys::wait::Deadline;

use super::{Desired, Outcome, Plan, Settings};
use crate::added::{self, NewServer, Note};
use crate::config::ServerLine;
use crate::deleted::{self, Deleted};
use crate::lock::Purpose;
use crate::notes::Notes;
use crate::ops::state::{self, Agent, End, State};
use crate::runtime::server_commands as commands;
use crate::{Admin, Client, Server, ServerId, Worker, first_contact};

impl Plan {
    /// New servers are in MAINT, so after a refusal they can go again, and nothing has changed.
    pub(super) fn add(&self, outcome: &mut Outcome) -> Result<()> {
        self.update_notes(false)?;
        let added = self.each().try_for_each(|(client, pool, steps)| {
            let new =
                steps.added.iter().map(|(id, Settings { address, weight, maxconn, keywords })| NewServer {
                    id,
                    address: address.expect("the plan requires it"),
                    keywords: keywords.clone(),
                    weight: *weight,
                    maxconn: *maxconn,
                    number: None,
                });
            added::add(client, pool, &Vec::from_iter(new))
        });
        let had_changed = outcome.has_changed;
        outcome.has_changed |= self.processes.iter().any(|(_, steps)| !steps.added.is_empty());
        if let Err(refusal) = &added {
            for (client, _, steps) in self.each() {
                let new = Vec::from_iter(steps.added.iter().map(|(id, _)| id.clone()));
                self.delete(client, &new, |server| server.state.admin == Admin::Maint)
                    .with_context(|| format!("{refusal:#}; and deleting the other new servers failed"))?;
            }
            outcome.has_changed = had_changed;
        }
        added
    }

    pub(super) fn start(&self, deadline: &Deadline, outcome: &mut Outcome) -> Result<End> {
        for ((client, pool, steps), template) in self.each().zip(&self.templates) {
            // A deleted server that a reload has brought back must leave its old address before it is enabled.
            for (id, address) in steps.moved.iter().filter(|(id, _)| steps.started.contains(id)) {
                let server = pool.iter().find(|it| it.id() == id).expect("only a server of the pool moves");
                outcome.has_changed = true;
                self.shift_one(client, server, *address, false, deadline, &mut outcome.notices)?;
            }
            let has_new = !steps.added.is_empty() || !steps.started.is_empty();
            if has_new && template.as_ref().is_some_and(|it| it.lacks_dynamic_cookies()) {
                client.change(&[vec![commands::renew_cookies(&self.desired.backend)]], |_| {})?;
            }
        }
        let desired = state::Desired {
            health: Some(true),
            agent: Agent::Switched(true),
            prove_health: true,
            ..state::Desired::new(State::Exactly(Admin::Ready))
        };
        let end = self.converge_any(self.all(|steps| steps.started.clone()), desired, outcome)?;
        self.update_notes(true)?;
        self.lock.take();
        Ok(end)
    }

    fn update_notes(&self, have_started: bool) -> Result<()> {
        let (backend, listed) = (&self.desired.backend, &self.desired.servers);
        for (client, pool, steps) in self.each() {
            let existing: HashMap<&ServerId, &Server> = pool.iter().map(|it| (it.id(), it)).collect();
            let new: HashSet<&ServerId> = steps.added.iter().map(|(id, _)| id).collect();
            let started: HashSet<&ServerId> = steps.started.iter().collect();
            let limits: HashMap<_, _> =
                listed.iter().filter_map(|it| Some((&it.id, it.settings.as_ref()?.maxconn?))).collect();
            self.edit_notes(client, |notes, worker| {
                notes.retain(|note| note.id.backend != *backend || existing.contains_key(&note.id));
                notes.extend(listed.iter().filter(|it| new.contains(&it.id)).filter_map(|wanted| {
                    let Settings { keywords, weight, maxconn, .. } = wanted.settings.clone()?;
                    let (id, inherits) = (wanted.id.clone(), self.desired.inherits);
                    let is_started = !started.contains(&id);
                    Some(Note {
                        id,
                        keywords,
                        weight,
                        maxconn,
                        inherits,
                        is_started,
                        is_configured: false,
                        is_moving: false,
                        outdated_address: None,
                    })
                }));
                let placed = steps.added.iter().filter_map(|(id, it)| Some((id, it.address?)));
                for (id, address) in placed.chain(steps.moved.iter().map(|(id, address)| (id, *address))) {
                    let line = worker.next_configuration().and_then(|it| it.server(id)).ok().flatten();
                    let outdated_address = line.and_then(ServerLine::address).filter(|it| *it != address);
                    if outdated_address.is_some() {
                        match notes.iter_mut().find(|note| note.id == *id) {
                            Some(note) => note.outdated_address = outdated_address,
                            None => notes.push(Note { outdated_address, ..Note::of_configured(id.clone()) }),
                        }
                    }
                }
                for note in notes {
                    note.maxconn = limits.get(&note.id).copied().or(note.maxconn);
                    note.is_started |= have_started && started.contains(&note.id);
                    note.is_moving &= existing.get(&note.id).is_none_or(|it| it.state.admin == Admin::Drain);
                    note.is_configured |=
                        matches!(worker.next_configuration().and_then(|it| it.server(&note.id)), Ok(Some(_)));
                }
            })?;
        }
        Ok(())
    }

    /// Notes those that are about to be deleted, and that a reload would bring back.
    pub(super) fn note_deletions(&self, client: &Client, pool: &[Server], ids: &[ServerId]) -> Result<()> {
        let _lock = self.session.locks()?.acquire(Purpose::Reload)?;
        let (place, info) = (self.place_of(client), first_contact(|| client.info())?);
        let worker = self.session.worker(place, &info)?;
        let file = Notes::of(&self.session, place, &worker)?;
        let (added, ids) = (added::read_notes(&file, &info)?, HashSet::<&ServerId>::from_iter(ids));
        let is_configured = |id: &ServerId| match worker.next_configuration().and_then(|it| it.server(id)) {
            Ok(line) => line.is_some(),
            Err(_) => added.iter().all(|note| note.id != *id || note.is_configured),
        };
        let going = pool.iter().filter(|it| ids.contains(it.id()) && is_configured(it.id()));
        deleted::note(&file, &info, going.map(|it| Deleted::new(it, worker.configuration().ok())).collect())
    }

    pub(super) fn edit_notes(
        &self,
        client: &Client,
        edit: impl FnOnce(&mut Vec<Note>, &Worker),
    ) -> Result<()> {
        // A reload reads and rewrites them.
        let _lock = self.session.locks()?.acquire(Purpose::Reload)?;
        let (place, info) = (self.place_of(client), first_contact(|| client.info())?);
        let worker = self.session.worker(place, &info)?;
        let file = Notes::of(&self.session, place, &worker)?;
        let Desired { backend, servers, exclusive, .. } = &self.desired;
        file.mark_changed(
            servers.iter().map(|it| it.id.to_string()).chain(exclusive.then(|| backend.to_string())),
        )?;
        let before = added::read_notes(&file, &info)?;
        let mut after = before.clone();
        edit(&mut after, &worker);
        deleted::forget(&file, |id| worker.next_configuration().and_then(|it| it.server(id)) == Ok(None))?;
        if after == before { Ok(()) } else { added::write_notes(&file, &info, after) }
    }
}
