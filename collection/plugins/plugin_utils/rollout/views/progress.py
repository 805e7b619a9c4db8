# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The lines that a wait prints."""

from __future__ import annotations

from ..core.messages import Reply, Request
from ..core.state import Batch, Phase, Run
from ..core.words import listing

DOING = {
    **dict.fromkeys(("drain", "release", "yield"), "draining"),
    **dict.fromkeys(("restore", "inspect"), "waiting for the health of"),
}


def line(run: Run, machine: str, request: Request, elapsed: float, sessions: int | None) -> str:
    """`elapsed` is since the call was made."""
    hosts = list(dict.fromkeys(server["host"] for server in request["servers"]))
    batch = next((each for each in run.batches if each.id == request["run"]), None)
    facts, left = [], request["timeout"] - elapsed
    if batch and request["step"] == "drain" and not request.get("shutdown_sessions"):
        left = batch.settings.take_out_timeout - elapsed
    if sessions is not None:
        facts.append(f"{sessions} session{'s' * (sessions != 1)} left")
    doing = DOING.get(request["step"], "asking about")
    facts.append(f"{max(left, 0):.0f} s left")
    return f"{_place(run, batch)}: {doing} {listing(hosts)} on {machine}: {', '.join(facts)}"


def watching(batch: Batch) -> str:
    run, hosts = batch.run, batch.in_phase(Phase.WATCHED)
    flows = [(each.sums.own, each.watch.counts_4xx) for name in hosts for each in batch.hosts[name].trials.values()]
    failed, requests = (
        sum(flow.failures(counts_4xx) for flow, counts_4xx in flows),
        sum(f.requests for f, _counts_4xx in flows),
    )
    facts = [f"{batch.share}% of the weight"] * (len(batch.watch.shares) > 1)
    facts += [f"{failed} of {requests} requests failed", f"{max(batch.share_ends - run.world.now(), 0):.0f} s left"]
    machines = listing(dict.fromkeys(each.machine for each in batch.balancers if each.watchable))
    return f"{_place(run, batch)}: watching {listing(hosts)} on {machines}: {', '.join(facts)}"


def _place(run: Run, batch: Batch | None) -> str:
    return f"Batch {batch.number} of {len(run.batches)}" if batch and run.current else "Waiting"


def sessions_in(reply: Reply) -> int | None:
    """`reply` is that of the step `status`."""
    counts = [server["sessions"] for server in reply.get("servers", ())]
    return None if not counts or None in counts else sum(filter(None, counts))
