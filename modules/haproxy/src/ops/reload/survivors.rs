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
        let notes = Vec::from_iter(notes.iter().filter(|note| !note.is_configured));
        if notes.is_empty() {
            return it;
        }
        let running: HashMap<&ServerId, &Server> = before.iter().map(|it| (it.id(), it)).collect();
        let mut declared: HashMap<_, _> = next.iter().flat_map(|it| it.servers()).collect();
        // These will be in maintenance, so they neither serve nor stand in for an added server.
        for it in deleted.iter().filter(|it| next.as_ref().is_ok_and(|next| it.target_in(next).is_some())) {
            declared.remove(&it.id);
        }
        let place = |(id, line): (&ServerId, &&ServerLine)| {
            let target = line.target.as_ref().ok().filter(|_| !running.contains_key(id))?;
            Some((id.backend.clone(), (target.ip()?, target.port).into()))
        };
        let newcomers: HashSet<_> = declared.iter().filter_map(place).collect();
        for note @ Note { id, keywords, weight, maxconn, inherits, .. } in notes {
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
        let will_serve = |id: &&ServerId| running.get(id).is_none_or(|server| server.is_usable());
        let served: HashSet<&Name> = declared.keys().filter(will_serve).map(|id| &id.backend).collect();
        let is_in_use = |it: &Server| it.is_usable() && (it.load() > 0 || it.was_reached_lately());
        let in_use = it.ids().filter(|id| is_in_use(running[id]));
        let bare = in_use.map(|id| &id.backend).filter(|it| next.is_ok() && !served.contains(it));
        let bare = BTreeSet::from_iter(bare.map(Name::to_string));
        it.losses.extend(bare.iter().map(|backend| {
            format!(
                "backend {backend} is in use, and only servers that were added at run time serve it, so requests would \
                 fail until they are added again. Put one of them into the configuration"
            )
        }));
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
