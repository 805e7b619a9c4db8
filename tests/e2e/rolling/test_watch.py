"""Watching a batch's real traffic, and raising its weight in steps."""

import itertools
import threading
import time

import pytest

from support.fleet import CHECK, Fleet
from support.load import Load, paced
from support.processes import owned
from support.rollouts import PAIRS, REPORT, SEQUENTIAL, failures, let_in, own_play, report, role, states, words
from support.system import eventually
from support.web import every

THREE = ["web1", "web2", "web3"]
# No test waits for such a window: a bad host comes out before its end.
LONG = 120


def traffic(fleet, *balancers, clients=3):
    return Load([fleet.fronts[lb, "www"] for lb in balancers or fleet.lbs], ["/"] * clients)


def spoil(fleet, name, fault):
    """That host's deploy gives it the fault."""
    fleet.deploys.deploy = lambda host: setattr(fleet.webs[host], "fault", fault) if host == name else None


def weights(fleet, name):
    return {int(lb.stats()[f"{pool}/{name}"]["weight"]) for lb in fleet.lbs.values() for pool in ("www", "api")}


def is_watched(fleet, name):
    holds = [entry["hold"] for lb in fleet.lbs for entry in fleet.entries(lb) if entry["server"] == name]
    return bool(holds) and all(hold["phase"] == "watched" for hold in holds)


def when_watched(fleet, name, act):
    def await_and_act():
        eventually(lambda: is_watched(fleet, name), "the watch", timeout=200)
        act()

    threading.Thread(target=await_and_act, daemon=True).start()


def test_a_build_that_fails_requests_behind_a_green_check_is_rolled_back(ansible, rolling):
    with Fleet(THREE) as fleet, traffic(fleet):
        fleet.write_inventory(ansible, **SEQUENTIAL)
        spoil(fleet, "web1", every(2))
        seen = []

        def roll_back(host):
            seen.append((fleet.admin(host), len(fleet.webs[host].in_flight)))
            fleet.webs[host].fault = lambda: None

        ansible.write("back.yml", [fleet.deploys.step("Back", roll_back)])
        output, last = rolling.stops(rolling_watch=LONG, rolling_rollback="back.yml", **REPORT)
        assert (fleet.deploys.log, seen) == (["Deploy web1", "Back web1"], [({"maint"}, 0)])
        assert (states(ansible), failures(output)) == ("rolled_back untouched untouched", ["web1"])
        assert last == ("none", "none", "web2, web3", "web1")
        web1 = report(ansible)["hosts"]["web1"]
        assert ("of its requests in www failed" in web1["cause"], web1["seconds"]["watched"] < LONG) == (True, True)
        assert (fleet.out(), fleet.entries("lb1"), fleet.entries("lb2")) == ([], [], [])


@pytest.mark.every_haproxy
def test_each_haproxys_counters_show_errors_and_requests_without_an_answer(ansible, rolling, haproxy):
    with Fleet(THREE, balancers=["lb"], binary=haproxy) as fleet, traffic(fleet, clients=6):
        fleet.write_inventory(ansible, **PAIRS)
        faults = {"web1": every(2, "close"), "web2": every(2)}
        fleet.deploys.deploy = lambda host: setattr(fleet.webs[host], "fault", faults[host])
        rolling.stops("--limit", "web1,web2", rolling_watch=LONG, **REPORT)
        assert (states(ansible), fleet.out()) == ("out out", ["web1", "web2"])
    for host in report(ansible)["hosts"].values():
        assert ("of its requests in www failed" in host["cause"], host["seconds"]["watched"] < LONG) == (True, True)


def test_without_a_rollback_it_stays_out_and_its_mate_is_watched_to_the_end(ansible, rolling, fleet):
    fleet.write_inventory(ansible, **PAIRS)
    spoil(fleet, "web2", every(2))
    # The first balancer is a standby.
    with traffic(fleet, "lb2", clients=4):
        rolling.stops(rolling_watch=6, **REPORT)
    assert (states(ansible), fleet.out(), fleet.admin("web2")) == ("done out untouched untouched", ["web2"], {"maint"})
    seconds = {name: host["seconds"]["watched"] for name, host in report(ansible)["hosts"].items()}
    assert seconds["web1"] >= 6
    assert {(entry["server"], entry["hold"]["held"]) for entry in fleet.entries("lb1")} == {("web2", False)}


