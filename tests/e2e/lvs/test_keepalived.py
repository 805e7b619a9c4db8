"""The modules on a table that real keepalived manages."""

import contextlib
import json

import pytest

from support.director import Network, module_command
from support.keepalived import FOLDER, Keepalived, real_server, track_file, virtual_server
from support.modules import failed, ok
from support.rollouts import OWNER
from support.system import eventually

pytestmark = pytest.mark.xdist_group("lvs")

WEB, WEB1, WEB2 = f"{Network.VIP}:80", "198.51.100.11", "198.51.100.12"
NAME = WEB.replace(":", " ")
DRAIN = {"weight": 0, "wait_connections": True}


@pytest.fixture
def keepalived(keepalived, director, network):
    with contextlib.closing(Keepalived(director, network, keepalived)) as made:
        yield made


@pytest.fixture
def server(director):
    return lambda address, **arguments: director.module(
        "lvs_server", {"service_address": WEB, "server_address": address} | arguments
    )


@pytest.mark.every_keepalived
def test_a_hold_outlasts_checks_and_a_restart_and_only_keepalived_gives_the_weight(director, keepalived, server):
    reals = real_server(WEB1, hold="web1"), real_server(WEB2, hold="web2", hold_weight=-100, inhibit=False)
    keepalived.start(track_file("web1"), track_file("web2"), virtual_server(NAME, *reals))
    predicted = ok(server(WEB1, **DRAIN, _ansible_check_mode=True))
    assert (predicted["changed"], keepalived.holds(), keepalived.weights(WEB)["web1"]) == (True, [], 5)

    first, again = (ok(server(WEB1, **DRAIN)) for _ in range(2))
    assert (first["held"], first["drained"], first["previous_weight"], first.get("warnings")) == (True, True, 5, None)
    assert (again["changed"], again["held"]) == (False, True)
    failed(server(WEB2, weight=0, min_available=1), "refused by min_available")
    keepalived.stop()
    keepalived.start()
    keepalived.sicken("web1")
    assert keepalived.weights(WEB) == {"web1": 0, "web2": 5}
    info = ok(director.module("keepalived_info", {}))
    assert info["servers"][0] == {
        **{"service": f"tcp {WEB}", "server_address": f"{WEB1}:80", "weight": 5, "effective_weight": 0},
        **{"inhibit_on_failure": True, "track_files": [f"{FOLDER}/web1"], "held": True},
        "checks": [{"type": "HTTP_GET", "up": False}, {"type": "FILE_CHECK", "up": False}],
    }
    assert (info["instances"], info["servers"][1]["held"], info["servers"][1]["checks"][0]["up"]) == ([], False, True)
    assert failed(server(WEB1, weight=5, wait_retries=0), "keepalived's checks mark it down")["changed"]
    assert (keepalived.weights(WEB)["web1"], keepalived.holds()) == (0, [])

    # A server that is down already gets its hold, and tells its configured weight.
    result = ok(server(WEB1, **DRAIN))
    assert (result["changes"], result["previous_weight"]) == ({f"{WEB1}:80": "Update"}, 5)
    keepalived.heal("web1")
    assert keepalived.weights(WEB)["web1"] == 0
    result = ok(server(WEB1, weight=5))
    assert (result["before"]["weight"], result["after"]["weight"], result.get("warnings")) == (0, 5, None)

    # A hold by weight, and a weight that is not keepalived's.
    assert ok(server(WEB2, weight=0))["held"]
    assert "may undo this" in ok(server(WEB2, weight=7))["warnings"][0]
    assert (keepalived.weights(WEB), keepalived.holds()) == ({"web1": 5, "web2": 7}, [])

    director.run(f"echo 1 >{FOLDER}/web1")
    assert ok(server(WEB1, **DRAIN))["previous_weight"] == 0
    assert not failed(server(WEB1, weight=5), "somebody else holds", f"{FOLDER}/web1")["changed"]
    assert director.run(f"cat {FOLDER}/web1") == "1\n"


