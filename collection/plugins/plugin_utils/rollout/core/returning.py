# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Putting a batch back, and watching it."""

from __future__ import annotations

import asyncio

from . import watch
from .balancer import Balancer, together, turns
from .leaving import tell
from .state import Batch, Phase
from .words import listing, reason

# So many failed calls in a row end a watch. One may be a reload, or a dropped connection.
MAX_LAPSES = 3
# A reload loses what was counted since the last reading. Among several balancers, each ejects a host between two.
READING_SECONDS, SHARED_READING_SECONDS = 4, 0.5


async def put_back(batch: Batch) -> None:
    """The hosts that are RETURNING end DONE, ROLLED_BACK or FAILED."""
    for balancer in batch.balancers:
        balancer.absent = False
    await together(batch.balancers, Phase.RETURNING, lambda each, hosts: each.start(hosts))
    for turn in turns(batch.balancers):
        await together(turn, Phase.RETURNING, lambda each, hosts: each.restore(hosts))
    if not batch.run.check_mode:
        tell(batch, [name for name in batch.in_phase(Phase.RETURNING) if not _has_failed(batch, name)], "back in {}")
    _conclude(batch, Phase.RETURNING, watches=bool(batch.first_share) and not batch.run.check_mode)
    if not batch.in_phase(Phase.WATCHED):
        return
    ejected: dict[Balancer, set[str]] = {each: set() for each in batch.balancers if each.watchable}
    watched = batch.in_phase(Phase.WATCHED)
    for share in batch.watch.shares:
        window = watch.Window(share, batch.run.world.now())
        await asyncio.gather(*(_follow(each, window, watched, ejected[each]) for each in ejected))
        _judge(batch, window)
    for turn in turns(batch.balancers):
        await together(turn, Phase.WATCHED, lambda each, hosts: each.end_watch(hosts))
    tell(batch, batch.in_phase(Phase.WATCHED), "passed its watch on {}")
    _conclude(batch, Phase.WATCHED, watches=False)


async def _follow(balancer: Balancer, window: watch.Window, watched: list[str], ejected: set[str]) -> None:
    """Reads one balancer until the window ends, and takes a host out of it as soon as that has failed."""
    batch, world, lapses, is_over = balancer.batch, balancer.run.world, 0, False
    longest = SHARED_READING_SECONDS if sum(bool(each.watchable) for each in batch.balancers) > 1 else READING_SECONDS
    while True:
        if failed := [name for name in balancer.in_phase(Phase.FAILED) if name in watched and name not in ejected]:
            ejected.update(failed)
            await balancer.eject(failed)
        hosts = [name for name in balancer.in_phase(Phase.WATCHED) if name in balancer.watchable]
        if is_over or not hosts:
            return
        left = max(window.began + batch.watch.seconds - world.now(), 0)
        reply = await balancer.count(hosts, window.share, min(left, longest))
        hosts = [name for name in hosts if batch.hosts[name].phase is Phase.WATCHED]
        lapses = lapses + 1 if reply.get("failed") else 0
        if lapses >= MAX_LAPSES:
            # A host that probes itself, and is unreachable, has only failed.
            if hosts != [balancer.machine] or reply.get("cause") != "unavailable":
                batch.stop(f"Cannot watch the hosts on {balancer.machine}: {reason(reply)}.", hosts)
            batch.fail(hosts, "it could not be watched")
        if lapses:
            continue
        reloads = window.reloads
        flapped = watch.take_in(window, balancer.machine, reply.get("counts", ()), balancer.COUNTS_PROBES)
        watch.mark(window, world.now())
        rates = [watch.traffic(window, name) for name in watched]
        batch.traffic = sum(rate.failed for rate in rates), sum(rate.requests for rate in rates)
        if window.reloads > reloads:
            ejected.clear()
        for name in hosts:
            if why := flapped.get(name) or watch.failure(batch, window, name, is_final=False):
                batch.fail([name], why)
        is_over = world.now() >= window.began + batch.watch.seconds


def _judge(batch: Batch, window: watch.Window) -> None:
    for name in batch.in_phase(Phase.WATCHED):
        if why := watch.failure(batch, window, name, is_final=True):
            batch.fail([name], why)
        elif doubt := watch.doubt(batch, window, name):
            batch.run.world.warn(
                f"{name} had too little traffic to judge: {doubt}. Raise rolling_watch, or set rolling_min_requests"
            )


def _has_failed(batch: Batch, name: str) -> bool:
    return bool(batch.unanswered([name])) or any(name in balancer.failed for balancer in batch.balancers)


def _conclude(batch: Batch, phase: Phase, watches: bool) -> None:
    if unanswered := batch.unanswered(batch.in_phase(phase)):
        batch.stop(f"No balancer of {listing(unanswered)} answers.", unanswered)
    back = []
    for name in batch.in_phase(phase):
        host = batch.hosts[name]
        if _has_failed(batch, name) and watches:
            # It has not proved itself, and so must not stay in the balancers that did take it.
            batch.fail([name], "it could not be watched")
        elif _has_failed(batch, name):
            batch.move([name], Phase.FAILED)
        elif watches and name in batch.watchable:
            host.taken_out = False
            batch.move([name], Phase.WATCHED)
        else:
            host.broken = host.taken_out = False
            batch.move([name], Phase.ROLLED_BACK if host.had_rollback else Phase.DONE)
            back.append(name)
    _warn_of_idle_hosts(batch, back)


def _warn_of_idle_hosts(batch: Batch, back: list[str]) -> None:
    world = batch.run.world
    serving = {name for balancer in batch.balancers if not balancer.absent for name in balancer.serving}
    if (
        idle := [name for name in back if batch.balancers_of(name) and name not in serving]
    ) and not batch.run.check_mode:
        world.warn(f"{listing(idle)}: serves nowhere, as before it was taken out, so its health was not waited for")
    for balancer in batch.balancers:
        if balancer.absent and (left := sorted(balancer.entries)):
            world.warn(f"{listing(left)}: stays out of {balancer.machine} until it is rolled or put back again")
