//! The real steps of a rollout on a balancer in memory, for the model test in tests/unit/rollout.
//!
//! Each line of input is a request and the balancer as it stands. The answer is the reply and the balancer afterwards.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sluice::internal_rolling_step::options::Job;
use sluice::internal_rolling_step::{options, result};
use sluice_capacity::{MinAvailable, Pool};
use sluice_protocol::Report;
use sluice_rollout::guard::Guard;
use sluice_rollout::record::{Arrivals, Key, Setting};
use sluice_rollout::step::Plan;
use sluice_rollout::{Balancer, DrainPolicy, End, Host, Journal, Member, Notice, Step, Traffic, Unavailable};
use sluice_rollout::{Count, Reading, watch};
use sluice_sys::testing::FakeClock;
use sluice_sys::wait::Deadline;

const REQUESTS_PER_READING: u64 = 20;

#[derive(Serialize, Deserialize)]
struct Server {
    pool: String,
    host: String,
    setting: Setting,
    weight: u32,
    healthy: bool,
    /// Its connections outlast any wait.
    busy: bool,
    /// It passes its checks, and fails half of its requests.
    buggy: bool,
    /// It may have connections.
    connected: bool,
    /// The requests that reached it while it should have been out.
    requests: u64,
    /// What a watch sees.
    answers: u64,
    failures: u64,
}

impl Server {
    fn serves(&self) -> bool {
        self.setting == Setting::Ready && self.healthy
    }

    fn is(&self, member: &Member) -> bool {
        self.pool == member.key.pool && self.host == member.host
    }
}

#[derive(Serialize, Deserialize)]
struct State {
    servers: Vec<Server>,
    running: bool,
    /// It has old workers that cannot be seen.
    in_doubt: bool,
    reloads: u64,
    /// How many servers have had their connections cut.
    cuts: u64,
}

struct Simulated(Rc<RefCell<State>>);

impl Balancer for Simulated {
    fn out(&self) -> Setting {
        Setting::Maint
    }

    fn observe(&mut self, hosts: &[Host]) -> Result<Vec<Member>> {
        let state = self.0.borrow();
        ensure!(state.running, Unavailable);
        let member = |server: &Server| Member {
            host: server.host.clone(),
            server: server.host.clone(),
            key: Key { balancer: "lb".into(), pool: server.pool.clone(), server: server.host.clone() },
            setting: server.setting,
            serving: server.serves(),
            weight: server.weight,
            arrivals: Arrivals { epoch: state.reloads, count: server.requests },
            ..Member::default()
        };
        Ok(state
            .servers
            .iter()
            .filter(|it| hosts.iter().any(|host| host.name == it.host))
            .map(member)
            .collect())
    }

    fn check(&self, members: &[&Member], floor: MinAvailable, _: &mut Journal) -> Result<()> {
        let state = self.0.borrow();
        for name in members.iter().map(|member| &member.key.pool) {
            let pool = state.servers.iter().filter(|server| server.pool == *name);
            let serving = pool.clone().filter(|server| server.serves());
            let serving_after =
                serving.clone().filter(|server| !members.iter().any(|it| server.is(it))).count();
            floor.check(&Pool {
                name,
                servers: pool.count(),
                serving_before: serving.count(),
                serving_after,
            })?;
        }
        Ok(())
    }

    fn set(&self, members: &[(&Member, Traffic)], floor: MinAvailable, journal: &mut Journal) -> Result<()> {
        self.check(&Vec::from_iter(members.iter().map(|(member, _)| *member)), floor, journal)?;
        for server in &mut self.0.borrow_mut().servers {
            let Some((_, traffic)) = members.iter().find(|(member, _)| server.is(member)) else { continue };
            (server.setting, server.weight) = match *traffic {
                Traffic::Stopped if server.setting != Setting::Maint => (Setting::Drain, server.weight),
                Traffic::Stopped | Traffic::Out => (Setting::Maint, server.weight),
                Traffic::Restored { setting, weight, .. } => (setting, weight.unwrap_or(server.weight)),
            };
            server.connected |= server.setting == Setting::Ready;
            journal.changed = true;
        }
        Ok(())
    }

