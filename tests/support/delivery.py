"""A balancer and a play for the tests that only care whether, and how, a module arrives."""

import base64
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from support.haproxy import HAProxy, at
from support.paths import BUILD, COLLECTIONS, INSTALLED, ROOT, VENV
from support.system import free_address

VENVS = {"2.14": BUILD / "venv-oldest", "2.19": VENV, "2.22": BUILD / "venv-newest"}
MODULES_FILE = "plugins/plugin_utils/delivery/modules.json"
MODULES = sorted(json.loads((ROOT / "collection" / MODULES_FILE).read_text()))


class Balancer(HAProxy):
    """Backend `www` has the named servers. Every user can reach `tcp`, its admin socket."""

    def __init__(self, servers, address=("127.0.0.1", 1)):
        self.front, self._admin = free_address(), at(free_address())
        self.tcp = f"tcp://{self._admin}"
        lines = "".join(f"  server {name} {at(address)}\n" for name in servers)
        super().__init__(
            f"listen www\n  bind {at(self.front)}\n{lines}", global_lines=f"stats socket {self._admin} level admin"
        )

    def task(self, state="disabled", arguments=(), **keywords):
        """By default it takes out the server that is named like the inventory host."""
        common = {"socket": self.tcp, "backend": "www", "host": "{{ inventory_hostname }}", "state": state}
        # These tests empty the pool, and pad arguments with names that it lacks.
        common |= {"min_available": 0, "fail_on_not_found": False}
        return {"sluice.lb.haproxy": {**common, **dict(arguments)}, **keywords}


def project_files():
    """As they are now, committed or not."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")[:-1]
    return [Path(name) for name in names if os.path.lexists(ROOT / name)]


def copy_of_the_collection(collections):
    """Installs a copy in that folder, for a test to alter, and returns the copy's root."""
    return shutil.copytree(INSTALLED, collections / INSTALLED.relative_to(COLLECTIONS), symlinks=True)


def play(*tasks, hosts="all", **keywords):
    """A play that goes on after failures and prints every result, for `results` to read."""
    names = [f"result_{index}" for index in range(len(tasks))]
    steps = [{**task, "register": name} for task, name in zip(tasks, names, strict=True)]
    show = "RESULTS {{ inventory_hostname }} {{ [" + ", ".join(names) + "] | to_json | b64encode }}"
    keywords |= {"hosts": hosts, "gather_facts": False, "ignore_errors": True, "ignore_unreachable": True}
    return [{**keywords, "tasks": [*steps, {"ansible.builtin.debug": {"msg": show}}]}]


def results(output):
    """Each host's list of results."""
    found = re.findall(r'"msg": "RESULTS (\S+) ([\w+/=]+)"', output)
    assert found, output
    return {host: json.loads(base64.b64decode(text)) for host, text in found}


def changed(result):
    assert not result.get("failed"), result
    assert not result.get("unreachable"), result
    return result["changed"]
