# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Ansible runs no task once a whole batch is unreachable, so only a callback can say where the rollout stopped."""

from __future__ import annotations

import sys
from typing import Any

from ansible.plugins.callback import CallbackBase
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.summary import stopped

DOCUMENTATION = """
name: sluice_rolling
type: aggregate
short_description: The last message of a rollout whose whole batch was unreachable
description: Loaded by the playbook sluice.lb.rolling.
"""


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "sluice_rolling"

    _variables: Any = None

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._variables = play.get_variable_manager()

    def v2_playbook_on_stats(self, stats: Any) -> None:
        if not stats.dark:
            return
        rollout = self._variables.get_vars()["hostvars"]["localhost"].get("sluice_rollout")
        for batch in rollout["plan"]["batches"] if rollout else ():
            if all(host in stats.dark for host in batch["hosts"]):
                # After the recap, and outside what a JSON callback prints.
                sys.stdout.flush()
                self._display.display(stopped(rollout["plan"], batch["hosts"][0]), color="red", stderr=True)
                return