def test_errors_that_the_whole_pool_has_are_no_alarm(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    for web in pair.webs.values():
        web.fault = every(4)
    with traffic(pair, clients=4):
        output = rolling("--limit", "web1", rolling_watch=2, rolling_max_error_rate="10%", **REPORT)
    assert (states(ansible), pair.out(), pair.entries("lb")) == ("done", [], [])
    assert "watched for 2 s" in output


def test_a_host_whose_requests_hang_fails_at_the_end_of_the_window(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    spoil(pair, "web1", every(1, "hang"))
    with paced([pair.fronts["lb", "www"]], per_second=20):
        rolling.stops(rolling_watch=2, take_out_timeout=1, **REPORT)
        pair.webs["web1"].release()
    assert (states(ansible), "of its requests in www failed" in report(ansible)["message"]) == ("out untouched", True)


@pytest.mark.parametrize("health", ["all", "any"])
def test_a_host_whose_health_flaps_fails(ansible, rolling, pair, health):
    pair.write_inventory(ansible, sluice_balancers=[pair.entry("lb") | {"health": health}], **SEQUENTIAL)

    def flap():
        pair.webs["web1"].healthy = False
        eventually(lambda: not any(status.startswith("UP") for status in pair.statuses("web1")), "it to go down")
        if health == "all":
            pair.webs["web1"].healthy = True

    when_watched(pair, "web1", flap)
    output, last = rolling.stops(rolling_watch=LONG)
    assert ("while it was watched" in output, last[1], pair.admin("web1")) == (True, "web1", {"maint"})


def test_the_watch_survives_reloads(ansible, rolling, fleet):
    fleet.write_inventory(ansible, **SEQUENTIAL)

    def reload_and_spoil():
        for lb in [*fleet.lbs.values()] * 2:
            lb.reload()
        fleet.webs["web1"].fault = every(2)

    when_watched(fleet, "web1", reload_and_spoil)
    with traffic(fleet):
        output, last = rolling.stops(rolling_watch=LONG)
    assert ("of its requests in www failed" in output, last[1], fleet.out()) == (True, "web1", ["web1"])


def test_on_a_tcp_backend_refused_connections_count(ansible, rolling):
    with Fleet(THREE, balancers=["lb"], check="") as fleet:
        fleet.reconfigure("lb", "option httpchk GET /health", "mode tcp\n    retries 1\n    option redispatch")
        fleet.write_inventory(ansible, **SEQUENTIAL)
        when_watched(fleet, "web1", fleet.webs["web1"].stop)
        with traffic(fleet):
            output, last = rolling.stops(rolling_watch=LONG)
        assert ("of its requests in www failed" in output, last[1], fleet.out()) == (True, "web1", ["web1"])


@pytest.mark.parametrize("fault", ["reset", "close"], ids=["resets in TCP mode", "early hints, and no answer"])
def test_a_reply_that_only_begins_is_a_failure(ansible, rolling, pair, fault):
    if fault == "reset":
        pair.reconfigure("lb", "option httpchk GET /health", "mode tcp")
    # The clients hang up at the hints, and HAProxy 3.4 would then not wait for the server.
    pair.reconfigure("lb", "defaults\n", "defaults\n    no option abortonclose\n")
    pair.webs["web1"].sends_hints = True
    pair.write_inventory(ansible, **SEQUENTIAL)
    spoil(pair, "web1", every(2, fault))
    with traffic(pair):
        output, last = rolling.stops(rolling_watch=60)
    assert ("of its requests in www failed" in output, last[1]) == (True, "web1")


def test_a_failed_host_that_a_reload_puts_back_comes_out_again_while_its_mate_is_watched(ansible, rolling, four):
    four.write_inventory(ansible, **PAIRS)
    spoil(four, "web1", every(1))
    lb = four.lbs["lb"]
    with traffic(four), owned(rolling.start("-e", f"rolling_watch={LONG}")):
        eventually(lambda: is_watched(four, "web2") and lb.admin("www/web1") == "maint", "the ejection", timeout=200)
        lb.reload()
        eventually(lambda: lb.admin("www/web1") == "maint", "another")


@pytest.mark.parametrize(("during", "expected"), [("web2", "out done untouched"), ("web3", "out done done")])
def test_a_failed_host_of_an_earlier_batch_does_not_stay_back_in(ansible, rolling, during, expected):
    with Fleet(THREE, balancers=["lb"]) as fleet:
        fleet.write_inventory(ansible, **SEQUENTIAL)

        def deploy(host):
            assert host != "web1"
            if host == during:
                let_in(fleet, "lb", "web1")
                eventually(lambda: fleet.admin("web1") == {"maint"}, "the guard")
                time.sleep(0.5)

        fleet.deploys.deploy = deploy
        output, _last = rolling.stops(rolling_max_failures=1, **REPORT)
        assert ("web1 was exposed on lb" in output, states(ansible), fleet.admin("web1")) == (True, expected, {"maint"})
        assert {entry["hold"]["held"] for entry in fleet.entries("lb")} == {False}


def test_too_little_traffic_is_a_warning_or_a_failure(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    output = rolling("--limit", "web2", rolling_watch=1)
    assert "web2 had too little traffic to judge: it finished 0 requests in 1 s" in words(output)
    output, last = rolling.stops(rolling_watch=1, rolling_min_requests=5)
    assert ("rolling_min_requests is 5" in output, last[1], pair.out()) == (True, "web1", ["web1"])


def test_the_floor_keeps_the_last_server_in(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    ansible.write("back.yml", [pair.deploys.step("Back")])

    def lose_the_other():
        pair.lbs["lb"].cli("disable server www/web2")
        pair.webs["web1"].fault = every(2)

    when_watched(pair, "web1", lose_the_other)
    with traffic(pair):
        output, _last = rolling.stops(rolling_watch=LONG, rolling_rollback="back.yml", **REPORT)
    assert (pair.deploys.log, states(ansible)) == (["Deploy web1"], "failed untouched")
    assert ("web1 is not done, and yet serves on lb" in output, pair.admin("web1")) == (True, {"ready"})


def test_a_ramp_takes_each_step_and_ends_at_the_weight_that_it_found(ansible, rolling):
    with Fleet(["web1", "web2"], check=f"{CHECK} weight 100") as fleet:
        fleet.write_inventory(ansible, **SEQUENTIAL)
        fleet.lbs["lb1"].cli("set weight www/web1 40")
        seen = []
        with owned(rolling.start("-l", "web1", "-e", "rolling_watch=2", "-e", "rolling_ramp=10%,50%")) as playbook:

            def has_ended():
                row = fleet.lbs["lb1"].stats()["www/web1"]
                seen.extend([int(row["weight"])] if row["status"].startswith("UP") else [])
                return playbook.poll() is not None

            eventually(has_ended, "the rollout", timeout=200)
            assert playbook.returncode == 0, playbook.stdout.read()
        assert [weight for weight, _same in itertools.groupby(seen)] == [40, 4, 20, 40]
        assert (weights(fleet, "web1"), fleet.entries("lb1")) == ({40, 100}, [])


@pytest.mark.parametrize("rerun", [{"rolling_watch": 1, "rolling_ramp": [50]}, {}], ids=["ramped", "plain"])
def test_a_ramp_that_is_killed_ends_at_the_full_weight_after_a_rerun(ansible, rolling, rerun):
    with Fleet(["web1", "web2"], balancers=["lb"], check=f"{CHECK} weight 100") as fleet:
        fleet.write_inventory(ansible, **SEQUENTIAL)
        with owned(rolling.start("-e", f"rolling_watch={LONG}", "-e", "rolling_ramp=10%")) as playbook:
            eventually(lambda: is_watched(fleet, "web1") or playbook.poll() is not None, "the watch", timeout=200)
        assert weights(fleet, "web1") == {10}
        rolling("--limit", "web1", **rerun)
        assert (weights(fleet, "web1"), fleet.out(), fleet.entries("lb")) == ({100}, [], [])


def test_a_host_that_fails_on_the_ramp_is_left_out_with_its_full_weight(ansible, rolling):
    with Fleet(["web1", "web2"], balancers=["lb"], check=f"{CHECK} weight 100") as fleet, traffic(fleet):
        fleet.write_inventory(ansible, **SEQUENTIAL)
        spoil(fleet, "web1", every(1))
        output, _last = rolling.stops(rolling_watch=LONG, rolling_ramp=["20%"])
        assert ("at 20% of its weight" in output, fleet.out()) == (True, ["web1"])
        # In maintenance, the statistics show the last weight that was in use.
        fleet.lbs["lb"].cli("enable server www/web1; enable server api/web1")
        assert weights(fleet, "web1") == {100}


@pytest.mark.parametrize("options", [[], ["--check"]], ids=["run", "check"])
def test_half_of_weight_1_is_refused_before_the_first_change(ansible, rolling, pair, options):
    pair.write_inventory(ansible, {"web2": {"rolling_watch": 5, "rolling_ramp": ["50%"]}}, **SEQUENTIAL)
    output = rolling(*options, succeeds=False, **REPORT)
    assert ("Nothing was changed" in output, "50% of its weight 1 is 0" in output) == (True, True)
    assert (pair.deploys.hosts, pair.out(), states(ansible)) == ([], [], "untouched untouched")


@pytest.mark.parametrize("algorithm", ["static-rr", "source"])
def test_an_algorithm_that_cannot_ramp_is_refused_before_any_deploy(ansible, rolling, algorithm):
    with Fleet(["web1", "web2"], balancers=["lb"], check=f"{CHECK} weight 100") as fleet:
        fleet.reconfigure("lb", "option httpchk", f"balance {algorithm}\n    option httpchk")
        fleet.write_inventory(ansible, **SEQUENTIAL)
        output = rolling(succeeds=False, rolling_watch=1, rolling_ramp=[10])
        assert ("static LB algorithm" if algorithm == "source" else "Nothing was changed") in output
        assert (fleet.deploys.hosts, fleet.out(), weights(fleet, "web1")) == ([], [], {100})


def test_the_role_watches_too(ansible, pair):
    pair.write_inventory(ansible, rolling_watch=LONG)
    spoil(pair, "web1", every(2))
    with traffic(pair):
        play = own_play(role("take_out"), pair.deploys.task, role("put_back"), serial=1)
        output = ansible.playbook(play, succeeds=False).stdout
    assert ("of its requests in www failed" in output, pair.deploys.hosts, pair.out()) == (True, ["web1"], ["web1"])
