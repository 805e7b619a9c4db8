# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The last word on a rollout whose closing play did not run, as when a whole batch is unreachable."""

from __future__ import annotations

import sys
from typing import Any

from ansible.plugins.callback import CallbackBase
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.playbook import unfinished_business

DOCUMENTATION = """
name: sluice_rolling
type: aggregate
short_description: The last message of a rollout that Ansible ended early
description: Loaded by the playbook sluice.lb.rolling.
"""

# What ansible-playbook exits with when a host has failed.
FAILED = 2


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "sluice_rolling"

    def v2_playbook_on_stats(self, stats: Any) -> None:
        if message := unfinished_business():
            # After the recap, and outside what a JSON callback prints.
            sys.stdout.flush()
            self._display.display(message, color="red", stderr=True)
            # Ansible can count a failure and yet exit with 0.
            if not stats.dark:
                sys.exit(FAILED)
