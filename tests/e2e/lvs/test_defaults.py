"""Tasks with only the required options, under load. No client tries twice."""

import contextlib
import functools
import json

import pytest

from support.director import Network, module_command
from support.keepalived import Keepalived, real_server, virtual_server
from support.modules import failed, ok
from support.system import eventually
from support.waiting import WatchedInGuest

pytestmark = pytest.mark.xdist_group("lvs")

WEB1, WEB2 = "198.51.100.11", "198.51.100.12"


def make_pool(director, port, options="-s rr", server_port=80):
    """Gives the arguments that name web1."""
    service = f"{Network.VIP}:{port}"
    servers = (f"-a -t {service} -r {address}:{server_port} -m -w 5" for address in (WEB1, WEB2))
    director.restore(f"-A -t {service} {options}", *servers)
    return {"service_address": service, "server_address": f"{WEB1}:{server_port}"}


@contextlib.contextmanager
def load(director, port, address=Network.VIP):
    """Gives a list, which afterwards has the server of each request, or "failed". web1 has served by then."""
    request = f"busybox wget -qO- http://{address}:{port}/cgi-bin/sleep?0.1 2>/dev/null || echo failed"
    director.run("rm -f /run/enough")
    client = director.start(f"ip netns exec client sh -c 'until [ -e /run/enough ]; do {request}; done'")
    answers = []
    try:
        while answers[-1:] not in (["web1"], ["failed"]):
            answers.append(client.stdout.readline().strip())
        yield answers
    finally:
        director.run("touch /run/enough")
        answers += client.stdout.read().split()


@contextlib.contextmanager
def few_client_ports(director):
    """The client uses its ports again, as a busy proxy does."""
    setting = "ip netns exec client busybox sysctl"
    usual = director.run(f"{setting} -n net.ipv4.ip_local_port_range").strip()
    director.run(f"{setting} -w net.ipv4.ip_local_port_range='19000 19003'")
    try:
        yield
    finally:
        director.run(f"{setting} -w net.ipv4.ip_local_port_range='{usual}'")


def await_connections(director, count):
    """Waits until the load has made so many more."""

    def made():
        return int(director.run("ip netns exec client grep ^Tcp: /proc/net/snmp").splitlines()[1].split()[5])

    goal = made() + count
    eventually(lambda: made() >= goal, timeout=60)


def assert_refused(director, module, arguments, *phrases):
    def state():
        return director.rules(), director.run("cat /proc/sys/net/ipv4/vs/expire_*")

    before = state()
    assert not failed(director.module(module, arguments), *phrases)["changed"]
    assert state() == before


@pytest.mark.parametrize(
    ("options", "out"),
    [
        ("-s rr", {"state": "absent"}),
        ("-s sh -b sh-port", {"weight": 0}),
        ("-s mh -b mh-port", {"weight": 0}),
    ],
)
def test_a_deploy_loses_no_request(director, network, port, options, out):
    web1 = make_pool(director, port, options)
    back = web1 | {"weight": 5}
    with load(director, port) as answers:
        result = ok(director.module("lvs_server", web1 | out | {"_ansible_diff": True}))
        assert (result["drained"], "-fallback" in result["diff"]["after"]) == (True, "weight" in out)
        network.stop_web("web1")
        assert not failed(director.module("lvs_server", back | {"wait_retries": 0}), "accepts no connection")["changed"]
        task = director.start(module_command("lvs_server", back))
        answers += network.ask(port, 8)
        network.start_web("web1")
        assert ok(json.loads(task.stdout.readline()))["after"]["weight"] == 5
    assert set(answers) == {"web1", "web2"}, answers


def test_a_deploy_under_dr_loses_no_request_from_a_reused_port(director, network):
    service = f"{Network.DIRECT}:80"
    director.restore(
        f"-A -t {service} -s fo", f"-a -t {service} -r {WEB1} -g -w 5", f"-a -t {service} -r {WEB2} -g -w 1"
    )
    web1 = {"service_address": service, "server_address": WEB1}
    with few_client_ports(director), load(director, 80, Network.DIRECT) as answers:
        await_connections(director, 8)
        assert ok(director.module("lvs_server", web1 | {"weight": 0}))["drained"]
        network.stop_web("web1")
        await_connections(director, 8)
        network.start_web("web1")
        ok(director.module("lvs_server", web1 | {"weight": 5}))
    assert set(answers) == {"web1", "web2"}, answers


