# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Runs the user's play, and plays of ours beside it, on chosen hosts. With hooks.py, all that uses private API."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ansible import context
from ansible.errors import AnsibleError
from ansible.executor.play_iterator import IteratingStates
from ansible.executor.task_queue_manager import AnsibleEndPlay
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.playbook.handler import Handler
from ansible.playbook.helpers import load_list_of_blocks
from ansible.playbook.play import Play
from ansible.playbook.task import Task
from ansible.template import Templar
from ansible.vars.hostvars import HostVars

from ..config.values import Templated
from ..core.words import listing
from ..core.world import Failure
from .hooks import NOT_WRAPPED, Listeners, MarkedPlay

# These describe the play's hosts and their work, and not a balancer.
NOT_FOR_LINKS = ("connection", "port", "environment", "module_defaults", "timeout", "no_log")
# These change nothing on a host.
HARMLESS = (
    "assert",
    "debug",
    "fail",
    "gather_facts",
    "group_by",
    "include_vars",
    "meta",
    "set_fact",
    "setup",
    "validate_argument_spec",
)
CHAIN_ADVICE = "Handlers get four passes: define each below the one that notifies it"


RUN_ONCE = (
    "The task {!r} has run_once, and would run once in each batch. Move it to a play of its own, or give this play "
    "a `serial` if that is meant"
)


def action(task: Any) -> str:
    return str(task.action).removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")


