//! HAProxy as a rollout's balancer. A server is out in MAINT.

mod counts;

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail, ensure};
use sluice_capacity::MinAvailable;
use sluice_haproxy::ops::state::{Agent, Desired, End, Leftovers, Plan, State, Wait, Weight};
use sluice_haproxy::reply::{self, Operational, Stat, Switch};
use sluice_haproxy::{
    Access, Admin, Cause, Command, Exposure, Fault, Identity, Name, Refusal, Selection, Server, ServerId,
    Session, Snapshot, first_contact,
};
use sluice_sys::text::listed;
use sluice_sys::wait::{Clock, Deadline};

use crate::balancer::{Balancer, DrainPolicy, Traffic, Unavailable};
use crate::journal::{Journal, Notice};
use crate::member::{Host, Kind, Member, NotFound};
use crate::probe::Probe;
use crate::reading::Reading;
use crate::record::{Arrivals, Key, Setting};
use crate::survey::Listed;

/// How long an observation may be reused for the next plan, unless a command was sent meanwhile.
const FRESH: Duration = Duration::from_millis(20);
const FIXED_SHARES: &str =
    "`balance first` and `static-rr` do not share clients out by a weight that is set at run time";

pub struct Haproxy {
    access: Access,
    session: OnceCell<Session>,
    switches_agent: bool,
    drain_policy: DrainPolicy,
    /// The names of the backup servers that count towards the floor.
    backups: BTreeSet<String>,
    clock: &'static dyn Clock,
    /// The last observation.
    snapshots: Vec<Snapshot>,
    fresh_until: Cell<Option<Instant>>,
    /// Set by the first observation.
    identity: Option<Identity>,
    /// From the last observation: a server in another backend, still in service, at the address of one of the members.
    twin: Option<Exposure>,
}

impl Haproxy {
    /// `switches_agent` is whether to switch a server's agent check off while it is out.
    pub fn new(
        access: Access,
        switches_agent: bool,
        drain_policy: DrainPolicy,
        backups: BTreeSet<String>,
        clock: &'static dyn Clock,
    ) -> Self {
        Haproxy {
            access,
            session: OnceCell::new(),
            switches_agent,
            drain_policy,
            backups,
            clock,
            snapshots: Vec::new(),
            fresh_until: Cell::default(),
            identity: None,
            twin: None,
        }
    }

    fn session(&self) -> Result<&Session> {
        if let Some(session) = self.session.get() {
            return Ok(session);
        }
        Session::open(self.access.clone()).map(|session| self.session.get_or_init(|| session))
    }

    fn plan(
        &self,
        ids: BTreeSet<ServerId>,
        desired: Desired,
        journal: &mut Journal,
    ) -> Result<Plan<'static>> {
        let (selection, mut notices) = (Selection::Exactly(ids), Vec::new());
        let is_fresh = self.fresh_until.get().is_some_and(|end| self.clock.now() < end);
        let plan = Plan::on(
            is_fresh.then(|| self.snapshots.clone()),
            self.session()?,
            selection,
            desired,
            self.clock,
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
        self.fresh_until.update(|end| end.filter(|_| outcome.commands.is_empty()));
        match outcome.end? {
            End::Removed(gone) => {
                bail!("{} left HAProxy's configuration meanwhile", listed(gone, |id| id.to_string()))
            }
            end => Ok(end),
        }
    }

    fn desired(&self, traffic: Traffic) -> Result<Desired> {
        let (state, agent) = match traffic {
            Traffic::Stopped => (State::AtLeast(Admin::Drain), false),
            Traffic::Out => (State::Exactly(Admin::Maint), false),
            Traffic::Restored { setting, agent, .. } => {
                (State::Exactly(admin(setting)?), agent.unwrap_or(true))
            }
        };
        let prove_health = matches!(traffic, Traffic::Restored { .. });
        let weight = match traffic {
            Traffic::Restored { weight: Some(weight), .. } => Weight::Absolute(weight.try_into()?),
            _ => Weight::Unchanged,
        };
        Ok(Desired {
            agent: if self.switches_agent { Agent::Switched(agent) } else { Agent::Unchanged },
            prove_health,
            backups: Some(self.backups.clone()),
            weight,
            ..Desired::new(state)
        })
    }

    fn keeps_counters(&self, first: &Snapshot) -> Result<bool> {
        let worker = self.session()?.worker(0, &first.info)?;
        Ok(worker
            .next_configuration()
            .is_ok_and(|it| it.setting("stats-file").is_ok_and(|file| file.is_some())))
    }

