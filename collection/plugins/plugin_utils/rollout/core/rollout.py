# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A rollout, from its first batch to its last."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection

from . import leaving, returning
from .state import Batch, Phase, Run
from .world import Part

UNFINISHED = {
    Phase.OUT: "its tasks were interrupted",
    Phase.RETURNING: "putting it back was interrupted",
    Phase.WATCHED: "its watch was interrupted",
    Phase.WITHDRAWING: "its drain was interrupted",
    Phase.ROLLING_BACK: "its rollback was interrupted",
}


async def roll(run: Run, begin: Callable[[Batch], Awaitable[None]]) -> None:
    """`begin` has the last word on a batch: it may add companions, or stop the run."""
    if run.prepares and run.allowance != 0:
        await _prepare(run)
    due = [batch for batch in run.batches if batch.hosts][: run.allowance]
    for _window, batches in itertools.groupby(due, lambda batch: id(batch.window or batch)):
        running: set[asyncio.Task[None]] = set()
        try:
            for batch in batches:
                while running and (len(running) >= batch.width or await _is_at_the_floor(batch)):
                    ended, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                    await asyncio.gather(*ended)
                if not run.causes:
                    await begin(batch)
                if run.causes:
                    break
                run.current = batch.number
                batch.move(batch.hosts, Phase.LEAVING)
                await leaving.stop_traffic(batch)
                running.add(asyncio.ensure_future(_roll_batch(batch)))
            await asyncio.gather(*running)
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)


async def _prepare(run: Run) -> None:
    played = await run.world.play(Part.PREPARE, [name for batch in run.batches for name in batch.hosts], [])
    for batch in run.batches:
        for name in [name for name in batch.hosts if name in played.failures]:
            batch.drop(name, f"{played.failures[name].why}, in rolling_prepare")


async def _is_at_the_floor(batch: Batch) -> bool:
    replies = await asyncio.gather(*(balancer.ask("check", balancer.hosts) for balancer in batch.balancers))
    return any(reply.get("cause") == "floor" for reply in replies)


async def _roll_batch(batch: Batch) -> None:
    await leaving.drain(batch)
    await leaving.undo(batch)
    await _work(batch, Part.DEPLOY, Phase.OUT)
    if batch.run.rolls_back and any(host.broken for host in batch.hosts.values()):
        await leaving.withdraw(batch)
        await leaving.give_up(batch)
        await _work(batch, Part.ROLLBACK, Phase.ROLLING_BACK)
    batch.fail(batch.in_phase(Phase.OUT), "none of the hosts that it went out with came back")
    await leaving.give_up(batch)


async def _work(batch: Batch, part: Part, phase: Phase) -> None:
    """The user's tasks on the hosts that are out for them, and the way back."""
    if not (hosts := [name for name in batch.in_phase(phase) if name in batch.rolled]):
        return
    played = await batch.run.world.play(part, hosts, batch.window if part is Part.DEPLOY else [])
    for name, failure in played.failures.items():
        batch.hosts[name].can_roll_back = failure.can_roll_back
        batch.fail([name], failure.why)
    if played.end:
        batch.run.stop(played.end)
    if len(played.failures) < len(hosts):
        # With them go those that only went out with the batch.
        batch.move(batch.in_phase(phase, Phase.OUT), Phase.RETURNING)
        await returning.put_back(batch)


async def settle(batch: Batch, begun: Collection[str] | None) -> None:
    """After an interruption. `begun` are the hosts whose tasks have begun.

    It is None if the playbook has died. Those tasks may then still be running, so their hosts stay held.
    """
    if begun is not None and set(begun).isdisjoint(batch.rolled):
        for name in batch.in_phase(Phase.OUT):
            batch.hosts[name].taken_out = False
            batch.move([name], Phase.LEAVING)
    elif begun is not None:
        spared = [name for name in batch.in_phase(Phase.OUT) if name not in begun and name in batch.rolled]
        batch.move(spared, Phase.LEAVING)
    await leaving.undo(batch)
    for phase, why in UNFINISHED.items():
        batch.fail(batch.in_phase(phase), why)
    if begun is not None:
        await leaving.give_up(batch)
