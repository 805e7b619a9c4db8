# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Putting a batch back, and watching it."""

from __future__ import annotations

from . import waiting
from .balancer import together, turns
from .leaving import tell
from .state import Batch, Phase
from .watch import Watcher
from .words import listing


async def put_back(batch: Batch, watcher: Watcher) -> None:
    """The hosts that are RETURNING end DONE, ROLLED_BACK or FAILED."""
    for balancer in batch.balancers:
        balancer.absent = False
    await together(batch.balancers, Phase.RETURNING, lambda each, hosts: each.start(hosts))
    for turn in turns(batch.balancers):
        await together(turn, Phase.RETURNING, lambda each, hosts: each.restore(hosts))
    if not batch.run.check_mode:
        tell(batch, [name for name in batch.in_phase(Phase.RETURNING) if not _has_failed(batch, name)], "back in {}")
    returning = batch.in_phase(Phase.RETURNING)
    for name in returning:
        if (handlers := batch.hosts[name].handlers) and not batch.hosts[name].had_rollback:
            batch.run.world.warn(
                f"{name}: these handlers of an earlier run stay pending: {listing(handlers)}. It may serve its old "
                "build until you roll it with the play that has them"
            )
    _conclude(batch, Phase.RETURNING, watches=bool(batch.first_share) and not batch.run.check_mode)
    watcher.begin(batch, [name for name in batch.in_phase(Phase.WATCHED, Phase.DONE) if name in returning])
    if batch.watch.seconds and batch.in_phase(Phase.WATCHED):
        await waiting.for_the_set_time(batch, watcher, batch.watch.seconds)
        async with watcher.ejecting:
            for turn in turns(batch.balancers):
                await together(turn, Phase.WATCHED, lambda each, hosts: each.end_watch(hosts))
        tell(batch, batch.in_phase(Phase.WATCHED), "passed its watch on {}")
        _conclude(batch, Phase.WATCHED, watches=False)
    elif not any(batch.hosts[name].had_rollback for name in returning):
        await waiting.for_the_first_batch(batch, watcher)
        await waiting.for_a_first_success(batch.run, watcher)


def _has_failed(batch: Batch, name: str) -> bool:
    return bool(batch.unanswered([name])) or any(name in balancer.failed for balancer in batch.balancers)


def _conclude(batch: Batch, phase: Phase, watches: bool) -> None:
    if unanswered := batch.unanswered(batch.in_phase(phase)):
        batch.stop(f"No balancer of {listing(unanswered)} answers.", unanswered)
    back = []
    for name in batch.in_phase(phase):
        host = batch.hosts[name]
        if _has_failed(batch, name) and watches:
            # It has not passed a watch, so it must also come out of the balancers that did take it back.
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
