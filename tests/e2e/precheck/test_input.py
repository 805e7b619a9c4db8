"""Input as people write it, bad input, and the limits."""

import json
import subprocess

from support.modules import failed, ok
from support.paths import binary

CAPPED = ["prlimit", f"--as={512 << 20}", "--cpu=10"]


def test_bad_input_names_its_cause(host):
    for arguments, message in [
        ({}, "missing required option ports"),
        ({"ports": [80], "timout": 1}, "Did you mean timeout?"),
        ({"ports": [80, {"name": "api", "port": "70000"}]}, 'ports[1] ("api"): port 70000 is out of range'),
        ({"ports": [0]}, "ports[0] (0): port 0 is out of range"),
        ({"ports": [80, None]}, "ports[1] (null): the entry is empty"),
        ({"ports": "80,,81"}, 'ports[1] (""): the entry is empty'),
        ({"ports": [{"name": "api", "port": ""}]}, 'ports[0] ("api"): the port is empty'),
        ({"ports": ["--help:80"]}, "neither an IP address nor a host name"),
        ({"ports": ["[fe80::1%nic9]:80"]}, "there is no interface nic9"),
        ({"ports": [80], "host": ""}, "option host: the host is empty"),
        ({"ports": [80], "host": "192.0.2.1/24"}, "neither an IP address nor a host name"),
        ({"ports": [80], "timeout": -1}, "option timeout must be between"),
        ({"ports": [80], "connect_timeout": 0}, "set probe to false"),
        ({"ports": [80], "haproxy_socket": ""}, "option haproxy_socket"),
    ]:
        assert "ports" not in failed(host.precheck(**arguments), message)


def test_a_file_with_a_byte_order_mark_and_strings_for_everything(host, folder):
    arguments = {"ports": " 80, 81-82 ,[::1]:83", "host": " 127.0.0.1\r\n", "probe": "Yes", "timeout": "0"}
    (folder / "arguments").write_text(json.dumps(arguments, indent=1), encoding="utf-8-sig", newline="\r\n")
    output = subprocess.check_output([*host.wrapper, binary("port_precheck"), folder / "arguments"])
    names = [port["name"] for port in json.loads(output)["ports"]]
    assert names == ["127.0.0.1:80", "127.0.0.1:81", "127.0.0.1:82", "[::1]:83"]


def test_no_entries_is_no_conflict(host):
    assert ok(host.precheck(ports=[]))["ports"] == []


def test_the_limits_can_be_reached(host):
    assert len(ok(host.precheck(CAPPED, ports=["1-65535", "1/udp"], probe=False))["ports"]) == 65_536
    one_port = [f"127.1.{number // 100}.{number % 100}:80" for number in range(10_000)]
    assert len(ok(host.precheck(CAPPED, ports=one_port))["ports"]) == 10_000


def test_past_the_limits_the_refusal_is_cheap(host):
    failed(host.precheck(CAPPED, ports=[1] * 10_001), "10001 entries, over the limit of 10000")
    failed(host.precheck(CAPPED, ports=[1] * 2_000_000), "over the limit of 10000")
    failed(host.precheck(CAPPED, ports=["1-65535"] * 10_000), 'ports[1] ("1-65535")', "limit of 65536 ports")
    assert len(failed(host.precheck(CAPPED, ports=["9" * 4_000_000]), "out of range")["msg"]) < 300
