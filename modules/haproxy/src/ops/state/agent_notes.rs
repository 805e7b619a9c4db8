//! Remembers whether an agent was on when its server was taken out, so that it ends as it began.
//!
//! HAProxy has no place for that. Each server has a file in this user's state folder while it is out. Without one, the
//! agent of a server that returns is switched on, as its configuration has it.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sluice_sys::file::{self, state_folder};

use crate::lock::short_name;
use crate::reply::Switch;
use crate::{Server, ServerId, Session};

fn note(session: &Session, server: &Server) -> Result<Option<PathBuf>> {
    let name = short_name((session.locks()?.name(), server.id()));
    Ok(state_folder().map(|folder| folder.join("agents").join(name)))
}

/// For each agent that is off now and has a note, whether it was on before.
pub fn read<'a>(
    session: &Session,
    servers: impl Iterator<Item = &'a Server>,
) -> Result<BTreeMap<ServerId, bool>> {
    let mut were_on = BTreeMap::new();
    for server in servers.filter(|server| server.state.agent == Switch::Disabled) {
        let text = note(session, server)?.and_then(|note| file::read(&note, 8).ok()?);
        were_on.extend(text.map(|text| (server.id().clone(), text == b"on")));
    }
    Ok(were_on)
}

/// For servers that are about to be taken out.
pub fn write<'a>(session: &Session, servers: impl Iterator<Item = &'a Server>) -> Result<()> {
    for server in servers.filter(|server| server.state.agent != Switch::None) {
        let Some(note) = note(session, server)? else { continue };
        let write =
            |text| note.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&note, text));
        if server.state.agent == Switch::Enabled {
            // A failure is harmless: without a note, the agent is switched back on anyway.
            let _ = write("on");
        } else if !server.is_taken_out() && !note.exists() {
            write("off").with_context(|| {
                format!(
                    "cannot note that the agent of {} is off. With agent: false it is left alone",
                    server.id()
                )
            })?;
        }
    }
    Ok(())
}

/// For servers that may have returned.
pub fn forget<'a>(session: &Session, servers: impl Iterator<Item = &'a Server>) -> Result<()> {
    for server in servers.filter(|server| server.state.agent != Switch::None && !server.is_taken_out()) {
        note(session, server)?.filter(|note| note.exists()).map_or(Ok(()), |note| file::remove(&note))?;
    }
    Ok(())
}
