"""What a task can ask for, on the oldest ansible-core, the newest and one between."""

import json
import os
import shutil

import pytest

from support.accounts import PASSWORD
from support.ansible import LOCAL, Ansible
from support.delivery import MODULES, VENVS, Balancer, changed, play, results
from support.modules import failed
from support.paths import COLLECTIONS, INSTALLED, PROGRAM, ROOT

VERSION = json.loads((INSTALLED / "MANIFEST.json").read_text())["collection_info"]["version"]


@pytest.fixture(params=VENVS)
def ansible(request, folder):
    ansible = Ansible(folder, VENVS[request.param])
    assert f"[core {request.param}." in ansible.run("ansible", "--version").stdout
    return ansible


def test_task_keywords(ansible, sshd):
    ansible.inventory(
        web={"web1": LOCAL},
        lb={"lb1": sshd.variables() | {"sluice_lb_cache": "~/{{ nickname }}", "nickname": "of-lb1"}},
    )
    servers = ["web1", "2024-01-02", "short", "grouped", "checked", "environment", "delegated", "async", "vaulted"]
    password = ansible.write("password", "secret")
    vaulted = ansible.run("ansible-vault", "encrypt_string", "--vault-password-file", password, "-n", "v", "vaulted")
    variables = ansible.write("variables.yml", f"day: 2024-01-02\n{vaulted.stdout[vaulted.stdout.index('v: ') :]}\n")
    with Balancer(servers) as lb:

        def task(host, **keywords):
            return lb.task(arguments={"host": host}, **keywords)

        shared = {"socket": lb.tcp, "backend": "www", "state": "disabled", "min_available": 0}
        tasks = {
            "local": lb.task(),
            "date": task("{{ day }}"),
            "vaulted": task(["{{ v }}"]),
            "short": {"haproxy": "host=short", "module_defaults": {"sluice.lb.haproxy": shared}},
            "grouped": {"haproxy": {"host": "grouped"}, "module_defaults": {"group/sluice.lb.haproxy": shared}},
            "checked": task("checked", check_mode=True, diff=True),
            "environment": lb.task(
                arguments={"host": "environment", "socket": "$WHERE/admin.sock"},
                environment={"WHERE": str(lb.folder), "PATH": "/no/tools/here", "ODD": "it's\n$(odd)"},
            ),
            "delegated": task("delegated", delegate_to="lb1"),
            "async": task("async", delegate_to="lb1", poll=1, **{"async": 60}),
            "braces": task("{% raw %}{{7*6}}{% endraw %}nowhere"),
            "absent": task("nowhere"),
            "mistyped": lb.task(arguments={"wiat": True}),
            "retried": lb.task(retries=2, delay=0, until="false"),
        }
        playbook = play(*tasks.values(), hosts="web", collections=["sluice.lb"])
        output = ansible.playbook(playbook, "-e", f"@{variables}", "--vault-password-file", password).stdout
        assert [name for name in servers if lb.admin(f"www/{name}") == "ready"] == ["checked"], output
    outcome = dict(zip(tasks, results(output)["web1"], strict=True))
    assert [name for name, result in outcome.items() if not result["changed"]] == list(tasks)[-4:], output
    assert "www/checked" in outcome["checked"]["diff"]["after"]
    assert any("[WARNING]" in line and "nowhere" in line for line in output.splitlines()), output
    assert not outcome["absent"]["failed"]
    failed(outcome["braces"], "{{7*6}}nowhere")  # a result is never taken for a template
    failed(outcome["mistyped"], "wiat")
    assert outcome["retried"]["attempts"] == 2
    assert "DEPRECATION" not in output
    assert len(os.listdir(sshd.home / "of-lb1")) == len(os.listdir(ansible.folder / ".cache/sluice.lb")) == 1


def test_the_tarball_installs_a_link_for_each_module_and_a_copy_works_in_a_library(ansible, folder):
    tarball = ROOT / f"dist/sluice-lb-{VERSION}.tar.gz"
    ansible.environment["ANSIBLE_COLLECTIONS_PATH"] = str(folder / "collections")
    ansible.run("ansible-galaxy", "collection", "install", tarball)
    ansible.run("ansible-galaxy", "collection", "verify", "--offline", "sluice.lb")
    binaries = folder / "collections" / PROGRAM.parent.relative_to(COLLECTIONS)
    links = {path.name: os.readlink(path) for path in binaries.glob("sluice_*")}
    assert links == {f"sluice_lb_{name}": "sluice" for name in MODULES}

    (folder / "library").mkdir()
    shutil.copy(binaries / "sluice_lb_haproxy", folder / "library")
    shutil.copy(PROGRAM, folder / "library/haproxy_info")
    shutil.rmtree(folder / "collections")
    ansible.inventory(lb={"web1": LOCAL})
    with Balancer(["web1"]) as lb:
        tasks = {"sluice_lb_haproxy": lb.task()["sluice.lb.haproxy"]}, {"haproxy_info": {"socket": lb.tcp}}
        disabled, info = results(ansible.playbook(play(*tasks)).stdout)["web1"]
        assert lb.admin("www/web1") == "maint"
    assert (changed(disabled), changed(info)) == (True, False)
    assert "web1" in str(info)


def test_become_and_fallback(ansible, accounts):
    typed = {"ansible_become_password": PASSWORD}
    hosts = {
        "piped": accounts.login("typist", "root", **typed),
        "requiretty": accounts.login("terminal", "app", ansible_pipelining=False, **typed),
        "noexec": accounts.login("noexec"),
    }
    ansible.inventory(lb=hosts)
    with Balancer(hosts) as lb:
        outcome = results(ansible.playbook(play(lb.task()), "--check", "--diff").stdout)
        assert {lb.admin(f"www/{name}") for name in hosts} == {"ready"}
    assert all(changed(outcome[name][0]) and outcome[name][0]["diff"] for name in hosts)
    assert sorted(accounts.shell("find /home -name 'sluice-*' -printf '%u '").split()) == ["app", "root"]
