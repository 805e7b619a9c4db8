"""The oldest and the newest ansible-core, whose handling of failures differs most."""

import pytest

from support.ansible import Ansible
from support.fleet import Fleet
from support.paths import BUILD
from support.rollouts import PAIRS, SEQUENTIAL, breaks, failures, nowhere, own_play, role
from support.system import free_address


@pytest.fixture(params=["oldest", "newest"])
def ansible(folder, request):
    return Ansible(folder, venv=BUILD / f"venv-{request.param}")


def test_a_rollout_stops_in_every_way_and_resumes(ansible, rolling):
    with Fleet([f"web{number}" for number in range(1, 8)], balancers=["lb"]) as fleet:
        host, port = free_address()
        unreachable = {"ansible_connection": "ssh", "ansible_host": host, "ansible_port": port}
        fleet.write_inventory(ansible, {"web7": unreachable}, patching_batch_size=2)
        ansible.write("handlers.yml", [fleet.deploys.task])
        ansible.write("deploy.yml", [{"debug": {}, "changed_when": True, "notify": "Deploy"}])

        def stops(start, **variables):
            return rolling.stops(rolling_handlers="handlers.yml", rolling_from=start, **variables)[1]

        assert stops("web5,web6", take_out_min_available=6) == ("none", "none", "web5, web6, web7", "web5,web6")

        fleet.deploys.deploy = lambda host: {"web2": None}[host]
        assert stops("web1,web2") == ("web2", "web1", "web3, web4, web5, web6, web7", "web1")
        assert fleet.out() == ["web1"]

        fleet.deploys.deploy = lambda _: fleet.webs["web4"].stop()
        assert stops("web1", put_back_timeout=3) == ("web1, web3", "web4", "web5, web6, web7", "web4")
        assert fleet.out() == ["web4"]

        fleet.deploys.deploy = lambda host: host == "web4" and fleet.webs[host].start()
        assert stops("web4") == ("web4, web5, web6", "web7", "none", "web7")
        assert fleet.out() == ["web7"]


@pytest.mark.parametrize(
    "task",
    [{"fail": {}, "run_once": True}, {"fail": {}, "any_errors_fatal": True}, {"include_role": {"name": "absent"}}],
    ids=["run_once", "any_errors_fatal", "include"],
)
def test_a_failure_that_is_not_one_hosts_own_ends_with_the_hosts_given_up(ansible, rolling, pair, task):
    pair.write_inventory(ansible, take_out_min_available=0, **PAIRS)
    ansible.write("deploy.yml", [task])
    output, last = rolling.stops()
    assert (last[1], "ansible_failed_task" in output) == ("web1, web2", False)
    assert {entry["hold"]["held"] for entry in pair.entries("lb")} == {False}


def test_vaulted_and_omitted_settings_and_forced_handlers(ansible, rolling, pair):
    pair.write_inventory(ansible, put_back_timeout="{{ nothing | default(omit) }}", **SEQUENTIAL)
    vault = ("--vault-password-file", ansible.write("password", "secret"))
    ansible.run("ansible-vault", "encrypt_string", *vault, "-n", "take_out_timeout", "60", "--output", "setting")
    ansible.write("group_vars/web.yml", (ansible.folder / "setting").read_text())
    ansible.write("handlers.yml", [pair.deploys.task])
    ansible.write("deploy.yml", [{"debug": {}, "changed_when": True, "notify": "Deploy"}, {"fail": {}}])
    assert (rolling.stops(*vault, rolling_handlers="handlers.yml")[1][1], pair.deploys.hosts) == ("web1", [])
    pair.deploys.deploy = breaks("web1")
    last = rolling.stops(*vault, "--force-handlers", rolling_handlers="handlers.yml")[1]
    assert (last[1], pair.deploys.hosts) == ("web1", ["web1"])


def test_the_roles_handlers_imports_and_bad_input(ansible, rolling, four):
    four.write_inventory(ansible, {"web4": {"sluice_balancers": [{"host": "lb", "server": "{{ nothing }}"}]}})
    assert "web4: sluice_balancers cannot be read" in rolling(succeeds=False)

    four.write_inventory(ansible, {"web4": nowhere()}, put_back_timeout="4s", **PAIRS)
    seen, notify = [], {"debug": {}, "changed_when": True}
    handlers = [four.deploys.task, {**notify, "name": "Configure", "notify": "Deploy"}]
    four.deploys.deploy = lambda host: (seen.append(four.admin(host)), host == "web2" and four.webs[host].stop())
    play = own_play(
        role("take_out"), {**notify, "notify": "Configure"}, role("put_back"), hosts="web1,web2", handlers=handlers
    )
    output = ansible.playbook(play, succeeds=False).stdout
    assert (failures(output), seen, four.out()) == (["web2"], [{"maint"}] * 2, ["web2"]), output

    site = [{"import_playbook": "sluice.lb.rolling"}, *own_play({"debug": {"msg": "a later play"}})]
    output = ansible.playbook(site, "-e", "rolling_hosts=web3,web4 rolling_tasks=deploy.yml", succeeds=False).stdout
    assert (failures(output), "a later play" in output, four.out()) == (["web4"], False, ["web2", "web4"])
