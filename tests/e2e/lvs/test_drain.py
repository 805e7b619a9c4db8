"""Draining, with real traffic through the kernel."""

import json

import pytest

from support.director import module_command
from support.modules import failed, ok
from support.system import eventually
from support.waiting import WatchedInGuest

pytestmark = pytest.mark.xdist_group("lvs")

WEB1, WEB2 = "198.51.100.11:7", "198.51.100.12:7"
BRIEFLY = {"wait_connections": True, "wait_retries": 2, "wait_interval": 0.1}
PATIENTLY = {"wait_connections": True, "wait_retries": 2, "wait_interval": 100}


class Pool:
    """A service whose connections go to web1 for as long as that has a weight, and then to web2."""

    def __init__(self, director, network, port, options="", protocol="tcp"):
        self.director, self.network, self.port = director, network, port
        self.key = {"protocol": protocol, "service_address": f"{network.VIP}:{port}"}
        self.selector = f"-{protocol[0]} {network.VIP}:{port}"
        director.restore(
            f"-A {self.selector} -s fo {options}",
            f"-a {self.selector} -r {WEB1} -m -w 5",
            f"-a {self.selector} -r {WEB2} -m -w 1",
        )

    def hold(self, expected="web1"):
        held = self.network.hold(self.port)
        assert held.server == expected
        return held

    def weights(self):
        return {rule.split()[4]: int(rule.split()[7]) for rule in self.director.rules()[1:]}

    def web1(self, **arguments):
        return self.director.module("lvs_server", self.key | {"server_address": WEB1} | arguments)

    def start(self, module, **arguments):
        """Start a module, and see it set web1 to weight 0. Gives the process."""
        process = self.director.start(module_command(module, self.key | arguments))
        eventually(lambda: self.weights()[WEB1] == 0, "weight 0", timeout=60)
        return process


def result(process):
    return json.loads(process.stdout.readline())


def send_datagram(director, port):
    director.run(f"ip netns exec client bash -c 'echo hello >/dev/udp/192.0.2.1/{port}'")


@pytest.fixture
def pool(director, network, port):
    return Pool(director, network, port)


@pytest.fixture
def prerouting(director):
    """Gives a function that adds a firewall rule, which sees packets before IPVS does."""
    director.run("nft 'add table ip lvs; add chain ip lvs early { type filter hook prerouting priority -150; }'")
    yield lambda rule: director.run(f"nft 'add rule ip lvs early {rule}'")
    director.run("nft delete table ip lvs")


@pytest.mark.parametrize(("goal", "left"), [({"weight": 0}, {WEB1: 0, WEB2: 1}), ({"state": "absent"}, {WEB2: 1})])
def test_a_held_connection_survives_new_ones_go_elsewhere_and_the_task_waits(pool, goal, left):
    held = pool.hold()
    task = pool.start("lvs_server", server_address=WEB1, **goal, **PATIENTLY)
    pool.hold("web2").close()
    assert held.echoes()
    WatchedInGuest(pool.director).still_waiting()
    assert pool.weights() == {WEB1: 0, WEB2: 1}
    held.close()
    done = ok(result(task))
    assert (done["changed"], done["previous_weight"], done["sessions_left"], done["sessions_cut"]) == (True, 5, 0, 0)
    assert 0 < done["waited"] < 100
    assert pool.weights() == left


def test_a_connection_that_is_still_opening_counts(director, pool, prerouting):
    prerouting(f"tcp dport {pool.port} tcp flags & syn == 0 drop")
    director.run(f"ip netns exec client bash -c ': <>/dev/tcp/{pool.network.VIP}/{pool.port}'")
    assert "SYN_RECV" in director.run(f"ipvsadm -Lnc | grep -F {pool.network.VIP}:{pool.port}")
    failed(pool.web1(state="absent", **BRIEFLY), "1 active connection")


def test_at_the_deadline_only_shutdown_sessions_removes(pool):
    held = pool.hold()
    predicted = ok(pool.web1(state="absent", **PATIENTLY, _ansible_check_mode=True))
    assert (predicted["sessions_left"], predicted["waited"], pool.weights()[WEB1]) == (1, 0, 5)

    first = failed(pool.web1(state="absent", **BRIEFLY), "still has 1 active connection", "shutdown_sessions")
    assert (first["changed"], first["changes"], first["previous_weight"]) == (True, {WEB1: "Update"}, 5)
    assert (first["after"]["weight"], first["sessions_left"]) == (0, 1)
    assert first["waited"] >= 0.2
    assert not failed(pool.web1(weight=0, shutdown_sessions=True, **BRIEFLY), "state: absent")["changed"]
    assert pool.weights() == {WEB1: 0, WEB2: 1}
    assert held.echoes()

    last = ok(pool.web1(state="absent", shutdown_sessions=True, **BRIEFLY))
    assert (last["changes"], last["sessions_left"], last["sessions_cut"]) == ({WEB1: "Absent"}, 0, 1)
    assert last["waited"] >= 0.2
    assert pool.weights() == {WEB2: 1}


def test_without_waiting_it_says_what_is_left_or_cut(pool):
    pool.hold()
    assert ok(pool.web1(weight=0, wait_connections=False))["sessions_left"] == 1
    assert ok(pool.web1(state="absent", wait_connections=False, _ansible_check_mode=True))["sessions_cut"] == 1
    assert ok(pool.web1(state="absent", wait_connections=False))["sessions_cut"] == 1


