"""A playbook that is interrupted or killed."""

import os
import signal
import uuid

import pytest

from support.ansible import Ansible
from support.delivery import VENVS
from support.processes import marked, owned
from support.rollouts import own_play, paused_at, report, role, states, wrapped
from support.system import eventually
from support.web import Request

WITH_REPORT = ("-e", "rolling_report=report.json")


def start(ansible, site):
    """Gives the playbook, and a function for the processes that are left of it."""
    mark = ansible.environment["MARK"] = uuid.uuid4().hex
    playbook = ansible.start("ansible-playbook", ansible.write("site.yml", site), *WITH_REPORT, start_new_session=True)
    return playbook, lambda: marked(mark)


@pytest.mark.parametrize(
    ("by", "number"),
    [("wrap", signal.SIGTERM), ("wrap", signal.SIGINT), ("wrap", signal.SIGKILL), ("roles", signal.SIGTERM)],
)
def test_a_host_whose_tasks_had_not_begun_goes_back(ansible, fleet, by, number):
    fleet.write_inventory(ansible)
    held = Request(fleet.fronts["lb1", "www"], "/hold")
    eventually(lambda: fleet.webs["web1"].in_flight)
    roles = own_play(role("take_out"), fleet.deploys.task, role("put_back"), serial=1)
    playbook, left = start(ansible, wrapped(fleet.deploys.task) if by == "wrap" else roles)
    with owned(playbook):
        eventually(lambda: fleet.admin("web1") == {"drain", "maint"}, "the drain", timeout=120)
        os.killpg(playbook.pid, number)
        output = playbook.communicate(timeout=60)[0]
    eventually(lambda: not left(), "our processes to end", timeout=8)
    fleet.webs["web1"].release()
    assert (held.answer(), fleet.deploys.log, fleet.out(), fleet.entries("lb1"), fleet.entries("lb2")) == (
        "web1",
        [],
        [],
        [],
        [],
    )
    assert (states(ansible), report(ansible)["result"]) == (" ".join(["untouched"] * 4), "failed")
    assert ("Out: none. Untouched: web1, web2" in output) == (by == "wrap" and number != signal.SIGKILL)


@pytest.mark.parametrize("venv", VENVS.values(), ids=VENVS)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_host_whose_tasks_had_begun_stays_out_and_is_released(folder, pair, venv, number):
    ansible, left = Ansible(folder, venv), []
    pair.write_inventory(ansible)

    def begin():
        playbook, *left[:] = start(ansible, wrapped(pair.deploys.task))
        return playbook

    with paused_at(pair, "web1", begin) as playbook:
        os.kill(playbook.pid, number) if number == signal.SIGTERM else os.killpg(playbook.pid, number)
        output = playbook.communicate(timeout=60)[0]
    assert ("Done: none. Out: web1. Untouched: web2" in output, states(ansible)) == (True, "out untouched"), output
    assert (playbook.returncode != 0, pair.out(), {entry["hold"]["held"] for entry in pair.entries("lb")}) == (
        True,
        ["web1"],
        {False},
    )
    eventually(lambda: not left[0](), "our processes to end", timeout=8)
