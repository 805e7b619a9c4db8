# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads the balancers for as long as a run lasts, and takes out a host that fails once it is back."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Collection
from dataclasses import dataclass, field

from .balancer import Balancer
from .messages import ServerOptions
from .readings import Fault, Readings
from .state import Batch, Host, Phase, Run
from .words import reason

TICK_SECONDS = 0.05
# Between two readings: while the run waits or a host looks bad, for a host that has just come back, and otherwise.
QUICK_SECONDS, BRISK_SECONDS, SLOW_SECONDS = 0.1, 0.5, 2
# A server's row costs HAProxy some 7 microseconds, so this pause keeps a watch well under 1% of a core.
PAUSE_PER_ROW = 0.0015
QUICK_PROBES = 5
# A host that probes itself needs its own connection, so only this many of the latest stay watched once done.
MOST_SELF_PROBING = 10
# The longest that a run waits for its watch in all, unless rolling_watch has a time.
MAX_WAIT_SECONDS = 4.5
# The longest that it waits beyond that, in all, for hosts that have failed every request so far.
MAX_DOUBT_SECONDS = 60.0
POOL_WIDE = (
    "All the servers of the pool have the new build and fail, so the cause may be elsewhere, and they stay in service."
)


@dataclass(eq=False)
class Source:
    """What the watch knows of one balancer, over all the batches."""

    balancer: Balancer
    readings: Readings
    # By host: the servers that have the new build, or are out to get it.
    servers: dict[str, list[ServerOptions]]
    pools: set[str] = field(default_factory=set)
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    # When the last call ended, and how long the balancer must then be left alone.
    asked_at: float = -math.inf
    rest: float = 0
    # Each pause between readings that was asked for, with the time until which it applies.
    paces: dict[float, float] = field(default_factory=dict)
    # How many calls in a row have failed, and why.
    lapses: int = 0
    problem: str = ""
    is_unreachable: bool = False

    @property
    def probes_itself(self) -> bool:
        return not self.balancer.HAS_POOLS and list(self.servers) == [self.balancer.machine]

    def hurry(self, pause: float, until: float) -> None:
        self.paces[pause] = max(self.paces.get(pause, until), until)

    def pause(self, now: float) -> float:
        return min((pause for pause, until in self.paces.items() if now < until), default=SLOW_SECONDS)


