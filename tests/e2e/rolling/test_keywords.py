"""The playbook and the roles under the keywords, lists and names that people's own plays give them."""

import json

import pytest

from support.ansible import LOCAL
from support.fleet import Fleet
from support.rollouts import PAIRS, SEQUENTIAL, breaks, imported, let_in, own_play, paused_at, role, words


def lists(*hosts):
    return {"take_out_hosts": hosts, "put_back_hosts": hosts}


@pytest.mark.parametrize(
    ("on_roles", "on_play"),
    [({"run_once": True}, {"hosts": "web1,web2"}), ({}, {"hosts": "web1", "vars": lists("web1", "web2")})],
    ids=["run_once", "extra host"],
)
def test_a_sick_host_that_does_not_run_the_role_fails_those_that_do(ansible, four, on_roles, on_play):
    four.write_inventory(ansible, put_back_timeout=3)
    four.deploys.deploy = lambda _: four.webs["web2"].stop()
    play = own_play(role("take_out", **on_roles), four.deploys.task, role("put_back", **on_roles), **on_play)
    assert "web2 failed: it is not healthy" in ansible.playbook(play, succeeds=False).stdout
    assert four.out() == ["web2"]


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
def test_each_host_may_name_itself(ansible, four, strategy):
    four.write_inventory(ansible)
    seen = []
    four.deploys.deploy = lambda host: seen.append(four.admin(host))
    tasks = role("take_out"), four.deploys.task, role("put_back")
    ansible.playbook(own_play(*tasks, hosts="web1,web2", strategy=strategy, vars=lists("{{ inventory_hostname }}")))
    assert (seen, four.out()) == ([{"maint"}] * 2, [])


def test_hosts_that_do_not_keep_step_cannot_be_one_batch(ansible, four):
    four.write_inventory(ansible)
    play = own_play(role("take_out"), four.deploys.task, hosts="web1,web2", strategy="free")
    assert "needs the linear strategy" in ansible.playbook(play, succeeds=False).stdout
    assert (four.deploys.hosts, four.out()) == ([], [])


def test_an_exposure_between_two_plays_on_the_controller_is_told(ansible, pair):
    pair.write_inventory(ansible)
    pair.deploys.deploy = lambda _: let_in(pair, "lb", "web1")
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


def test_settings_from_the_imports_variables_helper_variables_and_entries_that_overlap(ansible, pair):
    entries = [pair.entry("lb"), {**pair.entry("lb"), "backend": "api", "agent": False}]
    web1 = {**LOCAL, "sluice_balancers": "{{ sluice_balancers_eu }}", "take_out_timeout": "{{ patience }}"}
    pair.write_inventory(ansible)
    ansible.inventory(web={"web1": web1, "web2": LOCAL | {"sluice_balancers": []}}, balancers={"lb": LOCAL})
    ansible.write("group_vars/all.yml", {"sluice_balancers_eu": entries})
    assert "web1: take_out_timeout cannot be read" in ansible.playbook(imported(), succeeds=False).stdout
    ansible.playbook(imported({"patience": 30}))
    assert (sorted(pair.deploys.hosts), pair.out()) == (["web1", "web2"], [])


def test_a_hosts_name_is_no_pattern(ansible, rolling):
    with Fleet(["101", "x:y"], balancers=["lb"]) as fleet:
        fleet.write_inventory(ansible, **SEQUENTIAL)
        rolling()
        assert fleet.deploys.hosts == ["101", "x:y"]


@pytest.mark.parametrize("how", ["inventory", "template", "second import"])
def test_a_file_of_tasks_that_ansible_has_not_loaded_stops_the_run(ansible, pair, how):
    pair.write_inventory(ansible, app="deploy", rolling_tasks="deploy.yml", **SEQUENTIAL)
    bare = [{"import_playbook": "sluice.lb.rolling", "vars": {"rolling_hosts": "web"}}]
    site = {
        "inventory": bare,
        "template": imported({"rolling_tasks": "{{ app }}.yml"}),
        "second import": imported(when=False) + bare,
    }[how]
    assert "rolling_tasks is read before the inventory" in ansible.playbook(site, succeeds=False).stdout
    assert (pair.deploys.hosts, pair.out()) == ([], [])


