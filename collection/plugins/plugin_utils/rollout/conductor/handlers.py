# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Follows which handlers each host has pending, and notifies those that an earlier run left.

A task that has made its change is unchanged on the rerun, and so would not notify its handler again. This uses
Ansible's private API.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from ansible.errors import AnsibleError
from ansible.playbook.handler import Handler

from .tasks import action


class Handlers:
    def __init__(self, template: Callable[[str], str]) -> None:
        self.template = template
        self.iterator: Any = None
        # By host: all pending handlers, and those left by an earlier run that this run has not notified yet.
        self.pending: dict[str, dict[str, None]] = {}
        self.inherited: dict[str, list[str]] = {}
        # By host and task: the handlers of tasks that have begun and not passed, and so may have changed something.
        self._unsure: dict[str, dict[str, list[str]]] = {}

    def inherit(self, host: str, names: list[str]) -> None:
        self.pending[host], self.inherited[host] = dict.fromkeys(names), list(names)

    def lacking(self) -> dict[str, tuple[str, ...]]:
        return {host: tuple(names) for host, names in self.inherited.items() if names}

    def _name(self, handler: Any) -> str:
        if not handler.cached_name and "{" in (handler.name or ""):
            # Ansible does the same at the first notification.
            with contextlib.suppress(AnsibleError):
                handler.name, handler.cached_name = self.template(handler.name), True
        return str(handler.get_name(include_role_fqcn=False) if handler.name else ", ".join(handler.listen))

    def _by_name(self) -> dict[str, list[Any]]:
        """Of handlers that share a name, Ansible runs the last. Those without one all run."""
        found: dict[str, list[Any]] = {}
        for handler in self.iterator.handlers:
            name = self._name(handler)
            found[name] = [handler] if handler.name else [*found.get(name, ()), handler]
        return found

    def _meant_by(self, notifications: Iterable[str]) -> list[str]:
        by_name, meant = self._by_name() if notifications else {}, []
        for said in notifications:
            meant += [name for name, its in by_name.items() if said in (name, its[-1].name, its[-1].get_name())][-1:]
            meant += [name for name, its in by_name.items() if any(said in each.listen for each in its)]
        return meant

    def notified(self, host: Any) -> list[str]:
        """The handlers that the next flush would run on the host."""
        # Before ansible-core 2.15, a notification reaches its handlers at once.
        said = getattr(self.iterator.host_states[host.name], "handler_notifications", ())
        direct = (self._name(each) for each in self.iterator.handlers if host in each.notified_hosts)
        return [*self._meant_by(said), *direct]

    def owed(self, host: str) -> tuple[str, ...]:
        """The handlers that a rerun must run, if the host's tasks end now."""
        unsure = (name for names in self._unsure.get(host, {}).values() for name in names)
        return tuple(dict.fromkeys([*self.pending.get(host, ()), *unsure]))

    def follow(self, host: Any) -> None:
        """Called between tasks to update the host's pending handlers."""
        state, pending = self.iterator.host_states[host.name], self.pending.setdefault(host.name, {})
        if state.cur_block >= len(state._blocks) - self.iterator._play.blocks_added:
            self._notify(host, self.inherited.get(host.name, []))
        pending.update(dict.fromkeys(self.notified(host)))

    def _of_task(self, task: Any) -> list[str]:
        return self._meant_by([task.notify] if isinstance(task.notify, str) else task.notify or [])

    def task_begins(self, host: Any, task: Any) -> None:
        """A task that is interrupted or fails notifies nothing, although it may already have made its change."""
        self._unsure.setdefault(host.name, {})[task._uuid] = self._of_task(task)

    def task_has_passed(self, host: Any, task: Any) -> None:
        """Notifies a handler left by an earlier run once a task that notifies it has passed, changed or not.

        Any sooner, the handler might restart a service whose files are not fixed yet.
        """
        self._unsure.get(host.name, {}).pop(task._uuid, None)
        self.pending.setdefault(host.name, {}).update(dict.fromkeys(self.notified(host) if task.notify else ()))
        if isinstance(task, Handler) and not action(task).startswith("include_"):
            self.pending.get(host.name, {}).pop(name := self._name(task), None)
            self.inherited[host.name] = [each for each in self.inherited.get(host.name, ()) if each != name]
        elif self.inherited.get(host.name) and task.notify:
            self._notify(host, self._of_task(task))

    def _notify(self, host: Any, names: list[str]) -> None:
        by_name = self._by_name() if names else {}
        for name in {name for name in names if name in self.inherited[host.name] and name in by_name}:
            self.inherited[host.name].remove(name)
            for handler in by_name[name]:
                handler.notify_host(host)

    def forget(self, host: Any) -> None:
        """Clears the host's notifications, or the next batch's play would run those handlers."""
        for handler in (each for each in self.iterator.handlers if host in each.notified_hosts):
            handler.remove_host(host)
