//! `show table` and `show peers`. No error quotes an entry, since its key may be a secret.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use super::{Result, number, text, unexpected};
use crate::Name;

pub struct Table {
    pub name: String,
    /// The type of its keys.
    pub kind: String,
    pub size: usize,
    pub used: u64,
}

pub struct Entry<'a> {
    /// `None` for one that is not text.
    pub key: Option<String>,
    /// `None` in a table whose entries do not expire.
    pub expires_in: Option<Duration>,
    fields: &'a str,
}

impl<'a> Entry<'a> {
    /// Each stored field with its value. A rate is named without its period.
    pub fn data(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let fields = self.fields.split(' ').filter_map(|field| field.split_once('='));
        let data = fields.filter(|(name, _)| !["exp", "shard"].contains(name));
        data.map(|(name, value)| (name.split('(').next().unwrap_or(name), value))
    }

    /// The name of its server, or with `srvkey addr` the address.
    pub fn server_key(&self) -> Option<&'a str> {
        let (_, key) = self.data().find(|(name, _)| ["server_key", "server_name"].contains(name))?;
        Some(key).filter(|key| *key != "-")
    }
}

/// `show table`, without a name.
pub fn tables(reply: &[u8]) -> Result<Vec<Table>> {
    text(reply).lines().filter(|line| !line.is_empty()).map(header).collect()
}

fn header(line: &str) -> Result<Table> {
    let parts = || {
        let (name, rest) = line.strip_prefix("# table: ")?.split_once(", type: ")?;
        let field = |label| rest.split_once(label)?.1.split(',').next().map(str::trim);
        Some((name, rest.split_once(',')?.0, field("size:")?, field("used:")?))
    };
    let (name, kind, size, used) = parts().ok_or_else(|| unexpected("show table", line.as_bytes()))?;
    Ok(Table {
        name: name.into(),
        kind: kind.into(),
        size: number("size", size)?,
        used: number("used", used)?,
    })
}

pub fn entries_of_table(reply: &str) -> Result<(Table, Vec<Entry<'_>>)> {
    let mut rows = reply.lines().filter(|line| !line.is_empty());
    let table = header(rows.next().unwrap_or_default())?;
    let entries = rows.map(entry).collect::<Option<_>>().ok_or("`show table` gave an entry without a key")?;
    Ok((table, entries))
}

fn entry(row: &str) -> Option<Entry<'_>> {
    let (key, fields) = row.split_once(" key=")?.1.split_once(" use=")?;
    let left = fields.split(' ').find_map(|field| field.strip_prefix("exp=")?.parse().ok());
    let expires_in = left.filter(|left| *left > 0).map(Duration::from_millis);
    Some(Entry { key: unescape(key), expires_in, fields })
}

fn unescape(key: &str) -> Option<String> {
    let (mut bytes, mut rest) = (Vec::new(), key.bytes());
    while let Some(byte) = rest.next() {
        bytes.push(match if byte == b'\\' { Some(rest.next()?) } else { None } {
            None => byte,
            Some(b'x') => u8::from_str_radix(str::from_utf8(&[rest.next()?, rest.next()?]).ok()?, 16).ok()?,
            Some(b't') => b'\t',
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b'e') => 0x1b,
            Some(other) => other,
        });
    }
    String::from_utf8(bytes).ok()
}

/// From `show peers`, the tables that have peers, and whether each has finished learning from them. HAProxy drops a
/// `peers` section that lacks the local one.
pub fn shared_tables(reply: &[u8]) -> HashMap<String, bool> {
    const LOCAL_AND_REMOTE_RESYNC: u32 = 0b11;
    let (mut tables, mut has_learned) = (HashMap::new(), false);
    for line in text(reply).lines() {
        let field = |label| line.split(' ').find_map(|it| it.strip_prefix(label));
        if field("resync_timeout=").is_some() {
            let flags = field("flags=0x").and_then(|it| u32::from_str_radix(it, 16).ok());
            has_learned = flags.is_some_and(|it| it & LOCAL_AND_REMOTE_RESYNC == LOCAL_AND_REMOTE_RESYNC);
        } else if line.trim_start().starts_with("table:") {
            tables.extend(field("id=").map(|name| (name.into(), has_learned)));
        }
    }
    tables
}

/// From `show peers`, the name and address of each table's local peer, unless that has a Unix socket.
pub fn local_peers(reply: &[u8]) -> HashMap<String, (String, SocketAddr)> {
    let (mut tables, mut peer) = (HashMap::new(), None);
    for line in text(reply).lines() {
        let field = |label| line.split(' ').find_map(|it| it.strip_prefix(label));
        if let Some((id, address)) = field("id=").zip(field("addr=")) {
            peer =
                id.split_once("(local").zip(address.rsplit_once(':')).and_then(|((name, _), (ip, port))| {
                    Some((name.to_owned(), SocketAddr::new(ip.parse().ok()?, port.parse().ok()?)))
                });
        } else if line.trim_start().starts_with("table:") {
            tables.extend(field("id=").map(String::from).zip(peer.clone()));
        }
    }
    tables
}

/// From `show table`, the keys of the clients that stick to this server.
///
/// An entry that has outlived a reload may have another server's number, so its name decides where it has one.
/// `None` for binary keys, which no command takes.
pub fn sticky_keys(reply: &[u8], server: &Name) -> Result<Option<Vec<String>>> {
    let text = text(reply);
    let (table, entries) = entries_of_table(&text)?;
    let is_its =
        |entry: &Entry| entry.server_key().is_none_or(|key| key == server.as_str() || key.contains(':'));
    Ok((table.kind != "binary").then(|| entries.into_iter().filter(is_its).filter_map(|it| it.key).collect()))
}
