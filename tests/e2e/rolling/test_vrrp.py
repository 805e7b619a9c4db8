"""Rolling the balancers themselves: real keepalived and HAProxy, in network namespaces."""

import threading
import time

import pytest

from support.processes import kill_tree, owned
from support.rollouts import REPORT, SEQUENTIAL, nowhere, own_play, paused_at, report, role, states, words
from support.routers import VIP, VIP6, Site
from support.system import eventually


def preempting(site):
    for router in site.routers.values():
        router.configure(router.instance(settings=""))


def is_as_new(site):
    return not site.held() and not any(each.has_record() or each.firewall() for each in site.routers.values())


@pytest.mark.every_haproxy
def test_the_backup_goes_first_and_one_handover_loses_no_request(site, ansible, rolling):
    site.start().write_inventory(ansible, {"lb1": {"patching_order": 1}})
    seen = []

    def deploy(name):
        site.routers[name].reboot()
        seen.append((name, site.owners(), set(site.routers[name].states()) == {"FAULT"}))

    site.deploys.deploy = deploy
    with site.load() as load:
        output = rolling(**REPORT)
    assert seen == [("lb2", ["lb1"], True), ("lb1", ["lb2"], True)]
    assert (load["failures"], load["sent"] > 100) == ([], True)
    assert (site.owners(), site.lb1.takeovers(), site.lb2.takeovers(), is_as_new(site)) == (["lb2"], 0, 1, True)
    assert [host["lost_connections"] for host in report(ansible)["hosts"].values()] == [0, 0]
    assert "preempts" not in output


@pytest.mark.every_keepalived
def test_a_second_handover_is_announced_and_loses_no_request_either(site, ansible, rolling):
    preempting(site)
    site.start().write_inventory(ansible)
    with site.load() as load:
        output = rolling()
    assert f"www preempts, so lb1 takes {VIP} back when it returns" in words(output)
    assert (load["failures"], site.owners(), site.deploys.hosts, is_as_new(site)) == ([], ["lb1"], ["lb2", "lb1"], True)


def test_without_hold_connections_the_losses_are_counted(site, ansible, rolling):
    site.start().write_inventory(ansible, hold_connections=False)
    for _ in range(3):
        site.traffic("hold", VIP)
    assert f"moving {VIP} loses 3 open connections" in words(rolling(**REPORT))
    assert {name: host["lost_connections"] for name, host in report(ansible)["hosts"].items()} == {"lb2": 0, "lb1": 3}


def test_what_would_lose_connections_is_refused_before_any_change(site, ansible, rolling):
    site.lb1.configure(site.lb1.instance(settings="preempt_delay 1"))
    site.start().write_inventory(ansible)
    assert "Put nopreempt in place of its preempt_delay" in words(rolling(succeeds=False))
    site.lb1.host.sh('mount --bind /dev/null "$(command -v nft)"')
    assert "Install nftables" in words(rolling(succeeds=False, rolling_allow_exposure=True))
    assert (site.deploys.hosts, site.lb2.states(), site.owners()) == ([], ["BACKUP"], ["lb1"])


def test_a_backup_without_haproxy_ends_as_it_began(site, ansible, rolling):
    site.start().write_inventory(ansible)
    site.lb2.haproxy.kill()
    site.deploys.deploy = lambda _: None
    assert "on which nothing serves, as before" in words(rolling("--limit", "lb2", put_back_timeout=1))
    assert (site.deploys.hosts, site.lb2.states()[-1], is_as_new(site)) == (["lb2"], "BACKUP", True)


def track_haproxy(router):
    """Gives the file in which a 1 says, as a check would, that HAProxy is down."""
    check = router.folder / "check"
    check.write_text("0")
    tracking = "track_file {\n maintenance weight 0\n check weight 0\n}"
    router.configure(f"track_file check {{\n file {check}\n}}\n", router.instance(tracking=tracking))
    return check


@pytest.mark.parametrize("was_down", [True, False])
def test_a_backup_in_fault_is_released_only_if_it_began_so(site, ansible, rolling, was_down):
    lb, check = site.lb2, track_haproxy(site.lb2)
    site.start().write_inventory(ansible, {"lb2": {"sluice_balancers": lb.entry(track_file=str(lb.hold))}})

    def stop_haproxy(_=None):
        lb.haproxy.kill()
        check.write_text("1")
        eventually(lambda: lb.states()[-1] == "FAULT")

    site.deploys.deploy = stop_haproxy
    stop_haproxy() if was_down else rolling("--limit", "lb2", put_back_timeout=1, succeeds=False)
    site.deploys.deploy = lambda _: None
    rolling("--limit", "lb2", put_back_timeout=1, succeeds=was_down)
    assert (is_as_new(site), site.held(), site.owners()) == (was_down, [] if was_down else ["lb2"], ["lb1"])