@pytest.mark.every_keepalived
def test_each_server_of_a_held_host_tells_the_weight_to_go_back_to(director, keepalived, server):
    raised = "FILE_CHECK {\ntrack_file weight\nweight 1\n}\n"
    director.run("echo 7 >/run/weight")
    keepalived.start(
        track_file("web1"),
        "track_file weight {\nfile /run/weight\n}\n",
        virtual_server(NAME, real_server(WEB1, hold="web1", check="")),
        # All its weight comes from a check.
        virtual_server(f"{Network.VIP} 81", real_server(WEB1, 81, weight=0, hold="web1", check=raised)),
    )
    rules = director.rules()
    for services in ([WEB, f"{Network.VIP}:81"], [f"{Network.VIP}:81", WEB]):
        weights = {each: ok(server(WEB1, service_address=each, **DRAIN))["previous_weight"] for each in services}
        assert (weights[WEB], sum(weights.values())) == (5, 12)
        for each, weight in weights.items():
            ok(server(WEB1, service_address=each, weight=weight, wait=False))
        assert (director.rules(), keepalived.holds()) == (rules, [])


def test_a_hold_gives_the_fallback_to_every_service_that_it_reaches(director, network, keepalived, server):
    reals = real_server(WEB1, hold="web1", check=""), real_server(WEB2, check="")
    hashed = virtual_server(f"{Network.VIP} 81", *reals).replace("lb_algo rr", "lb_algo sh\nsh-port")
    keepalived.start(track_file("web1"), virtual_server(NAME, *reals), hashed)
    assert "sh-fallback of tcp 192.0.2.1:81: on" in ok(server(WEB1, weight=0, _ansible_diff=True))["diff"]["after"]
    assert network.ask(81, 10) == ["web2"] * 10


@pytest.mark.every_keepalived
def test_a_drain_outlasts_reloads(director, network, keepalived, port):
    # The services after the first prolong the moment for which a reload ends its hold.
    real = real_server(WEB1, 7, hold="web1", check="")
    others = (virtual_server(f"192.0.2.9 {number}", real) for number in range(1, 100))
    keepalived.start(track_file("web1"), virtual_server(f"{Network.VIP} {port}", real), *others)
    held = network.hold(port)
    drain = {"service_address": f"{Network.VIP}:{port}", "server_address": f"{WEB1}:7", "wait_interval": 60, **DRAIN}
    task = director.start(module_command("lvs_server", drain))
    eventually(lambda: "Disabling service" in keepalived.log(), timeout=60)
    for _ in range(4):
        keepalived.reload()
    held.close()
    assert ok(json.loads(task.stdout.readline()))["drained"]


@pytest.mark.every_keepalived
def test_a_hold_that_the_sorry_server_would_cut_is_refused(keepalived, server):
    real = real_server(WEB1, hold="web1", hold_weight=-100, inhibit=False, check="")
    settings = "lb_kind NAT\nprotocol TCP\nsorry_server 198.51.100.99 80"
    keepalived.start(track_file("web1"), virtual_server(NAME, real, settings=settings))
    assert not failed(server(WEB1, **DRAIN), "sorry server")["changed"]
    assert keepalived.weights(WEB) == {"web1": 5}


@pytest.mark.every_keepalived
def test_a_server_that_keepalived_removed_is_not_made_again(director, network, keepalived, server):
    # A hold without inhibit_on_failure would cut connections.
    reals = real_server(WEB1, hold="web1", inhibit=False), real_server(WEB2)
    keepalived.start(track_file("web1"), virtual_server(NAME, *reals))
    rules = director.rules()
    for address in (WEB1, WEB2):
        failed(server(address, weight=0), "inhibit_on_failure\nFILE_CHECK", "allow_exposure")
        failed(server(address, state="absent"), "adds it again")
    assert director.rules() == rules
    result = ok(server(WEB2, **DRAIN, allow_exposure=True))
    assert (result["held"], result["drained"]) == (False, False)
    ok(server(WEB2, weight=5))
    keepalived.sicken("web1")
    assert not failed(server(WEB1, weight=5, wait_retries=0), "mark it down")["changed"]
    for arguments in ({}, {"weight": 0}, DRAIN, {"packet_forward_method": "nat"}):
        assert not ok(server(WEB1, **arguments, allow_exposure=True))["changed"]
    assert ok(server("198.51.100.13", wait=False, _ansible_check_mode=True))["after"]["packet_forward_method"] == "nat"
    assert (keepalived.weights(WEB), network.ask(80, 2)) == ({"web2": 5}, ["web2", "web2"])

    pool = {"service_address": WEB, "servers": [{"server_address": WEB1, "weight": 5}]}
    task = director.start(module_command("lvs_service", pool))
    keepalived.heal("web1")
    ok(json.loads(task.stdout.readline()))
    assert director.rules() == rules

    assert "adds it again" in ok(server(WEB1, state="absent", allow_exposure=True))["warnings"][0]
    assert ok(server(WEB1, weight=5))["after"]["packet_forward_method"] == "nat"

    # A service that is not keepalived's is as on any director.
    director.run(f"ipvsadm -A -t {Network.VIP}:81")
    result = ok(server(WEB1, service_address=f"{Network.VIP}:81", weight=3))
    assert (result["after"]["packet_forward_method"], result.get("warnings")) == ("dr", None)


