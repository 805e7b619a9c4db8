"""keepalived_info, and internal_rolling_step on one machine of a VRRP pair."""

import pytest

from support import modules
from support.modules import failed, ok
from support.routers import PROXIES, TRACKING, VIP
from support.system import eventually

HOLDING = {"hold_timeout": 1}


@pytest.mark.every_keepalived
def test_info_tells_master_backup_and_hold(site):
    site.start()
    master, backup = (ok(router.run("keepalived_info")) for router in (site.lb1, site.lb2))
    shared = {"name": "www", "router_id": 51, "interface": "eth0", "sync_group": None, "addresses": [VIP]}
    shared |= {"preempts": False, "preempt_delay": 0, "advert_interval": 0.5, "held": False}
    assert (master["changed"], master["servers"]) == (False, [])
    assert master["instances"] == [
        shared
        | {"state": "master", "priority": 150, "effective_priority": 150, "source_address": "192.0.2.1"}
        | {"master_address": None, "master_priority": None, "hears_adverts": False}
        | {"track_files": [str(site.lb1.hold)]}
    ]
    assert backup["instances"] == [
        shared
        | {"state": "backup", "priority": 100, "effective_priority": 100, "source_address": "192.0.2.2"}
        | {"master_address": "192.0.2.1", "master_priority": 150, "hears_adverts": True}
        | {"track_files": [str(site.lb2.hold)]}
    ]
    site.lb2.hold.write_text("1\n")
    eventually(lambda: "FAULT" in site.lb2.states())
    (held,) = ok(site.lb2.run("keepalived_info", listen=False))["instances"]
    assert (held["state"], held["held"]) == ("fault", True)
    site.lb2.stop()
    failed(site.lb2.run("keepalived_info"), "not running")
    failed(modules.run("keepalived_info", {}, ["unshare", "--user"]), "only root")


@pytest.mark.every_keepalived
def test_a_slow_master_a_dead_interface_and_a_moved_dump_are_read(site):
    lb = site.lb2
    site.lb1.configure(site.lb1.instance(interval=1))
    lb.host.sh("ip link add spare up type veth peer name far; ip link set far up")
    # Before 2.3 there is no such keyword.
    moves = "v2.2" not in lb.host.sh(f"{site.keepalived} --version 2>&1")
    settings = f"global_defs {{\n state_dump_file {lb.folder}/state.txt\n}}\n" * moves
    lb.configure(settings, lb.instance(interval=0.05, settings="nopreempt\ntrack_interface {\nspare\n}"))
    site.start()
    eventually(lambda: site.owners() == ["lb1"] and ok(lb.run("keepalived_info"))["instances"][0]["master_address"])
    assert all(ok(lb.run("keepalived_info"))["instances"][0]["hears_adverts"] for _ in range(2))
    assert (lb.folder / "state.txt").exists() == moves
    lb.host.sh("ip link set spare down")
    eventually(lambda: lb.states()[-1] == "FAULT")
    assert "is failing" in ok(lb.step("inspect", faulted=[], timeout=0))["vrrp"]["unfit"]


def group(file):
    return f"vrrp_sync_group all {{\n group {{\n www\n api\n }}\n {TRACKING.replace('maintenance', file)}\n}}\n"


LAYOUTS = {
    "vmac": lambda lb: [lb.instance(settings="nopreempt\nuse_vmac")],
    "version 2 with ah": lambda lb: [
        lb.instance(version=2, interval=1, settings="nopreempt\nauthentication {\nauth_type AH\nauth_pass word\n}")
    ],
    "sync group": lambda lb: [
        group("maintenance"),
        lb.instance(tracking=""),
        lb.instance(name="api", router_id=52, address="192.0.2.101/24", tracking=""),
    ],
}


@pytest.mark.every_keepalived
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_address_is_handed_over_in_each_layout(site, layout):
    for router in site.routers.values():
        router.configure(*LAYOUTS[layout](router))
    site.start()
    assert all(each["hears_adverts"] for each in ok(site.lb2.step("inspect", timeout=20))["vrrp"]["instances"])
    ok(site.lb1.step("drain", HOLDING))
    assert (site.owners(), site.traffic("ask", VIP)) == (["lb2"], "web")
    ok(site.lb1.step("restore"))
    assert (site.owners(), site.held()) == (["lb2"], [])


