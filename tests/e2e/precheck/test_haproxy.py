"""Telling real HAProxy's ports from everyone else's."""

import os
import signal
import socket
import threading

import pytest

from support.haproxy import HAProxy
from support.modules import failed, ok
from support.private_host import PEER_ADDRESS

VIP = "127.0.0.10"
CONTAINER = ["unshare", "--pid", "--fork"]
PROXIES = f"""
listen heat_api_cfn
    bind {VIP}:8000
    server heat_api 127.0.0.1:1
frontend horizon
    bind {VIP}:80
backend glance_api
"""


def statuses(result):
    return [port["status"] for port in result["ports"]]


def named(**ports):
    return [{"name": name, "port": port} for name, port in ports.items()]


@pytest.mark.every_haproxy
def test_its_own_ports_pass_and_no_others(host, haproxy):
    squatter = host.hold("squatter", {"host": VIP, "port": 8004}, {"host": VIP, "port": 9292})
    with HAProxy(PROXIES, haproxy, wrapper=host.wrapper) as lb:
        ports = named(heat_api_cfn=8000, renamed=80, horizon=8080, heat_api=8004, glance_api=9292, new=1)
        for level in ("admin", "user"):
            result = failed(host.precheck(host=VIP, ports=ports, haproxy_socket=f"{lb.folder}/{level}.sock"))
            assert statuses(result) == ["haproxy", "haproxy", "haproxy", "conflict", "conflict", "free"]
            assert {conflict["pid"] for conflict in result["conflicts"]} == {squatter.pid}
            assert (result["haproxy_running"], "warnings" in result) == (True, False)
            lb.reload()
        failed(host.precheck(host=VIP, ports=named(horizon=80)), "is held by haproxy")


def test_only_an_exact_proxy_name_excuses_a_port_that_the_peer_serves(host):
    ports = named(heat_api_cfn=1, glance_api=2, heat_api=3, Horizon=4, FRONTEND=5)
    host.peer().hold("active", *({"host": PEER_ADDRESS, "port": entry["port"]} for entry in ports))
    with HAProxy(PROXIES, wrapper=host.wrapper) as lb:
        result = host.precheck(host=PEER_ADDRESS, ports=ports, haproxy_socket=lb.socket, connect_timeout=20)
    assert statuses(result) == ["haproxy", "haproxy", "conflict", "conflict", "conflict"]


def test_of_two_containers_with_the_same_pids_only_one_is_ours(host, folder):
    stats = f"stats socket ipv4@127.0.0.1:9999\n    stats socket {folder}/second.sock"
    with (
        HAProxy(PROXIES, global_lines=stats, wrapper=[*host.wrapper, *CONTAINER]) as ours,
        HAProxy(f"frontend other\n bind {VIP}:9292", wrapper=[*host.wrapper, *CONTAINER]) as other,
    ):
        assert ours.pid == other.pid
        host.sh(f"mkdir {folder}/volume; mount --bind {ours.folder} {folder}/volume")
        for address in (f"{folder}/volume/admin.sock", f"{folder}/second.sock", "tcp://127.0.0.1:9999"):
            result = host.precheck(host=VIP, ports=named(renamed=80, glance_api=9292), haproxy_socket=address)
            assert statuses(result) == ["haproxy", "conflict"]
            assert result["conflicts"][0]["process"] == "haproxy"
            assert result["conflicts"][0]["pid"] != other.pid


def test_a_build_under_another_name(host, haproxy, folder):
    (folder / "balancer").symlink_to(haproxy)
    with HAProxy(PROXIES, folder / "balancer", wrapper=[*host.wrapper, *CONTAINER]) as lb:
        failed(host.precheck(host=VIP, ports=[80]), "held by balancer")
        assert statuses(ok(host.precheck(host=VIP, ports=[80], haproxy_socket=lb.socket))) == ["haproxy"]


@pytest.mark.every_haproxy
def test_reloads_during_the_check_cause_no_conflict(host, haproxy):
    with HAProxy(PROXIES, haproxy, wrapper=host.wrapper) as lb:
        reloads = threading.Thread(target=lambda: [lb.reload() for _ in range(5)])
        reloads.start()
        results = [host.precheck(host=VIP, ports=[80, 8000], haproxy_socket=lb.socket)]
        while reloads.is_alive():
            results.append(host.precheck(host=VIP, ports=[80, 8000], haproxy_socket=lb.socket))
    assert all(statuses(ok(result)) == ["haproxy", "haproxy"] for result in results)


def test_without_root_a_proxys_name_does_not_excuse_a_held_port(host, unprivileged):
    with HAProxy(PROXIES, wrapper=host.wrapper) as lb:
        result = host.precheck(unprivileged, host=VIP, ports=named(horizon=80, renamed=8000), haproxy_socket=lb.socket)
    assert statuses(failed(result, "needs root to see")) == ["unchecked", "conflict"]
    failed(result, "horizon: cannot see whether the process that uses it is HAProxy. Set become: true")


def test_no_haproxy_is_normal(host, folder):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(folder / "stale.sock"))
    host.hold("haproxy", {"host": VIP, "port": 81})
    for address in (f"{folder}/stale.sock", f"{folder}/no/such.sock", "tcp://127.0.0.1:9999"):
        result = ok(host.precheck(host=VIP, ports=named(horizon=80), haproxy_socket=address))
        assert (statuses(result), result["haproxy_running"], "warnings" in result) == (["free"], False, False)
        failed(host.precheck(host=VIP, ports=named(horizon=81), haproxy_socket=address), "held by haproxy")


def test_a_socket_that_cannot_be_read_is_an_error(host, unprivileged):
    with HAProxy(PROXIES, wrapper=host.wrapper) as lb:
        failed(host.precheck(ports=[1], haproxy_socket=str(lb.folder)), "is not a socket")
        os.chmod(lb.socket, 0)
        failed(host.precheck(unprivileged, ports=[1], haproxy_socket=lb.socket), "permission denied", lb.socket)
        lb.folder.chmod(0)
        hidden = host.precheck(unprivileged, ports=[1], haproxy_socket=f"{lb.folder}/user.sock")
        lb.folder.chmod(0o700)
        failed(hidden, "permission denied")


def test_a_frozen_silent_or_interrupted_haproxy_is_an_error(host, folder):
    def cut_short(server):
        while connection := server.accept()[0]:
            with connection:
                if not connection.recv(100):
                    return
                connection.sendall(b"Name: HAProxy\nVersion: 2.6")

    with (
        HAProxy(PROXIES, wrapper=host.wrapper) as lb,
        socket.create_server(f"{folder}/silent.sock", family=socket.AF_UNIX),
        socket.create_server(f"{folder}/cut.sock", family=socket.AF_UNIX) as cut,
        socket.socket(socket.AF_UNIX) as last_client,
    ):
        threading.Thread(target=cut_short, args=[cut], daemon=True).start()
        os.kill(lb.pid, signal.SIGSTOP)
        faults = {lb.socket: "no answer", f"{folder}/silent.sock": "no answer", f"{folder}/cut.sock": "cut short"}
        tasks = {path: host.start_precheck(ports=[1], haproxy_socket=path) for path in faults}
        for path, task in tasks.items():
            failed(task.result(), "option haproxy_socket", path, faults[path])
        last_client.connect(f"{folder}/cut.sock")
