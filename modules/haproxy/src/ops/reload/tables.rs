//! Carries over the stick tables that HAProxy does not hand on by itself.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sluice_sys::wait::Deadline;

use super::expiry::{Expiry, milliseconds};
use super::renumbering::Renumbering;
use crate::config::{Configuration, StickTable};
use crate::reply::{self, Entry, Info, Table};
use crate::runtime::SILENCE;
use crate::{Client, Command};

const SETS_ARRAYS: [u32; 2] = [3, 2];
/// A new process waits 5 s for its local peer, and 5 s for the others. Until then it may hand nothing on.
const RESYNC: Duration = Duration::from_secs(12);
/// `conn_cur` counts connections to the old process. No command sets the other two; `server_id` replaces them.
const NOT_CARRIED: [&str; 3] = ["conn_cur", "server_key", "server_name"];

#[derive(Default)]
pub struct Choice {
    pub carried: Vec<Table>,
    /// A local peer hands these on, unless an edit has changed their `len` or the peers' TLS, which HAProxy does not show.
    pub doubtful: Vec<Table>,
    /// A sentence for each table that cannot be carried.
    pub losses: Vec<String>,
}

/// `is_edited` says that `next` may differ from what the process runs with.
pub fn choose(client: &Client, info: &Info, next: Option<&Configuration>, is_edited: bool) -> Result<Choice> {
    let mut tables = client.query(Command::new("show table"), reply::tables)?;
    let (mut carried, mut doubtful, mut losses) = (Vec::new(), Vec::new(), Vec::new());
    tables.retain(|table| table.used > 0);
    if tables.is_empty() {
        return Ok(Choice::default());
    }
    let said = await_resync(client, &tables)?;
    let (shared, peers) = (reply::shared_tables(&said), reply::local_peers(&said));
    for table in tables {
        let (has_local_peer, has_arrays, kind) = match next.map(|it| it.stick_table(&table.name)) {
            Some(Ok(None)) => continue,
            Some(Ok(Some(declared))) => {
                let is_cut_off = is_edited
                    && declared.has_local_peer
                    && (has_moved(peers.get(&table.name), &declared)
                        || is_resized(client, &table, &declared)?);
                (declared.has_local_peer && !is_cut_off, declared.has_arrays, declared.kind)
            }
            _ => (true, false, None),
        };
        let kind = kind.unwrap_or_else(|| table.kind.clone());
        if key_prefix(&table.kind, &kind).is_none() {
            losses.push(format!(
                "stick table {} changes from type {} to {kind}, so its {} entries would be lost",
                table.name, table.kind, table.used
            ));
            continue;
        }
        let obstacle = match table.kind.as_str() {
            "binary" => Some("has binary keys"),
            _ => (has_arrays && !info.is_at_least(SETS_ARRAYS)).then_some("stores arrays"),
        };
        if has_local_peer && kind == table.kind && shared.get(&table.name) == Some(&true) {
            doubtful.extend((is_edited && (obstacle.is_none() || kind == "string")).then_some(table));
            continue;
        }
        let Some(obstacle) = obstacle else {
            carried.push(table);
            continue;
        };
        losses.push(format!(
            "stick table {} {obstacle}, which this HAProxy's socket cannot set, so its {} entries would be lost. A \
             local peer in `peers` keeps them, from the reload after the one that brings it in, while its name and \
             address and the table's `len` stay the same",
            table.name, table.used
        ));
    }
    Ok(Choice { carried, doubtful, losses })
}

/// Gives the reply to `show peers`, once these tables have finished learning from their peers.
fn await_resync(client: &Client, tables: &[Table]) -> Result<Vec<u8>> {
    let mut said = Vec::new();
    Deadline::after(RESYNC).until(|| -> Result<bool> {
        said = client.send_unframed(&[Command::new("show peers")], SILENCE)?;
        let shared = reply::shared_tables(&said);
        Ok(tables.iter().all(|table| shared.get(&table.name) != Some(&false)))
    })?;
    Ok(said)
}

/// The old process looks for the new one under its own name and address.
fn has_moved(peer: Option<&(String, SocketAddr)>, declared: &StickTable) -> bool {
    peer.zip(declared.local_peer.as_ref()).is_some_and(|((name, address), (new_name, target))| {
        let has_other_ip = target.ip().is_some_and(|ip| !ip.is_unspecified() && ip != address.ip());
        name != new_name || target.port != address.port() || has_other_ip
    })
}

/// Only binary keys show their length, with two digits for each byte.
fn is_resized(client: &Client, table: &Table, declared: &StickTable) -> Result<bool> {
    let Some(length) = declared.length.filter(|_| table.kind == "binary") else { return Ok(false) };
    let dump = dump(client, table)?;
    let (_, entries) = reply::entries_of_table(&dump).map_err(|why| client.unreadable(why))?;
    Ok(entries.first().and_then(|it| it.key.as_ref()).is_some_and(|key| key.len() != 2 * length))
}

