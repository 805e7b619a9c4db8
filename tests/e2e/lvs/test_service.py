import pytest

from support.modules import failed, ok

pytestmark = pytest.mark.xdist_group("lvs")

SERVICE = "-A -t 192.0.2.1:80"
CHECK = {"_ansible_check_mode": True, "_ansible_diff": True}


@pytest.fixture
def service(director):
    return lambda **arguments: director.module("lvs_service", {"service_address": "192.0.2.1:80"} | arguments)


def member(number, options="-g -w 1"):
    return f"-a -t 192.0.2.1:80 -r 198.51.100.{number}:80 {options}"


def wanted(number, **settings):
    return {"server_address": f"198.51.100.{number}", **settings}


def test_creates_updates_and_removes_and_check_mode_foretells_each(director, service):
    steps = [
        ({}, "Present", "-s wlc"),
        ({"scheduler": "sh", "scheduler_flags": "sh-port, sh-fallback"}, "Update", "-s sh -b sh-fallback,sh-port"),
        (
            {"persistence_timeout": 60, "persistence_netmask": 24, "scheduler_flags": []},
            "Update",
            "-s sh -p 60 -M 255.255.255.0",
        ),
        ({"scheduler": "RR"}, "Update", "-s rr -p 60 -M 255.255.255.0"),
        ({"persistence_timeout": 0}, "Update", "-s rr"),
        ({"state": "absent"}, "Absent", None),
    ]
    before = None
    for arguments, change, after in steps:
        predicted = ok(service(name="www", **arguments, **CHECK))
        assert director.rules() == ([f"{SERVICE} {before}"] if before else [])
        done = ok(service(name="www", **arguments, _ansible_diff=True))
        assert director.rules() == ([f"{SERVICE} {after}"] if after else [])
        assert predicted.pop("msg").replace("would be", "has been") == done.pop("msg")
        assert predicted == done
        assert (done["changed"], done["changes"]) == (True, {"www": change})
        assert done["diff"]["after"] == (f"tcp 192.0.2.1:80: {after}\n" if after else "")
        assert not ok(service(**arguments))["changed"]
        before = after


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        ({"protocol": "udp", "one_packet": True}, "-A -u 192.0.2.1:80 -s wlc -o"),
        (
            {"protocol": "sctp", "service_address": "[2001:db8::1]:0", "persistence_timeout": 2678400},
            "-A --sctp-service [2001:db8::1]:0 -s wlc -p 2678400",
        ),
        (
            {"protocol": "fwmark", "service_address": "7 -6", "persistence_timeout": 9, "persistence_netmask": 64},
            "-A -f 7 -6 -s wlc -p 9 -M 64",
        ),
    ],
)
def test_protocols_and_families(director, service, arguments, rule):
    assert [ok(service(**arguments))["changed"] for _ in range(2)] == [True, False]
    assert director.rules() == [rule]


def test_settings_that_have_no_option_stay(director, service):
    director.restore("-A -u 192.0.2.1:80 -s mh -p 20 --pe sip -o -b mh-port")
    result = ok(service(protocol="udp", persistence_timeout=30))
    assert director.rules() == ["-A -u 192.0.2.1:80 -s mh -p 30 --pe sip -o -b mh-port"]
    assert result["before"] == result["after"] | {"persistence_timeout": 20}
    assert result["after"]["scheduler_flags"] == ["mh-port"]


def test_servers_and_exclusive(director, service):
    director.restore(f"{SERVICE} -s rr", member(11, "-m -w 5"), member(12), member(13), member(14))
    servers = [wanted(15, packet_forward_method="dr"), wanted(11, weight=6), wanted(12), wanted(13, state="absent")]
    result = ok(service(servers=servers))
    assert director.rules()[1:] == [member(11, "-m -w 6"), member(12), member(14), member(15)]
    assert result["changes"] == {"192.0.2.1:80": "Update"}
    assert result["msg"].endswith("has been updated (1 server added, 1 server updated, 1 server removed)")
    assert [server["previous_weight"] for server in result["servers"]] == [None, 5, 1, 1]
    assert [ok(service(servers=servers, exclusive=True))["changed"] for _ in range(2)] == [True, False]
    assert director.rules()[1:] == [member(11, "-m -w 6"), member(12), member(15)]
    assert (
        "no server that takes traffic"
        in ok(service(servers=[], exclusive=True, allow_empty=True, min_available=0))["warnings"][0]
    )
    assert director.rules() == [f"{SERVICE} -s rr"]


