//! HAProxy as a rollout's balancer. A server is out in MAINT.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Error, Result, bail, ensure};
use sluice_capacity::MinAvailable;
use sluice_haproxy::converge::{Desired, End, Leftovers, Plan, State, Wait};
use sluice_haproxy::reply::Switch;
use sluice_haproxy::{
    Address, Admin, Client, Name, Refusal, Selection, Server, ServerId, Snapshot, Sockets, first_contact,
};
use sluice_sys::text::listed;
use sluice_sys::wait::{Deadline, SystemClock};

use crate::probe::Probe;
use crate::record::{Key, Setting};
use crate::{Balancer, Host, Journal, Kind, Member, NotFound, Notice, Traffic};

pub struct Haproxy {
    pub sockets: Option<Vec<Address>>,
    pub masters: Option<Vec<Address>>,
    pub state_file: Option<PathBuf>,
    /// Whether to switch a server's agent check off while it is out.
    pub switches_agent: bool,
}

impl Haproxy {
    fn find(&self) -> Result<Sockets> {
        Sockets::find(self.sockets.clone(), self.masters.clone())
    }

    fn plan(
        &self,
        ids: BTreeSet<ServerId>,
        desired: Desired,
        journal: &mut Journal,
    ) -> Result<Plan<'static>> {
        let (selection, mut notices) = (Selection::Exactly(ids), Vec::new());
        let plan = Plan::new(
            self.find()?,
            self.state_file.as_deref(),
            selection,
            desired,
            &SystemClock,
            &mut notices,
        );
        journal.notices.extend(notices.into_iter().map(Notice::Haproxy));
        plan
    }

    fn converge(&self, ids: BTreeSet<ServerId>, desired: Desired, journal: &mut Journal) -> Result<End> {
        if ids.is_empty() {
            return Ok(End::Reached);
        }
        let mut notices = Vec::new();
        let outcome = self.plan(ids, desired, journal)?.apply(&mut notices);
        journal.notices.extend(notices.into_iter().map(Notice::Haproxy));
        journal.changed |= !outcome.commands.is_empty();
        match outcome.end? {
            End::Removed(gone) => {
                bail!("{} left HAProxy's configuration meanwhile", listed(gone, |id| id.to_string()))
            }
            end => Ok(end),
        }
    }

    fn desired(&self, traffic: Traffic) -> Result<Desired> {
        let state = match traffic {
            Traffic::Stopped => State::AtLeast(Admin::Drain),
            Traffic::Out | Traffic::Restored(Setting::Maint) => State::Exactly(Admin::Maint),
            Traffic::Restored(Setting::Ready) => State::Exactly(Admin::Ready),
            Traffic::Restored(Setting::Drain) => State::Exactly(Admin::Drain),
            Traffic::Restored(other) => {
                bail!("the rollout's record has {other}, which is no state of HAProxy's")
            }
        };
        let returns = matches!(traffic, Traffic::Restored(_));
        Ok(Desired {
            agent: self.switches_agent.then_some(returns),
            prove_health: returns,
            ..Desired::new(state)
        })
    }
}

impl Balancer for Haproxy {
    fn out(&self) -> Setting {
        Setting::Maint
    }

    fn observe(&mut self, hosts: &[Host]) -> Result<Vec<Member>> {
        let selections =
            hosts.iter().map(|host| selection(host).map_err(|cause| host.not_found(Kind::Haproxy, cause)));
        let selections = selections.collect::<Result<Vec<_>, _>>()?;
        let clients = self.find()?.clients;
        let (balancer, snapshots) = (identity(&clients), snapshots(&clients)?);
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for server in snapshots.iter().flat_map(|snapshot| &snapshot.servers) {
            by_name.entry(server.id().name.as_str()).or_default().push(server);
        }
        let mut members = Vec::new();
        for (host, selection) in hosts.iter().zip(selections) {
            let mut by_backend = BTreeMap::<&str, &Server>::new();
            for &server in
                by_name.get(host.server.as_str()).into_iter().flatten().filter(|s| selection.has(s.id()))
            {
                // Where processes differ, the operator's word to any of them counts.
                let kept = by_backend.entry(server.id().backend.as_str()).or_insert(server);
                *kept = if server.state.admin > kept.state.admin { server } else { kept };
            }
            let is_missing = by_backend.is_empty()
                || host.pools.iter().flatten().any(|name| !by_backend.contains_key(&**name));
            if let Some(misses) = is_missing.then(|| selection.misses(&snapshots)).flatten() {
                bail!(host.not_found(Kind::Haproxy, Refusal::NotFound(misses)));
            }
            for (backend, server) in by_backend {
                members.push(Member {
                    host: host.name.clone(),
                    key: Key {
                        balancer: balancer.clone(),
                        pool: backend.into(),
                        server: host.server.clone(),
                    },
                    setting: match server.state.admin {
                        Admin::Ready => Setting::Ready,
                        Admin::Drain => Setting::Drain,
                        Admin::Maint => Setting::Maint,
                    },
                    serving: server.is_usable(),
                    probe: probe(host, server)?,
                });
            }
        }
        Ok(members)
    }

