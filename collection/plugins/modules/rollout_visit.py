#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only: the action plugin of this name does the work.

from __future__ import annotations

DOCUMENTATION = r"""
module: rollout_visit
short_description: Make a rollout's calls to one balancer
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - A part of the playbook C(sluice.lb.rolling) and of the roles C(sluice.lb.take_out) and C(sluice.lb.put_back),
    which are what to use. It works only there.
options:
  visit:
    description: An item from the lookup C(sluice.lb.rollout).
    type: dict
    required: true
  values:
    description: The rollout's variables, by name.
    type: dict
"""

EXAMPLES = r"""
- name: Take the batch out
  sluice.lb.rollout_visit:
    visit: "{{ item }}"
  delegate_to: "{{ item.machine }}"
  loop: "{{ query('sluice.lb.rollout', 'take_out') }}"
"""
