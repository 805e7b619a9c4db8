"""The playbook and the roles under the keywords, lists and names that people's own plays give them."""

import json

import pytest

from support.ansible import LOCAL
from support.fleet import Fleet
from support.rollouts import PAIRS, SEQUENTIAL, breaks, own_play, paused_at, role, words


def imported(variables=None, **keywords):
    variables = {"rolling_hosts": "web", "rolling_tasks": "deploy.yml", **(variables or {})}
    return [{"import_playbook": "sluice.lb.rolling", "vars": variables, **keywords}]


def lists(*hosts):
    return {"take_out_hosts": hosts, "put_back_hosts": hosts}


@pytest.mark.parametrize(
    ("on_roles", "on_play"),
    [({"run_once": True}, {"hosts": "web1,web2"}), ({}, {"hosts": "web1", "vars": lists("web1", "web2")})],
    ids=["run_once", "companion"],
)
def test_a_sick_host_that_does_not_run_the_role_fails_those_that_do(ansible, fleet, on_roles, on_play):
    fleet.write_inventory(ansible, put_back_timeout=3)
    fleet.deploys.deploy = lambda _: fleet.webs["web2"].stop()
    play = own_play(role("take_out", **on_roles), fleet.deploys.task, role("put_back", **on_roles), **on_play)
    assert "web2 failed: it is not healthy" in ansible.playbook(play, succeeds=False).stdout
    assert fleet.out() == ["web2"]


def test_a_run_that_was_refused_a_host_cannot_put_it_back(ansible, pair):
    pair.write_inventory(ansible)
    block = {"block": [role("take_out"), pair.deploys.task], "rescue": [{"debug": {}}], "always": [role("put_back")]}
    play = ansible.write("site.yml", own_play(block, hosts="web1"))
    with paused_at(pair, "web1", lambda: ansible.start("ansible-playbook", play)):
        record = json.loads(pair.record("lb").read_text())
        for entry in record["servers"]:
            entry["hold"]["owner"]["machine"] = "elsewhere"
        pair.record("lb").write_text(json.dumps(record))
        ansible.playbook(play, succeeds=False)
        assert pair.admin("web1") == {"maint"}


@pytest.mark.parametrize("strategy", ["linear", "free"])
def test_each_host_may_name_itself(ansible, fleet, strategy):
    fleet.write_inventory(ansible)
    seen = []
    fleet.deploys.deploy = lambda host: seen.append(fleet.admin(host))
    tasks = role("take_out"), fleet.deploys.task, role("put_back")
    ansible.playbook(own_play(*tasks, hosts="web1,web2", strategy=strategy, vars=lists("{{ inventory_hostname }}")))
    assert (seen, fleet.out()) == ([{"maint"}] * 2, [])


def test_hosts_that_do_not_keep_step_cannot_be_one_batch(ansible, fleet):
    fleet.write_inventory(ansible)
    play = own_play(role("take_out"), fleet.deploys.task, hosts="web1,web2", strategy="free")
    assert "needs the linear strategy" in ansible.playbook(play, succeeds=False).stdout
    assert (fleet.deploys.hosts, fleet.out()) == ([], [])


def test_an_exposure_between_two_plays_on_the_controller_is_told(ansible, pair):
    pair.write_inventory(ansible)
    pair.deploys.deploy = lambda _: pair.lbs["lb"].reload()
    out, back = (own_play(role(name), hosts="localhost", vars=lists("web1")) for name in ("take_out", "put_back"))
    plays = [*out, *own_play(pair.deploys.task, hosts="web1"), *back]
    assert "web1 was exposed on lb" in ansible.playbook(plays, succeeds=False).stdout


def test_a_failed_host_stays_out_in_always_and_start_at_task_resumes_it(ansible, pair):
    pair.write_inventory(ansible)
    play = own_play({"block": [role("take_out"), pair.deploys.task], "always": [role("put_back")]}, hosts="web1")
    pair.deploys.deploy = breaks("web1")
    assert "Not put back, and so still out: web1" in words(ansible.playbook(play, succeeds=False).stdout)
    assert pair.out() == ["web1"]
    pair.deploys.deploy = breaks(None)
    ansible.playbook(play, "--start-at-task", "Deploy")
    assert pair.out() == []


def test_check_mode_on_the_play(ansible, pair):
    pair.write_inventory(ansible)
    ansible.playbook(own_play(role("take_out"), role("put_back"), hosts="web1", check_mode=True))
    assert (pair.out(), pair.entries("lb")) == ([], [])


def test_a_condition_on_the_import_is_each_hosts_own(ansible, fleet):
    fleet.write_inventory(ansible, **PAIRS)
    output = ansible.playbook(imported(when="inventory_hostname not in ['web1', 'web3']")).stdout
    assert "Batch 1 (no order, parallel): web2, web4" in output
    assert sorted(fleet.deploys.hosts) == ["web2", "web4"]


def test_settings_from_the_imports_variables_helper_variables_and_entries_that_overlap(ansible, pair):
    entries = [pair.entry("lb"), {**pair.entry("lb"), "backend": "api", "agent": False}]
    web1 = {**LOCAL, "sluice_balancers": "{{ sluice_balancers_eu }}", "take_out_timeout": "{{ patience }}"}
    pair.write_inventory(ansible)
    ansible.inventory(web={"web1": web1, "web2": LOCAL}, balancers={"lb": LOCAL})
    ansible.write("group_vars/all.yml", {"sluice_balancers_eu": entries})
    assert "web1: take_out_timeout cannot be read" in ansible.playbook(imported(), succeeds=False).stdout
    ansible.playbook(imported({"patience": 30}))
    assert (sorted(pair.deploys.hosts), pair.out()) == (["web1", "web2"], [])


def test_a_hosts_name_is_no_pattern(ansible, rolling):
    with Fleet(["101", "x:y"], balancers=["lb"]) as fleet:
        fleet.write_inventory(ansible, **SEQUENTIAL)
        rolling()
        assert fleet.deploys.hosts == ["101", "x:y"]
