"""Lost connections and killed modules."""

import contextlib
import os
import signal

import pytest

from support.ansible import Ansible
from support.delivery import VENVS, Balancer, changed, play, results
from support.link import Link
from support.modules import failed
from support.system import eventually
from support.web import Request, Web

WAIT = {"wait_connections": True, "wait_retries": 60, "wait_interval": 1}
RETRIES = {"ansible_ssh_retries": 3}


@contextlib.contextmanager
def waiting_task(ansible):
    """Yields while a task waits for a session to end. A rerun follows it in the play."""
    with Web("web1") as web, Balancer(["web1"], web.address) as lb:
        request = Request(lb.front, "/hold")
        eventually(lambda: lb.sessions("www/web1") == 1)
        playbook = ansible.write("playbook.yml", play(lb.task(arguments=WAIT), lb.task(arguments=WAIT)))
        outcome = []
        with ansible.start("ansible-playbook", playbook) as process:
            try:
                eventually(lambda: lb.admin("www/web1") != "ready", timeout=90)
                yield web, outcome
                outcome += results(process.communicate(timeout=120)[0])["web1"]
            finally:
                process.kill()
        assert request.answer() == "web1"
        assert lb.admin("www/web1") == "maint"


# Ansible's retries change with its version, so each way of delivery meets the oldest and the newest.
@pytest.mark.parametrize("version", [min(VENVS), max(VENVS)])
@pytest.mark.parametrize("cache", [True, False])
def test_a_task_whose_connection_drops_is_unreachable_and_is_not_sent_again(folder, sshd, cache, version):
    ansible = Ansible(folder, VENVS[version])
    with Link(sshd.address) as link:
        link.refusals = 1
        ansible.inventory(lb={"web1": sshd.variables(link.address) | RETRIES | {"sluice_lb_cache": cache}})
        with waiting_task(ansible) as (web, outcome):
            link.cut()
            # Sent again, the task would now succeed.
            web.release()
    dropped, rerun = outcome
    assert dropped["unreachable"] is True
    assert "the module may have started, so it was not sent again" in dropped["msg"]
    assert not rerun["failed"]
    eventually(lambda: not sshd.modules())


def test_a_killed_module_fails_and_is_not_started_again(ansible, sshd):
    ansible.inventory(lb={"web1": sshd.variables() | RETRIES})
    with waiting_task(ansible) as (web, outcome):
        (module,) = sshd.modules()
        os.kill(module, signal.SIGKILL)
        web.release()
    killed, rerun = outcome
    assert failed(killed, "ended without a result (status 137)")["changed"] is True
    assert not rerun["failed"]


def test_ssh_retries_still_cover_connecting_and_uploading(ansible, sshd):
    with Link(sshd.address) as link, Balancer(["web1"]) as lb:
        ansible.inventory(lb={"web1": sshd.variables(link.address) | RETRIES})
        link.refusals, link.cut_after = 2, 200_000

        (result,) = results(ansible.playbook(play(lb.task())).stdout)["web1"]

        assert (link.refusals, link.cut_after) == (0, None)
        assert lb.admin("www/web1") == "maint"
    assert changed(result)


def test_an_upload_that_is_cut_leaves_nothing_and_changes_nothing(ansible, sshd):
    with Link(sshd.address) as link, Balancer(["web1"]) as lb:
        ansible.inventory(lb={"web1": sshd.variables(link.address)})
        link.cut_after = 200_000

        (result,) = results(ansible.playbook(play(lb.task())).stdout)["web1"]

        assert lb.admin("www/web1") == "ready"
    assert result["unreachable"] is True
    eventually(lambda: os.listdir(sshd.home / ".cache/sluice.lb") == [], "the partial upload to go")
