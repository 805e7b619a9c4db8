"""Ordinary set-ups in which tasks would meet a host that serves, or would not run at all."""

import threading
import time

import pytest

from support.ansible import LOCAL, Ansible
from support.delivery import VENVS
from support.fleet import Fleet
from support.haproxy import at
from support.rollouts import REPORT, nowhere, own_play, states, words, wrapped
from support.system import eventually


def refused(ansible, fleet, site, **variables):
    output = words(ansible.playbook(site, variables=variables, succeeds=False).stdout)
    assert (fleet.deploys.log, fleet.out()) == ([], [])
    return output


def test_a_server_under_another_name_and_a_balancer_that_one_host_lacks(ansible, fleet):
    fleet.write_inventory(ansible, {"web2": {"sluice_balancers": [fleet.entry("lb1")]}})
    fleet.reconfigure("lb1", "listen api", f"backend old\n    server one {at(fleet.webs['web1'].address)}\nlisten api")
    assert "old/one has the address and port of" in refused(ansible, fleet, wrapped(fleet.deploys.task))
    fleet.lbs["lb1"].cli("disable server old/one")
    assert "web2: is a server on lb2, which its" in refused(ansible, fleet, wrapped(fleet.deploys.task))


def test_the_balancer_itself_and_a_server_that_is_known_by_its_dns_name(ansible, pair):
    pair.reconfigure("lb", "listen api", "    server app3 localhost:1 disabled\nlisten api")
    web = {"web1": {**LOCAL, "sluice_balancers": [pair.entry("lb")]}, "web3": {**LOCAL, "ansible_host": "localhost"}}
    ansible.inventory(web=web, balancers={"lb": LOCAL})
    output = refused(ansible, pair, wrapped(pair.deploys.task, hosts="all"))
    assert ("lb: is a balancer of this run" in output, "web3: is a server on lb" in output) == (True, True)


@pytest.mark.parametrize("case", ["poll: 0", "run_once", "false for every host"])
def test_plays_that_would_mean_something_else(ansible, pair, case):
    pair.write_inventory(ansible)
    line, play = wrapped(pair.deploys.task)
    site = {
        "poll: 0": wrapped({"command": "true", "async": 9, "poll": 0}, pair.deploys.task),
        "run_once": [line, play | {"handlers": [pair.deploys.step("Migrate") | {"run_once": True}]}],
        "false for every host": [line | {"when": "rolling | default(false)"}, play],
    }
    assert case in refused(ansible, pair, site[case])


def test_a_first_play_that_only_gathers_facts_is_passed_over(ansible, pair):
    pair.write_inventory(ansible)
    seen = []
    pair.deploys.deploy = lambda _host: seen.append(pair.out())
    site = ansible.write("site.yml", own_play(hosts="all") + own_play(pair.deploys.task))
    ansible.playbook("sluice.lb.roll_next_play", site)
    assert seen == [["web1"], ["web2"]]


def test_a_host_whose_unreachability_is_ignored_is_not_done(ansible, pair):
    pair.write_inventory(ansible, {"web2": nowhere()})
    site = wrapped(pair.deploys.task, {"debug": {}}, ignore_unreachable=True)
    ansible.playbook(site, variables=REPORT, succeeds=False)
    assert states(ansible) == "done out"


@pytest.mark.parametrize("venv", VENVS.values(), ids=VENVS)
def test_a_dependency_runs_in_each_part_of_the_rollout(folder, pair, venv):
    ansible = Ansible(folder, venv)
    pair.write_inventory(ansible)
    ansible.write("roles/base/tasks/main.yml", [pair.deploys.step("base")])
    ansible.write("roles/app/meta/main.yml", {"dependencies": ["base"]})
    ansible.write("again.yml", [{"include_role": {"name": "app"}}])
    steps = {"rolling_prepare": "again.yml", "rolling_rollback": "again.yml"}
    ansible.playbook(wrapped({"fail": {}}, hosts="web1", roles=["app"]), variables=steps, succeeds=False)
    assert pair.deploys.log == ["base web1"] * 3


def test_a_reload_while_a_host_warms_up_does_not_leave_it_in_service(ansible):
    with Fleet(["web1", "web2"], balancers=["lb"], check="check inter 1h downinter 100ms fastinter 100ms") as fleet:
        fleet.write_inventory(ansible)
        seen = []

        def reload():
            try:
                eventually(lambda: fleet.admin("web1") == {"ready"}, "its return", timeout=60)
                time.sleep(0.5)
                # Its checks now hang, so only the rollout can mark it down.
                fleet.webs["web1"].on_check = lambda: fleet.webs["web1"].released.wait(60)
                fleet.lbs["lb"].reload()
                eventually(lambda: not any(each.startswith("UP") for each in fleet.statuses("web1")), "the hold")
                seen.append("held")
            finally:
                fleet.webs["web1"].healthy = True
                fleet.webs["web1"].release()

        def deploy(host):
            fleet.webs[host].healthy = False
            threading.Thread(target=reload).start()

        fleet.deploys.deploy = deploy
        ansible.playbook(wrapped(fleet.deploys.task, hosts="web1"), variables={"put_back_timeout": 3}, succeeds=None)
    assert seen == ["held"]