    /// `copies` are one server in each process that has it.
    fn member(&self, host: &Host, balancer: &str, copies: &[(&Snapshot, &Server)]) -> Result<Member> {
        let servers = || copies.iter().map(|(_, server)| *server);
        // Where processes differ, use the state that is furthest out: an operator may have disabled it in only one.
        let server = servers().max_by_key(|server| server.state.admin).expect("a member is in some process");
        let key = Key {
            balancer: balancer.into(),
            pool: server.id().backend.to_string(),
            server: server.id().name.to_string(),
        };
        let setting = match server.state.admin {
            Admin::Ready => Setting::Ready,
            Admin::Drain => Setting::Drain,
            Admin::Maint => Setting::Maint,
        };
        let is_vacated = host.address.is_some_and(|address| !address.is_of(&server.state));
        let has_agent = self.switches_agent && server.state.agent != Switch::None;
        let is_unreached = |(snapshot, server): &(&Snapshot, &Server)| {
            server.stat.idle_seconds.is_none_or(|idle| u64::from(idle) >= snapshot.info.uptime)
        };
        let is_fixed = |pool: &Stat| pool.has_fixed_shares && pool.id.backend == server.id().backend;
        let first = copies[0].0;
        let has_arrivals = servers().any(|it| it.stat.total_sessions > 0);
        Ok(Member {
            fixed_weight: first.proxies.iter().any(is_fixed).then_some(FIXED_SHARES),
            serving: servers().any(Server::takes_clients),
            ramping: servers().any(|server| server.state.operational == Operational::Starting),
            agent: has_agent.then_some(server.state.agent == Switch::Enabled),
            arrivals: Arrivals {
                epoch: copies.iter().map(|(snapshot, _)| u64::from(snapshot.info.pid)).sum(),
                count: servers().map(|server| server.stat.total_sessions).sum(),
            },
            has_old_arrivals: copies.iter().all(is_unreached)
                && has_arrivals
                && self.keeps_counters(first)?,
            weight: server.state.weight.into(),
            changed_at: Some(first.info.uptime.saturating_sub(copies[0].1.stat.unchanged_seconds.into())),
            is_vacated,
            probe: if is_vacated { None } else { probe(host, server)? },
            ..host.member(key, setting)
        })
    }
}

fn admin(setting: Setting) -> Result<Admin> {
    match setting {
        Setting::Ready => Ok(Admin::Ready),
        Setting::Drain => Ok(Admin::Drain),
        Setting::Maint => Ok(Admin::Maint),
        other => bail!(
            "the rollout's record has {other}, which is not a state of HAProxy. Correct or remove that entry"
        ),
    }
}

/// Marks the error as `Unavailable` if HAProxy is not running, as on a standby, rather than misbehaving.
fn unless_stopped(error: Error) -> Error {
    let is_stopped = matches!(error.downcast_ref(), Some(Fault { cause: Cause::Missing | Cause::Stale, .. }))
        || matches!(error.downcast_ref(), Some(Refusal::NoSocket(_)));
    if is_stopped { error.context(Unavailable) } else { error }
}

impl Balancer for Haproxy {
    fn out(&self) -> Setting {
        Setting::Maint
    }

