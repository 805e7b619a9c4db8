"""Bad input, and an HAProxy or a module that breaks half-way. Each ends in the truth, and a rerun converges."""

import itertools
import os
import signal
import socket
import threading
import time

import pytest

from support import fakes, modules
from support.haproxy import saved_state
from support.modules import failed, ok
from support.system import eventually

DRAIN = {"state": "disabled", "wait_connections": True}


def test_bad_arguments_are_named_and_change_nothing(farm):
    for arguments, *phrases in [
        ({"wait_conections": True}, "unknown option", "Did you mean wait_connections?"),
        ({"state": "off"}, "state", "enabled, disabled, drain"),
        ({"state": None}, "missing required option state"),
        ({"host": None}, "missing required option host"),
        ({"server": "web2"}, "server and host are one option"),
        ({"address": "web1"}, "address", "IP:PORT"),
        ({"address": []}, "address", "empty"),
        ({"wait_retries": -1}, "wait_retries", "between 0"),
        ({"wait_interval": "-0.5"}, "wait_interval", "between 0"),
        ({"wait": "maybe"}, "wait", "true or false"),
        ({"host": ""}, "host", "empty"),
        ({"host": []}, "host", "empty"),
        ({"backend": []}, "backend", "empty"),
        ({"socket": []}, "socket", "empty"),
        ({"host": ["web1", "web2;disable server www/web3"]}, "host[1]", "';'"),
        ({"host": "web1 "}, "host", "' '"),
        ({"backend": "www\ndisable server www/web3"}, "backend", "'\\n'"),
        ({"weight": "1; disable server www/web3"}, "weight"),
        ({"weight": 257}, "weight", "between 0 and 256"),
        ({"weight": "-5%"}, "weight"),
        ({"min_available": "half"}, "min_available"),
        ({"socket": "127.0.0.1:9999"}, "tcp://HOST:PORT"),
    ]:
        assert not failed(farm.run(**{"state": "disabled"} | arguments), *phrases)["changed"]
    assert {row["status"] for row in farm.lb.stats().values()} == {"UP", "OPEN"}


@pytest.mark.every_haproxy
@pytest.mark.parametrize("level", ["operator", "user"])
def test_a_socket_below_admin(farm, level):
    path = str(farm.lb.folder / f"{level}.sock")
    failed(farm.run(state="disabled", socket=path), "Permission denied", f"level {level}", "level admin")


@pytest.mark.every_haproxy
@pytest.mark.parametrize("form", ["number", "string"])
def test_replies_with_a_severity_before_them(make_farm, form):
    sockets = [f"stats socket {{folder}}/{level} level {level} severity-output {form}" for level in ("admin", "user")]
    farm = make_farm(global_lines="\n".join(sockets))
    failed(farm.run(state="disabled", socket=str(farm.lb.folder / "user")), "level user")
    assert ok(farm.run(**DRAIN, socket=str(farm.lb.folder / "admin")))["drained"]
    assert farm.lb.admin("www/web1") == "maint"


@pytest.mark.every_haproxy
def test_one_kind_of_socket_given_as_the_other(farm):
    failed(farm.run(state="disabled", socket=farm.lb.master_socket), "cannot understand", "master_socket")
    failed(farm.run(state="disabled", master_socket=farm.lb.socket), "cannot understand", "master_socket")


def run_on(path, **options):
    return modules.run("haproxy", {"state": "disabled", "host": "web1", "socket": str(path)}, **options)


def test_missing_and_stale_sockets(folder):
    failed(run_on(folder / "socket"), str(folder / "socket"), "does not exist")
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(folder / "socket"))
    failed(run_on(folder / "socket"), "nothing listens")


def test_a_silent_socket(folder):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(folder / "socket"))
        silent.listen()
        failed(run_on(folder / "socket"), "no answer", "stats maxconn")


def test_an_endless_reply_is_refused_under_a_memory_cap(folder):
    def flood(connection):
        for _ in range(1024):
            connection.sendall(b"x" * (1 << 20))

    with fakes.serving(folder / "socket", flood) as path:
        failed(run_on(path, wrapper=["prlimit", f"--as={512 << 20}", "--cpu=10"]), "over the limit of 128 MiB")


@pytest.mark.parametrize("keep", [lambda reply: reply[:-1], lambda reply: reply[: reply.rindex("www,web1")]])
def test_a_truncated_reply_changes_nothing(farm, folder, keep):
    def meddle(line, forward):
        return keep(forward()) if "show stat" in line else forward()

    with fakes.relay(folder / "relay", farm.lb.socket, meddle) as path:
        assert not failed(run_on(path), "cut short")["changed"]
    assert farm.lb.admin("www/web1") == "ready"


def test_a_change_that_is_accepted_but_not_made_fails(farm, folder):
    def meddle(line, forward):
        return "\n" if line.startswith("disable") else forward()

    with fakes.relay(folder / "relay", farm.lb.socket, meddle) as path:
        failed(run_on(path), "is now (drain")


TASKS = {
    "out": ({**DRAIN, "weight": 3, "health": True, "shutdown_sessions": True, "wait_retries": 0}, ("MAINT", 3, 0)),
    "back": ({"state": "enabled", "weight": 10, "health": True, "wait": True}, ("UP", 10, 0)),
}


