"""Logins and logouts that print."""

import json

from support.accounts import PASSWORD
from support.delivery import Balancer, changed, play, results
from support.modules import failed

# Both would pass for a result.
HOOKS = """echo '{"changed": false, "from": "login"}'; trap 'echo "{\\"changed\\": false}"' EXIT"""


def test_json_from_a_login_or_a_logout_is_not_the_result(ansible, accounts):
    unpiped = {"ansible_pipelining": False, "ansible_become_password": PASSWORD}
    hosts = {
        "direct": accounts.login("plain"),
        "piped": accounts.login("admin", "root"),
        "terminal": accounts.login("terminal", "app", **unpiped),
        "uncached": accounts.login("plain", sluice_lb_cache=False),
    }
    # bash reads this file for a command from sshd. With a trap set, it outlives the command.
    accounts.shell("sed -i '/^root:/!s,/bin/sh$,/bin/bash,' /etc/passwd")
    for user in ("plain", "admin", "terminal"):
        accounts.shell(f"cat >~/.bashrc <<'END'\n{HOOKS}\nEND", user)
    assert json.loads(accounts.shell("/bin/echo", "plain").splitlines()[-1]) == {"changed": False}
    ansible.inventory(lb=hosts)
    with Balancer(hosts) as lb:
        outcome = results(ansible.playbook(play(lb.task(), lb.task(arguments={"wiat": True}))).stdout)
        assert {lb.admin(f"www/{name}") for name in hosts} == {"maint"}, outcome
    for name in hosts:
        assert changed(outcome[name][0])
        failed(outcome[name][1], "wiat")
