"""A real sshd on loopback that lets the current user in with a throwaway key."""

import contextlib
import getpass
import os
import shutil
import subprocess
from pathlib import Path

from support.system import answers, daemon, eventually, free_address, scratch


class Sshd(contextlib.ExitStack):
    """`with Sshd() as sshd:`; `sshd.variables()` are a host's inventory variables.

    Sessions get `sshd.home` as HOME, and `path` as PATH if given. `wrapper` is a command to run sshd under.
    """

    def __init__(self, config="", wrapper=(), path=None):
        super().__init__()
        self._config, self._wrapper, self._path = config, wrapper, path

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = folder = stack.enter_context(scratch())
            self.address, self.home, self.log = free_address(), folder / "home", folder / "log"
            self.home.mkdir(0o700)
            for key in ("host_key", "key"):
                subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
            (folder / "known_hosts").write_text("sluice-test " + (folder / "host_key.pub").read_text())
            # The first value of a keyword wins.
            (folder / "sshd_config").write_text(f"""
                {self._config}
                ListenAddress {self.address[0]}:{self.address[1]}
                HostKey {folder}/host_key
                AuthorizedKeysFile {folder}/key.pub
                AuthenticationMethods publickey
                KexAlgorithms curve25519-sha256
                StrictModes no
                PidFile none
                MaxSessions 100
                MaxStartups 100
                SetEnv HOME={self.home} {f"PATH={self._path}" if self._path else ""}
                LogLevel VERBOSE
                Subsystem sftp internal-sftp
            """)
            if os.geteuid() == 0:
                os.makedirs("/run/sshd", exist_ok=True)
            sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
            assert sshd, "sshd is missing: run `make setup`"
            command = [*self._wrapper, sshd, "-D", "-e", "-f", folder / "sshd_config"]
            self.process = stack.enter_context(daemon(command, self.log))
            stack.callback(self.close_shared_connections)
            eventually(lambda: answers(self.address), "sshd to listen")
            self.push(stack.pop_all())
        return self

    def sessions(self):
        """How many commands and file transfers clients have started."""
        return self.log.read_text().count("Starting session:")

    def modules(self):
        """The ids of the processes that run a program from the home of this sshd's sessions."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(process / "exe").startswith(str(self.home)):
                    found.append(int(process.name))
        return found

    def close_shared_connections(self):
        for control in self.folder.glob("control-*"):
            subprocess.run(["ssh", "-F", "none", "-S", control, "-O", "exit", "any"], capture_output=True, check=False)

    def variables(self, address=None, user=None):
        """`address` replaces sshd's own, for a proxy in front of it."""
        host, port = address or self.address
        options = {
            "ControlMaster": "auto",
            "ControlPersist": 120,
            "ControlPath": self.folder / "control-%r-%h-%p",
            "HostKeyAlias": "sluice-test",
            "UserKnownHostsFile": self.folder / "known_hosts",
            "IdentitiesOnly": "yes",
        }
        # Unless it is root, sshd drops a session whose terminal it cannot give to the group tty.
        terminal = {} if os.geteuid() == 0 or self._wrapper else {"ansible_ssh_use_tty": False}
        return {
            **terminal,
            "ansible_connection": "ssh",
            "ansible_host": host,
            "ansible_port": port,
            "ansible_user": user or getpass.getuser(),
            "ansible_ssh_private_key_file": str(self.folder / "key"),
            "ansible_ssh_args": "-F none " + " ".join(f"-o {name}={value}" for name, value in options.items()),
            "ansible_remote_tmp": str(self.home / "tmp"),
            "ansible_async_dir": str(self.home / "async"),
            "ansible_python_interpreter": "/usr/bin/python3",
        }
