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
EXPIRY, CURED = "/proc/sys/net/ipv4/vs/expire_nodest_conn", "net.ipv4.vs.expire_nodest_conn: on"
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
    ("route", "options", "sysctls", "is_cured"),
    [
        ("dr", "", {}, True),
        ("dr6", "", {}, True),
        ("dr", "", {"conn_reuse_mode": 3}, False),
        ("nat", "", {}, False),
        ("nat", "", {"conn_reuse_mode": 0}, True),
        ("nat", "-p 600", {"expire_quiescent_template": 1}, True),
    ],
)
def test_with_nothing_set_a_reused_port_goes_elsewhere(director, network, port, route, options, sysctls, is_cured):
    client_port = LOW_PORT + port
    vip, port, web1 = make_pool(director, network, route, port, 80, options)
    task = web1 | {"weight": 0, "_ansible_diff": True}
    with director.sysctls(**USUAL | sysctls):
        assert network.ask_from(client_port, vip, port) == "web1"
        predicted = ok(director.module("lvs_server", task | {"_ansible_check_mode": True}))
        assert director.run(f"cat {EXPIRY}") == "0\n"
        result = ok(director.module("lvs_server", task))
        assert (result["drained"], result.get("warnings"), result["diff"]) == (True, None, predicted["diff"])
        assert (CURED in result["diff"]["after"], director.run(f"cat {EXPIRY}")) == (is_cured, f"{is_cured:d}\n")
        assert network.ask_from(client_port, vip, port) == "web2"
        assert not ok(director.module("lvs_server", task))["changed"]


def test_an_idle_server_is_drained_without_the_sysctl_that_all_services_share(director, network, port):
    _, _, web1 = make_pool(director, network, "dr", port, 80)
    for out in ({"weight": 0}, {"state": "absent"}):
        assert ok(director.module("lvs_server", web1 | out))["drained"]
        ok(director.module("lvs_server", web1 | {"weight": 5}))
    servers = [{"host": "web1", "server": network.addresses["web1"]}]
    step = {"step": "drain", "balancer": {"type": "ipvs"}, "servers": servers, "await_certainty": True, **OWNER}
    assert ok(director.module("internal_rolling_step", step))["doubts"] == []
    assert director.run(f"cat {EXPIRY}") == "0\n"


def test_persistent_clients_are_refused_until_the_printed_line_moves_them(director, network, port):
    vip, port, web1 = make_pool(director, network, "nat", port, 80, "-p 600")
    rules = director.rules()
    assert network.ask_from(LOW_PORT, vip, port) == "web1"
    refusal = failed(director.module("lvs_server", web1 | {"weight": 0}), "is persistent", "allow_exposure")
    assert (refusal["changed"], director.rules(), director.run(f"cat {EXPIRY}")) == (False, rules, "0\n")
    director.run("busybox " + re.search("sysctl -w .*", refusal["msg"])[0])
    assert ok(director.module("lvs_server", web1 | {"weight": 0}))["drained"]
    assert [network.ask_from(used, vip, port) for used in (LOW_PORT, LOW_PORT + 1)] == ["web2", "web2"]


def test_a_sysctl_that_cannot_be_set_stops_the_task_unless_exposure_is_allowed(director, network, port):
    vip, _, web1 = make_pool(director, network, "dr", port, 80)
    assert network.ask_from(LOW_PORT + port, vip) == "web1"
    rules = director.rules()
    read_only = """unshare -m sh -ec 'mount --bind -o ro /proc/sys /proc/sys; exec "$@"' sh"""
    refusal = failed(director.module("lvs_server", web1 | {"weight": 0}, read_only), "expire_nodest_conn=1")
    assert (refusal["changed"], director.rules()) == (False, rules)
    result = ok(director.module("lvs_server", web1 | {"weight": 0, "allow_exposure": True}, read_only))
    assert (result["after"]["weight"], result["drained"]) == (0, False)


def test_a_rollout_shows_its_cures_first_and_applies_them_as_it_drains(director, network, port):
    vip, _, web1 = make_pool(director, network, "dr", port, 80)
    assert network.ask_from(LOW_PORT + port, vip) == "web1"
    director.run(f"ipvsadm -E -t {web1['service_address']} -s dh")
    servers = [{"host": "web1", "server": network.addresses["web1"]}]
    task = {"balancer": {"type": "ipvs"}, "servers": servers, "await_certainty": True, "_ansible_diff": True, **OWNER}

    def step(name, **more):
        return director.module("internal_rolling_step", task | {"step": name} | more)

    failed(step("survey"), "the scheduler dh", "rolling_allow_exposure")
    director.run(f"ipvsadm -E -t {web1['service_address']} -s sh")
    rules = director.rules()
    assert "turns on" in ok(step("check"))["warnings"][0]
    shown = ok(step("drain", _ansible_check_mode=True))["diff"]["after"]
    assert (CURED in shown, "sh-fallback" in shown) == (True, True)
    assert (director.rules(), director.run(f"cat {EXPIRY}")) == (rules, "0\n")
    assert ok(step("drain"))["doubts"] == []
    assert ("sh-fallback" in director.rules()[0], director.run(f"cat {EXPIRY}")) == (True, "1\n")
    assert network.ask_from(LOW_PORT + port, vip) == "web2"