    fn observe(&mut self, hosts: &[Host]) -> Result<Vec<Member>> {
        let selections =
            hosts.iter().map(|host| selection(host).map_err(|cause| host.not_found(Kind::Haproxy, cause)));
        let selections = selections.collect::<Result<Vec<_>, _>>()?;
        let session = self.session().map_err(unless_stopped)?.clone();
        let snapshots = session.snapshots().map_err(|fault| unless_stopped(fault.into()))?;
        let identity = self.identity.take().map_or_else(|| Identity::of(&session), Ok)?;
        let balancer = self.identity.insert(identity).name.clone();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for snapshot in &snapshots {
            snapshot.servers.iter().for_each(|server| {
                by_name.entry(server.id().name.as_str()).or_default().push((snapshot, server))
            });
        }
        let mut members = Vec::new();
        for (host, selection) in hosts.iter().zip(selections) {
            let candidates = match host.address {
                Some(_) => by_name.values().flatten().collect(),
                None => Vec::from_iter(by_name.get(host.server.as_str()).into_iter().flatten()),
            };
            let mut by_id = BTreeMap::<&ServerId, Vec<_>>::new();
            for &copy in candidates.iter().copied().filter(|copy| selection.picks(copy.1)) {
                by_id.entry(copy.1.id()).or_default().push(copy);
            }
            let is_missing = by_id.is_empty()
                || host.pools.iter().flatten().any(|name| by_id.keys().all(|id| id.backend.as_str() != name));
            if let Some(misses) = is_missing.then(|| selection.misses(&snapshots)).flatten() {
                bail!(host.not_found(Kind::Haproxy, Refusal::NotFound(misses)));
            }
            if let Some(slot) =
                by_id.values().find(|copies| host.address.is_none() && is_filled_by_dns(copies[0]))
            {
                bail!(NotFound::Slot { host: host.name.clone(), slot: slot[0].1.id().to_string() });
            }
            for &copy in
                candidates.iter().copied().filter(|copy| !selection.picks(copy.1) && copy.1.is_taken_out())
            {
                let is_it =
                    |key: &Key| key.balancer == balancer && key.to_string() == copy.1.id().to_string();
                if host.recorded.iter().any(is_it) {
                    by_id.entry(copy.1.id()).or_default().push(copy);
                }
            }
            for copies in by_id.values() {
                members.push(self.member(host, &balancer, copies)?);
            }
        }
        // A user who names backends means only those, so the host's other servers are then no exposure.
        let ids: BTreeSet<ServerId> = members.iter().map(id).collect();
        let twin = hosts
            .iter()
            .all(Host::takes_every_pool)
            .then(|| Exposure::of_twin(&snapshots[0], |it| ids.contains(it.id())));
        (self.twin, self.snapshots) = (twin.flatten(), snapshots);
        self.fresh_until.set(Some(self.clock.now() + FRESH));
        Ok(members)
    }

    fn roster(&self) -> Vec<Listed> {
        let listed = |Server { stat, state }: &Server| Listed {
            server: stat.id.name.to_string(),
            address: state.ip(),
            fqdn: state.fqdn.as_ref().map(ToString::to_string),
            backup: stat.backup,
        };
        self.snapshots.iter().take(1).flat_map(|snapshot| &snapshot.servers).map(listed).collect()
    }

    fn has_restarted(&self) -> bool {
        let mut processes = self.session.get().into_iter().flat_map(Session::clients).zip(&self.snapshots);
        processes
            .any(|(client, seen)| client.info().is_ok_and(|info| info.pid != seen.info.pid && !info.stopping))
    }

    fn hurry_out(&self, members: &[&Member]) -> Result<bool> {
        // After a reload, a slot that was found by its address may be another host's.
        let ids = Vec::from_iter(
            members.iter().filter(|member| member.key.server == member.server).map(|member| id(member)),
        );
        let Some(first) = ids.first() else { return Ok(false) };
        let commands = Vec::from_iter(
            ids.iter().map(|id| vec![Command::new("set server").arg(id).words("state maint")]),
        );
        let mut were_in = false;
        for client in self.session()?.clients() {
            let states =
                client.query(Command::new("show servers state").arg(&first.backend), reply::state)?;
            were_in |= states.iter().any(|state| state.id == *first && state.admin != Admin::Maint);
            client.change(&commands, |_| {})?;
        }
        Ok(were_in)
    }

    fn is_also_called(&self, name: &str) -> bool {
        self.identity.as_ref().is_some_and(|identity| identity.includes(name))
    }

    fn check(&self, members: &[&Member], floor: MinAvailable, _: &mut Journal) -> Result<()> {
        let DrainPolicy { force, await_certainty } = self.drain_policy;
        if let Some(twin) = self.twin.clone().filter(|_| await_certainty) {
            bail!(Refusal::Exposure(twin));
        }
        let leftovers = if force { Leftovers::Cut } else { Leftovers::Ignore };
        let desired =
            Desired { floor, leftovers, allow_exposure: !await_certainty, ..self.desired(Traffic::Out)? };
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
        // Ready comes last, because a server with `track` inherits the state of the server that it tracks.
        groups
            .sort_by_key(|(traffic, _)| matches!(traffic, Traffic::Restored { setting: Setting::Ready, .. }));
        for (traffic, ids) in groups {
            self.converge(ids, Desired { floor, ..self.desired(traffic)? }, journal)?;
        }
        Ok(())
    }

