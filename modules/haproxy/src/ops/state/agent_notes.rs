//! Remembers the agents that were already off when their server was taken out, so that they stay off afterwards.
//!
//! HAProxy has no place for that. Each has an empty file in this user's state folder. Without one, an agent is
//! switched on again, as its configuration has it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sluice_sys::file::{self, state_folder};

use crate::lock::short_name;
use crate::reply::Switch;
use crate::{Server, ServerId, Session};

fn note(session: &Session, server: &Server) -> Result<Option<PathBuf>> {
    let name = short_name((session.locks()?.name(), server.id()));
    Ok(state_folder().map(|folder| folder.join("agents-off").join(name)))
}

pub fn read<'a>(session: &Session, servers: impl Iterator<Item = &'a Server>) -> Result<BTreeSet<ServerId>> {
    let mut stay_off = BTreeSet::new();
    for server in servers.filter(|server| server.state.agent == Switch::Disabled) {
        stay_off.extend(note(session, server)?.is_some_and(|it| it.exists()).then(|| server.id().clone()));
    }
    Ok(stay_off)
}

/// For servers that are about to be taken out.
pub fn write<'a>(session: &Session, servers: impl Iterator<Item = &'a Server>) -> Result<()> {
    for server in servers.filter(|server| server.state.agent != Switch::None) {
        let failure = || {
            format!(
                "cannot note whether the agent of {} is on. With agent: false it is left alone",
                server.id()
            )
        };
        match (note(session, server)?, server.state.agent) {
            (Some(note), Switch::Enabled) => file::remove(&note).with_context(failure)?,
            (Some(note), _) if !server.is_taken_out() => note
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(&note, ""))
                .with_context(failure)?,
            _ => {}
        }
    }
    Ok(())
}