    fn guard(&self, members: &[&Member], floor: MinAvailable, _: &mut Journal) -> Result<()> {
        let desired = Desired { floor, ..self.desired(Traffic::Stopped)? };
        self.plan(members.iter().copied().map(id).collect(), desired, &mut Journal::default()).map(drop)
    }

    fn set(&self, members: &[(&Member, Traffic)], floor: MinAvailable, journal: &mut Journal) -> Result<()> {
        let mut groups: Vec<(Traffic, BTreeSet<ServerId>)> = Vec::new();
        for &(member, traffic) in members {
            match groups.iter_mut().find(|group| group.0 == traffic) {
                Some((_, ids)) => _ = ids.insert(id(member)),
                None => groups.push((traffic, [id(member)].into())),
            }
        }
        // Ready comes last, because a tracker is then judged by what it inherits.
        groups.sort_by_key(|(traffic, _)| *traffic == Traffic::Restored(Setting::Ready));
        for (traffic, ids) in groups {
            let desired = Desired { floor, ..self.desired(traffic)? };
            match self.converge(ids.clone(), desired, journal) {
                // A balancer's entry covers its servers without an agent too.
                Err(error) if matches!(error.downcast_ref(), Some(Refusal::NoAgent(_))) => {
                    self.converge(ids, Desired { agent: None, ..desired }, journal)?
                }
                end => end?,
            };
        }
        Ok(())
    }

    fn await_empty(
        &self,
        members: &[&Member],
        deadline: &Deadline,
        force: bool,
        journal: &mut Journal,
    ) -> Result<Vec<String>> {
        let leftovers = if force { Leftovers::Cut } else { Leftovers::Spare };
        let desired = Desired {
            wait: Wait::Empty,
            timeout: deadline.budget(),
            leftovers,
            ..self.desired(Traffic::Out)?
        };
        match self.converge(members.iter().copied().map(id).collect(), desired, journal)? {
            End::NotDrained(left) => Ok(left.iter().map(ToString::to_string).collect()),
            End::SurvivedCut(survivors) => Err(survivors.into()),
            _ => Ok(Vec::new()),
        }
    }

    fn await_healthy(
        &self,
        members: &[(&Member, Setting)],
        deadline: &Deadline,
    ) -> Result<Vec<(String, String)>> {
        let ready = members.iter().filter(|(_, setting)| *setting == Setting::Ready);
        let mut hosts: BTreeMap<ServerId, &str> =
            ready.map(|(member, _)| (id(member), member.host.as_str())).collect();
        if !hosts.is_empty() {
            // What an operator keeps out through a tracked server is not waited for.
            for server in snapshots(&self.find()?.clients)?.iter().flat_map(|snapshot| &snapshot.servers) {
                if server.state.inherited != Admin::Ready {
                    hosts.remove(server.id());
                }
            }
        }
        let mut failures = Vec::new();
        loop {
            let (wait, timeout) = (Wait::Healthy, deadline.remaining());
            let desired =
                Desired { prove_health: true, wait, timeout, ..Desired::new(State::Exactly(Admin::Ready)) };
            let end = self.converge(hosts.keys().cloned().collect(), desired, &mut Journal::default())?;
            let (End::Blocked(sick) | End::NotHealthy(sick)) = &end else { return Ok(failures) };
            failures
                .extend(sick.iter().filter_map(|server| {
                    Some((hosts.remove(server.id())?.into(), server.why_not_serving()))
                }));
            // A blocked server ends the wait early, before the others have had their time.
            if matches!(end, End::NotHealthy(_)) {
                return Ok(failures);
            }
        }
    }
}

fn selection(host: &Host) -> Result<Selection> {
    let name = |text: &String| text.parse::<Name>().map_err(Error::msg);
    let backends = host
        .pools
        .as_ref()
        .map(|pools| pools.iter().map(name).collect::<Result<BTreeSet<_>>>())
        .transpose()?;
    ensure!(backends.as_ref().is_none_or(|backends| !backends.is_empty()), "its list of backends is empty");
    Ok(Selection::Named { names: Some([name(&host.server)?].into()), backends })
}

/// The same however the sockets are spelled or ordered.
fn identity(clients: &[Client]) -> String {
    let spelled = |client: &Client| match client.address() {
        Address::Unix(path) => fs::canonicalize(path).unwrap_or(path.clone()).display().to_string(),
        tcp => tcp.to_string(),
    };
    clients.iter().map(spelled).min().unwrap_or_default()
}

fn snapshots(clients: &[Client]) -> Result<Vec<Snapshot>> {
    clients.iter().map(|client| Ok(first_contact(|| Snapshot::take(client))?)).collect()
}

fn probe(host: &Host, Server { stat, state }: &Server) -> Result<Option<Probe>, NotFound> {
    if state.check == Switch::Enabled || stat.tracks.is_some() {
        return Ok(None);
    }
    // A Unix socket, or a name that is not resolved, has no address.
    let Some(address) = state.address.as_ref().and_then(|text| text.parse().ok()) else { return Ok(None) };
    host.probe(stat.id.backend.as_str(), SocketAddr::new(address, state.port.unwrap_or(0)))
}

fn id(member: &Member) -> ServerId {
    ServerId::new(&member.key.pool, &member.key.server).expect("the names come from HAProxy")
}
