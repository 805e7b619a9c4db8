//! Adding servers, and noting them: HAProxy does not say which came at run time.

use std::collections::HashSet;
use std::net::SocketAddr;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Keywords;
use crate::notes::{Kind, Notes, OfProcess};
use crate::reply::Info;
use crate::{Client, Command, Server, ServerId, Success};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub id: ServerId,
    /// Only the task's own keywords. Inherited ones are read again at each reload.
    pub keywords: Keywords,
    pub weight: Option<u16>,
    pub maxconn: Option<u32>,
    pub inherits: bool,
    /// False from before it is added until it has been enabled.
    pub is_started: bool,
    /// The configuration has had a line for this server, so the configuration decides whether it survives a reload.
    pub is_configured: bool,
    /// A task has drained it to move it, and has not put it back yet.
    pub is_moving: bool,
    /// The address in its line of the configuration, when a task gave it another.
    pub outdated_address: Option<SocketAddr>,
}

impl Note {
    /// For a server that no task has added.
    pub fn of_configured(id: ServerId) -> Self {
        let keywords = Keywords::default();
        Note {
            id,
            keywords,
            weight: None,
            maxconn: None,
            inherits: true,
            is_started: true,
            is_configured: true,
            is_moving: false,
            outdated_address: None,
        }
    }
}

/// The servers that were added to this process. Notes about an earlier process are ignored.
pub fn read_notes(notes: &Notes, info: &Info) -> Result<Vec<Note>> {
    notes.servers_of(Kind::Servers, info)
}

pub fn write_notes(notes: &Notes, info: &Info, servers: Vec<Note>) -> Result<()> {
    match servers.is_empty() {
        true => notes.remove(Kind::Servers),
        false => notes.write(Kind::Servers, &OfProcess::new(info, servers)),
    }
}

pub struct NewServer<'a> {
    pub id: &'a ServerId,
    pub address: SocketAddr,
    pub keywords: Keywords,
    pub weight: Option<u16>,
    pub maxconn: Option<u32>,
    /// The number that it had before a reload.
    pub number: Option<i64>,
}

/// Adds servers, which begin in maintenance. Each gets an explicit `id`: HAProxy places a server on the hash ring
/// (`random`, consistent hash) before numbering it, so without one they would all land on one spot.
pub fn add(client: &Client, existing: &[Server], new: &[NewServer]) -> Result<()> {
    let mut taken: HashSet<_> = existing.iter().map(|it| (&it.id().backend, it.stat.numbers.1)).collect();
    taken.extend(new.iter().filter_map(|it| Some((&it.id.backend, it.keywords.value("id")?.parse().ok()?))));
    let mut commands = Vec::new();
    for NewServer { id, address, keywords, weight, maxconn, number } in new {
        let mut command = Command::new("add server").arg(*id).arg(address);
        if !keywords.has("id") {
            let free = number.iter().copied().chain(1..).find(|number| taken.insert((&id.backend, *number)));
            command = command.words("id").arg(&free.expect("the numbers do not end"));
        }
        command = keywords.words().try_fold(command, Command::text)?;
        command = weight.iter().fold(command, |command, weight| command.words("weight").arg(weight));
        command = maxconn.iter().fold(command, |command, limit| command.words("maxconn").arg(limit));
        commands.push(command.expecting(Success::Says(&["New server registered"])));
    }
    Ok(client.change_counting(&commands)?)
}
