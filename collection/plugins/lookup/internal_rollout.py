# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
name: internal_rollout
short_description: Join a rollout to the playbook that Ansible is reading (internal)
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - Internal. It may change or go in any release, so do not call it from your own plays.
  - Use the playbook C(sluice.lb.roll_next_play), or the roles C(sluice.lb.take_out) and C(sluice.lb.put_back).
options:
  _terms:
    description:
      - V(wrap) makes Ansible roll the plays that are marked for it.
      - V(tasks) and V(handlers) give the files that C(sluice.lb.rolling) imports.
      - V(flush) notes that a host has come to C(sluice.lb.put_back).
    required: true
"""

EXAMPLES = """
- name: Run the user's tasks
  ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'tasks')[0] }}"
"""

RETURN = """
_list:
  description: The path of a file of tasks, or true.
  type: list
"""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.lookup import LookupBase

from ..plugin_utils.rollout.conductor import gate, hooks
from ..plugin_utils.rollout.conductor.driver import Driver
from ..plugin_utils.rollout.config import files, user_roles
from ..plugin_utils.rollout.config.values import Templated, plain

NOTHING = "tasks/nothing.yml"


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Mapping[str, Any], **_options: Any) -> list[Any]:
        if terms[0] == "flush":
            gate.FLUSHES[plain(variables["inventory_hostname"])] += 1
            return [True]
        if terms[0] == "wrap":
            hooks.install(Driver)
            return [NOTHING]
        templated, name = Templated(variables, self._templar), f"rolling_{terms[0]}"
        path = (value := files.named(name, templated)) and files.find_tasks(name, value)
        if terms[0] == "tasks" and files.named("rolling_roles", templated):
            user_roles.look_beside_the_users_files()
            # Ansible caches files by path, so each list of roles needs a new name.
            both = Path(constants.DEFAULT_LOCAL_TMP, f"sluice.lb-{uuid.uuid4().hex}.yml")
            both.write_text(user_roles.as_tasks(files.written("rolling_roles", templated), path), encoding="utf-8")
            return [str(both)]
        return [path or NOTHING]
