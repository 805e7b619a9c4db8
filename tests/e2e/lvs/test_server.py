import pytest

from support.modules import failed, ok

pytestmark = pytest.mark.xdist_group("lvs")

SERVICE = "-A -t 192.0.2.1:80 -s wlc"
WEB = "-a -t 192.0.2.1:80 -r 198.51.100.11"
CHECK = {"_ansible_check_mode": True, "_ansible_diff": True}


@pytest.fixture
def server(director):
    def run(**arguments):
        defaults = {"service_address": "192.0.2.1:80", "server_address": "198.51.100.11:80"}
        return director.module("lvs_server", defaults | arguments)

    return run


def entry(weight):
    return {
        "server_address": "198.51.100.11:80",
        "packet_forward_method": "dr",
        "weight": weight,
        "upper_threshold": 0,
        "lower_threshold": 0,
    }


def test_creates_updates_and_removes_and_check_mode_foretells_each(director, server):
    director.restore(SERVICE)
    director.run("echo 1 >/proc/sys/net/ipv4/vs/expire_nodest_conn")
    steps = [
        ({}, "Present", "created", None, 1),
        ({"weight": 10}, "Update", "updated", 1, 10),
        ({"weight": 1}, "Update", "updated", 10, 1),
        ({"weight": 0}, "Update", "updated", 1, 0),
        ({"weight": 2**31 - 1}, "Update", "updated", 0, 2**31 - 1),
        ({"state": "absent"}, "Absent", "removed", 2**31 - 1, None),
    ]
    for arguments, change, verb, before, after in steps:
        rules = {w: [SERVICE] + [f"{WEB}:80 -g -w {w}"] * (w is not None) for w in (before, after)}
        diff = {w: "" if w is None else f"tcp 192.0.2.1:80 -> 198.51.100.11:80: -g -w {w}\n" for w in (before, after)}
        for mode, tense, table in [(CHECK, "would be", before), ({"_ansible_diff": True}, "has been", after)]:
            result = ok(server(name="web1", **arguments, **mode))
            assert director.rules() == rules[table]
            assert (result["changed"], result["changes"]) == (True, {"web1": change})
            assert result["msg"] == f"server web1 of tcp 192.0.2.1:80 {tense} {verb}"
            assert [result["before"], result["after"]] == [None if w is None else entry(w) for w in (before, after)]
            assert result["previous_weight"] == before
            assert result["diff"] == {"before": diff[before], "after": diff[after]}
        again = ok(server(name="web1", **arguments))
        assert (again["changed"], again["changes"]) == (False, {})
        assert again["msg"].endswith("is already absent" if after is None else "is present")


def test_what_is_omitted_stays(director, server):
    tunnel = "--tun-type gue --tun-port 6080 --tun-remcsum"
    director.restore(SERVICE, f"{WEB}:8080 -m -w 7 -x 100 -y 50", f"{WEB}:80 -i -w 3 {tunnel}")
    ok(server(server_address="198.51.100.11:8080", weight=2))
    ok(server(upper_threshold=9, lower_threshold=4))
    assert director.rules() == [SERVICE, f"{WEB}:80 -i -w 3 {tunnel}", f"{WEB}:8080 -m -w 2"]
    thresholds = [line.split()[2:4] for line in director.run("ipvsadm -Ln --thresholds").splitlines()[-2:]]
    assert thresholds == [["9", "4"], ["100", "50"]]


@pytest.mark.parametrize(("method", "rule"), [(None, "-g -w 1"), ("tunnel", "-i -w 1 --tun-type ipip")])
def test_dr_and_tunnel_take_the_port_of_the_service(director, server, method, rule):
    director.restore(SERVICE)
    arguments = {"server_address": "198.51.100.11:8080", "packet_forward_method": method}
    for changed in (True, False):
        result = ok(server(**arguments))
        assert result["changed"] is changed
        assert "198.51.100.11:8080 is taken as 198.51.100.11:80" in result["warnings"][0]
        assert director.rules() == [SERVICE, f"{WEB}:80 {rule}"]
    ok(server(**arguments, state="absent"))
    assert director.rules() == [SERVICE]


