# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Watching a batch that is back: when to read which balancer, and what the readings say of each host. Pure.

Ansible makes a task's loop before it runs, and each item reaches one machine. So a window is a fixed list of rounds
over the balancers. The first takes a reading to count from, and the last one to end with.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from . import error_rates
from .state import Batch, Tallies, Tally, Visit, Window

TOTALS = ("attempts", "answers", "bad_answers", "faults", "interim")
# Most bad builds show at once, so the first rounds are short. Later ones last this long, or make up the most rounds.
FIRST_ROUNDS, ROUND_SECONDS, MOST_ROUNDS = (0.5, 1.5, 3.5), 4, 500
# A reload loses what was counted since the last reading, so a call is short.
CALL_SECONDS = 4
# Fewer requests than this cannot clear a host.
ENOUGH_REQUESTS = 20
# A host that fails as the window ends is judged by so many last seconds too, which the totals would dilute.
LAST_SECONDS, MOST_MARKS = 5, 20


def _round_ends(batch: Batch) -> list[float]:
    """In seconds from the window's start."""
    seconds = batch.watch.seconds
    if len(batch.watching) == 1:
        return [seconds]
    later = itertools.count(FIRST_ROUNDS[-1] + ROUND_SECONDS, max(ROUND_SECONDS, seconds / MOST_ROUNDS))
    return [0, *itertools.takewhile(lambda end: end < seconds, itertools.chain(FIRST_ROUNDS, later)), seconds, seconds]


def visits(batch: Batch) -> list[Visit]:
    rounds, every = range(len(_round_ends(batch))), batch.watching
    return [Visit("watch", index, share, turn) for share in batch.watch.shares for turn in rounds for index in every]


def window(batch: Batch, visit: Visit, now: float) -> Window:
    """That of the visit, begun if need be."""
    if batch.window is None or batch.window.share != visit.share:
        batch.window = Window(visit.share, now)
    return batch.window


def seconds_left(batch: Batch, visit: Visit, now: float) -> float:
    """Of this visit. A round's time goes to the balancers that have traffic, so that a standby delays no verdict."""
    current, ends = window(batch, visit, now), [0, *_round_ends(batch)]
    busy = {machine for (machine, _host, _pool), tally in current.tallies.items() if tally.attempts}
    present = [index for index in batch.watching if not batch.balancers[index].absent]
    sharing = [index for index in present if batch.balancers[index].machine in busy] or present
    if any(batch.balancers[index].to_eject for index in present):
        return 0
    start, end = ends[visit.round], ends[visit.round + 1]
    part = sum(index <= visit.balancer for index in sharing) / len(sharing)
    return max(current.began + start + (end - start) * part - now, 0)


def take_in(
    current: Window, machine: str, counts: Iterable[Mapping[str, Any]], are_probes: bool = False
) -> dict[str, str]:
    """Add up a call's readings. Gives the hosts whose health has flapped."""
    flapped = {}
    for count in counts:
        host, pool = count["host"], count["pool"]
        key = (machine, host, pool, count["server"])
        before, current.last[key] = current.last.get(key, count), dict(count)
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
            setattr(tally, total, getattr(tally, total) + max(count[total] - before[total], 0))
        tally.open, tally.latency_ms = count["open"], count["latency_ms"]
        if count["due"] and (not count["serving"] or count["downs"] > before["downs"]):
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
