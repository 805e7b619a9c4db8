"""With nothing set, a host that is back is watched until the run ends."""

import re
import time

import pytest

from support.fleet import Fleet
from support.load import paced
from support.rollouts import REPORT, failures, own_play, report, role, states, words, wrapped
from support.system import eventually
from support.web import every


def traffic(fleet):
    return paced([fleet.fronts[lb, "www"] for lb in fleet.lbs], per_second=25 * len(fleet.webs))


def builds(fleet, fault):
    """Each deploy gives its host that fault."""
    fleet.deploys.deploy = lambda host: setattr(fleet.webs[host], "fault", fault())


def plays(fleet):
    in_roles = own_play(role("take_out"), fleet.deploys.task, role("put_back"), serial=1)
    return {"wrapped": wrapped(fleet.deploys.task), "roles": in_roles}


@pytest.mark.parametrize("how", ["wrapped", "roles"])
def test_a_build_that_fails_behind_a_green_check_reaches_one_host(ansible, fleet, how):
    fleet.write_inventory(ansible)
    builds(fleet, lambda: every(2))
    with traffic(fleet):
        output = ansible.playbook(plays(fleet)[how], variables=REPORT, succeeds=False).stdout
    assert (fleet.deploys.hosts, fleet.out(), fleet.admin("web1")) == (["web1"], ["web1"], {"maint"})
    assert (states(ansible), failures(output)) == ("out untouched untouched untouched", ["web1"])
    figures = report(ansible)["hosts"]["web1"]["traffic"]
    assert (figures["error_rate"] > 0.2, figures["baseline"]["error_rate"]) == (True, 0), output


@pytest.mark.parametrize("how", ["wrapped", "roles"])
def test_a_host_that_goes_bad_later_comes_out_while_the_play_runs_and_no_new_batch_begins(ansible, four, how):
    four.write_inventory(ansible)

    def deploy(host):
        if host == "web3":
            four.webs["web1"].fault = four.webs["web2"].fault = every(1)
            eventually(lambda: four.out() == ["web1", "web2", "web3"], "both to come out")

    four.deploys.deploy = deploy
    with traffic(four):
        output = ansible.playbook(plays(four)[how], variables=REPORT, succeeds=False).stdout
    assert (four.deploys.errors, four.deploys.hosts, four.out()) == ([], ["web1", "web2", "web3"], ["web1", "web2"])
    assert states(ansible) == "out out done untouched"
    assert {entry["hold"]["held"] for entry in four.entries("lb")} == {False}
    assert how == "roles" or "with --limit web1,web2,web3 -e rolling_rollback_only=true" in words(output)


def test_a_fault_of_the_last_host_alone_fails_the_run(ansible, four):
    four.write_inventory(ansible)
    four.deploys.deploy = lambda host: host == "web4" and setattr(four.webs[host], "fault", every(1))
    with traffic(four):
        ansible.playbook(plays(four)["wrapped"], variables=REPORT, succeeds=False)
    assert (states(ansible), four.out()) == ("done done done out", ["web4"])


def test_with_little_traffic_a_build_that_fails_every_request_reaches_one_host(ansible, four):
    four.write_inventory(ansible)
    builds(four, lambda: every(1))
    with paced([four.fronts["lb", "www"]], per_second=2):
        output = ansible.playbook(plays(four)["wrapped"], variables=REPORT, succeeds=False).stdout
    assert (four.deploys.hosts, four.out(), "has failed every request so far" in output) == (["web1"], ["web1"], True)


def test_a_build_that_hangs_half_its_requests_reaches_one_host(ansible, rolling, pair):
    pair.write_inventory(ansible, take_out_timeout=1)
    builds(pair, lambda: every(2, "hang"))
    with paced([pair.fronts["lb", "www"]], per_second=80):
        output, _last = rolling.stops()
        pair.webs["web1"].release()
    assert ("hang without an answer" in output, pair.out()) == (True, ["web1"])


def test_a_rerun_does_not_take_the_hosts_with_the_bad_build_for_a_baseline(ansible, rolling, pair):
    pair.write_inventory(ansible)

    def deploy(host):
        if host == "web2":
            pair.webs["web1"].fault = pair.webs["web2"].fault = every(1)
            time.sleep(3)

    pair.deploys.deploy = deploy
    with traffic(pair):
        rolling.stops()
        pair.deploys.deploy, pair.deploys.log = lambda _host: None, []
        output, _last = rolling.stops(take_out_min_available=0)
        assert ("of its requests in www failed" in output, len(pair.deploys.log)) == (True, 1), output
        builds(pair, lambda: lambda: None)
        rolling(take_out_min_available=0)
    assert (pair.out(), pair.record("lb").exists()) == ([], False)


def test_errors_that_the_pool_had_before_blame_nobody_and_the_table_shows_them(ansible, rolling, pair):
    pair.write_inventory(ansible)
    for web in pair.webs.values():
        web.fault = every(3)
    with traffic(pair):
        output = rolling(**REPORT)
    assert (states(ansible), pair.out()) == ("done done", [])
    assert report(ansible)["hosts"]["web1"]["traffic"]["requests"] >= 50
    assert re.search(r"^web1 +done .* \d+ \(\d+\) +3\d\.\d% \(3\d\.\d%\) +\d+ ms \(\d+ ms\)$", output, re.M), output


def test_0_turns_it_off(ansible, rolling, pair):
    pair.write_inventory(ansible)
    builds(pair, lambda: every(2))
    with traffic(pair):
        rolling(rolling_watch=0, **REPORT)
    assert (states(ansible), report(ansible)["hosts"]["web1"]["traffic"]) == ("done done", None)


def test_hosts_that_an_earlier_run_has_rolled_are_no_baseline(ansible, rolling):
    with Fleet(["web1", "web2", "web3"], balancers=["lb"]) as fleet, traffic(fleet):
        fleet.write_inventory(ansible)
        fleet.webs["web1"].fault = fleet.webs["web2"].fault = every(1)
        builds(fleet, lambda: every(2))
        output, last = rolling.stops(rolling_from="web3")
        assert (last[1], "have the new build: web1, web2, web3" in output) == ("web3", True)


def test_a_pool_that_fails_as_a_whole_stops_the_run_and_is_not_emptied(ansible, rolling, pair):
    pair.write_inventory(ansible, balancers={"lb": {"sluice_balancers": [], "patching_order": 9}}, patching_order=1)

    def deploy(host):
        if host == "lb":
            for web in pair.webs.values():
                web.fault = every(1)
            time.sleep(6)

    pair.deploys.deploy = deploy
    with traffic(pair):
        output, _last = rolling.stops("-e", "rolling_hosts=all", **REPORT)
    assert ("the cause may be elsewhere" in output, pair.out(), states(ansible)) == (True, [], "done failed failed")


@pytest.mark.parametrize(
    ("fault", "asked", "cause"),
    [
        (lambda: time.sleep(0.2), {"rolling_max_slowdown": 3}, "its answers in www took"),
        (lambda: "missing", {"rolling_count_4xx": True}, "of its requests in www failed"),
    ],
    ids=["slow", "404"],
)
def test_slow_and_wrong_answers_fail_when_asked(ansible, rolling, pair, fault, asked, cause):
    pair.write_inventory(ansible)
    builds(pair, lambda: fault)
    with traffic(pair):
        output, last = rolling.stops(**asked)
    assert (cause in output, last[1], pair.deploys.hosts) == (True, "web1", ["web1"])
