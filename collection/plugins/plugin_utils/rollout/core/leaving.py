# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Taking a batch out, undoing that, and keeping failed hosts out."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from .balancer import Balancer, together, turns
from .state import Batch, Phase
from .words import listing


async def stop_traffic(batch: Batch, phase: Phase = Phase.LEAVING) -> None:
    """Stops new traffic on all balancers before any drain waits. With one balancer, its drain does that itself."""
    for balancer in batch.balancers:
        balancer.absent = False
    await together(batch.balancers, phase, lambda each, hosts: each.check(hosts))
    for turn in turns(batch.balancers) if len(batch.balancers) > 1 or batch.window else ():
        if _goes_on(batch, phase):
            await together(turn, phase, lambda each, hosts: each.stop(hosts))


async def _drain(batch: Batch, phase: Phase) -> None:
    for turn in turns(batch.balancers):
        if _goes_on(batch, phase):
            await together(turn, phase, lambda each, hosts: each.drain(hosts))


def _goes_on(batch: Batch, phase: Phase) -> bool:
    return phase is Phase.WITHDRAWING or not batch.run.causes


async def drain(batch: Batch) -> None:
    """Waits for the connections to end, after `stop_traffic`. Unless the run has stopped, the hosts end OUT."""
    await _drain(batch, Phase.LEAVING)
    if unanswered := batch.unanswered(batch.in_phase(Phase.LEAVING)):
        batch.stop(f"No balancer of {listing(unanswered)} answers.", batch.hosts)
    if not batch.run.causes:
        _arrive(batch, batch.in_phase(Phase.LEAVING), Phase.OUT)


async def withdraw(batch: Batch, hosts: list[str]) -> None:
    """Drain the hosts for their rollback."""
    for name in (name for name in hosts if not any(name in each.missing for each in batch.balancers)):
        batch.hosts[name].had_rollback = True
        batch.move([name], Phase.WITHDRAWING)
        for balancer in batch.balancers:
            balancer.released.discard(name)
    await stop_traffic(batch, Phase.WITHDRAWING)
    await _drain(batch, Phase.WITHDRAWING)
    batch.fail(batch.unanswered(batch.in_phase(Phase.WITHDRAWING)), "none of its balancers answers")
    hosts = batch.in_phase(Phase.WITHDRAWING)
    _arrive(batch, hosts, Phase.ROLLING_BACK)
    for balancer in batch.balancers:
        balancer.failed.difference_update(hosts)


async def undo_withdrawal(batch: Batch, hosts: list[str]) -> None:
    """Puts back finished hosts that could not be drained for their rollback. They go on serving the new build."""
    batch.move(hosts, Phase.LEAVING)
    await undo(batch)
    for host in map(batch.hosts.__getitem__, hosts):
        host.broken = host.had_rollback = host.taken_out = False
    batch.move(hosts, Phase.DONE)


def _arrive(batch: Batch, hosts: list[str], phase: Phase) -> None:
    batch.move(hosts, phase)
    for name in hosts:
        batch.hosts[name].taken_out = not batch.run.check_mode
    tell(batch, hosts, "can be taken out of {}" if batch.run.check_mode else "out of {}, and drained")


async def undo(batch: Batch) -> None:
    if not (hosts := batch.in_phase(Phase.LEAVING)):
        return
    for turn in () if batch.run.check_mode else turns(batch.balancers):
        for balancer in turn:
            balancer.absent = False
        await together(turn, Phase.LEAVING, lambda each, its: each.undo(its))
    batch.move(hosts, Phase.WAITING)
    if any(balancer.touched for balancer in batch.balancers) and not batch.run.check_mode:
        back = [name for name in hosts if not any(each.keeps_out(name) for each in batch.balancers)]
        tell(batch, back, "back in {} as before, without its tasks")


async def release_failed(batch: Batch) -> None:
    """Keep the failed hosts out, and let other runs have them."""

    def due(balancer: Balancer) -> list[str]:
        balancer.absent = False
        # A balancer's own failure is no reason to take a host out of the others.
        return [name for name in balancer.in_phase(Phase.FAILED) if batch.hosts[name].broken or name in balancer.failed]

    if batch.in_phase(Phase.FAILED):
        await release(batch, due)


async def release(batch: Batch, due: Callable[[Balancer], list[str]]) -> None:
    """On each balancer, keeps the hosts that are `due` out, and ends this run's ownership of them."""
    for turn in () if batch.run.check_mode else turns(batch.balancers):
        owned = ((each, [name for name in due(each) if name not in each.released]) for each in turn)
        await asyncio.gather(*(each.release(hosts) for each, hosts in owned if hosts))


def tell(batch: Batch, hosts: list[str], done: str) -> None:
    """`done` has a place for the balancers' names."""
    balancers = [each for each in batch.balancers if not each.absent and not set(hosts).isdisjoint(each.hosts)]
    if balancers:
        balanced = {name for each in balancers for name in each.hosts}
        names = listing(dict.fromkeys(each.name for each in balancers))
        batch.run.world.say(f"{listing(name for name in hosts if name in balanced)}: {done.format(names)}")
