# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.action import BinaryAction


class ActionModule(BinaryAction):
    MODULE = "rolling_step"

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        # Ansible would drop the rolled host for its balancer's silence, and run no rescue to undo the other steps.
        try:
            result = super().run(tmp, task_vars)
        except AnsibleConnectionFailure as error:
            result = {"failed": True, "connection_lost": True, "msg": f"the balancer is unreachable: {error}"}
        result.setdefault("unhealthy", self._task.args.get("unhealthy", []))
        return result
