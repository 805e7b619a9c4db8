"""Handlers run while their host is out, or the rollout says that they did not."""

import pytest

from support.ansible import Ansible
from support.paths import BUILD
from support.rollouts import SEQUENTIAL, failures, own_play, role

NOTIFY = {"debug": {}, "changed_when": True}


def chain(fleet, length):
    """Each notifies the one above it, and the last to run deploys."""
    links = ({**NOTIFY, "name": f"link {n}", "notify": f"link {n - 1}"} for n in range(1, length))
    return [{**fleet.deploys.task, "name": "link 0"}, *links]


@pytest.mark.parametrize("where", ["playbook", "own play"])
def test_a_chain_that_goes_back_up_three_times_runs_while_the_host_is_out(ansible, rolling, pair, where):
    pair.write_inventory(ansible, **SEQUENTIAL)
    seen, task = [], {**NOTIFY, "notify": "link 3"}
    pair.deploys.deploy = lambda host: seen.append((host, pair.admin(host)))
    if where == "playbook":
        ansible.write("deploy.yml", [task])
        rolling("--limit", "web1", rolling_handlers=str(ansible.write("handlers.yml", chain(pair, 4))))
    else:
        ansible.playbook(own_play(role("take_out"), task, role("put_back"), hosts="web1", handlers=chain(pair, 4)))
    assert (seen, pair.out()) == ([("web1", {"maint"})], [])


@pytest.mark.parametrize("venv", ["venv-oldest", "venv", "venv-newest"])
def test_a_longer_chain_fails_its_host_and_no_other_kind_of_handler_does(folder, pair, venv):
    ansible = Ansible(folder, venv=BUILD / venv)
    pair.write_inventory(ansible, take_out_min_available=0, patching_batch_size=2)
    others = [
        {"debug": {}, "run_once": True},
        {"debug": {}, "when": False},
        {"meta": "noop"},
        {"include_tasks": str(ansible.write("included.yml", [{"debug": {}}]))},
    ]
    ansible.write("handlers.yml", [*chain(pair, 5), *({**other, "listen": "others"} for other in others)])
    only_web2 = {"when": "inventory_hostname == 'web2'"}
    ansible.write("deploy.yml", [{**NOTIFY, "notify": "others"}, {**NOTIFY, "notify": "link 4", **only_web2}])
    variables = {"rolling_hosts": "web", "rolling_tasks": "deploy.yml", "rolling_handlers": "handlers.yml"}
    output = ansible.playbook([{"import_playbook": "sluice.lb.rolling"}], variables=variables, succeeds=False).stdout
    assert "web2 failed: these handlers were notified and did not run: link 0." in output
    assert (failures(output), pair.out(), pair.deploys.hosts) == (["web2"], ["web2"], [])
