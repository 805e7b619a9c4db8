"""A real sshd with real users, sudo and odd homes, which exist only in its own namespaces: see accounts.sh."""

import contextlib
import os
import shlex
import subprocess
from pathlib import Path

from support.sshd import Sshd
from support.system import scratch

PASSWORD = "open sesame"


class Accounts(Sshd):
    """Needs root, or sudo."""

    def __init__(self):
        # Any SetEnv here displaces the one that gives all users the same HOME.
        super().__init__("SetEnv LANG=C\nPermitRootLogin yes")

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            lifeline = stack.enter_context(scratch()) / "lifeline"
            os.mkfifo(lifeline)
            holder = stack.enter_context(open(lifeline, "r+b", buffering=0))
            as_root = []
            if os.geteuid():
                as_root = ["sudo", "-n"]
                allowed = subprocess.run([*as_root, "true"], start_new_session=True, check=False).returncode == 0
                assert allowed, "tests with several users need root, or sudo without a password"
            script = Path(__file__).with_suffix(".sh")
            self._wrapper = [*as_root, "unshare", "--mount", "--pid", "--fork", "--mount-proc", script, lifeline]
            super().__enter__()
            # sshd reads the authorized key as each user.
            self.folder.chmod(0o711)
            self.push(stack.pop_all())
        # An ordinary user cannot signal root's processes.
        self.callback(self.process.wait, 20)
        self.callback(holder.close)
        self.callback(self.close_shared_connections)
        return self

    def login(self, user, become=None, **variables):
        """A host's inventory variables."""
        host = {**self.variables(user=user), "ansible_remote_tmp": "~/.ansible/tmp"}
        host |= {"ansible_system_tmpdirs": ["/var/tmp"], "ansible_async_dir": "~/.ansible_async"}
        if become:
            host |= {"ansible_become": True, "ansible_become_user": become}
        return host | variables

    def shell(self, command, user="root"):
        host = self.variables(user=user)
        ssh = ["ssh", *shlex.split(host["ansible_ssh_args"]), "-i", host["ansible_ssh_private_key_file"]]
        ssh += ["-p", str(host["ansible_port"]), f"{user}@{host['ansible_host']}", command]
        done = subprocess.run(ssh, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout
