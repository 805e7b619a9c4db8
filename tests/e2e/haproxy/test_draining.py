"""Waiting for sessions, and the deadline."""

import time

import pytest

from support import fakes
from support.farm import TRACKING, WWW
from support.load import Load
from support.modules import failed, ok
from support.system import eventually
from support.web import Request

BRIEF = {"wait_retries": 1, "wait_interval": 0.5}
CUTS_IN_MAINT = "on-marked-down shutdown-sessions"
STICKY = WWW.replace("{web1} check", "{web1} check cookie one").replace("{extra}", "cookie SERVER insert")


def sticky_load(farm):
    """Requests that overlap, so that web1 is never empty."""
    paths = ["/sleep/0.31", "/sleep/0.37", "/sleep/0.43", "/sleep/0.47"]
    return Load([farm.front], paths, headers={"Cookie": "SERVER=one"})


@pytest.mark.every_haproxy
@pytest.mark.parametrize("options", ["", CUTS_IN_MAINT])
@pytest.mark.parametrize("waiting", [{"wait_connections": True}, {"drain": True}])
def test_sessions_finish_before_the_task_does(make_farm, waiting, options):
    farm = make_farm(options=options)
    request = farm.request()
    # One interval of ten minutes: the task must not sleep through it.
    task = farm.watch(state="disabled", wait_retries=1, wait_interval=600, **waiting)
    farm.await_admin("drain")
    assert {Request(farm.front).answer() for _ in range(6)} == {"web2", "web3"}
    task.still_waiting()
    began = time.monotonic()
    task.still_waiting()
    watched = time.monotonic() - began
    farm.web1.release()
    result = ok(task.result())
    assert request.answer() == "web1"
    assert farm.lb.admin("www/web1") == "maint"
    (row,) = result["servers"]
    assert (result["drained"], row["sessions_left"], row["sessions_cut"]) == (True, 0, 0)
    assert row["waited"] >= watched


def test_state_drain_waits_and_stays_in_drain(farm):
    request = farm.request()
    task = farm.watch(state="drain", wait_connections=True)
    task.still_waiting()
    farm.web1.release()
    assert ok(task.result())["drained"]
    assert (farm.lb.admin("www/web1"), farm.lb.sessions("www/web1")) == ("drain", 0)
    assert request.answer() == "web1"


@pytest.mark.parametrize("waiting", [{"wait_connections": True}, {"drain": True}])
def test_the_deadline_fails_and_leaves_sessions_alone(make_farm, waiting):
    farm = make_farm(options=CUTS_IN_MAINT)
    requests = [farm.request(), farm.request()]
    result = failed(farm.run(state="disabled", **waiting, **BRIEF), "www/web1 has 2 sessions left")
    assert (result["changed"], result["drained"], result["servers"][0]["sessions_left"]) == (True, False, 2)
    assert farm.lb.admin("www/web1") == "drain"
    farm.web1.release()
    assert [request.answer() for request in requests] == ["web1", "web1"]


@pytest.mark.every_haproxy
@pytest.mark.parametrize("options", ["", CUTS_IN_MAINT])
@pytest.mark.parametrize("waiting", [{"wait_connections": True}, {"drain": True, "wait": True}])
def test_the_deadline_cuts_with_shutdown_sessions(make_farm, waiting, options):
    farm = make_farm(options=options)
    endless, other = farm.request(), farm.request(to="web2")
    (row,) = ok(farm.run(state="disabled", shutdown_sessions=True, **waiting, **BRIEF))["servers"]
    assert (farm.lb.admin("www/web1"), farm.lb.sessions("www/web1")) == ("maint", 0)
    assert (row["sessions_cut"], row["sessions_left"]) == (1, 0)
    assert row["waited"] >= 0.5
    farm.web2.release()
    assert (endless.answer(), other.answer()) == (None, "web2")


def test_shutdown_sessions_alone_cuts_at_once_and_is_a_change(farm):
    request = farm.request()
    ok(farm.run(state="disabled", wait_connections=False))
    assert ok(farm.run(state="disabled", shutdown_sessions=True, _ansible_check_mode=True))["changed"]
    result = ok(farm.run(state="disabled", shutdown_sessions=True))
    assert (result["changed"], result["servers"][0]["sessions_cut"], request.answer()) == (True, 1, None)
    assert not ok(farm.run(state="disabled", shutdown_sessions=True))["changed"]


def queue_up(make_farm):
    farm = make_farm(STICKY, options="maxconn 1")
    requests = [Request(farm.front, "/hold", {"Cookie": "SERVER=one"}) for _ in range(4)]
    eventually(lambda: farm.lb.stats()["www/web1"]["qcur"] == "3", "the queue")
    return farm, requests


@pytest.mark.every_haproxy
def test_the_queue_counts(make_farm):
    farm, requests = queue_up(make_farm)
    failed(farm.run(state="disabled", wait_connections=True, **BRIEF), "4 sessions left, 3 queued")
    farm.web1.release()
    ok(farm.run(state="disabled", wait_connections=True))
    assert [request.answer() for request in requests] == ["web1"] * 4


@pytest.mark.every_haproxy
def test_the_queue_is_cut_too(make_farm):
    farm, requests = queue_up(make_farm)
    ok(farm.run(state="disabled", shutdown_sessions=True))
    row = farm.lb.stats()["www/web1"]
    assert (row["scur"], row["qcur"]) == ("0", "0")
    # Newer versions move the queue to other servers instead.
    for web in farm.webs:
        web.release()
    assert "web1" not in [request.answer() for request in requests]


