# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Runs one of the gates of stack_teardown, on the controller."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase
from ansible_collections.sluice.lb.plugins.plugin_utils import teardown


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = {**super().run(tmp, task_vars), "changed": False}
        try:
            return {**result, **teardown.GATES[self._task.args["gate"]](**self._task.args["given"])}
        except teardown.Stop as stop:
            return {**result, "failed": True, "msg": str(stop)}
