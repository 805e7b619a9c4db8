//! Gives servers new addresses.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use sluice_sys::lock::Lock;
use sluice_sys::wait::Deadline;

use super::steps::Steps;
use super::{MOMENT, Outcome, Plan};
use crate::converge::{End, FLOOR_LOCK, Notice, commands};
use crate::{Client, Command, Server};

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
                    self.shift_one(client, server, address)?;
                    if server.stat.total_sessions > 0 && !self.info.is_at_least(MINDS_ADDRESS) {
                        outcome.notices.push(Notice::OldAddressInUse(id.clone()));
                    }
                }
            }
        }
        Ok(End::Reached)
    }

    fn shift_one(&self, client: &Client, server: &Server, address: SocketAddr) -> Result<()> {
        // `down` would cut sessions under `on-marked-down`.
        let words = if server.load() == 0 { "health down" } else { "health stopping" };
        let hold = Command::new("set server").arg(server.id()).words(words);
        let hold = (server.has_running_check() && server.is_up()).then_some(hold);
        // One line, so that neither a request nor a check's result comes in between.
        let line = Vec::from_iter(hold.into_iter().chain([commands::set_address(server.id(), address)]));
        let said = client.hear_out(&line, MOMENT)?;
        let has_moved = || -> Result<bool> {
            Ok(self.pool(client)?.iter().any(|now| now.id() == server.id() && now.address() == Some(address)))
        };
        let said = String::from_utf8_lossy(&said);
        ensure!(
            Deadline::after(MOMENT).until(has_moved)?,
            "HAProxy did not move {}: {:.200}",
            server.id(),
            said.trim()
        );
        Ok(())
    }
}
