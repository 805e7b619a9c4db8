//! Gives servers new addresses.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use sluice_sys::lock::Lock;
use sluice_sys::wait::Deadline;

use super::steps::Steps;
use super::{MOMENT, Outcome, Plan};
use crate::converge::{End, FLOOR_LOCK, Notice, commands};
use crate::reply::Operational;
use crate::{Admin, Client, Command, Server};

/// The first release that reuses a connection only for the address that it goes to.
const MINDS_ADDRESS: [u32; 2] = [3, 0];

impl Plan {
    /// In turn. Each is out until its check passes there.
    pub(super) fn shift(&self, deadline: &Deadline, outcome: &mut Outcome) -> Result<End> {
        let mut last = None;
        for id in self.all(|steps| steps.moved.iter().map(|(id, _)| id.clone()).collect()) {
            let mut earlier = self.all(|steps| steps.started.clone());
            earlier.extend(last.replace(id.clone()));
            match self.await_these(earlier, deadline, outcome)? {
                End::Reached => {}
                end => return Ok(end),
            }
            let _lock = self.desired.floor.guards().then(|| Lock::acquire(FLOOR_LOCK)).transpose()?;
            for (client, _, steps) in self.each() {
                let pool = self.pool(client)?;
                let address = steps.moved.iter().find(|(moved, _)| *moved == id).map(|(_, address)| *address);
                if let Some((server, address)) = pool.iter().find(|server| *server.id() == id).zip(address) {
                    let step = Steps { moved: vec![(id.clone(), address)], ..Steps::default() };
                    step.check_floor_with(0, &pool, &self.desired)?;
                    outcome.has_changed = true;
                    self.shift_one(client, server, address, deadline)?;
                    if server.stat.total_sessions > 0 && !self.info.is_at_least(MINDS_ADDRESS) {
                        outcome.notices.push(Notice::OldAddressInUse(id.clone()));
                    }
                }
            }
        }
        Ok(End::Reached)
    }

    /// A check that is under way at the old address would vouch for the new one, so DRAIN keeps the server out
    /// until that has ended, and a mark of its health from then on.
    fn shift_one(
        &self,
        client: &Client,
        server: &Server,
        address: SocketAddr,
        deadline: &Deadline,
    ) -> Result<()> {
        let (id, is_checked) = (server.id(), server.has_running_check());
        let set = |words| Command::new("set server").arg(id).words(words);
        let drains = is_checked && server.state.admin == Admin::Ready;
        let mark = |now: &Server| {
            // `down` would cut sessions under `on-marked-down`.
            let is_busy = now.load() > 0 && now.state.operational != Operational::Down;
            set(if is_busy { "health stopping" } else { "health down" })
        };
        // The mark here is for sticky clients, whom DRAIN lets through.
        let mut line = Vec::from_iter(drains.then(|| set("state drain")));
        line.extend(is_checked.then(|| mark(server)));
        line.push(commands::set_address(id, address));
        let said = client.hear_out(&line, MOMENT)?;

        let await_until = |time, test: &dyn Fn(&Server) -> bool| -> Result<Option<Server>> {
            let mut found = None;
            Deadline::after(time).until(|| -> Result<bool> {
                found = self.pool(client)?.into_iter().find(|now| now.id() == id && test(now));
                Ok(found.is_some())
            })?;
            Ok(found)
        };
        let has_moved = await_until(MOMENT, &|now| now.address() == Some(address))?.is_some();
        let mut release = Vec::new();
        if has_moved && is_checked {
            let patience = deadline.remaining().max(MOMENT);
            let now = await_until(patience, &|now| !now.stat.check.in_progress)?.with_context(|| {
                format!(
                    "{id} has moved, and stays in drain: a check that may be of its old address has not ended"
                )
            })?;
            release.push(mark(&now));
        }
        release.extend(drains.then(|| set("state ready")));
        client.change(&[release], |_| {})?;
        ensure!(has_moved, "HAProxy did not move {id}: {:.200}", String::from_utf8_lossy(&said).trim());
        Ok(())
    }
}
