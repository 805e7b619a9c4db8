# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The playbook sluice.lb.status: every host on every balancer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import inventory
from .playbook import new_batch, new_run
from .report import columns
from .state import Balancer, Host
from .store import Store
from .values import HostVars, Problems, listing

KIND = "status"
HEADING = ("host", "balancer", "pool", "state", "weight", "sessions", "taken out by", "since", "why")


def prepare(hostvars: HostVars) -> list[str]:
    """Gives warnings."""
    store, problems = Store(KIND), Problems()
    enrolled = store.enrolled(forget=True)
    hosts = [name for name, each in enrolled.items() if not each.failure]
    warnings = inventory.check_spelling(hosts, hostvars, set(), problems)
    problems.raise_any()
    run = new_run("playbook", {}, check_mode=False)
    run.causes += [f"{name} is not shown: {each.failure}." for name, each in enrolled.items() if each.failure]
    store.save(run, new_batch({name: Host() for name in hosts}, hostvars))
    return warnings


def table() -> tuple[list[str], list[dict[str, Any]], str]:
    """The lines, the servers that they show, and what could not be found out."""
    store = Store(KIND)
    run, batch = store.run(), store.batch(0)
    place = {name: index for index, name in enumerate(batch.hosts)}
    servers = sorted((row for each in batch.balancers for row in _servers(each)), key=lambda row: place[row["host"]])
    lines = columns([HEADING, *map(_cells, servers)])
    if unbalanced := sorted(set(place).difference(row["host"] for row in servers), key=place.__getitem__):
        lines.append(f"Behind no balancer: {listing(unbalanced)}")
    return lines, servers, " ".join(run.causes)


def _servers(balancer: Balancer) -> list[dict[str, Any]]:
    found = {server["host"] for server in balancer.shown}
    unknown = [{"host": name, "state": "unknown"} for name in balancer.hosts if name not in found]
    shown = [{**server, "state": _state(server)} for server in balancer.shown]
    return [{**server, "balancer": balancer.name} for server in (*shown, *unknown)]


def _state(server: Mapping[str, Any]) -> str:
    if not server["in_service"]:
        return f"out ({server['setting']})"
    return "serving" if server["serving"] else "down"


def _cells(server: Mapping[str, Any]) -> list[str]:
    hold = server.get("hold") or {}
    # An entry outlasts a server that was put back by hand.
    hold = hold if hold.get("held") or hold.get("out") else {}
    who, why = "a rollout" if hold else "" if server.get("in_service", True) else "no rollout", ""
    if owner := hold.get("owner"):
        who, why = f"{owner['user']}@{owner['controller']}", ": ".join(filter(None, [hold["phase"], owner["reason"]]))
    cells = (*map(server.get, ("host", "balancer", "pool", "state", "weight", "sessions")), who, hold.get("since"), why)
    # Others can write the record, and a terminal would obey its control characters.
    return ["-" if cell in (None, "") else "".join(filter(str.isprintable, str(cell))) for cell in cells]
