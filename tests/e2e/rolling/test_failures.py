"""Rollouts that stop, are killed, and are run again."""

import pytest

from support.fleet import Fleet
from support.load import Load
from support.processes import owned
from support.rollouts import PAIRS, SEQUENTIAL, breaks, failures, nowhere, own_play, role
from support.sshd import Sshd
from support.system import eventually, free_address
from support.web import Request


def test_a_host_whose_handler_fails_stays_out_its_mate_goes_back_and_the_rollout_resumes(ansible, rolling):
    with Fleet([f"web{number}" for number in range(1, 7)]) as fleet:
        fleet.write_inventory(ansible, **PAIRS)
        ansible.write("handlers.yml", [fleet.deploys.task])
        ansible.write("deploy.yml", [{"debug": {}, "changed_when": True, "notify": "Deploy"}])
        fleet.deploys.deploy = breaks("web3")
        output, last = rolling.stops(rolling_handlers="handlers.yml")
        assert (failures(output), "web3 failed: see its task 'Deploy'" in output) == (["web3"], True)
        assert {(entry["hold"]["phase"], entry["hold"]["held"]) for entry in fleet.entries("lb2")} == {
            ("failed", False)
        }
        assert last == ("web1, web2, web4", "web3", "web5, web6", "web3")
        assert (fleet.out(), fleet.admin("web3")) == (["web3"], {"maint"})

        fleet.deploys.deploy, fleet.deploys.hosts = breaks(None), []
        assert "web3 was left out as failed by" in rolling(rolling_handlers="handlers.yml", rolling_from=last[-1])
        assert (sorted(fleet.deploys.hosts), fleet.out()) == (["web3", "web5", "web6"], [])


@pytest.mark.parametrize("shape", [SEQUENTIAL, PAIRS], ids=["alone", "with a mate"])
@pytest.mark.parametrize("fails_first", [False, True], ids=["unreachable", "failed and then unreachable"])
def test_an_unreachable_host_stops_the_rollout(ansible, rolling, four, shape, fails_first):
    four.write_inventory(ansible, {"web2": nowhere()}, **shape)
    if fails_first:
        failure = {"fail": {}, "when": "inventory_hostname == 'web2'"}
        ansible.write("deploy.yml", [{"block": [failure], "always": [four.deploys.task]}])
    output, last = rolling.stops()
    assert (last, failures(output)) == (("web1", "web2", "web3, web4", "web2"), ["web2"])
    assert (four.deploys.hosts, four.out()) == (["web1"], ["web2"])


@pytest.mark.parametrize("shape", [SEQUENTIAL, PAIRS], ids=["alone", "with a mate"])
def test_a_host_that_the_tasks_end_early_is_not_forgotten(ansible, rolling, four, shape):
    four.write_inventory(ansible, **shape)
    ansible.write("deploy.yml", [{"meta": "end_host", "when": "inventory_hostname == 'web2'"}])
    output, last = rolling.stops()
    assert (last, failures(output)) == (("web1", "web2", "web3, web4", "web2"), ["web2"])
    assert four.out() == ["web2"]


def test_a_host_that_one_balancer_finds_unhealthy_stays_out_of_all(ansible, rolling, fleet):
    fleet.write_inventory(ansible, **PAIRS)
    lb2 = fleet.lbs["lb2"]
    fleet.deploys.deploy = lambda _: lb2.cli(f"set server api/web1 check-port {free_address()[1]}")
    output, last = rolling.stops(put_back_timeout=3)
    assert "web1 failed: it is not healthy on lb2" in output
    assert "L4CON" in output
    assert last == ("web2", "web1", "web3, web4", "web1")
    assert (fleet.out(), fleet.admin("web1")) == (["web1"], {"maint"})

    fleet.deploys.deploy = lambda _: lb2.cli(f"set server api/web1 check-port {fleet.webs['web1'].address[1]}")
    rolling("--limit", "web1")
    assert fleet.out() == []


