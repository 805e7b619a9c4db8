//! IPVS as a rollout's balancer. A server is out at weight 0, and under keepalived when it is held.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use sluice_capacity::MinAvailable;
use sluice_ipvs::address::{Endpoint, Protocol, ServiceKey};
use sluice_ipvs::converge::{Job, Wait};
use sluice_ipvs::keepalived::{self, Keepalived, Standing};
use sluice_ipvs::kernel::{Servers, host};
use sluice_ipvs::plan::{Desired, DesiredServer, with_removed};
use sluice_ipvs::table::Service;
use sluice_ipvs::{Ipvs, Notice as Told, Place, Refusal, drain, named};
use sluice_sys::wait::{Deadline, SystemClock};

use crate::balancer::{Balancer, DrainPolicy, Traffic, Unavailable};
use crate::journal::{Journal, Notice};
use crate::member::{Host, Kind, Member};
use crate::record::{Arrivals, Key, Setting};
use crate::survey::Listed;

#[derive(Default)]
pub struct Director {
    /// By host, the `track_file` that the user named. Without one, it is found in keepalived's configuration.
    track_files: HashMap<String, PathBuf>,
    /// Go ahead although requests may still reach a server that is out.
    allow_exposure: bool,
    /// Where each member that was observed is in the table.
    places: HashMap<Key, Place>,
    services: BTreeMap<ServiceKey, Service>,
    /// With the servers that keepalived has removed.
    tables: BTreeMap<ServiceKey, Servers>,
    keepalived: Keepalived,
}

impl Director {
    pub fn new(track_files: HashMap<String, PathBuf>, allow_exposure: bool) -> Self {
        Director { track_files, allow_exposure, ..Default::default() }
    }

    fn by_service<'a, T>(
        &self,
        members: impl IntoIterator<Item = (&'a Member, T)>,
    ) -> BTreeMap<ServiceKey, BTreeMap<SocketAddr, (&'a Member, T)>> {
        let mut services = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (member, value) in members {
            let (service, address) = self.places[&member.key];
            services.entry(service).or_default().insert(address, (member, value));
        }
        services
    }