    fn await_empty(
        &self,
        members: &[&Member],
        deadline: &Deadline,
        DrainPolicy { force, await_certainty }: DrainPolicy,
        journal: &mut Journal,
    ) -> Result<Vec<String>> {
        let leftovers = if force { Leftovers::Cut } else { Leftovers::Spare };
        let desired = Desired {
            wait: Wait::Empty,
            timeout: deadline.budget(),
            leftovers,
            allow_exposure: !await_certainty,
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
    ) -> Result<Vec<(Key, String)>> {
        let ready = members.iter().filter(|(_, setting)| *setting == Setting::Ready);
        let mut awaited = ready.map(|(member, _)| (id(member), &member.key)).collect::<BTreeMap<_, _>>();
        // What an operator keeps out through a tracked server is not waited for.
        let servers = self.snapshots.iter().flat_map(|snapshot| &snapshot.servers);
        if servers
            .filter(|server| server.stat.tracks.is_some())
            .any(|server| awaited.contains_key(server.id()))
        {
            for server in self.session()?.snapshots()?.iter().flat_map(|snapshot| &snapshot.servers) {
                if server.state.inherited != Admin::Ready {
                    awaited.remove(server.id());
                }
            }
        }
        let mut failures = Vec::new();
        loop {
            let (wait, timeout) = (Wait::Healthy, deadline.remaining());
            let desired =
                Desired { prove_health: true, wait, timeout, ..Desired::new(State::Exactly(Admin::Ready)) };
            let end = self.converge(awaited.keys().cloned().collect(), desired, &mut Journal::default())?;
            let (End::Blocked(sick) | End::NotHealthy(sick)) = &end else { return Ok(failures) };
            failures.extend(
                sick.iter().filter_map(|server| {
                    Some((awaited.remove(server.id())?.clone(), server.why_not_serving()))
                }),
            );
            // A blocked server ends the wait early, before the others have had their time.
            if matches!(end, End::NotHealthy(_)) {
                return Ok(failures);
            }
        }
    }

    fn sessions(&self, members: &[&Member]) -> Result<Vec<Option<u64>>> {
        if members.is_empty() {
            return Ok(Vec::new());
        }
        let desired = Desired { leftovers: Leftovers::Spare, ..Desired::new(State::AtLeast(Admin::Ready)) };
        let plan = self.plan(members.iter().copied().map(id).collect(), desired, &mut Journal::default())?;
        let servers = plan.predict().servers;
        let left: HashMap<_, _> =
            servers.iter().map(|server| (server.before.id(), server.sessions_left)).collect();
        Ok(members.iter().map(|member| left.get(&id(member)).copied().flatten()).collect())
    }

    fn counts(&self, hosts: &[Host], pools: &[String]) -> Result<Option<Reading>> {
        let pools =
            pools.iter().map(|pool| pool.parse().map_err(Error::msg)).collect::<Result<Vec<Name>>>()?;
        let hosts = hosts.iter().map(|host| Ok((host, selection(host)?))).collect::<Result<Vec<_>>>()?;
        let take = |client| Ok(first_contact(|| Snapshot::of_backends(client, &pools))?);
        let snapshots =
            self.session().and_then(|it| it.clients().iter().map(take).collect::<Result<Vec<_>>>());
        Ok(Some(counts::of(&snapshots.map_err(unless_stopped)?, &hosts)))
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
    Ok(match host.address {
        Some(address) => Selection::At(vec![address], Selection::Named { names: None, backends }.into()),
        None => Selection::Named { names: Some([name(&host.server)?].into()), backends },
    })
}

/// Whether it is a slot of a `server-template`, which may have any of a name's addresses.
fn is_filled_by_dns((snapshot, Server { state, .. }): (&Snapshot, &Server)) -> bool {
    let is_sibling =
        |other: &Server| other.id().backend == state.id.backend && state.shares_name_with(&other.state);
    state.from_srv_record || (state.fqdn.is_some() && snapshot.servers.iter().any(is_sibling))
}

fn probe(host: &Host, Server { stat, state }: &Server) -> Result<Option<Probe>, NotFound> {
    let has_request = host.probing.as_ref().is_some_and(|probing| probing.request.is_some());
    if (state.check == Switch::Enabled || stat.tracks.is_some()) && !has_request {
        return Ok(None);
    }
    // A Unix socket, or a name that is not resolved, has no address.
    let Some(address) = state.address.as_ref().and_then(|text| text.parse().ok()) else { return Ok(None) };
    host.probe(stat.id.backend.as_str(), SocketAddr::new(address, state.port.unwrap_or(0)))
}

fn id(member: &Member) -> ServerId {
    ServerId::new(&member.key.pool, &member.key.server).expect("the names come from HAProxy")
}
