# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Does the conductor's jobs in Ansible's main process, and tells it of an interruption."""

from __future__ import annotations

import contextlib
import os
import signal
import time
import uuid
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

from ..config import inventory
from ..core.balancer import Balancer
from ..core.messages import Listed
from ..core.words import listing
from ..core.world import Failure, Inherited, Part, Played, UserFile
from . import enrolment
from .channel import Answer, End, Interrupt, Job, Pending
from .client import Client
from .hooks import MarkedPlay
from .playing import Playing
from .wrap import Wrap

COLLECTION = Path(__file__).parents[4]
CONDITION = "no longer meets the import's `when`"
INTERRUPTED = "The playbook was interrupted."
POLL_SECONDS = 0.05
# A program such as `timeout` sends its one signal twice.
SAME_SIGNAL_SECONDS = 0.5


class Jobs(Client):
    def __init__(self, queue: Any, play: MarkedPlay) -> None:
        self.wrap, self.scope = Wrap(queue, play), uuid.uuid4().hex
        self.hostvars, self.hosts = enrolment.PlayVars(self.wrap), self.wrap.hosts
        self.plays: dict[Part, Any] = {}
        # Messages that came while a play ran, and that must wait for its end.
        self.deferred: deque[Any] = deque()
        # The exception to raise once the conductor has cleaned up. `has_told` is whether the conductor knows of it.
        self.interruption: BaseException | None = None
        self.has_told = self.is_rolling = self.is_playing = self.must_finish = False

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """The first SIGINT or SIGTERM lets the conductor clean up. A second ends the playbook at once."""
        main, first = os.getpid(), list[float]()

        def interrupt(number: int, _frame: object) -> None:
            if os.getpid() != main:
                signal.signal(number, signal.SIG_DFL)
                os.kill(os.getpid(), number)
            if not first:
                first.append(time.monotonic())
                self.interruption = KeyboardInterrupt()
            elif time.monotonic() - first[0] < SAME_SIGNAL_SECONDS:
                return
            if self.is_playing or time.monotonic() - first[0] >= SAME_SIGNAL_SECONDS:
                raise KeyboardInterrupt

        before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def next_message(self) -> Any:
        while True:
            if self.interruption and self.is_rolling and not self.has_told:
                self._tell_of_interruption()
            if self.deferred:
                return self.deferred.popleft()
            if self.conductor.poll(POLL_SECONDS):
                return super().next_message()

    def _tell_of_interruption(self) -> None:
        is_signal = isinstance(self.interruption, KeyboardInterrupt)
        why = INTERRUPTED if is_signal else "Ansible could not go on; see its error below."
        with contextlib.suppress(OSError):
            self.conductor.send(Interrupt(why, frozenset(self.wrap.begun)))
        self.has_told, self.deferred = True, deque(each for each in self.deferred if not isinstance(each, Job))
        while not any(isinstance(each, End) for each in self.deferred) and not isinstance(
            message := super().next_message(), Interrupt
        ):
            self.deferred.extend([] if isinstance(message, Job) else [message])

    def handle(self, message: Any) -> None:
        try:
            if isinstance(message, Job) and message.method == "play" and message.arguments[2]:
                self._slide(message)
            else:
                super().handle(message)
        except (AnsibleError, KeyboardInterrupt) as error:
            if self.has_told:
                raise
            self.interruption = self.interruption or error

    def _run(
        self,
        play: Any,
        hosts: list[str],
        variables: dict[str, Any] | None = None,
        playing: Playing | None = None,
        **options: Any,
    ) -> Playing:
        playing = playing or Playing(self.wrap, hosts)
        play.vars = play.vars | (variables or {})
        self.is_playing = True
        try:
            if self.interruption and not self.has_told:
                raise KeyboardInterrupt
            playing.run(play, **options)
        finally:
            self.is_playing = False
        return playing

    def open_links(self, machines: dict[str, None]) -> None:
        file = f"{COLLECTION}/roles/take_out/tasks/links.yml"
        play = self.wrap.side_play("Connect the rollout to its balancers", file, has_handlers=False, is_for_links=True)
        self._run(play, self.hosts[:1], {"sluice_links": {"links": list(machines), "scope": self.scope}})

    def run_files(self, by_host: dict[str, UserFile]) -> dict[str, str]:
        play = self.wrap.side_play("Drive the balancers", f"{COLLECTION}/playbooks/tasks/user_file.yml")
        playing = self._run(
            play, list(by_host), {"sluice_files": {name: each._asdict() for name, each in by_host.items()}}
        )
        return {
            name: each.why if each.can_roll_back else "a machine became unreachable"
            for name, each in playing.failures.items()
        }

    def identify(self, servers: list[Listed]) -> list[str]:
        return inventory.identify(servers, self.hostvars[self.hosts[0]]["groups"]["all"], self.hostvars)

    def begin(self, hosts: list[str]) -> list[Balancer] | str | None:
        """Called before a batch. `take_out_hosts` and `put_back_hosts` may depend on it, so they are read only now."""
        if skipped := [name for name in hosts if not self.wrap.meets_conditions(name)]:
            return f"{listing(skipped)}: not rolled, since it {CONDITION}."
        variables = self.wrap.variables(hosts[0], hosts)
        has_extra_hosts = any(name in variables for name in inventory.EXTRA_HOSTS)
        return inventory.extra_hosts(hosts, variables, self.hostvars) if has_extra_hosts else None

    def play(self, part: Part, hosts: list[str], _window: list[str], inherited: dict[str, Inherited]) -> Played:
        playing = Playing(self.wrap, hosts, self.must_finish or part is not Part.DEPLOY)
        self._follow_handlers(playing, inherited)
        self._run(self.plays[part], hosts, playing=playing, are_users_tasks=part is Part.DEPLOY)
        failures = {name: failure for name in hosts if (failure := playing.failures.get(name) or self._skipped(name))}
        if failures and self.wrap.switch("any_errors_fatal", hosts[0]):
            playing.end = "The play has any_errors_fatal."
        return Played(failures, playing.end if part is Part.DEPLOY else None, playing.handlers.lacking())

    def _follow_handlers(self, playing: Playing, inherited: dict[str, Inherited]) -> None:
        for name, (handlers, are_required) in inherited.items():
            playing.handlers.inherit(name, list(handlers))
            if handlers and are_required and not self.wrap.rolls_later(name):
                playing.need_all_handlers.add(name)
            playing.on_pending = lambda pending: self.conductor.send(Pending(pending))

    def _skipped(self, host: str) -> Failure | None:
        return None if self.wrap.meets_conditions(host) else Failure(f"it {CONDITION}", can_roll_back=False)

    def _slide(self, first: Job) -> None:
        """Runs one play for a whole sliding window. A host starts when its job arrives, and answers it when done."""
        waiting = [name for name in first.arguments[2] if name not in self.wrap.begun or name in first.arguments[1]]
        playing, running = Playing(self.wrap, list(waiting), self.must_finish), dict[str, int]()
        playing.admitted.clear()
        self.deferred.appendleft(first)

        def turn() -> None:
            for name in [name for name in running if playing.has_ended(name)]:
                failure = playing.failure(name) or self._skipped(name)
                self.conductor.send(
                    Answer(
                        running.pop(name), Played({name: failure} if failure else {}, None, playing.handlers.lacking())
                    )
                )
            while self.conductor.poll(0 if running or self.deferred or not waiting else POLL_SECONDS):
                self.deferred.append(Client.next_message(self))
            while self.deferred and not isinstance(message := self.deferred[0], End):
                if not isinstance(message, Job) or message.method in ("identify", "begin"):
                    Client.handle(self, message)
                elif message.method == "play" and message.arguments[2] and (name := message.arguments[1][0]) in waiting:
                    waiting.remove(name)
                    self._follow_handlers(playing, message.arguments[3])
                    playing.admit(name)
                    running[name] = message.number
                else:
                    break
                self.deferred.popleft()
            # Another play must run first, or the rollout is over.
            while self.deferred and not running and waiting:
                playing.dismiss(waiting.pop())

        play = self.plays[Part.DEPLOY].copy()
        play.strategy = play.strategy.replace("linear", "free").replace("host_pinned", "free")
        play.any_errors_fatal, play.max_fail_percentage = False, None
        self._run(play, waiting, playing=playing, on_turn=turn, are_users_tasks=True)
        for name, number in running.items():
            failure = playing.failures.get(name) or self._skipped(name)
            self.conductor.send(
                Answer(number, Played({name: failure} if failure else {}, None, playing.handlers.lacking()))
            )
