# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A marked play: its hosts and variables, and the plays that are made of it. It uses Ansible's private API."""

from __future__ import annotations

import fnmatch
import itertools
from collections.abc import Iterable
from typing import Any

from ansible import context
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.playbook.helpers import load_list_of_blocks
from ansible.playbook.play import Play
from ansible.playbook.task import Task
from ansible.template import Templar
from ansible.vars.hostvars import HostVars

from ..config.values import Templated
from .hooks import MarkedPlay
from .tasks import HARMLESS, action

# Play keywords that are meant for the play's hosts, and must not apply to the connection to a balancer.
NOT_FOR_LINKS = ("connection", "port", "environment", "module_defaults", "timeout", "no_log")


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
        # In a play without `serial`: by file and line, each run_once task that has run, with the batch that ran it.
        self.have_run_once: dict[str, object] | None = None

    def hosts_without_limit(self) -> list[str]:
        return [host.name for host in self.inventory.get_hosts(self.play.hosts, ignore_limits=True)]

    def hosts_of(self, play: Any) -> list[str]:
        templar = Templar(loader=self.loader, variables=self.queue._variable_manager.get_vars(play=play))
        return [each.name for each in self.inventory.get_hosts(templar.template(play.hosts), ignore_restrictions=True)]

    def rolls_later(self, host: str) -> bool:
        """Whether a later rollout of the playbook has the host."""
        return any(host in self.hosts_of(play) for play in self.mark.later)

    def switch(self, keyword: str, host: str | None) -> bool:
        """The value of a boolean play keyword. It may be a template, which Ansible resolves only for each task."""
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

    def selected_tasks(self, play: Any = None) -> list[Any]:
        """The tasks that --tags leaves, of this play or another."""
        variables = self.queue._variable_manager.get_vars(play=(play := play or self.play))
        return [task for block in play.compile() for task in block.filter_tagged_tasks(variables).get_tasks()]

    def handlers(self) -> list[Any]:
        return [
            each for block in (*self.play.compile_roles_handlers(), *self.play.handlers) for each in block.get_tasks()
        ]

    def renew_roles(self, play: Any, hosts: list[str]) -> None:
        """Our plays share their roles, and Ansible would skip a dependency that one of them has run on the host."""
        for each in (play, self.play):
            # Before ansible-core 2.15, it has another name, and contains dictionaries.
            for roles in (each.role_cache if hasattr(each, "role_cache") else each.ROLE_CACHE).values():
                for role, name in itertools.product(roles.values() if isinstance(roles, dict) else roles, hosts):
                    role._completed.pop(name, None)
                    role._had_task_run.pop(name, None)

    def needs_no_drain(self) -> bool:
        is_narrowed = context.CLIARGS.get("skip_tags") or "all" not in (context.CLIARGS.get("tags") or ["all"])
        tasks = [task for task in self.selected_tasks() if not task.implicit]
        # A play without any task is a way to bring hosts back that were left out.
        if all(task.implicit for block in self.play.compile() for task in block.get_tasks()):
            return False
        return all(is_narrowed and action(task) in HARMLESS and not task.notify for task in tasks)

    def start_at_task(self) -> str | None:
        """Where --start-at-task has yet to find its task: `here` or `later`."""
        if self.queue._start_at_done or not (wanted := context.CLIARGS.get("start_at_task")):
            return None
        names = (name for task in self.selected_tasks() for name in (task.name, task.get_name()) if name)
        return "here" if any(name == wanted or fnmatch.fnmatch(name, wanted) for name in names) else "later"

    def _copy(self, last_tasks: list[Any], emptied: Iterable[str] = ()) -> Any:
        """A copy of the play, with two more passes of the handlers and then `last_tasks`.

        The noops mark the end of the user's tasks and of ours, which shows whether a host has ended early.
        """
        play = self.play.copy()

        def unseen(*metas: str) -> list[Any]:
            blocks = self._load([{"ansible.builtin.meta": meta} for meta in metas], play)
            for task in (task for block in blocks for task in block.get_tasks()):
                task.implicit = True
            return blocks

        last = [*self._load(last_tasks, play), *unseen("flush_handlers")] if last_tasks else []
        more = [*unseen("noop", "flush_handlers", "flush_handlers"), *last, *unseen("noop")]
        methods: dict[str, Any] = {**dict.fromkeys(emptied, lambda _own: []), "blocks_added": len(more)}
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
        """The play's result code. Unless `at_fault` is None, the play has failed, and no later play runs."""
        queue = self.queue
        for name in at_fault or ():
            if not queue._stats.failures.get(name):
                queue._stats.increment("failures", name)
            queue._failed_hosts[name] = True
        if at_fault is not None:
            return int(queue.RUN_FAILED_BREAK_PLAY)
        if queue._unreachable_hosts:
            return int(queue.RUN_UNREACHABLE_HOSTS)
        return int(queue.RUN_FAILED_HOSTS if queue._failed_hosts else queue.RUN_OK)

    def clear_failures(self, hosts: Iterable[str]) -> None:
        """For cordoned hosts, which may be down: a failure to gather their facts must not fail the playbook."""
        for name in set(hosts).difference(self.failed_earlier):
            self.queue._failed_hosts.pop(name, None)
            self.queue._unreachable_hosts.pop(name, None)

    def publish(self, report: dict[str, Any]) -> None:
        self.queue._stats.set_custom_stats("sluice_rolling", report)
