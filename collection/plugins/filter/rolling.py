# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The filters for rollouts. Each is documented in a file beside this one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader

from ..plugin_utils.rollout import balancers, files, summary
from ..plugin_utils.rollout.plan import Plan, plan
from ..plugin_utils.rollout.values import HostVars, ReadOnce, inventory_hosts, names

ROLES = {"take_out": balancers.take_out, "put_back": balancers.put_back, "forget": balancers.forget}


def _within_limit(hosts: list[str], hostvars: HostVars) -> list[str]:
    """Ansible applies --limit after `serial` is known, which would shift hosts into the wrong batches."""
    if not hosts or not (limit := hostvars[hosts[0]].get("ansible_limit")):
        return hosts
    inventory = InventoryManager(DataLoader(), parse=False)
    for group, members in hostvars[hosts[0]]["groups"].items():
        inventory.add_group(group)
        for member in members:
            inventory.add_host(member, group=group)
    inventory.subset(limit)
    allowed = {host.name for host in inventory.get_hosts()}
    return [host for host in hosts if host in allowed]


def rolling_plan(hosts: Any, hostvars: HostVars, start: Any = None, check_balancers: bool = False) -> Plan:
    hostvars = ReadOnce(hostvars)
    planned = plan(_within_limit(inventory_hosts(hosts, hostvars), hostvars), hostvars, names(start))
    if check_balancers:
        balancers.balancers(planned["hosts"], hostvars)
    return planned


def rolling_steps(hosts: Any, hostvars: HostVars, role: str, seen_by: str | None = None) -> list[dict[str, Any]]:
    if seen_by:
        balancers.require_in_inventory(seen_by, hostvars)
    listed = inventory_hosts(hosts, hostvars)
    return [{**call, "hosts": listed} for call in ROLES[role](balancers.balancers(listed, hostvars))]


def rolling_summary(planned: Plan, *stop: Any) -> str | list[str]:
    return summary.stopped(planned, *stop) if stop else summary.overview(planned)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "rolling_file": files.find,
            "rolling_plan": rolling_plan,
            "rolling_steps": rolling_steps,
            "rolling_summary": rolling_summary,
        }
