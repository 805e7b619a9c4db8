# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The filter rolling_plan, which is documented in a file beside this one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader

from ..plugin_utils.rollout.config import balancers, inventory
from ..plugin_utils.rollout.config.plan import Plan, Rules, plan
from ..plugin_utils.rollout.config.values import HostVars, ReadOnce, inventory_hosts, names


def _within_limit(hosts: list[str], hostvars: HostVars) -> list[str]:
    """Ansible applies --limit after `serial` is known, which would shift hosts into the wrong batches."""
    if not hosts or not (limit := hostvars[hosts[0]].get("ansible_limit")):
        return hosts
    manager = InventoryManager(DataLoader(), parse=False)
    for group, members in hostvars[hosts[0]]["groups"].items():
        manager.add_group(group)
        for member in members:
            manager.add_host(member, group=group)
    manager.subset(limit)
    allowed = {host.name for host in manager.get_hosts()}
    return [host for host in hosts if host in allowed]


def rolling_plan(hosts: Any, hostvars: HostVars, start: Any = None, check_balancers: bool = False) -> Plan:
    hostvars = ReadOnce(hostvars)
    chosen = _within_limit(inventory_hosts(hosts, hostvars), hostvars)
    rivals = functools.cache(lambda: inventory.rivals(hostvars[chosen[0]].get("groups", {}).get("all", ()), hostvars))
    planned = plan(chosen, hostvars, names(start), Rules(rivals=rivals))
    if check_balancers:
        balancers.balancers(planned["hosts"], hostvars)
    return planned


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"rolling_plan": rolling_plan}
