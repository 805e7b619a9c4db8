# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The roles' task. It hands a step to the conductor, the rollout's helper process, and waits for the result."""

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.conductor import roles
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.conductor.gate import Gate
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.config.values import Templated, plain


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = {**super().run(tmp, task_vars), "changed": False}
        variables, step = task_vars or {}, plain(self._task.args["step"])
        gate = Gate(self._task, Templated(variables, self._templar))
        try:
            if step in roles.GATES:
                return result | gate.enter(step)
            work = variables["sluice_work"]
            visit, gate.scope = int(work["visit"]), plain(work["scope"])
            if step == "go_on":
                return result | gate.perform(roles.go_on, visit, int(work["turn"]), gate.host)
            # Ansible names no failed task if another host's failure ended this one, or if an include failed.
            task = variables.get("ansible_failed_task") or {}
            name = task.get("name") or task.get("action")
            failure = f"see its task {str(name)!r}" if name else "see the error above"
            return result | gate.perform(roles.note_file, visit, gate.host, failure if step == "file_failed" else None)
        except (AnsibleError, ValueError) as error:
            return result | {"failed": True, "msg": str(error)}
