# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Where a run waits for its watch: after the first batch or for rolling_watch, and after the last batch."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence

from .balancer import together
from .readings import CHECKS_APART_SECONDS, Fault
from .state import Batch, Host, Phase, Run
from .trial import FEW_REQUESTS, Sums
from .watch import BRISK_SECONDS, MAX_WAIT_SECONDS, QUICK_SECONDS, TICK_SECONDS, Source, Watcher
from .words import listing

# The run goes on once each host of the first batch has finished this many requests, or probes where only those count.
ENOUGH_REQUESTS, ENOUGH_PROBES = 50, 10
# Of the time that a run may wait, this much is kept for its last batch, until each host has finished a few requests.
LAST_BATCH_SECONDS, LAST_BATCH_REQUESTS = 1, 10
# This many failed calls in a row end a wait. One may be a reload, or a dropped connection.
MAX_LAPSES = 3
LONGER = "To watch for longer, set rolling_watch"


async def for_the_first_batch(batch: Batch, watcher: Watcher) -> None:
    """Waits after the first batch of each pool that has traffic. All these waits share MAX_WAIT_SECONDS."""
    hosts = [name for name in batch.in_phase(Phase.DONE) if watcher.batches.get(name) is batch]
    sources, world = watcher.sources_of(hosts), batch.run.world
    pools = {pool for each in batch.balancers for pool in each.pools}
    if not sources or pools <= watcher.awaited:
        return

    def busy(name: str) -> list[Source]:
        return [
            each for each in sources if name in each.servers and not _is_lost(each) and not each.readings.is_idle(name)
        ]

    def has_shown_enough(name: str) -> bool:
        host, its = batch.hosts[name], busy(name)
        if host.phase is not Phase.DONE or not its:
            return True
        enough = ENOUGH_PROBES if all(each.readings.are_probes for each in its) else ENOUGH_REQUESTS
        is_timed = not host.watch.max_slowdown or any(each.has_shown_its_speed for each in host.trials.values())
        is_late = world.now() - began >= watcher.wait_left - LAST_BATCH_SECONDS
        return is_timed and _requests(host, {}) >= (1 if is_late else enough)

    def is_over() -> bool:
        in_use = {source for name in hosts if batch.hosts[name].phase is Phase.DONE for source in busy(name)}
        return all(map(has_shown_enough, hosts)) and not any(map(watcher.is_suspect, in_use))

    began = world.now()
    if watcher.wait_left and not await _until(batch.run, sources, watcher.wait_left, is_over):
        await _look(batch.run, watcher, sources)
        for name in (name for name in hosts if batch.hosts[name].phase is Phase.DONE):
            trials = batch.hosts[name].trials.values()
            if why := next(filter(None, (each.hanging(world.now() - began) for each in trials)), None):
                watcher.fail(name, Fault(why, is_pool_wide=False))
    await _await_checks(batch.run, watcher, sources)
    _require_readable(batch.run, sources)
    watcher.awaited.update(pools if any(map(busy, hosts)) else ())
    watcher.wait_left = max(watcher.wait_left - (world.now() - began), 0)


async def for_a_first_success(run: Run, watcher: Watcher) -> None:
    """With little traffic, a build that fails every request would reach all hosts before it had failed enough."""

    def doubted() -> list[str]:
        sources = (each for each in watcher.sources.values() if not _is_lost(each))
        hosts = {name: host for each in sources for name, host in watcher.watched(each).items()}
        return [name for name, host in hosts.items() if any(each.has_only_failed for each in host.trials.values())]

    if run.causes or not watcher.doubt_left or not (hosts := doubted()):
        return
    run.world.say(f"{listing(hosts)}: has failed every request so far. Waiting for more")
    began, sources = run.world.now(), watcher.sources_of(hosts)
    await _until(run, sources, watcher.doubt_left, lambda: bool(run.causes) or not doubted())
    watcher.doubt_left = max(watcher.doubt_left - (run.world.now() - began), 0)


async def for_the_set_time(batch: Batch, watcher: Watcher, seconds: int) -> None:
    """Waits `seconds` at each step of the ramp. The hosts that are WATCHED stay so, or end FAILED."""
    sources, world = watcher.sources_of(batch.in_phase(Phase.WATCHED)), batch.run.world

    def reloads() -> int:
        return sum(each.readings.reloads for each in sources)

    for share in batch.watch.shares:
        batch.share, batch.share_ends, weighed = share, world.now() + seconds, None
        starts = {name: {pool: each.sums for pool, each in host.trials.items()} for name, host in batch.hosts.items()}
        for source in sources:
            source.hurry(QUICK_SECONDS, world.now() + min(seconds, MAX_WAIT_SECONDS))
            source.hurry(BRISK_SECONDS, batch.share_ends)
        while batch.in_phase(Phase.WATCHED) and world.now() < batch.share_ends:
            # A reload may have set the weights anew.
            if weighed != (weighed := reloads()):
                await together(batch.balancers, Phase.WATCHED, lambda each, hosts: each.weigh(hosts))
            await world.sleep(TICK_SECONDS)
            _fail_the_unwatched(batch, sources)
        if batch.in_phase(Phase.WATCHED):
            await _look(batch.run, watcher, sources)
            await _await_checks(batch.run, watcher, sources)
            _fail_the_unwatched(batch, sources)
        for name in batch.in_phase(Phase.WATCHED):
            _judge(batch, watcher, name, starts[name], seconds)
    watcher.awaited.update(pool for each in batch.balancers for pool in each.pools)