def test_a_pool_of_many_datagrams(director, service):
    addresses = [f"198.18.{number // 250}.{number % 250 + 1}:80" for number in range(700)]
    for pool in (addresses[:500], addresses[200:]):
        ok(service(servers=[{"server_address": address} for address in pool], exclusive=True))
        assert {rule.split()[4] for rule in director.rules()[1:]} == set(pool)


def test_a_refusal_among_others_is_a_change_and_removes_nothing(director, service, network):
    director.restore(SERVICE, member(11))
    result = failed(service(servers=[wanted(12), wanted(255), wanted(13)], exclusive=True), "198.51.100.255:80")
    assert result["changed"]
    assert director.rules()[1:] == [member(11), member(12), member(13)]
    assert [bool(server["after"]) for server in result["servers"]] == [True, False, True, True]


def test_bad_input_names_the_cause_and_changes_nothing(director, service):
    cases = [
        ({"scheduler": "wlx"}, 'unknown scheduler "wlx"', "wlc"),
        ({"scheduler": "wlx", **CHECK}, "unknown scheduler"),
        ({"scheduler": "../rr"}, "unknown scheduler"),
        ({"scheduler": "rr", "scheduler_flags": ["sh-port"]}, 'has no flag "sh-port"'),
        ({"persistence_timeout": 2678401}, "option persistence_timeout must be between"),
        ({"persistence_timeout": 5, "persistence_netmask": "255.0.255.0"}, "not a netmask"),
        ({"persistence_netmask": 24}, "set persistence_timeout too"),
        ({"service_address": "192.0.2.1:0"}, "only with a persistence_timeout"),
        ({"one_packet": True}, "udp and fwmark"),
        ({"exclusive": True}, "servers: []"),
        ({"exclusive": True, "servers": []}, "allow_empty: true"),
        ({"servers": [wanted(11), wanted(300)]}, "option servers[1].server_address", "not an IP address"),
        ({"servers": [wanted(11), wanted("11:81")]}, "198.51.100.11:80 is listed twice"),
        ({"servers": [wanted(11), wanted(12, lower_threshold=1)]}, "above upper_threshold"),
    ]
    for arguments, *phrases in cases:
        assert not failed(service(**arguments), *phrases)["changed"]
    assert director.rules() == []


def test_min_available(director, service):
    rules = [f"{SERVICE} -s wlc", member(11), member(12), member(13), member(14, "-g -w 0")]
    director.restore(*rules)
    for arguments in (
        {"servers": [wanted(11, weight=0), wanted(12, state="absent")], "min_available": 2},
        {"servers": [wanted(11)], "exclusive": True, "min_available": "50%"},
        {"state": "absent", "min_available": 1, **CHECK},
    ):
        assert not failed(service(**arguments), "refused by min_available")["changed"]
    assert director.rules() == rules
    ok(service(servers=[wanted(11, weight=0), wanted(14, weight=1)], min_available=3, wait=False))


def test_choices_take_the_letter_case_that_ipvsadm_prints(director):
    server = {"server_address": "198.51.100.11", "packet_forward_method": "Tunnel", "state": "PRESENT"}
    arguments = {"protocol": "UDP", "service_address": "192.0.2.1:53", "scheduler": "SH", "servers": [server]}
    ok(director.module("lvs_service", {**arguments, "scheduler_flags": ["SH-Port"]}))
    assert director.rules() == [
        "-A -u 192.0.2.1:53 -s sh -b sh-port",
        "-a -u 192.0.2.1:53 -r 198.51.100.11:53 -i -w 1 --tun-type ipip",
    ]
