//! IPVS as a rollout's balancer. A server is out at weight 0.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use sluice_capacity::MinAvailable;
use sluice_ipvs::address::{Endpoint, Protocol, ServiceKey};
use sluice_ipvs::converge::Job;
use sluice_ipvs::plan::{Desired, DesiredServer, DesiredService};
use sluice_ipvs::{Ipvs, Refusal, drain};
use sluice_sys::wait::{Deadline, SystemClock};

use crate::record::{Key, Setting};
use crate::{Balancer, Host, Journal, Kind, Member, Notice, Traffic};

#[derive(Default)]
pub struct Director {
    /// Where each member that was observed is in the table.
    places: HashMap<Key, (ServiceKey, SocketAddr)>,
}

impl Director {
    fn by_service<'a, T>(
        &self,
        members: impl IntoIterator<Item = (&'a Member, T)>,
    ) -> BTreeMap<ServiceKey, BTreeMap<SocketAddr, T>> {
        let mut services = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (member, value) in members {
            let (service, address) = self.places[&member.key];
            services.entry(service).or_default().insert(address, value);
        }
        services
    }
}

impl Balancer for Director {
    fn out(&self) -> Setting {
        Setting::Weight(0)
    }

    fn observe(&mut self, hosts: &[Host]) -> Result<Vec<Member>> {
        let mut ipvs = Ipvs::open()?;
        let keys: Vec<ServiceKey> = ipvs.services()?.iter().map(|service| service.entry.key).collect();
        let tables = keys.into_iter().map(|key| Ok((key, ipvs.servers(key)?))).collect::<Result<Vec<_>>>()?;
        let mut members = Vec::new();
        for host in hosts {
            let endpoint =
                host.server.parse::<Endpoint>().map_err(|cause| host.not_found(Kind::Ipvs, cause))?;
            let mut found = Vec::new();
            for (service, table) in
                tables.iter().filter(|(key, _)| host.protocol.is_none_or(|p| p == key.protocol()))
            {
                let ports = SocketAddr::new(endpoint.ip, 0)..=SocketAddr::new(endpoint.ip, u16::MAX);
                let servers = table.range(ports).filter(|(address, _)| endpoint.matches(**address));
                found.extend(servers.map(|(_, server)| (*service, server.entry)));
            }
            keep_named_services(&mut found, host).map_err(|cause| host.not_found(Kind::Ipvs, cause))?;
            for (service, server) in found {
                let key = Key {
                    balancer: "ipvs".into(),
                    pool: service.to_string(),
                    server: server.address.to_string(),
                };
                let is_tcp = !matches!(service, ServiceKey::Udp(_) | ServiceKey::Sctp(_));
                let tcp_port = if is_tcp { server.address.port() } else { 0 };
                let probe = host.probe(&key.pool, SocketAddr::new(endpoint.ip, tcp_port))?;
                self.places.insert(key.clone(), (service, server.address));
                members.push(Member {
                    host: host.name.clone(),
                    key,
                    setting: Setting::Weight(server.weight),
                    probe,
                });
            }
        }
        Ok(members)
    }

    fn guard(&self, members: &[&Member], floor: MinAvailable) -> Result<()> {
        let services = self.by_service(members.iter().map(|member| (*member, Traffic::Stopped)));
        services.into_iter().try_for_each(|(key, servers)| prepare(key, servers, floor).map(drop))
    }

    fn set(&self, members: &[(&Member, Traffic)], floor: MinAvailable, journal: &mut Journal) -> Result<()> {
        for (key, servers) in self.by_service(members.iter().copied()) {
            let outcome = prepare(key, servers, floor)?.apply(&SystemClock);
            journal.changed |= outcome.changed;
            journal.notices.extend(outcome.plan.notices.into_iter().map(Notice::Ipvs));
            outcome.end?;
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
        let (mut ipvs, mut left) = (Ipvs::open()?, Vec::new());
        for (key, servers) in self.by_service(members.iter().map(|member| (*member, &member.key))) {
            let service = ipvs.service(key)?.ok_or(Refusal::MissingService(key))?.entry;
            let outcomes =
                drain::wait(&mut ipvs, &service, &Vec::from_iter(servers.keys().copied()), deadline)?;
            for (server, outcome) in servers.values().zip(outcomes) {
                ensure!(!outcome.vanished, "something else removed {server} while it was draining");
                left.extend((outcome.left.total() > 0).then(|| format!("{server} has {}", outcome.left)));
            }
        }
        if force {
            journal.notices.extend(left.drain(..).map(Notice::NotCut));
        }
        Ok(left)
    }

    fn await_healthy(&self, _: &[(&Member, Setting)], _: &Deadline) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }
}

fn prepare(key: ServiceKey, servers: BTreeMap<SocketAddr, Traffic>, floor: MinAvailable) -> Result<Job> {
    let desired = |(address, traffic): (SocketAddr, Traffic)| {
        let weight = match traffic {
            Traffic::Stopped | Traffic::Out => 0,
            Traffic::Restored(Setting::Weight(weight)) => weight,
            Traffic::Restored(other) => {
                bail!("the rollout's record gives {key}/{address} the state {other}, not a weight")
            }
        };
        Ok(DesiredServer { weight: Some(weight), ..DesiredServer::at(address.into()) })
    };
    let servers = servers.into_iter().map(desired).collect::<Result<_>>()?;
    let job = Job::prepare(
        &Desired { key, service: DesiredService::Untouched, servers, exclusive: false, floor },
        None,
    )?;
    // The job would add it again, with the wrong settings.
    let all_there = job.plan.servers.iter().all(|(_, step)| step.before.is_some());
    ensure!(all_there, "something else has just removed a server of {key}; run the rollout again");
    Ok(job)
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
