# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What passes between the conductor and Ansible's processes. All are forks of one another, so objects are pickled."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from ansible.utils.display import Display


class Start(NamedTuple):
    """To the conductor: run `await operation(stage, *arguments)`."""

    operation: Callable[..., Awaitable[Any]]
    arguments: tuple[Any, ...]
    # Links are reused only within a scope: one opened with another `become` or user will not do.
    scope: str


class Job(NamedTuple):
    """From the conductor: call this method of the client's."""

    number: int
    method: str
    arguments: tuple[Any, ...]


class Answer(NamedTuple):
    number: int
    value: Any


class Say(NamedTuple):
    text: str
    # `line`, `warning`, `progress` or `detail`.
    kind: str


class Interrupt(NamedTuple):
    """Cancels the operation. The conductor echoes it, and the client ignores any job sent before the echo."""

    why: str
    # The hosts whose tasks have begun.
    begun: frozenset[str]


class Pending(NamedTuple):
    """To the conductor: by host, the handlers that have been notified."""

    handlers: dict[str, tuple[str, ...]]


class End(NamedTuple):
    value: Any
    # The traceback, if the operation hit a bug in sluice.lb.
    error: str | None = None


class Hello(NamedTuple):
    """From a link."""

    scope: str
    machine: str
    # Whether the link can make several calls at once.
    is_concurrent: bool


class Peer:
    """The conductor's end of a connection. Each side writes a whole message at once, so a read does not wait."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self._inbox = connection, asyncio.Queue[Any]()
        asyncio.get_running_loop().add_reader(connection.fileno(), self._read)

    def _read(self) -> None:
        try:
            self._inbox.put_nowait(self.connection.recv())
        # Whatever went wrong, the other side must not wait for ever.
        except Exception:
            self.close()

    async def receive(self) -> Any:
        """The next message, or None once the connection is closed."""
        return None if self.connection.closed and self._inbox.empty() else await self._inbox.get()

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):
            self.connection.send(message)

    def close(self) -> None:
        if not self.connection.closed:
            asyncio.get_running_loop().remove_reader(self.connection.fileno())
            self.connection.close()
            self._inbox.put_nowait(None)


def detach(work: Callable[[], None], keep: int) -> None:
    """Does the work in a process that has no parent, no terminal, and of our open files only `keep`.

    Otherwise Ansible would wait for it as a child, a reader of Ansible's output would wait for it to close the pipe,
    and Ctrl-C would kill it before it has cleaned up.
    """
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if os.fork() == 0:
            os.setpgid(0, 0)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            # Redirect rather than close: inherited Python objects still use these descriptors.
            nowhere = os.open(os.devnull, os.O_RDWR)
            for file in {*map(int, os.listdir("/dev/fd"))} - {keep, nowhere}:
                os.dup2(nowhere, file, inheritable=file < 3)
            Display()._final_q = None
            work()
    finally:
        os._exit(0)
