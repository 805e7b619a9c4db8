# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Hosts that an operator keeps out of service, and out of rollouts."""

from __future__ import annotations

from . import leaving, returning
from .state import Batch, Phase
from .watch import Watcher
from .words import listing


async def keep_out(batch: Batch) -> None:
    """Takes the cordoned hosts out again, since a restart of a balancer may have put them back."""
    await leaving.release(batch, lambda balancer: balancer.in_phase(Phase.CORDONED))


async def cordon(batch: Batch) -> None:
    """The mark comes last, so a drain that fails is undone as any other."""
    batch.move(batch.hosts, Phase.LEAVING)
    await leaving.stop_traffic(batch)
    await leaving.drain(batch)
    await leaving.undo(batch)
    batch.run.cordoning = "set"
    batch.move(batch.in_phase(Phase.OUT), Phase.CORDONED)
    await keep_out(batch)
    if not batch.run.causes and not batch.run.check_mode:
        batch.run.world.say(f"{listing(batch.hosts)}: cordoned")


async def uncordon(batch: Batch) -> None:
    """Puts the cordoned hosts back. One that is not healthy keeps its cordon."""
    run, recorded = batch.run, batch.run.recorded
    cordoned = [name for name in batch.hosts if name in recorded and recorded[name].cordon]
    for name in (name for name in batch.hosts if name not in cordoned):
        if name in recorded:
            batch.stop(f"{name} is not cordoned. A rollout or a role has it out, so roll it, or use put_back.", [name])
        else:
            run.world.say(f"{name}: is not cordoned")
    batch.move(cordoned, Phase.RETURNING)
    for balancer in batch.balancers:
        # It may have been down when it was cordoned, and must be healthy all the same.
        balancer.served = set(cordoned)
    await returning.put_back(batch, Watcher())
    await leaving.release_failed(batch)
    for name in () if run.check_mode else batch.in_phase(Phase.DONE):
        if not any(name in each.serving for each in batch.balancers):
            batch.stop(
                f"{name} is no longer cordoned, but does not serve: it was disabled before its cordon. Enable it.",
                [name],
            )
