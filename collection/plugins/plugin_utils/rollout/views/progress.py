# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The lines that a wait prints."""

from __future__ import annotations

from ..core.messages import Reply, Request
from ..core.state import Run
from ..core.words import listing

DOING = {
    **dict.fromkeys(("drain", "release", "yield"), "draining"),
    **dict.fromkeys(("restore", "inspect"), "waiting for the health of"),
    "watch": "watching",
}


def line(run: Run, machine: str, request: Request, elapsed: float, sessions: int | None) -> str:
    """`elapsed` is since the call was made."""
    hosts = list(dict.fromkeys(server["host"] for server in request["servers"]))
    batch = next((each for each in run.batches if each.id == request["run"]), None)
    facts, left = [], request["timeout"] - elapsed
    if batch and request["step"] == "watch":
        host, shares = batch.hosts[hosts[0]], batch.watch.shares
        facts += [f"{request['share']}% of the weight"] * (len(shares) > 1)
        facts.append(f"{batch.traffic[0]} of {batch.traffic[1]} requests failed")
        left = host.since + batch.watch.seconds * (shares.index(request["share"]) + 1) - run.world.now()
    elif batch and request["step"] == "drain" and not request.get("shutdown_sessions"):
        left = batch.settings.take_out_timeout - elapsed
    if sessions is not None:
        facts.append(f"{sessions} session{'s' * (sessions != 1)} left")
    place = f"Batch {batch.number} of {len(run.batches)}" if batch and run.current else "Waiting"
    doing = DOING.get(request["step"], "asking about")
    return f"{place}: {doing} {listing(hosts)} on {machine}: {', '.join([*facts, f'{max(left, 0):.0f} s left'])}"


def sessions_in(reply: Reply) -> int | None:
    """`reply` is that of the step `status`."""
    counts = [server["sessions"] for server in reply.get("servers", ())]
    return None if not counts or None in counts else sum(filter(None, counts))
