# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads `sluice_balancers`."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import yaml  # type: ignore[import-untyped]
from ansible.errors import AnsibleFilterError

from ..core.balancer import Balancer
from ..kinds.registry import KINDS
from . import files, settings
from .values import HostVars, Problems, given, is_list, names, plain, read

INVENTORY_ONLY = "sluice_balancers must be set in the inventory, not among a play's or role's vars"
MAX_TEXT = 100_000
# The keys that the controller reads itself. The module checks the others.
PARSERS: dict[str, Callable[[Any], Any]] = {
    "optional": settings.switch,
    "probe": settings.switch,
    "hold_timeout": settings.seconds,
}


def _entries(value: Any) -> list[Mapping[str, Any]]:
    value = given(value)
    # INI files and cloud tags can only contain text.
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
    if kind not in KINDS:
        raise ValueError(f"has the type {kind!r:.80}; the types are {', '.join(KINDS)}")
    if "host" in entry and entry.setdefault("balancer", entry["host"]) != entry.pop("host"):
        raise ValueError("has both balancer and host, which are two names of one key")
    optional = ("optional",) * KINDS[kind].HAS_POOLS
    known = ("balancer", "type", "server", *optional, *KINDS[kind].KEYS, *KINDS[kind].SERVER_KEYS)
    if unknown := [key for key in entry if key not in known]:
        raise ValueError(f"has the unknown key {unknown[0]!r:.80}; for {kind} the keys are {', '.join(known)}")
    for key in [key for key in PARSERS if key in entry]:
        try:
            entry[key] = PARSERS[key](entry[key])
        except ValueError as wanted:
            raise ValueError(f"has {key}: {entry[key]!r:.80}, which must be {wanted}") from None
    return entry


def memberships(host: str, hostvars: HostVars) -> Iterator[Balancer]:
    """The host's balancers, each with its one server. A mistake is a ValueError."""
    variables = hostvars[host]
    entries = list(map(_parsed, _entries(read(variables, "sluice_balancers"))))
    if len(own := [entry["type"] for entry in entries if KINDS[entry["type"]].HAS_PEERS]) > 1:
        raise ValueError(f"has several entries of the type {own[0]}; one covers all the instances of the machine")
    for entry in entries:
        kind = KINDS[entry["type"]]
        for key in kind.FILE_KEYS:
            if not isinstance(entry.get(key), str):
                raise ValueError(f"has the type {entry['type']}, and so needs the name of a file of tasks as {key}")
            entry[key] = files.find_included(key, entry[key])
        kind.complete(entry, host, "" if "server" in entry else read(variables, "ansible_host") or host)
        options: Any = {key: entry[key] for key in ("type", *kind.KEYS) if key in entry}
        server: Any = {"host": host, **{key: entry[key] for key in ("server", *kind.SERVER_KEYS) if key in entry}}
        machines = _machines(entry.get("balancer", None if kind.HAS_POOLS else host), hostvars, variables["groups"])
        if kind.HAS_PEERS:
            yield kind(host, options, [server], peers=[kind(name, options, []) for name in machines if name != host])
        else:
            yield from (kind(machine, options, [server], entry.get("optional", False)) for machine in machines)


def balancers(hosts: Iterable[str], hostvars: HostVars) -> list[Balancer]:
    """Each balancer of these hosts once."""
    problems = Problems()
    found: dict[str, Balancer] = {}
    for host in hosts:
        try:
            own: list[str] = []
            for each in memberships(host, hostvars):
                own.append(identity := json.dumps([each.machine, each.options, each.optional], default=str))
                # A file of tasks handles one server at a time, so a host's second entry is a separate balancer.
                identity += str(own.count(identity)) * bool(each.FILE_KEYS)
                if found.setdefault(identity, each) is not each:
                    found[identity].servers.extend(each.servers)
                elif each.HAS_PEERS:
                    each.peers = _peers(each, hostvars)
        except ValueError as problem:
            problems.add(f"sluice_balancers {problem}", host)
    problems.raise_any()
    return sorted(found.values(), key=lambda balancer: balancer.RANK)


def of_any_host(host: str, hostvars: HostVars) -> list[Balancer]:
    """For a host that is not being rolled: a mistake in its variables only leaves it without balancers."""
    try:
        return list(memberships(host, hostvars))
    except ValueError:
        return []


def _peers(own: Balancer, hostvars: HostVars) -> list[Balancer]:
    """The VRRP peers that the entry names, or else all machines with a VRRP entry. Each has its own settings."""
    named, found = sorted(peer.machine for peer in own.peers), []
    for name in named or [name for name in plain(hostvars[own.machine]["groups"]["all"]) if name != own.machine]:
        peer = next((each for each in of_any_host(name, hostvars) if isinstance(each, type(own))), None)
        if peer is None and named:
            address = read(hostvars[name], "ansible_host") or name
            peer = type(own)(name, own.options, [{**own.servers[0], "host": name, "server": address}])
        found += [peer] if peer else []
    return found


def require_unshadowed(host: str, variables: Mapping[str, Any], hostvars: HostVars) -> None:
    """Refuses a `sluice_balancers` that is set outside the inventory. `variables` are those of the host's task."""
    if "sluice_balancers" in variables:
        # A play's variables are not in hostvars, and so would do nothing.
        if "sluice_balancers" not in hostvars[host]:
            raise AnsibleFilterError(INVENTORY_ONLY)
        # A template that fails is reported with the entries' other problems.
        with contextlib.suppress(ValueError):
            if _entries(read(variables, "sluice_balancers")) != _entries(read(hostvars[host], "sluice_balancers")):
                raise AnsibleFilterError(f"{INVENTORY_ONLY}, where {host} has another value")