    fn standing(&self, place: Place) -> Option<Standing<'_>> {
        let server = self.tables.get(&place.0).and_then(|table| table.get(&place.1));
        self.keepalived.standing(place, server.map_or(0, |server| server.entry.weight))
    }

    fn why_weight_is_fixed(&self, place: Place) -> Option<&'static str> {
        if self.keepalived.real(place).is_some() {
            return Some("keepalived gives it its weight");
        }
        let ignores_weights =
            matches!(self.services[&place.0].scheduler.name(), "rr" | "lc" | "dh" | "fo" | "ovf");
        ignores_weights.then_some("its scheduler does not share clients out by weight. Use wrr or wlc")
    }

    fn look(&mut self, hosts: &[Host]) -> Result<Vec<Member>> {
        let mut ipvs = Ipvs::open()?;
        self.keepalived = Keepalived::observe()?;
        self.tables.clear();
        self.services = ipvs.services()?.into_iter().map(|it| (it.entry.key, it.entry)).collect();
        for &key in self.services.keys() {
            self.tables.insert(key, with_removed(&ipvs.all_servers(key)?, key, &self.keepalived));
        }
        // A keepalived that stops takes its services with it.
        ensure!(!self.tables.is_empty(), Unavailable);
        let mut members = Vec::new();
        for host in hosts {
            let endpoint =
                host.server.parse::<Endpoint>().map_err(|cause| host.not_found(Kind::Ipvs, cause))?;
            let mut found = Vec::new();
            for (service, table) in
                self.tables.iter().filter(|(key, _)| host.protocol.is_none_or(|p| p == key.protocol()))
            {
                let ports = SocketAddr::new(endpoint.ip, 0)..=SocketAddr::new(endpoint.ip, u16::MAX);
                let servers = table.range(ports).filter(|(address, _)| endpoint.matches(**address));
                found.extend(servers.map(|(_, server)| (*service, server.entry)));
            }
            keep_named_services(&mut found, host).map_err(|cause| host.not_found(Kind::Ipvs, cause))?;
            for (service, server) in found {
                let place = (service, server.address);
                let key = Key {
                    balancer: "ipvs".into(),
                    pool: service.to_string(),
                    server: server.address.to_string(),
                };
                if let Some(file) = self.track_files.get(&host.name) {
                    self.keepalived.assume(place, Some(server), file)?;
                }
                // Probe even under keepalived, whose last check may be older than the deploy.
                let is_tcp = !matches!(service, ServiceKey::Udp(_) | ServiceKey::Sctp(_));
                let tcp_port = if is_tcp { server.address.port() } else { 0 };
                let probe = host.probe(&key.pool, SocketAddr::new(endpoint.ip, tcp_port))?;
                self.places.insert(key.clone(), place);
                let setting = Setting::Weight(self.keepalived.intended_weight(place, server.weight));
                let connections = self.tables[&service][&server.address].connections;
                members.push(Member {
                    serving: server.weight > 0,
                    withheld: server.weight == 0 && setting.is_in_service(),
                    // The kernel's totals lag by seconds, so count its current connections. They expire, so a few may
                    // be missed.
                    arrivals: Arrivals {
                        epoch: 0,
                        count: u64::from(connections.active) + u64::from(connections.inactive),
                    },
                    weight: server.weight,
                    fixed_weight: self.why_weight_is_fixed(place),
                    probe,
                    ..host.member(key, setting)
                });
            }
        }
        Ok(members)
    }

    fn prepare(
        &self,
        key: ServiceKey,
        servers: BTreeMap<SocketAddr, (&Member, Traffic)>,
        floor: MinAvailable,
        wait: Option<Wait>,
    ) -> Result<Job> {
        let desired = |(address, (member, traffic)): (SocketAddr, (&Member, Traffic))| {
            let weight = match traffic {
                Traffic::Stopped | Traffic::Out | Traffic::Restored { setting: Setting::Weight(0), .. } => 0,
                Traffic::Restored { setting: Setting::Weight(full), weight, .. } => weight.unwrap_or(full),
                Traffic::Restored { setting: other, .. } => {
                    bail!("the rollout's record gives {key}/{address} the state {other}, not a weight")
                }
            };
            let track_file = self.track_files.get(&member.host).cloned();
            Ok(DesiredServer {
                weight: Some(weight),
                creates: false,
                track_file,
                ..DesiredServer::at(address.into())
            })
        };
        let servers: Vec<_> = servers.into_iter().map(desired).collect::<Result<_>>()?;
        let are_named = servers.iter().all(|server| server.track_file.is_some());
        // Only `check`, the one caller with a `wait`, refuses over a doubt: a failed host must go out regardless.
        let allow_exposure = self.allow_exposure || wait.is_none();
        let mut job =
            Job::prepare(&Desired { floor, allow_exposure, ..Desired::servers(key, servers) }, wait)?;
        // The IPVS table shows whether a named track file works, so an unreadable keepalived leaves no doubt.
        job.plan.notices.retain(|notice| !(are_named && matches!(notice, Told::KeepalivedUnread { .. })));
        let is_gone = job.plan.notices.iter().any(|notice| matches!(notice, Told::NothingToDrain(_)));
        ensure!(
            !is_gone && job.plan.service.before.is_some(),
            "something else has just removed a server of {key}; run the rollout again"
        );
        Ok(job)
    }

    /// Refuses if ending the hold would also put back a server that an operator set to weight 0.
    fn protect_operators_zeros(&self, members: &[&Member]) -> Result<()> {
        for member in members.iter().filter(|member| member.setting != self.out()) {
            let chosen = self.track_files.get(&member.host).map(PathBuf::as_path);
            let Some(file) = self.keepalived.hold_for(self.places[&member.key], chosen) else { continue };
            let mut users = self.keepalived.users(file).map(|(place, _)| place);
            if let Some(place) = users.find(|place| self.standing(*place) == Some(Standing::Overridden)) {
                bail!(
                    "{} has weight 0 behind keepalived's back, and shares {} with {}, so the end of that hold \
                     would put it back. Give it its weight, or a track file of its own",
                    named(&place),
                    file.display(),
                    member.key
                );
            }
        }
        Ok(())
    }

    /// The other servers of the members' hosts that their holds have taken out.
    fn held_with(&self, members: &[&Member]) -> Result<BTreeSet<Place>> {
        let mut others = BTreeSet::new();
        for member in members {
            let place = self.places[&member.key];
            let chosen = self.track_files.get(&member.host).map(PathBuf::as_path);
            let Some(file) = self.keepalived.hold_for(place, chosen) else { continue };
            let users = self.keepalived.users(file).map(|(user, _)| user);
            others.extend(
                users.filter(|user| user.1.ip() == place.1.ip() && self.tables.contains_key(&user.0)),
            );
        }
        for member in members {
            others.remove(&self.places[&member.key]);
        }
        if !others.is_empty() {
            // No file is written for a member that is out by other means.
            let now = Keepalived::observe()?;
            others.retain(|other| matches!(now.standing(*other, 0), None | Some(Standing::Held(..))));
        }
        Ok(others)
    }

    /// Adds the notices once each. A job sees one service, so drop its warnings of a hold shared with our own members.
    fn note(&self, notices: Vec<Told>, journal: &mut Journal) {
        for mut notice in notices {
            if let Told::SharedHold { others, .. } = &mut notice {
                others.retain(|other| !self.places.values().any(|place| place == other));
                if others.is_empty() {
                    continue;
                }
            }
            if !journal.notices.iter().any(|known| matches!(known, Notice::Ipvs(known) if *known == notice)) {
                journal.notices.push(Notice::Ipvs(notice));
            }
        }
    }
}