@pytest.mark.every_haproxy
def test_a_dead_server_goes_to_maintenance(farm):
    farm.web1.stop()
    eventually(lambda: farm.lb.status("www/web1") == "DOWN")
    ok(farm.run(state="drain", wait=True, **BRIEF))
    assert farm.lb.admin("www/web1") == "drain"
    ok(farm.run(state="disabled", drain=True, wait=True, **BRIEF))
    assert farm.lb.status("www/web1") == "MAINT"


def test_hosts_go_out_together_under_one_deadline(farm):
    farm.request(), farm.request(to="web2")
    task = farm.watch(state="disabled", host=["web1", "web2"], wait_connections=True)
    farm.await_admin("drain", "www/web2")
    assert farm.lb.admin("www/web1") == "drain"
    farm.web2.release()
    farm.await_admin("maint", "www/web2")
    task.still_waiting()
    farm.web1.release()
    first, second = ok(task.result())["servers"]
    assert first["waited"] > second["waited"]


@pytest.mark.every_haproxy
def test_a_trackers_sessions_are_not_cut_by_maintenance(make_farm):
    farm = make_farm(WWW + TRACKING, options=CUTS_IN_MAINT)
    request = farm.request(address=farm.side)
    task = {"state": "disabled", "backend": "www", "wait_connections": True}
    failed(farm.run(**task, **BRIEF), "1 more on servers that track it")
    running = farm.start(**task)
    farm.web1.release()
    ok(running.result())
    assert (request.answer(), farm.lb.status("ssl/web1")) == ("web1", "MAINT (via www/web1)")


@pytest.mark.every_haproxy
def test_sticky_clients_do_not_keep_the_wait_going(make_farm):
    farm = make_farm(STICKY)
    with sticky_load(farm) as load:
        eventually(lambda: load.answers["web1"] > 4)
        assert ok(farm.run(state="disabled", wait_connections=True))["drained"]
        assert (farm.lb.admin("www/web1"), farm.lb.sessions("www/web1")) == ("maint", 0)
    assert load.failures == []


@pytest.mark.every_haproxy
def test_earlier_sessions_outlast_sticky_clients_where_it_is_unknown_whether_maintenance_cuts(make_farm):
    farm = make_farm(STICKY, options=CUTS_IN_MAINT)
    (farm.lb.folder / "haproxy.cfg").unlink()
    request = farm.request("/sleep/2.5")
    with sticky_load(farm):
        ok(farm.run(state="disabled", wait_connections=True))
    assert request.answer() == "web1"


def test_the_deadline_cuts_only_the_endless_session_among_sticky_clients(make_farm):
    farm = make_farm(STICKY)
    farm.request()
    with sticky_load(farm) as load:
        task = {"wait_connections": True, "shutdown_sessions": True, "wait_retries": 1, "wait_interval": 4}
        assert ok(farm.run(state="disabled", **task))["servers"][0]["sessions_cut"] == 1
    assert load.failures == []


def test_state_drain_says_that_sticky_clients_keep_it_from_ending(make_farm):
    farm = make_farm(STICKY)
    farm.request()
    with sticky_load(farm):
        failed(farm.run(state="drain", wait_connections=True, wait_retries=1, wait_interval=1.5), "sticky clients")


@pytest.mark.every_haproxy
@pytest.mark.parametrize("taking_out", [{"state": "drain"}, {"weight": 0}])
def test_requests_by_use_server_are_no_drain_until_maintenance_stops_them(farm, taking_out):
    with Load([farm.front], ["/"], headers={"x-to": "web1"}) as load:
        eventually(lambda: load.answers["web1"])
        result = ok(farm.run(**taking_out, wait_connections=True, allow_exposure=True))
        assert not result["drained"]
        assert "state: disabled stops them" in result["warnings"][0]
        assert not failed(farm.run(**taking_out, wait_connections=True, **BRIEF))["drained"]
        assert ok(farm.run(state="disabled", wait_connections=True))["drained"]
        served, sent = farm.web1.requests, load.sent
        eventually(lambda: load.sent > sent + 5)
    assert (farm.web1.requests, load.failures) == (served, [])


@pytest.mark.every_haproxy
def test_an_agent_that_undoes_the_state_is_named(make_farm, stack):
    host, port = stack.enter_context(fakes.agent("ready"))
    farm = make_farm(options=f"agent-check agent-inter 300 agent-addr {host} agent-port {port}")
    farm.request()
    result = failed(farm.run(state="disabled", wait_connections=True, agent=False), "www/web1", "agent: false")
    assert "agent: false" in result["warnings"][0]
    result = ok(farm.run(state="disabled", agent=True, wait_retries=1, wait_interval=1))
    assert not any("agent" in warning for warning in result["warnings"])
    assert farm.lb.admin("www/web1") == "maint"


@pytest.mark.every_haproxy
def test_an_agent_that_would_replace_the_weight_is_named(make_farm, stack):
    answer = ["up"]
    host, port = stack.enter_context(fakes.agent(lambda: answer[0]))
    farm = make_farm(options=f"agent-check agent-inter 100 agent-addr {host} agent-port {port}")
    assert "replaces this weight" in ok(farm.run(weight=0, wait_connections=True, agent=False))["warnings"][0]
    answer[0] = "100%"
    eventually(lambda: farm.lb.weight("www/web1") == 10, "the agent's weight")


def test_an_operator_who_undoes_the_state_is_noticed(farm):
    farm.request()
    task = farm.start(state="disabled", wait_connections=True)
    farm.await_admin("drain")
    farm.lb.cli("enable server www/web1")
    failed(task.result(), "Something else is changing")
