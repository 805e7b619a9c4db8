# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which run owns a host, and whether this run may take it over."""

from __future__ import annotations

from collections.abc import Iterable

from .messages import Owner, Reply
from .state import Recorded, Run
from .words import listing


def recorded(reply: Reply, machine: str) -> list[Recorded]:
    return [
        Recorded(
            entry["host"],
            machine,
            entry["phase"],
            entry["since"],
            entry["owner"],
            entry["locked"],
            entry["out"],
            entry["cordon"],
        )
        for entry in reply.get("recorded", ())
    ]


def note(run: Run, entry: Recorded) -> None:
    """Keeps one entry for each host across its balancers: a cordoned one, or else a locked one, or one that is out."""
    run.locked += [entry] * entry.locked
    if entry.locked or entry.out or entry.cordon:
        run.recorded[entry.host] = max(
            run.recorded.get(entry.host, entry), entry, key=lambda it: (bool(it.cordon), it.locked)
        )


def contest(run: Run, found: Iterable[Recorded]) -> str | None:
    """Adds the owners whose hosts this run may take to `run.dead_owners`. Returns a refusal if there are others."""
    by_owner: dict[str, tuple[Owner, list[Recorded]]] = {}
    for entry in found:
        if entry.locked and entry.owner and entry.owner["id"] not in (run.owner["id"], *run.dead_owners):
            by_owner.setdefault(entry.owner["id"], (entry.owner, []))[1].append(entry)
    refusals = []
    for identity, (owner, theirs) in by_owner.items():
        alive = run.world.is_alive(owner)
        lock = f"{listing(dict.fromkeys(entry.host for entry in theirs))}: locked {whose(theirs[0])}"
        # A host that a role took out stays locked when its playbook ends.
        is_handed_on = run.adopts and owner["by"] == "role"
        if alive:
            refusals.append(f"{lock}. That rollout is running, as process {owner['pid']}: wait for it to end")
        elif alive is None and not (run.take_over or is_handed_on):
            refusals.append(f"{lock}. If that rollout is no longer running, add -e rolling_take_over=true")
        else:
            run.dead_owners.add(identity)
            run.world.warn(f"Taking over {lock}{'' if alive is None else ', whose run has ended'}")
    return ". ".join(refusals) or None


def whose(entry: Recorded) -> str:
    """Who, since when and why."""
    if cordon := entry.cordon:
        return f"by {_who(cordon['owner'])} since {cordon['since']}{_why(cordon['owner'])}"
    if not entry.owner:
        return f"by an earlier rollout, on {entry.machine}"
    return f"by {_who(entry.owner)} since {entry.since} ({entry.machine} lists it as {entry.phase}){_why(entry.owner)}"


def _who(owner: Owner) -> str:
    return f"{owner['user']}@{owner['controller']}"


def _why(owner: Owner) -> str:
    return f", for {owner['reason']!r}" if owner.get("reason") else ""
