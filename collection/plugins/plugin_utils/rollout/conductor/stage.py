# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The `World` of a rollout, made of links and of the Ansible process that waits for the operation."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import time
from collections.abc import Awaitable, Coroutine
from typing import Any

from ..core.messages import Listed, Owner, Reply, Request
from ..core.state import Phase, Run
from ..core.world import Inherited, Part, Played, UserFile
from ..views import progress
from . import owner
from .channel import Interrupt, Job, Peer, Say
from .session import Session

PROGRESS_SECONDS = 7
TICK_SECONDS = 0.25
# How long a line of progress waits for the count of sessions.
COUNTING_SECONDS = 2
# On a link that makes one call at a time, a guard's call is this short, so that it does not block the others.
SHORT_GUARD_SECONDS = 1


class GoneError(Exception):
    """Ansible no longer waits for the operation, and so can do nothing for it."""


class Stage:
    def __init__(self, session: Session, peer: Peer, scope: str) -> None:
        self.session, self.peer, self.scope = session, peer, scope
        self.run: Run | None = None
        self.interrupt: Interrupt | None = None
        self.has_changed = False
        self._jobs: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count()
        # Requests made at the same moment share one job. By method: the arguments so far, and the future answer.
        self._bundles: dict[str, tuple[dict[str, Any], asyncio.Future[Any]]] = {}
        self._calls: dict[int, tuple[str, Request, float]] = {}
        self._ticker: asyncio.Future[None] | None = None
        self._last_output = time.monotonic()

    def take(self, run: Run) -> None:
        self.run, run.world = run, self

    async def ask(self, method: str, *arguments: Any) -> Any:
        if self.peer.connection.closed:
            raise GoneError
        number = next(self._numbers)
        answer = self._jobs[number] = asyncio.get_running_loop().create_future()
        self.peer.send(Job(number, method, arguments))
        return await answer

    def answer(self, number: int, value: Any) -> None:
        if (job := self._jobs.pop(number, None)) and not job.done():
            job.set_result(value)

    def drop_jobs(self) -> None:
        while self._jobs:
            self._jobs.popitem()[1].cancel()

    async def with_tasks(self, method: str, items: dict[str, Any]) -> Any:
        """A job for which Ansible must run a play or a task."""
        return await self.ask(method, items)

    async def _bundled(self, method: str, key: str, item: Any) -> Any:
        async def send() -> Any:
            await asyncio.sleep(0.001)
            return await self.with_tasks(method, self._bundles.pop(method)[0])

        if method not in self._bundles:
            self._bundles[method] = ({}, asyncio.ensure_future(send()))
        items, answer = self._bundles[method]
        items[key] = item
        return await asyncio.shield(answer)

    def now(self) -> float:
        return time.monotonic()

    def is_alive(self, other: Owner) -> bool | None:
        return owner.is_alive(other)

    def say(self, line: str) -> None:
        self._last_output = time.monotonic()
        self.peer.send(Say(line, "line"))

    def warn(self, warning: str) -> None:
        self.peer.send(Say(warning, "warning"))

    def in_background(self, work: Coroutine[Any, Any, None]) -> Awaitable[None]:
        self.session.background.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._end_of_background)
        return task

    def _end_of_background(self, task: asyncio.Future[None]) -> None:
        """Stops the run if a guard or the watch has crashed, or its silence would look like success."""
        self.session.background.discard(task)
        if not task.cancelled() and (error := task.exception()) and self.run:
            self.run.stop(f"sluice.lb has hit an internal error while guarding or watching the hosts: {error!r}.")

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def play(self, part: Part, hosts: list[str], window: list[str], inherited: dict[str, Inherited]) -> Played:
        played: Played = await self.ask("play", part, hosts, window, inherited)
        return played

    async def run_file(self, host: str, file: UserFile) -> str | None:
        try:
            failures: dict[str, str] = await self._bundled("run_files", host, file)
        except GoneError:
            return "the playbook has ended"
        return failures.get(host)

    async def identify(self, servers: list[Listed]) -> list[str]:
        try:
            known: list[str] = await self.ask("identify", servers)
        except GoneError:
            return []
        return known

    async def call(self, machine: str, request: Request, check_mode: bool) -> Reply:
        links, key, is_guard = self.session.links, (self.scope, machine), request["step"] == "guard"
        if key not in links and not is_guard:
            self.session.close_idle_links()
            with contextlib.suppress(GoneError):
                await self._bundled("open_links", machine, None)
        if key not in links:
            return {"failed": True, "msg": "Ansible could not prepare a connection to it; see the error above"}
        link = links[key] = links.pop(key)
        if is_guard:
            return await link.call(request | ({} if link.is_concurrent else {"timeout": SHORT_GUARD_SECONDS}), False)
        # These run in the background, while Ansible is busy with the user's tasks and prints nothing of ours.
        if request["step"] in ("watch", "note"):
            return await link.call(request, False)
        began = time.monotonic()
        self._calls[id(request)] = (machine, request, began)
        if not self._ticker or self._ticker.done():
            self._ticker = asyncio.ensure_future(self._tick())
        try:
            reply = await link.call(request, check_mode)
        finally:
            del self._calls[id(request)]
        self.has_changed |= reply.get("changed", False)
        outcome = reply.get("msg", "changed" if reply.get("changed") else "ok")
        self.peer.send(Say(f"{request['step']} on {machine}, in {time.monotonic() - began:.3f} s: {outcome}", "detail"))
        for sign, side in (("-", "before"), ("+", "after")) if "diff" in reply else ():
            for line in reply["diff"][side].splitlines():
                self.say(f"{sign}{line} on {machine}")
        return reply

    async def _tick(self) -> None:
        """Prints progress at a steady interval, across consecutive calls."""
        self._last_output = time.monotonic()
        while self.run and (
            (watched := [each for each in self.run.batches if each.in_phase(Phase.WATCHED)]) or self._calls
        ):
            if time.monotonic() - self._last_output >= PROGRESS_SECONDS:
                self._last_output = time.monotonic()
                for batch in watched:
                    self.peer.send(Say(progress.watching(batch), "progress"))
                await asyncio.gather(*(self._show(self.run, *call) for call in self._calls.values()))
            await asyncio.sleep(TICK_SECONDS)
            if not self._calls:
                await asyncio.sleep(TICK_SECONDS)

    async def _show(self, run: Run, machine: str, request: Request, began: float) -> None:
        link, sessions = self.session.links[self.scope, machine], None
        if request["step"] in ("drain", "release") and link.is_concurrent:
            with contextlib.suppress(asyncio.TimeoutError):
                status = link.call(request | {"step": "status", "share": 100}, False)
                sessions = progress.sessions_in(await asyncio.wait_for(status, COUNTING_SECONDS))
        self.peer.send(Say(progress.line(run, machine, request, time.monotonic() - began, sessions), "progress"))
