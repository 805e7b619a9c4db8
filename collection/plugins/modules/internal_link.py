#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only: the action plugin of this name does the work.

from __future__ import annotations

DOCUMENTATION = r"""
module: internal_link
short_description: Open a rollout's link to a machine (internal)
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - Internal. It may change or go in any release, so do not call it from your own plays.
  - Use the playbook C(sluice.lb.roll_next_play), or the roles C(sluice.lb.take_out) and C(sluice.lb.put_back).
options:
  machine:
    description: The machine that the task is delegated to.
    type: str
    required: true
  scope:
    description: Tells links that log in differently apart.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Open a link
  sluice.lb.internal_link:
    machine: lb1
    scope: deploy
  delegate_to: lb1
"""
