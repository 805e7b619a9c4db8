//! The loop's decisions, as tables. Nothing here talks to HAProxy, and time passes only on demand.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use sluice_capacity::MinAvailable;
use sluice_sys::testing::FakeClock;
use sluice_sys::wait::{Clock, Deadline};

use super::floor::Loss;
use super::member::Member;
use super::proof::Leader;
use super::waiting::must_stop_sticky_clients;
use super::{Agent, Desired, Leftovers, State, Wait, Weight};
use crate::Admin::{self, Drain, Maint, Ready};
use crate::reply::{Info, Operational, Switch};
use crate::runtime::testing::server;
use crate::{Refusal, Server, Snapshot};

const SECOND: Duration = Duration::from_secs(1);

fn with(mut server: Server, edit: impl FnOnce(&mut Server)) -> Server {
    edit(&mut server);
    server
}

fn exactly(admin: Admin) -> Desired {
    Desired::new(State::Exactly(admin))
}

fn proven(admin: Admin) -> Desired {
    Desired { prove_health: true, ..exactly(admin) }
}

fn draining() -> Desired {
    Desired { wait: Wait::Empty, leftovers: Leftovers::Spare, ..exactly(Maint) }
}

/// What the member sends next, which HAProxy is taken to accept.
fn send(member: &mut Member, desired: &Desired, clock: &FakeClock) -> String {
    let Some(step) = member.next_step(desired, clock.now()).unwrap() else { return String::new() };
    member.accept(step.wanted);
    member.server.state.admin = step.wanted.admin_state;
    let commands = step.weight.iter().chain(&step.commands).map(|command| command.to_string());
    Vec::from_iter(commands).join("; ").replace(" b/s", "").replace("set server ", "")
}

#[test]
fn every_state_is_reached_from_every_other_directly() {
    let at_least = |admin| Desired::new(State::AtLeast(admin));
    for (from, desired, expected) in [
        (Ready, exactly(Ready), ""),
        (Ready, exactly(Drain), "state drain"),
        (Ready, exactly(Maint), "disable server"),
        (Drain, exactly(Ready), "enable server"),
        (Drain, exactly(Drain), ""),
        (Drain, exactly(Maint), "disable server"),
        (Maint, exactly(Ready), "enable server"),
        (Maint, exactly(Drain), "state drain"),
        (Maint, exactly(Maint), ""),
        (Ready, at_least(Drain), "state drain"),
        (Maint, at_least(Drain), ""),
        (Drain, at_least(Ready), ""),
        (Ready, proven(Ready), ""),
        (Ready, proven(Drain), "state drain"),
        (Drain, proven(Ready), "health stopping; enable server"),
        (Maint, proven(Ready), "state drain; health down; enable server"),
        (Maint, proven(Drain), "state drain; health down"),
    ] {
        let mut member = Member::new(server("s", from), Vec::new(), &desired);
        assert_eq!(send(&mut member, &desired, &FakeClock::default()), expected, "{from} to {desired:?}");
    }
}

#[test]
fn checks_and_weights_change_in_a_safe_order() {
    let checks =
        |admin, check, agent| with(server("s", admin), |s| (s.state.check, s.state.agent) = (check, agent));
    let switching = |on, desired| Desired { health: Some(on), agent: Agent::Switched(on), ..desired };
    let weighing = |weight| Desired { weight, ..exactly(Ready) };
    let (on, off, none) = (Switch::Enabled, Switch::Disabled, Switch::None);
    for (server, desired, expected) in [
        (
            checks(Ready, on, on),
            switching(false, exactly(Maint)),
            "disable agent; disable health; disable server",
        ),
        (
            checks(Maint, off, off),
            switching(true, exactly(Ready)),
            "enable health; enable server; enable agent",
        ),
        (checks(Maint, none, none), switching(true, proven(Ready)), "enable server"),
        // Marked down, a server without a running check would stay down for good.
        (checks(Maint, off, none), proven(Ready), "enable server"),
        (server("s", Ready), weighing(Weight::Percent(55)), "set weight 5"),
        (server("s", Ready), weighing(Weight::Percent(9000)), "set weight 256"),
        (server("s", Ready), weighing(Weight::Absolute(10)), ""),
    ] {
        let mut member = Member::new(server, Vec::new(), &desired);
        assert_eq!(send(&mut member, &desired, &FakeClock::default()), expected);
    }
}