class Watcher:
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        # By host: those that have come back.
        self.batches: dict[str, Batch] = {}
        # The batches with a host that has failed its watch, and has not yet been drained or rolled back.
        self.with_failures: list[Batch] = []
        # Failed hosts go out one at a time, since the floor might refuse several together where it allows one.
        self.ejecting = asyncio.Lock()
        # The pools for which the run has waited.
        self.awaited: set[str] = set()
        self.wait_left, self.doubt_left = MAX_WAIT_SECONDS, MAX_DOUBT_SECONDS
        self.is_on = self.has_failed_one = False

    def expect(self, batch: Batch, hosts: Collection[str]) -> None:
        """The hosts are out, and no longer a baseline. A reading now shows how their pools have fared so far."""
        hosts = {name for name in hosts if name in batch.rolled and batch.hosts[name].watch.seconds != 0}
        for balancer in () if batch.run.check_mode else batch.balancers:
            if balancer.absent or not (its := hosts.intersection(balancer.watchable)):
                continue
            newer = batch.run.newer.get(balancer.identity, {})
            source = self.sources.pop(balancer.identity, None)
            source = source or Source(
                balancer, Readings(balancer.COUNTS_PROBES, set(newer) - batch.run.left_out), dict(newer)
            )
            self.sources[balancer.identity], source.balancer = source, balancer
            if not its.issubset(source.servers):
                source.hurry(0, batch.run.world.now() + QUICK_SECONDS)
            source.servers.update((name, balancer.servers_of(name)) for name in its)
            source.pools |= balancer.pools
        done = (
            key for key, each in self.sources.items() if each.probes_itself and self._is_done(each.balancer.machine)
        )
        for key in list(done)[:-MOST_SELF_PROBING]:
            del self.sources[key]
        if self.sources and not self.is_on:
            self.is_on = True
            batch.run.world.in_background(self._follow(batch))

    def _is_done(self, name: str) -> bool:
        return name in self.batches and self.batches[name].hosts[name].phase is Phase.DONE

    def begin(self, batch: Batch, hosts: Collection[str]) -> None:
        """Starts to watch hosts that have come back."""
        self.expect(batch, hosts)
        self.batches.update((name, batch) for name in hosts if name in batch.rolled)
        for source in self.sources_of(hosts):
            if not all(map(source.readings.is_idle, hosts)) or source.readings.are_probes:
                source.hurry(BRISK_SECONDS, batch.run.world.now() + MAX_WAIT_SECONDS)

    def sources_of(self, hosts: Collection[str]) -> list[Source]:
        return [each for each in self.sources.values() if any(name in each.servers for name in hosts)]

    def watched(self, source: Source) -> dict[str, Host]:
        back = {name: self.batches[name].hosts[name] for name in source.servers if name in self.batches}
        return {name: host for name, host in back.items() if host.phase in (Phase.WATCHED, Phase.DONE)}

    async def _follow(self, first: Batch) -> None:
        world = first.run.world
        while self.is_on:
            for source in self.sources.values():
                is_due = world.now() >= source.asked_at + max(source.pause(world.now()), source.rest)
                if is_due and not source.busy.locked():
                    source.asked_at = world.now()
                    world.in_background(self.read(source))
            await world.sleep(TICK_SECONDS)

    async def read(self, source: Source, is_final: bool = False) -> None:
        async with source.busy:
            balancer, readings, watched = source.balancer, source.readings, self.watched(source)
            if not self.is_on or not (hosts := watched if readings.are_probes else source.servers):
                return
            world, servers = balancer.run.world, [server for name in hosts for server in source.servers[name]]
            probes = QUICK_PROBES if source.pause(world.now()) < SLOW_SECONDS else 1
            reply = await balancer.count(servers, sorted(source.pools), probes)
            source.asked_at, source.is_unreachable = world.now(), reply.get("cause") == "unavailable"
            source.lapses, source.problem = (source.lapses + 1, reason(reply)) if reply.get("failed") else (0, "")
            source.paces.pop(0, None)
            if source.lapses or not self.is_on:
                return
            source.rest, reloads = reply.get("rows", 0) * PAUSE_PER_ROW, readings.reloads
            watched = {name: host for name, host in self.watched(source).items() if name in watched}
            readings.take_in(reply.get("counts", ()), watched, world.now())
            source.pools = {count["pool"] for count in reply.get("counts", ())} | balancer.pools
            faults = {name: self._fault(source, name, watched) for name in watched}
            faults |= {name: each for name, each in readings.shared_faults(watched, is_final) if not faults[name]}
            if self.is_suspect(source) or readings.has_one_down(watched):
                source.hurry(QUICK_SECONDS, world.now() + BRISK_SECONDS)
            failed = [name for name, fault in faults.items() if fault and self.fail(name, fault)]
            # A reload may have put back the hosts that failed earlier.
            for name in [*failed, *(name for name in self.batches if readings.reloads > reloads)]:
                await self._eject(name)

    def _fault(self, source: Source, name: str, watched: dict[str, Host]) -> Fault | None:
        may_move = any(server.get("health") == "any" for server in source.servers[name])
        faults = list(source.readings.faults(name, watched, source.balancer.machine, may_move))
        return min(faults, key=lambda fault: fault.is_pool_wide, default=None)

    def is_suspect(self, source: Source) -> bool:
        watched, readings = self.watched(source), source.readings
        trials = (trial for host in watched.values() for trial in host.trials.values())
        return readings.is_in_a_burst(watched) or any(trial.is_suspect(readings.read_at) for trial in trials)

    def fail(self, name: str, fault: Fault) -> bool:
        """Fails the host, and returns whether it must be taken out."""
        batch, host = self.batches[name], self.batches[name].hosts[name]
        stays_in = fault.is_pool_wide and host.phase is Phase.DONE
        share = f" at {batch.share}% of its weight" * (host.phase is Phase.WATCHED and len(batch.watch.shares) > 1)
        batch.fail([name], f"{fault.why}{share}")
        host.broken, self.has_failed_one = not stays_in or batch.run.rolls_back, True
        if not host.broken:
            batch.run.stop(POOL_WIDE)
        self.with_failures += [batch] * (batch not in self.with_failures)
        return not stays_in

    async def note_the_bad_build(self, run: Run) -> None:
        """Records which hosts have the failed build, so that a rerun does not use them as its baseline."""
        hosts = {name: batch.hosts[name] for name, batch in self.batches.items()}
        if self.has_failed_one:
            bad = {name for name, host in hosts.items() if host.phase is not Phase.ROLLED_BACK}.union(run.skipped)
            due = (each for each in self.sources.values() if not each.balancer.FILE_KEYS and not each.lapses)
            await asyncio.gather(
                *(
                    each.balancer.note_bad_build([it for name in bad for it in each.servers.get(name, ())])
                    for each in due
                )
            )

    async def _eject(self, name: str) -> None:
        batch, host = self.batches[name], self.batches[name].hosts[name]
        async with self.ejecting:
            if host.phase is Phase.FAILED and host.broken:
                due = (each for each in batch.balancers_of(name) if name not in each.released)
                await asyncio.gather(*(each.eject([name]) for each in due))
