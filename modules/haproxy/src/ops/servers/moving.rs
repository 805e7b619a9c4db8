//! Gives servers new addresses.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};

use sluice_sys::wait::Deadline;

use super::plan::MOMENT;
use super::refusals::foresee_moves;
use super::steps::Steps;
use super::{Outcome, Plan};
use crate::added::Note;
use crate::lock::Purpose;
use crate::ops::state::{End, Notice};
use crate::reply::Operational;
use crate::runtime::server_commands as commands;
use crate::{Admin, Client, Command, Server, ServerId};

impl Plan {
    /// Moves the servers one at a time. Each is out until its check passes at the new address.
    pub(super) fn shift(&self, deadline: &Deadline, outcome: &mut Outcome) -> Result<End> {
        let moved = &self.moved() - &self.all(|steps| steps.started.clone());
        // Wait for these too: an earlier task may have moved one and stopped when its check failed.
        let mut staying = Vec::from_iter(self.present().filter(|id| !moved.contains(id)).cloned());
        let mut last = None;
        for id in moved {
            let mut earlier = self.all(|steps| steps.started.clone());
            earlier.extend(last.replace(id.clone()));
            if self.before().iter().any(|server| *server.id() == id && server.is_usable()) {
                earlier.extend(staying.drain(..));
            }
            match self.await_these(earlier, deadline, outcome)? {
                End::Reached => {}
                end => return Ok(end),
            }
            let _lock = self
                .desired
                .floor
                .guards()
                .then(|| self.session.locks()?.acquire(Purpose::Floor))
                .transpose()?;
            for (client, _, steps) in self.each() {
                let now = self.snapshot(client)?;
                let address = steps.moved.iter().find(|(moved, _)| *moved == id).map(|(_, address)| *address);
                foresee_moves(
                    &now,
                    address.map(|address| (id.clone(), address)).as_slice(),
                    self.given_floor,
                )?;
                let pool = self.pool_in(now);
                if let Some((server, address)) = pool.iter().find(|server| *server.id() == id).zip(address) {
                    let step = Steps { moved: vec![(id.clone(), address)], ..Steps::default() };
                    step.check_floor_with(0, &pool, &self.desired)?;
                    outcome.has_changed = true;
                    let is_in = server.state.admin == Admin::Ready || steps.half_moved.contains(&id);
                    let drains = is_in && server.state.admin != Admin::Maint && server.has_running_check();
                    self.note_move(client, &id, drains);
                    self.shift_one(client, server, address, drains, deadline, &mut outcome.notices)?;
                    self.note_move(client, &id, false);
                }
            }
        }
        Ok(End::Reached)
    }

    /// Without the note a rerun leaves the server in DRAIN, which loses no request, so a failure does not stop the move.
    fn note_move(&self, client: &Client, id: &ServerId, is_moving: bool) {
        let _ = self.edit_notes(client, |notes, _| match notes.iter_mut().find(|note| note.id == *id) {
            Some(note) => note.is_moving = is_moving,
            None => notes.extend(is_moving.then(|| Note { is_moving, ..Note::of_configured(id.clone()) })),
        });
    }

    /// A check that is under way at the old address would count for the new one. So the server stays in DRAIN until
    /// that check has ended, and is then marked unhealthy until the next one passes.
    pub(super) fn shift_one(
        &self,
        client: &Client,
        server: &Server,
        address: SocketAddr,
        drains: bool,
        deadline: &Deadline,
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        let (id, is_checked) = (server.id(), server.has_running_check());
        let set = |words| Command::new("set server").arg(id).words(words);
        let line = self.worker.next_configuration().ok().and_then(|it| it.server(id).ok()?);
        let may_cut = line.is_none_or(|line| line.cuts_when_down != Ok(false));
        let is_spared =
            |now: &Server| may_cut && now.load() > 0 && now.state.operational != Operational::Down;
        // `down` keeps sticky clients away too, unlike `stopping` and DRAIN, but it may cut sessions.
        let mark = |now: &Server| set(if is_spared(now) { "health stopping" } else { "health down" });
        let mut line = Vec::from_iter(drains.then(|| set("state drain")));
        line.extend(is_checked.then(|| mark(server)));
        line.push(commands::set_address(id, address));
        let said = client.send_unframed(&line, MOMENT)?;

        let await_until = |time, test: &dyn Fn(&Server) -> bool| -> Result<Option<Server>> {
            let mut found = None;
            Deadline::after(time).until(|| -> Result<bool> {
                found = self.pool(client)?.into_iter().find(|now| now.id() == id && test(now));
                Ok(found.is_some())
            })?;
            Ok(found)
        };
        let has_moved = await_until(MOMENT, &|now| now.address() == Some(address))?.is_some();
        let (mut release, mut undrains) = (Vec::new(), drains);
        if has_moved && is_checked {
            let patience = deadline.remaining().max(MOMENT);
            let now = await_until(patience, &|now| !now.stat.check.in_progress)?.with_context(|| {
                format!(
                    "{id} has moved, and stays in drain: a check that may be of its old address has not ended. \
                     Run the task again to put it back"
                )
            })?;
            release.push(mark(&now));
            // Somebody may have disabled it meanwhile.
            undrains &= now.state.admin == Admin::Drain;
            if is_spared(&now) && now.stat.arrivals() > now.stat.balanced {
                notices.push(Notice::StickyUnproven(id.clone()));
            }
        }
        release.extend(undrains.then(|| set("state ready")));
        client.change(&[release], |_| {})?;
        ensure!(has_moved, "HAProxy did not move {id}: {:.200}", String::from_utf8_lossy(&said).trim());
        Ok(())
    }
}