@pytest.mark.every_keepalived
def test_a_keepalived_that_a_dump_could_crash_is_not_asked(director, keepalived, server):
    keepalived.start(track_file("late/web1"), virtual_server(NAME, real_server(WEB1, hold="late/web1")))
    director.run(f"mkdir {FOLDER}/late")
    # So many that they could not each wait for it under a lock.
    results = director.forks("lvs_server", [{"service_address": WEB, "server_address": WEB1, **DRAIN}] * 18)
    assert [failed(result, "whose folder was missing")["changed"] for result in results] == [False] * 18
    check = {"step": "check", "balancer": {"type": "ipvs"}, "servers": [{"host": "web1", "server": WEB1}]}
    (doubt,) = ok(director.module("internal_rolling_step", check | OWNER | {"min_available": 0}))["doubts"]
    assert f"{FOLDER}/late/web1" in doubt
    assert "restart keepalived" in doubt
    assert "Printing" not in keepalived.log()


@pytest.mark.every_keepalived
@pytest.mark.parametrize(
    ("before", "path"),
    [
        (f"@director $DIR={FOLDER}/late", "${DIR}/web1"),
        ("global_defs {\ntmp_config_directory /run/dumps\n}", "${_PWD}/holds/late/web1"),
    ],
)
def test_a_missing_folder_is_seen_through_includes_and_variables(director, keepalived, server, before, path):
    director.run(f"cat >/run/included.conf <<'END'\n{before}\ntrack_file web1 {{\nfile {path}\n}}\nEND")
    keepalived.start("include /run/included.conf\n", virtual_server(NAME, real_server(WEB1, hold="web1", check="")))
    assert "whose folder was missing" in ok(server(WEB1, weight=5))["warnings"][0]
    assert "Printing" not in keepalived.log()
    director.run(f"mkdir {FOLDER}/late")
    keepalived.stop()
    keepalived.start()
    assert ok(server(WEB1, weight=0))["held"]


@pytest.mark.every_keepalived
def test_groups_marks_and_ipv6_under_an_instance_with_a_private_tmp(director, keepalived, server):
    def held(address, name, port=80):
        return real_server(address, port, hold=name, check="")

    # The program itself may be unpacked under /tmp, so its folder is mounted again.
    unpacked = keepalived.binary.parents[2]
    private_tmp = f"cd {unpacked}; mount -t tmpfs private /tmp; mkdir -p {unpacked}; mount -c --bind . {unpacked}"
    direct = "lb_kind DR\nprotocol UDP"
    keepalived.start(
        "global_defs {\ninstance blue\ndata_use_instance\nprocess_names\n}\n",
        *map(track_file, ["group", "mark", "six", "quorum"]),
        "virtual_server_group all {\n192.0.2.5-6 53\n192.0.2.9 54\nfwmark 7\n}\n",
        virtual_server("group all", held(WEB1, "group"), real_server(WEB2, check=""), settings=direct),
        virtual_server("fwmark 9", held("2001:db8:1::11", "mark", 0), settings="lb_kind TUN\nip_family inet6"),
        virtual_server("2001:db8::1 80", held("2001:db8:1::11", "six", 8080)),
        virtual_server(
            NAME,
            held(WEB1, "quorum"),
            real_server(WEB2, check=""),
            settings="lb_kind NAT\nprotocol TCP\nquorum 6\nsorry_server 198.51.100.99 80",
        ),
        wrapper=f"""unshare -m sh -ec '{private_tmp}; cd /; exec "$@"' sh""",
    )
    rules = director.rules()
    for protocol, service, address, services in [
        ("udp", "192.0.2.6:53", WEB1, 4),
        ("fwmark", "7", WEB1, 4),
        ("fwmark", "9 -6", "2001:db8:1::11", 1),
        ("tcp", "[2001:db8::1]:80", "[2001:db8:1::11]:8080", 1),
    ]:
        result = ok(server(address, protocol=protocol, service_address=service, weight=0))
        assert (result["held"], sum(" -w 0" in rule for rule in director.rules())) == (True, services)
        assert any("is shared" in warning for warning in result.get("warnings", [])) == (services > 1)
        ok(server(address, protocol=protocol, service_address=service, weight=5, wait=False))
        assert director.rules() == rules
    assert not failed(server(WEB1, weight=0), "quorum of 6")["changed"]


