"""Set-ups in which taking a server out loses nothing, or is refused before any change."""

import contextlib
from functools import partial

import pytest

from support import fakes, modules
from support.farm import WWW
from support.haproxy import at
from support.load import Load
from support.modules import failed, ok
from support.system import eventually, free_address
from support.web import Request

BRIEF = {"wait_retries": 1, "wait_interval": 0.3}
CUTS_IN_MAINT = "on-marked-down shutdown-sessions"
PLAIN = "".join(line for line in WWW.splitlines(keepends=True) if "use-server" not in line)
BY_COOKIE = PLAIN.replace("{web1} check", "{web1} check cookie one").replace("{extra}", "cookie S insert\n{extra}")
BY_TABLE = PLAIN.replace("{extra}", "stick-table type string size 1k\n stick on req.fhdr(user)\n{extra}")
HEADERS = {"Cookie": "S=one", "user": "a b=c"}
CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]


def sticky_load(farm):
    """One client, whose requests overlap so that web1 is never empty."""
    farm.lb.cli("set weight www/web2 0; set weight www/web3 0")
    with Load([farm.front], ["/"], headers=HEADERS) as first:
        eventually(lambda: first.answers["web1"] > 1)
    farm.lb.cli("set weight www/web2 10; set weight www/web3 10")
    return Load([farm.front], ["/", "/sleep/0.13", "/sleep/0.31"], headers=HEADERS)


@pytest.mark.every_haproxy
@pytest.mark.parametrize(
    ("proxies", "lines"),
    [
        (BY_COOKIE, {}),
        (BY_TABLE, {"options": CUTS_IN_MAINT}),
        (BY_TABLE.replace("type string", "type binary len 32"), {"options": CUTS_IN_MAINT}),
        (BY_TABLE, {"extra": "option persist"}),
        (BY_TABLE, {"extra": "force-persist if TRUE"}),
    ],
    ids=["cookie", "table and cut", "binary table and cut", "table and persist", "table and force-persist"],
)
def test_sticky_clients_move_on(make_farm, proxies, lines):
    farm = make_farm(proxies, **lines)
    with sticky_load(farm) as load:
        eventually(lambda: load.answers["web1"] > 4)
        assert ok(farm.run(state="disabled"))["drained"]
        farm.web1.stop()
        sent = load.sent
        eventually(lambda: load.sent > sent + 10)
    assert (load.failures, farm.lb.admin("www/web1")) == ([], "maint")


@pytest.mark.parametrize(
    ("lines", "cure"),
    [
        ({"options": CUTS_IN_MAINT}, CUTS_IN_MAINT),
        ({"extra": "option persist"}, "option persist"),
        ({"extra": "force-persist if TRUE"}, "force-persist"),
    ],
)
@pytest.mark.parametrize("task", [{}, {"wait_connections": True}])
def test_cookies_that_nothing_stops_safely_are_refused(make_farm, lines, cure, task):
    farm = make_farm(BY_COOKIE, **lines)
    with sticky_load(farm) as load:
        result = failed(farm.run(state="disabled", **task), f"Remove `{cure}`", "allow_exposure: true")
        assert (result["changed"], farm.lb.admin("www/web1")) == (False, "ready")
    assert load.failures == []
    assert ok(farm.run(state="disabled", allow_exposure=True))["changed"]


def test_sticky_clients_that_come_later_fail_the_task_and_are_not_cut(make_farm):
    farm = make_farm(BY_COOKIE, options=CUTS_IN_MAINT)
    farm.lb.cli("set weight www/web2 0; set weight www/web3 0")
    request = farm.request()
    farm.lb.cli("set weight www/web2 10")
    task = farm.start(state="disabled", wait_retries=1, wait_interval=3)
    farm.await_admin("drain")
    with Load([farm.front], ["/sleep/0.1", "/sleep/0.13"], headers=HEADERS) as load:
        failed(task.result(), "sticky clients keep arriving")
    farm.web1.release()
    assert (load.failures, request.answer()) == ([], "web1")


@pytest.mark.every_haproxy
@pytest.mark.parametrize("mode", ["-W -db -S {folder}/master.sock", "-db"])
def test_an_old_workers_client_that_is_busy_elsewhere_is_waited_for(make_farm, mode):
    farm = make_farm(mode=mode)
    other = farm.request(to="web2")
    farm.lb.reload()
    assert "old workers have 1 client" in ok(farm.run(state="disabled", **BRIEF))["warnings"][0]
    failed(farm.run(state="disabled", wait_connections=True, **BRIEF), "in doubt", "old workers have 1 client")
    task = farm.watch(state="disabled")
    task.still_waiting()
    farm.web2.release()
    assert (other.answer(), ok(task.result())["drained"]) == ("web2", True)


