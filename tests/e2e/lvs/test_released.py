"""The part of tests/e2e/released that needs IPVS, and shares this folder's boot."""

import pytest

from support import modules
from support.haproxy import HAProxy
from support.modules import ok
from support.private_host import PrivateHost
from support.released import FIXTURES, result_breaks
from support.rollouts import OWNER

pytestmark = pytest.mark.xdist_group("lvs")

SOCKET, RECORD = "/run/haproxy/admin.sock", "/var/lib/sluice.lb/rolling.json"
# In rolling-v1.json the first run took web1 out, and the second took out web1 and web2.
FIRST_RUN, SECOND_RUN = "5f0c7d1e8a3b4c6d9e2f1a0b3c4d5e6f", "9e21b6a04c7f4d8e8b1a2c3d4e5f6071"
ADDRESSES = {"web1": "198.51.100.11", "web2": "198.51.100.12", "web3": "198.51.100.13"}


def test_results(director, network, port):
    service, server = {"service_address": f"{network.VIP}:{port}"}, {"server_address": "198.51.100.11:7"}
    director.restore(f"-A -t {network.VIP}:{port} -s sh -p 20", f"-a -t {network.VIP}:{port} -r 198.51.100.11:7 -m")
    held = network.hold(port)
    changed = ok(director.module("lvs_server", service | server | {"weight": 2}))
    assert result_breaks("lvs_server", changed) == []
    wanted = {"scheduler_flags": ["sh-port"], "servers": [server | {"weight": 3}]}
    assert result_breaks("lvs_service", ok(director.module("lvs_service", service | wanted))) == []
    assert result_breaks("lvs_info", ok(director.module("lvs_info", service | {"connections": True}))) == []
    held.close()


@pytest.fixture
def lb():
    """An HAProxy whose socket is where the record says, in a /run of its own."""
    proxies = "backend www\n" + "".join(f"    server {name} 127.0.0.1:80\n" for name in ADDRESSES)
    with PrivateHost() as host:
        host.sh("mount -t tmpfs none /run; mkdir /run/haproxy")
        with HAProxy(proxies, global_lines=f"stats socket {SOCKET} level admin", wrapper=host.wrapper) as lb:
            lb.wrapper = host.wrapper
            yield lb


@pytest.mark.parametrize("way", ["restore", "undo"])
def test_all_comes_back_from_a_version_1_record(director, lb, folder, way):
    """The record serves HAProxy, and what is left of it serves IPVS. web3 is not in it, and stays out."""
    record = folder / "rolling.json"
    record.write_bytes((FIXTURES / "rolling-v1.json").read_bytes())
    steps = [{"step": "undo", "run": run} for run in (SECOND_RUN, FIRST_RUN)] if way == "undo" else [{"step": way}]
    steps = [step | OWNER for step in steps]

    def servers(name_of):
        return [{"host": host, "server": name_of(host), "probe": False} for host in ADDRESSES]

    lb.cli(";".join(f"disable server www/{name}" for name in ADDRESSES))
    states = []
    for step in steps:
        balancer = {"socket": SOCKET, "record_dir": str(folder)}
        ok(modules.run("internal_rolling_step", step | {"balancer": balancer, "servers": servers(str)}, lb.wrapper))
        states.append([lb.admin(f"www/{name}") for name in ADDRESSES])
    assert states == [["maint", "drain", "maint"], ["ready", "drain", "maint"]][-len(steps) :]

    director.run(f"mkdir -p $(dirname {RECORD}); cat >{RECORD} <<'END'\n{record.read_text()}\nEND")
    director.restore("-A -t 192.0.2.1:80", *(f"-a -t 192.0.2.1:80 -r {ip}:80 -m -w 0" for ip in ADDRESSES.values()))
    weights = []
    for step in steps:
        ok(
            director.module(
                "internal_rolling_step",
                step | {"balancer": {"type": "ipvs"}, "servers": servers(ADDRESSES.get)},
            )
        )
        weights.append([int(rule.split()[-1]) for rule in sorted(director.rules()[1:])])
    assert weights == [[0, 70000, 0], [7, 70000, 0]][-len(steps) :]
    director.run(f"test ! -e {RECORD}")
