"""Host names, against a hosts file, an nsswitch.conf and a name server of the test's own."""

import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from support.modules import failed, ok

# Binds the name server's socket on the private host, and hands it over.
HAND_OVER = """
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
socket.send_fds(socket.socket(fileno=0), [b"."], [server.fileno()])
"""


def configure(host, folder, sources):
    files = {
        "hosts": "127.0.0.7 vip\n127.0.0.8 both\n::1 both\n2001:db8::7 only6\n",
        "nsswitch.conf": f"hosts: {sources}\n",
        "resolv.conf": "nameserver 127.0.0.1\nsearch test\noptions timeout:30\n",
        "host.conf": "multi on\n",
    }
    if Path("/run/nscd").is_dir():  # It would answer for the real host.
        host.sh("mount -t tmpfs none /run/nscd")
    (folder / "etc").mkdir()
    for name, text in files.items():
        (folder / "etc" / name).write_text(text)
    host.sh(f"mount --bind {folder}/etc /etc")


@pytest.fixture
def name_server(host):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        subprocess.run([*host.wrapper, sys.executable, "-IS", "-c", HAND_OVER], stdin=theirs, check=True)
        with socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0]) as server:
            yield server


def answer(server, address):
    query, client = server.recvfrom(512)
    question = query[12 : query.index(0, 12) + 5]
    is_a = question.endswith(b"\0\1\0\1")
    record = struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
    server.sendto(query[:2] + struct.pack("!5H", 0x8180, 1, is_a, 0, 0) + question + record * is_a, client)


@pytest.mark.parametrize("sources", ["files", "absent_module compat hesiod files dns"])
def test_a_name_is_checked_at_each_of_its_addresses(host, folder, sources):
    host.hold("holder", {"host": "127.0.0.7", "port": 80}, {"host": "::1", "port": 81})
    configure(host, folder, sources)

    result = failed(host.precheck(host="vip", ports=[80, 81, "both:80", "both:81"]), "vip:80: 127.0.0.7:80/tcp")

    assert [conflict["address"] for conflict in result["conflicts"]] == ["127.0.0.7:80", "[::1]:81"]
    failed(host.precheck(ports=[80, {"name": "api", "host": "vap", "port": 1}]), '[1] ("api"): cannot resolve vap')
    ok(host.precheck(ports=[{"host": "vap", "port": 1, "enabled": False}]))


def test_a_name_of_a_family_that_the_host_has_no_address_in_yet(host, folder):
    host.sh("ip link add eth0 type veth peer name eth1; ip address add 192.0.2.1/24 dev eth0")
    host.hold("holder", {"host": "::", "port": 80})
    configure(host, folder, "files")
    failed(host.precheck(ports=["only6:80"]), "[2001:db8::7]:80/tcp is held by holder")


def test_without_getent_the_hosts_file_serves(host, folder):
    host.hold("holder", {"host": "127.0.0.7", "port": 80})
    configure(host, folder, "files")
    bare = ["env", f"PATH={folder}"]
    failed(host.precheck(bare, ports=["vip:80"]), "127.0.0.7:80/tcp is held by holder")
    failed(host.precheck(bare, ports=["vap:80"]), "cannot resolve vap", "getent is missing")


def test_the_order_of_nsswitch_decides(host, folder, name_server):
    host.hold("holder", {"host": "127.0.0.9", "port": 80})
    configure(host, folder, "dns files")
    task = host.start_precheck(ports=["vip:80"])
    name_server.settimeout(20)
    for _ in ("A", "AAAA"):
        answer(name_server, "127.0.0.9")
    failed(task.result(), "vip:80: 127.0.0.9:80/tcp is held by holder")


def test_a_silent_name_server_meets_one_deadline(host, folder, name_server):
    configure(host, folder, "dns")
    result = host.precheck(ports=[f"name{number}:80" for number in range(40)])
    failed(result, 'ports[0] ("name0:80"): cannot resolve name0', "no answer within 10 s")
    assert "getent" not in host.sh("ss -Huanp")
