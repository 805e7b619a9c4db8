//! Carries over the stick tables that HAProxy does not hand on by itself.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sluice_sys::wait::Deadline;

use super::expiry::{Expiry, milliseconds};
use super::renumbering::Renumbering;
use crate::config::Configuration;
use crate::reply::{self, Entry, Info, Table};
use crate::runtime::SILENCE;
use crate::{Client, Command};

const SETS_ARRAYS: [u32; 2] = [3, 2];
/// A new process waits 5 s for its local peer, and 5 s for the others. Until then it may hand nothing on.
const RESYNC: Duration = Duration::from_secs(12);
/// The first counts connections to the old process. No command takes the others, which `server_id` stands in for.
const NOT_CARRIED: [&str; 3] = ["conn_cur", "server_key", "server_name"];

/// The tables to carry, and a sentence for each that cannot be.
pub fn choose(
    client: &Client,
    info: &Info,
    next: Option<&Configuration>,
) -> Result<(Vec<Table>, Vec<String>)> {
    let mut tables = client.query(Command::new("show table"), reply::tables)?;
    let (mut chosen, mut losses) = (Vec::new(), Vec::new());
    tables.retain(|table| table.used > 0);
    if tables.is_empty() {
        return Ok((chosen, losses));
    }
    let mut shared = HashMap::new();
    Deadline::after(RESYNC).until(|| -> Result<bool> {
        shared = reply::shared_tables(&client.send_unframed(&[Command::new("show peers")], SILENCE)?);
        Ok(tables.iter().all(|table| shared.get(&table.name) != Some(&false)))
    })?;
    for table in tables {
        let (has_local_peer, has_arrays, kind) = match next.map(|it| it.stick_table(&table.name)) {
            Some(Ok(None)) => continue,
            Some(Ok(Some(declared))) => (declared.has_local_peer, declared.has_arrays, declared.kind),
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
            _ if has_local_peer && kind == table.kind && shared.get(&table.name) == Some(&true) => continue,
            "binary" => "has binary keys",
            _ if has_arrays && !info.is_at_least(SETS_ARRAYS) => "stores arrays",
            _ => {
                chosen.push(table);
                continue;
            }
        };
        losses.push(format!(
            "stick table {} {obstacle}, which this HAProxy's socket cannot set, so its {} entries would be lost. A \
             local peer in `peers` keeps them, from the reload after the one that brings it in",
            table.name, table.used
        ));
    }
    Ok((chosen, losses))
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

/// Sets the entries of a dump that was read at that time, and counts those whose key no command can hold.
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
