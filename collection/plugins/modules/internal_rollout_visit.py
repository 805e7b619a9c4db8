#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only: the action plugin of this name does the work.

from __future__ import annotations

DOCUMENTATION = r"""
module: internal_rollout_visit
short_description: Make a rollout's calls to one balancer (internal)
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - Internal. It may change or go in any release, so do not call it from your own plays.
  - Use the playbook C(sluice.lb.rolling), or the roles C(sluice.lb.take_out) and C(sluice.lb.put_back).
options:
  visit:
    description: An item from the lookup C(sluice.lb.internal_rollout).
    type: dict
    required: true
  values:
    description: The rollout's variables, by name.
    type: dict
"""

EXAMPLES = r"""
- name: Take the batch out
  sluice.lb.internal_rollout_visit:
    visit: "{{ item }}"
  delegate_to: "{{ item.machine }}"
  loop: "{{ query('sluice.lb.internal_rollout', 'take_out') }}"
"""
