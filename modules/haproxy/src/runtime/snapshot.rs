//! One observation of one process: everything, or only some servers.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::reply::{self, Info, Kind, Stat, State};
use crate::{Cause, Client, Command, Fault, Name, Server, ServerId};

/// Past this many separate questions, one that covers them all costs HAProxy less.
const MAX_QUESTIONS: usize = 16;
const MAX_NAME_BYTES: usize = 1500;

#[derive(Clone)]
pub struct Snapshot {
    pub info: Info,
    /// The rows of frontends and backends themselves.
    pub proxies: Vec<Stat>,
    /// In HAProxy's order, so each backend's servers are together.
    pub servers: Vec<Server>,
}

impl Snapshot {
    pub fn take(client: &Client) -> Result<Self, Fault> {
        Self::ask(
            client,
            &[Command::new("show servers state")],
            None,
            &[Command::new("show stat")],
            reply::stat,
        )
    }

    /// Without the rows of frontends and backends, which are a sixth of HAProxy's work.
    pub(crate) fn take_servers(client: &Client) -> Result<Self, Fault> {
        let (states, stats) = ([Command::new("show servers state")], [Command::new("show stat -1 4 -1")]);
        Self::ask(client, &states, None, &stats, reply::stat)
    }

    pub fn take_with_counters(client: &Client) -> Result<Self, Fault> {
        let (states, stats) = ([Command::new("show servers state")], [Command::new("show stat")]);
        Self::ask(client, &states, None, &stats, reply::stat_with_counters)
    }

    /// A snapshot with counters that covers these backends. If a frontend of the same name hides one, it covers all.
    pub fn of_backends(client: &Client, backends: &[Name]) -> Result<Self, Fault> {
        if is_few(backends.iter()) {
            let stats =
                Vec::from_iter(backends.iter().map(|it| Command::new("show stat").arg(it).words("4 -1")));
            let states = Vec::from_iter(backends.iter().map(|it| Command::new("show servers state").arg(it)));
            let parse = |part: &[u8]| match part.starts_with(b"No such proxy") {
                true => Ok(Vec::new()),
                false => reply::stat_with_counters(part),
            };
            let snapshot = Self::ask(client, &states, None, &stats, parse)?;
            if !backends.is_empty() && snapshot.pools().count() == backends.len() {
                return Ok(snapshot);
            }
        }
        Self::take_with_counters(client)
    }

    /// Asks about these servers only. Some may be missing, since numbers change at a reload and a
    /// proxy's name can look like one.
    pub(crate) fn of(client: &Client, servers: &[&Stat]) -> Result<Self, Fault> {
        let backends: BTreeSet<&Name> = servers.iter().map(|stat| &stat.id.backend).collect();
        let states = match is_few(backends.iter().copied()) {
            true => backends.iter().map(|backend| Command::new("show servers state").arg(*backend)).collect(),
            false => vec![Command::new("show servers state")],
        };
        let names = servers.iter().map(|stat| stat.id.name.as_str()).collect();
        Self::ask(client, &states, Some(&names), &stat_commands(servers), reply::stat)
    }

    fn ask(
        client: &Client,
        states: &[Command],
        names: Option<&BTreeSet<&str>>,
        stats: &[Command],
        parse: fn(&[u8]) -> reply::Result<Vec<Stat>>,
    ) -> Result<Self, Fault> {
        let commands: Vec<Command> = [&[Command::new("show info")], states, stats].concat();
        let (mut info, mut known, mut proxies, mut servers) =
            (None, States::default(), Vec::new(), Vec::new());
        client.exchange_tables(&commands, |number, part| {
            if number == 0 {
                let info = info.insert(reply::info(part).map_err(Cause::Unreadable)?);
                return if info.stopping { Err(Cause::Stopping) } else { Ok(()) };
            } else if number > states.len() {
                servers.reserve_exact(known.rows.len() - servers.len());
                for stat in parse(part).map_err(Cause::Unreadable)? {
                    match stat.kind {
                        Kind::Server => {
                            servers.extend(known.take(&stat.id).map(|state| Server { stat, state }))
                        }
                        _ => proxies.push(stat),
                    }
                }
            } else if !part.starts_with(b"Can't find backend") {
                known
                    .rows
                    .extend(reply::state_of(part, names).map_err(Cause::Unreadable)?.into_iter().map(Some));
            }
            Ok(())
        })?;
        Ok(Snapshot { info: info.expect("every command has had a reply"), proxies, servers })
    }

    /// Reads the servers' states again, which costs a fifth of their statistics. Those that have gone are dropped.
    pub(crate) fn refresh_states(&mut self, client: &Client) -> Result<(), Fault> {
        let mut known = States::default();
        client.exchange_tables(&[Command::new("show servers state")], |_, part| {
            known.rows.extend(reply::state(part).map_err(Cause::Unreadable)?.into_iter().map(Some));
            Ok(())
        })?;
        self.servers
            .retain_mut(|server| known.take(&server.stat.id).map(|state| server.state = state).is_some());
        Ok(())
    }

    /// Each backend's servers.
    pub fn pools(&self) -> impl Iterator<Item = &[Server]> {
        self.servers.chunk_by(|a, b| a.id().backend == b.id().backend)
    }
}

fn is_few<'a>(backends: impl ExactSizeIterator<Item = &'a Name>) -> bool {
    backends.len() <= MAX_QUESTIONS
        && backends.map(|name| name.as_str().len()).sum::<usize>() <= MAX_NAME_BYTES
}

/// Rows of `show servers state`, each waiting for its row of `show stat`.
#[derive(Default)]
struct States {
    rows: Vec<Option<State>>,
    next: usize,
    places: Option<HashMap<ServerId, usize>>,
}

impl States {
    /// The tables have one order. Following it spares an index, and tells two servers of one name apart.
    fn take(&mut self, id: &ServerId) -> Option<State> {
        // Once the order has failed, scanning ahead for each row could take quadratic time.
        let reach = if self.places.is_some() { 1 } else { usize::MAX };
        let mut ahead = self.rows[self.next..].iter().take(reach);
        if let Some(skipped) = ahead.position(|row| row.as_ref().is_some_and(|state| state.id == *id)) {
            self.next += skipped;
        } else {
            let rows = self.rows.iter().enumerate().rev();
            let index = || rows.filter_map(|(place, row)| Some((row.as_ref()?.id.clone(), place))).collect();
            self.next = *self.places.get_or_insert_with(index).get(id)?;
        }
        self.next += 1;
        self.rows[self.next - 1].take()
    }
}

/// The cheapest `show stat` commands that cover these servers. They go by number, as a name could
/// be a frontend's. One host usually has the same number in all its backends.
pub fn stat_commands(servers: &[&Stat]) -> Vec<Command> {
    let mut proxies_by_server = BTreeMap::<i64, BTreeSet<i64>>::new();
    for &Stat { numbers: (proxy, server), .. } in servers.iter().copied() {
        proxies_by_server.entry(server).or_default().insert(proxy);
    }
    let mut commands = Vec::new();
    for (server, proxies) in proxies_by_server {
        let proxies = if proxies.len() > MAX_QUESTIONS / 2 { BTreeSet::from([-1]) } else { proxies };
        commands
            .extend(proxies.iter().map(|proxy| Command::new("show stat").arg(proxy).words("4").arg(&server)));
    }
    if commands.len() > MAX_QUESTIONS { vec![Command::new("show stat -1 4 -1")] } else { commands }
}
