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
    output = ansible.playbook(imports("web1", "web2"), "-e", "rolling_from=web3", succeeds=False).stdout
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
    assert "To resume, use -e rolling_from" in words(rolling("--start-at-task", "Deploy", succeeds=False))
    ansible.playbook(imports("web", tags="app"), "--skip-tags", "app")
    assert pair.deploys.hosts == []
    play = own_play(role("take_out"), pair.deploys.task, role("put_back"), serial=1)
    assert "web1 was exposed" in ansible.playbook(play, "--start-at-task", "Deploy", succeeds=False).stdout


@pytest.mark.parametrize("how", ["imported", "named"])
def test_group_vars_beside_the_users_files_are_loaded(ansible, pair, how):
    ansible.write(
        "hosts/inventory.json", {"web": {"hosts": dict.fromkeys(pair.webs, LOCAL)}, "all": {"hosts": {"lb": LOCAL}}}
    )
    ansible.write("site/deploy.yml", [{"assert": {"that": "app_version == 2"}}, pair.deploys.task])
    ansible.write("site/group_vars/web/main.yml", {"sluice_balancers": [pair.entry("lb")], "app_version": 2})
    seen = []
    pair.deploys.deploy = lambda _: seen.append(pair.out())
    named = "sluice.lb.rolling", "-e", "rolling_hosts=web rolling_tasks=site/deploy.yml"
    command = (ansible.write("site/site.yml", imports("web")),) if how == "imported" else named
    ansible.playbook(*command, "-i", "hosts/inventory.json")
    assert seen == [["web1"], ["web2"]]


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


def test_durations_work(ansible, rolling, pair):
    pair.write_inventory(ansible, take_out_timeout="1m 30s", put_back_timeout="2m")
    rolling("--limit", "web1")
    ansible.playbook(own_play(role("take_out"), role("put_back"), hosts="web1"))
    assert (pair.deploys.hosts, pair.out()) == (["web1"], [])


@pytest.mark.parametrize("venv", VENVS.values(), ids=VENVS)
def test_an_inventory_that_ansible_cannot_parse_is_no_success(folder, venv):
    ansible = Ansible(folder, venv)
    ansible.write("deploy.yml", [{"debug": {}}])
    (folder / "hosts.ini").write_text("[web]\nweb1\n", "utf-8-sig")
    output = ansible.playbook("sluice.lb.rolling", "-i", "hosts.ini", "-e", "rolling_tasks=deploy.yml", succeeds=False)
    assert "hosts.ini, and its warning above says why. It reads only UTF-8" in words(output.stdout)