@pytest.mark.every_haproxy
@pytest.mark.parametrize("mode", ["-W -db -S {folder}/master.sock", "-db"])
def test_an_old_workers_tcp_client_of_another_server_is_not(make_farm, mode):
    farm = make_farm("listen www\n mode tcp\n bind {front}\n server web2 {web2}\n server web1 {web1}", mode=mode)
    file = farm.lb.folder / "haproxy.cfg"
    farm.request(to="web2")
    file.write_text(file.read_text().replace("mode http", "mode tcp"))
    farm.lb.reload()
    assert ok(farm.run(state="disabled", wait_connections=True, wait_retries=2))["drained"]


@pytest.mark.every_haproxy
@pytest.mark.needs_haproxy(since="2.5")
@pytest.mark.parametrize("mode", ["-W -db -S {folder}/master.sock", "-W -db"])
def test_an_old_worker_that_still_accepts_is_waited_for(make_farm, mode):
    farm = make_farm(global_lines="grace 4s", mode=mode)
    farm.lb.reload()
    with Load([farm.front], ["/"] * 3) as load:
        assert ok(farm.run(state="disabled"))["drained"]
        served, sent = farm.web1.requests, load.sent
        eventually(lambda: load.sent > sent + 60)
    assert farm.web1.requests == served


@pytest.mark.every_haproxy
@pytest.mark.needs_haproxy(before="3.1")
@pytest.mark.parametrize("over", ["tcp", "unix"])
def test_the_master_is_found_without_seeing_any_process(make_farm, over):
    stats, port = free_address(), free_address()[1]
    mode = {"mode": f"-W -db -S {stats[0]}:{port}"} if over == "tcp" else {}
    farm = make_farm(global_lines=f"stats socket {at(stats)} level admin", **mode)
    task = {"state": "disabled", "launch": partial(modules.Running, wrapper=CONTAINER)}
    task |= {"socket": f"tcp://{at(stats)}"} if over == "tcp" else {}
    request = farm.request()
    farm.lb.reload()
    failed(farm.run(**task, wait_connections=True, **BRIEF), "1 in old workers")
    farm.web1.release()
    assert (request.answer(), ok(farm.run(**task))["drained"]) == ("web1", True)


def test_without_a_master_a_task_that_is_told_to_wait_stops_before_any_change(make_farm, folder):
    farm = make_farm(mode="-db")
    with fakes.relay(folder / "relay", farm.lb.socket, lambda _, forward: forward()) as path:
        task = {"state": "disabled", "socket": path, "drain": True}
        assert not failed(farm.run(**task), "cannot be seen", "master_socket")["changed"]
        assert not ok(farm.run(**task, allow_exposure=True))["drained"]


@pytest.mark.needs_haproxy(before="2.5")
@pytest.mark.parametrize("way", ["master", "sockets", None])
def test_every_process_is_found_or_none_is_changed(make_farm, way):
    lines = "".join(f"stats socket {{folder}}/{n}.sock level admin process {n}\n" for n in (1, 2) if way == "sockets")
    farm = make_farm(global_lines=f"nbproc 2\n{lines}", **{} if way == "master" else {"mode": "-W -db"})
    result = farm.run(state="disabled", **{"socket": f"{farm.lb.folder}/1.sock"} if lines else {})
    assert ok(result)["drained"] if way else not failed(result, "nbproc")["changed"]
    assert {farm.lb.admin("www/web1") for _ in range(40)} == {"maint" if way else "ready"}


def test_a_sticky_request_that_comes_just_before_its_entry_is_cleared_is_waited_for(make_farm, folder):
    farm, trace = make_farm(BY_TABLE, extra="option persist"), folder / "trace"
    with sticky_load(farm):
        pass
    eventually(lambda: farm.lb.sessions("www/web1") == 0)
    slowly = ["strace", "-o", trace, "-e", "trace=sendto", "-e", "inject=sendto:delay_enter=200000"]
    task = farm.start(state="disabled", launch=partial(modules.Running, wrapper=slowly), **BRIEF)
    # The floor's second count comes after the server was seen empty, and before its table is cleared.
    eventually(lambda: trace.exists() and '"show servers state\\n"' in trace.read_text())
    with contextlib.closing(Request(farm.front, "/hold", HEADERS)):
        assert task.result()["drained"] == (farm.lb.sessions("www/web1") == 0)
