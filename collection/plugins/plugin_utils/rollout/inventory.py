# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads and checks all that a rollout needs of the inventory, before anything changes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ansible import context
from ansible.errors import AnsibleError

from . import balancers, spelling
from .state import Balancer, Batch
from .values import HostVars, Problems, given, listing, read

MAX_VARIABLES_SHOWN = 10


def balancers_of(hosts: list[str], hostvars: HostVars) -> list[Balancer]:
    found, peers = [], []
    for each in balancers.balancers(hosts, hostvars):
        found.append(Balancer(each.machine, each.options, each.servers, each.optional))
        if each.options["type"] == "tasks":
            found[-1].serving = set(found[-1].hosts)
        elif each.options["type"] == "vrrp":
            named = balancers.peers(each, hostvars)
            peers += [Balancer(peer.machine, peer.options, peer.servers, peer_of=each.machine) for peer in named]
    return found + peers


def clusters(batch: Batch) -> dict[str, frozenset[str]]:
    """Each host of the type vrrp, with all the machines that may share its addresses."""
    found = {batch.balancers[index].machine: {batch.balancers[index].machine} for index in batch.of_kind("vrrp")}
    for peer in (batch.balancers[index] for index in batch.peers):
        found[peer.peer_of].add(peer.machine)
    return {name: frozenset(machines) for name, machines in found.items()}


def check_kinds(batch: Batch, problems: Problems) -> list[str]:
    """What a balancer of the type tasks or vrrp cannot do. Gives warnings."""
    unprobed = []
    for balancer in (batch.balancers[index] for index in batch.of_kind("tasks")):
        unprobed += [server["host"] for server in balancer.servers if server.get("probe", True) is None]
        for name in balancer.hosts:
            host = batch.hosts[name]
            if host.is_companion or not host.hears:
                problems.add("a balancer of the type tasks needs the host to be in the batch, and run the role", name)
            if len(host.watch.shares) > 1 or len(batch.watch.shares) > 1:
                problems.add("rolling_ramp needs weights, which a balancer of the type tasks does not have", name)
    warning = "nothing checks its health before its put_back tasks. In sluice_balancers, set probe_port or probe: false"
    warnings = [f"{listing(dict.fromkeys(unprobed))}: {warning}"] * bool(unprobed)
    if batch.of_kind("tasks") and context.CLIARGS.get("skip_tags"):
        warnings.append("--skip-tags applies to all that take_out and put_back include too, and could skip a drain")
    return warnings


def require_a_size(survey: Batch, batches: Iterable[Iterable[str]], cure: str, problems: Problems) -> None:
    """For batches whose size nobody chose. Tasks have no floor to refuse one that is the whole pool."""
    driven = {name for index in survey.of_kind("tasks") for name in survey.balancers[index].hosts}
    for batch in batches:
        if len(together := [name for name in batch if name in driven]) > 1:
            problems.add(
                f"would all go out at once, and a balancer of the type tasks has no floor. Set {cure}", *together
            )


def require_one_router(batch: Batch, problems: Problems) -> None:
    if len(routers := clusters(batch)) > 1:
        problems.add("hosts of the type vrrp must go out one at a time, as with serial: 1", *routers)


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
