#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations

DOCUMENTATION = r"""
module: keepalived_info
short_description: "Read keepalived's VRRP instances, and its real servers' checks and holds"
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - >-
    Asks every keepalived of the host's network namespace for its state. It fails if none runs.
attributes:
  check_mode:
    description: Runs in check mode, and changes nothing there.
    support: full
  diff_mode:
    description: Shows what changed, or would change, in diff mode.
    support: none
options:
  listen:
    description:
      - >-
        Wait until each backup has received an advert, which RV(instances[].hears_adverts) needs. That takes
        one advert interval, or four for a backup that receives none.
    type: bool
    default: true
notes:
  - >-
    Needs root. keepalived answers SIGUSR1 with a file in its temporary folder, and a line in its log.
  - >-
    keepalived 2.2.7 crashes if it is asked while a sync group tracks a file whose folder was missing at its
    start. The module sees that, and fails without asking.
"""

EXAMPLES = r"""
- name: Ask keepalived
  sluice.lb.keepalived_info:
  become: true
  register: keepalived

- name: Show the addresses that this machine has now
  ansible.builtin.debug:
    msg: "{{ keepalived.instances | selectattr('state', 'eq', 'master') | map(attribute='addresses') | flatten }}"
"""

RETURN = r"""
instances:
  description:
    - >-
      The VRRP instances.
  type: list
  elements: dict
  returned: success
  contains:
    name:
      description:
        - >-
          As in the configuration.
      type: str
      returned: success
    state:
      description:
        - >-
          V(master), V(backup), V(fault) or V(init).
      type: str
      returned: success
    router_id:
      description:
        - >-
          Its C(virtual_router_id).
      type: int
      returned: success
    interface:
      description:
        - >-
          Where it sends its adverts.
      type: str
      returned: success
    sync_group:
      description:
        - >-
          Its sync group, or null.
      type: str
      returned: success
    priority:
      description:
        - >-
          As configured.
      type: int
      returned: success
    effective_priority:
      description:
        - >-
          With the weights of what it tracks.
      type: int
      returned: success
    preempts:
      description:
        - >-
          Whether it takes over from a master of lower priority.
      type: bool
      returned: success
    preempt_delay:
      description:
        - >-
          Seconds that it waits before that.
      type: float
      returned: success
    advert_interval:
      description:
        - >-
          Seconds between its adverts.
      type: float
      returned: success
    addresses:
      description:
        - >-
          Its virtual addresses, with the excluded ones.
      type: list
      elements: str
      returned: success
    source_address:
      description:
        - >-
          Where its adverts come from, or null.
      type: str
      returned: success
    master_address:
      description:
        - >-
          For a backup, the master whose advert it last received. Otherwise null.
      type: str
      returned: success
    master_priority:
      description:
        - >-
          That master's priority, or null.
      type: int
      returned: success
    hears_adverts:
      description:
        - >-
          Whether it is a backup that received an advert. See O(listen).
      type: bool
      returned: success
    track_files:
      description:
        - >-
          The files that can hold it out.
      type: list
      elements: str
      returned: success
    held:
      description:
        - >-
          Whether one of them does.
      type: bool
      returned: success
servers:
  description:
    - >-
      The real servers, once for each service.
  type: list
  elements: dict
  returned: success
  contains:
    service:
      description:
        - >-
          Such as V(tcp 192.0.2.1:80) or V(fwmark 5).
      type: str
      returned: success
    server_address:
      description:
        - >-
          The address and port in the IPVS table.
      type: str
      returned: success
    weight:
      description:
        - >-
          As configured.
      type: int
      returned: success
    effective_weight:
      description:
        - >-
          What keepalived gives it now. 0 while it is down or held.
      type: int
      returned: success
    inhibit_on_failure:
      description:
        - >-
          Whether a failure leaves it in the table, at weight 0.
      type: bool
      returned: success
    checks:
      description:
        - >-
          Its checks.
      type: list
      elements: dict
      returned: success
      contains:
        type:
          description:
            - >-
              Such as V(HTTP_GET) or V(FILE_CHECK).
          type: str
          returned: success
        up:
          description:
            - >-
              Whether it passes.
          type: bool
          returned: success
    track_files:
      description:
        - >-
          The files that can hold it out.
      type: list
      elements: str
      returned: success
    held:
      description:
        - >-
          Whether one of them does.
      type: bool
      returned: success
"""
