"""Old workers when no `master_socket` is given, in each way that HAProxy is run."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from functools import partial

import pytest

from support import fakes, modules
from support.farm import WWW, Farm
from support.haproxy import MASTER, ask, at
from support.modules import failed, ok
from support.system import eventually, free_address
from support.waiting import Watched
from support.web import Request, Web

DRAIN = {"state": "disabled", "wait_connections": True}
BRIEF = {"wait_retries": 1, "wait_interval": 0.3}
# Outside its own user namespace, a process may read no other's open files.
UNPRIVILEGED = ["unshare", "--map-root-user"]
CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]


def assert_clean(result):
    assert (ok(result)["drained"], result.get("warnings")) == (True, None)


def assert_in_doubt(result, phrase):
    assert failed(result, "in doubt", phrase)["drained"] is False


def assert_warned(result, phrase):
    assert ok(result)["drained"] is False
    assert phrase in result["warnings"][0]


@pytest.mark.every_haproxy
@pytest.mark.parametrize(
    ("mode", "anew"), [("-db", True), ("-W -db", False), (MASTER, True), (MASTER + ",level,user", False)]
)
def test_connections_are_counted_where_no_master_reaches(make_farm, mode, anew):
    # A pooled connection would count until HAProxy purges it.
    farm = make_farm(mode=mode, extra="option http-server-close")
    request, other = farm.request(), farm.request(to="web2")
    # The process that `-sf` names is empty and ends. The one before it has the sessions.
    farm.lb.reload(anew), farm.lb.reload(anew)
    failed(farm.run(**DRAIN, **BRIEF), "1 session left, 1 in old workers")
    assert_in_doubt(farm.run(**DRAIN, **BRIEF, shutdown_sessions=True), "-W and -S")
    task = farm.watch(**DRAIN)
    task.still_waiting()
    farm.web1.release()
    assert request.answer() == "web1"
    farm.web2.release()
    assert other.answer() == "web2"
    assert_clean(task.result())


@pytest.mark.every_haproxy
def test_a_reload_by_sf_during_the_wait(make_farm):
    farm = make_farm(mode="-db")
    request = farm.request()
    task = farm.watch(**DRAIN)
    farm.await_admin("drain")
    farm.lb.reload()
    farm.await_admin("maint")
    task.still_waiting()
    farm.web1.release()
    assert request.answer() == "web1"
    assert_clean(task.result())


@pytest.mark.every_haproxy
def test_a_silent_client_of_an_old_process(make_farm):
    farm = make_farm(mode="-db")
    with socket.create_connection(farm.front):
        eventually(lambda: farm.lb.sessions("www/FRONTEND") == 1)
        farm.lb.reload()
        assert_in_doubt(farm.run(**DRAIN, **BRIEF), "have 1 client")


@pytest.mark.every_haproxy
def test_the_found_master_cuts(farm):
    request = farm.request()
    farm.lb.reload()
    assert_clean(farm.run(state="disabled", shutdown_sessions=True))
    farm.web1.release()
    assert request.answer() is None


@pytest.mark.every_haproxy
@pytest.mark.parametrize(("old", "new"), [("listen www", "listen app"), ("server web1 ", "server app1 ")])
def test_old_sessions_are_found_under_a_name_that_has_since_changed(farm, old, new):
    request, chosen = farm.request(), {"host": None, "address": at(farm.web1.address)}
    farm.lb.configure(farm.render(WWW.replace(old, new)))
    farm.lb.reload()
    failed(farm.run(**DRAIN, **BRIEF, **chosen), "1 in old workers")
    assert_clean(farm.run(state="disabled", shutdown_sessions=True, **chosen))
    farm.web1.release()
    assert request.answer() is None


@pytest.mark.every_haproxy
def test_slots_that_changed_places_at_a_reload_keep_their_own_sessions(farm):
    request, bystander = farm.request(), farm.request(to="web2")
    farm.request(to="web2")
    farm.lb.configure(farm.render(WWW.replace("web1 {web1}", "web1 {web2}").replace("web2 {web2}", "web2 {web1}")))
    farm.lb.reload()
    servers = ok(farm.run("haproxy_info", master_socket=farm.lb.master_socket))["servers"]
    assert [server["old_sessions"] for server in servers] == [2, 1, 0]
    result = farm.run(state="disabled", shutdown_sessions=True, host=None, address=at(farm.web1.address))
    assert_warned(result, "have 2 client")
    farm.web1.release(), farm.web2.release()
    assert (request.answer(), bystander.answer()) == (None, "web2")


@pytest.mark.every_haproxy
@pytest.mark.parametrize("is_filled", [True, False])
def test_an_address_is_followed_into_a_slot_that_is_filled_after_a_reload(farm, is_filled):
    farm.request()
    task = farm.watch(**DRAIN, host=None, address=at(farm.web1.address))
    farm.await_admin("drain")
    farm.lb.configure(farm.render(WWW.replace("{web1} check", "0.0.0.0:1").replace("{web2} check", "0.0.0.0:1")))
    farm.lb.reload()
    task.still_waiting()
    if is_filled:
        farm.lb.cli(f"set server www/web2 addr {at(farm.web1.address).replace(':', ' port ')}")
        farm.await_admin("maint", "www/web2")
    farm.web1.release()
    if is_filled:
        assert_clean(task.result())
    else:
        assert_in_doubt(task.result(), f"no slot has {farm.web1.address[0]} in backend www")


def test_instances_made_of_one_file_are_not_each_others_old_processes(haproxy, folder, stack):
    web, fronts = stack.enter_context(Web("web1")), {"busy": free_address(), "idle": free_address()}
    lines = 'global\n stats socket "$SOCKET" level admin\nlisten b\n bind "$FRONT"\n'
    (folder / "cfg").write_text(f"{lines} server web1 {at(web.address)}\n server web2 127.0.0.1:2 backup\n")
    for name, front in fronts.items():
        variables = {"SOCKET": str(folder / name), "FRONT": at(front)}
        command = [haproxy, "-D", "-f", folder / "cfg", "-p", folder / f"{name}.pid"]
        subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
        stack.callback(os.kill, int((folder / f"{name}.pid").read_text()), signal.SIGKILL)
    stack.callback(Request(fronts["busy"], "/hold").close)
    eventually(lambda: web.requests)
    idle = {"host": "web1", "socket": f"{folder}/idle", "min_available": 1}
    assert ok(modules.run("haproxy", DRAIN | BRIEF | idle))["drained"]


def test_containers_are_told_apart_without_privileges(make_farm):
    # Both have their configuration at the same path.
    script = 'mount -t tmpfs none /run; for last; do :; done; cp "$last" /run/cfg; exec "$1" -W -db -f /run/cfg'
    busy, idle = (make_farm(wrapper=[*CONTAINER, "sh", "-ec", script, "-"], mode="-W -db") for _ in range(2))
    busy.request()
    assert_clean(idle.run(**DRAIN, **BRIEF, launch=partial(modules.Running, wrapper=UNPRIVILEGED)))


@pytest.mark.every_haproxy
def test_a_daemon_whose_parent_has_ended(haproxy, folder):
    lines = f"global\n stats socket {folder}/s level admin\nlisten b\n bind {at(free_address())}\n"
    (folder / "cfg").write_text(lines + " server web1 127.0.0.1:1\n server web2 127.0.0.1:2\n")
    subprocess.run([haproxy, "-D", "-f", "cfg", "-p", "pid"], cwd=folder, check=True, capture_output=True)
    try:
        for wrapper in ([], UNPRIVILEGED):
            assert_clean(modules.run("haproxy", DRAIN | {"host": "web1", "socket": f"{folder}/s"}, wrapper))
    finally:
        os.kill(int((folder / "pid").read_text()), signal.SIGKILL)


@pytest.mark.every_haproxy
def test_sockets_on_tcp(make_farm):
    stats, master = free_address(), free_address()
    farm = make_farm(global_lines=f"stats socket {at(stats)} level admin", mode=f"-W -db -S {at(master)}")
    assert_clean(farm.run(**DRAIN, host="web3", socket=f"tcp://{at(stats)}"))
    request = farm.request()
    farm.lb.reload()
    assert_clean(farm.run(**DRAIN, **BRIEF, socket=f"tcp://{at(stats)}", shutdown_sessions=True))
    farm.web1.release()
    assert request.answer() is None


@pytest.mark.every_haproxy
def test_containers_whose_pids_and_paths_are_alike(make_farm):
    private_run = ["sh", "-ec", 'mount -t tmpfs none /run; exec "$@"', "-"]
    mode = "-W -db -S /run/master.sock"
    farms = [make_farm(wrapper=[*CONTAINER, *private_run], mode=mode) for _ in range(2)]
    busy, idle = farms
    request = busy.request()
    for farm in farms:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(farm.lb.socket)
            master = int.from_bytes(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[:4], sys.byteorder)
        before = farm.lb.pid
        eventually(partial(_reloaded, farm, master, before), "the reload")
    assert_clean(idle.run(**DRAIN))
    failed(busy.run(**DRAIN, **BRIEF), "1 in old workers")
    assert_clean(busy.run(**DRAIN, **BRIEF, socket=[idle.lb.socket, busy.lb.socket], shutdown_sessions=True))
    busy.web1.release()
    assert request.answer() is None


def _reloaded(farm, master, before):
    with contextlib.suppress(OSError, KeyError):
        if farm.lb.pid != before:
            return True
        ask(f"/proc/{master}/root/run/master.sock", "reload")
    return False


def test_another_haproxys_socket_at_the_masters_path_is_not_trusted():
    with Farm() as farm, Farm() as other:
        farm.request()
        spared = other.request()
        farm.lb.reload(), other.lb.reload()
        os.replace(other.lb.master_socket, farm.lb.master_socket)
        assert_warned(farm.run(state="disabled", shutdown_sessions=True), "1 in old workers")
        other.web1.release()
        assert spared.answer() == "web1"


def test_old_processes_that_cannot_be_read_are_waited_for():
    with Farm(mode="-db") as farm:
        assert_clean(farm.run(**DRAIN, host="web3", launch=partial(modules.Running, wrapper=UNPRIVILEGED)))
        request = farm.request()
        farm.lb.reload()
        result = farm.run(**DRAIN, **BRIEF, launch=partial(modules.Running, wrapper=UNPRIVILEGED))
        assert_in_doubt(result, "use become")
        assert result["servers"][0]["sessions_left"] is None
        task = farm.start(**DRAIN, launch=partial(Watched, wrapper=UNPRIVILEGED))
        task.still_waiting()
        farm.web1.release()
        assert request.answer() == "web1"
        assert_clean(task.result())


def test_with_allow_exposure_old_processes_that_cannot_be_read_are_left_once_nothing_is_connected_to_the_server():
    with Farm(mode="-db") as farm:
        farm.request(to="web2")
        farm.lb.reload()
        task = farm.start(**DRAIN, allow_exposure=True, launch=partial(modules.Running, wrapper=UNPRIVILEGED))
        assert_warned(task.result(timeout=20), "use become")


def test_a_server_without_an_address():
    with Farm(WWW + "backend local\n server app /nowhere\n server spare /nowhere", mode="-db") as farm:
        farm.request()
        farm.lb.reload()
        assert_in_doubt(farm.run(**DRAIN, **BRIEF, host="app"), "no IP address")


def test_a_process_out_of_sight_is_never_drained(folder):
    with Farm() as farm, fakes.relay(folder / "relay", farm.lb.socket, lambda _, forward: forward()) as path:
        os.rename(farm.lb.master_socket, folder / "master")
        assert_warned(farm.run(state="disabled", socket=path), "Set master_socket")
        assert_warned(farm.run(state="disabled", launch=partial(modules.Running, wrapper=CONTAINER)), "master_socket")
        assert_clean(farm.run(**DRAIN, socket=path, master_socket=str(folder / "master")))
