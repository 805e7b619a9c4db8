# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""All that a rollout needs of anything outside itself. The conductor provides it, and so does the model test."""

from __future__ import annotations

from collections.abc import Awaitable, Coroutine, Mapping
from enum import Enum
from typing import Any, NamedTuple, Protocol

from .messages import Listed, Owner, Reply, Request


class Part(Enum):
    """A part of the user's work."""

    PREPARE = "prepare"
    DEPLOY = "deploy"
    ROLLBACK = "rollback"


class Failure(NamedTuple):
    why: str
    # False for a host that can run no more tasks.
    can_roll_back: bool = True
    # The handlers that were notified and have not run.
    handlers: tuple[str, ...] = ()


class Inherited(NamedTuple):
    """The handlers that an earlier run has left pending on a host."""

    handlers: tuple[str, ...]
    # The earlier run left the host out, so it must not go back until they have run.
    are_required: bool


class Played(NamedTuple):
    failures: dict[str, Failure]
    # Why Ansible would run no further batch of the play, if it would not.
    end: str | None = None
    # By host: the inherited handlers that the play does not have, and that stay pending.
    lacking: Mapping[str, tuple[str, ...]] = {}


class UserFile(NamedTuple):
    """A file of tasks that drives a balancer."""

    path: str
    # What those tasks see as `sluice_entry`.
    entry: dict[str, str | None]
    # False while the host may still serve: flushing would also run handlers that were notified earlier.
    may_run_handlers: bool


class World(Protocol):
    def now(self) -> float:
        """Seconds, on a monotonic clock."""

    def is_alive(self, owner: Owner) -> bool | None:
        """None where that cannot be seen from here."""

    def say(self, line: str) -> None:
        """Tell the user of a thing that is done."""

    def warn(self, warning: str) -> None:
        """Tell the user of a thing that needs attention."""

    def in_background(self, work: Coroutine[Any, Any, None]) -> Awaitable[None]:
        """It may go on until the playbook ends."""

    async def sleep(self, seconds: float) -> None:
        """By the clock of `now`."""

    async def call(self, machine: str, request: Request, check_mode: bool) -> Reply:
        """Runs a step on the machine. A failure is in the reply, with `changed` if anything may have changed."""

    async def play(self, part: Part, hosts: list[str], window: list[str], inherited: dict[str, Inherited]) -> Played:
        """`window` has the hosts that may join these while they run. `inherited` are earlier runs' handlers."""

    async def run_file(self, host: str, file: UserFile) -> str | None:
        """Runs the file for the host. Returns why it failed, or None."""

    async def identify(self, servers: list[Listed]) -> list[str]:
        """The names of the servers that belong to a host of the inventory."""
