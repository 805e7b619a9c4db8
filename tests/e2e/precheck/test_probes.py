"""Ports that answer, or keep silent, without a local socket."""

import pytest

from support.modules import failed, ok
from support.private_host import PEER_ADDRESS, PEER_ADDRESS_6


def test_a_peer_that_answers_conflicts_unless_probes_are_off(host):
    host.peer().hold("active", {"host": "::", "port": 80})
    ports = [{"name": "web", "port": 80}, 81, "80/udp", f"[{PEER_ADDRESS_6}]:80"]

    result = host.precheck(host=PEER_ADDRESS, ports=ports, connect_timeout=20)

    failed(result, f"web: {PEER_ADDRESS}:80/tcp answers, but from no local socket")
    assert [port["status"] for port in result["ports"]] == ["conflict", "free", "free", "conflict"]
    assert {(conflict["reason"], conflict["pid"]) for conflict in result["conflicts"]} == {("answers", None)}
    ok(host.precheck(host=PEER_ADDRESS, ports=ports, probe="no"))


@pytest.mark.parametrize(("files", "connect_timeout"), [(1024, 0.5), (128, 0.1)])
def test_every_silent_port_is_probed_under_a_limit_on_open_files(host, files, connect_timeout):
    """One after the other, these would outlast the test."""
    host.drop("2000-2999")
    host.sh("nft 'table ip nat { chain o { type nat hook output priority -100; tcp dport 3000 redirect to :80; }; }'")
    host.hold("behind-nat", {"host": "127.0.0.1", "port": 80})

    result = host.precheck(["prlimit", f"--nofile={files}"], ports=["2000-3000"], connect_timeout=connect_timeout)

    assert [(conflict["port"], conflict["reason"]) for conflict in failed(result)["conflicts"]] == [(3000, "answers")]
    assert host.dropped() >= 1000


def test_a_probe_that_connects_to_itself_is_no_answer(host):
    host.sh("echo 40000 40000 >/proc/sys/net/ipv4/ip_local_port_range")
    assert "warnings" not in ok(host.precheck(ports=["127.0.0.1:40000", "127.0.0.1:40001"]))
    assert host.sh("ss -Htan") == ""


def test_an_address_without_a_route_is_unchecked_unless_probes_are_off(host):
    result = failed(host.precheck(host=PEER_ADDRESS, ports=["80-90"]))
    assert result["msg"].splitlines() == [
        "11 ports could not be checked:",
        f"- {PEER_ADDRESS}:80 and 10 more: cannot send a probe: Network is unreachable. "
        "To do without probes, set probe: false",
    ]
    ok(host.precheck(host=PEER_ADDRESS, ports=["80-90"], probe=False))


def test_a_wildcard_needs_no_loopback_address(host):
    host.sh("ip address delete ::1/128 dev lo")
    assert ok(host.precheck(ports=["[::]:80"]))["ports"][0]["status"] == "free"