@pytest.mark.every_keepalived
def test_a_keepalived_that_would_crash_is_not_asked(site):
    missing = f"track_file gone {{\n file {site.lb1.folder}/missing/file\n}}\n"
    site.lb1.configure(missing, group("gone"), *LAYOUTS["sync group"](site.lb1)[1:])
    site.lb1.start()
    failed(site.lb1.run("keepalived_info"), "missing/file", "could crash")
    assert "died" not in site.lb1.log.read_text()


@pytest.mark.every_keepalived
def test_the_hold_ends_again_if_nobody_takes_over(site):
    site.start().lb2.stop()
    failed(site.lb1.step("drain"), "no other machine has advertised that it is the master of www")
    assert site.held() == []
    eventually(lambda: site.owners() == ["lb1"])


def test_connections_that_outlast_the_delay_keep_the_address_unless_they_may_be_lost(site):
    site.start().traffic("hold", VIP)
    result = failed(site.lb1.step("drain", HOLDING), f"{VIP}:80 has 1 connection", "hold_timeout")
    assert (result["cause"], site.owners(), site.held(), site.lb1.firewall()) == ("not_drained", ["lb1"], [], "")
    assert ok(site.lb1.step("drain", HOLDING, shutdown_sessions=True))["lost_connections"] == 1
    assert site.owners() == ["lb2"]


def test_a_broken_configuration_is_not_loaded_to_end_connections(site):
    site.start().traffic("hold", VIP)
    site.lb1.haproxy.configure("nonsense")
    worker = site.lb1.haproxy.pid
    assert "could not be reloaded" in " ".join(failed(site.lb1.step("drain", HOLDING))["warnings"])
    assert (site.lb1.haproxy.pid, site.traffic("release")) == (worker, ["web"])


@pytest.mark.every_keepalived
def test_a_hold_that_would_not_last_or_is_not_ours_to_choose_is_named(site):
    lb = site.lb1
    lb.configure(lb.instance(), init="init_file 0 overwrite")
    lb.start()
    failed(lb.step("check"), "Remove `overwrite`")
    other = "track_file other {\n file /run/other\n}\n"
    lb.configure(other, lb.instance(tracking="track_file {\n maintenance weight 0\n other weight 0\n }"))
    lb.reboot()
    failed(lb.step("check"), "could each hold it out", "track_file")
    assert "through a reboot" in ok(lb.step("check", server={"track_file": "/run/other"}))["warnings"][0]
    failed(lb.step("check", server={"server": VIP}), "is a virtual address")


def test_an_operators_hold_stays(site):
    site.start().lb2.hold.write_text("7 disk\n")
    eventually(lambda: "FAULT" in site.lb2.states())
    ok(site.lb2.step("drain"))
    assert "stays disabled" in " ".join(ok(site.lb2.step("restore"))["warnings"])
    assert (site.lb2.hold.read_text(), site.lb2.has_record()) == ("7 disk\n", False)


def test_another_service_is_judged_by_its_probe(site):
    lb = site.start().lb2

    def unfit(**server):
        return ok(lb.step("inspect", {"socket": None}, server, timeout=0))["vrrp"]["unfit"]

    assert "neither HAProxy nor IPVS" in unfit()
    assert "cannot connect" in unfit(probe_port=81)
    assert (unfit(probe_port=80, probe_path="/health"), unfit(probe=False)) == (None, None)


def test_a_machine_is_unfit_unless_all_serves_there_that_serves_on_its_peer(site):
    lb, pools = site.start().lb2, ok(site.lb1.step("inspect", timeout=20))["vrrp"]["pools"]

    def unfit(timeout=0):
        result = lb.step("inspect", pools=pools, timeout=timeout)
        return result["msg"] if result.get("failed") else result["vrrp"]["unfit"]

    assert unfit(timeout=20) is None
    lb.haproxy.cli("disable frontend www")
    assert "nothing serves in its frontend www" in unfit()
    lb.haproxy.configure(PROXIES.replace(":80 ", ":81 "))
    lb.haproxy.restart()
    assert "its port 80" in unfit()
    lb.haproxy.kill()
    assert "admin.sock" in unfit()