@pytest.mark.parametrize(
    ("protocol", "service", "address", "method", "selector", "rule"),
    [
        ("udp", " 192.0.2.1:53 ", "198.51.100.11", "nat", "-u 192.0.2.1:53", "198.51.100.11:53 -m -w 1"),
        ("sctp", "192.0.2.1:9", "198.51.100.11:8", "nat", "--sctp-service 192.0.2.1:9", "198.51.100.11:8 -m -w 1"),
        ("tcp", "[2001:DB8:0::1]:80", "[2001:db8::00b]:80", "dr", "-t [2001:db8::1]:80", "[2001:db8::b]:80 -g -w 1"),
        (
            "tcp",
            "[2001:db8::1]:80",
            "198.51.100.11",
            "tunnel",
            "-t [2001:db8::1]:80",
            "198.51.100.11:80 -i -w 1 --tun-type ipip",
        ),
        ("fwmark", 5, "198.51.100.11", "dr", "-f 5", "198.51.100.11:0 -g -w 1"),
        ("fwmark", "0x10 -6", "[2001:db8::b]:81", "dr", "-f 16 -6", "[2001:db8::b]:81 -g -w 1"),
    ],
)
def test_protocols_and_families(director, server, protocol, service, address, method, selector, rule):
    director.restore(f"-A {selector}")
    arguments = {"protocol": protocol, "service_address": service, "server_address": address}
    for changed in (True, False):
        assert ok(server(**arguments, packet_forward_method=method))["changed"] is changed
    assert director.rules()[1:] == [f"-a {selector} -r {rule}"]
    ok(server(**arguments, state="absent"))
    assert director.rules()[1:] == []


def test_removing_a_nat_server_never_removes_the_dr_server_on_its_host(director, server):
    director.restore(SERVICE, f"{WEB}:80 -g", f"{WEB}:8080 -m")
    old = {"server_address": "198.51.100.11:8080", "state": "absent"}
    failed(server(**old), "set packet_forward_method: nat")
    assert [ok(server(**old, packet_forward_method="nat"))["changed"] for _ in range(2)] == [True, False]
    assert director.rules() == [SERVICE, f"{WEB}:80 -g -w 1"]


def test_a_missing_service(director, server):
    assert not failed(server(), "tcp 192.0.2.1:80 does not exist", "sluice.lb.lvs_service")["changed"]
    predicted = ok(server(**CHECK))
    assert (predicted["changed"], predicted["changes"]) == (True, {"198.51.100.11:80": "Present"})
    assert "does not exist" in predicted["warnings"][0]
    assert not ok(server(state="absent", wait_connections=True))["changed"]
    assert director.rules() == []


def test_bad_input_names_the_cause_and_changes_nothing(director, server):
    rules = [SERVICE, f"{WEB}:80 -m -w 1", "-a -t 192.0.2.1:80 -r 198.51.100.12:8080 -m -w 1"]
    director.restore(*rules)
    cases = [
        ({"server_address": "web1:80"}, "option server_address", "not an IP address"),
        ({"server_address": "198.51.100.11:99999"}, "bad port"),
        ({"server_address": "224.0.0.1:80"}, "not a unicast address"),
        ({"server_address": "[2001:db8::b]:80"}, "packet_forward_method: tunnel"),
        ({"server_address": "198.51.100.12", "state": "absent"}, "198.51.100.12:8080; write the port"),
        ({"server_address": "198.51.100.12:8080", "packet_forward_method": "dr"}, "add 198.51.100.12:80"),
        ({"server_address": "198.51.100.11:81", "weight": 0}, "nearest: 198.51.100.11:80"),
        ({"service_address": "192.0.2.1"}, "option service_address", "has no port"),
        ({"service_address": 5}, "protocol: fwmark"),
        ({"protocol": "fwmark"}, "not a firewall mark"),
        ({"weight": -1}, "option weight must be between 0 and 2147483647"),
        ({"weight": 2**31}, "option weight must be between"),
        ({"lower_threshold": 5}, "above upper_threshold 0"),
        ({"wait_connections": True}, "needs weight: 0 or state: absent"),
        ({"wait_retries": -1}, "option wait_retries"),
        ({"min_available": "half"}, "option min_available"),
        ({"wieght": 1}, "Did you mean weight?"),
    ]
    for arguments, *phrases in cases:
        assert not failed(server(**arguments), *phrases)["changed"]
    assert director.rules() == rules


def test_an_address_that_only_the_kernel_can_refuse(director, server, network):
    director.restore(SERVICE)
    assert not failed(server(server_address="198.51.100.255"), "refused to add the server", "unicast")["changed"]


@pytest.mark.parametrize("module", ["lvs_server", "lvs_service", "lvs_info"])
def test_without_the_privilege(director, module):
    arguments = {"service_address": "192.0.2.1:80"} | ({} if module == "lvs_service" else {"server_address": "::2"})
    result = director.module(module, arguments, wrapper="setpriv --bounding-set=-net_admin")
    assert not failed(result, "IPVS needs root", "become: true")["changed"]
