"""With only the required options, a deploy under load loses no request."""

import contextlib
import os

import pytest

from support.farm import TRACKING, WWW
from support.haproxy import at, saved_state
from support.load import Load
from support.modules import failed, ok
from support.system import eventually

BRIEF = {"wait_retries": 1, "wait_interval": 0.3}
CUTS_IN_MAINT = "on-marked-down shutdown-sessions"
LOADS = "load-server-state-from-file"
PAIR = WWW.replace("    server web3 {web3} check\n", "")


@contextlib.contextmanager
def losing_nothing(farm, paths=("/", "/sleep/0.1", "/sleep/0.3", "/sleep/0.37"), **options):
    with Load([farm.front], paths, **options) as load:
        eventually(lambda: load.answers["web1"] > 2)
        yield load
        more_requests(load)
    assert load.failures == []


def more_requests(load):
    sent = load.sent
    eventually(lambda: load.sent > sent + 12)


@pytest.mark.every_haproxy
@pytest.mark.parametrize("options", ["", CUTS_IN_MAINT])
def test_a_deploy_with_disabled_and_enabled(make_farm, options):
    farm = make_farm(options=options)
    with losing_nothing(farm) as load:
        result = ok(farm.run(state="disabled"))
        farm.web1.stop()
        assert (result["drained"], result.get("warnings"), farm.lb.admin("www/web1")) == (True, None, "maint")
        enabling = farm.start(state="enabled")
        farm.await_admin("ready")
        more_requests(load)
        farm.web1.start()
        assert "warnings" not in ok(enabling.result())
        assert farm.lb.status("www/web1") == "UP"


@pytest.mark.parametrize(("options", "state"), [("", "maint"), (CUTS_IN_MAINT, "drain")])
def test_the_deadline_cuts_nothing_and_does_not_fail(make_farm, options, state):
    farm = make_farm(options=options)
    request = farm.request()
    result = ok(farm.run(state="disabled", **BRIEF))
    assert (result["drained"], farm.lb.admin("www/web1")) == (False, state)
    assert "1 session left" in result["warnings"][0]
    farm.web1.release()
    assert request.answer() == "web1"


def test_a_cut_by_maintenance_is_counted(make_farm):
    farm = make_farm(options=CUTS_IN_MAINT)
    request = farm.request()
    result = ok(farm.run(state="disabled", wait_connections=False))
    assert (result["servers"][0]["sessions_cut"], request.answer()) == (1, None)


def test_a_dead_server_is_enabled_with_a_warning_and_gets_no_traffic(farm):
    with losing_nothing(farm):
        ok(farm.run(state="disabled"))
        farm.web1.stop()
        assert "www/web1 is DOWN" in ok(farm.run(state="enabled", **BRIEF))["warnings"][0]
    assert farm.lb.admin("www/web1") == "ready"


def test_a_tracker_that_would_stay_out_fails_at_the_deadline(make_farm):
    farm = make_farm(WWW.replace("{web1} check", "{web1} check inter 5s") + TRACKING)
    ok(farm.run(state="disabled", backend="ssl"))
    failed(farm.run(state="enabled", backend="ssl", **BRIEF), "may stay out")


def test_the_last_server_of_several_stays_in(make_farm):
    farm = make_farm(PAIR + "backend alone\n server only {web3}")
    with losing_nothing(farm):
        assert not failed(farm.run(state="disabled", host=["web1", "web2"]), "min_available")["changed"]
        ok(farm.run(state="disabled", host="web2"))
        for task in ({"state": "disabled"}, {"state": "drain"}, {"weight": 0}):
            assert not failed(farm.run(**task), "min_available")["changed"]
        assert not failed(farm.run("haproxy_server", backend="www", server="web1", state="absent"))["changed"]
    ok(farm.run(state="disabled", host="only"))
    ok(farm.run(state="disabled", min_available=0))


@pytest.mark.parametrize("host", ["web1.example.org", ["web2", "web1.example.org"]])
def test_taking_out_a_server_that_is_nowhere_fails(farm, host):
    assert not failed(farm.run(state="disabled", host=host), "did you mean web1")["changed"]
    assert "did you mean web1" in ok(farm.run(state="disabled", host=host, fail_on_not_found=False))["warnings"][0]


def test_a_backend_that_lacks_the_server_is_a_warning(make_farm):
    farm = make_farm(WWW + "backend other\n server web2 {web2}")
    assert "other/web1" in ok(farm.run(state="disabled", backend=["www", "other"]))["warnings"][0]


@pytest.mark.every_haproxy
@pytest.mark.parametrize("kind", ["global", "local"])
@pytest.mark.parametrize("by", ["another program", "haproxy_reload"])
def test_the_configured_state_files_are_kept(make_farm, kind, by):
    proxies = f"{LOADS} {kind}\n{WWW}backend other\n server web1 {{web1}}\n server web2 {{web2}}"
    farm = make_farm(proxies, global_lines="server-state-base {folder}\nserver-state-file state")
    # HAProxy 2.2 closes a connection that it has accepted and not yet read when it reloads.
    with Load([farm.front], ["/"]) as load:
        assert "warnings" not in ok(farm.run(state="disabled"))
        served = farm.web1.requests
        farm.lb.reload() if by == "another program" else ok(farm.run("haproxy_reload"))
        more_requests(load)
        assert (farm.web1.requests, farm.lb.admin("other/web1")) == (served, "maint")
    ok(farm.run(state="enabled"))
    farm.lb.reload()
    assert (farm.lb.admin("www/web1"), farm.lb.admin("other/web1")) == ("ready", "ready")


