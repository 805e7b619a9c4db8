"""The binary behind the roles, on HAProxy: what needs no Ansible to be shown."""

import json
import os
import signal

import pytest

from support.fleet import Fleet
from support.haproxy import HAProxy, at
from support.modules import Running, failed, ok, run
from support.rollouts import OWNER
from support.system import eventually
from support.waiting import Watched
from support.web import Request, Web


def arguments(lb, name, *servers, balancer=None, **more):
    servers = [{"host": each, "server": each} if isinstance(each, str) else each for each in servers]
    balancer = {"socket": lb.socket, "record_dir": str(lb.folder / "record"), **(balancer or {})}
    return {"step": name, "balancer": balancer, "servers": servers, **OWNER, **more}


def step(*positional, wrapper=(), **more):
    return run("internal_rolling_step", arguments(*positional, **more), wrapper)


@pytest.fixture
def fleet():
    with Fleet(["web1", "web2", "web3"], balancers=["lb"]) as started:
        yield started


@pytest.fixture
def lb(fleet):
    return fleet.lbs["lb"]


@pytest.mark.every_haproxy
def test_tracking_servers_go_out_and_come_back_and_an_operators_choice_stays(haproxy):
    with Web("a") as a, Web("b") as b:
        checked = "".join(f"    server {web.name} {at(web.address)} check inter 100ms\n" for web in (a, b))
        tracking = "".join(f"    server {web.name} {at(web.address)} track www/{web.name}\n" for web in (a, b))
        with HAProxy(f"backend api\n{tracking}backend www\n{checked}", haproxy) as lb:
            lb.cli("disable server www/b")
            ok(step(lb, "drain", "a", "b", min_available=0))
            assert {lb.admin(server) for server in ("www/a", "api/a", "api/b")} == {"maint"}
            ok(step(lb, "start", "a", "b"))
            ok(step(lb, "restore", "a", "b"))
            statuses = [lb.status(server) for server in ("www/a", "api/a", "www/b", "api/b")]
            assert statuses == ["UP", "UP", "MAINT", "MAINT (via www/b)"]


def test_starting_gives_a_dead_server_no_traffic(fleet, lb):
    ok(step(lb, "drain", "web1"))
    fleet.webs["web1"].stop()
    ok(step(lb, "start", "web1"))
    assert (fleet.admin("web1"), fleet.statuses("web1")) == ({"ready"}, ["DOWN", "DOWN"])


def test_a_server_without_checks_is_probed():
    with Fleet(["web1", "web2"], balancers=["lb"], check="") as fleet:
        lb, server = fleet.lbs["lb"], {"host": "web1", "server": "web1", "probe_path": "/health"}
        ok(step(lb, "drain", server))
        fleet.webs["web1"].healthy = False
        ok(step(lb, "start", server))
        failed(step(lb, "restore", server, timeout=0), "answered 503")
        assert fleet.admin("web1") == {"maint"}
        fleet.webs["web1"].healthy = True
        ok(step(lb, "restore", server))
        assert fleet.out() == []


def test_the_probe_of_a_killed_rollout_does_not_enable_what_the_rerun_took_out():
    with Fleet(["web1", "web2"], balancers=["lb"], check="") as fleet:
        lb, web1, server = fleet.lbs["lb"], fleet.webs["web1"], {"host": "a", "server": "web1", "probe_path": "/"}
        ok(step(lb, "drain", server, run="killed"))
        web1.healthy = False
        orphan = Running("internal_rolling_step", arguments(lb, "restore", server))
        eventually(lambda: web1.requests, "the first probe")
        ok(step(lb, "drain", server, run="rerun"))
        web1.healthy = True
        failed(orphan.result(), "another rollout has taken")
        assert (fleet.admin("web1"), fleet.record("lb").exists()) == ({"maint"}, True)


def test_hosts_in_different_backends_are_counted_together_and_touched_only_there(fleet, lb):
    one = {"host": "a", "server": "web1", "backend": "www"}
    two = {"host": "b", "server": "web2", "backend": ["www", "api"]}
    failed(step(lb, "stop", one, two, min_available=2), "backend www would be left with 1")
    assert (fleet.out(), fleet.record("lb").exists()) == ([], False)
    ok(step(lb, "drain", one, two))
    assert fleet.statuses("web1", "web2") == ["MAINT", "MAINT", "UP", "MAINT"]


def test_rollouts_at_the_same_moment_keep_each_others_entries_and_the_last_server(fleet, lb):
    running = [Running("internal_rolling_step", arguments(lb, "drain", name)) for name in fleet.webs]
    assert sorted(bool(each.result().get("failed")) for each in running) == [False, False, True]
    recorded = [entry["server"] for entry in json.loads(fleet.record("lb").read_text())["servers"]]
    assert sorted(recorded) == sorted(fleet.out() * 2)
    assert len(fleet.out()) == 2


def test_the_record_is_found_under_another_spelling_of_the_socket(fleet, lb):
    (lb.folder / "link").symlink_to(lb.socket)
    ok(step(lb, "drain", "web1", balancer={"socket": f"unix@{lb.folder}/link"}))
    ok(step(lb, "restore", "web1"))
    assert fleet.out() == []


