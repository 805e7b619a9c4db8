# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads `sluice_balancers`."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import yaml  # type: ignore[import-untyped]
from ansible.errors import AnsibleFilterError

from . import files, settings
from .values import HostVars, Problems, given, is_list, names, plain, read

INVENTORY_ONLY = "sluice_balancers must be set in the inventory, not among a play's or role's vars"
MAX_TEXT = 100_000
PROBE_KEYS = ("probe", "probe_port", "probe_path", "probe_https", "probe_host")
HAPROXY_KEYS = ("socket", "master_socket", "state_file")
# By type: the keys that tell one balancer from another, and those that describe a server in it.
# The types are in the order in which a host goes back: HAProxy's checks know more than a probe does.
BALANCER_KEYS = {
    "haproxy": (*HAPROXY_KEYS, "agent", "record_dir"),
    "ipvs": ("record_dir",),
    "vrrp": (*HAPROXY_KEYS, "hold_connections", "hold_timeout", "record_dir"),
    "tasks": ("take_out", "put_back", "pool"),
}
SERVER_KEYS = {
    "haproxy": ("backend", *PROBE_KEYS, "health"),
    "ipvs": ("service_address", "protocol", "track_file", *PROBE_KEYS, "health"),
    "vrrp": ("track_file", *PROBE_KEYS),
    "tasks": PROBE_KEYS,
}
# The keys that the controller reads itself. The module checks the others.
PARSERS: dict[str, Callable[[Any], Any]] = {
    "optional": settings.switch,
    "probe": settings.switch,
    "hold_timeout": settings.seconds,
}
HAS_PORT = re.compile(r"(\[.*\]|[^:]*):[0-9]+")


class Balancer(NamedTuple):
    """A balancer on one machine, and those of its servers that are being rolled."""

    machine: str
    options: dict[str, Any]
    servers: list[dict[str, Any]]
    optional: bool
    # For VRRP, the machines that its entry names.
    peers: tuple[str, ...] = ()


def _entries(value: Any) -> list[Mapping[str, Any]]:
    value = given(value)
    # INI files and cloud tags can only hold text.
    if isinstance(value, str) and value.startswith(("[", "{")):
        try:
            value = yaml.safe_load(value[:MAX_TEXT])
        except (yaml.YAMLError, RecursionError):
            raise ValueError(f"is neither JSON nor YAML: {value!r:.80}") from None
    items = value if is_list(value) else [value] if isinstance(value, Mapping) else names(value)
    return [item if isinstance(item, Mapping) else {"balancer": item} for item in items]


def _machines(name: Any, hostvars: HostVars, groups: Mapping[str, list[str]]) -> list[str]:
    if name is None:
        raise ValueError("has an entry without a balancer")
    name = str(name)
    if name in hostvars:
        return [name]
    if not groups.get(name):
        raise ValueError(f"names {name!r:.80}, which is neither a host of the inventory nor a group with hosts")
    return list(plain(groups[name]))


def _parsed(written: Mapping[str, Any]) -> dict[str, Any]:
    entry = {key: value for key in written if (value := given(written[key])) is not None}
    kind = entry["type"] = str(entry.get("type", "haproxy")).lower()
    if kind not in BALANCER_KEYS:
        raise ValueError(f"has the type {kind!r:.80}; the types are {', '.join(BALANCER_KEYS)}")
    if "host" in entry and entry.setdefault("balancer", entry["host"]) != entry.pop("host"):
        raise ValueError("has both balancer and host, which are two names of one key")
    optional = ("optional",) * (kind in ("haproxy", "ipvs"))
    known = ("balancer", "type", "server", *optional, *BALANCER_KEYS[kind], *SERVER_KEYS[kind])
    if unknown := [key for key in entry if key not in known]:
        raise ValueError(f"has the unknown key {unknown[0]!r:.80}; for {kind} the keys are {', '.join(known)}")
    for key in [key for key in PARSERS if key in entry]:
        try:
            entry[key] = PARSERS[key](entry[key])
        except ValueError as wanted:
            raise ValueError(f"has {key}: {entry[key]!r:.80}, which must be {wanted}") from None
    return entry


