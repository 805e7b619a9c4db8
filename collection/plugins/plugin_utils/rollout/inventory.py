# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads and checks all that a rollout needs of the inventory, before anything changes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

from . import balancers, spelling
from .state import Balancer
from .values import HostVars, Problems, given, listing, read

MAX_VARIABLES_SHOWN = 10


def balancers_of(hosts: list[str], hostvars: HostVars) -> list[Balancer]:
    found = balancers.balancers(hosts, hostvars)
    return [Balancer(machine, options, servers, optional) for machine, options, servers, optional in found]


def check_spelling(hosts: list[str], hostvars: HostVars, shared: set[str], problems: Problems) -> list[str]:
    """`shared` are the names of the play's own variables. Gives warnings."""
    slips: dict[tuple[str, str], list[str]] = {}
    for host in hosts:
        for slip in spelling.near_misses(shared.union(hostvars[host])).items():
            slips.setdefault(slip, []).append(host)
    warnings = []
    for (name, ours), affected in slips.items():
        if ours == spelling.BALANCERS:
            problems.add(
                f"{name} is set and {ours} is not. Correct the name, or set {ours}: [] to roll without", *affected
            )
        else:
            warnings.append(f"{listing(affected)}: {name} is set and {ours} is not. Is it misspelt?")
    if hosts and not any(_has_balancers(hostvars[host]) for host in hosts):
        warnings.append(
            "No host has sluice_balancers, so none is taken out of a balancer. If that is meant, set it to []"
        )
    return warnings


def _has_balancers(variables: Mapping[str, Any]) -> bool:
    try:
        return given(read(variables, spelling.BALANCERS)) is not None
    except ValueError:
        return True


def check_unloaded(
    folder: Path, hosts: Iterable[str], hostvars: HostVars, loader: Any, problems: Problems
) -> list[str]:
    """Inside a collection's playbook, Ansible does not load the group_vars and host_vars beside the user's own."""
    if not any((folder / kind).is_dir() for kind in ("group_vars", "host_vars")):
        return []
    files: dict[tuple[str, str], Mapping[str, Any]] = {}
    ours: dict[str, list[str]] = {}
    theirs = set()
    for host in hosts:
        variables = hostvars[host]
        beside: dict[str, Any] = {}
        for owner in [*(("group_vars", group) for group in ("all", *variables["group_names"])), ("host_vars", host)]:
            if owner not in files:
                files[owner] = _load(loader, folder / owner[0], owner[1])
            beside.update(files[owner])
        for name, value in beside.items():
            if spelling.BALANCERS in (name, spelling.meant(name)) or name in spelling.OURS:
                if name not in variables or ("{{" not in str(value) and variables[name] != value):
                    ours.setdefault(name, []).append(host)
            elif name not in variables:
                theirs.add(name)
    cure = f"Ansible does not load the group_vars and host_vars in {folder} here: move them beside the inventory"
    for name, affected in ours.items():
        problems.add(f"{name} would be ignored. {cure}", *affected)
    shown = sorted(theirs)[:MAX_VARIABLES_SHOWN]
    return [
        f"Your tasks will not see {', '.join(shown)}{' and more' if len(theirs) > len(shown) else ''}. {cure}"
    ] * bool(theirs)


def _load(loader: Any, folder: Path, name: str) -> Mapping[str, Any]:
    variables: dict[str, Any] = {}
    for path in loader.find_vars_files(str(folder), name) if folder.is_dir() else ():
        try:
            variables.update(loader.load_from_file(path) or {})
        except (AnsibleError, TypeError, ValueError):
            # Such as a vault without its password, which no play of this run can be using.
            continue
    return variables
