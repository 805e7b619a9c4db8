# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The playbook sluice.lb.status: every host on every balancer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..core.messages import Reply
from ..core.state import Batch
from ..core.words import listing
from .report import columns

HEADING = ("host", "balancer", "pool", "state", "weight", "sessions", "taken out by", "since", "why")


def table(batch: Batch, replies: list[Reply]) -> list[str]:
    """`replies` are those of the batch's balancers."""
    place, servers = {name: index for index, name in enumerate(batch.hosts)}, list[dict[str, Any]]()
    for balancer, reply in zip(batch.balancers, replies):
        shown: list[dict[str, Any]] = [{**server, "state": _state(server)} for server in reply.get("servers", ())]
        found = {server["host"] for server in shown}
        unknown = [{"host": name, "state": "unknown"} for name in balancer.hosts if name not in found]
        servers += [{**server, "balancer": balancer.name} for server in (*shown, *unknown)]
    lines = columns([HEADING, *map(_cells, sorted(servers, key=lambda row: place[row["host"]]))])
    if unbalanced := sorted(set(place).difference(row["host"] for row in servers), key=place.__getitem__):
        lines.append(f"Behind no balancer: {listing(unbalanced)}")
    return lines


def _state(server: Mapping[str, Any]) -> str:
    if (server["recorded"] or {}).get("cordon"):
        return "cordoned, and yet in service" if server["in_service"] else "cordoned"
    if not server["in_service"]:
        return f"out ({server['setting']})"
    return "serving" if server["serving"] else "down"


def _cells(server: Mapping[str, Any]) -> list[str]:
    entry = server.get("recorded") or {}
    if cordon := entry.get("cordon"):
        entry = {**cordon, "phase": "", "out": True}
    # An entry outlasts a server that was put back by hand.
    entry = entry if entry.get("locked") or entry.get("out") else {}
    who, why = "a rollout" if entry else "" if server.get("in_service", True) else "no rollout", ""
    if owner := entry.get("owner"):
        who, why = f"{owner['user']}@{owner['controller']}", ": ".join(filter(None, [entry["phase"], owner["reason"]]))
    cells = (
        *map(server.get, ("host", "balancer", "pool", "state", "weight", "sessions")),
        who,
        entry.get("since"),
        why,
    )
    # Others can write the record, and a terminal would obey its control characters.
    return ["-" if cell in (None, "") else "".join(filter(str.isprintable, str(cell))) for cell in cells]
