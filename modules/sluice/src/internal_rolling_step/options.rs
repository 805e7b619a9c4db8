use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use sluice_capacity::MinAvailable;
use sluice_haproxy::{Access, Address, Endpoint, StateFile};
use sluice_ipvs::address::Protocol;
use sluice_protocol::{opt, options};
use sluice_rollout::kinds::haproxy::Haproxy;
use sluice_rollout::kinds::ipvs::Director;
use sluice_rollout::kinds::vrrp::{Pool, Service, Vrrp};
use sluice_rollout::probe::{HostName, Probing, Request, UrlPath};
use sluice_rollout::ramp::Share;
use sluice_rollout::record::{self, Owner};
use sluice_rollout::{Balancer, Claimant, Cordoning, Desired, DrainPolicy, Host, Kind, Step};

use super::vrrp::{Peer, PeerStep};
use crate::shared::Attended;
use crate::shared::lvs_options::PROTOCOLS;

const STEPS: &[&str] = &[
    "check", "stop", "drain", "undo", "start", "restore", "survey", "release", "status", "watch", "eject",
    "weigh", "note", "forget", "guard", "inspect", "yield", "resume",
];

options! {
    pub struct Options {
        /// V(check) only sees that the servers can be taken out. V(stop) also records them and stops new
        /// traffic. V(drain) also waits for their connections. V(undo) reverses what one O(run) did.
        ///
        /// V(start) lets HAProxy begin to check the recorded servers. V(restore) also waits until they are
        /// healthy, restores them and forgets them.
        ///
        /// V(survey) only reads who has which hosts out. V(release) drains the hosts as failed, and releases them.
        ///
        /// V(status) only reads how each server stands. V(watch) only counts how their requests have fared.
        /// V(weigh) gives restored servers their O(share). V(note) only records what is unfinished on the hosts.
        /// V(eject) takes servers out without waiting. V(forget) drops the servers from the record, and
        /// leaves them as they are. V(guard) keeps drained servers out until the timeout, or the owner's next step.
        ///
        /// For VRRP, V(inspect) waits until the machine is fit to take over, and tells how it stands. V(yield)
        /// prepares for another to take O(addresses) within O(timeout). V(resume) ends that, and inspects.
        step: AnyStep = opt::string().required().choices(STEPS),
        /// The balancer on this machine.
        balancer: BalancerOptions = opt::dict::<BalancerOptions>().required(),
        /// The hosts to act on.
        servers: Vec<ServerOptions> = opt::list(opt::dict::<ServerOptions>()).required(),
        /// The id of the batch, so that V(undo) puts back only what that batch took out.
        run: String = opt::string().default("none"),
        /// Seconds to wait for connections to end, or for health.
        timeout: u64 = opt::int().default("120").range(0, 31_536_000),
        /// Go on when connections remain; HAProxy cuts them.
        shutdown_sessions: bool = opt::flag(),
        /// As in M(sluice.lb.haproxy).
        min_available: MinAvailable = opt::string().default("1"),
        /// Who owns the hosts from now on. The step is refused a host that another owner has locked.
        owner: OwnerOptions = opt::dict::<OwnerOptions>().required(),
        /// The ids of dead owners, whose hosts this one takes.
        take_over: Option<Vec<String>> = opt::list(opt::string()),
        /// The hosts that this owner has taken out. Those that are not out any more are C(exposed).
        taken_out: Option<Vec<String>> = opt::list(opt::string()),
        /// The hosts that served here when the owner's run began. Each must pass the checks of some pool.
        served: Option<Vec<String>> = opt::list(opt::string()),
        /// The backup servers that count towards O(min_available).
        backups: Option<Vec<String>> = opt::list(opt::string()),
        /// Return all the balancer's servers, and not only its backups.
        list_servers: bool = opt::flag(),
        /// What earlier steps returned as C(entries), in case the record has been deleted.
        entries: Option<Vec<String>> = opt::list(opt::string()),
        /// Release the hosts as soon as they are drained.
        releases: bool = opt::flag(),
        /// While there are C(doubts) that time can end, go on waiting until the timeout. For IPVS, refuse those
        /// that it cannot.
        await_certainty: bool = opt::flag(),
        /// For servers that are to be watched, the percentage of their weight that they get. With it, V(restore)
        /// does not forget them.
        share: Option<u8> = opt::int().range(1, 100),
        /// What earlier steps returned as C(pools). V(watch) then need not read the whole balancer.
        watched_pools: Option<Vec<String>> = opt::list(opt::string()),
        /// How often V(watch) probes a server whose requests the balancer does not count.
        probes: u8 = opt::int().default("1").range(1, 100),
        /// What becomes of the hosts' cordons. Without this, the step is refused a host that has one.
        cordon: Option<Cordoning> = opt::string().choices(&["set", "keep"]),
        /// For VRRP, what serves on the machine that this one stands in for, as C(vrrp) gives it.
        pools: Option<Vec<Pool>> = opt::list(opt::string()),
        /// What keepalived's checks added to all its priorities before the hold. V(inspect) waits for that again.
        boost: Option<i32> = opt::int(),
        /// For a machine that returns, the VRRP instances that were in FAULT before the hold. All that the others
        /// track must pass.
        faulted: Option<Vec<String>> = opt::list(opt::string()),
        /// The virtual addresses to V(yield).
        addresses: Option<Vec<IpAddr>> = opt::list(opt::string()),
    }

    pub struct OwnerOptions {
        /// Tells one run from another.
        id: String = opt::string().required(),
        /// Who started it.
        user: String = opt::string().default(""),
        /// The name of the machine that it runs on.
        controller: String = opt::string().default(""),
        /// Whether it is the playbook or a role.
        by: String = opt::string().default("playbook").choices(&["playbook", "role"]),
        /// Why it runs.
        reason: String = opt::string().default(""),
        /// Identifies the boot and the PID namespace, within which process ids can be compared.
        machine: String = opt::string().default(""),
        /// Its process id.
        pid: u32 = opt::int().default("0"),
        /// When its process started, to detect a reused id.
        started: String = opt::string().default(""),
    }

    pub struct BalancerOptions {
        /// The kind of balancer. For V(tasks), this module only probes the servers.
        r#type: Kind = opt::string().default("haproxy").choices(&["haproxy", "ipvs", "vrrp", "tasks"]),
        /// As in M(sluice.lb.haproxy).
        socket: Option<Vec<Address>> = opt::list(opt::path()),
        /// As in M(sluice.lb.haproxy).
        master_socket: Option<Vec<Address>> = opt::list(opt::path()),
        /// As in M(sluice.lb.haproxy).
        state_file: Option<StateFile> = opt::path(),
        /// Whether to switch a server's agent check off while it is out.
        agent: bool = opt::boolean().default("true"),
        /// The record's folder. By default C(/var/lib/sluice.lb) for root, and C(~/.local/state/sluice.lb)
        /// for other users.
        record_dir: Option<PathBuf> = opt::path(),
        /// Before a virtual address moves, delay its new connections and let the open ones finish.
        hold_connections: bool = opt::boolean().default("true"),
        /// How long that may last, in seconds.
        hold_timeout: u64 = opt::int().default("10").range(0, 3600),
    }

    pub struct ServerOptions {
        /// The host's name in the inventory.
        host: String = opt::string().required(),
        /// Its name in HAProxy. For the other kinds, its address, with or without a port.
        server: String = opt::string().required(),
        /// For HAProxy, its address, by which it is found in place of its name.
        address: Option<Endpoint> = opt::string(),
        /// HAProxy's backends. By default, all that have the server.
        backend: Option<Vec<String>> = opt::list(opt::string()),
        /// IPVS's services. By default, all that have the server.
        service_address: Option<Vec<String>> = opt::list(opt::string()),
        /// Only IPVS's services of this protocol.
        protocol: Option<Protocol> = opt::string().choices(PROTOCOLS),
        /// For IPVS, as in M(sluice.lb.lvs_server). For VRRP, the file that puts every instance in FAULT.
        track_file: Option<PathBuf> = opt::path(),
        /// Whether to probe a server that the balancer does not check itself.
        probe: bool = opt::boolean().default("true"),
        /// The TCP port to probe. By default, the server's.
        probe_port: Option<u16> = opt::int().range(1, 65535),
        /// Makes the probe an HTTP GET of this path, which must give 2xx or 3xx.
        /// Such a probe is made even where the balancer checks the server.
        probe_path: Option<UrlPath> = opt::string(),
        /// Makes that GET over TLS. The certificate is not checked.
        probe_https: bool = opt::flag(),
        /// That GET's Host header, and the name that it asks for in TLS. By default, the server's address.
        probe_host: Option<HostName> = opt::string(),
        /// Where it must pass the balancer's checks: in V(all) the pools where it served, or in V(any) one.
        health: Health = opt::string().default("all").choices(&["all", "any"]),
        /// The handlers that were notified and have not run, to keep in the record. By default they stay as they are.
        handlers: Option<Vec<String>> = opt::list(opt::string()),
        /// Whether it has a build that has failed a watch, to keep in the record. By default that stays as it is.
        has_bad_build: Option<bool> = opt::boolean(),
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
pub enum AnyStep {
    Recorded(Step),
    Peer(PeerStep),
}

pub enum Job {
    Step(Desired, Box<dyn Balancer>),
    Probes(Desired),
    Peer(Peer),
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    All,
    Any,
}

impl From<OwnerOptions> for Owner {
    fn from(OwnerOptions { id, user, controller, by, reason, machine, pid, started }: OwnerOptions) -> Self {
        Owner { id, user, controller, by, reason, machine, pid, started }
    }
}

impl Options {
    pub fn into_job(self) -> Result<Job> {
        ensure!(!self.servers.is_empty(), "option servers is an empty list");
        for server in self.servers.iter().filter(|server| server.probe_path.is_none()) {
            let has_details = server.probe_https || server.probe_host.is_some();
            ensure!(
                !has_details,
                "probe_https and probe_host need a probe_path, which {} lacks",
                server.host
            );
        }
        let (balancer, kind) = (&self.balancer, self.balancer.r#type);
        let track_file = |server: &ServerOptions| Some((server.host.clone(), server.track_file.clone()?));
        let track_files: HashMap<_, _> = self.servers.iter().filter_map(track_file).collect();
        let hosts = Vec::from_iter(self.servers.into_iter().map(|server| server.into_host(kind)));
        let record_folder = (balancer.record_dir.clone().or_else(sluice_sys::file::state_folder))
            .context("HOME is not set, so set record_dir in sluice_balancers");
        // Probes keep no record.
        let record_folder = if kind == Kind::Tasks { PathBuf::new() } else { record_folder? };
        let (sockets, masters) = (balancer.socket.clone(), balancer.master_socket.clone());
        let state_file = balancer.state_file.clone().unwrap_or_default();
        let drain_policy =
            DrainPolicy { force: self.shutdown_sessions, await_certainty: self.await_certainty };
        let balancer: Option<Box<dyn Balancer>> = match kind {
            Kind::Haproxy => Some(Box::new(Haproxy::new(
                Access { sockets, masters, state_file },
                balancer.agent,
                drain_policy,
                self.backups.into_iter().flatten().collect(),
                &Attended,
            ))),
            Kind::Ipvs => Some(Box::new(Director::new(track_files, !self.await_certainty))),
            Kind::Tasks => None,
            Kind::Vrrp => {
                let probing = hosts[0].probing.as_ref();
                let is_probed = probing.is_some_and(|it| it.port.is_some() || it.request.is_some());
                let probe = if is_probed { hosts[0].probe_by_name()? } else { None };
                let (is_checked, expected) = (probing.is_some(), self.pools.unwrap_or_default());
                let vrrp = Vrrp {
                    service: Service {
                        haproxy: Access { sockets, masters, state_file },
                        is_checked,
                        probe,
                        expected,
                    },
                    track_file: track_files.into_values().next(),
                    delay: balancer.hold_connections.then(|| Duration::from_secs(balancer.hold_timeout)),
                    faulted: self.faulted,
                    boost: self.boost,
                    record_folder: record_folder.clone(),
                    clock: &Attended,
                };
                if let AnyStep::Peer(step) = self.step {
                    let (timeout, force) = (Duration::from_secs(self.timeout), self.shutdown_sessions);
                    let addresses = self.addresses.unwrap_or_default();
                    return Ok(Job::Peer(Peer { step, vrrp, timeout, addresses, force }));
                }
                Some(Box::new(vrrp))
            }
        };
        let AnyStep::Recorded(step) = self.step else { bail!("that step is only for the type vrrp") };
        let remembered = self.entries.iter().flatten().map(|text| record::parse(text.as_bytes()));
        let desired = Desired {
            remembered: remembered.collect::<Result<Vec<_>>>()?.concat(),
            lists_servers: self.list_servers,
            step,
            hosts,
            run: self.run,
            timeout: Duration::from_secs(self.timeout),
            claimant: Claimant {
                owner: self.owner.into(),
                dead_owners: self.take_over.unwrap_or_default(),
                served: self.served.unwrap_or_default(),
                taken_out: self.taken_out.unwrap_or_default(),
                cordoning: self.cordon,
            },
            releases: self.releases,
            drain_policy,
            floor: self.min_available,
            share: self.share.map(Share),
            watched_pools: self.watched_pools.unwrap_or_default(),
            probes: self.probes,
            record_folder,
        };
        Ok(match balancer {
            Some(balancer) => Job::Step(desired, balancer),
            None => Job::Probes(desired),
        })
    }
}

impl ServerOptions {
    fn into_host(self, kind: Kind) -> Host {
        let request =
            self.probe_path.map(|path| Request { path, https: self.probe_https, host: self.probe_host });
        Host {
            name: self.host,
            server: self.address.map_or(self.server, |address| address.to_string()),
            address: self.address,
            recorded: Vec::new(),
            pools: match kind {
                Kind::Haproxy => self.backend,
                Kind::Ipvs => self.service_address,
                Kind::Vrrp | Kind::Tasks => None,
            },
            protocol: self.protocol,
            any_pool: self.health == Health::Any,
            handlers: self.handlers,
            has_bad_build: self.has_bad_build,
            probing: self.probe.then_some(Probing { port: self.probe_port, request }),
        }
    }
}