@pytest.mark.parametrize("fault", ["kill before", "kill after", "cut the reply"])
def test_a_fault_at_each_step(farm, folder, fault):
    state_file = str(folder / "state")

    def observed():
        return farm.lb.status("www/web1"), farm.lb.weight("www/web1"), farm.lb.sessions("www/web1")

    def meddle(_, forward):
        started.wait()
        if next(steps) != step:
            return forward()
        reply = "" if fault == "kill before" else forward()
        if fault != "cut the reply":
            running.process.kill()
        return reply[: len(reply) // 2]

    with fakes.relay(folder / "relay", farm.lb.socket, meddle) as path:
        # Past the last step of both tasks, the fault no longer strikes.
        for step in range(1, 22):  # noqa: B007
            farm.request()
            for task, expected in TASKS.values():
                steps, started = itertools.count(1), threading.Event()
                running = farm.start(**task, socket=path, state_file=state_file, allow_exposure=True)
                started.set()
                if fault == "cut the reply":
                    assert ok(running.result())["changed"]
                else:
                    running.process.wait(30)
                    running.kill()
                    ok(farm.run(**task, state_file=state_file))
                assert observed() == expected
                saved = saved_state(folder / "state", "www/web1")
                in_file = saved and (saved["srv_admin_state"], saved["srv_uweight"])
                assert in_file == (("1", "3") if expected[0] == "MAINT" else {})


@pytest.mark.parametrize(("fault", "phrase"), [(signal.SIGSTOP, "no answer"), (signal.SIGKILL, "nothing listens")])
def test_haproxy_freezes_or_dies_during_the_wait(farm, fault, phrase):
    farm.request()
    task = farm.start(**DRAIN)
    farm.await_admin("drain")
    os.killpg(farm.lb.master.pid, fault)
    result = failed(task.result(), phrase)
    assert (result["changed"], result["drained"]) == (True, False)


def test_a_short_freeze_is_ridden_out(farm):
    farm.request()
    task = farm.watch(**DRAIN)
    farm.await_admin("drain")
    os.killpg(farm.lb.master.pid, signal.SIGSTOP)
    farm.web1.release()
    eventually(task.is_reading, "a question to the frozen HAProxy")
    time.sleep(0.5)  # How long the answer is kept back.
    os.killpg(farm.lb.master.pid, signal.SIGCONT)
    assert ok(task.result())["drained"]


def test_a_full_disk_under_the_state_file(farm, folder):
    script = f"""
        mount -t tmpfs -o size=8k none {folder}
        echo old >{folder}/state
        head -c 4096 /dev/zero >{folder}/filler
        result=$("$@") || true
        test "$(cat {folder}/state) $(ls -A {folder} | xargs)" = 'old filler state'
        printf %s "$result"
    """
    task = {"state": "disabled", "host": "web1", "socket": farm.lb.socket, "state_file": f"{folder}/state"}
    result = modules.run("haproxy", task, ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "-"])
    assert not failed(result, "state_file", "No space left")["changed"]
    assert farm.lb.admin("www/web1") == "ready"


@pytest.mark.every_haproxy
@pytest.mark.parametrize("option", ["socket", "master_socket"])
def test_fifty_forks_on_a_socket_of_ten_connections(make_farm, option):
    hosts = [f"s{n}" for n in range(50)]
    farm = make_farm("backend big\n" + "".join(f" server {host} {{web1}}\n" for host in [*hosts, "last"]))
    tasks = [farm.start(**DRAIN, host=host, **{"socket": None, option: getattr(farm.lb, option)}) for host in hosts]
    assert all(ok(task.result())["drained"] for task in tasks)
    stats = farm.lb.stats()
    assert [stats[f"big/{host}"]["status"] for host in hosts] == ["MAINT"] * 50


@pytest.mark.every_haproxy
def test_a_blank_line_in_a_checks_text(make_farm):
    farm = make_farm(extra=r'http-check expect status 200 on-error "one\n\ntwo"')
    farm.web2.healthy = False
    eventually(lambda: farm.lb.status("www/web2") == "DOWN")
    assert ok(farm.run(**DRAIN))["drained"]

    def detail():
        rows = ok(farm.run("haproxy_info", socket=None, master_socket=farm.lb.master_socket))["servers"]
        assert [row["status"] for row in rows] == ["MAINT", "DOWN", "UP"]
        return rows[1]["last_check"]["detail"]

    # HAProxy has no text while the next check is under way.
    eventually(lambda: detail().split()[-2:] == ["one", "two"], "the check's text")


@pytest.mark.every_haproxy
@pytest.mark.needs_haproxy(before="3.3")
def test_two_servers_of_one_name(make_farm):
    farm = make_farm(extra="server twin 127.0.0.1:1 id 50\n server twin 127.0.0.1:2 id 51")
    assert not failed(farm.run(state="disabled", host="twin"), "share the name www/twin")["changed"]
    ok(farm.run(state="disabled", min_available=4))
    assert [row["port"] for row in ok(farm.run("haproxy_info", host="twin"))["servers"]] == [1, 2]


def test_server_is_another_word_for_host(farm):
    assert farm.run(state="disabled", host=None, server="web2")["changed"]
    assert [farm.lb.admin(f"www/{name}") for name in ("web1", "web2")] == ["ready", "maint"]
    assert "web9" in farm.run("haproxy_info", server="web9")["warnings"][0]
