"""The module haproxy_reload."""

import os
import re
import shutil
import socket
import time
from pathlib import Path

import pytest

from support import modules
from support.farm import TRACKING, WWW, edit, reload
from support.haproxy import HAProxy, ask, at, saved_state
from support.load import Load
from support.modules import failed, ok
from support.system import eventually, free_address
from support.web import Request, Web

NO_SOCKET = "-W -db"


def add_lines(farm, lines):
    with (farm.lb.folder / "haproxy.cfg").open("a") as file:
        file.write(f"{lines}\n")


def settings(farm):
    return [(farm.lb.admin(f"www/{web.name}"), farm.lb.weight(f"www/{web.name}")) for web in farm.webs]


def disturb(farm):
    farm.lb.cli("disable server www/web1; set server www/web2 state drain; set weight www/web3 3")
    return settings(farm)


@pytest.mark.every_haproxy
@pytest.mark.parametrize("way", ["found", "given", "signal"])
def test_it_reloads_and_sets_the_state_again_and_warns_of_the_gap(make_farm, way):
    farm = make_farm(**{"mode": NO_SOCKET} if way == "signal" else {})
    before, pid = disturb(farm), farm.lb.pid
    farm.lb.cli("disable health www/web3")
    add_lines(farm, f"    server web4 {at(farm.web1.address)} disabled")
    result = ok(reload(farm, **{"socket": None, "master_socket": farm.lb.master_socket} if way == "given" else {}))
    assert farm.lb.pid != pid
    assert (result["changed"], result["reloaded"], result["workers"]) == (True, True, [farm.lb.pid])
    assert (result["added"], result["removed"], result["kept"]) == (["www/web4"], [], [f"www/web{n}" for n in "123"])
    assert (settings(farm), farm.lb.status("www/web3")) == (before, "no check")
    assert ["there was a gap" in warning and "www/web2" in warning for warning in result["warnings"]] == [True]


def test_with_nothing_to_keep_there_is_no_warning(farm):
    assert "warnings" not in ok(reload(farm, wait=True, wait_connections=True))


@pytest.mark.every_haproxy
def test_with_a_state_file_no_request_reaches_a_server_that_is_out_or_down(stateful):
    stateful.lb.cli("disable server www/web1; set weight www/web3 3")
    stateful.web2.healthy = False
    eventually(lambda: stateful.lb.status("www/web2") == "DOWN")
    with Load([stateful.front], ["/"] * 4) as load:
        for _ in range(5):
            assert "warnings" not in ok(reload(stateful, state_file=str(stateful.state_file)))
    assert (set(load.answers), stateful.web1.requests, stateful.web2.requests) == ({"web3"}, 0, 0)
    assert settings(stateful) == [("maint", 10), ("ready", 10), ("ready", 3)]
    assert [bool(saved_state(stateful.state_file, f"www/web{n}")) for n in "123"] == [True, False, True]


@pytest.mark.every_haproxy
def test_a_dead_server_is_not_taken_for_up_until_its_first_check(farm):
    farm.web3.stop()
    eventually(lambda: farm.lb.status("www/web3") == "DOWN")
    edit(farm, "inter 100", "inter 1h")
    assert "www/web3" in ok(reload(farm))["warnings"][0]
    assert farm.lb.status("www/web3") == "DOWN"


@pytest.mark.every_haproxy
@pytest.mark.parametrize("given", [True, False], ids=["state_file", "a stale file"])
def test_the_new_configurations_addresses_and_ports_win(stateful, given):
    ok(stateful.run(state="drain", state_file=str(stateful.state_file)))
    ok(stateful.run(host="web2", state="disabled", state_file=str(stateful.state_file)))
    stateful.lb.cli("enable server www/web2")
    with Web("moved") as moved:
        edit(stateful, at(stateful.web1.address), at(moved.address))
        result = ok(reload(stateful, state_file=str(stateful.state_file) if given else False))
        assert ("warnings" in result, settings(stateful)[:2]) == (not given, [("drain", 10), ("ready", 10)])
        assert Request(stateful.front, headers={"x-to": "web1"}).answer() == "moved"


