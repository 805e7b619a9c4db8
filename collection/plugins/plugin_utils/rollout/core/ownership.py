# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Who holds a host, and whether this run may take it from them."""

from __future__ import annotations

from collections.abc import Iterable

from .messages import Owner, Reply
from .state import Hold, Run
from .words import listing


def holds(reply: Reply, machine: str) -> list[Hold]:
    return [
        Hold(
            hold["host"],
            machine,
            hold["phase"],
            hold["since"],
            hold["owner"],
            hold["held"],
            hold["out"],
            hold["cordon"],
        )
        for hold in reply.get("holds", ())
    ]


def note(run: Run, hold: Hold) -> None:
    """Of a host's entries on all its balancers, keep one that is cordoned or held, or else one that is out."""
    run.held += [hold] * hold.held
    if hold.held or hold.out or hold.cordon:
        run.holds[hold.host] = max(run.holds.get(hold.host, hold), hold, key=lambda it: (bool(it.cordon), it.held))


def contest(run: Run, found: Iterable[Hold]) -> str | None:
    """Add to `run.succeeds` the owners whose hosts it may take. Gives the refusal if there are others."""
    by_owner: dict[str, tuple[Owner, list[Hold]]] = {}
    for hold in found:
        if hold.held and hold.owner and hold.owner["id"] not in (run.owner["id"], *run.succeeds):
            by_owner.setdefault(hold.owner["id"], (hold.owner, []))[1].append(hold)
    refusals = []
    for identity, (owner, theirs) in by_owner.items():
        alive = run.world.is_alive(owner)
        held = f"{listing(dict.fromkeys(hold.host for hold in theirs))}: held {whose(theirs[0])}"
        # A host that a role took out stays held when its playbook ends.
        is_handed_on = run.adopts and owner["by"] == "role"
        if alive:
            refusals.append(f"{held}. That rollout is running, as process {owner['pid']}: wait for it to end")
        elif alive is None and not (run.take_over or is_handed_on):
            refusals.append(f"{held}. If that rollout is no longer running, add -e rolling_take_over=true")
        else:
            run.succeeds.add(identity)
            run.world.warn(f"Taking over {held}{'' if alive is None else ', whose run has ended'}")
    return ". ".join(refusals) or None


def whose(hold: Hold) -> str:
    """Who, since when and why."""
    if cordon := hold.cordon:
        return f"by {_who(cordon['owner'])} since {cordon['since']}{_why(cordon['owner'])}"
    if not hold.owner:
        return f"by an earlier rollout, on {hold.machine}"
    return f"by {_who(hold.owner)} since {hold.since} ({hold.phase} on {hold.machine}){_why(hold.owner)}"


def _who(owner: Owner) -> str:
    return f"{owner['user']}@{owner['controller']}"


def _why(owner: Owner) -> str:
    return f", for {owner['reason']!r}" if owner.get("reason") else ""