@pytest.mark.parametrize("lb", ["lb1", "lb2"])
def test_an_unreachable_balancer_stops_the_batch_untouched(ansible, rolling, fleet, lb):
    fleet.write_inventory(ansible, balancers={lb: nowhere()}, **PAIRS)
    output, last = rolling.stops()
    assert f"Cannot take the hosts out on {lb}: the balancer is unreachable" in output
    assert last == ("none", "none", "web1, web2, web3, web4", "web1,web2")
    assert (fleet.deploys.hosts, fleet.out()) == ([], [])


def test_a_drain_that_times_out_is_undone_but_not_what_an_earlier_rollout_left_out(ansible, rolling, fleet):
    fleet.write_inventory(ansible, **PAIRS)
    held = Request(fleet.fronts["lb1", "www"], "/hold")
    eventually(lambda: fleet.lbs["lb1"].sessions("www/web1"), "the request to reach web1")
    fleet.deploys.deploy = breaks("web2")
    rolling.stops("--limit", "web2")

    play = own_play(role("take_out", vars={"take_out_timeout": 1}), fleet.deploys.task, hosts="web1,web2")
    output = ansible.playbook(play, succeeds=False).stdout
    assert ("Cannot take the hosts out on lb1" in output, "Out: web2." in output) == (True, True)
    assert (fleet.deploys.hosts, fleet.out(), fleet.admin("web2")) == (["web2"], ["web2"], {"maint"})

    fleet.deploys.deploy = breaks(None)
    rolling("--limit", "web1,web2", take_out_timeout=1, take_out_shutdown_sessions=True)
    assert (held.answer(), fleet.out()) == (None, [])


def test_a_balancer_that_fails_after_its_check_is_undone_on_the_others(ansible, rolling, fleet):
    unwritable = {**fleet.entry("lb2"), "record_dir": "/proc/self/record"}
    fleet.write_inventory(ansible, sluice_balancers=[fleet.entry("lb1"), unwritable], **PAIRS)
    output, last = rolling.stops()
    assert "cannot write the rollout's record" in output
    assert "web1, web2: back in lb1, lb2 as before, without its tasks" in output
    assert last == ("none", "none", "web1, web2, web3, web4", "web1,web2")
    assert (fleet.deploys.hosts, fleet.out(), fleet.record("lb1").exists()) == ([], [], False)


def test_a_balancer_that_is_lost_during_the_deploy_does_not_keep_the_hosts_from_the_others(ansible, rolling, fleet):
    with Sshd() as sshd:
        fleet.write_inventory(ansible, balancers={"lb1": sshd.variables()}, **SEQUENTIAL)
        fleet.deploys.deploy = lambda _: (sshd.close_shared_connections(), sshd.process.kill())
        output, last = rolling.stops()
    assert "Cannot put the hosts back on lb1: the balancer is unreachable" in output
    assert last == ("none", "web1", "web2, web3, web4", "web1")
    assert (fleet.lbs["lb1"].admin("www/web1"), fleet.lbs["lb2"].status("www/web1")) == ("maint", "UP")


# What the playbook has last printed when it is killed. Each stage has changed something.
STAGES = {
    "stopped on one": "stop on lb",
    "drained on one": "drain on lb",
    "deploying": "TASK [Deploy]",
    "deployed": "changed: [web",
    "back on one": "restore on lb",
}


@pytest.mark.parametrize("line", STAGES.values(), ids=STAGES)
def test_a_rollout_that_is_killed_converges_on_the_rerun(ansible, rolling, fleet, line):
    fleet.write_inventory(ansible, **PAIRS)
    lb1, lb2 = fleet.lbs.values()
    lb1.cli("set weight www/web1 42; disable server api/web2")
    lb2.cli("set server www/web2 state drain")
    with Load(fleet.fronts.values(), paths=["/sleep/0.1"]) as load:
        with owned(rolling.start("-v", "--limit", "web1,web2")) as playbook:
            assert any(line in printed for printed in playbook.stdout)
        rolling("--limit", "web1,web2")
    assert load.failures == []
    assert (set(fleet.statuses("web1")), lb1.weight("www/web1")) == ({"UP"}, 42)
    states = [lb.admin(f"{backend}/web2") for lb in (lb1, lb2) for backend in ("www", "api")]
    assert states == ["ready", "maint", "drain", "ready"]
    assert not any(fleet.record(lb).exists() for lb in fleet.lbs)
