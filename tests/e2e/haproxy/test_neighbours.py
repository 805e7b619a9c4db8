"""Several HAProxies on one machine, one of them in the middle of a reload."""

import os
import signal
import threading

import pytest

from support import fakes, modules
from support.edge import PROXIES, Edge
from support.farm import Farm
from support.haproxy import at
from support.modules import ok
from support.system import eventually


@pytest.fixture
def stuck(farm, stack):
    """A task that has told `farm` to reload, and gets no further until `go_on` is set."""
    has_asked, go_on = threading.Event(), threading.Event()

    def delay_the_reload(line, forward):
        if line == "reload":
            has_asked.set()
            go_on.wait(300)
        return forward()

    master = stack.enter_context(fakes.relay(farm.lb.folder / "relay", farm.lb.master_socket, delay_the_reload))
    task = farm.start("haproxy_reload", master_socket=master)
    stack.callback(task.kill)
    stack.callback(go_on.set)
    assert has_asked.wait(60)
    task.go_on = go_on
    return task


def test_a_stuck_reload_delays_no_task_on_another_haproxy(stuck, haproxy, stack):
    other, edge = stack.enter_context(Farm(binary=haproxy)), stack.enter_context(Edge(haproxy))
    before = other.lb.pid

    tasks = [
        other.start(state="disabled", min_available=1),
        other.start("haproxy_server", backend="www", server="new", address=at(other.web1.address)),
    ]
    for task in tasks:
        ok(task.result(timeout=25))
    ok(other.start("haproxy_reload").result(timeout=25))
    ok(edge.start("haproxy_map", entries={"a": 1}).result(timeout=25))

    assert not stuck.done
    assert (other.lb.admin("www/web1"), edge.answer("a")) == ("maint", "1")
    assert other.lb.pid != before


@pytest.mark.every_haproxy
@pytest.mark.parametrize("way", ["socket", "master_socket"])
def test_a_task_on_the_same_haproxy_waits_by_whichever_socket_it_comes(stuck, farm, way):
    task = farm.watch(state="disabled", **{"socket": None, way: getattr(farm.lb, way)})
    task.still_waiting()
    assert farm.lb.admin("www/web1") == "ready"

    stuck.go_on.set()

    assert ok(stuck.result())["reloaded"]
    assert ok(task.result())["changed"]
    assert farm.lb.admin("www/web1") == "maint"


def test_two_haproxies_that_load_one_map_lose_no_entry_of_its_file(haproxy, stack):
    one = stack.enter_context(Edge(haproxy))
    other = stack.enter_context(Edge(haproxy, proxies=PROXIES.replace("{files}/map", str(one.map))))
    keys = {f"k{number}": edge for number, edge in enumerate([one, other] * 8)}

    tasks = [
        modules.Running("haproxy_map", {"socket": edge.lb.socket, "path": str(one.map), "entries": {key: 1}})
        for key, edge in keys.items()
    ]

    for task in tasks:
        ok(task.result())
    assert sorted(one.map.read_text().splitlines()) == sorted(f"{key} 1" for key in keys)


def test_a_second_reload_awaits_its_turn_without_asking_the_master(farm, folder):
    """The master does not answer while it reads a large configuration."""
    os.mkfifo(folder / "gate")
    first = farm.start("haproxy_reload", validate=f"cat {folder}/gate")
    with (folder / "gate").open("w"):
        os.kill(farm.lb.master.pid, signal.SIGSTOP)
        try:
            second = farm.watch(module="haproxy_reload", socket=None, master_socket=farm.lb.master_socket)
            second.still_waiting()
        finally:
            os.kill(farm.lb.master.pid, signal.SIGCONT)
    assert ok(first.result())["workers"] != ok(second.result())["workers"]


def test_a_reload_of_one_is_seen_while_the_server_is_busy_on_another(farm, make_farm):
    def note(line, forward):
        lines.append(line)
        return forward()

    other, lines = make_farm(), []
    farm.request()
    with fakes.relay(other.lb.folder / "relay", other.lb.socket, note) as socket:
        sockets = {"socket": [farm.lb.socket, socket], "master_socket": [farm.lb.master_socket, other.lb.master_socket]}
        task = farm.start(state="disabled", wait_connections=True, **sockets)
        eventually(lambda: any(line.startswith("show stat") for line in lines), "the cheap question")
        other.lb.reload()
        other.await_admin("maint")
        farm.web1.release()
        assert ok(task.result())["drained"]
