"""The playbook inside a site's own: handlers, imports, variables, and Ansible's options."""

import pytest

from support.ansible import LOCAL, Ansible
from support.delivery import VENVS
from support.rollouts import SEQUENTIAL, own_play, role, words

NOTIFY = {"debug": {}, "changed_when": True}


def imports(*hosts, **keywords):
    return [
        {
            "import_playbook": "sluice.lb.rolling",
            "vars": {"rolling_hosts": each, "rolling_tasks": "deploy.yml"},
            **keywords,
        }
        for each in hosts
    ]


@pytest.mark.parametrize("meta", ["end_batch", "end_play"])
def test_a_second_import_that_ends_a_batch_early_fails(ansible, four, meta):
    four.write_inventory(ansible, patching_batch_size=2)
    ansible.write("early.yml", [{"meta": meta}])
    site = imports("web1,web2", "web")
    site[1]["vars"]["rolling_tasks"] = "early.yml"
    assert "Done: none. Out: web1, web2. Untouched: web3, web4" in ansible.playbook(site, succeeds=False).stdout
    assert four.out() == ["web1", "web2"]


def test_rolling_from_is_a_place_in_all_the_imports(ansible, four):
    four.write_inventory(ansible, **SEQUENTIAL)
    ansible.playbook(imports("web1", "web2,web3", "web4"), "-e", "rolling_from=web3")
    assert four.deploys.hosts == ["web3", "web4"]
    output = ansible.playbook(imports("web1", "no_such_group"), "-e", "rolling_from=web3", succeeds=False).stdout
    assert "web3: cannot resume from a host that is not in the plan" in output


def test_a_condition_on_the_import_leaves_hosts_out_of_the_plan(ansible, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    site = [
        *imports("web", when=False),
        *own_play(role("take_out", when=False), role("put_back", when=False)),
        *imports("web", when="inventory_hostname == 'web1'"),
        *imports("web", when=False),
    ]
    output = ansible.playbook(site).stdout
    assert (pair.deploys.hosts, "Batch 2" in output) == (["web1"], False)


def test_options_that_skip_our_tasks_fail_and_skipping_the_whole_import_does_not(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    assert "cannot run with --skip-tags always" in words(rolling("--skip-tags", "always", succeeds=False))
    assert "--start-at-task has skipped the plan" in words(rolling("--start-at-task", "Deploy", succeeds=False))
    ansible.playbook(imports("web", tags="app"), "--skip-tags", "app")
    assert pair.deploys.hosts == []
    play = own_play(role("take_out"), pair.deploys.task, role("put_back"), serial=1)
    assert "web1 was exposed" in ansible.playbook(play, "--start-at-task", "Deploy", succeeds=False).stdout


def test_group_vars_beside_the_importing_playbook_stop_the_run_if_they_are_ours(ansible, pair):
    ansible.inventory(web=dict.fromkeys(pair.webs, LOCAL | SEQUENTIAL), balancers={"lb": LOCAL})
    ansible.write("site/deploy.yml", [pair.deploys.task])
    site = ansible.write("site/site.yml", imports("web"))
    ansible.write("site/group_vars/web/main.yml", {"sluice_balancers": [pair.entry("lb")], "app_version": 2})
    output = ansible.playbook(site, succeeds=False).stdout
    assert ("web1, web2: sluice_balancers would be ignored" in output, pair.deploys.hosts) == (True, [])

    ansible.write("site/group_vars/web/main.yml", {"app_version": 2})
    ansible.write("group_vars/web.yml", {"sluice_balancers": [pair.entry("lb")]})
    output = words(ansible.playbook(site, "--check").stdout)
    assert ("Your tasks will not see app_version" in output, "web1; balancers: lb" in output) == (True, True)


def test_every_setting_is_checked_before_the_first_change(ansible, rolling, four):
    hosts = {
        "web2": {"put_back_timeout": "2 fortnights"},
        "web3": {"take_out_min_available": "{{ nothing }}"},
        "web4": {"take_out_shutdown_sessions": "perhaps"},
    }
    four.write_inventory(ansible, hosts, **SEQUENTIAL)
    output = rolling(succeeds=False)
    for problem in (
        "web2: put_back_timeout must be",
        "web3: take_out_min_available cannot be read",
        "web4: take_out_shutdown_sessions must be",
    ):
        assert problem in output
    four.write_inventory(
        ansible, {"web4": {"sluice_balancers": [{**four.entry("lb"), "probe_port": "http"}]}}, **SEQUENTIAL
    )
    assert "probe_port must be a whole number" in rolling(succeeds=False)
    play = own_play(
        role("take_out"), four.deploys.task, role("put_back"), hosts="web1", vars={"put_back_timeout": "soon"}
    )
    assert "put_back_timeout must be" in ansible.playbook(play, succeeds=False).stdout
    assert (four.deploys.hosts, four.out()) == ([], [])


def test_durations_work_and_slips_are_pointed_out(ansible, rolling, pair):
    pair.write_inventory(ansible, take_out_timeout="1m 30s", put_back_timeout="2m", patching_ordre=1, **SEQUENTIAL)
    assert "web1: patching_ordre is set and patching_order is not" in words(rolling("--limit", "web1"))
    ansible.playbook(own_play(role("take_out"), role("put_back"), hosts="web1"))


def test_a_near_miss_of_the_balancers_stops_the_run_and_their_absence_is_a_warning(ansible, rolling):
    ansible.write("deploy.yml", [{"debug": {"msg": "deployed"}}])
    ansible.inventory(
        web={"web1": LOCAL | {"sluice_balancer": "lb"}, "web2": LOCAL, "web3": LOCAL | {"sluice_balancers": []}}
    )
    for output in (rolling(succeeds=False), ansible.playbook(own_play(role("take_out")), succeeds=False).stdout):
        assert "web1: sluice_balancer is set and sluice_balancers is not" in output
    assert "No host has sluice_balancers" in words(rolling("--limit", "web2"))
    assert "WARNING]: No host" not in rolling("--limit", "web3")


def test_two_balancers_in_one_batch_are_pointed_out(ansible, fleet):
    fleet.write_inventory(ansible, patching_order=1, **SEQUENTIAL)
    output = ansible.playbook(
        "sluice.lb.rolling", "-e", "rolling_tasks=deploy.yml", "--check", "--limit", "web1,balancers"
    ).stdout
    assert "Batch 2 holds the balancers lb1, lb2" in words(output)


@pytest.mark.parametrize("venv", VENVS.values(), ids=VENVS)
def test_an_inventory_that_ansible_cannot_parse_is_no_success(folder, venv):
    ansible = Ansible(folder, venv)
    ansible.write("deploy.yml", [{"debug": {}}])
    (folder / "hosts.ini").write_text("[web]\nweb1\n", "utf-8-sig")
    output = ansible.playbook("sluice.lb.rolling", "-i", "hosts.ini", "-e", "rolling_tasks=deploy.yml", succeeds=False)
    assert "hosts.ini, and its warning above says why. It reads only UTF-8" in words(output.stdout)
