"""Going on past failed hosts, and pausing for an approval."""

import re

import pytest

from support.fleet import Fleet
from support.rollouts import REPORT, SEQUENTIAL, breaks, failures, nowhere, report, states


# Ansible treats a batch differently when it has lost all of its hosts.
@pytest.mark.parametrize(
    ("how", "size"),
    [("fails", 2), ("sickens", 1), ("unreachable", 1), ("unreachable", 2), ("unreachable in a handler", 1)],
)
def test_it_goes_on_past_a_failed_host_which_stays_out(ansible, rolling, four, how, size):
    four.write_inventory(ansible, {"web2": nowhere()} if "unreachable" in how else {}, patching_batch_size=size)
    four.deploys.deploy = {
        "fails": breaks("web2"),
        "sickens": lambda host: setattr(four.webs[host], "healthy", host != "web2"),
    }.get(how, breaks(None))
    ansible.write("handlers.yml", [four.deploys.task])
    if "handler" in how:
        ansible.write("deploy.yml", [{"debug": {}, "changed_when": True, "notify": "Deploy"}])
    output, last = rolling.stops(
        rolling_max_failures="25%", rolling_handlers="handlers.yml", put_back_timeout=3, **REPORT
    )
    assert (last[:3], failures(output)) == (("web1, web3, web4", "web2", "none"), ["web2"])
    assert (states(ansible), four.out(), "--limit web2" in output) == ("done out done done", ["web2"], True)
    assert {(entry["hold"]["phase"], entry["hold"]["held"]) for entry in four.entries("lb")} == {("failed", False)}


def test_a_host_that_was_unreachable_for_one_task_runs_no_other(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    lost = {"raw": "true", "vars": nowhere(), "when": "inventory_hostname == 'web2'"}
    excused = {"raw": "true", "vars": nowhere(), "ignore_unreachable": True}
    ansible.write("deploy.yml", [excused, lost, {**pair.deploys.task, "ignore_errors": True}])
    output, _last = rolling.stops(rolling_max_failures=1, **REPORT)
    assert (pair.deploys.hosts, states(ansible), "it became unreachable" in output) == (["web1"], "done out", True)


def test_one_failure_too_many_stops_it(ansible, rolling, four):
    four.write_inventory(ansible, **SEQUENTIAL)
    four.deploys.deploy = lambda host: 1 / (host not in ("web1", "web3"))
    output, last = rolling.stops(rolling_max_failures=1)
    assert (last, failures(output)) == (("web2", "web1, web3", "web4", "web1"), ["web1", "web3"])
    assert "More hosts have failed than rolling_max_failures allows" in output


def test_the_floor_stops_it(ansible, rolling, four):
    four.write_inventory(ansible, take_out_min_available=2, **SEQUENTIAL)
    four.deploys.deploy = lambda _: 1 / 0
    _output, last = rolling.stops(rolling_max_failures="100%")
    assert (last[:3], four.out()) == (("none", "web1, web2", "web3, web4"), ["web1", "web2"])


def test_a_host_that_is_rolled_back_counts(ansible, rolling, four):
    four.write_inventory(ansible, **SEQUENTIAL)
    four.deploys.deploy = lambda host: 1 / (host == "web2")
    ansible.write("back.yml", [four.deploys.step("Back")])
    rolling.stops(rolling_max_failures=1, rolling_rollback="back.yml", **REPORT)
    assert (states(ansible), four.out()) == ("rolled_back done rolled_back untouched", [])


@pytest.mark.parametrize("early", [{"rolling_prepare": "prepare.yml"}, {"rolling_gather_facts": True}], ids=min)
def test_a_host_that_fails_before_any_is_out_is_left_as_it_is(ansible, rolling, four, early):
    four.write_inventory(ansible, {"web1": nowhere()}, patching_batch_size=[1, 2])
    ansible.write("prepare.yml", [{"raw": "true"}])
    output, _last = rolling.stops(rolling_max_failures=1, **early, **REPORT)
    assert (states(ansible), four.out(), failures(output)) == ("untouched done done done", [], ["web1"])


def test_it_pauses_after_the_canary_and_goes_on_as_it_says(ansible, rolling, four):
    four.write_inventory(ansible, patching_batch_size=[1, "50%"])
    output = rolling(rolling_stop_after=1, **REPORT)
    assert (four.deploys.hosts, states(ansible)) == (["web1"], "done untouched untouched untouched")
    assert (report(ansible)["result"], report(ansible)["resume_from"]) == ("paused", ["web2", "web3"])
    rolling("-e", re.search(r"with -e (rolling_from=[\w,]+)", output)[1], rolling_stop_after=2, **REPORT)
    assert (sorted(four.deploys.hosts), report(ansible)["result"]) == (list(four.webs), "done")


@pytest.mark.parametrize(("batches", "next_host"), [(1, "web2"), (2, "web3"), (3, "web4")])
def test_a_pause_counts_the_batches_of_all_imports(ansible, batches, next_host):
    with Fleet(["web1", "web2", "web3", "web4"], balancers=["lb"]) as fleet:
        fleet.write_inventory(ansible, **SEQUENTIAL)
        site = [
            {"import_playbook": "sluice.lb.rolling", "vars": {"rolling_hosts": hosts, "rolling_tasks": "deploy.yml"}}
            for hosts in ("web1,web2", "web3,web4")
        ]
        ansible.playbook(site, variables={"rolling_stop_after": batches, **REPORT})
        assert (fleet.deploys.hosts, report(ansible)["resume_from"]) == (list(fleet.webs)[:batches], [next_host])
        assert states(ansible).split() == ["done"] * batches + ["untouched"] * (4 - batches)
