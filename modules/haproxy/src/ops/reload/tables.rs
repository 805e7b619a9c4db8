//! Carries over the stick tables that HAProxy does not hand on by itself.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::config::Configuration;
use crate::reply::{self, Entry, Info, Table};
use crate::runtime::SILENCE;
use crate::{Client, Command, Name, Server};

const SETS_ARRAYS: [u32; 2] = [3, 2];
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
    let peers = client.send_unframed(&[Command::new("show peers")], SILENCE)?;
    let shared = reply::shared_tables(&peers);
    for table in tables {
        let (has_local_peer, has_arrays) = match next.map(|it| it.stick_table(&table.name)) {
            Some(Ok(None)) => continue,
            Some(Ok(Some(declared))) => (declared.has_local_peer, declared.has_arrays),
            _ => (true, false),
        };
        let obstacle = match table.kind.as_str() {
            _ if has_local_peer && shared.contains(&table.name) => continue,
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

pub fn dump(client: &Client, table: &Table) -> Result<String> {
    let text = |reply: &[u8]| Ok(String::from_utf8_lossy(reply).into_owned());
    let dump = client.query(Command::new("show table").text(&table.name)?, text);
    dump.with_context(|| {
        format!("cannot read stick table {}. A local peer in `peers` would keep it", table.name)
    })
}

/// The servers before and after the reload.
pub struct Renumbering<'a> {
    pub before: &'a [Server],
    pub after: &'a [Server],
    pub configuration: Option<&'a Configuration>,
}

impl Renumbering<'_> {
    /// From each old name, address and number of the table's servers to the new number.
    fn for_table(&self, table: &str) -> HashMap<(&'static str, String), i64> {
        let uses_it = |backend: &&Name| {
            let stickiness = self.configuration.and_then(|it| it.stickiness(backend).ok());
            backend.as_str() == table || stickiness.is_some_and(|it| it.tables.contains(table))
        };
        let backends: HashSet<&Name> = self.before.iter().map(|it| &it.id().backend).collect();
        let backends: HashSet<&Name> = backends.into_iter().filter(uses_it).collect();
        let by_id: HashMap<_, _> = self.after.iter().map(|it| (it.id(), it)).collect();
        let by_address: HashMap<_, _> =
            self.after.iter().filter_map(|it| Some(((&it.id().backend, it.address()?), it))).collect();
        let mut numbers = HashMap::new();
        for was in self.before.iter().rev().filter(|it| backends.contains(&it.id().backend)) {
            let by_address = || by_address.get(&(&was.id().backend, was.address()?));
            // DNS may fill the slots of a template in another order.
            let heir = match was.state.fqdn {
                Some(_) => by_address().or(by_id.get(was.id())),
                None => by_id.get(was.id()).or_else(by_address),
            };
            let Some(heir) = heir else { continue };
            let keys = [Some(was.id().name.to_string()), was.address().map(|it| it.to_string())];
            let keys = keys.into_iter().flatten().map(|key| ("key", key));
            let keys = keys.chain([("id", was.stat.numbers.1.to_string())]);
            numbers.extend(keys.map(|key| (key, heir.stat.numbers.1)));
        }
        numbers
    }
}

/// Sets the entries of a dump that is so old, and counts those whose key no command can hold.
pub fn fill(client: &Client, dump: &str, age: Duration, servers: &Renumbering) -> Result<usize> {
    let (table, mut entries) = reply::entries_of_table(dump).map_err(|why| client.unreadable(why))?;
    let present = client.query(Command::new("show table"), reply::tables)?;
    entries.retain(|entry| entry.expires_in.is_none_or(|left| left > age));
    if !present.iter().any(|it| (&it.name, &it.kind) == (&table.name, &table.kind)) {
        return Ok(0);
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
