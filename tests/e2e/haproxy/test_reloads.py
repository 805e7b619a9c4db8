"""Old workers, and a reload during the task."""

import os
import signal
import socket
import time

import pytest

from support import fakes
from support.farm import WWW, Farm
from support.modules import failed, ok
from support.system import eventually

DRAIN = {"state": "disabled", "wait_connections": True}
BRIEF = {"wait_retries": 1, "wait_interval": 0.3}


@pytest.fixture(params=["alone", "beside socket", "found"])
def master(request, farm):
    if request.param == "found":
        return {}
    return {"master_socket": farm.lb.master_socket} | ({"socket": None} if request.param == "alone" else {})


@pytest.mark.every_haproxy
def test_old_workers_sessions_count(farm, master):
    requests = []
    for _ in range(2):
        requests.append(farm.request())
        farm.lb.reload()
    assert farm.lb.sessions("www/web1") == 0
    failed(farm.run(**DRAIN, **master, **BRIEF), "2 sessions left, 2 in old workers")
    task = farm.watch(**DRAIN, **master)
    task.still_waiting()
    # The workers exit as their sessions end.
    farm.web1.release()
    assert ok(task.result())["drained"]
    assert [request.answer() for request in requests] == ["web1", "web1"]


@pytest.mark.every_haproxy
def test_exactly_the_servers_sessions_are_cut_in_old_workers(make_farm):
    farm = make_farm(WWW + "listen www2\n bind {side}\n server web1 {web1}")
    doomed = [farm.request() for _ in range(3)]
    spared = [farm.request(to="web2"), farm.request(address=farm.side)]
    farm.lb.reload()
    doomed.append(farm.request())
    task = {"backend": "www", "master_socket": farm.lb.master_socket, "shutdown_sessions": True}
    result = ok(farm.run(**DRAIN, **BRIEF, **task, allow_exposure=True))
    assert (result["servers"][0]["sessions_left"], result["servers"][0]["sessions_cut"]) == (0, 4)
    farm.web1.release(), farm.web2.release()
    assert [request.answer() for request in doomed + spared] == [None] * 4 + ["web2", "web1"]


def test_an_old_worker_that_has_statistics_of_other_backends_only(make_farm, folder):
    def meddle(_, forward):
        return "".join(row for row in forward().splitlines(keepends=True) if not row.startswith("www,"))

    farm = make_farm(WWW + "backend other\n server web2 {web2}")
    farm.request()
    farm.lb.reload()
    with fakes.relay(folder / "relay", farm.lb.master_socket, meddle) as path:
        failed(farm.run(**DRAIN, **BRIEF, master_socket=path), "1 in old workers")


@pytest.mark.every_haproxy
def test_a_reload_moves_the_sessions_of_a_server_that_needed_no_change(stateful, folder):
    def meddle(line, forward):
        reply = forward()
        if line == "disable server www/web1" and farm.lb.pid == first:
            farm.lb.reload()
        return reply

    farm, first = stateful, stateful.lb.pid
    request = farm.request(to="web2")
    task = {"state": "disabled", "state_file": str(farm.state_file), "master_socket": farm.lb.master_socket}
    ok(farm.run(**task, host="web2", wait_connections=False))
    with fakes.relay(folder / "relay", farm.lb.socket, meddle) as path:
        result = ok(farm.run(**task, host=["web1", "web2"], socket=path, shutdown_sessions=True))
    farm.web2.release()
    assert (result["reloaded"], result["drained"], request.answer()) == (True, True, None)


def test_a_reload_during_the_wait_out_of_sight(make_farm, folder):
    farm = make_farm(mode="-W -db")
    farm.request()
    with fakes.relay(folder / "relay", farm.lb.socket, lambda _, forward: forward()) as path:
        task = farm.start(state="disabled", weight=3, socket=path)
        farm.await_admin("drain")
        farm.lb.reload()
        result = ok(task.result())
    assert (farm.lb.admin("www/web1"), farm.lb.weight("www/web1")) == ("maint", 3)
    assert "master_socket" in result["warnings"][0]
    assert (result["reloaded"], result["drained"], result["servers"][0]["sessions_left"]) == (True, False, None)


@pytest.mark.every_haproxy
def test_reloads_during_the_wait_with_the_master(farm, master):
    request = farm.request()
    task = farm.watch(**DRAIN, **master)
    farm.await_admin("drain")
    # The proxy's number changes, and a second backend gains the host.
    farm.lb.configure(farm.render("backend new\n server web1 {web1}\n" + WWW))
    for _ in range(3):
        farm.lb.reload()
        farm.await_admin("maint")
    farm.await_admin("maint", "new/web1")
    task.still_waiting()
    farm.web1.release()
    result = ok(task.result())
    assert (result["reloaded"], result["drained"], request.answer()) == (True, True, "web1")
    assert "warnings" not in result


def test_a_reload_does_not_restart_the_deadline(farm, master):
    farm.request()
    # On a slow machine the deadline can come before the first of the other reloads.
    farm.lb.reload()
    task = farm.start(**DRAIN, **master, wait_retries=1, wait_interval=1.5)
    farm.await_admin("maint")
    for _ in range(60):
        if not task.done:
            farm.lb.reload()
            time.sleep(0.3)
    assert task.done
    failed(task.result(), "1 in old workers")


def test_a_master_that_is_briefly_unreachable(farm):
    farm.request()
    task = farm.watch(**DRAIN, master_socket=farm.lb.master_socket)
    farm.await_admin("drain")
    os.rename(farm.lb.master_socket, farm.lb.folder / "away")
    farm.web1.release()
    eventually(lambda: farm.lb.sessions("www/web1") == 0, "the session to end")
    task.still_waiting()
    os.rename(farm.lb.folder / "away", farm.lb.master_socket)
    assert ok(task.result())["drained"]


@pytest.mark.every_haproxy
def test_an_old_worker_that_is_killed(farm, master):
    farm.request()
    old = farm.lb.pid
    farm.lb.reload()
    task = farm.start(**DRAIN, **master)
    farm.await_admin("maint")
    # SIGTERM is the one signal after which the master does not end all the workers.
    os.kill(old, signal.SIGTERM)
    assert ok(task.result())["drained"]


@pytest.mark.every_haproxy
def test_a_silent_client_of_an_old_worker_is_no_clean_drain(farm, master):
    with socket.create_connection(farm.front):
        eventually(lambda: farm.lb.sessions("www/FRONTEND") == 1)
        farm.lb.reload()
        result = failed(farm.run(**DRAIN, **master, **BRIEF), "have 1 client")
    assert not result["drained"]


def test_the_master_of_another_haproxy_is_refused():
    with Farm() as farm, Farm() as other:
        result = failed(farm.run(**DRAIN, master_socket=other.lb.master_socket), "different HAProxy")
        assert (result["changed"], farm.lb.admin("www/web1")) == (False, "ready")
