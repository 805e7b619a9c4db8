# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Runs a play on chosen hosts, and reads from Ansible's private state how each has fared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleError
from ansible.executor.play_iterator import IteratingStates
from ansible.executor.task_queue_manager import AnsibleEndPlay

from ..core.words import listing
from ..core.world import Failure
from .handlers import Handlers
from .hooks import NOT_WRAPPED, Listeners
from .tasks import HARMLESS, RUN_ONCE, action, must_run_once, needs_lockstep
from .wrap import Wrap

LACKING_ADVICE = "Run the play that has them, or give this play a handler of each name for one run"
CHAIN_ADVICE = "Handlers get four passes: define each below the one that notifies it"


class Playing:
    """One run of a play. In a sliding window, each host waits until it is admitted."""

    def __init__(self, wrap: Wrap, hosts: list[str], must_finish: bool = True) -> None:
        self.wrap, self.queue, self.hosts, self.must_finish = wrap, wrap.queue, hosts, must_finish
        self.admitted = set(hosts)
        self.refused: dict[str, str] = {}
        self.strategy: Any = None
        self.iterator: Any = None
        # Why Ansible would run no further batch.
        self.end: str | None = None
        self._faults = {name: self._count_faults(name) for name in hosts}
        self._last_task: dict[str, str] = {}
        self._running: dict[str, Any] = {}
        # Under `ignore_unreachable`: the hosts that have run a task themselves, and those that were last unreachable.
        self._reached, self._unreached = set[str](), dict[str, bool]()
        self.handlers = Handlers(lambda text: str(wrap.variables(hosts[0]).templar.template(text)))
        # The hosts that fail if the play lacks a handler that an earlier run left pending.
        self.need_all_handlers: set[str] = set()
        # Called with the handlers that a rerun would owe to each host, when those change.
        self.on_pending: Callable[[dict[str, tuple[str, ...]]], None] | None = None
        self._reported: dict[str, tuple[str, ...]] = {}

    def _count_faults(self, name: str) -> int:
        """The host's failures in Ansible's statistics, which `meta: clear_host_errors` does not reset."""
        return int(self.queue._stats.failures.get(name, 0) + self.queue._stats.dark.get(name, 0))

    def run(self, play: Any, on_turn: Callable[[], None] | None = None, are_users_tasks: bool = False) -> None:
        queue, inventory = self.queue, self.wrap.inventory
        hosts = [inventory.get_host(name) for name in self.hosts]

        def turn(strategy: Any, iterator: Any) -> list[Any] | None:
            self.strategy, self.iterator, self.handlers.iterator = strategy, iterator, iterator
            active = [host for host in hosts if host.name in self.admitted and not self._is_complete(host.name)]
            for host in active:
                self.handlers.follow(host)
            self._report_handlers(active)
            if on_turn:
                strategy._blocked_hosts.update(
                    (name, True) for name in self.hosts if name not in self.admitted and not self._is_complete(name)
                )
                on_turn()
            # The free strategy does not expect its list to shrink.
            return hosts if on_turn else None

        def task_begins(host: Any, task: Any) -> None:
            if host.name not in self.admitted:
                raise AnsibleError(NOT_WRAPPED)
            if (
                are_users_tasks
                and (once := self.wrap.have_run_once) is not None
                and must_run_once(task)
                and once.setdefault(task.get_path(), self) is not self
            ):
                raise AnsibleError(RUN_ONCE.format(str(task.get_name())))
            self.wrap.begun.update([host.name] if are_users_tasks and action(task) != "gather_facts" else [])
            self._running[host.name] = task
            self.handlers.task_begins(host, task)
            self._report_handlers([host])
            if self._count_faults(host.name) == self._faults[host.name]:
                self._last_task[host.name] = str(task.name or task.action)

        # Hide earlier failures from Ansible for this play: a failed host may need its rollback, or a balancer's tasks.
        known = [
            (each, {name: each.pop(name) for name in self.hosts if name in each})
            for each in (queue._failed_hosts, queue._unreachable_hosts)
        ]
        Listeners.on_turn, Listeners.on_task, Listeners.on_result = turn, task_begins, self._task_ends
        queue._terminated = False
        self.wrap.renew_roles(play, self.hosts)
        inventory.restrict_to_hosts(hosts)
        try:
            if queue.run(play) & queue.RUN_FAILED_BREAK_PLAY:
                self.end = "The play's max_fail_percentage has ended it."
        except AnsibleEndPlay:
            self.end = "The play has ended itself, with `meta: end_play`."
        finally:
            Listeners.on_turn = Listeners.on_task = Listeners.on_result = None
            inventory.remove_restriction()
        self.failures = {name: failure for name in self.admitted if (failure := self.failure(name))}
        queue._failed_hosts.update(known[0][1])
        queue._unreachable_hosts.update(known[1][1])

    def _report_handlers(self, hosts: list[Any]) -> None:
        owed = ((host.name, self.handlers.owed(host.name)) for host in hosts)
        if self.on_pending and (changed := {name: its for name, its in owed if its != self._reported.get(name, ())}):
            self._reported |= changed
            self.on_pending(changed)

    def _task_ends(self, name: str, outcome: str) -> None:
        if (task := self._running.get(name)) is None:
            return
        is_own = not task.delegate_to and task.connection != "local"
        if outcome == "unreachable":
            self._unreached.update({name: True} if is_own else {})
            return
        self.handlers.task_has_passed(self.wrap.inventory.get_host(name), task)
        if outcome == "ok" and action(task) not in HARMLESS and not action(task).startswith("include"):
            self._reached.update([name] * is_own)
            # A host may be unreachable while it reboots. A later task that passes, even a delegated wait, clears that.
            self._unreached.update({name: False} if name in self._reached else {})

    def failure(self, name: str) -> Failure | None:
        """How the host has failed, or None. Call it once the host has no task left."""
        if self.iterator is None or name not in self.iterator.host_states:
            return Failure("Ansible no longer has it in the play", can_roll_back=False)
        host = self.wrap.inventory.get_host(name)
        notified = self.handlers.notified(host)
        self.handlers.pending.setdefault(name, {}).update(dict.fromkeys(notified))
        self.handlers.forget(host)
        owed = self.handlers.owed(name)
        if name in self.queue._unreachable_hosts or self._unreached.get(name):
            return Failure("it became unreachable", False, owed)
        return Failure(why, True, owed) if (why := self._why_failed(host, notified)) else None

    def _why_failed(self, host: Any, notified: list[str]) -> str | None:
        name, state = host.name, self.iterator.host_states[host.name]
        if name in self.refused:
            return self.refused[name]
        if self._count_faults(name) > self._faults[name] and name in self._last_task:
            return f"see its task {self._last_task[name]!r}"
        if self._count_faults(name) > self._faults[name] or self.iterator.is_failed(host):
            return "see the error above"
        inherited, has_ended_early = self.handlers.inherited.get(name), state.cur_block < len(state._blocks) - 1
        if has_ended_early and (self.must_finish or self.end or inherited):
            return "its tasks were ended early"
        if inherited and name in self.need_all_handlers:
            lacking = listing(inherited)
            return f"the play lacks these handlers, which an earlier run left pending: {lacking}. {LACKING_ADVICE}"
        if notified:
            return f"these handlers were notified and did not run: {listing(notified)}. {CHAIN_ADVICE}"
        return None

    def _is_complete(self, name: str) -> bool:
        return bool(self.iterator.host_states[name].run_state == IteratingStates.COMPLETE)

    def admit(self, name: str) -> None:
        self.admitted.add(name)
        self.strategy._blocked_hosts.pop(name, None)

    def dismiss(self, name: str) -> None:
        self.iterator.set_run_state_for_host(name, IteratingStates.COMPLETE)
        self.strategy._blocked_hosts.pop(name, None)

    def has_ended(self, name: str) -> bool:
        """Whether a host of a sliding window is finished. Fails it if an include brings a task that needs lockstep."""
        if self.strategy._blocked_hosts.get(name):
            return False
        task = self.iterator.get_next_task_for_host(self.wrap.inventory.get_host(name), peek=True)[1]
        if task and (keyword := next(needs_lockstep(task), None)):
            self.refused[name] = f"its task {str(task.get_name())!r} has {keyword}, which rolling_window cannot honour"
        elif task and name not in self.queue._unreachable_hosts:
            return False
        self.dismiss(name)
        return True
