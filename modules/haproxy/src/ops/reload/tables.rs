//! Carries over the stick tables that HAProxy does not hand on by itself.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::config::Configuration;
use crate::lock::short_name;
use crate::reply::{self, Entry, Info, Table};
use crate::runtime::SILENCE;
use crate::{Client, Command, Name, Server};

const CLOCK_ERROR: Duration = Duration::from_millis(20);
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

/// Setting an entry renews its `expire`. With frequent reloads a ban would never end, so its true end is noted.
#[derive(Default, Serialize, Deserialize)]
pub struct Expiry {
    /// An entry that ends later than this has been used since it was set. Times are milliseconds since 1970.
    renewed_until: u128,
    /// By a hash of the key.
    ends: HashMap<String, u128>,
}

impl Expiry {
    /// The true end of an entry that was read at that time. `None` if it has none.
    fn end_of(&self, entry: &Entry, read: SystemTime) -> Option<u128> {
        let shown = milliseconds(read + entry.expires_in?);
        let noted = self.ends.get(&short_name(&entry.key)).filter(|_| shown <= self.renewed_until);
        Some(noted.map_or(shown, |noted| shown.min(*noted)))
    }
}

fn milliseconds(time: SystemTime) -> u128 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis()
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
    let last = settable.last().and_then(|(_, entry)| entry.key.as_deref()).unwrap_or_default();
    let question = Command::new("show table").text(&table.name)?.words("key").text(last)?.secret();
    let said = client.send_unframed(&[question], SILENCE)?;
    let left =
        reply::entries_of_table(&String::from_utf8_lossy(&said)).ok().and_then(|it| it.1.first()?.expires_in);
    if let Some(left) = left {
        let ends = entries.iter().filter_map(|it| Some((short_name(&it.key), expiry.end_of(it, read)?)));
        let renewed_until = milliseconds(SystemTime::now() + left + CLOCK_ERROR);
        expiries.insert(table.name, Expiry { renewed_until, ends: ends.collect() });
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