def deafen(router):
    router.host.sh("nft 'table inet test { chain in { type filter hook input priority 0; ip protocol 112 drop; }; }'")


UNFIT = {
    "in fault": (lambda lb: lb.hold.write_text("1"), "lb2: www is in FAULT"),
    "keepalived stopped": (lambda lb: lb.stop(), "lb2: keepalived runs no VRRP instance"),
    "no server": (lambda lb: lb.haproxy.cli("disable server www/web"), "nothing serves in its backend www"),
    "deaf": (lambda lb: (deafen(lb), eventually(lb.takeovers)), "do not receive each other's adverts"),
}


@pytest.mark.parametrize("fault", UNFIT)
def test_the_master_stays_unless_its_peer_is_fit(site, ansible, rolling, fault):
    site.start().write_inventory(ansible)
    harm, cause = UNFIT[fault]
    harm(site.lb2)
    output, (done, out, untouched, _) = rolling.stops("--limit", "lb1")
    assert f"no peer is fit to have {VIP}" in output
    assert cause in output
    assert (done, out, untouched, site.deploys.hosts) == ("none", "none", "lb1", [])
    assert (VIP in site.lb1.addresses(), "FAULT" in site.lb1.states()) == (True, False)
    assert not site.lb1.has_record()


def test_the_backup_stays_while_the_master_cannot_be_asked(site, ansible, rolling):
    site.start().write_inventory(ansible, {"lb1": nowhere()})
    assert "lb1: the balancer is unreachable" in rolling.stops("--limit", "lb2")[0]
    assert is_as_new(site)


def test_of_three_the_one_that_would_take_over_must_be_fit(ansible, rolling):
    with Site(3) as site:
        site.start().write_inventory(ansible)
        site.lb2.haproxy.kill()
        assert "no peer is fit" in rolling.stops("--limit", "lb1")[0]
        # The one that is broken goes first, and its deploy mends it.
        rolling()
        assert (site.deploys.hosts, site.owners()) == (["lb2", "lb3", "lb1"], ["lb2"])


def test_without_a_track_file_nothing_changes_and_the_printed_lines_cure_it(site, ansible, rolling):
    site.lb1.configure(site.lb1.instance(tracking=""))
    site.start().write_inventory(ansible)
    output = rolling(succeeds=False)
    assert ("Nothing was changed" in output, site.deploys.hosts) == (True, [])
    message = site.lb1.step("check")["msg"]
    declared, tracking = message.split("keepalived:\n")[1].split("\nIf")[0].split("and in each vrrp_instance:\n")
    text = declared.replace("/etc/keepalived", str(site.lb1.folder)) + site.lb1.instance(tracking=tracking)
    (site.lb1.folder / "keepalived.conf").write_text(text)
    site.lb1.reboot()
    assert not site.lb1.step("check").get("failed")


@pytest.mark.every_keepalived
def test_a_balancer_that_comes_back_broken_stays_out_and_a_rerun_mends_it(site, ansible, rolling):
    preempting(site)
    site.start().write_inventory(ansible)
    reboot = site.deploys.deploy
    site.deploys.deploy = lambda name: (site.lb1.haproxy.kill(), site.lb1.stop()) if name == "lb1" else None
    output, (done, out, _, _) = rolling.stops(put_back_timeout=1, **REPORT)
    assert "lb1 failed: it is not fit to have its addresses" in output
    assert (done, out, states(ansible), site.held(), site.owners()) == ("lb2", "lb1", "out done", ["lb1"], ["lb2"])
    site.deploys.deploy = reboot
    rolling()
    assert (site.deploys.hosts[2:], site.owners(), is_as_new(site)) == (["lb1", "lb2"], ["lb1"], True)


def test_a_deploy_that_ends_the_hold_is_an_exposure(site, ansible, rolling):
    site.start().write_inventory(ansible)

    def deploy(name):
        site.routers[name].configure(site.routers[name].instance(tracking=""))
        site.routers[name].reboot()

    site.deploys.deploy = deploy
    assert "lb2 was exposed" in rolling.stops()[0]
    assert (site.deploys.hosts, site.held()) == (["lb2"], [])


def renumber(site):
    site.lb2.configure(site.lb2.instance(router_id=52))
    site.lb2.reboot()