#[test]
fn a_server_stays_down_for_its_agents_next_answer_where_that_cuts_nothing() {
    let (on, off) = (Switch::Enabled, Switch::Disabled);
    for (admin, agent, last, sessions, expected) in [
        (Maint, off, "", 1, "state drain; health down; enable agent; agent down; enable server"),
        (Maint, on, "L7OK", 0, "state drain; health down; agent down; enable server"),
        (Maint, on, "L4CON", 0, "state drain; health down; enable server"),
        (Drain, off, "", 0, "health down; enable agent; agent down; enable server"),
        (Drain, off, "", 1, "health stopping; enable server; enable agent"),
        (Ready, off, "", 0, "enable agent"),
        (Ready, on, "L7OK", 0, ""),
    ] {
        let desired = Desired { agent: Agent::Switched(true), ..proven(Ready) };
        let found = with(server("s", admin), |s| {
            (s.state.agent, s.stat.agent.status, s.stat.sessions) = (agent, last.into(), sessions);
        });
        let mut member = Member::new(found, Vec::new(), &desired);
        assert_eq!(send(&mut member, &desired, &FakeClock::default()), expected, "{admin} {agent:?} {last}");
    }
}

#[test]
fn the_down_mark_is_cleared_by_a_new_answer_that_is_neither_up_nor_down() {
    let wrapped = "state drain; agent up; health down; state ready";
    // The agent's first result, seconds until the next, that result, whether the health check has passed, what is sent.
    for (first, elapsed, then, passed, expected) in [
        ("CHECKED", 2, "CHECKED", true, ""),
        ("CHECKED", 3, "CHECKED", true, "agent up"),
        ("CHECKED", 3, "CHECKED", false, wrapped),
        ("L4CON", 0, "CHECKED", true, "agent up"),
        ("L7OK", 9, "L7OK", true, ""),
        ("CHECKED", 9, "L7STS", true, ""),
        ("CHECKED", 9, "L4CON", true, ""),
    ] {
        let (clock, desired) = (FakeClock::default(), proven(Ready));
        let found = with(server("s", Ready), |s| {
            (s.state.agent, s.stat.agent.has_risen, s.stat.check.has_risen) =
                (Switch::Enabled, false, passed);
        });
        let mut member = Member::new(found, Vec::new(), &desired);
        assert_eq!(send(&mut member, &desired, &clock), "");
        for (seconds, status) in [(0, first), (elapsed, then)] {
            clock.sleep(seconds * SECOND);
            member.server.stat.agent.status = status.into();
            member.watch_checks(clock.now(), |_| [2 * SECOND; 2]);
        }
        assert_eq!(send(&mut member, &desired, &clock), expected, "{first} {elapsed} {then}");
    }
}

#[test]
fn a_tracker_stays_out_until_the_tracked_server_is_checked_again() {
    type Edit = fn(&mut Server);
    for (elapsed, edit, expected) in [
        (2, (|_| {}) as Edit, ""),
        (3, |_| {}, "enable server"),
        (3, |s| s.stat.check.in_progress = true, ""),
        (0, |s| s.stat.check.milliseconds = Some(1), "enable server"),
        (3, |s| (s.stat.status, s.stat.check.status) = ("UP 2/3".into(), "L4CON".into()), ""),
        (0, |s| s.state.operational = Operational::Down, "enable server"),
    ] {
        let (clock, desired) = (FakeClock::default(), proven(Ready));
        let mut member =
            Member::new(with(server("s", Maint), |s| s.state.check = Switch::None), Vec::new(), &desired);
        member.leader = Leader::new(&server("t", Ready));
        member.watch_checks(clock.now(), |_| [2 * SECOND; 2]);
        clock.sleep(elapsed * SECOND);
        edit(&mut member.leader.as_mut().unwrap().server);
        member.watch_checks(clock.now(), |_| [2 * SECOND; 2]);
        assert_eq!(send(&mut member, &desired, &clock), expected, "{elapsed}");
    }
}

