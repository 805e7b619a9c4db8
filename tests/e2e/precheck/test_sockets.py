"""Local sockets. Where it can be, the kernel's own bind() is the judge."""

import itertools
import platform
import time

import pytest

from support.modules import failed, ok
from support.waiting import Watched

LOCAL = "127.0.0.1"


def statuses(result):
    return [port["status"] for port in result["ports"]]


def at(port, kind="tcp", **more):
    return {"host": LOCAL, "port": port, "kind": kind, **more}


@pytest.mark.parametrize("bindv6only", [0, 1])
def test_every_pair_of_addresses_agrees_with_bind(host, bindv6only):
    host.peer()
    host.sh(f"""
        echo {bindv6only} >/proc/sys/net/ipv6/bindv6only
        ip address add fe80::1/64 dev eth0 nodad
        ip address add fe80::1/64 dev lo nodad""")
    addresses = ["0.0.0.0", LOCAL, "192.0.2.1", "::", "::1", "2001:db8::1", "fe80::1%eth0", "fe80::1%lo"]
    mapped = {"host": "::ffff:127.0.0.1", "v6_only": False}
    wanted = [*({"host": address} for address in addresses), mapped]
    holders = [
        *wanted,
        {"host": "::", "v6_only": not bindv6only},
        {"host": "::ffff:0.0.0.0", "v6_only": False},
        {"host": "::", "device": "eth0"},
        {"host": LOCAL, "reuse_port": True},
    ]
    cases = list(enumerate(itertools.product(holders, ["tcp", "udp"], wanted, ["tcp", "udp"]), 1000))
    host.hold("holder", *({**holder, "kind": kind, "port": port} for port, (holder, kind, _, _) in cases))

    ports = [{"host": want["host"], "protocol": kind, "port": port} for port, (_, _, want, kind) in cases]
    result = failed(host.precheck(ports=ports, probe=False))

    binder = host.try_to_hold("binder", *({**want, "kind": kind, "port": port} for port, (_, _, want, kind) in cases))
    verdicts = zip(cases, statuses(result), binder.allowed, strict=True)
    assert [case for case, status, allowed in verdicts if (status == "free") != allowed] == []


def test_sockets_that_do_not_listen_agree_with_bind(host):
    kinds = {1001: "outgoing", 40001: "ephemeral", 1002: "leftover", 1003: "time_wait", 40003: "time_wait"}
    if tuple(map(int, platform.release().split(".")[:2])) >= (6, 8):  # Older kernels do not list these.
        kinds[1004] = "bound"
    holder = host.hold("client", at(9), *(at(port, kind) for port, kind in kinds.items()), at(53, "connected_udp"))

    result = host.precheck(host=LOCAL, ports=[*kinds, "53/udp"])

    binder = host.try_to_hold("binder", *map(at, kinds), at(53, "udp"))
    assert statuses(result) == ["free" if allowed else "conflict" for allowed in binder.allowed]
    failed(result, f"127.0.0.1:40001/tcp is held by client (pid {holder.pid}), for a connection to 127.0.0.1:9")


def test_one_failure_lists_every_conflict_with_its_owner(host):
    """The virtual IP is on no interface."""
    web = host.hold("nginx", *[{"host": "0.0.0.0", "port": 80, "reuse_port": True}] * 3)
    dns = host.hold("my dns", {"host": "::", "port": 53, "kind": "udp"})
    host.hold("elsewhere", at(443))
    ports = [
        {"name": "web", "port": "80", "enabled": "yes"},
        {"name": "off", "port": 80, "enabled": "False"},
        "52-53/udp",
        443,
    ]

    result = failed(host.precheck(host="192.0.2.10", ports=ports, probe=False))

    assert result["msg"].splitlines() == [
        "2 port conflicts:",
        f"- web: 192.0.2.10:80/tcp is held by nginx (pid {web.pid}), listening on 0.0.0.0:80",
        f"- 192.0.2.10:53/udp is held by my dns (pid {dns.pid}), bound to [::]:53",
    ]
    assert statuses(result) == ["conflict", "skipped", "free", "conflict", "free"]
    assert [conflict["name"] for conflict in result["conflicts"]] == ["web", "192.0.2.10:53"]
    assert result["conflicts"][0] == {
        "name": "web",
        "host": "192.0.2.10",
        "port": 80,
        "protocol": "tcp",
        "address": "192.0.2.10:80",
        "reason": "held",
        "process": "nginx",
        "pid": web.pid,
        "uid": 0,
        "msg": result["msg"].splitlines()[1][2:],
    }
    assert result["changed"] is False


