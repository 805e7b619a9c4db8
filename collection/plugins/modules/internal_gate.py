#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only: the action plugin of this name does the work.

from __future__ import annotations

DOCUMENTATION = r"""
module: internal_gate
short_description: Wait until hosts are out or back (internal)
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - Internal. It may change or go in any release, so do not call it from your own plays.
  - Use the playbook C(sluice.lb.roll_next_play), or the roles C(sluice.lb.take_out) and C(sluice.lb.put_back).
options:
  step:
    description: What to do.
    type: str
    required: true
    choices: [take_out, put_back, forget, go_on, file_ended, file_failed]
"""

EXAMPLES = r"""
- name: Take the hosts out
  sluice.lb.internal_gate:
    step: take_out
"""
