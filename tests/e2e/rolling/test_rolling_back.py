"""Getting the fleet back after a bad build, and finishing a host on a rerun."""

import json
import re
import shlex
import signal

import pytest

from support.ansible import Ansible
from support.delivery import VENVS
from support.load import Load
from support.paths import BUILD
from support.rollouts import PAIRS, REPORT, breaks, own_play, paused_at, states, words, wrapped
from support.system import eventually

BACK = {"rolling_rollback": "back.yml", **REPORT}


def write_rollback(ansible, fleet, broken=None):
    def roll_back(host):
        assert (fleet.admin(host), fleet.webs[host].in_flight, host != broken) == ({"maint"}, set(), True)
        fleet.restart(host)

    ansible.write("back.yml", [fleet.deploys.step("Back", roll_back)])


def test_the_hosts_that_were_done_go_back_newest_first_and_no_request_is_lost(ansible, rolling, four):
    four.write_inventory(ansible)
    four.deploys.deploy = breaks("web3")
    write_rollback(ansible, four)
    with Load(four.fronts.values()) as load:
        _output, last = rolling.stops(rolling_rollback_all=True, **BACK)
    assert (four.deploys.log[3:], load.failures) == (["Back web3", "Back web2", "Back web1"], [])
    assert (states(ansible), last[3]) == ("rolled_back rolled_back rolled_back untouched", "web1")
    assert (four.out(), four.entries("lb")) == ([], [])


def test_it_keeps_the_floor_and_ends_at_a_rollback_that_fails(ansible, rolling, four):
    four.write_inventory(ansible, take_out_min_available=2, **PAIRS)
    four.deploys.deploy = lambda host: {"web1": 1, "web2": 1, "web4": 1}[host]
    out = []

    def roll_back(host):
        out.append(four.out())
        assert host not in ("web3", "web2")

    ansible.write("back.yml", [four.deploys.step("Back", roll_back)])
    rolling.stops(rolling_rollback_all=True, **BACK)
    assert (out, states(ansible)) == ([["web3"], ["web3", "web4"], ["web2", "web3"]], "done out out rolled_back")


def test_without_it_the_last_message_gives_a_command_that_rolls_them_back(ansible, four):
    four.write_inventory(ansible)
    four.deploys.deploy = breaks("web3")
    write_rollback(ansible, four)
    site = own_play(four.deploys.step("upload")) + wrapped(four.deploys.task)
    output = words(ansible.playbook(site, variables=BACK, succeeds=False).stdout)
    assert "To resume with the same build, fix the cause and run the same command with -e rolling_from=web3" in output
    assert "These hosts have the new build: web1, web2. To deploy a corrected one to all, run" in output
    four.deploys.log, site = [], site + wrapped(four.deploys.task)
    ansible.playbook(site, *shlex.split(re.search(r"run that with (.*?=true)", output)[1]), variables=BACK)
    assert (four.deploys.log, states(ansible)) == (["Back web1", "Back web2"], "rolled_back rolled_back")


def test_it_needs_a_rollback(ansible, rolling, pair):
    pair.write_inventory(ansible)
    assert "rolling_rollback_all needs rolling_rollback" in rolling(rolling_rollback_all=True, succeeds=False)
    assert pair.deploys.log == []


def test_a_host_that_was_cordoned_once_it_was_done_is_passed_over(ansible, rolling, four):
    four.write_inventory(ansible)

    def deploy(host):
        if host == "web3":
            ansible.playbook("sluice.lb.cordon", "-e", "rolling_hosts=web2")
            raise RuntimeError

    four.deploys.deploy = deploy
    write_rollback(ansible, four)
    rolling.stops(rolling_rollback_all=True, **BACK)
    assert (states(ansible), four.out()) == ("rolled_back cordoned rolled_back untouched", ["web2"])


def pending(fleet):
    hosts = json.loads(fleet.record("lb").read_text()).get("hosts", {})
    return {name: each["handlers"] for name, each in hosts.items()}


def site_with_handlers(fleet, *names):
    """The copy changes something only the first time."""
    copy = {"copy": {"content": "new", "dest": "{{ playbook_dir }}/{{ inventory_hostname }}"}, "notify": "new build"}

    def while_out(host):
        assert fleet.admin(host) == {"maint"}

    handlers = [fleet.deploys.step(name, while_out) | {"listen": "new build"} for name in names]
    return wrapped(copy, fleet.deploys.task, hosts="web1", handlers=handlers, post_tasks=[fleet.deploys.step("post")])


