"""Ports that a rule at the prerouting hook takes. Real clients on a second host say which those are."""

import itertools
import json
import shlex
import subprocess
import sys

import pytest

from support import modules
from support.haproxy import HAProxy
from support.modules import failed, ok
from support.paths import ROOT
from support.private_host import OWN_ADDRESS as OWN

SECOND, OWN_6 = "192.0.2.3", "2001:db8::1"
PORTS, SINK = range(80, 90), 999
CLIENTS = [sys.executable, "-IS", str(ROOT / "tests/support/port_clients.py")]

DOCKER = """
:DOCKER -
-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
-A DOCKER -i docker0 -j RETURN
-A DOCKER ! -i docker0 -p tcp -m tcp --dport 80 -j DNAT --to-destination {sink}
-A DOCKER -d {own} ! -i docker0 -p udp -m udp --dport 81:83 -j DNAT --to-destination {sink}
"""
KUBE_PROXY = """
:KUBE-SERVICES -
:KUBE-NODEPORTS -
:KUBE-MARK-MASQ -
:KUBE-SVC-A -
:KUBE-SEP-A -
:KUBE-SEP-B -
-A PREROUTING -m comment --comment "kubernetes service portals -j RETURN" -j KUBE-SERVICES
-A KUBE-SERVICES -d {foreign} -p tcp -m comment --comment "default/a cluster IP" -m tcp --dport 80 -j KUBE-SVC-A
-A KUBE-SERVICES -m addrtype --dst-type LOCAL -j KUBE-NODEPORTS
-A KUBE-NODEPORTS -p tcp -m tcp --dport 85 -j KUBE-SVC-A
-A KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000
-A KUBE-SVC-A -j KUBE-MARK-MASQ
-A KUBE-SVC-A -m statistic --mode random --probability 0.5 -j KUBE-SEP-A
-A KUBE-SVC-A -j KUBE-SEP-B
-A KUBE-SEP-A -p tcp -m tcp -j DNAT --to-destination {sink}
-A KUBE-SEP-B -p tcp -m tcp -j DNAT --to-destination {sink}
"""
BY_HAND = """
:UNUSED -
:SKIP -
-A UNUSED -p tcp -j REDIRECT --to-ports 999
-A POSTROUTING -d {foreign} -j MASQUERADE
-A PREROUTING -m addrtype ! --dst-type LOCAL -p tcp -j REDIRECT --to-ports 999
-A PREROUTING -p tcp --dport 81 -j ACCEPT
-A PREROUTING -p tcp --dport 82 -g SKIP
-A PREROUTING -d {own} -p tcp --dport 83 -j DNAT --to-destination {own}
-A PREROUTING -p tcp -m conntrack --ctstate NEW -m multiport --dports 80:84,88 -j REDIRECT --to-ports 999
-A PREROUTING -d {network} -p udp ! --dport 81:88 -j DNAT --to-destination :999
"""
NFT = {
    "plain": f"""
        tcp dport 80 counter dnat ip to {OWN}:999
        ip daddr {SECOND} udp dport 81-83 redirect to :999
        ip6 daddr 2001:db8::/61 tcp dport > 87 dnat ip6 to [{OWN_6}]:999
        ip saddr 192.0.2.2 ip daddr {OWN} tcp dport 85 ct state new redirect to :999
        ip daddr != 192.0.2.0/25 tcp dport 86 redirect to :999
        iifname eth0 udp dport < 81 redirect to :999""",
    "sets": """
        tcp dport { 80, 82 } accept
        tcp dport { 80-83, 85, 88-65535 } redirect to :999
        ip daddr { 192.0.2.2-192.0.2.9, 10.0.0.0/8 } udp dport != { 81, 84 } redirect to :999
        ip6 daddr . udp dport { 2001:db8::/64 . 82-84, 2001:db9::/64 . 86 } redirect to :999
        ip daddr . tcp dport { 192.0.2.0/30 . 86-87, 10.0.0.0/8 . 84 } redirect to :999""",
    "maps": f"""
        dnat ip to tcp dport map {{ 80 : {OWN} . 999, 81 : {OWN} . 81 }}
        meta l4proto udp redirect to udp dport map {{ 82 : 999 }}
        udp dport vmap {{ 80-87 : continue, * : goto service }}""",
    "kube-proxy": f"""
        ip daddr . meta l4proto . th dport vmap {{
            10.96.0.1 . tcp . 80 : goto service, {SECOND} . udp . 81 : goto service }}
        fib daddr type local meta l4proto . th dport vmap {{ tcp . 85 : goto service }}""",
    "firewalld": """
        iifname vmap { "eth0" : goto zone, "lo" : accept }""",
}
NFT_CHAINS = """
    chain endpoint { meta l4proto { tcp, udp } redirect to :999; }
    chain service { meta mark set mark or 0x4000; numgen random mod 2 vmap { 0 : goto endpoint, 1 : goto endpoint }; }
    chain zone { meta nfproto ipv4 tcp dport 84 jump endpoint; }
"""