def test_persistent_clients_lose_no_request_before_or_after_they_may_move(director, network, port):
    web1 = make_pool(director, port, "-s fo -p 600")
    director.run(f"ipvsadm -e -t {web1['service_address']} -r {WEB2}:80 -m -w 1")
    with few_client_ports(director), load(director, port) as answers:
        for out in ({"weight": 0}, {"state": "absent"}):
            assert_refused(director, "lvs_server", web1 | out, "is persistent", "expire_quiescent_template=1")
        await_connections(director, 8)
        director.run("echo 1 >/proc/sys/net/ipv4/vs/expire_quiescent_template")
        assert ok(director.module("lvs_server", web1 | {"weight": 0}))["drained"]
        network.stop_web("web1")
        await_connections(director, 8)
    assert set(answers) == {"web1", "web2"}, answers


def test_keepalived_without_a_hold_is_refused_and_loses_no_request(director, network, port, keepalived):
    web1 = {"service_address": f"{Network.VIP}:{port}", "server_address": f"{WEB1}:80"}
    with contextlib.closing(Keepalived(director, network, keepalived)) as daemon:
        daemon.start(virtual_server(f"{Network.VIP} {port}", real_server(WEB1), real_server(WEB2)))
        with load(director, port) as answers:
            assert_refused(director, "lvs_server", web1 | {"weight": 0}, "FILE_CHECK", "allow_exposure")
            assert_refused(director, "lvs_server", web1 | {"state": "absent"}, "adds it again")
            await_connections(director, 8)
    assert set(answers) == {"web1", "web2"}, answers


def test_what_would_lose_requests_is_refused_before_any_change(director, network, port):
    web1 = make_pool(director, port, "-s rr")
    service, out = {"service_address": web1["service_address"]}, web1 | {"weight": 0}
    mistyped = {"server_address": "198.51.100.111:80"}
    refused = functools.partial(assert_refused, director)

    with load(director, port) as answers:
        refused("lvs_server", out | mistyped, f"nearest: {WEB1}:80", "fail_on_not_found")
        refused("lvs_server", out | {"service_address": f"192.0.2.11:{port}"}, f"nearest: tcp 192.0.2.1:{port}")
        refused("lvs_service", service | {"servers": [mistyped | {"weight": 0}]}, "unable to find the server")
        refused("lvs_server", web1 | mistyped | {"state": "absent", "fail_on_not_found": True}, "unable to find")
        ok(director.module("lvs_server", out | {"server_address": f"{WEB2}:80"}))
        refused("lvs_server", out, "refused by min_available")
        refused("lvs_service", service | {"scheduler": "dh"}, "another scheduler", "allow_exposure")
        refused("lvs_service", service | {"scheduler": "sh", "scheduler_flags": []}, "add sh-fallback")
    assert "failed" not in answers
    make_pool(director, port, "-s dh")
    refused("lvs_server", out, "the scheduler dh")
    assert "dh" in ok(director.module("lvs_server", out | {"allow_exposure": True}))["warnings"][0]


def test_a_new_server_is_reached_as_the_others_are(director):
    service, tunnel = f"{Network.VIP}:80", "-i -w 1 --tun-type gue --tun-port 6080 --tun-nocsum"
    task = {"service_address": service, "server_address": f"{WEB1}:80"}
    director.restore(f"-A -t {service}", f"-a -t {service} -r {WEB2} {tunnel}")
    ok(director.module("lvs_server", task))
    assert f"-a -t {service} -r {WEB1}:80 {tunnel}" in director.rules()

    director.restore(f"-A -t {service}")
    servers = [{"server_address": f"{WEB1}:81"}, {"server_address": f"{WEB2}:81", "packet_forward_method": "nat"}]
    ok(director.module("lvs_service", {"service_address": service, "servers": servers}))
    assert f"-a -t {service} -r {WEB1}:81 -m -w 1" in director.rules()
    director.run(f"ipvsadm -a -t {service} -r 198.51.100.13 -g")
    assert_refused(director, "lvs_server", task, "differ", "set packet_forward_method")


