"""`state: enabled` with `wait`."""

import pytest

from support.farm import TRACKING, WWW
from support.haproxy import at
from support.load import Load
from support.modules import failed, ok
from support.system import eventually, free_address

ENABLE = {"state": "enabled", "wait": True}
BRIEF = {"wait_retries": 1, "wait_interval": 1}


@pytest.mark.every_haproxy
@pytest.mark.parametrize("fall", [1, 3])
@pytest.mark.parametrize("out", ["disabled", "drain"])
def test_a_dead_server_fails_with_the_checks_result(make_farm, out, fall):
    farm = make_farm(options=f"fall {fall}")
    ok(farm.run(state=out))
    farm.web1.stop()
    assert failed(farm.run(**ENABLE, **BRIEF), "www/web1", "L4CON", "Layer4 connection problem")["changed"]
    # A rerun finds it ready already, and is no more trusting.
    assert not failed(farm.run(**ENABLE, wait_retries=0), "L4CON")["changed"]


@pytest.mark.every_haproxy
@pytest.mark.parametrize("out", ["disabled", "drain"])
def test_no_traffic_until_it_is_healthy(make_farm, out):
    # So slow to fall that HAProxy, left alone, would call it up all along.
    farm = make_farm(WWW + TRACKING.replace("{options}", "") + "    server web2 {web2}", options="fall 500")
    ok(farm.run(state=out))
    farm.web1.healthy = False
    with Load([farm.front, farm.side], paths=["/"]) as load:
        task = farm.watch(**ENABLE)
        farm.await_admin("ready")
        sent = load.sent
        eventually(lambda: load.sent > sent + 30)
        task.still_waiting()
        assert farm.web1.requests == 0
        farm.web1.healthy = True
        ok(task.result())
        assert (farm.lb.status("www/web1"), farm.lb.status("ssl/web1")) == ("UP", "UP")
        eventually(lambda: load.answers["web1"])
    assert load.failures == []


@pytest.mark.every_haproxy
def test_a_server_that_was_enabled_unchecked_is_not_taken_on_trust(make_farm):
    farm = make_farm(options="inter 500")
    ok(farm.run(state="disabled"))
    farm.web1.healthy = False
    ok(farm.run(state="enabled", wait=False))
    failed(farm.run(**ENABLE, wait_retries=1, wait_interval=1.5), "L7STS/503")


@pytest.mark.every_haproxy
def test_ending_a_drain_cuts_no_session(make_farm):
    farm = make_farm(options="on-marked-down shutdown-sessions")
    request = farm.request()
    ok(farm.run(state="drain"))
    ok(farm.run(**ENABLE))
    farm.web1.release()
    assert request.answer() == "web1"


def test_drain_and_shutdown_sessions_are_ignored(farm):
    request = farm.request()
    ok(farm.run(state="disabled", wait_connections=False))
    ok(farm.run(**ENABLE, drain=True, shutdown_sessions=True, wait_connections=True))
    farm.web1.release()
    assert request.answer() == "web1"


@pytest.mark.every_haproxy
def test_servers_without_checks_and_those_disabled_in_the_configuration(make_farm):
    farm = make_farm("backend plain\n server web1 {web1} disabled\nbackend checked\n server web1 {web1} check disabled")
    assert ok(farm.run(**ENABLE))["changed"]
    assert (farm.lb.status("plain/web1"), farm.lb.status("checked/web1")) == ("no check", "UP")
    assert not ok(farm.run(**ENABLE))["changed"]


def test_a_check_that_is_switched_off_is_a_warning(farm):
    ok(farm.run(state="disabled", health=True))
    assert "health: true" in ok(farm.run(**ENABLE, **BRIEF))["warnings"][0]


@pytest.mark.every_haproxy
def test_inherited_maintenance_is_named_at_once(make_farm):
    farm = make_farm(WWW + TRACKING)
    ok(farm.run(state="disabled"))
    failed(farm.run(**ENABLE, backend="ssl", wait_interval=600), "inherits maint from www/web1")
    assert "www/web1" in ok(farm.run(state="enabled", backend="ssl"))["warnings"][0]
    ok(farm.run(**ENABLE, backend="www"))
    assert not ok(farm.run(**ENABLE, backend="ssl"))["changed"]


@pytest.mark.every_haproxy
def test_resolution_maintenance_is_named(make_farm):
    resolvers = f"resolvers dns\n nameserver none {at(free_address())}\n"
    farm = make_farm(resolvers + "backend named\n server web1 web1.invalid:80 resolvers dns init-addr none")
    failed(farm.run(**ENABLE, wait_retries=1, wait_interval=0.2), "does not resolve")


@pytest.mark.every_haproxy
def test_a_reload_does_not_let_a_sick_server_through(farm):
    ok(farm.run(state="disabled"))
    farm.web1.healthy = False
    task = farm.watch(**ENABLE)
    farm.await_admin("ready")
    farm.lb.reload()
    task.still_waiting()
    farm.web1.healthy = True
    assert ok(task.result())["reloaded"]
    assert farm.lb.status("www/web1") == "UP"


@pytest.mark.every_haproxy
@pytest.mark.parametrize("wait", [False, True])
def test_trackers_that_only_inherited_the_state_come_back_with_it(make_farm, wait):
    farm = make_farm(WWW + TRACKING + "backend api\n server web1 {web1} track ssl/web1")
    ok(farm.run(state="disabled", backend="www"))
    result = ok(farm.run(state="enabled", wait=wait))
    assert "warnings" not in result
    assert [row["after"]["status"].split()[0] for row in result["servers"]] == ["UP"] * 3