/// Whether the new process has most entries of this dump. One that a client has just made anew has lower counters.
pub fn was_handed_on(client: &Client, old: &str, read: SystemTime) -> Result<bool> {
    let (table, mut old) = reply::entries_of_table(old).map_err(|why| client.unreadable(why))?;
    await_resync(client, std::slice::from_ref(&table))?;
    let present = client.query(Command::new("show table"), reply::tables)?;
    let Some(table) = present.iter().find(|it| it.name == table.name) else { return Ok(true) };
    let new = dump(client, table)?;
    let (_, new) = reply::entries_of_table(&new).map_err(|why| client.unreadable(why))?;
    let new: HashMap<_, _> = new.iter().map(|entry| (&entry.key, entry)).collect();
    old.retain(|entry| entry.expires_in.is_none_or(|left| read + left > SystemTime::now()));
    let has_fallen = |was: &Entry, now: &Entry| {
        let mut counters =
            was.data().filter(|(field, _)| !field.ends_with("_rate") && !NOT_CARRIED.contains(field));
        counters.any(|(field, was)| {
            now.data().any(|(it, now)| it == field && now.parse::<u64>().ok() < was.parse().ok())
        })
    };
    let kept = old.iter().filter(|was| new.get(&was.key).is_some_and(|now| !has_fallen(was, now))).count();
    Ok(old.is_empty() || 2 * kept > old.len().min(table.size))
}

/// What makes a key of the old type one of the new type. `None` if nothing does.
fn key_prefix(old: &str, new: &str) -> Option<&'static str> {
    match (old, new) {
        ("ip", "ipv6") => Some("::ffff:"),
        _ => (old == new).then_some(""),
    }
}

pub fn dump(client: &Client, table: &Table) -> Result<String> {
    let text = |reply: &[u8]| Ok(String::from_utf8_lossy(reply).into_owned());
    let dump = client.query(Command::new("show table").text(&table.name)?, text);
    dump.with_context(|| {
        format!("cannot read stick table {}. A local peer in `peers` would keep it", table.name)
    })
}

/// Sets the entries of a dump that was read at that time, and counts those whose key cannot be written in a command.
pub fn fill(
    client: &Client,
    dump: &str,
    read: SystemTime,
    servers: &Renumbering,
    expiries: &mut HashMap<String, Expiry>,
) -> Result<usize> {
    let (table, mut entries) = reply::entries_of_table(dump).map_err(|why| client.unreadable(why))?;
    let present = client.query(Command::new("show table"), reply::tables)?;
    let (expiry, now) = (expiries.remove(&table.name).unwrap_or_default(), milliseconds(SystemTime::now()));
    entries.retain(|entry| expiry.end_of(entry, read).is_none_or(|end| end > now));
    let Some(new) = present.iter().find(|it| it.name == table.name) else { return Ok(0) };
    let Some(prefix) = key_prefix(&table.kind, &new.kind) else { return Ok(0) };
    entries.iter_mut().flat_map(|it| &mut it.key).for_each(|key| key.insert_str(0, prefix));
    // A table that has become smaller gets the entries that were used last.
    if entries.len() > new.size {
        entries.sort_by_cached_key(|entry| Reverse(expiry.end_of(entry, read)));
        entries.truncate(new.size);
    }
    let set = Command::new("set table").text(&table.name)?.words("key").secret();
    let settable = entries.iter().filter_map(|it| Some((set.clone().text(it.key.as_ref()?).ok()?, it)));
    let settable: Vec<(Command, &Entry)> = settable.collect();
    let Some((first, sample)) = settable.first() else { return Ok(entries.len()) };
    let mut fields = HashMap::new();
    for (field, _) in sample.data().filter(|(field, _)| !NOT_CARRIED.contains(field)) {
        fields.extend(stored_as(client, first, field)?.map(|word| (field, word)));
    }
    let (numbers, mut commands) = (servers.for_table(&table.name), Vec::new());
    for (command, entry) in &settable {
        let mut command = command.clone();
        for (field, value) in entry.data() {
            let Some(word) = fields.get(field) else { continue };
            command = match field {
                "server_id" => {
                    let server = entry.server_key().map_or(("id", value.into()), |key| ("key", key.into()));
                    command.text(word)?.arg(numbers.get(&server).unwrap_or(&0))
                }
                _ if value == "0" => command,
                _ => command.text(word)?.text(value)?,
            };
        }
        commands.push(vec![command]);
    }
    client.change(&commands, |_| {}).with_context(|| format!("cannot fill stick table {}", table.name))?;
    let last = settable.last().and_then(|(_, entry)| entry.key.as_deref()).unwrap_or_default();
    let question = Command::new("show table").text(&table.name)?.words("key").text(last)?.secret();
    let said = client.send_unframed(&[question], SILENCE)?;
    let left =
        reply::entries_of_table(&String::from_utf8_lossy(&said)).ok().and_then(|it| it.1.first()?.expires_in);
    if let Some(left) = left {
        expiries.insert(table.name, expiry.renewed(&entries, read, left));
    }
    Ok(entries.len() - settable.len())
}

/// The word by which the new table takes a field, if it stores it. Only trying shows that.
fn stored_as(client: &Client, set: &Command, field: &str) -> Result<Option<String>> {
    // A dump shows `gpc[1]` as `gpc1`, and `gpc_rate[1]` as `gpc1_rate`.
    let digits = field.matches(|c: char| c.is_ascii_digit()).collect::<String>();
    let in_array = (!digits.is_empty()).then(|| format!("data.{}[{digits}]", field.replace(&digits, "")));
    for word in [format!("data.{field}")].into_iter().chain(in_array) {
        let trial = set.clone().text(&word)?.words("0");
        if client.send_unframed(&[trial], SILENCE)?.trim_ascii().is_empty() {
            return Ok(Some(word));
        }
    }
    Ok(None)
}