def test_new_flags_keep_the_fallback_of_a_listed_server_that_is_out(director, port):
    web1 = make_pool(director, port, "-s mh -b mh-port")
    ok(director.module("lvs_server", web1 | {"weight": 0}))
    servers = [{"server_address": f"{address}:80"} for address in (WEB1, WEB2)]
    task = {"service_address": web1["service_address"], "scheduler_flags": ["mh-port"], "servers": servers}
    assert_refused(director, "lvs_service", task, "add mh-fallback")


def test_two_removals_do_not_empty_a_pool_that_has_clients(director, network, port):
    web1 = make_pool(director, port)
    web2 = web1 | {"server_address": f"{WEB2}:80"}
    with load(director, port) as answers:
        ok(director.module("lvs_server", web1 | {"state": "absent"}))
        await_connections(director, 2)
        assert_refused(director, "lvs_server", web2 | {"state": "absent"}, "the last one", "min_available: 0")
        await_connections(director, 2)
    assert "failed" not in answers
    ok(director.module("lvs_server", web2 | {"weight": 0}))
    ok(director.module("lvs_server", web2 | {"state": "absent", "min_available": 0}))


def test_a_mistyped_address_does_not_pass_for_a_server_that_is_out(director, port):
    gone = make_pool(director, port) | {"state": "absent"}
    service, typo = {"service_address": gone["service_address"]}, {"server_address": "198.51.100.111:80"}
    other_port = {"server_address": f"{WEB1}:8080", "state": "absent"}
    assert_refused(director, "lvs_server", gone | other_port, f"nearest: {WEB1}:80)")
    drain = typo | {"weight": 0, "packet_forward_method": "nat"}
    assert_refused(director, "lvs_service", service | {"servers": [drain]}, "unable to find")
    for wrong, nearest in [(typo, f"{WEB1}:80"), ({"service_address": f"192.0.2.11:{port}"}, f"tcp 192.0.2.1:{port}")]:
        result = ok(director.module("lvs_server", gone | wrong))
        assert (result["changed"], result.get("warnings")) == (False, None)
        assert f"is already absent (nearest: {nearest}" in result["msg"]
    ok(director.module("lvs_server", gone | other_port | {"fail_on_not_found": False}))
    # A move to another port can be run again.
    ok(director.module("lvs_service", service | {"servers": [other_port, {"server_address": f"{WEB1}:80"}]}))


def test_an_open_connection_is_waited_for_and_only_shutdown_sessions_cuts_it(director, network, port):
    web1 = make_pool(director, port, "-s fo", server_port=7)
    director.run(f"ipvsadm -e -t {web1['service_address']} -r {WEB2}:7 -m -w 1")
    held, brief = network.hold(port), {"wait_retries": 0}
    result = ok(director.module("lvs_server", web1 | brief | {"weight": 0}))
    assert (held.server, result["drained"], result["sessions_left"]) == ("web1", False, 1)
    assert "still has 1 active connection" in result["warnings"][0]
    failed(director.module("lvs_server", web1 | brief | {"state": "absent"}), "still has 1 active connection")
    task = director.start(module_command("lvs_server", web1 | {"weight": 0}))
    eventually(lambda: director.run("pidof sluice_lb_lvs_server || true"), timeout=60)
    WatchedInGuest(director).still_waiting()
    assert held.echoes()
    held.close()
    assert ok(json.loads(task.stdout.readline()))["drained"]

    held = network.hold(port)
    cut = {"server_address": f"{WEB2}:7", "state": "absent", "shutdown_sessions": True, "min_available": 0}
    assert ok(director.module("lvs_server", web1 | cut))["sessions_cut"] == 1
    # The client is reset. It would otherwise hang here.
    assert not held.echoes()
