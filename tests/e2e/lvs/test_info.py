import pytest

from support.modules import failed, ok
from support.system import eventually

pytestmark = pytest.mark.xdist_group("lvs")

TABLE = [
    "-A -t 192.0.2.1:80 -s rr",
    "-a -t 192.0.2.1:80 -r 198.51.100.11:8080 -m -w 70000 -x 10 -y 5",
    "-a -t 192.0.2.1:80 -r 198.51.100.12:80 -g -w 0",
    "-A -u 192.0.2.1:5060 -s mh -p 20 -M 255.255.255.0 --pe sip -o -b mh-port",
    "-A --sctp-service [2001:db8::1]:0 -s rr -p 360 -b flag-1",
    "-A -f 5 -6 -s sh -p 20 -M 64 -b sh-fallback,sh-port",
    "-a -f 5 -6 -r 198.51.100.11:0 -i -w 1 --tun-type gue --tun-port 6080 --tun-remcsum",
    "-a -f 5 -6 -r [2001:db8::b]:81 -i -w 1 --tun-type gre --tun-csum",
    "-a -f 5 -6 -r [2001:db8::c]:81 -i -w 1",
]


@pytest.fixture
def info(director):
    return lambda **arguments: ok(director.module("lvs_info", arguments))


def test_the_rules_are_those_that_made_the_table(director, info):
    director.restore(*TABLE)
    result = info()
    assert (result["changed"], result["rules"]) == (False, TABLE)
    assert "connections" not in result
    udp = result["services"][1]
    assert udp | {"counters": None} == {
        "protocol": "udp",
        "service_address": "192.0.2.1:5060",
        "scheduler": "mh",
        "scheduler_flags": ["mh-port"],
        "persistence_timeout": 20,
        "persistence_netmask": "255.255.255.0",
        "one_packet": True,
        "counters": None,
        "servers": [],
    }


def test_filters(director, info):
    director.restore(*TABLE)
    cases = [
        ({"protocol": "sctp"}, [4]),
        ({"service_address": "192.0.2.1"}, [0, 1, 2, 3]),
        ({"service_address": "192.0.2.1:5060"}, [3]),
        ({"service_address": "5 -6", "server_address": "[2001:DB8::B]:81"}, [5, 7]),
        ({"server_address": "198.51.100.11"}, [0, 1, 5, 6]),
        ({"protocol": "udp", "service_address": "192.0.2.1:80"}, []),
    ]
    for arguments, lines in cases:
        assert info(**arguments)["rules"] == [TABLE[line] for line in lines], arguments
    failed(director.module("lvs_info", {"service_address": "www"}), "option service_address", "not an IP address")


def test_connections_and_counters_and_zeroing_them(director, network, port, info):
    key = {"service_address": f"{network.VIP}:{port}"}
    director.restore(f"-A -t {network.VIP}:{port}", f"-a -t {network.VIP}:{port} -r 198.51.100.11:7 -m")
    network.hold(port)

    def counted():
        """Connections, packets in and out, and bytes in and out, of the server."""
        return [int(word) for word in director.run("ipvsadm -Ln --stats --exact").split()[-5:]]

    def agrees():
        [service] = info(**key)["services"]
        names = ["connections", "packets_in", "packets_out", "bytes_in", "bytes_out"]
        both = [[entry["counters"][name] for name in names] for entry in (service, service["servers"][0])]
        return both == [counted()] * 2 and both[0][4] > 0

    eventually(agrees, "the kernel's next count", timeout=60)
    result = info(**key, connections=True)
    assert result["services"][0]["servers"][0]["connections"] == {"active": 1, "inactive": 0, "persistent": 0}
    [flow] = result["connections"]
    listed = [line.split()[2:] for line in director.run("ipvsadm -Lnc").splitlines()]
    assert [flow[name] for name in ("state", "client_address", "virtual_address", "server_address")] in listed
    assert (flow["state"], flow["virtual_address"]) == ("ESTABLISHED", key["service_address"])
    assert info(**key, server_address="198.51.100.12", connections=True)["connections"] == []

    zero = key | {"zero_counters": True}
    assert ok(director.module("lvs_service", zero | {"_ansible_check_mode": True}))["changed"]
    assert counted()[0] == 1
    assert "counters zeroed" in ok(director.module("lvs_service", zero))["msg"]
    assert counted()[0] == 0


def test_it_takes_what_the_other_modules_of_its_group_share(director, info):
    director.restore(*TABLE)
    shared = {"min_available": "50%", "wait_connections": True, "wait_retries": 3, "wait_interval": 0.5}
    shared |= {"wait": True, "fail_on_not_found": False, "allow_exposure": True}
    assert info(**shared, shutdown_sessions=True, name="web", state="absent")["rules"] == TABLE
