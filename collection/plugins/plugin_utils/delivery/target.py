# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Runs scripts on the target, whatever the connection and its settings."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from shlex import quote
from typing import Any, NamedTuple

from ansible.errors import AnsibleActionFail, AnsibleAuthenticationFailure, AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery import connections, frames, scripts

# Linux allows 128 KiB for one argument, and quoting adds to it.
MAX_INLINE_BYTES = 16 << 10
# The lower limit for when piping would work too: Dropbear takes a command of 9,000 bytes at most, script included.
MAX_SHORTCUT_BYTES = 2 << 10
# Room on a command line for the name of a temporary file.
MAX_PATH_BYTES = 512
# What OpenSSH says when it fails before it has sent the command.
NEVER_CONNECTED = re.compile(
    r"ssh: connect to host|ssh: Could not resolve|_exchange_identification|during banner exchange"
    r"|Permission denied \((publickey|password|keyboard|gssapi|hostbased)|Host key verification failed"
)
STATUS_LINE = re.compile(rf"^{re.escape(frames.MARK)} (\w+) ?([^\r\n]*)", re.MULTILINE)
ASKS_FOR_TERMINAL = re.compile(r"(^|\s)-[46AaCqvXx]*t|(?i:requesttty)")
WITHHELD = "(withheld, because the task has a secret option)"


class MayHaveStartedError(AnsibleConnectionFailure):
    """The connection failed, and the module may have changed something."""


class Reply(NamedTuple):
    """The WORD and DETAIL of a script's last status line, and all that it printed."""

    word: str
    detail: str
    stdout: str
    stderr: str


