//! The servers that `haproxy_server` added and the configuration lacks. A reload adds them again.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;

use crate::added::{self, NewServer, Note, Template};
use crate::config::{Configuration, Known, ServerLine};
use crate::deleted::Deleted;
use crate::reply::{Info, Kind};
use crate::runtime::server_commands as commands;
use crate::{Client, Name, Server, ServerId, Snapshot};

#[derive(Default)]
pub struct Survivors<'a> {
    servers: Vec<(&'a Note, NewServer<'a>)>,
    /// The backends whose dynamic cookies HAProxy must be told to work out.
    lacking_cookies: BTreeSet<&'a Name>,
    /// What would be lost on the way.
    pub losses: Vec<String>,
}

impl<'a> Survivors<'a> {
    /// Pure. `before` is all servers of the old process.
    pub fn new(
        notes: &'a [Note],
        deleted: &[Deleted],
        before: &[Server],
        next: Known<&Configuration>,
        info: &Info,
    ) -> Self {
        let (mut it, mut templates) = (Survivors::default(), HashMap::new());
        if notes.is_empty() && deleted.is_empty() {
            return it;
        }
        let running: HashMap<&ServerId, &Server> = before.iter().map(|it| (it.id(), it)).collect();
        let mut declared: HashMap<_, _> = next.iter().flat_map(|it| it.servers()).collect();
        // These will be in maintenance, so they neither serve nor stand in for an added server.
        let returns = |it: &&Deleted| next.as_ref().is_ok_and(|next| it.target_in(next).is_some());
        let kept_out = Vec::from_iter(deleted.iter().filter(returns).map(|it| &it.id));
        for id in &kept_out {
            declared.remove(*id);
        }
        it.losses.extend(notes.iter().filter_map(|note| undone_move(note, &running, &declared)));
        let place = |(id, line): (&ServerId, &&ServerLine)| {
            Some((id.backend.clone(), line.address().filter(|_| !running.contains_key(id))?))
        };
        let newcomers: HashSet<_> = declared.iter().filter_map(place).collect();
        for note @ Note { id, keywords, weight, maxconn, inherits, .. } in
            notes.iter().filter(|it| !it.is_configured)
        {
            let Some((server, address)) = running.get(id).and_then(|it| Some((it, it.address()?))) else {
                continue;
            };
            // The configuration has it now, perhaps under another name, or has dropped its whole backend.
            if declared.contains_key(id)
                || deleted.iter().any(|it| it.id == *id)
                || newcomers.contains(&(id.backend.clone(), address))
                || next.as_ref().is_ok_and(|it| it.has_backend(&id.backend) == Ok(false))
            {
                continue;
            }
            let template = templates
                .entry(&id.backend)
                .or_insert_with(|| Template::new(next.clone(), &id.backend, info));
            let is_gone = |tracked: &&ServerId| next.as_ref().is_ok_and(|it| it.server(tracked) == Ok(None));
            let keywords = match server.stat.tracks.as_ref().filter(is_gone) {
                Some(tracked) => Err(format!("it tracks {tracked}, which goes")),
                None if template.is_static() => Err("its backend's new algorithm is static".into()),
                None => template.keywords(&id.name, keywords, *inherits).map_err(|it| it.to_string()),
            };
            match keywords {
                Ok(keywords) => {
                    let (maxconn, number) = (*maxconn, Some(server.stat.numbers.1));
                    it.servers.push((note, NewServer { id, address, keywords, weight: *weight, maxconn, number }));
                    it.lacking_cookies.extend(template.lacks_dynamic_cookies().then_some(&id.backend));
                }
                Err(why) => it.losses.push(format!(
                    "{id} was added at run time, and cannot be added again: {why}. Put it into the configuration, or \
                     delete it"
                )),
            }
        }
        if next.is_ok() {
            let losses = unserved(&it.ids().collect(), &kept_out, &running, &declared);
            it.losses.extend(losses);
        }
        it
    }

    pub fn ids(&self) -> impl Iterator<Item = &'a ServerId> {
        self.servers.iter().map(|(note, _)| &note.id)
    }

    /// Adds those that the new process lacks, in maintenance, and notes them first.
    pub fn add(
        self,
        client: &Client,
        after: &Snapshot,
        note: impl Fn(Vec<Note>) -> Result<()>,
    ) -> Result<()> {
        let present: HashSet<&ServerId> = after.servers.iter().map(Server::id).collect();
        let backends = after.proxies.iter().filter(|it| it.kind == Kind::Backend);
        let backends: HashSet<&Name> = backends.map(|it| &it.id.backend).collect();
        let is_missing = |id: &ServerId| !present.contains(id) && backends.contains(&id.backend);
        let (notes, new): (Vec<_>, Vec<_>) =
            self.servers.into_iter().filter(|(note, _)| is_missing(&note.id)).unzip();
        note(notes.into_iter().cloned().collect())?;
        added::add(client, &after.servers, &new)?;
        let cookies = self.lacking_cookies.into_iter().map(|backend| vec![commands::renew_cookies(backend)]);
        Ok(client.change(&Vec::from_iter(cookies), |_| {})?)
    }
}

type Running<'a> = HashMap<&'a ServerId, &'a Server>;
type Declared<'a> = HashMap<ServerId, &'a ServerLine>;

fn undone_move(note: &Note, running: &Running, declared: &Declared) -> Option<String> {
    let old = declared.get(&note.id)?.address().filter(|it| note.outdated_address == Some(*it))?;
    let new = running.get(&note.id)?.address().filter(|it| *it != old)?;
    Some(format!(
        "a task moved {} to {new}, and its line would move it back to {old}. Change that line",
        note.id
    ))
}

/// A sentence for each backend in use in which no active server of the configuration would serve, because of servers
/// that tasks have added or deleted. A backup may be only a maintenance page, so none counts.
fn unserved(
    added: &HashSet<&ServerId>,
    kept_out: &[&ServerId],
    running: &Running,
    declared: &Declared,
) -> Vec<String> {
    let will_serve = |(id, line): &(&ServerId, &&ServerLine)| {
        line.is_backup != Ok(true) && running.get(id).is_none_or(|server| server.is_usable())
    };
    let served: HashSet<&Name> = declared.iter().filter(will_serve).map(|(id, _)| &id.backend).collect();
    let mut sentences = BTreeSet::new();
    let in_use = running.iter().filter(|(_, server)| server.is_usable() && server.is_in_use());
    for (id, server) in in_use.filter(|(id, _)| !served.contains(&id.backend)) {
        let backend = &id.backend;
        if added.contains(id) {
            sentences.insert(format!(
                "backend {backend} is in use, and only servers that were added at run time serve it, so requests would \
                 fail until they are added again. Put one of them into the configuration"
            ));
        } else if let Some(deleted) = kept_out.iter().find(|it| it.backend == *backend && !server.stat.backup)
        {
            sentences.insert(format!(
                "backend {backend} is in use, and no server would serve it, as a task has deleted {deleted}. Enable or \
                 add that again, or put another server into the configuration"
            ));
        }
    }
    sentences.into_iter().collect()
}
