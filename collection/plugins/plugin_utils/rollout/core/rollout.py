# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A rollout, from its first batch to its last."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection, Mapping

from . import cordon, leaving, returning, waiting
from .balancer import together
from .state import Batch, Phase, Run
from .watch import Watcher
from .world import Inherited, Part

UNFINISHED = {
    Phase.OUT: "its tasks were interrupted",
    Phase.RETURNING: "putting it back was interrupted",
    Phase.WATCHED: "its watch was interrupted",
    Phase.WITHDRAWING: "its drain was interrupted",
    Phase.ROLLING_BACK: "its rollback was interrupted",
}


async def roll(run: Run, begin: Callable[[Batch], Awaitable[None]]) -> None:
    """`begin` is called before each batch. It may add hosts that only go out with the batch, or stop the run."""
    watcher = Watcher()
    try:
        for batch in run.batches:
            await cordon.keep_out(batch)
        if run.prepares and run.allowance != 0 and not run.causes:
            await _prepare(run)
        for _window, batches in itertools.groupby(run.due()[: run.allowance], lambda batch: id(batch.window or batch)):
            await _roll_window(list(batches), watcher, begin)
        await waiting.after_the_last_batch(run, watcher)
        await _handle_earlier_failures(watcher)
        if run.rolls_back_all and len(run.failed) > run.max_failures:
            await _roll_back_the_done(run, watcher)
    finally:
        watcher.is_on = False
    await _handle_earlier_failures(watcher)
    await watcher.note_the_bad_build(run)


async def _roll_window(batches: list[Batch], watcher: Watcher, begin: Callable[[Batch], Awaitable[None]]) -> None:
    """Rolls the batches of one sliding window. A batch outside any window is passed alone."""
    running: dict[asyncio.Task[None], Batch] = {}
    try:
        for batch in batches:
            while running and (len(running) >= batch.width or await _is_at_the_floor(batch)):
                for ended in (await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))[0]:
                    del running[ended]
                    ended.result()
            await _handle_earlier_failures(watcher, but=running.values())
            if not batch.run.causes:
                await begin(batch)
            if batch.run.causes:
                break
            batch.run.current = batch.number
            batch.move(batch.in_phase(Phase.WAITING), Phase.LEAVING)
            await leaving.stop_traffic(batch)
            running[asyncio.ensure_future(_roll_batch(batch, watcher))] = batch
        await asyncio.gather(*running)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def _prepare(run: Run) -> None:
    hosts = [name for batch in run.batches for name in batch.in_phase(Phase.WAITING)]
    played = await run.world.play(Part.PREPARE, hosts, [], {})
    for batch in run.batches:
        for name in [name for name in batch.hosts if name in played.failures]:
            batch.drop(name, f"{played.failures[name].why}, in rolling_prepare")


async def _is_at_the_floor(batch: Batch, phase: Phase = Phase.WAITING) -> bool:
    replies = await asyncio.gather(*(each.ask("check", each.in_phase(phase)) for each in batch.balancers))
    return any(reply.get("cause") == "floor" for reply in replies)


async def _roll_batch(batch: Batch, watcher: Watcher) -> None:
    await leaving.drain(batch)
    await leaving.undo(batch)
    await cordon.keep_out(batch)
    watcher.expect(batch, batch.in_phase(Phase.OUT))
    await _work(batch, watcher, Part.DEPLOY, Phase.OUT)
    await _handle_failures(batch, watcher)


async def _handle_failures(batch: Batch, watcher: Watcher) -> None:
    """Rolls the failed hosts back, or else keeps them out."""
    async with watcher.ejecting:
        watcher.with_failures = [each for each in watcher.with_failures if each is not batch]
    failed = [
        name for name, host in batch.rolled.items() if host.broken and host.can_roll_back and not host.had_rollback
    ]
    if batch.run.rolls_back and failed:
        await leaving.withdraw(batch, failed)
        await leaving.release_failed(batch)
        await _work(batch, watcher, Part.ROLLBACK, Phase.ROLLING_BACK)
    batch.fail(batch.in_phase(Phase.OUT), "none of the hosts that it went out with came back")
    await leaving.release_failed(batch)