def test_forks_share_the_dump_the_floor_and_a_track_file(director, keepalived, server):
    addresses = [f"198.51.100.{number}" for number in range(101, 109)]
    reals = [real_server(address, hold=address, check="") for address in addresses[:6]]
    reals += [real_server(address, hold="pair", check="") for address in addresses[6:]]
    keepalived.start(*map(track_file, [*addresses[:6], "pair"]), virtual_server(NAME, *reals))
    tasks = [
        {"service_address": WEB, "server_address": each, "weight": 0, "min_available": 4} for each in addresses[:6]
    ]
    results = director.forks("lvs_server", tasks)
    assert sorted(result.get("held", False) for result in results) == [False] * 2 + [True] * 4
    assert len(keepalived.holds()) == sum(" -w 0" in rule for rule in director.rules()) == 4

    one, other = addresses[6:]
    failed(server(one, weight=0, min_available=3), "refused by min_available")
    assert other in ok(server(one, weight=0))["warnings"][0]
    assert ok(server(other, weight=0))["previous_weight"] == 5
    failed(server(one, weight=5, wait=False), f"still held for {other}")
    assert one in ok(server(other, weight=5, wait=False))["warnings"][0]
    assert sum(" -w 0" in rule for rule in director.rules()) == 4


def test_only_the_keepalived_of_this_namespace_is_signalled(director, keepalived, server):
    director.run("ip netns add other; cp $(command -v sleep) /run/keepalived-impostor")
    impostor = director.run("""
        mkdir -p /run/impostor && mv /run/keepalived-impostor /run/impostor/keepalived
        /run/impostor/keepalived 600 >/dev/null 2>&1 & echo $!
    """).strip()
    try:
        keepalived.start(virtual_server(NAME, real_server(WEB1, check="")), wrapper="ip netns exec other")
        director.restore(f"-A -t {WEB}", f"-a -t {WEB} -r {WEB1} -m", f"-a -t {WEB} -r {WEB2} -m")
        assert "warnings" not in ok(server(WEB1, weight=0))
        assert "Printing" not in keepalived.log()
        director.run(f"test -e /proc/{impostor}/exe")
    finally:
        keepalived.stop()
        director.run(f"kill {impostor}; ip netns delete other")


@pytest.mark.every_keepalived
def test_track_file_holds_where_keepalived_cannot_be_found(director, keepalived, server):
    keepalived.start(track_file("web1"), virtual_server(NAME, real_server(WEB1, hold="web1"), real_server(WEB2)))
    director.run("rm /run/checkers.pid")
    hold = {"track_file": f"{FOLDER}/web1"}
    assert ok(server(WEB1, **DRAIN, **hold))["held"]
    keepalived.sicken("web1")
    failed(server(WEB1, weight=5, wait_retries=0, **hold), "has not given it a weight")
    keepalived.heal("web1")
    eventually(lambda: keepalived.weights(WEB)["web1"] == 5)

    failed(server(WEB2, weight=0, track_file=f"{FOLDER}/unread"), "did not take out", "check track_file")
    assert (keepalived.weights(WEB), keepalived.holds()) == ({"web1": 5, "web2": 5}, [])
    assert "Printing" not in keepalived.log()
