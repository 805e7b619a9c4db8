//! The haproxy_info module.

mod spec;
mod view;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::slice;

use anyhow::Result;
use serde::Deserialize;
use sluice_protocol::{Module, Report, Spec};

use self::view::{Backend, Process, Row, Traffic};
use crate::reply::Kind;
use crate::selection::Selection;
use crate::server::serving;
use crate::sockets::first_contact;
use crate::{Address, Cause, Fault, Name, Server, ServerId, Snapshot, Sockets};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    backend: Option<Vec<Name>>,
    host: Option<Vec<Name>>,
    socket: Option<Address>,
    master_socket: Option<Address>,
}

pub struct Query;

impl Module for Query {
    const SPEC: &'static Spec = &spec::SPEC;
    type Params = Params;

    fn plan(params: Params, report: &mut Report) -> Result<Self> {
        let selection = Selection::new(params.host, params.backend)?;
        let mut sockets =
            Sockets::find(params.socket.map(|one| vec![one]), params.master_socket.map(|one| vec![one]))?;
        report.set("socket", sockets.clients[0].address().to_string());
        let (snapshot, old_sessions) = first_contact(|| observe(&mut sockets, &selection))?;
        selection.misses(slice::from_ref(&snapshot)).into_iter().for_each(|misses| report.warn(misses));
        write(&snapshot, &selection, &old_sessions, report);
        Ok(Query)
    }
}

fn observe(
    sockets: &mut Sockets,
    selection: &Selection,
) -> Result<(Snapshot, HashMap<ServerId, u64>), Fault> {
    let snapshot = Snapshot::take(&sockets.clients[0])?;
    let mut old_sessions = HashMap::new();
    for master in &mut sockets.masters {
        let selected = snapshot.servers.iter().map(Server::id).filter(|id| selection.has(id));
        old_sessions.extend(selected.map(|id| (id.clone(), 0)));
        if !master.count_old(&mut old_sessions)?.contains(&snapshot.info.pid) {
            return Err(master.client().fault(Cause::OtherMaster));
        }
    }
    Ok((snapshot, old_sessions))
}

fn write(
    snapshot: &Snapshot,
    selection: &Selection,
    old_sessions: &HashMap<ServerId, u64>,
    report: &mut Report,
) {
    let pools: HashMap<&Name, &[Server]> =
        snapshot.pools().map(|pool| (&pool[0].id().backend, pool)).collect();
    let (mut frontends, mut backends, mut rows) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for proxy in &snapshot.proxies {
        let name = &proxy.id.backend;
        if proxy.kind == Kind::Frontend {
            frontends.insert(name, Traffic::from(proxy));
            continue;
        }
        let pool = pools.get(name).copied().unwrap_or_default();
        let serving: HashSet<_> =
            serving(pool.iter().filter(|s| s.is_usable())).into_iter().map(Server::id).collect();
        let earlier_rows = rows.len();
        for server in pool.iter().filter(|server| selection.has(server.id())) {
            rows.push(Row::new(
                server,
                serving.contains(server.id()),
                old_sessions.get(server.id()).copied(),
            ));
        }
        if rows.len() > earlier_rows || (selection.has_backend(name) && !selection.names_hosts()) {
            let (servers, serving) = (pool.len(), serving.len());
            backends.insert(name, Backend { traffic: proxy.into(), queue: proxy.queue, servers, serving });
        }
    }
    report.set("version", &snapshot.info.version);
    report.set("process", Process::from(&snapshot.info));
    report.set("frontends", frontends);
    report.set("backends", backends);
    report.set("servers", rows);
}