impl Balancer for Director {
    fn out(&self) -> Setting {
        Setting::Weight(0)
    }

    fn observe(&mut self, hosts: &[Host]) -> Result<Vec<Member>> {
        let members = self.look(hosts)?;
        // A check that fails between keepalived's answer and the kernel's looks like an operator's weight 0.
        match self.places.values().any(|place| self.standing(*place) == Some(Standing::Overridden)) {
            true => self.look(hosts),
            false => Ok(members),
        }
    }

    fn roster(&self) -> Vec<Listed> {
        let listed = |at: &SocketAddr| Listed {
            server: at.to_string(),
            address: Some(at.ip()),
            fqdn: None,
            backup: false,
        };
        self.tables.values().flat_map(|table| table.keys()).map(listed).collect()
    }

    fn check(&self, members: &[&Member], floor: MinAvailable, journal: &mut Journal) -> Result<()> {
        self.protect_operators_zeros(members)?;
        let wait = Wait { budget: Default::default(), shutdown_sessions: false, is_required: true };
        for (key, servers) in self.by_service(members.iter().map(|member| (*member, Traffic::Stopped))) {
            let mut notices = self.prepare(key, servers, floor, Some(wait))?.plan.notices;
            notices.retain(|notice| !matches!(notice, Told::LastServer(_)));
            self.note(notices, journal);
        }
        Ok(())
    }

    fn set(&self, members: &[(&Member, Traffic)], floor: MinAvailable, journal: &mut Journal) -> Result<()> {
        for (key, servers) in self.by_service(members.iter().copied()) {
            let mut outcome = self.prepare(key, servers, floor, None)?.apply(&SystemClock);
            journal.changed |= outcome.changed;
            // These notices apply only if nothing waits for the drain, and a later step does.
            let is_premature =
                |notice: &Told| matches!(notice, Told::ReusedPorts { .. } | Told::PersistentClients(_));
            outcome.plan.notices.retain(|notice| !is_premature(notice));
            self.note(outcome.plan.notices, journal);
            outcome.end?;
        }
        Ok(())
    }