@pytest.mark.every_haproxy
def test_a_reload_during_the_deploy_keeps_the_server_out(haproxy):
    options = {"global_lines": "server-state-file {folder}/state"}
    with Fleet(["web1", "web2"], balancers=["lb"], binary=haproxy, **options) as fleet:
        lb = fleet.lbs["lb"]
        config = lb.folder / "haproxy.cfg"
        config.write_text(config.read_text().replace("defaults\n", "defaults\n load-server-state-from-file global\n"))
        balancer = {"state_file": str(lb.folder / "state"), "master_socket": lb.master_socket}
        for name, admin in [("drain", "maint"), ("restore", "ready")]:
            ok(step(lb, name, "web1", balancer=balancer))
            lb.reload()
            assert fleet.admin("web1") == {admin}


@pytest.mark.parametrize("call", ["connect", "fsync"])
@pytest.mark.parametrize("name", ["drain", "restore"])
def test_killed_at_any_step_a_rerun_converges(fleet, lb, name, call):
    lb.cli("disable server api/web1")
    kills = 0
    for count in range(1, 15):
        if name == "restore":
            ok(step(lb, "drain", "web1"))
        strace = ["strace", "-o", "/dev/null", "-e", f"inject={call}:signal=KILL:when={count}"]
        running = Running("internal_rolling_step", arguments(lb, name, "web1"), strace)
        finished = running.process.wait(60) == 0
        running.kill()
        ok(step(lb, "drain", "web1"))
        ok(step(lb, "restore", "web1"))
        assert (fleet.statuses("web1"), fleet.record("lb").exists()) == (["UP", "MAINT"], False)
        if finished:
            break
        kills += 1
    assert kills > 0


def test_a_full_disk_changes_nothing(fleet, lb):
    strace = ["strace", "-o", "/dev/null", "-e", "inject=fsync:error=ENOSPC"]
    failed(step(lb, "drain", "web1", wrapper=strace), "cannot write the rollout's record", "No space left")
    assert (fleet.out(), fleet.record("lb").exists()) == ([], False)


def test_haproxy_dying_during_the_wait_is_a_failure(fleet, lb):
    held = Request(fleet.fronts["lb", "www"], "/hold")
    eventually(lambda: lb.sessions("www/web1"))
    running = Running("internal_rolling_step", arguments(lb, "drain", "web1"))
    eventually(lambda: "ready" not in fleet.admin("web1"))
    os.killpg(lb.master.pid, signal.SIGKILL)
    assert failed(running.result(), lb.socket)["changed"]
    assert (held.answer(), fleet.record("lb").exists()) == (None, True)


def test_bad_input_names_the_cause_and_changes_nothing(fleet, lb):
    web2 = {"host": "b", "server": "web2"}
    for server, more, message in [
        ("wep2", {}, "sluice_balancers of wep2: unable to find server wep2 in any backend"),
        ({**web2, "backend": ["www", "apy"]}, {}, "did you mean api?"),
        ("web2; disable server www/web3", {}, "contains ';'"),
        ({**web2, "probe_path": "/a b"}, {}, "is not a path"),
        (web2, {"timeout": -1}, "option timeout must be between"),
        (web2, {"min_available": "most"}, "neither a count"),
        (web2, {"balancer": {"socket": str(lb.folder / "user.sock")}}, "level admin"),
    ]:
        assert not failed(step(lb, "stop", "web1", server, **more), message)["changed"]
    record = fleet.record("lb")
    record.parent.mkdir()
    for content, message in [('{"version": 4}', "it has version 4"), ("", "EOF"), ("x" * (17 << 20), "larger than")]:
        record.write_text(content)
        failed(step(lb, "check", "web1"), f"cannot read the rollout's record {record}", message)
    record.unlink()
    os.mkfifo(record)
    failed(step(lb, "check", "web1"), "not a regular file")
    assert fleet.out() == []


@pytest.fixture
def tracked():
    """A web server that `www/a` checks and `ssl/a` tracks."""
    with Web("a") as web:
        server = f"server a {at(web.address)}"
        with HAProxy(f"backend www\n {server} check inter 100ms\nbackend ssl\n {server} track www/a") as lb:
            yield web, lb


def test_a_tracker_that_is_blocked_during_its_wait_is_not_back(tracked):
    web, lb = tracked
    server = {"host": "a", "server": "a", "backend": "ssl"}
    ok(step(lb, "drain", server, min_available=0))
    web.stop()
    eventually(lambda: lb.status("www/a") == "DOWN")
    restoring = Watched("internal_rolling_step", arguments(lb, "restore", server))
    restoring.still_waiting()
    lb.cli("set server www/a state drain")
    assert list(failed(restoring.result(), "inherits drain")["sick"]) == ["a"]


def test_an_operators_drain_of_a_tracked_server_is_not_taken_for_maintenance(tracked):
    _, lb = tracked
    lb.cli("set server www/a state drain")
    ok(step(lb, "drain", "a", min_available=0))
    assert "maint" not in str(ok(step(lb, "restore", "a")).get("warnings")).lower()
    assert (lb.admin("www/a"), lb.admin("ssl/a")) == ("drain", "ready")


def test_a_new_record_follows_the_umask(fleet, lb):
    ok(step(lb, "stop", "web1", wrapper=["sh", "-c", 'umask 077; exec "$@"', "sh"]))
    assert fleet.record("lb").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("algorithm", ["first", "static-rr"])
def test_an_algorithm_that_ignores_new_weights_cannot_ramp(algorithm):
    with HAProxy(f"backend www\n balance {algorithm}\n server a 127.0.0.1:1 weight 100") as lb:
        failed(step(lb, "survey", "a", share=10), "cannot ramp www/a", algorithm)
