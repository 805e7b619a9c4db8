//! The configured servers that a task has deleted. A reload brings them back, so it must keep them in maintenance.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::config::{Configuration, Target};
use crate::notes::{Kind, Notes, OfProcess};
use crate::reply::Info;
use crate::{Admin, Server, ServerId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deleted {
    pub id: ServerId,
    /// Where it was, and where its line had put it: each an IP or a host name, with a port.
    places: Vec<(String, u16)>,
}

impl Deleted {
    /// `running` is the configuration that its process has loaded.
    pub fn new(server: &Server, running: Option<&Configuration>) -> Self {
        let line = running.and_then(|it| target(server.id(), it)).map(place);
        Deleted { id: server.id().clone(), places: places(server).chain(line).collect() }
    }

    /// Whether this server of the same name has its address too.
    pub fn is_at(&self, server: &Server) -> bool {
        places(server).any(|it| self.places.contains(&it))
    }

    /// The address of its line, if that is still the same.
    pub fn target_in<'a>(&self, configuration: &'a Configuration) -> Option<&'a Target> {
        target(&self.id, configuration).filter(|it| self.places.contains(&place(it)))
    }

    /// Whether the server is still absent or in maintenance. False once somebody has enabled it.
    pub fn is_out_of(&self, servers: &[Server]) -> bool {
        servers.iter().all(|it| *it.id() != self.id || it.state.admin == Admin::Maint)
    }
}

fn target<'a>(id: &ServerId, configuration: &'a Configuration) -> Option<&'a Target> {
    configuration.server(id).ok()??.target.as_ref().ok()
}

fn place(target: &Target) -> (String, u16) {
    (target.ip().map_or(target.host.clone(), |ip| ip.to_string()), target.port)
}

/// A Unix socket has an empty host, since HAProxy does not show its path.
fn places(Server { state, .. }: &Server) -> impl Iterator<Item = (String, u16)> {
    let (ip, name) = (state.ip().map(|ip| ip.to_string()), state.fqdn.as_deref().map(String::from));
    let unix = (ip.is_none() && name.is_none()).then(String::new);
    [ip, name, unix].into_iter().flatten().map(|host| (host, state.port.unwrap_or(0)))
}

/// The servers that were deleted from this process. After a reload by another program there are none.
pub fn read(notes: &Notes, info: &Info) -> Result<Vec<Deleted>> {
    notes.servers_of(Kind::Deleted, info)
}

/// Notes these, in place of any of the same names.
pub fn note(notes: &Notes, info: &Info, new: Vec<Deleted>) -> Result<()> {
    if new.is_empty() {
        return Ok(());
    }
    let _lock = notes.lock(Kind::Deleted)?;
    let mut servers = read(notes, info)?;
    servers.retain(|old| new.iter().all(|it| it.id != old.id));
    servers.extend(new);
    notes.write(Kind::Deleted, &OfProcess::new(info, servers))
}

pub fn forget(notes: &Notes, has_ended: impl Fn(&ServerId) -> bool) -> Result<()> {
    let read = || -> Result<_> {
        Ok(notes
            .read::<OfProcess<Deleted>>(Kind::Deleted)?
            .filter(|it| it.servers.iter().any(|it| has_ended(&it.id))))
    };
    if read()?.is_none() {
        return Ok(());
    }
    let _lock = notes.lock(Kind::Deleted)?;
    let Some(mut noted) = read()? else { return Ok(()) };
    noted.servers.retain(|it| !has_ended(&it.id));
    notes.write(Kind::Deleted, &noted)
}
