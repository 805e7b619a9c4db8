"""Old workers, a reload during the task, and the state file."""

import os
import signal
import socket
import stat
import time

import pytest

from support import fakes
from support.farm import WWW, Farm
from support.haproxy import saved_state
from support.modules import failed, ok
from support.system import eventually

DRAIN = {"state": "disabled", "wait_connections": True}
BRIEF = {"wait_retries": 1, "wait_interval": 0.3}


@pytest.fixture(params=["alone", "beside socket", "found"])
def master(request, farm):
    if request.param == "found":
        return {}
    return {"master_socket": farm.lb.master_socket} | ({"socket": None} if request.param == "alone" else {})


@pytest.fixture
def stateful(make_farm):
    extra = "load-server-state-from-file global"
    farm = make_farm(global_lines="server-state-file {folder}/state", extra=extra)
    farm.state_file = farm.lb.folder / "state"
    return farm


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


def test_exactly_the_servers_sessions_are_cut_in_old_workers(make_farm):
    farm = make_farm(WWW + "listen www2\n bind {side}\n server web1 {web1}")
    doomed = [farm.request() for _ in range(3)]
    spared = [farm.request(to="web2"), farm.request(address=farm.side)]
    farm.lb.reload()
    doomed.append(farm.request())
    task = {"backend": "www", "master_socket": farm.lb.master_socket, "shutdown_sessions": True}
    result = ok(farm.run(**DRAIN, **BRIEF, **task))
    assert (result["drained"], result["servers"][0]["sessions_cut"]) == (True, 4)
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


def test_a_reload_moves_the_sessions_of_a_server_that_needed_no_change(stateful, folder):
    def meddle(line, forward):
        reply = forward()
        if line == "disable server www/web1" and farm.lb.pid == first:
            farm.lb.reload()
        return reply

    farm, first = stateful, stateful.lb.pid
    request = farm.request(to="web2")
    task = {"state": "disabled", "state_file": str(farm.state_file), "master_socket": farm.lb.master_socket}
    ok(farm.run(**task, host="web2"))
    with fakes.relay(folder / "relay", farm.lb.socket, meddle) as path:
        result = ok(farm.run(**task, host=["web1", "web2"], socket=path, shutdown_sessions=True))
    farm.web2.release()
    assert (result["reloaded"], result["drained"], request.answer()) == (True, True, None)


def test_a_reload_during_the_wait_out_of_sight(farm, folder):
    farm.request()
    with fakes.relay(folder / "relay", farm.lb.socket, lambda _, forward: forward()) as path:
        task = farm.start(**DRAIN, weight=3, socket=path)
        farm.await_admin("drain")
        farm.lb.reload()
        result = ok(task.result())
    assert (farm.lb.admin("www/web1"), farm.lb.weight("www/web1")) == ("maint", 3)
    assert "master_socket" in result["warnings"][0]
    assert (result["reloaded"], result["drained"], result["servers"][0]["sessions_left"]) == (True, False, None)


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
    task = farm.start(**DRAIN, **master, wait_retries=1, wait_interval=1.5)
    farm.await_admin("drain")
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


def test_an_old_worker_that_is_killed(farm, master):
    farm.request()
    old = farm.lb.pid
    farm.lb.reload()
    task = farm.start(**DRAIN, **master)
    farm.await_admin("maint")
    # SIGTERM is the one signal after which the master does not end all the workers.
    os.kill(old, signal.SIGTERM)
    assert ok(task.result())["drained"]


def test_a_silent_client_of_an_old_worker_is_no_clean_drain(farm, master):
    with socket.create_connection(farm.front):
        eventually(lambda: farm.lb.sessions("www/FRONTEND") == 1)
        farm.lb.reload()
        result = ok(farm.run(**DRAIN, **master))
    assert "1 idle client" in result["warnings"][0]
    assert not result["drained"]


def test_the_master_of_another_haproxy_is_refused():
    with Farm() as farm, Farm() as other:
        result = failed(farm.run(**DRAIN, master_socket=other.lb.master_socket), "different HAProxy")
        assert (result["changed"], farm.lb.admin("www/web1")) == (False, "ready")


def test_the_state_file_carries_each_state_over_a_reload(stateful):
    farm, options = stateful, {"state_file": str(stateful.state_file), "wait": True}
    for state, weight, status in [("drain", 4, "DRAIN"), ("disabled", 5, "MAINT"), ("enabled", 6, "UP")]:
        ok(farm.run(state=state, weight=weight, **options))
        farm.lb.reload()
        assert (farm.lb.status("www/web1"), farm.lb.weight("www/web1")) == (status, weight)


def test_without_the_option_a_reload_forgets_and_a_rerun_with_it_mends_that(stateful):
    ok(stateful.run(state="disabled"))
    stateful.lb.reload()
    assert stateful.lb.admin("www/web1") == "ready"
    ok(stateful.run(state="disabled"))
    assert not ok(stateful.run(state="disabled", state_file=str(stateful.state_file)))["changed"]
    stateful.lb.reload()
    assert stateful.lb.admin("www/web1") == "maint"


def test_the_state_file_is_written_before_the_wait(stateful):
    stateful.request()
    task = stateful.start(**DRAIN, state_file=str(stateful.state_file))
    eventually(
        lambda: stateful.state_file.exists() and saved_state(stateful.state_file, "www/web1")["srv_admin_state"] == "8"
    )
    task.kill()
    stateful.lb.reload()
    assert stateful.lb.admin("www/web1") == "drain"


def test_the_state_file_is_replaced_keeping_owner_mode_and_links(farm, folder):
    real, link = folder / "real", folder / "link"
    real.write_text("old")
    link.symlink_to(real)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(real, *owner)
    real.chmod(0o640)
    ok(farm.run(state="disabled", state_file=str(link), _ansible_check_mode=True))
    with real.open() as reader:
        ok(farm.run(state="disabled", state_file=str(link)))
        assert reader.read() == "old"
    after = real.stat()
    assert (after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)) == (*owner, 0o640)
    assert link.is_symlink()
    assert link.read_text().startswith("1\n# be_id")
    assert sorted(path.name for path in folder.iterdir()) == ["link", "real"]


def test_parallel_tasks_leave_the_latest_state_in_the_file(stateful):
    hosts = ["web1", "web2", "web3"]
    for state, admin in [("disabled", "maint"), ("enabled", "ready")]:
        tasks = [stateful.start(state=state, host=host, state_file=str(stateful.state_file)) for host in hosts]
        assert all(ok(task.result())["changed"] for task in tasks)
        stateful.lb.reload()
        assert [stateful.lb.admin(f"www/{host}") for host in hosts] == [admin] * 3


@pytest.mark.parametrize("path", ["/no/such/folder/state", "/tmp", "/proc/state"])
def test_a_state_file_that_cannot_be_written_changes_nothing(farm, path):
    assert not failed(farm.run(state="disabled", state_file=path), "state_file", path)["changed"]
    assert farm.lb.admin("www/web1") == "ready"
