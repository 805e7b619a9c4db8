# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""One visit of a rollout to a balancer: makes the calls that the state asks for, and stores what they show.

A failure goes into the state, and not to Ansible, which would charge it to the batch's first host and drop the rest.
"""

from __future__ import annotations

import contextlib
import copy
import time
from typing import Any

from ansible.errors import AnsibleAuthenticationFailure, AnsibleConnectionFailure, AnsibleError
from ansible.utils.display import Display
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.action import BinaryAction
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.target import MayHaveStartedError
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout import (
    calls,
    controller,
    machine,
    progress,
    settings,
    stages,
)
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.state import Batch, Run, Settings, Stage, Visit
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.store import Store
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.values import Problems, Templated

# Each task has a process, and so a ticker, of its own.
TICKER = progress.Ticker()
# These start a process for each command, so two can run at once.
CONCURRENT_TRANSPORTS = ("ssh", "local")


class ActionModule(BinaryAction):
    MODULE = "internal_rolling_step"

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        item, problems = self._task.args["visit"], Problems()
        variables = Templated(task_vars or {}, self._templar)
        limits = settings.of_batch(settings.parse(variables, problems))
        problems.raise_any()
        store = Store(item["by"])
        visit = Visit(item["step"], int(item["balancer"]), int(item["share"]), int(item["round"]))
        number = int(item["batch"])
        begun = stages.begin(item["by"], Stage(item["stage"]), variables, number) if item["first"] else None
        run, batch = begun or (store.run(), store.batch(number))

        changed = False
        reply: dict[str, Any] = {}
        # A worker outlives a controller that is killed, and would go on with its loop.
        while (call := calls.next_call(run, batch, visit, limits)) and controller.is_alive(run.owner):
            store.save(run, batch)
            with self._showing_progress(run, batch, item["machine"], call, limits, task_vars):
                reply = self._call(call, task_vars)
            run.now = time.monotonic()
            changed |= bool(reply.get("changed"))
            machine.absorb(run, batch, visit, limits, reply, controller.is_alive)
            run.warnings += reply.get("warnings", ()) if call["step"] in ("watch", "eject") else ()
        warnings, run.warnings = list(dict.fromkeys([*reply.get("warnings", ()), *run.warnings])), []
        store.save(run, batch)

        result: dict[str, Any] = {
            "changed": changed,
            "warnings": warnings,
            **{key: value for key, value in reply.items() if key in ("diff", "msg")},
        }
        # Only a visit that did what it was to do says ok.
        return result if reply and not reply.get("failed") else {**result, "skipped": not changed}

    def _showing_progress(
        self, run: Run, batch: Batch, machine: str, call: calls.Call, limits: Settings, task_vars: dict[str, Any] | None
    ) -> contextlib.AbstractContextManager[None]:
        def say(sessions: int | None) -> None:
            line = progress.line(run, batch, machine, call, limits, time.monotonic() - run.now, sessions)
            # Standard output may be a callback's JSON.
            Display().display(line, stderr=True)

        def count() -> int | None:
            twin = copy.copy(self)
            twin._task, twin._connection = copy.copy(self._task), copy.copy(self._connection)
            return progress.sessions_in(twin._call({**call, "step": "status", "share": None}, task_vars))

        can_count = call["step"] in ("drain", "release") and self._connection.transport in CONCURRENT_TRANSPORTS
        # Under Mitogen the count would wait for the drain.
        return TICKER.ticking(say, count if can_count and not self._under_mitogen() else None)

    def _call(self, call: dict[str, Any], task_vars: dict[str, Any] | None) -> dict[str, Any]:
        own, self._task.args = self._task.args, call
        try:
            reply = super().run(None, task_vars)
        except AnsibleConnectionFailure as error:
            return {
                "failed": True,
                # One that refuses the login is running, and may be serving.
                "cause": None if isinstance(error, AnsibleAuthenticationFailure) else "unavailable",
                "may_have_started": isinstance(error, MayHaveStartedError),
                "msg": f"the balancer is unreachable: {error}",
            }
        except AnsibleError as error:
            return {"failed": True, "may_have_started": True, "msg": error.message}
        finally:
            self._task.args = own
        return reply