def test_a_configured_file_that_is_something_else_is_not_overwritten(stateful):
    stateful.state_file.write_text("root:x:0:0\n")
    assert not failed(stateful.run(state="disabled"), "something other", "state_file: false")["changed"]
    ok(stateful.run(state="disabled", state_file=False))
    assert stateful.state_file.read_text() == "root:x:0:0\n"


@pytest.mark.parametrize("given", [{}, {"state_file": "/mnt/state"}])
def test_a_containers_state_file_is_the_one_inside(make_farm, folder, given):
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'mount --bind {folder} /mnt; exec "$@"', "-"]
    farm = make_farm(wrapper=wrapper, global_lines="server-state-file /mnt/state", extra=f"{LOADS} global")
    assert "warnings" not in ok(farm.run(state="disabled", **given))
    farm.lb.reload()
    assert (farm.lb.admin("www/web1"), saved_state(folder / "state", "www/web1")["srv_admin_state"]) == ("maint", "1")
    assert not os.path.exists("/mnt/state")


@pytest.mark.needs_haproxy(since="3.1")
def test_healthy_servers_do_not_start_down_after_a_reload(make_farm):
    options = {"extra": f"{LOADS} global", "global_lines": "server-state-file {folder}/state"}
    farm = make_farm(options="init-state fully-down rise 5", **options)
    eventually(lambda: all(farm.lb.status(f"www/{web.name}") == "UP" for web in farm.webs))
    with losing_nothing(farm):
        ok(farm.run(state="disabled"))
        farm.lb.reload()
        ok(farm.run("haproxy_reload"))


@pytest.mark.needs_haproxy(since="2.5")
def test_a_new_server_is_waited_for_and_a_removal_that_would_cut_fails(make_farm):
    farm = make_farm("listen www\n bind {front}\n server web1 {web1}")
    request = farm.request()
    new = {"backend": "www", "server": "new", "address": at(farm.web3.address), "options": ["inter 100"]}
    ok(farm.run("haproxy_server", **new))
    assert farm.lb.status("www/new") == "UP"
    dead = ok(farm.run("haproxy_server", **new | {"server": "dead", "address": "127.0.0.1:1"}, **BRIEF))
    assert "www/dead is DOWN" in dead["warnings"][0]
    failed(farm.run("haproxy_server", backend="www", server="web1", state="absent", **BRIEF), "1 session left")
    farm.web1.release()
    assert request.answer() == "web1"


@pytest.mark.parametrize("given", ["web1.example.org", "web2"])
def test_a_removal_by_another_form_of_the_name_fails(make_farm, given):
    farm = make_farm("listen www\n bind {front}\n server web1 {web1}\n server web2.example.org {web2}")
    failed(farm.run("haproxy_server", backend="www", server=given, state="absent"), "Did you mean www/web")
    assert not ok(farm.run("haproxy_server", backend="www", server="web3", state="absent"))["changed"]


@pytest.mark.parametrize("case", ["sticky", "down", "old worker", "old process", "rerun"])
def test_a_trackers_sessions_are_waited_for(make_farm, case):
    proxies = (
        "listen www\n bind {front}\n cookie S insert\n server web1 {web1} check cookie one\n server web2 {web2}\n"
        "listen ssl\n mode tcp\n bind {side}\n server web1-ssl {web3} track www/web1\n"
    )
    farm = make_farm(proxies, **{"mode": "-db"} if case == "old process" else {})
    request = farm.request(to="web3", address=farm.side)
    if case.startswith("old"):
        farm.lb.reload()
    elif case == "down":
        farm.lb.cli("disable health www/web1; set server www/web1 health down")
    elif case == "rerun":
        farm.lb.cli("disable server www/web1")
    with Load([farm.front], ["/"], headers={"Cookie": "S=one"} if case == "sticky" else {}) as load:
        eventually(lambda: load.sent > 3)
        failed(farm.run(state="disabled", wait_connections=True, **BRIEF), "1 more on servers that track it")
        farm.web3.release()
        assert (request.answer(), ok(farm.run(state="disabled"))["drained"]) == ("web3", True)


def test_a_server_at_the_same_address_under_another_name_stops_the_task(make_farm):
    farm = make_farm(WWW + "listen api\n    bind {side}\n    server api1 {web1} check\n    server api2 {web2} check\n")
    failed(farm.run(state="disabled"), "api/api1 has the address and port of www/web1")
    assert farm.lb.admin("www/web1") == "ready"
    assert ok(farm.run(state="disabled", host=["web1", "api1"]))["drained"]
    assert ok(farm.run(state="disabled", host="web3", backend="www"))["drained"]


def test_a_backup_is_no_capacity_unless_min_available_is_set(make_farm):
    farm = make_farm(WWW.replace("{web3} check", "{web3} check backup"))
    ok(farm.run(state="disabled"))
    failed(farm.run(state="disabled", host="web2"), "min_available: 1 to count a backup")
    assert farm.lb.admin("www/web2") == "ready"


@pytest.mark.parametrize("state", ["enabled", None])
def test_a_deploy_by_weight(make_farm, state):
    farm = make_farm(PAIR.replace("inter 100", "inter 1h fastinter 100 downinter 100").replace("rise 2", "rise 1"))
    request = farm.request()
    task = farm.watch(state=state, weight=0, wait_connections=True)
    task.still_waiting()
    farm.web1.release()
    assert (request.answer(), ok(task.result())["drained"]) == ("web1", True)
    farm.web1.healthy = False
    with Load([farm.front]) as load:
        ok(farm.run(state=state, weight="100%", **BRIEF))
        more_requests(load)
    assert (load.failures, farm.lb.stats()["www/web1"]["uweight"]) == ([], "10")
