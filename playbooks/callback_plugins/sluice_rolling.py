# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What only a callback can see of a rollout: pending handlers, lost hosts, and an end without its closing play."""

from __future__ import annotations

import sys
from typing import Any

from ansible.plugins.callback import CallbackBase
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout import ending, playbook
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.values import plain

DOCUMENTATION = """
name: sluice_rolling
type: aggregate
short_description: Watches a rollout's handlers, and has the last word if Ansible ends it early
description: Loaded by the playbook sluice.lb.rolling.
"""

# What ansible-playbook exits with when a host has failed.
FAILED = 2


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "sluice_rolling"

    def __init__(self) -> None:
        super().__init__()
        # By the handler's id, its name and its hosts.
        self._notified: dict[str, tuple[str, set[str]]] = {}
        self._has_run_a_task = self._follows_a_rollout = False
        # The tasks whose `ignore_unreachable` is the rollout's, and not the user's own.
        self._guarded: set[str] = set()

    def v2_playbook_on_play_start(self, play: Any) -> None:
        # A `when` on the import can skip the task that fails the rollout, and no later play may run.
        if self._follows_a_rollout and self._tell(*ending.unheard_failure()):
            sys.exit(FAILED)
        self._follows_a_rollout = bool(play.vars.get("sluice_ends"))
        if self._has_run_a_task and play.vars.get("sluice_begins"):
            playbook.note_start()
        self._notified.clear()

    def v2_playbook_on_notify(self, handler: Any, host: Any) -> None:
        self._notified.setdefault(handler._uuid, (str(handler.get_name()), set()))[1].add(host.name)

    def v2_playbook_on_handler_task_start(self, task: Any) -> None:
        self._notified.pop(task._uuid, None)
        self._note_guard(task)

    def _note_guard(self, task: Any) -> None:
        if "passes_over_unreachable" in str(task.ignore_unreachable):
            self._guarded.add(task._uuid)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        if result._task._uuid in self._guarded:
            playbook.note_unreachable(result._host.name)

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        self._has_run_a_task = True
        self._note_guard(task)
        if self._notified and task.vars.get("sluice_follows_handlers"):
            pending: dict[str, list[str]] = {}
            for name, hosts in self._notified.values():
                for host in hosts:
                    pending.setdefault(host, []).append(plain(name))
            playbook.note_pending_handlers(pending)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        """The closing play does not run when a whole batch is unreachable."""
        # Ansible can count a failure and yet exit with 0.
        if self._tell(*ending.unfinished_business()) and not stats.dark:
            sys.exit(FAILED)

    def _tell(self, table: list[str], failure: str | None) -> bool:
        if failure:
            # After the recap, and outside what a JSON callback prints.
            sys.stdout.flush()
            self._display.display("\n".join([*table, failure]), color="red", stderr=True)
        return bool(failure)