def test_a_playbook_in_place_of_tasks_is_told_apart(ansible, rolling, pair):
    pair.write_inventory(ansible)
    ansible.write("deploy.yml", own_play(pair.deploys.task))
    assert "deploy.yml is a playbook" in words(rolling(succeeds=False))


def test_a_setting_that_fails_on_one_host_or_in_the_import_stops_all(ansible, pair):
    pair.write_inventory(ansible, {"web2": {"put_back_timeout": "{{ lookup('file', 'absent') }}"}}, **SEQUENTIAL)
    output = ansible.playbook(imported({"take_out_min_available": "{{ typo }}"}), succeeds=False).stdout
    assert "web2: put_back_timeout cannot be read" in output
    assert ("web1, web2: take_out_min_available cannot be read" in output, pair.deploys.hosts) == (True, [])


def test_balancers_among_a_plays_variables_do_not_pass_for_the_inventorys(ansible, pair):
    pair.write_inventory(ansible, sluice_balancers=[])
    play = own_play(role("take_out"), pair.deploys.task, hosts="web1", vars={"sluice_balancers": [pair.entry("lb")]})
    assert "must be set in the inventory" in ansible.playbook(play, succeeds=False).stdout


def test_under_run_once_a_host_that_was_rescued_goes_back_after_its_handlers(ansible, four):
    four.write_inventory(ansible)
    seen = []
    four.deploys.deploy = lambda host: seen.append(four.admin(host))
    handled = {"block": [{"fail": {}, "when": "inventory_hostname == 'web2'"}], "rescue": [{"debug": {}}]}
    notify = {"debug": {}, "changed_when": True, "notify": "Deploy"}
    tasks = role("take_out", run_once=True), handled, notify, role("put_back", run_once=True)
    output = ansible.playbook(own_play(*tasks, hosts="web1,web2", handlers=[four.deploys.task])).stdout
    assert (seen, four.out(), "pending handlers" in words(output)) == ([{"maint"}] * 2, [], False)

    back = {"include_role": {"name": "sluice.lb.put_back"}, "run_once": True}
    output = ansible.playbook(own_play(role("take_out"), back, hosts="web1,web2")).stdout
    assert (four.out(), "web2: did not run put_back, so any pending handlers" in words(output)) == ([], True)


def test_the_playbook_takes_extra_hosts_out_with_a_batch(ansible, rolling, four):
    both = dict.fromkeys(lists(), "{{ ansible_play_batch + ['web2'] }}")
    four.write_inventory(ansible, {"web1": both, "web3": {"take_out_hosts": ["web4"]}}, **SEQUENTIAL)
    seen = []
    four.deploys.deploy = lambda _: seen.append(four.out())
    output, last = rolling.stops("--limit", "web1,web2,web3")
    assert (seen, last[:3], four.out()) == ([["web1", "web2"], ["web2"]], ("web1, web2", "none", "web3"), [])
    assert "must be the same, and include the whole batch" in output


def test_a_canary_import_and_then_the_fleet_can_resume(ansible, four):
    four.write_inventory(ansible, take_out_min_available=2, **PAIRS)
    site = imported({"rolling_hosts": "web3"}) + imported({"rolling_hosts": "web1,web2,web3"})
    four.deploys.deploy = lambda host: {"web3": None}[host]
    assert "rolling_from=web1,web2" in ansible.playbook(site, succeeds=False).stdout
    four.deploys.deploy = breaks(None)
    assert "with --limit web1,web2" in ansible.playbook(site, succeeds=False).stdout
    site = imported({"rolling_hosts": "web1"}) + site[1:]
    ansible.playbook(site, "-e", "rolling_from=web1,web2")
    assert four.out() == []


def test_start_at_task_before_an_import_that_has_no_hosts(ansible, pair):
    pair.write_inventory(ansible)
    site = own_play({"name": "Here", "debug": {}}, hosts="lb") + imported()
    assert "--start-at-task" not in ansible.playbook(site, "--start-at-task", "Here", "--limit", "lb").stdout


def test_a_failure_in_check_mode_leaves_nobody_out_and_empty_balancers_are_none(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    ansible.write("deploy.yml", [{"fail": {}}])
    assert rolling.stops("--check")[1][1] == "none"
    pair.write_inventory(ansible, sluice_balancers=None)
    assert "No host has sluice_balancers" in words(rolling("--check", succeeds=False))
