# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads and checks all that a rollout needs of the inventory, before anything changes."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ansible.errors import AnsibleError

from ..core.balancer import Balancer
from ..core.messages import Listed
from ..core.state import Host
from ..core.words import listing
from . import balancers, spelling
from .values import HostVars, Problems, given, inventory_hosts, plain, read

EXTRA_HOSTS = ("take_out_hosts", "put_back_hosts")


def clusters(found: Iterable[Balancer]) -> dict[str, frozenset[str]]:
    """Each host that has peers, with all the machines that may share its addresses."""
    own = (each for each in found if each.HAS_PEERS)
    return {each.machine: frozenset(one.machine for one in (each, *each.peers)) for each in own}


def check_kinds(
    found: Iterable[Balancer], hosts: Mapping[str, Host], idle: Collection[str], problems: Problems
) -> None:
    """Refuses what a balancer of the type tasks cannot do. The `idle` hosts will run no task."""
    for name in (name for each in found if each.FILE_KEYS for name in each.hosts):
        if name in idle:
            problems.add("a balancer of the type tasks needs the host to be in the batch, and run the role", name)
        if len(hosts[name].watch.shares) > 1:
            problems.add("rolling_ramp needs weights, which a balancer of the type tasks does not have", name)


def check_spelling(hosts: Iterable[str], hostvars: HostVars, problems: Problems, shared: Collection[str] = ()) -> None:
    """`shared` are the names of further variables that all the hosts have."""
    for host in hosts:
        for name, ours in spelling.near_misses({*shared, *hostvars[host]}).items():
            cure = f"set {ours}: [] to roll without" if ours == spelling.BALANCERS else f"set {ours} as well"
            problems.add(f"{name} is set and {ours} is not. Correct the name, or {cure}", host)


def has_balancers(variables: Mapping[str, Any]) -> bool:
    """Whether `sluice_balancers` is set. `[]` counts: it says that the host has none."""
    try:
        return given(read(variables, spelling.BALANCERS)) is not None
    except ValueError:
        return True


def unlisted(hosts: Collection[str], hostvars: HostVars, problems: Problems) -> dict[str, set[str]]:
    """The hosts without `sluice_balancers`, each with what a balancer may call it. It is a problem if all lack it."""
    found = {name: _aliases(name, hostvars) for name in hosts if not has_balancers(hostvars[name])}
    if hosts and len(found) == len(hosts):
        problems.add(
            "No host has sluice_balancers, so each would be deployed to while it serves. Set it, or set it to [] if "
            "that is meant"
        )
    return found


def _aliases(host: str, hostvars: HostVars) -> set[str]:
    names = {host}
    with contextlib.suppress(ValueError):
        names.add(str(read(hostvars[host], "ansible_host") or host))
    return names | {name.partition(".")[0] for name in names if not name[0].isdigit()}


def identify(servers: list[Listed], everyone: Iterable[str], hostvars: HostVars) -> list[str]:
    """The servers that belong to an inventory host. One on loopback, such as a balancer's error page, does not."""
    known = set()
    for host in plain(list(everyone)):
        entries = balancers.of_any_host(host, hostvars)
        known |= _aliases(host, hostvars) | {str(server["server"]) for each in entries for server in each.servers}
    known -= {"127.0.0.1", "::1", "localhost"}
    return [each["server"] for each in servers if known.intersection((each["server"], each["address"], each["fqdn"]))]


def rivals(everyone: Iterable[str], hostvars: HostVars) -> dict[str, set[str]]:
    """For each machine that is a balancer, the other balancers of its hosts."""
    found: dict[str, set[str]] = {}
    for host in plain(list(everyone)):
        machines = {each.machine for each in balancers.of_any_host(host, hostvars) if each.hosts != [each.machine]}
        for machine in machines:
            found.setdefault(machine, set()).update(machines - {machine})
    return found


def extra_hosts(batch: list[str], variables: Mapping[str, Any], hostvars: HostVars) -> list[Balancer] | str:
    """The balancers of a batch and of the extra hosts that go out with it, or an error message."""
    try:
        out, back = (inventory_hosts(read(variables, name) or batch, hostvars) for name in EXTRA_HOSTS)
        if set(out) != set(back) or not set(out).issuperset(batch):
            raise ValueError("must be the same, and include the whole batch. For anything else, use the roles")
        found = balancers.balancers(out, hostvars)
        if others := {name for each in found if not each.HAS_POOLS for name in each.hosts} - set(batch):
            raise ValueError(f"{listing(sorted(others))}: a host of the type tasks or vrrp cannot go out with others")
    except (AnsibleError, ValueError) as problem:
        return f"take_out_hosts and put_back_hosts: {problem}."
    return found
