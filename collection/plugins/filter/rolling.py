# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The filters behind the rolling playbook and its roles. Each is documented in a file beside this one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ansible import context
from ansible.errors import AnsibleFilterError
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader

from ..plugin_utils.rollout import balancers, summary
from ..plugin_utils.rollout.plan import Plan, plan
from ..plugin_utils.rollout.values import HostVars, Problems, names

ROLES = {"take_out": balancers.take_out, "put_back": balancers.put_back}


class _ReadOnce(dict[str, Mapping[str, Any]]):
    """Ansible gathers a host's variables anew at each look, and that is most of the time a plan takes."""

    def __init__(self, hostvars: HostVars) -> None:
        super().__init__()
        self._hostvars = hostvars

    def __contains__(self, host: object) -> bool:
        return host in self._hostvars

    def __missing__(self, host: str) -> Mapping[str, Any]:
        return self.setdefault(host, self._hostvars[host])


def _inventory_hosts(hosts: Any, hostvars: HostVars) -> list[str]:
    problems, listed = Problems(), names(hosts)
    for host in listed:
        if host not in hostvars:
            problems.add("not a host of the inventory", host)
    problems.raise_any()
    return listed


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
    hostvars = _ReadOnce(hostvars)
    planned = plan(_within_limit(_inventory_hosts(hosts, hostvars), hostvars), hostvars, names(start))
    if check_balancers:
        balancers.balancers(planned["hosts"], hostvars)
    return planned


def rolling_steps(hosts: Any, hostvars: HostVars, role: str, seen_by: str | None = None) -> list[dict[str, Any]]:
    # A play's variables are not in hostvars: the hosts would seem to have no balancers, and never be drained.
    if seen_by and "sluice_balancers" not in hostvars[seen_by]:
        raise AnsibleFilterError("sluice_balancers must be set in the inventory, not among a play's or role's vars")
    listed = _inventory_hosts(hosts, hostvars)
    return [{**call, "hosts": listed} for call in ROLES[role](balancers.balancers(listed, hostvars))]


def rolling_summary(planned: Plan, *stop: Any) -> str | list[str]:
    return summary.stopped(planned, *stop) if stop else summary.overview(planned)


def rolling_file(name: Any) -> str:
    """Ansible would look beside the collection's playbook, where no user keeps anything."""
    playbooks = [Path(argument) for argument in context.CLIARGS.get("args", ())]
    inventories = [Path(source) for source in context.CLIARGS.get("inventory") or ()]
    beside = [path.absolute().parent for path in playbooks if path.is_file()]
    folders = dict.fromkeys([*beside, Path.cwd(), *(path.absolute().parent for path in inventories if path.exists())])
    candidates = list(dict.fromkeys(folder / Path(str(name).strip()).expanduser() for folder in folders))
    for candidate in candidates:
        if candidate.is_file():
            return str(candidate)
    raise AnsibleFilterError(f"cannot find the file {name!r}; tried {', '.join(map(str, candidates))}")


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "rolling_file": rolling_file,
            "rolling_plan": rolling_plan,
            "rolling_steps": rolling_steps,
            "rolling_summary": rolling_summary,
        }
