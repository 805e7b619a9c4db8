# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the balancers' counts say of each host that is watched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Optional

from . import error_rates
from .error_rates import Tally
from .messages import Count
from .state import Batch

TOTALS = ("attempts", "answers", "bad_answers", "faults", "interim")
# Fewer requests than this cannot clear a host.
ENOUGH_REQUESTS = 20
# A host that fails as the window ends is judged by so many last seconds too, which the totals would dilute.
LAST_SECONDS, MOST_MARKS = 5, 20

# By machine, host and pool. The host is None for the pool's other servers.
Tallies = dict[tuple[str, Optional[str], str], Tally]


@dataclass
class Window:
    """A batch's watch at one share of its weight."""

    share: int
    began: float
    # The last totals, by machine, host, pool and server.
    last: dict[tuple[str | None, ...], Count] = field(default_factory=dict)
    tallies: Tallies = field(default_factory=dict)
    # The tallies as they stood at some times of the last seconds, the oldest first.
    marks: list[tuple[float, Tallies]] = field(default_factory=list)
    reloads: int = 0


def take_in(current: Window, machine: str, counts: Iterable[Count], are_probes: bool = False) -> dict[str, str]:
    """Add up a call's readings. Gives the hosts whose health has flapped."""
    flapped = {}
    for count in counts:
        host, pool = count["host"], count["pool"]
        key = (machine, host, pool, count["server"])
        before, current.last[key] = current.last.get(key, count), count
        tally = current.tallies.setdefault((machine, host, pool), Tally())
        if before["epoch"] != count["epoch"] and are_probes:
            # Each call counts its own from 0.
            before = count
        elif before["epoch"] != count["epoch"]:
            # The old worker answers its requests where no counter shows it.
            tally.attempts -= min(tally.open, error_rates.unanswered(tally))
            before, current.reloads = count, current.reloads + 1
            current.marks.clear()
        for total in TOTALS:
            setattr(tally, total, getattr(tally, total) + max(count[total] - before[total], 0))  # type: ignore[literal-required]
        tally.open, tally.latency_ms = count["open"], count["latency_ms"]
        if host and count["due"] and (not count["serving"] or count["downs"] > before["downs"]):
            flapped[host] = f"it went down in {pool} on {machine} while it was watched"
    return flapped


def mark(current: Window, now: float) -> None:
    older = [each for each in current.marks if each[0] <= now - LAST_SECONDS][-1:]
    recent = [each for each in current.marks if each[0] > now - LAST_SECONDS][-MOST_MARKS:]
    current.marks = [*older, *recent, (now, {key: replace(tally) for key, tally in current.tallies.items()})]


def _since(current: Window, earlier: Tallies) -> Tallies:
    def less(tally: Tally, before: Tally) -> Tally:
        return replace(tally, **{total: getattr(tally, total) - getattr(before, total) for total in TOTALS})

    return {key: less(tally, earlier.get(key, Tally())) for key, tally in current.tallies.items()}


def _pools(tallies: Tallies, host: str) -> Iterator[tuple[str, Tally, Tally]]:
    """Each pool of the host, with its tally and that of the other servers, summed over the balancers."""
    machines: dict[str, list[str]] = {}
    for machine, whose, pool in tallies:
        if whose == host:
            machines.setdefault(pool, []).append(machine)

    def summed(whose: str | None, pool: str) -> Tally:
        found = (tallies.get((machine, whose, pool), Tally()) for machine in machines[pool])
        return Tally(*map(sum, zip(*(vars(tally).values() for tally in found))))

    return ((pool, summed(host, pool), summed(None, pool)) for pool in machines)


def traffic(current: Window, host: str) -> error_rates.Rate:
    """Of the requests whose fate is known."""
    own = [tally for _pool, tally, _others in _pools(current.tallies, host)]
    return error_rates.Rate(sum(error_rates.rate(each).failed for each in own), sum(map(error_rates.finished, own)))


def failure(batch: Batch, current: Window, host: str, is_final: bool) -> str | None:
    """Why the host has failed its watch, if it has."""
    margin, least = batch.watch.max_error_rate, batch.watch.min_requests
    for pool, tally, rest in _pools(current.tallies, host):
        own = error_rates.final_rate(tally, rest, batch.watch.seconds) if is_final else error_rates.rate(tally)
        others = error_rates.rate(rest)
        if (error_rates.is_worse if is_final else error_rates.is_surely_worse)(own, others, margin):
            return _comparison(batch, current, pool, own, others)
    if not is_final:
        return None
    for _time, earlier in current.marks:
        for pool, tally, rest in _pools(_since(current, earlier), host):
            own, others = error_rates.rate(tally), error_rates.rate(rest)
            if error_rates.is_surely_worse(own, others, margin):
                return f"as its watch ended, {_comparison(batch, current, pool, own, others)}"
    if least is not None and (seen := traffic(current, host).requests) < least:
        return f"it finished {seen} requests {_period(batch, current)}, and rolling_min_requests is {least}"
    return None


def doubt(batch: Batch, current: Window, host: str) -> str | None:
    """At the window's end, for a host that has not failed: why that may mean little."""
    for pool, tally, rest in _pools(current.tallies, host):
        own, others = error_rates.final_rate(tally, rest, batch.watch.seconds), error_rates.rate(rest)
        if error_rates.seems_worse(own, others, batch.watch.max_error_rate):
            return _comparison(batch, current, pool, own, others)
    if batch.watch.min_requests is None and (seen := traffic(current, host).requests) < ENOUGH_REQUESTS:
        return f"it finished {seen} requests {_period(batch, current)}"
    # Under `leastconn`, a server that hangs gets no more requests to fail.
    for pool, tally, rest in _pools(_since(current, current.marks[0][1]), host) if current.marks else ():
        if tally.open and not (tally.answers or tally.interim) and rest.answers >= ENOUGH_REQUESTS:
            return f"it may hang. In its last seconds it answered nothing in {pool}, and had sessions open"
    return None


def _comparison(batch: Batch, current: Window, pool: str, own: error_rates.Rate, others: error_rates.Rate) -> str:
    against = f", against {others} on the pool's other servers" if others.requests else ""
    return f"{own} of its requests in {pool} failed{_at(batch, current)}{against}"


def _period(batch: Batch, current: Window) -> str:
    return f"in {batch.watch.seconds} s{_at(batch, current)}"


def _at(batch: Batch, current: Window) -> str:
    return f" at {current.share}% of its weight" if len(batch.watch.shares) > 1 else ""