@pytest.mark.parametrize(
    "goal",
    [{"state": "absent"}, {"servers": [], "exclusive": True, "allow_empty": True, "min_available": 0}],
    ids=["service", "servers"],
)
def test_a_whole_pool_drains_together(pool, goal):
    held = pool.hold()
    task = pool.start("lvs_service", **goal, **PATIENTLY)
    assert held.echoes()
    WatchedInGuest(pool.director).still_waiting()
    assert pool.weights() == {WEB1: 0, WEB2: 0}
    held.close()
    busy, idle = ok(result(task))["servers"]
    assert (busy["previous_weight"], idle["previous_weight"]) == (5, 1)
    assert busy["waited"] > idle["waited"]
    assert len(pool.director.rules()) == ("servers" in goal)


@pytest.mark.parametrize(
    ("meddling", "goal", "phrase"),
    [
        ("-e {} -m -w 3", {"state": "absent"}, "got weight 3 while it was draining"),
        ("-d {}", {"weight": 0}, "something else removed the server"),
    ],
    ids=["revived", "deleted"],
)
def test_another_program_changes_the_server_during_the_wait(pool, meddling, goal, phrase):
    pool.hold()
    task = pool.start("lvs_server", server_address=WEB1, **goal, **PATIENTLY)
    eventually(lambda: "sluice.lb/ipvs" not in pool.director.run("cat /proc/net/unix"), "the wait to begin")
    pool.director.run("ipvsadm " + meddling.format(f"{pool.selector} -r {WEB1}"))
    assert failed(result(task), phrase)["changed"]


def test_persistent_clients_count_while_they_can_reach_the_server(director, network, port):
    pool = Pool(director, network, port, "-p 600")
    pool.hold().close()
    ok(pool.web1(weight=0, wait_connections=False, allow_exposure=True))
    held = pool.hold("web1")
    failed(pool.web1(weight=0, **BRIEFLY), "1 persistent client", "net.ipv4.vs.expire_quiescent_template=1")
    held.close()
    with director.sysctls(expire_quiescent_template=1):
        ok(pool.web1(weight=0, **PATIENTLY))
        pool.hold("web2").close()


def test_a_udp_flow_counts_until_it_times_out(director, network, port):
    pool = Pool(director, network, port, protocol="udp")
    send_datagram(director, port)
    failed(pool.web1(weight=0, **BRIEFLY), "1 UDP flow")
    director.run("ipvsadm --set 0 0 1")
    send_datagram(director, port)
    assert ok(pool.web1(server_address=WEB2, weight=0, min_available=0, **PATIENTLY))["sessions_left"] == 0


def test_with_nothing_set_the_udp_flows_of_a_removed_server_move(director, network, port):
    pool = Pool(director, network, port, protocol="udp")

    def flows():
        send = f"exec 3>/dev/udp/192.0.2.1/{port}; echo one >&3"
        narrow = "busybox sysctl -qw net.ipv4.ip_local_port_range"
        usual = director.run("ip netns exec client cat /proc/sys/net/ipv4/ip_local_port_range").strip()
        director.run(f'ip netns exec client bash -c \'{narrow}="19100 19100"; {send}; {narrow}="{usual}"\'')
        return [line.split()[-1] for line in director.run("ipvsadm -Lnc").splitlines() if f"1:{port} " in line]

    assert flows() == [WEB1]
    assert ok(pool.web1(state="absent", wait_retries=0))["sessions_cut"] == 0
    eventually(lambda: flows() == [WEB2])


def test_under_a_mark_udp_flows_count_and_closed_connections_do_not(director, network, port, prerouting):
    address = "198.51.100.12:80"
    prerouting(f"th dport {port} meta mark set 9")
    director.restore("-A -f 9", f"-a -f 9 -r {address} -m")
    assert network.ask(port, 2) == ["web2", "web2"]
    server = {"protocol": "fwmark", "service_address": 9, "server_address": address}
    ok(director.module("lvs_server", server | {"weight": 0} | PATIENTLY))
    ok(director.module("lvs_server", server | {"weight": 1}))
    send_datagram(director, port)
    assert failed(director.module("lvs_server", server | {"weight": 0} | BRIEFLY), "1 UDP flow")["sessions_left"] == 1

    # With persistence, the flow goes to the client's port rather than the server's.
    persistent = server | {"server_address": "198.51.100.11:80"}
    director.restore("-A -f 9 -p 600", "-a -f 9 -r 198.51.100.11:80 -m")
    send_datagram(director, port)
    assert f"198.51.100.11:{port}" in director.run("ipvsadm -Lnc")
    failed(director.module("lvs_server", persistent | {"weight": 0} | BRIEFLY), "1 UDP flow")
    listed = ok(director.module("lvs_info", {"service_address": 9, "connections": True}))["connections"]
    assert f"198.51.100.11:{port}" in [flow["server_address"] for flow in listed]


def test_without_fail_on_not_found_a_missing_server_is_a_warning_or_is_added(director, pool):
    server, rules = {"server_address": "198.51.100.111", "weight": 0}, director.rules()
    lenient = PATIENTLY | {"fail_on_not_found": False}
    for result in (
        pool.web1(**server, **lenient),
        pool.web1(**server, packet_forward_method="nat", **lenient),
        director.module("lvs_service", pool.key | {"servers": [server]} | lenient),
    ):
        assert "check server_address" in ok(result)["warnings"][0]
        assert (result["changed"], director.rules()) == (False, rules)
    assert ok(pool.web1(**server, fail_on_not_found=False))["changes"] == {f"198.51.100.111:{pool.port}": "Present"}
