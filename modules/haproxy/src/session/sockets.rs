//! From the addresses of stats and master sockets to the processes behind them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use anyhow::{Result, bail, ensure};

use crate::runtime::{MASTER_PATIENCE, Master, TRIES_FOR_CERTAINTY};
use crate::{Address, Client, Refusal, patiently};

const DEFAULT: &str = "/var/run/haproxy.sock";
const USUAL: [&str; 6] = [
    "/run/haproxy/admin.sock",
    "/var/lib/haproxy/stats",
    "/var/run/haproxy.stat",
    "/run/haproxy.sock",
    "/run/haproxy/haproxy.sock",
    "/var/lib/haproxy/haproxy.sock",
];

/// A client for each current process, and one for each master that is given.
pub fn find(
    sockets: Option<Vec<Address>>,
    masters: Option<Vec<Address>>,
) -> Result<(Vec<Client>, Vec<Client>)> {
    let masters: Vec<Client> = distinct(masters.unwrap_or_default()).map(Client::new).collect();
    let mut clients = Vec::new();
    for master in &masters {
        let count = patiently(MASTER_PATIENCE, || Master::new(master.clone()).workers())?.current.len();
        clients.extend((1..=count).map(|number| master.current_worker(number)));
    }
    match sockets {
        Some(sockets) => clients = distinct(sockets).map(Client::new).collect(),
        None if masters.is_empty() => clients.push(Client::new(usual_place()?)),
        None => {}
    }
    ensure!(!clients.is_empty(), "the list of sockets is empty; give at least one");
    Ok((clients, masters))
}

/// A client for each of `count` processes: through the master, or by stats sockets that each keep to one process.
/// Failing both, only the given one.
pub fn of_each_process(
    given: &Client,
    master: Option<&Client>,
    sockets: &BTreeSet<String>,
    count: usize,
) -> Result<Vec<Client>> {
    if let Some(master) = master {
        return Ok((1..=count).map(|number| master.current_worker(number)).collect());
    }
    let Address::Unix(_) = given.address() else { return Ok(vec![given.clone()]) };
    let mut by_pid = BTreeMap::new();
    for client in sockets.iter().filter_map(|socket| Address::of_listener(socket)).map(Client::new) {
        let pids =
            BTreeSet::from_iter((0..TRIES_FOR_CERTAINTY).map(|_| client.info().ok().map(|info| info.pid)));
        if let ([Some(pid)], Ok(None)) = (&Vec::from_iter(pids)[..], client.lower_level()) {
            by_pid.entry(*pid).or_insert(client);
        }
    }
    // In a container, those paths may be another HAProxy's here.
    let is_whole = by_pid.len() == count && by_pid.contains_key(&given.info()?.pid);
    Ok(if is_whole { by_pid.into_values().collect() } else { vec![given.clone()] })
}

/// Without those that are another spelling of an earlier one, whose sessions would count twice.
fn distinct(addresses: Vec<Address>) -> impl Iterator<Item = Address> {
    let mut seen = HashSet::new();
    addresses.into_iter().filter(move |address| {
        let file = match address {
            Address::Unix(path) => fs::metadata(path).ok(),
            Address::Tcp { .. } => None,
        };
        seen.insert(file.map(|file| (file.dev(), file.ino())).ok_or_else(|| address.to_string()))
    })
}

fn usual_place() -> Result<Address> {
    if fs::exists(DEFAULT).unwrap_or(true) {
        return Ok(Address::Unix(DEFAULT.into()));
    }
    // A place that we may not look into is kept: connecting then says what to do.
    let present = |path: &&str| match fs::metadata(path) {
        Ok(file) => file.file_type().is_socket(),
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
    };
    let candidates = USUAL.into_iter().filter(present).map(|path| Address::Unix(path.into()));
    let found: Vec<Address> = distinct(candidates.collect()).collect();
    match found.as_slice() {
        [only] => Ok(only.clone()),
        [] => bail!(Refusal::NoSocket([&[DEFAULT], &USUAL[..]].concat())),
        _ => bail!(Refusal::SeveralSockets(found)),
    }
}
