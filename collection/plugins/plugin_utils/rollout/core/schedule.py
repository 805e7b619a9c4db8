# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""From the inventory's plan and what the balancers show, to the batches of this run."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from . import ownership
from .balancer import EXPOSURE_ADVICE, Balancer
from .messages import Listed, ServerOptions
from .state import Batch, Phase, Run
from .trial import Watch
from .words import listing

LIVE = "so it would be deployed to while it serves. Set sluice_balancers, or set it to [] if that is meant."


class Planned(NamedTuple):
    """Hosts that the inventory puts together."""

    hosts: list[str]
    label: str
    # For a sliding window, how many of them may be out at once.
    width: int | None = None


async def survey(whole: Batch, unlisted: Mapping[str, Collection[str]]) -> None:
    """`unlisted` are the hosts without `sluice_balancers`, each with the names and addresses that it may go by."""
    pooled: dict[str, set[str]] = {}
    for balancer in (each for each in whole.balancers if each.HAS_POOLS):
        pooled.setdefault(balancer.machine, set()).update(balancer.hosts)
    is_uneven = len(set(map(frozenset, pooled.values()))) > 1 and not whole.run.allow_exposure
    replies = await asyncio.gather(*(balancer.survey(bool(unlisted) or is_uneven) for balancer in whole.balancers))
    rosters = [(balancer, reply.get("roster", [])) for balancer, reply in zip(whole.balancers, replies)]
    if own := [name for name in unlisted if name in pooled]:
        whole.run.stop(f"{listing(own)}: is a balancer of this run, and has no sluice_balancers, {LIVE}")
    for balancer, roster in rosters:
        known = {name for each in roster for name in (each["server"], each["address"], each["fqdn"])}
        if live := [name for name, aliases in unlisted.items() if not known.isdisjoint(aliases)]:
            whole.run.stop(f"{listing(live)}: is a server on {balancer.machine}, and has no sluice_balancers, {LIVE}")
    if is_uneven:
        _require_all_balancers(whole.run, rosters, pooled)


def _require_all_balancers(run: Run, rosters: list[tuple[Balancer, list[Listed]]], pooled: dict[str, set[str]]) -> None:
    """Stops the run if a host is a server on a balancer that its `sluice_balancers` does not list.

    A server counts as the host's if it has the same name and address as on one of the listed balancers.
    """
    hosts = {}
    for balancer, roster in rosters:
        by_name = {server["server"]: server["host"] for server in balancer.servers}
        hosts.update({(it["server"], it["address"]): by_name[it["server"]] for it in roster if it["server"] in by_name})
    for balancer, roster in rosters:
        found = (hosts.get((each["server"], each["address"])) for each in roster)
        if live := [name for name in dict.fromkeys(found) if name and name not in pooled[balancer.machine]]:
            run.stop(
                f"{listing(live)}: is a server on {balancer.machine}, which its sluice_balancers lacks, so it would be "
                f"deployed to while it serves. Add that balancer. {EXPOSURE_ADVICE}"
            )


def schedule(whole: Batch, plan: Sequence[Planned], unloaded: Mapping[str, str]) -> None:
    """Hosts that an earlier run left out go first: until they are back, the floor may refuse any other.

    `unloaded` are the hosts that have failed before the plan, and why.
    """
    run, planned = whole.run, {name for each in plan for name in each.hosts}
    # A cordoned host that `rolling_from` skips must still be kept out.
    if cordoned := [
        name for name in whole.hosts if name not in planned and name in run.recorded and run.recorded[name].cordon
    ]:
        plan, planned = [*plan, *(Planned([name], "cordoned") for name in cordoned)], planned.union(cordoned)
    if refusal := ownership.contest(run, [entry for entry in run.locked if entry.host in planned]):
        run.stop(f"{refusal}.")
    # rolling_take_over applies to the owners found now, and not to a run that locks a host later.
    run.take_over = False
    places: dict[str, list[tuple[int, ServerOptions]]] = {}
    for index, balancer in enumerate(whole.balancers):
        for server in balancer.servers:
            places.setdefault(server["host"], []).append((index, server))
    run.skipped = [name for name in whole.hosts if name not in planned]
    for name in {*run.skipped, *run.recorded, *(name for name, host in whole.hosts.items() if host.has_bad_build)}:
        for index, server in places.get(name, ()):
            run.newer.setdefault(whole.balancers[index].identity, {}).setdefault(name, []).append(server)
    peers = {each.machine: each for each in whole.balancers if each.HAS_PEERS}
    for first in (True, False):
        for index, original in enumerate(plan):
            names = [name for name in original.hosts if (name in run.recorded) == first]
            # The plan has put hosts that have peers in batches of their own.
            are_peers = bool(names) and names[0] in peers
            names.sort(key=lambda name: peers[name].turn() if name in peers else ())
            for part in [[name] for name in names] if are_peers or original.width else filter(None, [names]):
                batch = _batch(whole, part, places, peers.values())
                batch.label, batch.width = original.label, original.width or 1
                batch.window = names if original.width else []
                for name in part:
                    batch.hosts[name].planned_batch = index
                    if name in run.recorded and run.recorded[name].cordon:
                        batch.hosts[name].phase = Phase.CORDONED
                    elif name in unloaded:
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
    watches = [batch.hosts[name].watch for name in batch.watchable]
    if len({(each.seconds or 0, each.shares) for each in watches}) > 1:
        run.stop(
            f"{listing(batch.watchable)}: share batch {number}, and so must agree on rolling_watch and rolling_ramp."
        )
    batch.watch = next(iter(watches), Watch())
    return batch