#[test]
fn maintenance_waits_in_drain_for_the_server_and_its_trackers() {
    // Sessions, queue and a tracker's sessions at each observation, and what is sent then.
    for timeline in [
        &[(0, 0, 0, "state drain"), (0, 0, 0, "disable server")][..],
        &[(2, 0, 0, "state drain"), (2, 0, 0, ""), (0, 1, 0, ""), (0, 0, 0, "disable server")],
        &[(0, 0, 1, "state drain"), (0, 0, 1, ""), (0, 0, 0, "disable server")],
    ] {
        let (clock, desired) = (FakeClock::default(), draining());
        let mut member = Member::new(server("s", Ready), vec![server("t", Ready)], &desired);
        for &(sessions, queue, tracked, expected) in timeline {
            (member.server.stat.sessions, member.server.stat.queue) = (sessions, queue);
            member.followers[0].stat.sessions = tracked;
            assert_eq!(send(&mut member, &desired, &clock), expected, "{timeline:?}");
        }
    }
}

#[test]
fn sticky_clients_are_stopped_once_the_sessions_from_before_the_drain_have_ended() {
    // Seconds into the drain, sessions that have arrived since it began, and the oldest session's age.
    for (elapsed, arrived, oldest, expected) in [
        (9, 0, 1, ""),
        (9, 3, 10, ""),
        (9, 3, 9, "disable server"),
        (1, 3, 2, ""),
        (60, 1, 1, "disable server"),
    ] {
        let (clock, desired) = (FakeClock::default(), draining());
        let mut member = Member::new(with(server("s", Drain), |s| s.stat.sessions = 1), Vec::new(), &desired);
        assert_eq!(send(&mut member, &desired, &clock), "");
        clock.sleep(elapsed * SECOND);
        member.server.stat.total_sessions += arrived;
        member.release_if_only_sticky(
            &HashMap::from([(member.server.id().clone(), oldest * SECOND)]),
            clock.now(),
        );
        assert_eq!(send(&mut member, &desired, &clock), expected, "{elapsed} {arrived} {oldest}");
    }
}

#[test]
fn sticky_clients_are_stopped_early_only_before_a_deadline_that_would_harm_them() {
    use Leftovers::{Cut, GoOn, Spare};
    for (timeout, elapsed, leftovers, expected) in [
        (60, 54, Cut, false),
        (60, 55, Cut, true),
        (60, 55, GoOn, false),
        (60, 60, Spare, false),
        (4, 1, Cut, false),
        (4, 2, Cut, true),
    ] {
        let clock = FakeClock::default();
        let deadline = Deadline::on(&clock, timeout * SECOND);
        clock.sleep(elapsed * SECOND);
        assert_eq!(
            must_stop_sticky_clients(&deadline, leftovers),
            expected,
            "{timeout} {elapsed} {leftovers:?}"
        );
    }
}

#[test]
fn a_state_that_was_accepted_and_then_undone_is_not_fought_over() {
    let (clock, desired) = (FakeClock::default(), exactly(Maint));
    let mut member = Member::new(server("s", Ready), Vec::new(), &desired);
    assert_eq!(send(&mut member, &desired, &clock), "disable server");
    member.server.state.admin = Ready;
    assert!(matches!(member.next_step(&desired, clock.now()), Err(Refusal::Overruled { .. })));
}