@pytest.mark.every_haproxy
def test_a_new_name_wins_over_the_saved_address(stateful):
    edit(stateful, at(stateful.web1.address), "localhost:1")
    stateful.lb.cli("disable server www/web1")
    assert "warnings" not in ok(reload(stateful, state_file=str(stateful.state_file)))
    state = stateful.lb.state("www/web1")
    assert (state["srv_addr"] in ("127.0.0.1", "::1"), state["srv_port"], state["srv_admin_state"]) == (True, "1", "1")


@pytest.mark.every_haproxy
def test_a_state_follows_a_renamed_server(farm):
    disturb(farm)
    edit(farm, "web1", "first")
    edit(farm, "weight 10", "weight 20")
    result = ok(reload(farm))
    assert (farm.lb.admin("www/first"), farm.lb.weight("www/web2"), farm.lb.weight("www/web3")) == ("maint", 20, 20)
    assert (result["added"], result["removed"]) == (["www/first"], ["www/web1"])


@pytest.mark.every_haproxy
@pytest.mark.parametrize("check_mode", [False, True])
def test_a_broken_file_fails_with_haproxys_words_and_nothing_is_reloaded(farm, check_mode):
    add_lines(farm, "    sevrer oops")
    result = failed(reload(farm, _ansible_check_mode=check_mode), "nothing was reloaded", "unknown keyword 'sevrer'")
    assert not result["changed"]
    assert not re.search("Reexecuting|Reloading", farm.lb.log.read_text())


@pytest.mark.parametrize("form", ["{host}:{port}", ":{port}", "ipv4@{host}:{port}-{port}", '"{host}:${{TAKEN}}"'])
def test_a_port_that_another_program_uses_is_named_beforehand(make_farm, form):
    with socket.create_server(free_address()) as taken:
        host, port = taken.getsockname()
        farm = make_farm(wrapper=["env", f"TAKEN={port}"])
        add_lines(farm, f"frontend new\n    bind {form.format(host=host, port=port)}")
        pid = farm.lb.pid
        with Load([farm.front], ["/"]) as load:
            failed(reload(farm), "nothing was reloaded", f":{port} of frontend new", f"(pid {os.getpid()})")
        assert (farm.lb.pid, load.failures) == (pid, [])
    ok(reload(farm))
    assert farm.lb.status("new/FRONTEND") == "OPEN"


def test_an_address_of_another_host_is_named_beforehand(farm):
    add_lines(farm, "frontend new\n    bind 192.0.2.77:8080")
    failed(reload(farm), "192.0.2.77:8080 of frontend new is not an address of this host")


@pytest.mark.every_haproxy
@pytest.mark.parametrize("mode", [None, NO_SOCKET], ids=["socket", "signal"])
def test_a_reload_that_fails_in_spite_of_the_checks_is_a_failure_and_the_next_works(make_farm, mode):
    farm = make_farm(**{"mode": mode} if mode else {})
    before, pid = disturb(farm), farm.lb.pid
    add_lines(farm, "    sevrer oops")
    result = failed(reload(farm, validate="true"), "the reload failed")
    assert ("unknown keyword 'sevrer'" if farm.lb.version >= (2, 7) and not mode else "HAProxy's log") in result["msg"]
    assert (result["changed"], result["reloaded"], farm.lb.pid) == (False, False, pid)
    edit(farm, "sevrer oops", "")
    ok(reload(farm))
    assert farm.lb.pid != pid
    assert settings(farm) == before


def test_another_command_validates_and_its_words_stay_text(farm):
    pid, marker = farm.lb.pid, farm.lb.folder / "marker"
    failed(reload(farm, validate=f"sh -c 'echo no good >&2; exit 3' ; touch {marker}"), "did not pass sh", "no good")
    failed(reload(farm, validate="absent-program -c"), "cannot run absent-program")
    for text, cause in [("sh -c 'x", "quote"), (" ", "empty"), ("haproxy -c -f %s", "in place of %s")]:
        failed(reload(farm, validate=text), "validate", cause)
    assert (farm.lb.pid, marker.exists()) == (pid, False)


