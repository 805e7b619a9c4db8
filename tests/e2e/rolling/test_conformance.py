"""What a rollout may assume of any kind of balancer.

A kind whose pools the module drives adds itself to `kind`. One that needs the controller too adds itself to `rolled`.
"""

import pytest

from support.balancers import WEIGHTS, HaproxyKind, IpvsKind, RolledHaproxy, RolledNginx, RolledVrrp
from support.fleet import Fleet
from support.modules import failed, ok
from support.processes import kill_tree
from support.rollouts import REPORT, breaks, paused_at, report


@pytest.fixture(params=["haproxy", pytest.param("ipvs", marks=pytest.mark.xdist_group("rolling-ipvs"))])
def kind(request):
    if request.param == "ipvs":
        request.getfixturevalue("rules")
        yield IpvsKind(request.getfixturevalue("director"), request.getfixturevalue("network"))
    else:
        with Fleet(WEIGHTS, balancers=["lb"]) as fleet:
            yield HaproxyKind(fleet)


def test_a_host_goes_out_and_comes_back_as_it_was_and_each_step_can_be_repeated(kind):
    before = kind.settings()
    # A second drain renews the record, and moves no server.
    drains = [ok(kind.step("drain", "web1", "web3", _ansible_diff=True)) for _ in range(2)]
    assert (drains[0]["changed"], [bool(drain.get("diff")) for drain in drains]) == (True, [True, False])
    assert (kind.answering(), kind.has_record()) == ({"web2"}, True)
    results = [ok(kind.step("restore", "web1", "web3")) for _ in range(2)]
    assert [result["changed"] for result in results] == [True, False]
    assert "stays disabled" in results[0]["warnings"][0]
    assert (kind.settings(), kind.has_record()) == (before, False)


def test_what_only_looks_or_is_refused_changes_nothing(kind):
    before = kind.settings()
    assert not ok(kind.step("check", "web1"))["changed"]
    assert ok(kind.step("drain", "web1", _ansible_check_mode=True))["changed"]
    assert not failed(kind.step("stop", "web1", "web2"), "refused by min_available")["changed"]
    assert not failed(kind.step("stop", "web1", "web9"), "sluice_balancers of web9", "unable to find")["changed"]
    assert (kind.settings(), kind.has_record()) == (before, False)


def test_a_drain_that_times_out_harms_nothing_and_only_its_own_run_undoes_it(kind):
    before = kind.settings()
    host, close = kind.connect()
    failed(kind.step("drain", host, timeout=0, run="a"), "not drained", "take_out_timeout")
    assert kind.answering() == {"web1", "web2"} - {host}
    assert not ok(kind.step("undo", host, run="b", owner={"id": "b"}))["changed"]
    ok(kind.step("undo", host, run="a"))
    assert (kind.settings(), kind.has_record(), close()) == (before, False, True)


def test_a_host_is_forgotten_only_once_no_run_owns_it_and_stays_out(kind):
    ok(kind.step("drain", "web1", owner={"id": "a"}))
    assert (ok(kind.step("forget", "web1"))["changed"], kind.has_record()) == (False, True)
    ok(kind.step("drain", "web1", owner={"id": "a"}, releases=True))
    assert not ok(kind.step("forget", "web2", "web9"))["changed"]
    assert (ok(kind.step("forget", "web1"))["changed"], kind.has_record(), kind.answering()) == (True, False, {"web2"})


def test_a_dead_host_gets_no_traffic_and_does_not_keep_its_mate_out(kind):
    before = kind.settings()
    ok(kind.step("drain", "web1", "web2", min_available=0))
    kind.stop("web1")
    try:
        ok(kind.step("start", "web1", "web2"))
        assert list(failed(kind.step("restore", "web1", "web2", timeout=4), "kept out")["sick"]) == ["web1"]
        assert (kind.answering(), kind.has_record()) == ({"web2"}, True)
        ok(kind.step("eject", "web1"))
    finally:
        kind.start("web1")
    assert kind.answering() == {"web2"}
    ok(kind.step("restore", "web1"))
    assert (kind.settings(), kind.has_record()) == (before, False)


@pytest.fixture(params=[RolledHaproxy, RolledNginx, RolledVrrp], ids=["haproxy", "tasks", "vrrp"])
def rolled(request, ansible):
    with request.param(ansible) as made:
        yield made


def test_a_host_is_out_during_its_tasks_and_a_killed_run_is_finished_by_the_same_command(rolled, rolling):
    first, second = rolled.order
    rolling("--check")
    assert rolled.out() == []
    with paused_at(rolled, first, rolling.start) as playbook:
        kill_tree(playbook.pid)
    assert (rolled.out(), rolled.answers()) == ([first], True)
    seen = []
    rolled.deploys.deploy = lambda host: seen.append((host, rolled.out(), rolled.answers()))
    rolling()
    assert (seen, rolled.out()) == ([(first, [first], True), (second, [second], True)], [])


def test_a_host_that_fails_or_is_dead_stays_out_until_its_rollback_mends_it(rolled, ansible, rolling):
    first, second = rolled.order
    for deploy in (breaks(first), rolled.stop):
        rolled.deploys.deploy = deploy
        assert rolling.stops(put_back_timeout=1)[1][:3] == ("none", first, second)
        assert (rolled.out(), rolled.answers()) == ([first], True)
    ansible.write("back.yml", [rolled.deploys.step("Back", rolled.start)])
    rolling.stops(put_back_timeout=3, rolling_rollback="back.yml", **REPORT)
    assert (report(ansible)["hosts"][first]["state"], rolled.out(), rolled.answers()) == ("rolled_back", [], True)
