"""Runs Ansible's own commands against the installed collection, apart from the user's set-up."""

import json
import os
import subprocess
import sys
import uuid

from support.paths import COLLECTIONS, THIRD_PARTY, VENV
from support.processes import FAMILY

LOCAL = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}


class Ansible:
    """Works in `folder`, which is also HOME. Commands return a CompletedProcess with all output in stdout."""

    def __init__(self, folder, venv=VENV, collections=(COLLECTIONS, THIRD_PARTY), **environment):
        self.folder, self._venv = folder, venv
        (folder / "ansible.cfg").touch()
        self.environment = {
            "PATH": f"{venv}/bin:{os.environ['PATH']}",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ANSIBLE_CONFIG": str(folder / "ansible.cfg"),
            "ANSIBLE_INVENTORY": str(folder / "inventory.json"),
            "ANSIBLE_COLLECTIONS_PATH": ":".join(map(str, collections)),
            "ANSIBLE_REMOTE_TMP": str(folder / "remote-tmp"),
            "ANSIBLE_PIPELINING": "true",
            **environment,
        }

    def write(self, name, content):
        """Write text as it is, and anything else as JSON, which is YAML too."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def inventory(self, **groups):
        """Each group maps host names to their variables."""
        self.write("inventory.json", {group: {"hosts": hosts} for group, hosts in groups.items()})

    def start(self, program, *arguments, **options):
        return subprocess.Popen(
            [self._venv / "bin" / program, *map(str, arguments)],
            cwd=self.folder,
            env={**self.environment, FAMILY: uuid.uuid4().hex},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def run(self, program, *arguments, succeeds=True, timeout=600):
        """`succeeds` is None where either outcome will do."""
        with self.start(program, *arguments) as process:
            try:
                output = process.communicate(timeout=timeout)[0]
            finally:
                process.kill()
        assert succeeds in (None, process.returncode == 0), output
        return subprocess.CompletedProcess(process.args, process.returncode, output)

    def playbook(self, playbook, *arguments, variables=None, **options):
        """Run a playbook by its name or path, or from a list of plays."""
        if isinstance(playbook, list):
            playbook = self.write("playbook.yml", playbook)
        extra = ["-e", json.dumps(variables)] if variables else []
        return self.run("ansible-playbook", playbook, *extra, *arguments, **options)