@pytest.mark.every_haproxy
def test_it_warns_of_a_server_that_it_drops_and_no_task_has_added(farm):
    if farm.lb.version < (2, 5):
        farm.lb.configure(farm.render(WWW) + f"    server extra {at(farm.web1.address)}")
        farm.lb.reload()
        farm.lb.configure(farm.render(WWW))
    else:
        farm.lb.cli(f"add server www/extra {at(farm.web1.address)}; enable server www/extra")
    pid = farm.lb.pid
    for check_mode in (True, False):
        assert farm.lb.pid == pid
        result = ok(reload(farm, _ansible_check_mode=check_mode, _ansible_diff=True))
        assert (result["changed"], result["reloaded"], result["removed"]) == (True, not check_mode, ["www/extra"])
        assert ("the reload drops www/extra" in result["warnings"][0], "www/extra" in result["diff"]["before"]) == (
            True,
            True,
        )


@pytest.mark.every_haproxy
@pytest.mark.parametrize("mode", [None, NO_SOCKET], ids=["socket", "signal"])
def test_it_can_wait_for_the_old_workers(make_farm, mode):
    farm = make_farm(**{"mode": mode} if mode else {})
    request, pid = farm.request(), farm.lb.pid
    result = failed(reload(farm, wait_connections=True, wait_retries=0), "has reloaded", f"old worker {pid}")
    assert (result["changed"], result["reloaded"], pid in result["old_workers"]) == (True, True, True)
    second = result["workers"][0]
    waiting = farm.start("haproxy_reload", wait_connections=True)
    eventually(lambda: not Path(f"/proc/{second}").exists())
    assert not waiting.done
    farm.web1.release()
    assert (request.answer(), ok(waiting.result())["old_workers"]) == ("web1", [])


@pytest.mark.every_haproxy
def test_wait_fails_for_a_server_that_the_new_configuration_has_broken(farm):
    farm.lb.cli("disable server www/web2")
    edit(farm, at(farm.web1.address), at(free_address()))
    result = failed(reload(farm, wait=True, wait_retries=1, wait_interval=1), "has reloaded", "www/web1 is ")
    assert "web2" not in result["msg"]


@pytest.mark.every_haproxy
def test_without_a_master_it_says_so(make_farm):
    failed(reload(make_farm(mode="-db")), "found no master", "-W and -S")


@pytest.mark.every_haproxy
def test_the_master_of_another_haproxy_is_refused(farm, make_farm):
    other = make_farm()
    pids = farm.lb.pid, other.lb.pid
    failed(reload(farm, master_socket=other.lb.master_socket), "belongs to another HAProxy")
    failed(reload(farm, master_socket=[farm.lb.master_socket, other.lb.master_socket]), "a task for each master")
    assert (farm.lb.pid, other.lb.pid) == pids


def test_a_task_that_changes_a_server_during_a_reload_is_not_undone(farm):
    for turn in range(12):
        reloading, state = farm.start("haproxy_reload"), ("disabled", "enabled")[turn % 2]
        time.sleep(turn * 0.012)
        ok(farm.run(state=state))
        ok(reloading.result())
        assert ask(farm.lb.master_socket, "@1 show servers state www").splitlines()[2].split()[6] == "10"[turn % 2]


def test_after_an_upgrade_the_new_program_validates(haproxy, folder):
    program = folder / "haproxy"
    shutil.copy(haproxy, program)
    with HAProxy(f"listen www\n bind {at(free_address())}", program) as lb:
        program.unlink()
        program.write_text("#!/bin/sh\necho the new one objects; exit 1\n")
        program.chmod(0o755)
        failed(modules.run("haproxy_reload", {"socket": lb.socket}), "the new one objects")


@pytest.mark.every_haproxy
@pytest.mark.parametrize("instead", ["", "track www/web1"])
def test_a_server_that_is_down_and_loses_its_check_comes_up(stateful, instead):
    stateful.web3.healthy = False
    eventually(lambda: stateful.lb.status("www/web3") == "DOWN")
    edit(stateful, f"{at(stateful.web3.address)} check", f"{at(stateful.web3.address)} {instead}")
    ok(reload(stateful, state_file=str(stateful.state_file)))
    stateful.web3.healthy = True
    assert "web3" in [Request(stateful.front).answer() for _ in range(6)]


