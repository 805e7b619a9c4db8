# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Opens the conductor's link to the machine that this task is delegated to. It connects only when it is used."""

from __future__ import annotations

import json
from typing import Any

from ansible.errors import AnsibleAuthenticationFailure, AnsibleConnectionFailure, AnsibleError
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.action import BinaryAction
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.target import MayHaveStartedError
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.conductor import process
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.conductor.channel import Hello
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.conductor.link import open_link
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.config.values import plain
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.core.messages import Reply, Request

# These start a new process for each command, so they still work after the machine reboots.
STATELESS_TRANSPORTS = ("ssh", "local")


class ActionModule(BinaryAction):
    MODULE = "internal_rolling_step"

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        # Mitogen runs a machine's commands one after another.
        is_concurrent = not self._under_mitogen()
        hello = Hello(plain(self._task.args["scope"]), plain(str(self._task.args["machine"])), is_concurrent)
        is_stateless = is_concurrent and self._connection.transport in STATELESS_TRANSPORTS
        with process.connect() as conductor:
            open_link(
                conductor, hello, lambda request, check_mode: self._call(request, check_mode, task_vars), is_stateless
            )
        return {"changed": False}

    def _call(self, request: Request, check_mode: bool, task_vars: dict[str, Any] | None) -> Reply:
        self._task.args, self._task.check_mode = request, check_mode
        try:
            reply: Any = super().run(None, task_vars)
        except AnsibleConnectionFailure as error:
            reply = {"failed": True, "msg": f"the balancer is unreachable: {error}"}
            reply["changed"] = isinstance(error, MayHaveStartedError)
            # A balancer that refuses the login is running and may be serving, so it must not count as down.
            if not isinstance(error, AnsibleAuthenticationFailure):
                reply["cause"] = "unavailable"
        except AnsibleError as error:
            reply = {"failed": True, "changed": True, "msg": error.message}
        known: Any = {key: reply[key] for key in Reply.__annotations__ if key in reply}
        # Turn Ansible's subclasses of str into plain strings for the conductor.
        simple: Reply = json.loads(json.dumps(known, default=str))
        return simple
