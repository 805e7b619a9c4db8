"""What changes under a rollout: a configuration, a host's health, a balancer's socket, or Ansible's patience."""

from pathlib import Path

import pytest

from support.fleet import Fleet
from support.processes import marked
from support.rollouts import SEQUENTIAL, failures, own_play, role, words
from support.system import eventually
from support.web import Request

NOT_KNOWN = "Whether web1 is out of lb is not known"


def hide(lb):
    lb.socket = str(Path(lb.socket).rename(lb.folder / "hidden"))


def test_a_role_that_ansible_gives_up_on_is_undone(ansible, pair):
    pair.write_inventory(ansible)
    held = Request(pair.fronts["lb", "www"], "/hold")
    eventually(lambda: pair.webs["web1"].in_flight)
    ansible.playbook(own_play(role("take_out", timeout=6), pair.deploys.task, hosts="web1"), succeeds=False)
    eventually(lambda: (pair.out(), pair.entries("lb")) == ([], []), "the undoing")
    pair.webs["web1"].release()
    assert (held.answer(), pair.deploys.hosts) == ("web1", [])


@pytest.mark.parametrize("change", ["rename", "outage"])
def test_a_balancer_that_cannot_show_the_host_is_not_said_to_keep_it_out(ansible, rolling, pair, change):
    def deploy(_):
        pair.reconfigure("lb", "listen api", "listen rest")
        if change == "outage":
            hide(pair.lbs["lb"])

    pair.write_inventory(ansible, sluice_balancers=[{**pair.entry("lb"), "backend": ["www", "api"]}], **SEQUENTIAL)
    pair.deploys.deploy = deploy
    assert (NOT_KNOWN in rolling.stops()[0], pair.lbs["lb"].admin("www/web1")) == (True, "ready")


def test_a_server_that_leaves_the_configuration_does_not_keep_its_mate_out(ansible, rolling):
    with Fleet(["web1", "web2", "web3"], balancers=["lb"], global_lines="server-state-file {folder}/state") as fleet:
        fleet.reconfigure("lb", "defaults\n", "defaults\n load-server-state-from-file global\n")
        entry = {**fleet.entry("lb"), "state_file": str(fleet.lbs["lb"].folder / "state")}
        fleet.write_inventory(ansible, sluice_balancers=[entry], patching_batch_size=2)
        fleet.deploys.deploy = lambda host: host == "web2" and fleet.reconfigure("lb", "server web2", "#")
        output, last = rolling.stops("--limit", "web1,web2")
        assert (last[0], failures(output), fleet.admin("web1")) == ("web1", ["web2"], {"ready"})


def test_a_host_that_died_before_its_turn_is_not_put_back_dead_by_the_rerun(ansible, rolling, four):
    def deploy(_):
        four.webs["web2"].stop()
        eventually(lambda: "UP" not in " ".join(four.statuses("web2")))

    four.write_inventory(ansible, {"web2": {"put_back_timeout": 1}}, **SEQUENTIAL)
    four.deploys.deploy = deploy
    assert [rolling.stops("--limit", "web1,web2")[1][1] for _ in range(2)] == ["web2", "web2"]


def test_health_any_is_each_servers_own(ansible, rolling):
    with Fleet(["web1", "side", "web3"], balancers=["lb"]) as fleet:
        entries = [{**fleet.entry("lb"), "server": name, "health": "any"} for name in ("web1", "side")]
        fleet.write_inventory(ansible, {"web1": {"sluice_balancers": entries}}, put_back_timeout=2)
        fleet.deploys.deploy = lambda _: fleet.webs["side"].stop()
        assert rolling.stops("--limit", "web1")[1][1] == "web1"


def test_an_exposure_between_two_jobs_is_a_warning(ansible, pair):
    pair.write_inventory(ansible)
    ansible.playbook(own_play(role("take_out"), hosts="web1"))
    # The first job's guard outlives it by a moment, and would take the server out again.
    eventually(lambda: not marked(ansible.environment["ANSIBLE_CONFIG"]), "the first job's processes to end")
    pair.lbs["lb"].reload()
    assert "www/web1 was exposed" in words(ansible.playbook(own_play(role("put_back"), hosts="web1")).stdout)


def test_a_standby_that_stops_during_the_tasks_is_skipped(ansible, rolling, fleet):
    fleet.write_inventory(ansible, sluice_balancers=[fleet.entry("lb1"), {**fleet.entry("lb2"), "optional": True}])
    fleet.deploys.deploy = lambda _: hide(fleet.lbs["lb2"])
    assert "web1: stays out of lb2" in words(rolling("--limit", "web1"))
