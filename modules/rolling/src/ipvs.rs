//! A rollout's steps on IPVS, where a server is out at weight 0.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use sluice_capacity::MinAvailable;
use sluice_lvs::address::{Endpoint, Protocol, ServiceKey};
use sluice_lvs::job::{Job, missing_service};
use sluice_lvs::plan::{Request, WantedServer, WantedService};
use sluice_lvs::task::{Tense, carry_out};
use sluice_lvs::{Ipvs, drain};
use sluice_protocol::Report;
use sluice_wait::Deadline;

use crate::balancer::{Balancer, NOT_DRAINED_ADVICE, Seat};
use crate::params::{Params, ServerParams};
use crate::record::{Key, Setting};

const OUT: Setting = Setting::Weight(0);
const NO_FLOOR: MinAvailable = MinAvailable::Count(0);

struct Director {
    places: HashMap<Key, (ServiceKey, SocketAddr)>,
}

pub fn observe(params: &Params) -> Result<(Box<dyn Balancer>, Vec<Seat>)> {
    let mut ipvs = Ipvs::open()?;
    let keys: Vec<ServiceKey> = ipvs.services()?.iter().map(|service| service.entry.key).collect();
    let tables = keys.into_iter().map(|key| Ok((key, ipvs.servers(key)?))).collect::<Result<Vec<_>>>()?;
    let (mut places, mut seats) = (HashMap::new(), Vec::new());
    for wanted in &params.servers {
        let advice =
            || format!("check server and service_address in the sluice_balancers of {}", wanted.host);
        let endpoint: Endpoint = wanted.server.parse().with_context(advice)?;
        let mut found = Vec::new();
        for (service, table) in
            tables.iter().filter(|(key, _)| wanted.protocol.is_none_or(|p| p == key.protocol()))
        {
            let ports = SocketAddr::new(endpoint.ip, 0)..=SocketAddr::new(endpoint.ip, u16::MAX);
            let servers = table.range(ports).filter(|(address, _)| endpoint.matches(**address));
            found.extend(servers.map(|(_, server)| (*service, server.entry)));
        }
        keep_named_services(&mut found, wanted).with_context(advice)?;
        for (service, server) in found {
            let key = Key {
                balancer: "ipvs".into(),
                pool: service.to_string(),
                server: server.address.to_string(),
            };
            let tcp_port = if matches!(service, ServiceKey::Udp(_) | ServiceKey::Sctp(_)) {
                0
            } else {
                server.address.port()
            };
            let probe = wanted.probe(&key.pool, SocketAddr::new(endpoint.ip, tcp_port))?;
            places.insert(key.clone(), (service, server.address));
            seats.push(Seat {
                host: wanted.host.clone(),
                key,
                setting: Setting::Weight(server.weight),
                probe,
            });
        }
    }
    Ok((Box::new(Director { places }), seats))
}

/// Fails unless the server is in every service that is named, or in some service if none is.
fn keep_named_services<T>(found: &mut Vec<(ServiceKey, T)>, wanted: &ServerParams) -> Result<()> {
    let mut named = Vec::new();
    for text in wanted.service_address.iter().flatten() {
        let spellings = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp, Protocol::Fwmark];
        let keys =
            Vec::from_iter(spellings.into_iter().flat_map(|protocol| ServiceKey::parse(protocol, text)));
        if keys.is_empty() {
            ServiceKey::parse(wanted.protocol.unwrap_or(Protocol::Tcp), text)?;
        }
        let is_there = found.iter().any(|(service, _)| keys.contains(service));
        ensure!(is_there, "unable to find server {} in the IPVS service {text}", wanted.server);
        named.extend(keys);
    }
    found.retain(|(service, _)| wanted.service_address.is_none() || named.contains(service));
    ensure!(!found.is_empty(), "unable to find server {} in any IPVS service", wanted.server);
    Ok(())
}

impl Director {
    fn by_service<'a>(&self, seats: &[&'a Seat]) -> BTreeMap<ServiceKey, BTreeMap<SocketAddr, &'a Seat>> {
        let mut services = BTreeMap::<_, BTreeMap<_, _>>::new();
        for &seat in seats {
            let (service, address) = self.places[&seat.key];
            services.entry(service).or_default().insert(address, seat);
        }
        services
    }

    /// Prepares a job for each service in turn, and hands it to `finish`.
    fn weigh(
        &self,
        seats: &[&Seat],
        setting: impl Fn(&Seat) -> Setting,
        min_available: MinAvailable,
        mut finish: impl FnMut(&mut Job) -> Result<()>,
    ) -> Result<()> {
        for (key, seats) in self.by_service(seats) {
            let wanted = |(address, seat): (SocketAddr, &Seat)| match setting(seat) {
                Setting::Weight(weight) => {
                    Ok(WantedServer { weight: Some(weight), ..WantedServer::at(address.into()) })
                }
                other => bail!("the rollout's record gives {} the state {other}, not a weight", seat.key),
            };
            let servers = seats.into_iter().map(wanted).collect::<Result<_>>()?;
            let request =
                Request { key, service: WantedService::Untouched, servers, exclusive: false, min_available };
            let mut job = Job::prepare(&request, None)?;
            // The job would add it again, with the wrong settings.
            let all_there = job.plan.servers.iter().all(|(_, step)| step.before.is_some());
            ensure!(all_there, "something else has just removed a server of {key}; run the rollout again");
            finish(&mut job)?;
        }
        Ok(())
    }
}

impl Balancer for Director {
    fn out(&self) -> Setting {
        OUT
    }

    fn guard(&self, seats: &[&Seat], floor: MinAvailable) -> Result<()> {
        self.weigh(seats, |_| OUT, floor, |_| Ok(()))
    }

    fn stop(&self, seats: &[&Seat], floor: MinAvailable, report: &mut Report) -> Result<()> {
        self.weigh(seats, |_| OUT, floor, |job| carry_out(job, Tense::Done, report))
    }

    fn drain(&self, seats: &[&Seat], deadline: &Deadline, force: bool, report: &mut Report) -> Result<()> {
        let mut ipvs = Ipvs::open()?;
        for (key, seats) in self.by_service(seats) {
            let service = ipvs.service(key)?.with_context(|| missing_service(key))?.entry;
            let outcomes =
                drain::wait(&mut ipvs, &service, &Vec::from_iter(seats.keys().copied()), deadline)?;
            for (seat, outcome) in seats.values().zip(outcomes) {
                ensure!(!outcome.vanished, "something else removed {} while it was draining", seat.key);
                if outcome.left.total() > 0 {
                    let left = format!(
                        "not drained: after {:?}, {} has {}",
                        deadline.budget(),
                        seat.key,
                        outcome.left
                    );
                    ensure!(force, "{left}. {NOT_DRAINED_ADVICE}");
                    report.warn(format!("{left}. Going on; IPVS cannot cut them"));
                }
            }
        }
        Ok(())
    }

    fn disable(&self, seats: &[&Seat], report: &mut Report) -> Result<()> {
        self.stop(seats, NO_FLOOR, report)
    }

    fn enable(&self, seats: &[&Seat], report: &mut Report) -> Result<()> {
        self.weigh(seats, |seat| seat.setting, NO_FLOOR, |job| carry_out(job, Tense::Done, report))
    }

    fn await_checks(&self, _: &[&Seat], _: &Deadline) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }
}
