"""Draining under `dr` and IPv6, and clients that use a port again."""

import json
import re

import pytest

from support.director import Network, module_command
from support.modules import failed, ok
from support.rollouts import OWNER

pytestmark = pytest.mark.xdist_group("lvs")

WAIT = {"wait_connections": True, "wait_retries": 1, "wait_interval": 100}
USUAL = {"conn_reuse_mode": 1, "expire_nodest_conn": 0, "expire_quiescent_template": 0}
# Below the ports that the kernel gives to other clients.
LOW_PORT = 20000
ROUTES = {
    "nat": (Network.VIP, "-m"),
    "nat6": (Network.VIP6, "-m"),
    "dr": (Network.DIRECT, "-g"),
    "dr6": (Network.DIRECT6, "-g"),
}


def make_pool(director, network, route, port, server_port, options=""):
    """Connections go to web1 while it has a weight. Gives the virtual address, and the arguments that name web1."""
    vip, method = ROUTES[route]
    form, addresses = ("[{}]:{}", network.addresses6) if ":" in vip else ("{}:{}", network.addresses)
    service = form.format(vip, port if method == "-m" else server_port)
    web1, web2 = (form.format(address, server_port) for address in addresses.values())
    director.restore(
        f"-A -t {service} -s fo {options}",
        f"-a -t {service} -r {web1} {method} -w 5",
        f"-a -t {service} -r {web2} {method} -w 1",
    )
    return vip, int(service.rsplit(":", 1)[1]), {"service_address": service, "server_address": web1}


@pytest.mark.parametrize("route", ["nat6", "dr", "dr6"])
def test_a_held_connection_is_waited_for_and_new_ones_go_elsewhere(director, network, port, route):
    vip, port, web1 = make_pool(director, network, route, port, 7)
    held = network.hold(port, vip)
    with director.sysctls(expire_nodest_conn=1):
        failed(director.module("lvs_server", web1 | WAIT | {"weight": 0, "wait_retries": 0}), "1 active connection")
        task = director.start(module_command("lvs_server", web1 | WAIT | {"weight": 0}))
        other = network.hold(port, vip)
        assert (held.server, held.echoes(), other.server) == ("web1", True, "web2")
        held.close()
        other.close()
        result = ok(json.loads(task.stdout.readline()))
    assert (result["drained"], result.get("warnings")) == (True, None)


@pytest.mark.parametrize(
    ("route", "options", "sysctls", "reached"),
    [
        ("dr", "", {}, "web1"),
        ("dr6", "", {}, "web1"),
        ("dr", "", {"conn_reuse_mode": 3}, "web2"),
        ("nat", "", {}, "web2"),
        ("nat", "", {"conn_reuse_mode": 0}, "web1"),
        ("nat", "-p 600", {"expire_quiescent_template": 1}, "web1"),
    ],
)
def test_drained_is_true_only_if_a_reused_port_goes_elsewhere(
    director, network, port, route, options, sysctls, reached
):
    client_port = LOW_PORT + port
    vip, port, web1 = make_pool(director, network, route, port, 80, options)
    with director.sysctls(**USUAL | sysctls):
        assert network.ask_from(client_port, vip, port) == "web1"
        result = ok(director.module("lvs_server", web1 | WAIT | {"weight": 0}))
        assert (result["drained"], network.ask_from(client_port, vip, port)) == (reached == "web2", reached)
        if reached == "web1":
            [warning] = result["warnings"]
            director.run("busybox " + re.search("sysctl -w .*", warning)[0])
            result = ok(director.module("lvs_server", web1 | WAIT | {"weight": 0}))
            assert network.ask_from(client_port, vip, port) == "web2"
        assert (result["drained"], result.get("warnings")) == (True, None)


def test_plain_weight_0_on_a_persistent_service_names_its_cures(director, network, port):
    vip, port, web1 = make_pool(director, network, "nat", port, 80, "-p 600")
    with director.sysctls(**USUAL):
        assert network.ask_from(LOW_PORT, vip, port) == "web1"
        result = ok(director.module("lvs_server", web1 | {"weight": 0}))
        assert (result["drained"], network.ask_from(LOW_PORT + 1, vip, port)) == (False, "web1")
        for warning in result["warnings"]:
            director.run("busybox " + re.search("sysctl -w .*", warning)[0])
        assert [network.ask_from(used, vip, port) for used in (LOW_PORT, LOW_PORT + 2)] == ["web2", "web2"]


def test_a_rollout_is_warned_before_its_first_change(director, network, port):
    make_pool(director, network, "dr", port, 80)
    servers = [{"host": "web1", "server": network.addresses["web1"]}]
    for step in ("check", "drain", "undo"):
        arguments = {"step": step, "balancer": {"type": "ipvs"}, "servers": servers, **OWNER}
        result = ok(director.module("internal_rolling_step", arguments))
        assert ["expire_nodest_conn=1" in warning for warning in result.get("warnings", [])] == [True] * (
            step != "undo"
        )
