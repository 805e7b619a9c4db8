//! A rollout's steps on HAProxy, each a run of the haproxy module.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::{fs, iter};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};
use sluice_capacity::MinAvailable;
use sluice_haproxy::reply::Switch;
use sluice_haproxy::task::{self, Task, why_not_serving};
use sluice_haproxy::{Address, Admin, Client, Server, ServerId, Snapshot, Sockets, first_contact};
use sluice_protocol::{Module, Report};
use sluice_wait::Deadline;

use crate::balancer::{Balancer, Seat};
use crate::nested;
use crate::params::{BalancerParams, Params, ServerParams};
use crate::probe::Probe;
use crate::record::{Key, Setting};

struct Haproxy {
    options: BalancerParams,
    clients: Vec<Client>,
}

pub fn observe(params: &Params) -> Result<(Box<dyn Balancer>, Vec<Seat>)> {
    let mut haproxy = Haproxy { options: params.balancer.clone(), clients: Vec::new() };
    let names = Vec::from_iter(params.servers.iter().map(|wanted| &wanted.server));
    let valid = haproxy.params(json!({"state": "drain", "host": names}))?;
    haproxy.clients = Sockets::find(valid.socket, valid.master_socket)?.clients;
    let balancer = haproxy.identity();
    let mut by_name = HashMap::<_, Vec<_>>::new();
    let servers = haproxy.servers()?;
    for server in &servers {
        by_name.entry(server.id().name.as_str()).or_default().push(server);
    }

    let mut seats = Vec::new();
    for wanted in &params.servers {
        let mut by_backend = BTreeMap::<&str, &Server>::new();
        for &server in by_name.get(wanted.server.as_str()).into_iter().flatten() {
            let backend = server.id().backend.as_str();
            if wanted.backend.as_ref().is_none_or(|backends| backends.iter().any(|name| name == backend)) {
                // Where processes differ, the operator's word to any of them counts.
                let kept = by_backend.entry(backend).or_insert(server);
                *kept = if server.state.admin > kept.state.admin { server } else { kept };
            }
        }
        if by_backend.is_empty()
            || wanted.backend.iter().flatten().any(|name| !by_backend.contains_key(&**name))
        {
            return Err(haproxy.not_found(wanted));
        }
        for (backend, server) in by_backend {
            seats.push(Seat {
                host: wanted.host.clone(),
                key: Key { balancer: balancer.clone(), pool: backend.into(), server: wanted.server.clone() },
                setting: match server.state.admin {
                    Admin::Ready => Setting::Ready,
                    Admin::Drain => Setting::Drain,
                    Admin::Maint => Setting::Maint,
                },
                probe: probe(wanted, server)?,
            });
        }
    }
    Ok((Box::new(haproxy), seats))
}

fn probe(wanted: &ServerParams, Server { stat, state }: &Server) -> Result<Option<Probe>> {
    if state.check == Switch::Enabled || stat.tracks.is_some() {
        return Ok(None);
    }
    // A Unix socket, or a name that is not resolved, has no address.
    let Some(address) = state.address.as_ref().and_then(|text| text.parse().ok()) else { return Ok(None) };
    wanted.probe(stat.id.backend.as_str(), SocketAddr::new(address, state.port.unwrap_or(0)))
}

fn id(seat: &Seat) -> ServerId {
    ServerId::new(&seat.key.pool, &seat.key.server).expect("the names come from HAProxy")
}

impl Haproxy {
    /// The same however the sockets are spelled or ordered.
    fn identity(&self) -> String {
        let spelled = |client: &Client| match client.address() {
            Address::Unix(path) => fs::canonicalize(path).unwrap_or(path.clone()).display().to_string(),
            tcp => tcp.to_string(),
        };
        self.clients.iter().map(spelled).min().unwrap_or_default()
    }

    fn servers(&self) -> Result<Vec<Server>> {
        let mut servers = Vec::new();
        for client in &self.clients {
            servers.extend(first_contact(|| Snapshot::take(client))?.servers);
        }
        Ok(servers)
    }

    /// The seats' servers that `select` holds for, in any process.
    fn find(&self, seats: &[&Seat], select: impl Fn(&Server) -> bool) -> Result<HashMap<ServerId, Server>> {
        let ids: HashSet<ServerId> = seats.iter().copied().map(id).collect();
        let servers =
            self.servers()?.into_iter().filter(|server| ids.contains(server.id()) && select(server));
        Ok(servers.map(|server| (server.id().clone(), server)).collect())
    }

    /// The haproxy module's own complaint, which names close matches.
    fn not_found(&self, wanted: &ServerParams) -> anyhow::Error {
        let arguments = json!({"state": "drain", "host": [wanted.server], "backend": wanted.backend});
        let plan = self.params(arguments).and_then(|params| Task::plan(params, &mut Report::default()));
        let cause = plan.err().unwrap_or_else(|| anyhow!("unable to find server {}", wanted.server));
        cause.context(format!("check server and backend in the sluice_balancers of {}", wanted.host))
    }

