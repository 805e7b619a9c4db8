# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Other hosts that go out and come back with a batch of the playbook, as `take_out_hosts` may ask."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleError

from . import inventory
from .state import Batch, Host, Run
from .values import ReadOnce, inventory_hosts, listing, read

LISTS = ("take_out_hosts", "put_back_hosts")


def add(run: Run, batch: Batch, variables: Mapping[str, Any]) -> None:
    """The lists may depend on the batch, so they are read only as it begins. A fault in them stops the run."""
    if not any(name in variables for name in LISTS):
        return
    hostvars = ReadOnce(variables["hostvars"])
    try:
        out, back = (inventory_hosts(read(variables, name) or list(batch.hosts), hostvars) for name in LISTS)
        if set(out) != set(back) or not set(out).issuperset(batch.hosts):
            raise ValueError("must be the same, and hold the whole batch. For anything else, use the roles")
        balancers = inventory.balancers_of(out, hostvars)
        others = {name for each in balancers if each.kind in ("tasks", "vrrp") for name in each.hosts} - set(
            batch.hosts
        )
        if others:
            raise ValueError(f"{listing(sorted(others))}: a host of the type tasks or vrrp cannot go out with others")
    except (AnsibleError, ValueError) as problem:
        run.causes.append(f"take_out_hosts and put_back_hosts: {problem}.")
        return
    for balancer in balancers:
        for known in batch.balancers:
            if (known.machine, known.options) == (balancer.machine, balancer.options):
                balancer.recorded, balancer.serving, balancer.served = known.recorded, known.serving, known.served
    batch.balancers = balancers
    batch.hosts.update((name, Host(is_companion=True)) for name in out if name not in batch.hosts)