async def after_the_last_batch(run: Run, watcher: Watcher) -> None:
    """Looks once more when the last hosts have had a few requests, and for longer at a host that looks bad."""
    sources, began = [each for each in watcher.sources.values() if watcher.watched(each)], run.world.now()

    def have_had_requests() -> bool:
        return bool(run.causes) or all(
            host.watch.seconds or each.readings.is_idle(name) or _requests(host, {}) >= LAST_BATCH_REQUESTS
            for each in sources
            if not _is_lost(each) and not each.readings.are_probes
            for name, host in watcher.watched(each).items()
        )

    await _until(run, sources, min(watcher.wait_left, LAST_BATCH_SECONDS), have_had_requests)
    await _look(run, watcher, sources, is_final=True)
    wait_left = watcher.wait_left - (run.world.now() - began)
    await _until(run, sources, wait_left, lambda: not any(map(watcher.is_suspect, sources)))
    await for_a_first_success(run, watcher)
    await _await_checks(run, watcher, sources)
    _require_readable(run, sources)
    for name, host in {name: host for each in sources for name, host in watcher.watched(each).items()}.items():
        trials = [each for each in host.trials.values() if each.sums.own.requests]
        if doubt := next((each for each in trials if each.is_suspect(run.world.now())), None):
            figures = doubt.comparison(*doubt.sums.rates)
            run.world.warn(
                f"{name} looked bad as the run ended, but had too little traffic to judge: {figures}. {LONGER}"
            )
    timed = [
        each
        for source in sources
        for host in watcher.watched(source).values()
        for each in host.trials.values()
        if each.watch.max_slowdown
    ]
    if timed and not run.failed and not any(each.has_shown_its_speed for each in timed):
        run.world.warn(f"No host had enough timed answers for rolling_max_slowdown. {LONGER}")


async def _until(run: Run, sources: Sequence[Source], seconds: float, is_over: Callable[[], bool]) -> bool:
    end = run.world.now() + seconds
    while not is_over() and run.world.now() < end:
        for source in sources:
            source.hurry(QUICK_SECONDS, run.world.now() + 2 * TICK_SECONDS)
        await run.world.sleep(TICK_SECONDS)
    return is_over()


async def _look(run: Run, watcher: Watcher, sources: Sequence[Source], is_final: bool = False) -> None:
    async def look(source: Source) -> None:
        await watcher.read(source, is_final)
        while source.lapses and not _is_lost(source) and watcher.watched(source):
            await run.world.sleep(BRISK_SECONDS)
            await watcher.read(source, is_final)

    await asyncio.gather(*map(look, sources))


async def _await_checks(run: Run, watcher: Watcher, sources: Sequence[Source]) -> None:
    """After a host has gone down, waits for the checks of the others. If they go down too, it has not failed."""

    def is_settled() -> bool:
        return not any(each.readings.has_one_down(watcher.watched(each)) for each in sources)

    if not await _until(run, sources, CHECKS_APART_SECONDS, is_settled):
        await _look(run, watcher, sources)


def _is_lost(source: Source) -> bool:
    return source.lapses >= MAX_LAPSES or (source.is_unreachable and source.balancer.optional)


def _require_readable(run: Run, sources: Sequence[Source]) -> None:
    for source in filter(_is_lost, sources):
        if not (source.is_unreachable and (source.balancer.optional or source.probes_itself)):
            run.stop(f"Cannot watch the hosts on {source.balancer.machine}: {source.problem}.")


def _fail_the_unwatched(batch: Batch, sources: Sequence[Source]) -> None:
    for source in sources:
        hosts, machine = (
            [name for name in batch.in_phase(Phase.WATCHED) if name in source.servers],
            source.balancer.machine,
        )
        if hosts and source.lapses >= MAX_LAPSES and not (source.is_unreachable and source.balancer.optional):
            _require_readable(batch.run, [source])
            batch.fail(hosts, "it could not be watched")
            continue
        for name in hosts:
            counts = [server.last for _pool, server in source.readings.places.get(name, ()) if server.has_served]
            if pools := [each["pool"] for each in counts if not each["in_service"]]:
                batch.fail([name], f"something took it out of {listing(pools)} on {machine} while it was watched")


def _requests(host: Host, start: dict[str, Sums]) -> int:
    return sum((each.sums - start.get(pool, Sums())).own.requests for pool, each in host.trials.items())


def _judge(batch: Batch, watcher: Watcher, name: str, start: dict[str, Sums], seconds: int) -> None:
    host, world = batch.hosts[name], batch.run.world
    trials = [(each, start.get(pool, Sums())) for pool, each in host.trials.items()]
    failures = [each.final_failure(then, seconds) for each, then in trials]
    doubts = [each.doubt(then, seconds, world.now()) for each, then in trials]
    seen, least = _requests(host, start), host.watch.min_requests
    if least is None and seen < FEW_REQUESTS:
        doubts.append(f"it finished {seen} requests in {seconds} s")
    elif least is not None and seen < least:
        failures.append(f"rolling_min_requests is {least}, and it finished {seen} requests in {seconds} s")
    if why := next(filter(None, failures), None):
        watcher.fail(name, Fault(why, is_pool_wide=False))
    elif doubt := next(filter(None, doubts), None):
        world.warn(f"{name} had too little traffic to judge: {doubt}. Raise rolling_watch, or set rolling_min_requests")
