# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a rollout does on the controller alone."""

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout import ending, enrolment, playbook, roles, status
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.chore_runner import Chores
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.values import ReadOnce, Templated


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        try:
            return {**result, "changed": False, **self._do(self._task.args, task_vars or {})}
        except AnsibleError as error:
            if self._task.args["step"] == "prepare":
                ending.note_refusal(error.message)
            return {**result, "changed": False, "failed": True, "msg": error.message}

    def _do(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        step, host, values = arguments["step"], variables["inventory_hostname"], arguments.get("values") or {}
        hostvars, check_mode = ReadOnce(variables["hostvars"]), bool(self._task.check_mode)
        templated = Templated(variables, self._templar)
        if step == "prepare":
            return {"warnings": playbook.prepare(values, templated, hostvars, self._loader, check_mode)}
        if step == "order":
            lines, warnings = playbook.order()
            return {"plan": lines, "warnings": warnings}
        if step == "report":
            lines, report = ending.conclude()
            stats = {"data": {"sluice_rolling": report}, "per_host": False, "aggregate": False}
            return {"table": lines, "report": report, "ansible_stats": stats}
        if step == "end":
            return {"warnings": ending.end(host)}
        if step == "prepare_status":
            return {"warnings": status.prepare(hostvars)}
        if step == "status":
            return dict(zip(("table", "servers", "unknown"), status.table()))
        if step in ("take_out", "put_back"):
            play = {"strategy": self._task.play.strategy, "has_serial": bool(self._task.play.serial)}
            warnings = roles.prepare(step, templated, hostvars, check_mode=check_mode, **play)
            return {"warnings": warnings}
        if step == "fail":
            playbook.note_failure(host, _last_failure(variables))
        elif step == "fail_chore":
            Chores(arguments["by"], templated).end(_last_failure(variables))
        elif step == "fail_to_load":
            enrolment.finish(templated, _last_failure(variables))
        elif step == "arrive":
            roles.arrive(values["hosts"], variables)
        elif step == "verdict":
            roles.verdict(arguments["role"], host)
        else:
            raise AnsibleError(f"there is no step {step!r}")
        return {}


def _last_failure(variables: dict[str, Any]) -> str:
    # There is none where the host fails with another, or in an include.
    task = variables.get("ansible_failed_task") or {}
    name = task.get("name") or task.get("action")
    return f"see its task {str(name)!r}" if name else "see the error above"