class TargetAction(ActionBase):
    _module_is_next = False
    _needs_terminal = False
    _has_secret = False

    def _script(self, script: str, data: bytes | None = None, inline: str | None = None, become: bool = True) -> Reply:
        """Run a script on `data`. `inline` is a module's arguments as text, if they may show on a command line."""
        done = self._send_script(script, data, inline, become)
        said = STATUS_LINE.findall(done["stdout"])
        if not said and "must have a tty to run sudo" in done["stderr"] and self._can_pipe():
            # sudo refused, so nothing ran.
            self._needs_terminal = True
            return self._script(script, data, inline, become)
        if not said:
            output = self._shown(f"{done['stdout']}\n{done['stderr']}".strip()[-2000:])
            raise AnsibleActionFail(
                f"the target's shell did not finish the command (status {done['rc']}): {output or 'no output'}\n"
                "Check the target's shell and become settings. The module may have started; running it again is safe."
            )
        return Reply(said[-1][0], said[-1][1], done["stdout"], done["stderr"])

    def _send_script(self, script: str, data: bytes | None, inline: str | None, become: bool) -> Any:
        """Sends the script and its data in the quickest way that the connection allows."""
        command = f"/bin/sh -c {quote(script)}"
        if inline is not None and len(inline) <= MAX_SHORTCUT_BYTES and self._is_quicker_inline():
            # `exit` skips the `sleep 0` that Ansible appends. A sudoable command without input would get a terminal.
            line = f"{scripts.with_arguments(script, inline)}; exit"
            return self._execute_once(line, sudoable=False, executable="/bin/sh")
        if data is None:
            # Without input Ansible asks for a terminal, which only `become` can need.
            return self._execute(command, sudoable=become and bool(self._connection.become))
        if self._can_pipe():
            if self._runs_plain_sh() or self._under_mitogen():
                # Saves two processes on the target, which is about 5% of the time of a task.
                return self._execute(script, in_data=data, executable="/bin/sh")
            return self._execute(command, in_data=data, sudoable=become)
        if inline is not None and len(inline) <= MAX_INLINE_BYTES:
            line = f"printf %s {quote(inline)} | {command}"
            if self._fits(line):
                return self._execute(line)
        if self._fits(f"{command} <{'x' * MAX_PATH_BYTES}"):
            with self._staged(data) as (path,):
                return self._execute(f"{command} <{path}")
        with self._staged(script.encode(), data) as (script_path, path):
            return self._execute(f"/bin/sh {script_path} <{path}")

    def _is_quicker_inline(self) -> bool:
        """Piping costs a round trip: sshd takes no input until it has confirmed that the command started.

        With `become` we pipe anyway, because sudo logs the command line. Mitogen sends command and input together.
        """
        over_sshd = self._connection.transport == "ssh" and not self._under_mitogen()
        return over_sshd and self._runs_plain_sh() and self._can_pipe()

    def _shown(self, output: str) -> str:
        """Raw output for a result, withheld if the task has a secret: one that is cut short cannot be masked."""
        return WITHHELD if output and self._has_secret else output

    @contextmanager
    def _keeping_secrets(self, has_secret: bool) -> Iterator[None]:
        """With -vvv, a connection quotes the target's raw output unless it is told `no_log`."""
        self._has_secret = has_secret
        with _attribute(self._connection._play_context, "no_log", True) if has_secret else nullcontext():
            yield

    def _under_mitogen(self) -> bool:
        return connections.has_mitogen(type(self))

    def _runs_plain_sh(self) -> bool:
        connection = self._connection
        return bool(connection.allow_executable and not connection.become and connection._shell.executable == "/bin/sh")

    def _can_pipe(self) -> bool:
        """Piping rules out a terminal, which `become` may need: there the pipelining setting decides."""
        if self._under_mitogen():
            # Mitogen already runs as the `become` user, and does not allow `_is_pipelining_enabled` to be called.
            return True
        ssh_options = (self.get_connection_option(name) for name in ("ssh_args", "ssh_common_args", "ssh_extra_args"))
        if self._needs_terminal or ASKS_FOR_TERMINAL.search(" ".join(filter(None, ssh_options))):
            return False
        if not self._connection.become and self._connection.transport in ("ssh", "local"):
            return True
        return bool(self._is_pipelining_enabled("new"))

    def _survey(self, size: int, executable: bool) -> tuple[str, str]:
        """The target's platform, and a temporary folder with room for `size` bytes (empty if there is none)."""
        reply = self._script(scripts.survey(self._temporary_folders(), size, executable), become=False)
        platform, folder = reply.detail.split(":", 1)
        return platform, folder

    def _temporary_folders(self) -> list[str]:
        shared = list(self.get_shell_option("system_tmpdirs"))
        own = self.get_shell_option("remote_tmp")
        return shared if self._is_become_unprivileged() and own.rstrip("/") not in shared else [own, *shared]

    @contextmanager
    def _temporary_files_in(self, folder: str) -> Iterator[None]:
        if not folder:
            raise AnsibleActionFail(
                f"no folder on the target can take the module: {', '.join(self._temporary_folders())} are each "
                "full, read-only or mounted noexec. Make room, or set sluice_lb_cache or ansible_remote_tmp."
            )
        with _option(self._connection._shell, "remote_tmp", folder):
            yield

    @contextmanager
    def _staged(self, *contents: bytes) -> Iterator[list[str]]:
        """Yields the quoted paths of temporary files on the target. Only the login and `become` users can read them."""
        with self._temporary_files_in(self._survey(sum(map(len, contents)), executable=False)[1]):
            folder = self._make_tmp_path()
        paths = [
            self._transfer_data(self._connection._shell.join_path(folder, f"input{number}"), content)
            for number, content in enumerate(contents)
        ]
        self._fixup_perms2([folder, *paths], execute=False)
        yield [quote(path) for path in paths]
        self._remove_tmp_path(folder)

    @contextmanager
    def _at_most_once(self) -> Iterator[None]:
        """In this block, a command that may use `become` is taken to be the module, and is never sent twice."""
        self._module_is_next = True
        try:
            yield
        finally:
            self._module_is_next = False

    def _low_level_execute_command(self, cmd: str, sudoable: bool = True, **options: Any) -> Any:
        """Frames Ansible's own commands. Ansible reads their last line, which could otherwise be a logout hook's."""
        if self._connection._shell.SHELL_FAMILY != "sh":
            return self._execute(cmd, sudoable=sudoable, **options)
        done = self._execute(frames.around(cmd), sudoable=sudoable, **options)
        own = frames.inside(done["stdout"])
        return done if own is None else {**done, "stdout": own, "stdout_lines": own.splitlines()}

    def _execute(self, command: str, sudoable: bool = True, **options: Any) -> Any:
        if not self._fits(command, sudoable):
            raise AnsibleActionFail(
                f"{self._connection.transport} cannot take a command of more than {connections.MAX_TYPED_BYTES} "
                "bytes. Shorten the task's environment."
            )
        if self._module_is_next and sudoable:
            return self._execute_once(command, **options)
        return self._transmit(command, sudoable=sudoable, **options)

    def _fits(self, command: str, sudoable: bool = True) -> bool:
        connection = self._connection
        if not connections.is_typed(connection.transport):
            return True
        if sudoable and connection.become:
            command = connection.become.build_become_command(command, connection._shell)
        return connections.can_be_typed(command)

    def _transmit(self, command: str, **options: Any) -> Any:
        # Under Mitogen, `self` resolves to Mitogen's method. Ansible's would run sudo again, as the `become` user.
        sender: Any = self if self._under_mitogen() else super()
        return sender._low_level_execute_command(command, **options)

    def _execute_once(self, command: str, **options: Any) -> Any:
        self._open_session()
        try:
            return self._execute_without_retries(command, options)
        except AnsibleConnectionFailure as error:
            if not (NEVER_CONNECTED.search(str(error)) and self.get_connection_option("reconnection_retries")):
                raise
        # The module was not sent. Let the configured retries reconnect with a harmless command, then send it.
        self._transmit("true", sudoable=False)
        return self._execute_without_retries(command, options)

    def _open_session(self) -> None:
        """Connect first where that is a separate step, so that a failure there is known to precede the module."""
        if self._under_mitogen():
            self._connection._connect()
        elif connections.is_typed(self._connection.transport):
            try:
                self._connection._connect()
            except Exception:  # aws_ssm retries after any error, but only in a command.
                self._connection.close()
                self._transmit("true", sudoable=False)

    def _execute_without_retries(self, command: str, options: dict[str, Any]) -> Any:
        """Ansible's own retries repeat a command whose connection was lost halfway."""
        try:
            with self._without_retries():
                return self._transmit(command, **options)
        except AnsibleConnectionFailure as error:
            if isinstance(error, AnsibleAuthenticationFailure) or NEVER_CONNECTED.search(str(error)):
                raise
            raise MayHaveStartedError(
                "the connection failed and the module may have started, so it was not sent again. "
                f"Running the task again is safe. {self._shown(str(error))}"
            ) from None

    def _without_retries(self) -> AbstractContextManager[None]:
        if hasattr(self._connection, "reconnection_retries"):
            # aws_ssm reads the option only once.
            return _attribute(self._connection, "reconnection_retries", 0)
        if self.get_connection_option("reconnection_retries"):
            return _option(self._connection, "reconnection_retries", 0)
        return nullcontext()


@contextmanager
def _attribute(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def _option(plugin: Any, name: str, value: object) -> Iterator[None]:
    before = plugin.get_option(name)
    plugin.set_option(name, value)
    try:
        yield
    finally:
        plugin.set_option(name, before)
