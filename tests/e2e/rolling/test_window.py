"""rolling_window: the next host goes as soon as one is back."""

import pytest

from support.ansible import Ansible
from support.delivery import VENVS
from support.fleet import Fleet
from support.load import Load
from support.rollouts import REPORT, breaks, nowhere, states, words, wrapped
from support.system import eventually

NOTIFY = {"debug": {}, "changed_when": True, "notify": "Deploy"}


@pytest.mark.parametrize("venv", VENVS.values(), ids=VENVS)
def test_the_others_pass_a_slow_host(folder, fleet, venv):
    ansible, together = Ansible(folder, venv), []
    fleet.write_inventory(ansible, rolling_window="50%")

    def deploy(host):
        together.append(fleet.out())
        assert fleet.admin(host) == {"maint"}
        eventually(lambda: host != "web1" or "web4" in fleet.deploys.hosts, "the others", timeout=120)
        fleet.restart(host)

    fleet.deploys.deploy = deploy
    ansible.write("notify.yml", [NOTIFY])
    with Load(fleet.fronts.values()) as load:
        ansible.playbook(wrapped({"include_tasks": "notify.yml"}, handlers=[fleet.deploys.task]), variables=REPORT)
    assert (states(ansible), load.failures, max(map(len, together)), fleet.out()) == ("done done done done", [], 2, [])


def test_it_narrows_to_what_the_floor_allows_and_keeps_to_zones(ansible, four):
    four.write_inventory(
        ansible,
        {name: {"patching_zone": "a"} for name in ("web2", "web3", "web4")},
        rolling_window=4,
        take_out_min_available=2,
    )
    together = []
    four.deploys.deploy = lambda _: together.append(four.out())
    ansible.playbook(wrapped(four.deploys.task))
    assert (max(map(len, together)) <= 2, together[-1], len(together), four.out()) == (True, ["web1"], 4, [])


def test_failures_are_rolled_back_or_left_out_and_one_too_many_stops_it(ansible):
    with Fleet([f"web{number}" for number in range(1, 7)], ["lb"]) as fleet:
        fleet.write_inventory(ansible, {"web3": nowhere()}, rolling_window=2, rolling_rollback="back.yml", **REPORT)
        fleet.deploys.deploy = breaks("web1")
        ansible.write("back.yml", [fleet.deploys.step("Back")])
        ansible.playbook(wrapped(fleet.deploys.task), variables={"rolling_max_failures": 2}, succeeds=False)
        assert (states(ansible), fleet.out()) == ("rolled_back done out done done done", ["web3"])
        ansible.playbook(
            wrapped(fleet.deploys.task, hosts="web:!web3"), variables={"rolling_window": 1}, succeeds=False
        )
        assert states(ansible) == "rolled_back untouched untouched untouched untouched"


@pytest.mark.parametrize("is_included", [False, True])
def test_what_needs_the_hosts_in_step_is_refused(ansible, pair, is_included):
    pair.write_inventory(ansible, rolling_window=1)
    once = pair.deploys.task | {"run_once": True}
    task = {"include_tasks": str(ansible.write("once.yml", [once]))} if is_included else once
    assert "run_once" in words(ansible.playbook(wrapped(task), succeeds=False).stdout)
    assert (pair.deploys.log, pair.out()) == ([], ["web1"] * is_included)