async def _handle_earlier_failures(watcher: Watcher, but: Collection[Batch] = ()) -> None:
    """Handles hosts of earlier batches that have since failed their watch."""
    while batch := next((each for each in watcher.with_failures if each not in but), None):
        await _handle_failures(batch, watcher)


async def _roll_back_the_done(run: Run, watcher: Watcher) -> None:
    """Rolls back the hosts that are done, newest first.

    It stops at the first host that does not come back, or a broken rollback would empty the pool.
    """
    for batch in reversed(run.batches):
        while done := [name for name in reversed(batch.in_phase(Phase.DONE)) if name in batch.rolled]:
            hosts = done[:1] if len(done) > 1 and await _is_at_the_floor(batch, Phase.DONE) else done
            hosts += [name for name in batch.in_phase(Phase.DONE) if name not in batch.rolled]
            await leaving.withdraw(batch, hosts)
            hosts = [name for name in hosts if batch.hosts[name].phase is not Phase.CORDONED]
            if any(batch.hosts[name].phase is not Phase.ROLLING_BACK for name in hosts):
                await leaving.undo_withdrawal(batch, hosts)
                return
            await _work(batch, watcher, Part.ROLLBACK, Phase.ROLLING_BACK)
            batch.fail(batch.in_phase(Phase.ROLLING_BACK), "none of the hosts that it went out with came back")
            await leaving.release_failed(batch)
            if any(batch.hosts[name].phase is not Phase.ROLLED_BACK for name in hosts):
                return
            await _handle_earlier_failures(watcher)


async def _work(batch: Batch, watcher: Watcher, part: Part, phase: Phase) -> None:
    """Runs the user's tasks on the hosts that are out, and puts back those that pass."""
    if not (hosts := [name for name in batch.in_phase(phase) if name in batch.rolled]):
        return
    is_deploy = part is Part.DEPLOY
    run = batch.run
    inherited = {
        name: Inherited(batch.hosts[name].handlers or (), name in run.recorded)
        for name in hosts
        if is_deploy and not run.only_rolls_back
    }
    played = await batch.run.world.play(part, hosts, batch.window if is_deploy else [], inherited)
    await asyncio.gather(*batch.noting)
    for name in inherited:
        failure, lacking = played.failures.get(name), played.lacking.get(name, ())
        batch.hosts[name].handlers = failure.handlers if failure else lacking
    for name in set(hosts).difference(played.failures):
        batch.hosts[name].has_bad_build = False
    for name, failure in played.failures.items():
        batch.hosts[name].can_roll_back = failure.can_roll_back
        batch.fail([name], failure.why)
    if played.end:
        batch.run.stop(played.end)
    if len(played.failures) < len(hosts):
        # The extra hosts of `take_out_hosts` go back with them.
        batch.move(batch.in_phase(phase, Phase.OUT), Phase.RETURNING)
        await returning.put_back(batch, watcher)


def note_handlers(run: Run, pending: Mapping[str, tuple[str, ...]]) -> None:
    """Records pending handlers while the user's tasks run, so that they survive if the playbook is killed."""

    async def note(batch: Batch, earlier: list[Awaitable[None]]) -> None:
        await asyncio.gather(*earlier)
        batch.has_note_queued = False
        await together(batch.balancers, Phase.OUT, lambda each, hosts: each.note(hosts))

    for batch in (each for each in run.batches if not pending.keys().isdisjoint(each.hosts) and not run.check_mode):
        for name in pending.keys() & batch.hosts.keys():
            batch.hosts[name].handlers = pending[name]
        if not batch.has_note_queued:
            batch.has_note_queued, batch.noting = True, [run.world.in_background(note(batch, batch.noting))]


async def settle(batch: Batch, begun: Collection[str] | None) -> None:
    """Cleans up after an interruption. `begun` are the hosts whose tasks have begun.

    `begun` is None if the playbook has died. Tasks may then still be running, so the hosts that are out stay locked.
    """
    await asyncio.gather(*batch.noting, return_exceptions=True)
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
        await leaving.release_failed(batch)