    fn params(&self, mut arguments: Value) -> Result<task::Params> {
        let BalancerParams { socket, master_socket, state_file, .. } = &self.options;
        arguments["socket"] = json!(socket);
        arguments["master_socket"] = json!(master_socket);
        arguments["state_file"] = json!(state_file);
        arguments["fail_on_not_found"] = json!(true);
        nested::params::<Task>(arguments)
    }

    fn params_for(&self, seats: &[&Seat], mut arguments: Value) -> Result<task::Params> {
        arguments["host"] = seats.iter().map(|seat| seat.key.server.as_str()).collect();
        let only = Some(seats.iter().copied().map(id).collect());
        Ok(task::Params { only, ..self.params(arguments)? })
    }

    fn run(&self, seats: &[&Seat], arguments: Value, report: &mut Report) -> Result<()> {
        match seats {
            [] => Ok(()),
            _ => nested::run::<Task>(self.params_for(seats, arguments)?, report),
        }
    }
}

impl Balancer for Haproxy {
    fn out(&self) -> Setting {
        Setting::Maint
    }

    fn guard(&self, seats: &[&Seat], floor: MinAvailable) -> Result<()> {
        let params = self.params_for(seats, json!({"state": "drain", "min_available": floor.to_string()}))?;
        Task::plan(params, &mut Report::default()).map(drop)
    }

    fn stop(&self, seats: &[&Seat], floor: MinAvailable, report: &mut Report) -> Result<()> {
        let agent = self.options.agent;
        self.run(seats, json!({"state": "drain", "min_available": floor.to_string(), "agent": agent}), report)
    }

    fn drain(&self, seats: &[&Seat], deadline: &Deadline, force: bool, report: &mut Report) -> Result<()> {
        let arguments = json!({
            "state": "disabled", "agent": self.options.agent, "wait_connections": true, "shutdown_sessions": force,
            "wait_retries": deadline.budget().as_secs(), "wait_interval": 1,
        });
        // The module's advice is about its own options.
        self.run(seats, arguments, report).or_else(|error| {
            match error.to_string().split_once(". The server stays") {
                Some((left, _)) => bail!("{left}. {}", crate::balancer::NOT_DRAINED_ADVICE),
                None => Err(error),
            }
        })
    }

    fn disable(&self, seats: &[&Seat], report: &mut Report) -> Result<()> {
        self.run(seats, json!({"state": "disabled", "agent": self.options.agent}), report)
    }

    fn enable(&self, seats: &[&Seat], report: &mut Report) -> Result<()> {
        if seats.is_empty() {
            return Ok(());
        }
        let servers = self.servers()?;
        let servers: HashMap<&ServerId, &Server> =
            servers.iter().map(|server| (server.id(), server)).collect();
        let ours: HashSet<ServerId> = seats.iter().copied().map(id).collect();
        // One that tracks a server which stays out cannot pass a check, and needs no holding back.
        let is_blocked = |seat: &&Seat| {
            let tracked = |server: &&Server| servers.get(server.stat.tracks.as_ref()?).copied();
            let mut chain = iter::successors(servers.get(&id(seat)).copied(), tracked).take(servers.len());
            chain.any(|server| server.state.admin != Admin::Ready && !ours.contains(server.id()))
        };
        let (blocked, free): (Vec<&Seat>, Vec<&Seat>) = seats.iter().copied().partition(is_blocked);
        for (seats, hold) in [(blocked, false), (free, true)] {
            let has_agent =
                |seat: &&Seat| servers.get(&id(seat)).is_some_and(|s| s.state.agent != Switch::None);
            let agent = self.options.agent && seats.iter().any(has_agent);
            // A wait is what holds traffic off until a check passes. With no time to wait it fails, having done that.
            let arguments = json!({"state": "enabled", "agent": agent, "wait": hold, "wait_retries": 0});
            if let Err(error) = self.run(&seats, arguments, report)
                && !error.is::<task::NotHealthy>()
            {
                return Err(error);
            }
        }
        let draining = Vec::from_iter(seats.iter().copied().filter(|seat| seat.setting == Setting::Drain));
        self.run(&draining, json!({"state": "drain"}), report)
    }

    fn await_checks(&self, seats: &[&Seat], deadline: &Deadline) -> Result<Vec<(String, String)>> {
        // What an operator keeps out, through a tracked server too, is not waited for.
        let inheriting = self.find(seats, |server| server.state.inherited != Admin::Ready)?;
        let is_due = |seat: &&Seat| seat.setting == Setting::Ready && !inheriting.contains_key(&id(seat));
        let seats: Vec<&Seat> = seats.iter().copied().filter(is_due).collect();
        let seconds = deadline.remaining().as_secs_f64().ceil();
        let arguments =
            json!({"state": "enabled", "wait": true, "wait_retries": seconds, "wait_interval": 1});
        match self.run(&seats, arguments, &mut Report::default()) {
            Err(error) if error.is::<task::NotHealthy>() => {
                let is_sick =
                    |server: &Server| !server.is_healthy() || server.effective_admin() != Admin::Ready;
                let sick = self.find(&seats, is_sick).context(error)?;
                let cause = |seat: &&Seat| Some((seat.host.clone(), why_not_serving(sick.get(&id(seat))?)));
                Ok(seats.iter().filter_map(cause).collect())
            }
            outcome => outcome.map(|()| Vec::new()),
        }
    }
}
