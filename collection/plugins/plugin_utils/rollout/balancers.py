# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads `sluice_balancers`. Also lists the calls for the filter rolling_steps."""

from __future__ import annotations

import contextlib
import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import yaml  # type: ignore[import-untyped]
from ansible.errors import AnsibleFilterError

from . import settings
from .values import HostVars, Problems, given, is_list, names, plain, read

INVENTORY_ONLY = "sluice_balancers must be set in the inventory, not among a play's or role's vars"
MAX_TEXT = 100_000
HEALTH_KEYS = ("probe", "probe_port", "probe_path", "probe_https", "probe_host", "health")
# By type: the keys that tell one balancer from another, and those that describe a server in it.
BALANCER_KEYS = {"haproxy": ("socket", "master_socket", "state_file", "agent", "record_dir"), "ipvs": ("record_dir",)}
SERVER_KEYS = {
    "haproxy": ("backend", *HEALTH_KEYS),
    "ipvs": ("service_address", "protocol", "track_file", *HEALTH_KEYS),
}


class Balancer(NamedTuple):
    """A machine's HAProxy or IPVS, and those of its servers that are being rolled."""

    machine: str
    options: dict[str, Any]
    servers: list[dict[str, Any]]
    optional: bool


def _entries(value: Any) -> list[Mapping[str, Any]]:
    value = given(value)
    # INI files and cloud tags can only hold text.
    if isinstance(value, str) and value.startswith(("[", "{")):
        try:
            value = yaml.safe_load(value[:MAX_TEXT])
        except (yaml.YAMLError, RecursionError):
            raise ValueError(f"is neither JSON nor YAML: {value!r:.80}") from None
    items = value if is_list(value) else [value] if isinstance(value, Mapping) else names(value)
    return [item if isinstance(item, Mapping) else {"host": item} for item in items]


def _machines(name: Any, hostvars: HostVars, groups: Mapping[str, list[str]]) -> list[str]:
    if name is None:
        raise ValueError("has an entry without a host")
    name = str(name)
    if name in hostvars:
        return [name]
    if not groups.get(name):
        raise ValueError(f"names {name!r:.80}, which is neither a host of the inventory nor a group with hosts")
    return list(plain(groups[name]))


def _memberships(host: str, hostvars: HostVars) -> Iterator[Balancer]:
    variables = hostvars[host]
    for written in _entries(read(variables, "sluice_balancers")):
        entry = {key: value for key in written if (value := given(written[key])) is not None}
        kind = str(entry.get("type", "haproxy")).lower()
        if kind not in BALANCER_KEYS:
            raise ValueError(f"has the type {kind!r:.80}; the types are haproxy and ipvs")
        known = ("host", "type", "server", "optional", *BALANCER_KEYS[kind], *SERVER_KEYS[kind])
        if unknown := [key for key in entry if key not in known]:
            raise ValueError(f"has the unknown key {unknown[0]!r:.80}; for {kind} the keys are {', '.join(known)}")
        options = {"type": kind, **{key: entry[key] for key in BALANCER_KEYS[kind] if key in entry}}
        server = {"host": host, **{key: entry[key] for key in SERVER_KEYS[kind] if key in entry}}
        if "server" in entry:
            server["server"] = entry["server"]
        else:
            server["server"] = (read(variables, "ansible_host") or host) if kind == "ipvs" else host
        try:
            optional = settings.switch(entry.get("optional", False))
        except ValueError as wanted:
            raise ValueError(f"has optional: {entry['optional']!r:.80}, which must be {wanted}") from None
        for machine in _machines(entry.get("host"), hostvars, variables["groups"]):
            yield Balancer(machine, options, [server], optional)


def balancers(hosts: Iterable[str], hostvars: HostVars) -> list[Balancer]:
    """Each balancer of these hosts once. HAProxy comes first: its checks know more than a probe does."""
    problems = Problems()
    found: dict[str, Balancer] = {}
    for host in hosts:
        try:
            for machine, options, servers, optional in _memberships(host, hostvars):
                identity = json.dumps([machine, options, optional], default=str)
                found.setdefault(identity, Balancer(machine, options, [], optional)).servers.extend(servers)
        except ValueError as problem:
            problems.add(f"sluice_balancers {problem}", host)
    problems.raise_any()
    return sorted(found.values(), key=lambda balancer: balancer.options["type"] == "ipvs")


def require_in_inventory(host: str, hostvars: HostVars) -> None:
    """For a host whose task sees `sluice_balancers`: a play's variables are not in hostvars, and so do nothing."""
    if "sluice_balancers" not in hostvars[host]:
        raise AnsibleFilterError(INVENTORY_ONLY)


def require_unshadowed(host: str, variables: Mapping[str, Any], hostvars: HostVars) -> None:
    """`variables` are all that the host's task sees."""
    if "sluice_balancers" in variables:
        require_in_inventory(host, hostvars)
        # A template that fails is reported with the entries' other problems.
        with contextlib.suppress(ValueError):
            if _entries(read(variables, "sluice_balancers")) != _entries(read(hostvars[host], "sluice_balancers")):
                raise AnsibleFilterError(f"{INVENTORY_ONLY}, where {host} has another value")


def _calls(step: str, on: Iterable[Balancer]) -> list[dict[str, Any]]:
    return [
        {"step": step, "machine": machine, "options": options, "servers": servers}
        for machine, options, servers, _unused in on
    ]


def take_out(found: list[Balancer]) -> list[dict[str, Any]]:
    """Checks everywhere, then stops traffic everywhere, then waits.

    Each step includes the ones before it, which saves the first balancer's check and the last one's stop.
    """
    calls = _calls("check", found[1:]) + _calls("stop", found[:-1]) + _calls("drain", reversed(found))
    run = uuid.uuid4().hex
    return [{**call, "run": run} for call in calls]


def put_back(found: list[Balancer]) -> list[dict[str, Any]]:
    """Starts every HAProxy's health checks before it waits for any."""
    later_haproxies = [balancer for balancer in found[1:] if balancer.options["type"] == "haproxy"]
    return _calls("start", later_haproxies) + _calls("restore", found)
