"""Files on the controller, secrets on their way, and the recipes of docs/maps-and-certificates.md."""

import contextlib
import http.client
import json
import os
import re
import subprocess

import pytest
import yaml

from support.accounts import Accounts
from support.ansible import LOCAL, Ansible
from support.certificates import Issued
from support.delivery import VENVS, changed, play, results
from support.haproxy import at
from support.modules import failed
from support.paths import PROGRAM, ROOT
from support.system import free_address
from support.web import Web

PAGE = (ROOT / "docs/maps-and-certificates.md").read_text()
BLOCKS = re.findall(r"```\w*\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("version", VENVS)
def test_sources_on_the_controller_and_the_order_of_a_dictionary(make_edge, folder, version):
    edge, ansible, new = make_edge(), Ansible(folder, VENVS[version]), Issued("www.test")
    ansible.inventory(lb={"lb": LOCAL})
    (folder / "files").mkdir()
    (folder / "files/list").write_bytes(b"\xef\xbb\xbf# caf\xe9\r\nb\r\na\r\n")
    (folder / "files/wide").write_text("a\n", encoding="utf-16")
    (folder / "files/www.pem").write_text(new.leaf + new.chain)
    (folder / "files/www.key").write_text(new.key)
    vault = ["--vault-password-file", ansible.write("password", "password")]
    ansible.run("ansible-vault", "encrypt", *vault, folder / "files/www.key")
    acl = {"path": str(edge.acl)}
    tasks = [
        {"sluice.lb.haproxy_acl": acl | {"src": "list"}},
        {"sluice.lb.haproxy_acl": acl | {"src": str(edge.acl), "remote_src": "yes"}},
        {"sluice.lb.haproxy_map": {"path": str(edge.map), "entries": "{{ dict([('z', 1), ('a', 2)]) }}"}},
        {"sluice.lb.haproxy_cert": {"path": str(edge.pem), "src": "www.pem", "key_src": "www.key"}},
        {"sluice.lb.haproxy_acl": acl | {"src": "missing"}},
        {"sluice.lb.haproxy_acl": acl | {"src": "wide"}},
    ]
    defaults = {"group/sluice.lb.haproxy": {"socket": edge.lb.socket, "min_available": 1, "backend": "www"}}
    *done, missing, wide = results(ansible.playbook(play(*tasks, module_defaults=defaults), *vault).stdout)["lb"]
    assert [changed(result) for result in done] == [True, False, True, True]
    assert (edge.live("acl"), edge.live(), edge.served()) == (["b", "a"], ["z 1", "a 2"], new.der)
    failed(missing, "on the controller", "remote_src")
    failed(wide, "UTF-16")


def test_the_key_shows_nowhere(make_edge, ansible, stack):
    address, accounts = free_address(), stack.enter_context(Accounts())
    edge = make_edge(global_lines=f"stats socket {at(address)} level admin")
    uncached = {"sluice_lb_cache": False, "ansible_pipelining": False}
    ansible.inventory(
        lb={
            "plain": accounts.login("plain"),
            "become": accounts.login("admin", "root"),
            "uncached": accounts.login("admin", "root", **uncached),
        }
    )
    new, other = Issued("www.test"), Issued("www.test")
    good, bad = ansible.write("good.pem", new.pem), ansible.write("bad.pem", other.leaf + new.key)
    task = {"socket": f"tcp://{at(address)}", "path": str(edge.pem), "persist": False}
    ways = [{"src": str(good)}, {"content": f"{{{{ lookup('file', '{good}') }}}}"}, {"src": str(bad)}]
    tasks = [{"sluice.lb.haproxy_cert": task | way} for way in ways]
    run = ansible.playbook(play(*tasks), "-vvv", "--diff")
    outcomes = results(run.stdout)
    for *_, refused in outcomes.values():
        failed(refused, "does not match")
    assert (len(outcomes), edge.served()) == (3, new.der)
    said = run.stdout + json.dumps(outcomes) + accounts.shell("cat /var/log/sudo") + edge.lb.log.read_text()
    assert not [line for line in new.key.splitlines()[1:-1] if line in said]


@pytest.mark.parametrize(("version", "way"), [("2.14", "uncached"), ("2.22", "ssh")])
def test_secret_entries_show_nowhere(make_edge, folder, stack, version, way):
    address, ansible = free_address(), Ansible(folder, VENVS[version])
    edge = make_edge(match=("map_str", "ip"), global_lines=f"stats socket {at(address)} level admin")
    host = stack.enter_context(Accounts()).login("plain") if way == "ssh" else LOCAL | {"sluice_lb_cache": False}
    ansible.inventory(lb={"lb": host})
    keys = ansible.write("keys", "sesame1 1\nsesame1 2\n")
    vault = ["--vault-password-file", ansible.write("password", "password")]
    ansible.run("ansible-vault", "encrypt", *vault, keys)
    task = {"socket": f"tcp://{at(address)}", "path": str(edge.map), "persist": False}
    tasks = [
        {"sluice.lb.haproxy_map": task | {"src": str(keys)}},
        {"sluice.lb.haproxy_acl": task | {"src": str(keys), "path": str(edge.acl)}},
        {"sluice.lb.haproxy_map": task | {"content": "{{ 'SESAME2 1\nSESAME2 2' | lower }}"}, "no_log": True},
    ]
    run = ansible.playbook(
        [{"hosts": "lb", "gather_facts": False, "ignore_errors": True, "tasks": tasks}], *vault, "-vvv", "--diff"
    )
    assert (edge.answer("sesame1"), edge.answer("sesame2"), run.stdout.count("ignored=1")) == ("1", "1", 1)
    assert "hidden entries change" in run.stdout
    assert "sesame" not in run.stdout + (run.stderr or "")


class Site:
    """The page's own configuration."""

    def __init__(self, make_edge, stack):
        self.front, self.webs = free_address(), [stack.enter_context(Web(name)) for name in ("blue", "green")]
        proxies = next(block for block in BLOCKS if "frontend" in block).replace("{", "{{").replace("}", "}}")
        proxies = proxies.replace("/etc/haproxy", "{files}").replace(":80\n", f"{at(self.front)}\n")
        proxies = proxies.replace(":443", "{files}/tls.sock")
        for number, web in zip((11, 12), self.webs, strict=True):
            proxies = proxies.replace(f"192.0.2.{number}:8080", at(web.address))
        texts = {"blocked.acl": "", "maintenance.acl": "", "routes.map": "www.example.com blue\n"}
        self.edge = make_edge(texts | {"certs/www.pem": Issued("www.test").pem}, proxies=proxies)

    def recipe(self, start):
        return next(block for block in BLOCKS if block.startswith(start)).replace("/etc/haproxy", str(self.edge.files))

    def run(self, ansible, start, **variables):
        defaults = {"group/sluice.lb.haproxy": {"socket": self.edge.lb.socket}}
        ansible.inventory(lb={"lb": LOCAL})
        tasks = yaml.safe_load(self.recipe(start))
        ansible.playbook(
            [{"hosts": "lb", "gather_facts": False, "module_defaults": defaults, "tasks": tasks}], variables=variables
        )

    def answers(self):
        """Now, and after a reload."""
        now = self._answer()
        self.edge.lb.reload()
        return {now, self._answer()}

    def _answer(self):
        with contextlib.closing(http.client.HTTPConnection(*self.front, timeout=30)) as connection:
            connection.request("GET", "/", headers={"Host": "www.example.com"})
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else f"status {response.status}"


def test_the_recipes(make_edge, stack, ansible):
    site = Site(make_edge, stack)
    site.run(ansible, "- name: Send", colour="green")
    assert site.answers() == {"green"}
    site.run(ansible, "- name: Switch", maintenance=True)
    assert site.answers() == {"status 503"}
    site.run(ansible, "- name: Switch", maintenance=False)
    assert site.answers() == {"green"}
    site.run(ansible, "- name: Block", address="127.0.0.0/8")
    assert site.answers() == {"status 403"}
    new = Issued("www.test")
    ansible.write("www.pem", new.pem)
    site.run(ansible, "- name: Renew")
    assert site.edge.served() == new.der


def test_the_certbot_hook(make_edge, stack, folder):
    site, new = Site(make_edge, stack), Issued("www.test")
    (folder / "fullchain.pem").write_text(new.leaf + new.chain)
    (folder / "privkey.pem").write_text(new.key)
    hook = site.recipe("#!/bin/sh").replace("/run/haproxy/admin.sock", site.edge.lb.socket)
    environment = {"RENEWED_LINEAGE": str(folder), "PATH": f"{PROGRAM.parent}:{os.defpath}"}
    subprocess.run(["sh", "-c", hook], env=environment, check=True, capture_output=True)
    assert site.edge.served() == new.der
