"""Secret options, on every way that a task's arguments can take.

A copy of the collection calls `backend` secret. The binary does not know, and names it in its result.
"""

import json

import pytest

from support.accounts import PASSWORD
from support.ansible import Ansible
from support.delivery import MODULES_FILE, VENVS, Balancer, changed, copy_of_the_collection, play, results
from support.modules import failed
from support.paths import INSTALLED, PROGRAM
from support.system import eventually

SECRET = "hush-hush"
# Ansible may quote a playbook's lines.
HIDDEN = "{{ 'hush' ~ '-hush' }}"
UNPIPED = {"ansible_pipelining": False}


@pytest.fixture
def collection(folder):
    root = copy_of_the_collection(folder / "marked")
    modules = json.loads((root / MODULES_FILE).read_text())
    (root / MODULES_FILE).write_text(json.dumps(modules | {"haproxy": {"secret_options": ["backend"]}}))
    return root


def test_a_secret_stays_off_every_command_line(collection, folder, accounts):
    ansible = Ansible(folder, collections=[folder / "marked"])
    typed = {"ansible_become_password": PASSWORD}
    hosts = {
        "direct": accounts.login("plain"),
        "piped": accounts.login("admin", "root"),
        "unpiped": accounts.login("admin", "app", **UNPIPED),
        "requiretty": accounts.login("terminal", "root", **typed),
        "su": accounts.login("plain", "root", ansible_become_method="su", **typed),
        "forced_terminal": accounts.login("plain", ansible_ssh_extra_args="-tt"),
        "uncached": accounts.login("admin", "root", sluice_lb_cache=False, **UNPIPED),
    }
    ansible.inventory(lb=hosts)
    with Balancer(hosts) as lb:
        secret = lb.task(arguments={"backend": HIDDEN})
        in_background = secret | {"async": 60, "poll": 0, "when": "inventory_hostname == 'uncached'"}
        misspelled = lb.task(arguments={"bakend": HIDDEN})
        plain = {"sluice.lb.haproxy_info": {"socket": lb.tcp, "host": "in-plain-sight"}}
        output = ansible.playbook(play(secret, in_background, misspelled, lb.task(), plain), "-vvv", "-f", 7).stdout
        assert {lb.admin(f"www/{name}") for name in hosts} == {"maint"}
    for name, outcome in results(output).items():
        assert SECRET in json.dumps(outcome[0]), f"it reached the module on {name}"
    # The connection's lines hold each command, and what it printed.
    traffic = "\n".join(line for line in output.splitlines() if line.startswith("<"))
    for record in (accounts.shell("cat /var/log/sudo"), traffic):
        assert "in-plain-sight" in record, "ordinary arguments do show there"
        assert SECRET not in record
    search = f"grep -rl {SECRET} /home /var/tmp --exclude-dir=.ansible_async; :"
    eventually(lambda: accounts.shell(search) == "", "the files of arguments to go")


def test_only_short_public_arguments_without_become_take_the_command_line_by_choice(ansible, accounts):
    ansible.inventory(lb={"web1": accounts.login("admin")})
    odd = "/no/it's$UNSET!`id`\\\\\"%s\N{SNOWMAN}}"
    with Balancer(["web1"]) as lb:
        ways = {
            "short": {},
            "unlogged": {"no_log": True},
            "elevated": {"become": True},
            "long" + "g" * 900: {"vars": {"copies": 3}},
        }
        tasks = [
            lb.task(arguments={"host": f"{{{{ ['web1'] + ['mark-{way}'] * copies | default(1) }}}}"}, **keywords)
            for way, keywords in ways.items()
        ]
        output = ansible.playbook(play(*tasks, lb.task(arguments={"socket": odd})), "-vvv").stdout
        assert lb.admin("www/web1") == "maint"
    *outcomes, quoted = results(output)["web1"]
    assert [changed(outcome) for outcome in outcomes] == [True, False, False, False]
    failed(quoted, odd)
    commands = [line for line in output.splitlines() if "SSH: EXEC" in line]
    assert {way for way in ways for line in commands if f"mark-{way}" in line} == {"short"}
    # A terminal would hang up on the module if the connection dropped.
    assert not [line for line in commands if "mark-short" in line and " -tt " in line]


@pytest.mark.parametrize("version", [min(VENVS), max(VENVS)])
def test_the_output_of_a_module_that_dies_is_withheld(collection, folder, sshd, version):
    # The real binary masks its secrets, so a stand-in spills its arguments. The NUL makes it a binary to Ansible.
    spill = """#!/bin/sh
        for file; do :; done; given=$(cat "$file" || echo "$file"); echo "x$given"; echo "x$given" >&2
        [ -z "$KILL" ] || kill -9 $PPID
        exit 1
    \0"""
    (collection / PROGRAM.relative_to(INSTALLED)).write_text(spill)
    ansible = Ansible(folder, VENVS[version], [folder / "marked"])
    ansible.inventory(lb={"cached": sshd.variables(), "uncached": sshd.variables() | {"sluice_lb_cache": False}})
    secret = {"sluice.lb.haproxy": {"backend": HIDDEN}}
    tasks = secret, secret | {"environment": {"KILL": "its shell"}}, {"sluice.lb.haproxy": {"host": "in-plain-sight"}}

    output = ansible.playbook(play(*tasks), "-vvv").stdout

    outcome = results(output)
    assert SECRET not in output + json.dumps(outcome)
    for died, cut_short, plain in outcome.values():
        assert "withheld" in failed(died)["module_stdout"]
        assert cut_short.get("failed") or cut_short["unreachable"]
        assert "in-plain-sight" in failed(plain)["module_stdout"]