@pytest.mark.every_haproxy
@pytest.mark.parametrize("writer", ["haproxy_reload", "haproxy"])
def test_a_reweighed_tracker_follows_a_server_that_is_down(make_farm, writer):
    loads = "load-server-state-from-file global"
    farm = make_farm(f"{WWW}{TRACKING}    {loads}\n", global_lines="server-state-file {folder}/state", extra=loads)
    file = str(farm.lb.folder / "state")
    farm.lb.cli("set weight ssl/web1 11; set weight www/web1 11")
    farm.web1.healthy = False
    eventually(lambda: farm.lb.status("ssl/web1") == "DOWN")
    if writer == "haproxy":
        ok(farm.run(host="web2", state="drain", state_file=file))
        farm.lb.reload()
    else:
        ok(reload(farm, state_file=file))
    assert (farm.lb.status("ssl/web1"), farm.lb.weight("ssl/web1")) == ("DOWN", 11)
    farm.web1.healthy = True
    eventually(lambda: farm.lb.status("ssl/web1") == "UP")


@pytest.mark.every_haproxy
def test_the_local_peers_port_is_checked_too(make_farm):
    farm = make_farm(mode="-W -db -L here -S {folder}/master.sock")
    with socket.create_server(free_address()) as taken, socket.create_server(free_address()) as others:
        add_lines(farm, f"peers p\n peer here {at(taken.getsockname())}\n peer there {at(others.getsockname())}")
        add_lines(farm, "backend t\n stick-table type ip size 1k peers p")
        failed(reload(farm), "nothing was reloaded", f"{at(taken.getsockname())} of peers p")
        taken.close()
        ok(reload(farm))


@pytest.mark.every_haproxy
@pytest.mark.parametrize("mode", [None, NO_SOCKET], ids=["socket", "signal"])
def test_a_folder_whose_lack_ends_haproxy_is_named_beforehand_or_else_the_end_is_told(make_farm, mode):
    farm = make_farm(**{"mode": mode} if mode else {})
    add_lines(farm, f"global\n chroot {farm.lb.folder}/absent")
    failed(reload(farm), "nothing was reloaded", "/absent` does not exist")
    # The task has this folder, and HAProxy does not.
    (farm.lb.folder / "jail").mkdir()
    edit(farm, f"chroot {farm.lb.folder}/absent", "chroot /proc/self/cwd/jail")
    pid, version = farm.lb.pid, farm.lb.version
    result = modules.run("haproxy_reload", {"socket": farm.lb.socket}, ["env", "-C", farm.lb.folder])
    if version < (3, 1):
        failed(result, "HAProxy has ended")
    else:
        failed(result, "the old configuration is still in use")
        assert (farm.lb.pid, farm.request("/").answer()) == (pid, "web1")


@pytest.mark.every_haproxy
@pytest.mark.needs_haproxy(before="3.3")
def test_a_program_does_not_delay_the_reload(make_farm, haproxy_version):
    allowed = "expose-deprecated-directives" if haproxy_version.startswith("3.") else ""
    farm = make_farm(WWW + "program p\n command /bin/sleep 100\n", global_lines=allowed)
    before = disturb(farm)
    for _ in range(3):
        ok(reload(farm, wait_connections=True))
    assert settings(farm) == before


@pytest.mark.every_haproxy
@pytest.mark.parametrize("mode", [None, NO_SOCKET], ids=["socket", "signal"])
def test_parallel_reloads_take_turns(make_farm, mode):
    farm = make_farm(**{"mode": mode} if mode else {})
    before, tasks = disturb(farm), []
    for _ in range(4):
        tasks.append(farm.start("haproxy_reload"))
        time.sleep(0.03)
    assert len({ok(task.result())["workers"][0] for task in tasks}) == 4
    assert settings(farm) == before
