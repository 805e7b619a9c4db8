# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""One visit of a rollout to a balancer: makes the calls that the state asks for, and stores what they show.

A failure goes into the state, and not to Ansible, which would charge it to the batch's first host and drop the rest.
"""

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleAuthenticationFailure, AnsibleConnectionFailure, AnsibleError
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.action import BinaryAction
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.target import MayHaveStartedError
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout import controller, machine, settings, stages
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.state import Stage, Visit
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.store import Store
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.values import Problems, Templated


class ActionModule(BinaryAction):
    MODULE = "rolling_step"

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        item, problems = self._task.args["visit"], Problems()
        variables = Templated(task_vars or {}, self._templar)
        limits = settings.of_batch(settings.parse(variables, problems))
        problems.raise_any()
        store, visit = Store(item["by"]), Visit(item["step"], int(item["balancer"]))
        begun = stages.begin(item["by"], Stage(item["stage"]), variables) if item["first"] else None
        run, batch = begun or (store.run(), store.batch(int(item["batch"])))

        changed = False
        reply: dict[str, Any] = {}
        # A worker outlives a controller that is killed, and would go on with its loop.
        while (call := machine.next_call(run, batch, visit, limits)) and controller.is_alive(run.owner):
            store.save(run, batch)
            reply = self._call(call, task_vars)
            changed |= bool(reply.get("changed"))
            machine.absorb(run, batch, visit, limits, reply, controller.is_alive)
        warnings, run.warnings = [*reply.get("warnings", ()), *run.warnings], []
        store.save(run, batch)

        result: dict[str, Any] = {
            "changed": changed,
            "warnings": warnings,
            **{key: value for key, value in reply.items() if key in ("diff", "msg")},
        }
        # Only a visit that did what it was to do says ok.
        return result if reply and not reply.get("failed") else {**result, "skipped": not changed}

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
