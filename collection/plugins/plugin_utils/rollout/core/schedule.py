# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""From the inventory's plan and what the balancers show, to the batches of this run."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from . import ownership
from .balancer import Balancer
from .messages import ServerOptions
from .state import Batch, Watch
from .words import listing


class Planned(NamedTuple):
    """Hosts that the inventory puts together."""

    hosts: list[str]
    label: str
    # For a sliding window, how many of them may be out at once.
    width: int | None = None


async def survey(whole: Batch, unlisted: Mapping[str, Collection[str]]) -> None:
    """`unlisted` are the hosts without `sluice_balancers`, each with the names and addresses that it may go by."""
    replies = await asyncio.gather(*(balancer.survey(bool(unlisted)) for balancer in whole.balancers))
    for balancer, reply in zip(whole.balancers, replies):
        known = {name for each in reply.get("roster", ()) for name in (each["server"], each["address"])}
        if live := [name for name, aliases in unlisted.items() if not known.isdisjoint(aliases)]:
            whole.run.stop(
                f"{listing(live)}: is a server on {balancer.machine}, and has no sluice_balancers, so it would be "
                "deployed to while it serves. Set sluice_balancers, or set it to [] if that is meant."
            )


def schedule(whole: Batch, plan: Sequence[Planned], unloaded: Mapping[str, str]) -> None:
    """Hosts that an earlier run left out go first: until they are back, the floor may refuse any other.

    `unloaded` are the hosts that have failed before the plan, and why.
    """
    run, planned = whole.run, {name for each in plan for name in each.hosts}
    if refusal := ownership.contest(run, [hold for hold in run.held if hold.host in planned]):
        run.stop(f"{refusal}.")
    # The user's word was about the owners that are there now, not about one who comes later.
    run.take_over = False
    places: dict[str, list[tuple[int, ServerOptions]]] = {}
    for index, balancer in enumerate(whole.balancers):
        for server in balancer.servers:
            places.setdefault(server["host"], []).append((index, server))
    peers = {each.machine: each for each in whole.balancers if each.HAS_PEERS}
    for first in (True, False):
        for index, original in enumerate(plan):
            names = [name for name in original.hosts if (name in run.holds) == first]
            # The plan has put hosts that have peers in batches of their own.
            are_peers = bool(names) and names[0] in peers
            names.sort(key=lambda name: peers[name].turn() if name in peers else ())
            for part in [[name] for name in names] if are_peers or original.width else filter(None, [names]):
                batch = _batch(whole, part, places, peers.values())
                batch.label, batch.width = original.label, original.width or 1
                batch.window = names if original.width else []
                for name in part:
                    batch.hosts[name].planned_batch = index
                    if name in unloaded:
                        batch.drop(name, unloaded[name])
    for name in planned.intersection(peers):
        peers[name].review(peers.values())
    watchable = set(whole.watchable)
    if unwatched := [name for name, host in whole.hosts.items() if host.watch.seconds and name not in watchable]:
        run.world.warn(f"{listing(unwatched)}: has no balancer that counts or probes, and so is not watched")


def _batch(
    whole: Batch, names: list[str], places: Mapping[str, list[tuple[int, ServerOptions]]], peers: Collection[Balancer]
) -> Batch:
    run, servers = whole.run, dict[int, list[ServerOptions]]()
    for index, server in (place for name in names for place in places.get(name, ())):
        servers.setdefault(index, []).append(server)
    number = len(run.batches) + 1
    batch = Batch(run, f"{whole.id}-{number}", {name: whole.hosts[name] for name in names}, number=number)
    run.batches.append(batch.attach([whole.balancers[at].narrowed(servers[at], peers) for at in sorted(servers)]))
    watches = {batch.hosts[name].watch for name in batch.watchable}
    if len(watches) > 1:
        run.stop(
            f"{listing(batch.watchable)}: share batch {number}, and so must agree on rolling_watch, rolling_ramp, "
            "rolling_max_error_rate and rolling_min_requests."
        )
    batch.watch = next(iter(watches), Watch())
    return batch
