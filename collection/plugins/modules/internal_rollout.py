#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only: the action plugin of this name does the work.

from __future__ import annotations

DOCUMENTATION = r"""
module: internal_rollout
short_description: Plan or end a rollout, on the controller (internal)
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - Internal. It may change or go in any release, so do not call it from your own plays.
  - Use the playbook C(sluice.lb.rolling), or the roles C(sluice.lb.take_out) and C(sluice.lb.put_back).
options:
  step:
    description: What to do.
    type: str
    required: true
    choices: [fail_to_load, prepare, order, fail, report, end, take_out, put_back, arrive, verdict,
              prepare_status, status]
  role:
    description: The role whose verdict it is.
    type: str
  values:
    description: The rollout's variables, by name.
    type: dict
"""

EXAMPLES = r"""
- name: End the rollout
  sluice.lb.internal_rollout:
    step: end
"""