@pytest.fixture
def peer(host):
    made = host.peer()
    host.sh(f"ip address add {SECOND}/24 dev eth0")
    return made


def statuses(result):
    return [port["status"] for port in result["ports"]]


def nft(host, rules, flags=""):
    chain = f"chain pre {{ type nat hook prerouting priority -100; {rules}\n}}"
    host.sh(f"nft -f - <<'END'\ntable inet t {{ {flags}{NFT_CHAINS}{chain}\n}}\nEND")


def restore(host, program, rules):
    host.sh(f"XTABLES_LOCKFILE=/dev/null {program}-restore <<'END'\n*nat\n{rules.strip()}\nCOMMIT\nEND")


def lost(host, peer):
    """The places whose server does not get its client."""
    addresses, protocols = [OWN, SECOND, OWN_6], ["tcp", "udp"]
    places = list(itertools.product(addresses, PORTS, protocols))
    servers = json.dumps([*places, *itertools.product(addresses, [SINK], protocols)])
    with subprocess.Popen(
        [*host.wrapper, *CLIENTS, "serve", servers], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as serving:
        assert serving.stdout.readline()
        answers = peer.sh(shlex.join([*CLIENTS, "call", json.dumps(places)])).split()
    return {place for index, (place, answer) in enumerate(zip(places, answers, strict=True)) if answer != str(index)}


def reported(host, *addresses):
    places = itertools.product(addresses, ["tcp", "udp"])
    result = host.precheck(ports=[{"host": at, "port": "80-89", "protocol": protocol} for at, protocol in places])
    assert "unchecked" not in statuses(result)
    assert {conflict["reason"] for conflict in result["conflicts"]} <= {"nat"}
    return {(conflict["host"], conflict["port"], conflict["protocol"]) for conflict in result["conflicts"]}


def agrees_with_clients(host, peer, still_served=()):
    """A wildcard loses the clients of each address, but for those sent on to the same port of another."""
    specific, four, both = reported(host, OWN, SECOND, OWN_6), reported(host, "0.0.0.0"), reported(host, "::")
    assert reported(host, "127.0.0.1", "::1") == set()
    truth = lost(host, peer)
    assert truth
    assert specific == truth
    truth -= set(still_served)
    assert four == {("0.0.0.0", port, protocol) for at, port, protocol in truth if at != OWN_6}
    assert both == {("::", port, protocol) for _, port, protocol in truth}


@pytest.mark.parametrize("program", ["iptables-nft", "ip6tables-nft", "iptables-legacy", "ip6tables-legacy"])
@pytest.mark.parametrize("rules", [DOCKER, KUBE_PROXY, BY_HAND], ids=["docker", "kube-proxy", "by-hand"])
def test_iptables(host, peer, program, rules):
    four = {"own": OWN, "sink": f"{OWN}:{SINK}", "foreign": "10.96.0.1", "network": "192.0.2.2/31"}
    six = {"own": OWN_6, "sink": f"[{OWN_6}]:{SINK}", "foreign": "fd00::1", "network": "2001:db8::/61"}
    restore(host, program, rules.format(**six if "6" in program else four))
    agrees_with_clients(host, peer)


@pytest.mark.parametrize("name", NFT)
def test_nftables(host, peer, name):
    nft(host, NFT[name])
    agrees_with_clients(host, peer, still_served=[(SECOND, 81, "tcp")] if name == "maps" else [])


@pytest.mark.parametrize("program", ["nft", "iptables-nft", "iptables-legacy"])
def test_a_redirect_to_the_same_port_takes_all_but_the_first_address(host, peer, program):
    if program == "nft":
        nft(host, "tcp dport 80 redirect to :80")
    else:
        restore(host, program, "-A PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 80")
    assert reported(host, OWN, SECOND, OWN_6) == lost(host, peer) == {(SECOND, 80, "tcp")}
    assert reported(host, "0.0.0.0") == set()


@pytest.mark.usefixtures("peer")
@pytest.mark.parametrize("program", ["nft", "iptables-nft", "iptables-legacy"])
def test_tproxy_takes_a_port_too(host, program):
    if program == "nft":
        chain = "type filter hook prerouting priority -150; tcp dport 80 tproxy ip to :999; udp dport 81 counter;"
        host.sh(f"nft 'table inet t {{ chain p {{ {chain} }}; }}'")
    else:
        rule = "-A PREROUTING -p tcp --dport 80 -j TPROXY --on-port 999"
        host.sh(f"XTABLES_LOCKFILE=/dev/null {program} -t mangle {rule}")
    assert reported(host, OWN, SECOND, OWN_6) == {(OWN, 80, "tcp"), (SECOND, 80, "tcp")}


def test_a_dormant_table_takes_nothing(host, peer):
    nft(host, NFT["plain"], flags="flags dormant;")
    assert reported(host, OWN, SECOND, OWN_6) == lost(host, peer) == set()


@pytest.mark.usefixtures("peer")
def test_the_manuals_message_and_allow_nat(host):
    restore(host, "iptables-nft", DOCKER.format(own=OWN, sink="172.17.0.2:8080"))
    host.sh("ip address add 192.0.2.10/24 dev eth0")
    task = {"host": "192.0.2.10", "ports": [{"name": "horizon", "port": 80}, 81]}

    assert failed(host.precheck(**task))["conflicts"][0]["msg"] in (ROOT / "docs/precheck.md").read_text()
    assert [port["status"] for port in ok(host.precheck(**task, allow_nat=True))["ports"]] == ["allowed", "free"]
    failed(host.precheck(**task, allow_ipvs=True))


@pytest.mark.usefixtures("peer")
def test_a_rule_is_its_owners_when_an_allowed_process_or_only_a_proxys_name_has_the_port(host):
    nft(host, "tcp dport 80-82 dnat ip to 172.17.0.2")
    host.hold("docker-proxy", {"host": "0.0.0.0", "port": 80})
    with HAProxy(f"listen inside\n bind {OWN}:8081\nlisten shadowed\n bind {OWN}:82\n", wrapper=host.wrapper) as lb:
        ports = [80, {"name": "inside", "port": 81}, {"name": "shadowed", "port": 82}]
        result = host.precheck(host=OWN, ports=ports, haproxy_socket=str(lb.socket), allowed_processes=["docker-proxy"])
    assert [port["status"] for port in failed(result)["ports"]] == ["allowed", "haproxy", "conflict"]


@pytest.mark.usefixtures("peer")
@pytest.mark.parametrize("program", ["iptables-nft", "iptables-legacy"])
def test_a_condition_that_cannot_be_read_leaves_its_port_unchecked(host, program):
    restore(host, program, "-A PREROUTING -p tcp --dport 80 -m mark --mark 1 -j REDIRECT --to-ports 999")
    result = host.precheck(host=OWN, ports=[80, 81])
    failed(result, "cannot read a condition of a NAT rule in chain PREROUTING", "set allow_unchecked: true")
    assert statuses(result) == ["unchecked", "free"]


@pytest.mark.usefixtures("peer")
def test_without_root_no_port_that_clients_can_reach_is_free(host, unprivileged):
    nft(host, "tcp dport 80 redirect to :999")
    task = {"host": OWN, "ports": [80, 81, "127.0.0.1:80"]}

    result = failed(host.precheck(unprivileged, **task))

    assert f"```text\n{result['msg']}\n```" in (ROOT / "docs/precheck.md").read_text()
    assert statuses(result) == ["unchecked", "unchecked", "free"]
    assert statuses(ok(host.precheck(unprivileged, **task, allow_unchecked=True))) == statuses(result)
    assert statuses(ok(host.precheck(unprivileged, **task, allow_nat=True))) == ["allowed", "allowed", "free"]
    failed(host.precheck(**task, allow_unchecked=True), "is taken by a NAT rule")


@pytest.mark.usefixtures("peer")
def test_a_legacy_table_that_cannot_be_listed_leaves_ports_unchecked(host):
    restore(host, "iptables-legacy", "-A PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 999")
    host.sh("mount --bind /bin/false $(command -v xtables-legacy-multi)")
    assert statuses(failed(host.precheck(host=OWN, ports=[80]), "iptables-save failed")) == ["unchecked"]


@pytest.mark.usefixtures("peer")
def test_rules_are_read_where_no_list_says_that_nftables_is_built_in(host):
    """As in a container, on a kernel that has modules but not these."""
    nft(host, "tcp dport 80 redirect to :999")
    script = """
        mount -t tmpfs none /proc; : >/proc/modules
        [ ! -d /lib/modules ] || mount -t tmpfs none /lib/modules
        exec "$@"
    """
    container = ["unshare", "--mount", "sh", "-ec", script, "sh"]
    failed(host.precheck(container, host=OWN, ports=[80]), "is taken by a NAT rule")


@pytest.mark.usefixtures("peer")
def test_a_bind_that_a_rule_shadows_does_not_stop_a_reload(host):
    nft(host, "tcp dport 80 redirect to :999")
    with HAProxy(f"listen old\n bind {OWN}:81\n", wrapper=host.wrapper) as lb:
        lb.configure(f"listen old\n bind {OWN}:81\nlisten new\n bind {OWN}:80\n")
        ok(modules.Running("haproxy_reload", {"socket": lb.socket}, host.wrapper).result())
        assert lb.status("new/FRONTEND") == "OPEN"


@pytest.mark.usefixtures("peer")
def test_looking_makes_no_table(host):
    ok(host.precheck(host="::", ports=[80]))
    assert host.sh("nft list ruleset; cat /proc/net/ip_tables_names /proc/net/ip6_tables_names") == ""
