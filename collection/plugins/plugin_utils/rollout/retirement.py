# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Drops hosts that are gone for good from their balancers' records, for the role stack_teardown."""

from __future__ import annotations

from typing import Any

from . import balancers, controller
from .values import HostVars, inventory_hosts

# The type tasks keeps no record, and VRRP keeps it on the host itself.
RECORDING = ("haproxy", "ipvs")


def calls(hosts: Any, hostvars: HostVars) -> list[dict[str, Any]]:
    """One for each balancer: its machine, and the arguments of the step forget."""
    owner = controller.owner("role", "")
    return [
        {"machine": each.machine, "balancer": each.options, "servers": each.servers, "owner": owner}
        for each in balancers.balancers(inventory_hosts(hosts, hostvars), hostvars)
        if each.options["type"] in RECORDING
    ]
