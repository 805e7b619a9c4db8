"""port_precheck on a director, and on a kernel that loads modules."""

import pytest

from support.modules import failed, ok

pytestmark = pytest.mark.xdist_group("lvs")

NOBODY = "setpriv --reuid=65534 --clear-groups"


def precheck(director, *ports, wrapper="", **arguments):
    return director.module("port_precheck", {"ports": ports, "probe": False, **arguments}, wrapper)


def statuses(result):
    return [port["status"] for port in result["ports"]]


def test_a_service_is_a_conflict_unless_a_local_server_gets_its_clients(director, network, port):
    vip, local = f"{network.VIP}:{port}", "198.51.100.1"
    service, web1 = f"-A -t {vip} -s rr", f"-a -t {vip} -r {network.addresses['web1']}:80 -m"
    tables = {
        "failed": [service],
        "web1": [service, web1],
        "own": [service, f"-a -t {vip} -r {local}:{port} -g"],
    }
    results = {}
    for answer, rules in tables.items():
        director.restore(*rules)
        results[answer] = precheck(director, vip, probe=True)
    director.run(f"""
        mkdir -p /run/own; echo own >/run/own/index.html
        busybox httpd -f -p {vip} -h /run/own >/dev/null 2>&1 &
        echo $! >/run/own/pid
    """)
    try:
        director.run(f"until ss -Htln 'sport = :{port}' | grep -q .; do kill -0 $(cat /run/own/pid); done")
        for answer, rules in tables.items():
            director.restore(*rules)
            assert network.ask(port) == [answer]
    finally:
        director.run("kill $(cat /run/own/pid)")

    assert statuses(ok(results.pop("own"))) == ["free"]
    for result in results.values():
        [conflict] = failed(result, f"{vip}/tcp is taken by the IPVS service {vip}")["conflicts"]
        assert (conflict["reason"], conflict["pid"]) == ("ipvs", None)


def test_families_protocols_wildcards_and_marks(director, network):
    director.restore(
        f"-A -u {network.VIP}:53",
        f"-A -t [{network.VIP6}]:81",
        "-A -t 192.0.2.77:82",
        "-A -t 192.0.2.78:0 -p 60",
        "-A -f 5",
    )
    taken = ["53/udp", "[::]:81", "192.0.2.77:82", "192.0.2.78:83"]
    free = [f"{network.VIP}:53", f"{network.VIP}:82", "127.0.0.1:84", f"[{network.VIP6}]:82"]

    result = failed(precheck(director, *taken, *free))
    assert statuses(result) == ["conflict"] * 4 + ["unchecked", "unchecked", "free", "unchecked"]
    failed(result, "an IPVS service goes by a firewall mark")

    result = ok(precheck(director, *taken, *free, allow_ipvs=True))
    assert statuses(result) == ["allowed"] * 6 + ["free", "allowed"]


def test_kube_proxys_addresses_are_not_the_wildcards_and_no_root_is_needed(director):
    director.restore("-A -t 10.96.0.1:443", "-A -t 192.0.2.1:30080")
    director.run("ip link add kube-ipvs0 type bridge; ip address add 10.96.0.1 dev kube-ipvs0")
    try:
        # The capability only lets the user reach the binary, wherever the repository is.
        user = f"{NOBODY} --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
        result = failed(precheck(director, 443, 30080, wrapper=user))
        assert [conflict["port"] for conflict in result["conflicts"]] == [30080]
    finally:
        director.run("ip link delete kube-ipvs0")


def test_looking_loads_no_module_and_finds_rules_once_they_are_loaded(director):
    """The rules are in a namespace, so that other tests do not get connection tracking."""
    inside = "ip netns exec rules"

    def look():
        modules = "cut -d' ' -f1 /proc/modules | grep -v '_diag$' | sort"
        before = director.run(modules)
        result = precheck(director, "192.0.2.1:80", wrapper=inside)
        assert director.run(modules) == before
        return statuses(result)

    director.run("ip netns add rules; rmmod ip_vs; ! test -e /sys/module/nf_tables || rmmod nf_tables")
    try:
        assert look() == ["free"]
        director.run(f"{inside} iptables-legacy -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 81")
        assert look() == ["conflict"]
        chain = "type nat hook prerouting priority 0; tcp dport 80 redirect to :81;"
        director.run(f"{inside} iptables-legacy -t nat -F; {inside} nft 'table ip t {{ chain p {{ {chain} }}; }}'")
        assert look() == ["conflict"]
    finally:
        director.run("modprobe ip_vs; ip netns delete rules")