def _check_tasks(entry: dict[str, Any]) -> None:
    for key in ("take_out", "put_back"):
        if not isinstance(entry.get(key), str):
            raise ValueError(f"has the type tasks, and so needs the name of a file of tasks as {key}")
        entry[key] = files.find_included(key, entry[key])
    if "probe_port" in entry or HAS_PORT.fullmatch(str(entry["server"])) or entry.get("probe") is False:
        return
    if any(key in entry for key in PROBE_KEYS):
        raise ValueError("has the type tasks and a probe, and so needs a probe_port, or a port in its server")
    # Unlike false, that is worth a warning.
    entry["probe"] = None


def _memberships(host: str, hostvars: HostVars) -> Iterator[Balancer]:
    variables = hostvars[host]
    entries = list(map(_parsed, _entries(read(variables, "sluice_balancers"))))
    if sum(entry["type"] == "vrrp" for entry in entries) > 1:
        raise ValueError("has several entries of the type vrrp; one covers all the instances of the machine")
    for entry in entries:
        kind = entry["type"]
        if "server" not in entry:
            entry["server"] = host if kind == "haproxy" else read(variables, "ansible_host") or host
        if kind == "tasks":
            _check_tasks(entry)
        options = {key: entry[key] for key in ("type", *BALANCER_KEYS[kind]) if key in entry}
        server = {"host": host, **{key: entry[key] for key in ("server", *SERVER_KEYS[kind]) if key in entry}}
        default = host if kind in ("vrrp", "tasks") else None
        machines = _machines(entry.get("balancer", default), hostvars, variables["groups"])
        if kind == "vrrp":
            yield Balancer(host, options, [server], optional=False, peers=tuple(sorted(machines)))
        else:
            yield from (Balancer(machine, options, [server], entry.get("optional", False)) for machine in machines)


def balancers(hosts: Iterable[str], hostvars: HostVars) -> list[Balancer]:
    """Each balancer of these hosts once."""
    problems = Problems()
    found: dict[str, Balancer] = {}
    for host in hosts:
        try:
            own: list[str] = []
            for each in _memberships(host, hostvars):
                own.append(identity := json.dumps([each.machine, each.options, each.optional], default=str))
                # Tasks take one server at a time, so a host's second is that of another balancer.
                identity += str(own.count(identity)) * (each.options["type"] == "tasks")
                found.setdefault(identity, each._replace(servers=[])).servers.extend(each.servers)
        except ValueError as problem:
            problems.add(f"sluice_balancers {problem}", host)
    problems.raise_any()
    return sorted(found.values(), key=lambda balancer: list(BALANCER_KEYS).index(balancer.options["type"]))


def peers(own: Balancer, hostvars: HostVars) -> list[Balancer]:
    """The other machines that a VRRP entry names, or else all that have such an entry. Each with its own settings."""
    named = [name for name in own.peers if name != own.machine]
    found = []
    for name in named or [name for name in plain(hostvars[own.machine]["groups"]["all"]) if name != own.machine]:
        entry = None
        # It is not being rolled, so a mistake in its variables only makes it no peer.
        with contextlib.suppress(ValueError):
            entry = next((each for each in _memberships(name, hostvars) if each.options["type"] == "vrrp"), None)
        if entry is None and named:
            address = read(hostvars[name], "ansible_host") or name
            entry = own._replace(machine=name, servers=[{**own.servers[0], "host": name, "server": address}])
        found += [entry] if entry else []
    return found


def require_unshadowed(host: str, variables: Mapping[str, Any], hostvars: HostVars) -> None:
    """`variables` are all that the host's task sees."""
    if "sluice_balancers" in variables:
        # A play's variables are not in hostvars, and so would do nothing.
        if "sluice_balancers" not in hostvars[host]:
            raise AnsibleFilterError(INVENTORY_ONLY)
        # A template that fails is reported with the entries' other problems.
        with contextlib.suppress(ValueError):
            if _entries(read(variables, "sluice_balancers")) != _entries(read(hostvars[host], "sluice_balancers")):
                raise AnsibleFilterError(f"{INVENTORY_ONLY}, where {host} has another value")
