//! Frees the clients that a stick table ties to a server.

use anyhow::{Ok, Result};

use super::SILENCE;
use crate::{Client, Command, Server, reply};

/// HAProxy passes over an entry that is in use, and a request that is answered later stores its entry again.
pub fn clear(client: &Client, table: &str, server: &Server) -> Result<()> {
    let entries =
        |verb| Ok(Command::new(verb).text(table)?.words("data.server_id eq").arg(&server.stat.numbers.1));
    let listed =
        client.query(entries("show table")?, |reply| reply::sticky_keys(reply, &server.id().name))?;
    let Some(keys) = listed else {
        return Ok(client.send_unframed(&[entries("clear table")?], SILENCE).map(drop)?);
    };
    let clear = Command::new("clear table").text(table)?.words("key");
    let commands = Vec::from_iter(keys.iter().filter_map(|key| Some(vec![clear.clone().text(key).ok()?])));
    client.lines(&commands).iter().try_for_each(|line| Ok(client.send_unframed(line, SILENCE).map(drop)?))
}