    fn await_empty(
        &self,
        members: &[&Member],
        deadline: &Deadline,
        DrainPolicy { force, .. }: DrainPolicy,
        journal: &mut Journal,
    ) -> Result<Vec<String>> {
        let (mut ipvs, mut left) = (Ipvs::open()?, Vec::new());
        let mut services = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, address) in
            members.iter().map(|member| self.places[&member.key]).chain(self.held_with(members)?)
        {
            services.entry(key).or_default().insert(address);
        }
        for (key, servers) in services {
            let servers = Vec::from_iter(servers);
            let service = ipvs.service(key)?.ok_or(Refusal::MissingService(key))?.entry;
            let outcomes = drain::wait(&mut ipvs, &service, &servers, deadline)?;
            let table = ipvs.servers_with(key, &servers)?;
            for (address, outcome) in servers.into_iter().zip(outcomes) {
                let server = format!("{key}/{address}");
                // keepalived removes a server that fails its check, and then nothing reaches it.
                let may_go = self.keepalived.real((key, address)).is_some();
                ensure!(!outcome.vanished || may_go, "something else removed {server} while it was draining");
                left.extend((outcome.left.total() > 0).then(|| format!("{server} has {}", outcome.left)));
                let method = self.tables[&key][&address].entry.method;
                // A port can be used again only while the kernel remembers its connection.
                if table.get(&address).is_some_and(|it| it.connections != Default::default()) {
                    self.note(Vec::from_iter(host::sysctls().reused_ports(&service, method, true)), journal);
                }
            }
        }
        if force {
            journal.notices.extend(left.drain(..).map(Notice::NotCut));
        }
        Ok(left)
    }

    fn await_healthy(
        &self,
        members: &[(&Member, Setting)],
        deadline: &Deadline,
    ) -> Result<Vec<(Key, String)>> {
        let keys = members.iter().map(|(member, _)| (self.places[&member.key], &member.key));
        let keys =
            keys.filter(|(place, _)| self.keepalived.real(*place).is_some()).collect::<BTreeMap<_, _>>();
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let late =
            keepalived::await_weight(&mut Ipvs::open()?, &Vec::from_iter(keys.keys().copied()), deadline)?;
        Ok(late
            .into_iter()
            .map(|(place, why)| (keys[&place].clone(), format!("{}: {why}", place.0)))
            .collect())
    }

    fn sessions(&self, members: &[&Member]) -> Result<Vec<Option<u64>>> {
        let ipvs = Ipvs::open()?;
        let count = |member: &&Member| {
            let (key, address) = self.places[&member.key];
            let sessions = drain::sessions(&ipvs, &self.services[&key], &[&self.tables[&key][&address]])?;
            Ok(sessions.first().map(|sessions| sessions.total()))
        };
        members.iter().map(count).collect()
    }

    fn kept_out_by_others(&self, members: &[&Member]) -> Result<Vec<Key>> {
        if members.iter().all(|member| self.keepalived.real(self.places[&member.key]).is_none()) {
            return Ok(Vec::new());
        }
        let now = Keepalived::observe()?;
        let standing = |member: &Member| now.standing(self.places[&member.key], 0);
        let is_down = |host: &str| {
            members.iter().any(|member| member.host == host && standing(member) == Some(Standing::Down))
        };
        let waits = |member: &&&Member| {
            let ip = self.places[&member.key].1.ip();
            matches!(standing(member), Some(Standing::Held(_, holders)) if !holders.include(ip))
                && !is_down(&member.host)
        };
        Ok(members.iter().filter(waits).map(|member| member.key.clone()).collect())
    }
}

/// Fails unless the server is in every service that is named, or in some service if none is.
fn keep_named_services<T>(found: &mut Vec<(ServiceKey, T)>, host: &Host) -> Result<()> {
    let mut named = Vec::new();
    for text in host.pools.iter().flatten() {
        let spellings = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp, Protocol::Fwmark];
        let keys =
            Vec::from_iter(spellings.into_iter().flat_map(|protocol| ServiceKey::parse(protocol, text)));
        if keys.is_empty() {
            ServiceKey::parse(host.protocol.unwrap_or(Protocol::Tcp), text)?;
        }
        let is_there = found.iter().any(|(service, _)| keys.contains(service));
        ensure!(is_there, "unable to find server {} in the IPVS service {text}", host.server);
        named.extend(keys);
    }
    found.retain(|(service, _)| host.pools.is_none() || named.contains(service));
    ensure!(!found.is_empty(), "unable to find server {} in any IPVS service", host.server);
    Ok(())
}