class Wrap:
    def __init__(self, queue: Any, play: MarkedPlay) -> None:
        self.queue, self.mark, self.inventory, self.loader = queue, play.mark, queue._inventory, queue._loader
        play.__class__ = Play
        self.play: Any = play
        self.inventory.remove_restriction()
        self.hostvars = HostVars(self.inventory, queue._variable_manager, self.loader)
        self.hosts = [host.name for host in self.inventory.get_hosts(play.hosts, order=play.order)]
        self.failed_earlier = [
            name for name in self.hosts if name in queue._failed_hosts or name in queue._unreachable_hosts
        ]
        # The hosts whose tasks have begun.
        self.begun: set[str] = set()
        # In a play without `serial`: the tasks that were to run once, by their place, with the batch that ran them.
        self.have_run_once: dict[str, Playing] | None = None

    def hosts_without_limit(self) -> list[str]:
        return [host.name for host in self.inventory.get_hosts(self.play.hosts, ignore_limits=True)]

    def switch(self, keyword: str, host: str | None) -> bool:
        """Ansible resolves a play's template in such a keyword only for each task."""
        value = getattr(self.play, keyword)
        return (
            value if isinstance(value, bool) else bool(boolean(self.variables(host).templar.template(value) or False))
        )

    def parsed_sources(self) -> list[str]:
        return list(self.inventory._inventory.processed_sources)

    def variables(self, host: str | None, batch: list[str] | None = None) -> Templated:
        """As a task of the play sees them."""
        own: list[Any] = [host]
        found = self.queue._variable_manager.get_vars(
            play=self.play, host=host and self.inventory.get_host(host), _hosts=batch or own, _hosts_all=own
        )
        found["ansible_play_hosts_all"] = found["ansible_play_hosts"] = self.hosts
        return Templated(found, Templar(loader=self.loader, variables=found))

    def meets_conditions(self, host: str) -> bool:
        if not self.mark.conditions:
            return True
        templar = self.variables(host).templar
        if hasattr(templar, "evaluate_conditional"):
            return all(map(templar.evaluate_conditional, self.mark.conditions))
        # Before ansible-core 2.19.
        task = Task()
        task.when, task._loader = self.mark.conditions, self.loader
        return bool(task.evaluate_conditional(templar, templar.available_variables))

    def selected_tasks(self) -> list[Any]:
        """Those of the play that --tags leaves."""
        variables = self.queue._variable_manager.get_vars(play=self.play)
        return [task for block in self.play.compile() for task in block.filter_tagged_tasks(variables).get_tasks()]

    def needs_no_drain(self) -> bool:
        is_narrowed = context.CLIARGS.get("skip_tags") or "all" not in (context.CLIARGS.get("tags") or ["all"])
        tasks = [task for task in self.selected_tasks() if not task.implicit]
        return all(is_narrowed and action(task) in HARMLESS and not task.notify for task in tasks)

    def start_at_task(self) -> str | None:
        """Where --start-at-task has yet to find its task: `here` or `later`."""
        if self.queue._start_at_done or not (wanted := context.CLIARGS.get("start_at_task")):
            return None
        names = (name for task in self.selected_tasks() for name in (task.name, task.get_name()) if name)
        return "here" if any(name == wanted or fnmatch.fnmatch(name, wanted) for name in names) else "later"

    def _copy(self, last_tasks: list[Any], emptied: Iterable[str] = ()) -> Any:
        """With two more passes of the handlers, then `last_tasks`, and then a block that shows who came to the end."""
        play = self.play.copy()

        def unseen(*metas: str) -> list[Any]:
            blocks = self._load([{"ansible.builtin.meta": meta} for meta in metas], play)
            for task in (task for block in blocks for task in block.get_tasks()):
                task.implicit = True
            return blocks

        last = [*self._load(last_tasks, play), *unseen("flush_handlers")] if last_tasks else []
        more = [*unseen("flush_handlers", "flush_handlers"), *last, *unseen("noop")]
        methods: dict[str, Any] = dict.fromkeys(emptied, lambda _own: [])
        play.__class__ = type("Play", (Play,), {"compile": lambda own: [*Play.compile(own), *more], **methods})
        return play

    def _load(self, tasks: list[Any], play: Any) -> list[Any]:
        tagged = [{**task, "tags": ["always"]} for task in tasks]
        return list(
            load_list_of_blocks(tagged, play, variable_manager=self.queue._variable_manager, loader=self.loader)
        )

    def users_play(self, verify: str | None) -> Any:
        # An import would give the variables and handlers of its roles to the user's tasks too.
        block = [{"name": "Verify the host", "ansible.builtin.include_tasks": verify}]
        return self._copy([{"block": block, "ignore_errors": False}] if verify else [])

    def side_play(self, name: str, file: str | None, *, has_handlers: bool = True, is_for_links: bool = False) -> Any:
        """Runs a file of tasks with the play's variables and keywords."""
        emptied = ["_compile_roles", *([] if has_handlers else ["compile_roles_handlers"])]
        play, blank = self._copy([], emptied), Play()
        play.name, play.gather_facts, play.strategy, play.validate_argspec = name, False, "linear", False
        play.pre_tasks, play.post_tasks, play.vars = [], [], dict(play.vars)
        play.roles, play.handlers = list(play.roles), list(play.handlers) if has_handlers else []
        reset = ["any_errors_fatal", "max_fail_percentage", "ignore_errors", "ignore_unreachable", "run_once"]
        if is_for_links:
            reset += [*NOT_FOR_LINKS, *(() if play.become_user in (None, "root") else ("become", "become_user"))]
        for keyword in reset:
            setattr(play, keyword, getattr(blank, keyword))
        play.tasks = self._load([{"ansible.builtin.import_tasks": file}] if file else [], play)
        return play

    def result(self, at_fault: Iterable[str] | None = None) -> int:
        """What Ansible expects of a play. Given hosts, even none, it has failed, and no later play runs."""
        queue = self.queue
        for name in at_fault or ():
            if not queue._stats.failures.get(name):
                queue._stats.increment("failures", name)
            queue._failed_hosts[name] = True
        if at_fault is not None:
            return int(queue.RUN_FAILED_BREAK_PLAY)
        return int(
            queue.RUN_UNREACHABLE_HOSTS
            if queue._unreachable_hosts
            else queue.RUN_FAILED_HOSTS
            if queue._failed_hosts
            else 0
        )

    def publish(self, report: dict[str, Any]) -> None:
        self.queue._stats.set_custom_stats("sluice_rolling", report)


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

    def _count_faults(self, name: str) -> int:
        """`meta: clear_host_errors` does not undo these."""
        return int(self.queue._stats.failures.get(name, 0) + self.queue._stats.dark.get(name, 0))

    def run(self, play: Any, on_turn: Callable[[], None] | None = None, are_users_tasks: bool = False) -> None:
        queue, inventory = self.queue, self.wrap.inventory
        hosts = [inventory.get_host(name) for name in self.hosts]

        def turn(strategy: Any, iterator: Any) -> list[Any] | None:
            self.strategy, self.iterator = strategy, iterator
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
            if self._count_faults(host.name) == self._faults[host.name]:
                self._last_task[host.name] = str(task.name or task.action)

        # A host that has failed may have a rollback to run, or a balancer's tasks.
        known = [
            (each, {name: each.pop(name) for name in self.hosts if name in each})
            for each in (queue._failed_hosts, queue._unreachable_hosts)
        ]
        Listeners.on_turn, Listeners.on_task, queue._terminated = turn, task_begins, False
        inventory.restrict_to_hosts(hosts)
        try:
            if queue.run(play) & queue.RUN_FAILED_BREAK_PLAY:
                self.end = "The play's max_fail_percentage has ended it."
        except AnsibleEndPlay:
            self.end = "The play has ended itself, with `meta: end_play`."
        finally:
            Listeners.on_turn = Listeners.on_task = None
            inventory.remove_restriction()
        self.failures = {name: failure for name in self.admitted if (failure := self.failure(name))}
        queue._failed_hosts.update(known[0][1])
        queue._unreachable_hosts.update(known[1][1])

    def failure(self, name: str) -> Failure | None:
        """Of a host that has no task left."""
        if name in self.queue._unreachable_hosts:
            return Failure("it became unreachable", can_roll_back=False)
        if self.iterator is None or name not in self.iterator.host_states:
            return Failure("Ansible no longer has it in the play", can_roll_back=False)
        host, state = self.wrap.inventory.get_host(name), self.iterator.host_states[name]
        pending = [*getattr(state, "handler_notifications", ())]
        for handler in (each for each in self.iterator.handlers if host in each.notified_hosts):
            pending.append(handler.get_name())
            # It would run in our next play.
            handler.remove_host(host)
        if name in self.refused:
            return Failure(self.refused[name])
        if self._count_faults(name) > self._faults[name] and name in self._last_task:
            return Failure(f"see its task {self._last_task[name]!r}")
        if self._count_faults(name) > self._faults[name] or self.iterator.is_failed(host):
            return Failure("see the error above")
        if state.cur_block < len(state._blocks) - 1 and (self.must_finish or self.end):
            return Failure("its tasks were ended early")
        if pending:
            return Failure(
                f"these handlers were notified and did not run: {listing(map(str, pending))}. {CHAIN_ADVICE}"
            )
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
        """In a sliding window. An include may bring a task that cannot run there."""
        if self.strategy._blocked_hosts.get(name):
            return False
        task = self.iterator.get_next_task_for_host(self.wrap.inventory.get_host(name), peek=True)[1]
        if task and (keyword := next(needs_lockstep(task), None)):
            self.refused[name] = f"its task {str(task.get_name())!r} has {keyword}, which rolling_window cannot honour"
        elif task and name not in self.queue._unreachable_hosts:
            return False
        self.dismiss(name)
        return True


def needs_lockstep(task: Any) -> Iterator[str]:
    """What would mean something else if each host went at its own pace."""
    yield from (keyword for keyword in ("run_once", "throttle") if getattr(task, keyword))
    yield from {action(task)}.intersection(("pause", "add_host"))
    yield from {str(task.args.get("_raw_params"))}.intersection(
        ("end_play", "end_batch") if action(task) == "meta" else ()
    )


def must_run_once(task: Any) -> bool:
    """A fact that is set once, such as a time, would differ from batch to batch."""
    is_harmless = action(task) in HARMLESS and action(task) != "set_fact"
    return bool(task.run_once) and not is_harmless and not isinstance(task, Handler)
