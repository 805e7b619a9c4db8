//! Parsers of HAProxy's replies. Columns are found by their headers, which differ by version.

mod certificates;
mod connections;
mod counters;
mod framer;
mod info;
mod patterns;
mod sessions;
mod stat;
mod state;
mod tables;
mod workers;

use std::borrow::Cow;
use std::str::FromStr;

pub use certificates::{
    Certificate, Crl, Listed, Store, authorities, certificate, crls, crt_list, names, response_date, store,
};
pub use connections::used_connections;
pub use counters::Counters;
pub use framer::{Framer, lines};
pub use info::{Info, info, level, master_sockets, sockets};
pub use patterns::{
    Entries, PatternFile, at_space, entries, matches_addresses, pattern_files, version, whole_lines,
};
pub use sessions::{Session, sessions};
pub use stat::{Kind, Probe, Stat, stat, stat_with_counters};
pub use state::{Admin, Operational, State, Switch, state, state_of};
pub use tables::{Entry, Table, entries_of_table, local_peers, shared_tables, sticky_keys, tables};
pub use workers::{Workers, workers};

/// The error says what is wrong with the reply.
pub type Result<T> = std::result::Result<T, String>;

/// The first line of a reply, short enough for a message.
pub fn excerpt(reply: &[u8]) -> String {
    let line = reply.split(|byte| *byte == b'\n').next().unwrap_or_default();
    String::from_utf8_lossy(&line[..line.len().min(200)]).trim().to_owned()
}

/// Replies need not be UTF-8. Nearly all are, and checking that is several times faster than mending.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// The place of each wanted column in a table's header.
fn columns<'a, const N: usize>(
    command: &str,
    header: impl IntoIterator<Item = &'a [u8]>,
    wanted: [&str; N],
) -> Result<[usize; N]> {
    let (header, mut places) = (Vec::from_iter(header), [0; N]);
    for (place, column) in places.iter_mut().zip(wanted) {
        let found = header.iter().position(|name| *name == column.as_bytes());
        let lacks_it =
            || format!("{}, without the column {column}", unexpected(command, &header.join(&b' ')));
        *place = found.ok_or_else(lacks_it)?;
    }
    Ok(places)
}

fn unexpected(command: &str, reply: &[u8]) -> String {
    format!("`{command}` gave {:?}", excerpt(reply))
}

fn number<T: FromStr>(field: &str, text: &str) -> Result<T> {
    text.parse().map_err(|_| format!("{field} is {:?}, not a number", excerpt(text.as_bytes())))
}