def hide_the_master(site):
    deafen(site.lb2)
    site.lb1.shell.write_text("#!/bin/sh\nexit 1\n")


@pytest.mark.parametrize(
    ("deploy", "message"),
    [(renumber, "lb2 and lb1 are both the master of www"), (hide_the_master, "master of www, and so may be lb1")],
)
def test_a_deploy_that_leaves_two_masters_stops_the_run(site, ansible, rolling, deploy, message):
    site.start().write_inventory(ansible)
    site.deploys.deploy = lambda _: deploy(site)
    assert message in rolling.stops()[0]
    assert site.deploys.hosts == ["lb2"]


@pytest.mark.parametrize("weight", [0, -2])
def test_a_master_whose_check_passes_late_takes_its_address_back_within_the_run(site, ansible, rolling, weight):
    """keepalived cannot run a vrrp_script in a user namespace, so a second track file is the check."""
    for lb in site.routers.values():
        tracking = f"track_file {{\n maintenance weight 0\n check weight {weight}\n}}"
        instance = lb.instance(priority=102 - lb.number, settings="", tracking=tracking)
        lb.configure(f"track_file check {{\n file {lb.folder}/failing\n}}\n", instance)
    site.start().write_inventory(ansible, track_file=str(site.lb1.hold))
    failing, was_held = site.lb1.folder / "failing", []
    passing = threading.Timer(5, lambda: (was_held.append(site.lb1.hold.exists()), failing.unlink()))
    site.deploys.deploy = lambda _: (failing.write_text("1"), passing.start())
    rolling("--limit", "lb1")
    assert (was_held, site.owners()) == ([True], ["lb1"])


def test_a_pause_goes_on_with_the_master(site, ansible, rolling):
    site.start().write_inventory(ansible, dict.fromkeys(site.routers, SEQUENTIAL))
    assert "-e rolling_from=lb1" in rolling(rolling_stop_after=1)
    rolling("--check")
    assert (site.owners(), site.lb2.takeovers()) == (["lb1"], 0)
    rolling(rolling_stop_after=1, rolling_from="lb1")
    assert site.deploys.hosts == ["lb2", "lb1"]


def test_two_addresses_with_different_masters_over_unicast_and_ipv6(site, ansible, rolling):
    for own, other in ((site.lb1, site.lb2), (site.lb2, site.lb1)):
        unicast = f"unicast_src_ip {own.address}\n unicast_peer {{\n {other.address}\n }}"
        second = {"name": "six", "router_id": 52, "address": f"{VIP6}/64", "priority": 50 * own.number}
        own.configure(own.instance(settings=unicast), own.instance(settings="", **second))
    site.start().write_inventory(ansible)
    eventually(lambda: site.owners(VIP6) == ["lb2"])
    with site.load(VIP, VIP6) as load:
        rolling()
    assert (load["failures"], site.owners(), site.owners(VIP6)) == ([], ["lb1"], ["lb2"])


def test_the_roles_take_one_at_a_time(site, ansible):
    site.start().write_inventory(ansible)
    tasks = (role("take_out"), site.deploys.task, role("put_back"))
    assert "one at a time" in ansible.playbook(own_play(*tasks), succeeds=False).stdout
    ansible.playbook(own_play(*tasks, serial=1))
    assert (site.deploys.hosts, site.owners(), is_as_new(site)) == (["lb1", "lb2"], ["lb1"], True)


def test_killed_at_each_stage_the_address_answers_and_the_same_command_reaches_the_end(site, ansible, rolling):
    preempting(site)
    site.start().write_inventory(ansible, hold_timeout=60)

    def start():
        return rolling.start("--limit", "lb1")

    def kill_when(condition):
        with owned(start()) as playbook:
            eventually(condition, "the stage", timeout=120)
            kill_tree(playbook.pid)
        began = time.monotonic()
        assert site.traffic("ask", VIP) == "web"
        assert time.monotonic() - began < 20

    site.traffic("hold", VIP)
    kill_when(lambda: VIP in site.lb1.firewall())
    assert (site.owners(), site.traffic("release")) == (["lb1"], ["web"])
    kill_when(site.lb1.hold.exists)
    assert site.owners() == ["lb2"]
    with paused_at(site, "lb1", start) as playbook:
        kill_tree(playbook.pid)
    kill_when(lambda: VIP in site.lb2.firewall())
    kill_when(lambda: not site.lb1.hold.exists())
    eventually(lambda: site.owners() == ["lb1"])
    rolling()
    assert (site.owners(), is_as_new(site)) == (["lb1"], True)
