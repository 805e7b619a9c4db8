"""Mitogen's strategy, which replaces the connection and half of every action."""

import pytest

from support.accounts import PASSWORD
from support.delivery import VENVS, Balancer, changed, play, results
from support.fleet import Fleet
from support.link import Link
from support.mitogen import under_mitogen
from support.modules import failed
from support.system import eventually, free_address
from support.web import Request, Web


@pytest.mark.parametrize("version", ["2.14", "2.22"])
def test_tasks_with_and_without_become(folder, accounts, version):
    ansible = under_mitogen(folder, VENVS[version])
    # Mitogen ignores the hosts' own, and root would leave a folder here that an ordinary user cannot remove.
    ansible.environment["ANSIBLE_REMOTE_TMP"] = "~/.ansible/tmp"
    hosts = {
        "direct": accounts.login("plain"),
        "elevated": accounts.login("admin", "root"),
        "requiretty": accounts.login("terminal", "app", ansible_become_password=PASSWORD, ansible_pipelining=False),
        "uncached": accounts.login("admin", "root", sluice_lb_cache=False),
    }
    ansible.inventory(lb=hosts)
    with Balancer(hosts) as lb:
        tasks = lb.task(), lb.task(), lb.task(arguments={"wiat": True})
        outcome = results(ansible.playbook(play(*tasks)).stdout)
        assert {lb.admin(f"www/{name}") for name in hosts} == {"maint"}, outcome
    for first, again, mistyped in outcome.values():
        assert (changed(first), changed(again)) == (True, False)
        failed(mistyped, "wiat")
    assert sorted(accounts.shell("find /home -name 'sluice-*' -printf '%u '").split()) == ["app", "plain", "root"]
    # Once for each of Mitogen's two interpreters, and never for a task.
    assert accounts.shell("cat /var/log/sudo").count("COMMAND=") == 2


def test_a_lost_connection_is_told_from_one_that_was_never_made(folder, sshd):
    ansible = under_mitogen(folder)
    with Link(sshd.address) as link, Web("web1") as web, Balancer(["web1"], web.address) as lb:
        ansible.inventory(lb={"web1": sshd.variables(link.address), "web2": sshd.variables(free_address())})
        request = Request(lb.front, "/hold")
        eventually(lambda: lb.sessions("www/web1") == 1)
        task = lb.task(arguments={"wait_connections": True, "wait_retries": 60, "wait_interval": 1})
        with ansible.start("ansible-playbook", ansible.write("playbook.yml", play(task))) as process:
            try:
                eventually(lambda: lb.admin("www/web1") != "ready", timeout=90)
                link.cut()
                outcome = results(process.communicate(timeout=120)[0])
            finally:
                process.kill()
        web.release()
        assert request.answer() == "web1"
    (dropped,), (refused,) = outcome["web1"], outcome["web2"]
    assert (dropped["unreachable"], refused["unreachable"]) == (True, True)
    assert "the module may have started" in dropped["msg"]
    assert "the module may have started" not in refused["msg"]
    eventually(lambda: not sshd.modules())


def test_a_rollout_with_the_roles(folder, sshd):
    """The playbook names the linear strategy, so only the roles meet Mitogen."""
    ansible = under_mitogen(folder)
    with Fleet(["web1", "web2"], balancers=["lb"]) as fleet:
        fleet.write_inventory(ansible, balancers={"lb": sshd.variables()})
        out = []
        fleet.deploys.deploy = lambda host: out.append((host, fleet.out()))
        take_out, put_back = ({"include_role": {"name": f"sluice.lb.{name}"}} for name in ("take_out", "put_back"))
        tasks = [take_out, fleet.deploys.task, put_back]
        ansible.playbook([{"hosts": "web", "serial": 1, "gather_facts": False, "tasks": tasks}])
        assert out == [("web1", ["web1"]), ("web2", ["web2"])]
        assert (fleet.out(), fleet.entries("lb")) == ([], [])
    assert sshd.sessions() == 1, "Mitogen's own"
