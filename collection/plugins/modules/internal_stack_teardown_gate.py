#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only: the action plugin of this name does the work.

from __future__ import annotations

DOCUMENTATION = r"""
module: internal_stack_teardown_gate
short_description: Stop a teardown unless its next step is safe (internal)
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - Internal. It may change or go in any release, so do not call it from your own plays.
  - Use the role C(sluice.lb.stack_teardown).
options:
  gate:
    description: What to decide.
    type: str
    required: true
    choices: [arguments, path, only_delete, bastion, destroyed, remains, deleted]
  given:
    description: The settings and observations that the gate decides by.
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Stop unless the cluster is gone
  sluice.lb.internal_stack_teardown_gate:
    gate: remains
    given:
      instances: "{{ instances }}"
"""