    fn await_empty(
        &self,
        members: &[&Member],
        _: &Deadline,
        drain_policy: DrainPolicy,
        journal: &mut Journal,
    ) -> Result<Vec<String>> {
        let State { servers, in_doubt, cuts, .. } = &mut *self.0.borrow_mut();
        let servers =
            Vec::from_iter(servers.iter_mut().filter(|server| members.iter().any(|it| server.is(it))));
        let busy =
            Vec::from_iter(servers.iter().filter(|it| it.busy && it.connected).map(|it| it.host.clone()));
        if !busy.is_empty() && !drain_policy.force {
            return Ok(busy);
        }
        *cuts += busy.len() as u64;
        for server in servers {
            (server.setting, server.connected) = (Setting::Maint, server.connected && *in_doubt);
        }
        journal
            .notices
            .extend(in_doubt.then_some(Notice::Haproxy(sluice_haproxy::ops::state::Notice::IdleClients(1))));
        Ok(Vec::new())
    }

    fn await_healthy(&self, members: &[(&Member, Setting)], _: &Deadline) -> Result<Vec<(Key, String)>> {
        let state = self.0.borrow();
        let sick =
            members.iter().filter(|(member, _)| state.servers.iter().any(|it| it.is(member) && !it.healthy));
        Ok(sick.map(|(member, _)| (member.key.clone(), "its check fails".into())).collect())
    }

    fn sessions(&self, members: &[&Member]) -> Result<Vec<Option<u64>>> {
        Ok(vec![None; members.len()])
    }

    fn counts(&self, hosts: &[Host], _: &[String]) -> Result<Option<Reading>> {
        let State { servers, reloads, running, .. } = &mut *self.0.borrow_mut();
        ensure!(*running, Unavailable);
        let count = |server: &mut Server| {
            let requests = REQUESTS_PER_READING * u64::from(server.serves());
            server.answers += requests;
            server.failures += requests / 2 * u64::from(server.buggy);
            Count {
                host: hosts.iter().any(|host| host.name == server.host).then(|| server.host.clone()),
                pool: server.pool.clone(),
                server: server.host.clone(),
                epoch: reloads.to_string(),
                in_service: server.setting == Setting::Ready,
                serving: server.serves(),
                attempts: server.answers,
                answers: server.answers,
                bad_answers: server.failures,
                ..Count::default()
            }
        };
        Ok(Some(Reading { rows: servers.len(), counts: servers.iter_mut().map(count).collect() }))
    }
}

fn step(request: Map<String, Value>, mut balancer: Box<Simulated>, report: &mut Report) -> Result<()> {
    let job =
        sluice_protocol::read_options::<options::Options>(request).expect("a request is valid").into_job()?;
    let Job::Step(desired, _) = job else { bail!("only a balancer with pools is simulated") };
    let (clock, mut journal) = (FakeClock::default(), Journal::default());
    let end = match desired.step {
        Step::Guard => Guard { desired, balancer }.run(&clock, &mut journal),
        Step::Watch => watch::read(desired, &mut *balancer).map(|reading| {
            journal.reading = reading;
            End::Reached
        }),
        _ => Plan::new(desired, balancer, &mut journal).and_then(|plan| plan.apply(&clock, &mut journal)),
    };
    result::write_journal(&journal, report);
    result::write(end.inspect_err(|error| result::write_cause(error, report))?, 0, report)
}

fn main() -> Result<()> {
    for line in io::stdin().lines() {
        let (request, state) = serde_json::from_str(&line?)?;
        let (state, mut report, mut reply) = (Rc::new(RefCell::new(state)), Report::default(), Vec::new());
        if let Err(error) = step(request, Simulated(state.clone()).into(), &mut report) {
            report.set_each(json!({"failed": true, "msg": format!("{error:#}")}));
        }
        report.write_to(&mut reply)?;
        let reply = String::from_utf8(reply)?;
        println!("[{},{}]", reply.trim_end(), serde_json::to_string(&*state.borrow())?);
    }
    Ok(())
}