def test_success_reports_every_entry_and_binds_nothing(host, folder):
    trace = folder / "trace"
    strace = ["strace", "-f", "-e", "trace=bind,listen,connect", "-o", trace]

    result = ok(host.precheck(strace, ports=[80, {"name": "dns", "port": 53, "protocol": "udp"}]))

    assert result["ports"] == [
        {"name": "0.0.0.0:80", "host": "0.0.0.0", "port": 80, "protocol": "tcp", "status": "free"},
        {"name": "dns", "host": "0.0.0.0", "port": 53, "protocol": "udp", "status": "free"},
    ]
    assert (result["conflicts"], result["changed"], "warnings" in result) == ([], False, False)
    assert [line.split()[1].split("(")[0] for line in trace.read_text().splitlines() if "(" in line] == ["connect"]


def test_an_owner_that_cannot_be_seen_is_still_a_conflict(host, unprivileged):
    host.hold("nginx", at(80))
    result = failed(host.precheck(unprivileged, ports=[80], allowed_processes=["nginx"]), "needs root to see")
    assert (result["conflicts"][0]["pid"], result["conflicts"][0]["uid"]) == (None, 1000)
    container = ["unshare", "--pid", "--fork", "--mount-proc"]
    failed(host.precheck(container, ports=[80]), "or by a process outside this container")


def test_an_owner_is_found_behind_many_open_files(host):
    holder = host.hold("busy", at(80, "busy", count=1100), at(81))
    result = failed(host.precheck(ports=["80-81"]))
    assert [(conflict["port"], conflict["pid"]) for conflict in result["conflicts"]] == [
        (80, holder.pid),
        (81, holder.pid),
    ]


def test_a_table_that_cannot_be_read_is_not_an_empty_one(host):
    forbidden = ["strace", "-o", "/dev/null", "-e", "inject=sendto:error=EPERM"]
    failed(host.precheck(forbidden, ports=[80]), "cannot read the kernel's socket table", "tcp_diag")


def test_allowed_processes_match_whole_names(host):
    for port, name in enumerate(["nginx", "nginx2", "systemd-resolve", "systemd"], 80):
        host.hold(name, at(port))
    result = host.precheck(ports=["80-83"], allowed_processes="nginx, systemd-resolved")
    assert statuses(result) == ["allowed", "conflict", "allowed", "conflict"]


def test_entries_that_claim_one_address_conflict_at_once(host):
    ports = [
        {"name": "a", "port": 80},
        {"name": "b", "port": "79-80"},
        "*:81",
        "127.0.0.2:81",
        *[82, "82/udp", "127.0.0.2:82", {"port": 82, "enabled": False}],
    ]
    result = host.precheck(host=LOCAL, ports=ports, timeout=3600)
    failed(result, 'a: 127.0.0.1:80/tcp is also claimed by ports[1] ("b")')
    assert [conflict["name"] for conflict in result["conflicts"]] == ["a", "b", "0.0.0.0:81", "127.0.0.2:81"]
    assert {conflict["reason"] for conflict in result["conflicts"]} == {"duplicate"}


def test_timeout_waits_until_the_port_is_free(host):
    holder = host.hold("leaving", at(80))
    host.drop(81)
    task = Watched("port_precheck", {"ports": [80, 81], "timeout": 3600, "connect_timeout": 0.01}, host.wrapper)
    task.still_waiting()
    assert host.dropped() > 1
    holder.stdin.close()
    assert statuses(ok(task.result())) == ["free", "free"]


def test_timeout_runs_out(host):
    host.hold("staying", at(80))
    start = time.monotonic()
    result = failed(host.precheck(ports=[80], timeout="0.3"), "held by staying")
    assert time.monotonic() - start >= result["elapsed"] >= 0.3