#[test]
fn an_empty_server_is_watched_only_if_requests_have_lately_passed_the_balancing() {
    // The state, how many of ten sessions were balanced, how many more arrive, and seconds since the last began.
    for (admin, balanced, arrived, idle, expected) in [
        (Drain, 10, 0, 0, false),
        (Drain, 9, 0, 0, true),
        (Drain, 9, 0, 3, false),
        (Drain, 10, 1, 2, true),
        (Maint, 0, 0, 0, false),
        (Maint, 0, 1, 0, true),
    ] {
        let found = with(server("s", admin), |s| (s.stat.total_sessions, s.stat.balanced) = (10, balanced));
        let mut member = Member::new(found, Vec::new(), &exactly(admin));
        send(&mut member, &exactly(admin), &FakeClock::default());
        member.server.stat.total_sessions += arrived;
        member.server.stat.idle_seconds = Some(idle);
        assert_eq!(member.expects_requests(), expected, "{admin} {balanced} {arrived} {idle}");
    }
}

#[test]
fn a_session_that_is_slow_to_die_is_counted_as_cut_once() {
    let mut member = Member::new(server("s", Maint), Vec::new(), &exactly(Maint));
    for (sessions, total, expected) in [(3, 10, 3), (2, 10, 0), (3, 11, 1)] {
        (member.server.stat.sessions, member.server.stat.total_sessions) = (sessions, total);
        assert_eq!(member.count_as_cut(), expected);
    }
}

#[test]
fn the_floor_counts_the_servers_that_would_take_traffic() {
    let up = |name| server(name, Ready);
    let backup = |name| with(up(name), |s| s.stat.backup = true);
    let down = |name| with(up(name), |s| s.state.operational = Operational::Down);
    let weightless = Desired { weight: Weight::Absolute(0), ..exactly(Ready) };
    let unresolved = |name, fqdn: &str| {
        with(down(name), |s| (s.state.unresolved, s.state.fqdn) = (true, Some(fqdn.into())))
    };
    let disabled_at = |name, address: &str| {
        with(server(name, Maint), |s| {
            (s.state.configured_disabled, s.state.address) = (true, Some(address.into()))
        })
    };
    // The first server is the one that changes.
    for (pool, desired, floor, allowed) in [
        (vec![up("a"), up("b")], exactly(Maint), "1", true),
        (vec![up("a"), up("b"), unresolved("c", "x"), unresolved("d", "x")], exactly(Maint), "50%", true),
        (vec![up("a"), up("b"), unresolved("c", "x"), unresolved("d", "y")], exactly(Maint), "50%", false),
        (vec![up("a"), up("b"), disabled_at("c", "0.0.0.0")], exactly(Maint), "50%", true),
        (
            vec![up("a"), up("b"), disabled_at("c", "::1"), disabled_at("d", "::1")],
            exactly(Maint),
            "50%",
            true,
        ),
        (vec![up("a"), up("b"), disabled_at("c", "::1")], exactly(Maint), "50%", false),
        (vec![up("a"), up("b")], exactly(Drain), "2", false),
        (vec![up("a"), down("b")], exactly(Maint), "1", false),
        (vec![up("a"), server("b", Drain)], weightless, "1", false),
        (vec![down("a"), down("b")], exactly(Maint), "2", true),
        (vec![up("a"), backup("b"), backup("c")], exactly(Maint), "2", false),
        (vec![up("a"), up("b"), up("c")], exactly(Maint), "66%", true),
        (vec![up("a"), up("b"), up("c")], exactly(Maint), "67%", false),
    ] {
        let members =
            BTreeMap::from([(pool[0].id().clone(), Member::new(pool[0].clone(), Vec::new(), &desired))]);
        let info = Info {
            node: String::new(),
            version: String::new(),
            pid: 1,
            uptime: 1,
            processes: 1,
            threads: 1,
            connections: 0,
            stopping: false,
        };
        let snapshot = Snapshot { info, proxies: Vec::new(), servers: pool };
        let checked = Loss::new(&members, &snapshot, &desired)
            .check(&snapshot, MinAvailable::try_from(floor.to_owned()).unwrap());
        assert_eq!(checked.is_ok(), allowed, "{floor} of {:?}", snapshot.servers);
    }
}
