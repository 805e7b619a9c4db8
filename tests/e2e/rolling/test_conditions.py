"""A `when` on the playbook's import, which Ansible asks anew before each task."""

import pytest

from support.ansible import Ansible
from support.delivery import VENVS
from support.rollouts import PAIRS, REPORT, imported, own_play, report, states, words

CONDITION = "no longer meets the import's `when`"


def turns(host):
    """The task that makes the condition false for that host, whichever runs it."""
    return {"set_fact": {"is_current": True}, "delegate_to": host, "delegate_facts": True}


def fails(ansible, fleet, **variables):
    """Gives the report's message."""
    site = imported({**REPORT, **variables}, when="not is_current | default(false)")
    output = ansible.playbook(site + own_play(fleet.deploys.step("Later")), succeeds=False).stdout
    written = report(ansible)
    assert (written["result"], CONDITION in written["message"], CONDITION in words(output)) == ("failed", True, True)
    assert f"Out: {', '.join(fleet.out()) or 'none'}." in written["message"]
    assert not [line for line in fleet.deploys.log if line.startswith(("Later", "Undo"))]
    return written["message"]


def test_a_condition_on_the_import_is_each_hosts_own(ansible, four):
    four.write_inventory(ansible, **PAIRS)
    output = ansible.playbook(imported(when="inventory_hostname not in ['web1', 'web3']")).stdout
    assert "Batch 1 (parallel): web2, web4" in output
    assert sorted(four.deploys.hosts) == ["web2", "web4"]


@pytest.mark.parametrize(
    ("size", "turned", "allowed", "out"),
    [(1, "web1", 0, ["web1"]), (2, "web1", 0, ["web1"]), (2, "web2", 0, ["web2"]), (2, "web2", 1, ["web2"])],
)
def test_a_host_whose_tasks_make_it_false_is_not_done(ansible, pair, size, turned, allowed, out):
    pair.write_inventory(ansible, patching_batch_size=size, take_out_min_available=0, rolling_max_failures=allowed)
    ansible.write("deploy.yml", [turns(turned), pair.deploys.task])
    ansible.write("undo.yml", [pair.deploys.step("Undo")])
    fails(ansible, pair, rolling_rollback="undo.yml")
    assert (pair.out(), turned in pair.deploys.hosts) == (out, False)


@pytest.mark.parametrize("venv", VENVS.values(), ids=VENVS)
def test_a_batch_that_it_comes_to_skip_fails_the_run(folder, four, venv):
    ansible = Ansible(folder, venv)
    four.write_inventory(ansible, **PAIRS)
    ansible.write("deploy.yml", [four.deploys.task, turns("web3")])
    assert "web3: not rolled" in fails(ansible, four)
    assert states(ansible) == "done done untouched untouched"


@pytest.mark.parametrize("turned", ["web1", "web2"])
def test_a_preparation_that_makes_it_false_fails_the_run(ansible, pair, turned):
    pair.write_inventory(ansible, patching_batch_size=1)
    ansible.write("prepare.yml", [turns(turned)])
    fails(ansible, pair, rolling_prepare="prepare.yml")
    assert (pair.deploys.hosts, pair.out()) == ([], [])