@pytest.mark.parametrize("venv", VENVS.values(), ids=VENVS)
def test_a_rerun_runs_the_handlers_that_a_failure_left_pending(folder, pair, venv):
    ansible = Ansible(folder, venv)
    pair.write_inventory(ansible)
    pair.deploys.deploy = breaks("web1")
    site = site_with_handlers(pair, "migrate", "restart")
    assert "web1 has handlers pending: migrate, restart" in words(ansible.playbook(site, succeeds=False).stdout)

    pair.deploys.deploy, pair.deploys.log = breaks(None), []
    pair.deploys.step("restart", breaks("web1"))
    ansible.playbook(site, succeeds=False)
    assert pair.deploys.log == ["Deploy web1", "migrate web1", "restart web1"]

    pair.deploys.log = []
    ansible.playbook(site_with_handlers(pair, "migrate", "restart"))
    assert (pair.deploys.log, pair.entries("lb")) == (["Deploy web1", "restart web1", "post web1"], [])


def test_they_outlive_a_kill_and_one_that_is_gone_stops_the_rerun(ansible, pair):
    pair.write_inventory(ansible)
    site = ansible.write("site.yml", site_with_handlers(pair, "restart"))
    with paused_at(pair, "web1", lambda: ansible.start("ansible-playbook", site)):
        eventually(lambda: pending(pair) == {"web1": ["restart"]}, "the note")
    output = words(ansible.playbook(site_with_handlers(pair, "renamed"), succeeds=False).stdout)
    assert ("lacks these handlers, which an earlier run left pending: restart" in output, pair.out()) == (
        True,
        ["web1"],
    )

    # No task notifies it any more.
    ansible.playbook(wrapped(hosts="web1", handlers=[pair.deploys.step("restart")]))
    assert (pair.deploys.log[-1], pair.out()) == ("restart web1", [])


@pytest.mark.parametrize(
    ("end", "venv"), [("kill", "venv-oldest"), ("Ctrl-C", "venv-newest"), ("failure", "venv")], ids=lambda each: each
)
def test_a_task_that_ends_between_its_change_and_its_notification_still_owes_its_handler(folder, pair, end, venv):
    ansible = Ansible(folder, BUILD / venv)
    pair.write_inventory(ansible)
    handlers = [pair.deploys.step("restart"), pair.deploys.step("other")]
    unchanged = {"changed_when": False}
    tasks = [{"debug": {}, "notify": "other"}, pair.deploys.task | unchanged | {"notify": "restart"}]
    site = ansible.write("site.yml", wrapped(*tasks, hosts="web1", handlers=handlers))
    if end == "failure":
        pair.deploys.deploy = breaks("web1")
        ansible.playbook(site, succeeds=False)
    else:
        with paused_at(pair, "web1", lambda: ansible.start("ansible-playbook", site)) as playbook:
            eventually(lambda: pending(pair) == {"web1": ["restart"]}, "the note")
            if end == "Ctrl-C":
                playbook.send_signal(signal.SIGINT)
                assert "new build" not in playbook.communicate(timeout=120)[0]
    pair.deploys.deploy, pair.deploys.log = breaks(None), []
    ansible.playbook(site)
    ansible.playbook(site)
    assert (pair.deploys.log, pair.out()) == (["Deploy web1", "restart web1", "Deploy web1"], [])


def test_they_outlive_a_rollback_and_wait_for_the_play_that_has_them(ansible, pair):
    pair.write_inventory(ansible)
    pair.deploys.deploy = breaks("web1")
    write_rollback(ansible, pair)
    site = wrapped(pair.deploys.step("base"), hosts="web1") + site_with_handlers(pair, "restart")
    ansible.playbook(site, succeeds=False)
    ansible.playbook(site, variables=BACK, succeeds=False)
    assert (pair.out(), pending(pair)) == ([], {"web1": ["restart"]})

    pair.deploys.deploy, pair.deploys.log = breaks(None), []
    ansible.playbook(site)
    assert pair.deploys.log == ["base web1", "Deploy web1", "restart web1", "post web1"]
    assert not pair.record("lb").exists()
