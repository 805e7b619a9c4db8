"""Runs the role stack_teardown against moto, and builds environments for it to retire."""

import re
import tarfile
from typing import NamedTuple

import yaml

from support.ansible import Ansible
from support.paths import INSTALLED

ROLE = INSTALLED / "roles/stack_teardown"
MANUAL = INSTALLED / "docs/teardown.md"


def examples():
    """The manual's YAML blocks."""
    return [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)]


def prefixed(arguments):
    return {f"stack_teardown_{name}": value for name, value in arguments.items()}


def archived(path):
    """An archive's files, by their absolute paths."""
    with tarfile.open(path) as archive:
        return {member.name[1:]: archive.extractfile(member).read().decode() for member in archive if member.isfile()}


class Outcome(NamedTuple):
    error: str
    output: str


class Teardown(Ansible):
    """Arguments are the role's variables without their prefix."""

    def __init__(self, folder, aws, **options):
        super().__init__(folder, **aws.environment, PYTHONUNBUFFERED="1", **options)
        self.inventory()
        self._shared = {"poll_interval": 1, "timeout": 200, "start_timeout": 100, "endpoint_url": aws.url}

    def command(self, arguments, *flags):
        variables = self.write("environment.yml", prefixed({**self._shared, **arguments}))
        return "ansible-playbook", "sluice.lb.stack_teardown", "-e", f"@{variables}", *flags

    def retire(self, arguments, *flags, succeeds=True):
        return self.run(*self.command(arguments, *flags), succeeds=succeeds).stdout

    def each(self, cases, *flags):
        """Run the role once for each of `cases` in one play, and give an Outcome for each."""
        tasks = []
        for arguments in cases:
            role = {"include_role": {"name": "sluice.lb.stack_teardown"}}
            report = {"debug": {"msg": "<error>{{ ansible_failed_result.msg }}</error>"}}
            tasks.append({"name": "<case>", "debug": {"msg": ""}})
            tasks.append({"block": [role], "rescue": [report], "vars": prefixed({**self._shared, **arguments})})
        output = self.playbook([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}], *flags).stdout
        parts = output.split("TASK [<case>]")[1:]
        assert len(parts) == len(cases), output
        return [Outcome("".join(re.findall("<error>(.*)</error>", part)), part) for part in parts]

    def evidence(self):
        """Each run's folder, the oldest first."""
        return sorted((self.folder / "teardown-evidence").iterdir())


class Environment:
    """A built stack whose bastion is `sshd`, with an installer's folder in its home."""

    # Like openshift-install, it needs metadata.json, and removes it once it has succeeded.
    INSTALLER = """#!/bin/sh
        printf '%s\\n' "$@" >>"$HOME/runs"
        echo "destroying with $INSTALLER_TOKEN" | tee installer.log
        while [ -e "$HOME/hold" ]; do sleep 0.1; done
        [ ! -e "$HOME/broken" ] && rm metadata.json
    """

    def __init__(self, aws, sshd, status=None, cluster_dir="cluster", user="student", tags=()):
        aws.next_public_address = sshd.address[0]
        self.stack = aws.stack(status, user=user, tags=tags)
        self.bastion = self.stack.resource_map["Bastion"]
        self.tag = f"kubernetes.io/cluster/{self.stack.name}"
        self.home, self.cluster_dir = sshd.home, sshd.home / cluster_dir
        self.cluster_dir.mkdir(exist_ok=True)
        (self.cluster_dir / "metadata.json").write_text("{}")
        self.installer = self.home / "openshift-install"
        self.installer.write_text(self.INSTALLER)
        self.installer.chmod(0o755)
        connection = {**sshd.variables(), "ansible_async_dir": str(self.home / "async")}
        del connection["ansible_host"], connection["ansible_connection"]  # the role's to find
        self.arguments = {
            "name": self.stack.name,
            "cluster_tag": self.tag,
            "cluster_dir": cluster_dir,
            "destroy_command": [str(self.installer), "destroy"],
            "bastion_vars": connection,
        }

    def runs(self):
        """The installer's arguments, of all its runs."""
        runs = self.home / "runs"
        return runs.read_text().splitlines() if runs.exists() else []
