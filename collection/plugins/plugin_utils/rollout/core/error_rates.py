# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether a host fails more requests than the rest of its pool, by more than chance explains. Pure."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

# Natural logarithms of likelihood ratios. Chance reaches the second about once in 4,000 windows, and only where the
# host's share is over the limit too. The first is higher because it is tried at every reading.
EARLY_EVIDENCE = 8
FINAL_EVIDENCE = 6
# Without other servers to compare with, it is as if they had answered so many requests, or as many as the host.
IMAGINED_REQUESTS = 100
# So too if the host has so many times their requests. A handful of theirs would otherwise excuse anything.
DWARFS = 20
# A host may have this many requests in progress if it answers any, and this many times what the others have
# for as much traffic.
SPARE_OPEN, OPEN_FACTOR = 5, 3
SEARCH_STEPS = 50


@dataclass
class Tally:
    """What a balancer has counted of some servers in a window. The Rust type `Count` explains the fields."""

    attempts: int = 0
    answers: int = 0
    bad_answers: int = 0
    faults: int = 0
    open: int = 0
    interim: int = 0
    latency_ms: int = 0


class Rate(NamedTuple):
    failed: int
    requests: int

    @property
    def share(self) -> float:
        return self.failed / self.requests if self.requests else 0

    def __str__(self) -> str:
        return f"{self.failed} of {self.requests} ({self.share:.1%})"


def unanswered(tally: Tally) -> int:
    return max(tally.attempts - tally.answers, 0)


def rate(tally: Tally, excused: float = math.inf) -> Rate:
    """A request without an answer has failed, unless it is in progress or was upgraded. Only `excused` ones may be
    in progress.
    """
    missing = unanswered(tally)
    lost = max(min(tally.faults, missing), missing - max(tally.interim, int(min(tally.open, excused))))
    requests = max(tally.attempts, tally.answers)
    return Rate(min(tally.bad_answers + lost, requests), requests)


def final_rate(host: Tally, others: Tally, seconds: float) -> Rate:
    """A server that hangs shows no fault until the balancer's timeout, which may outlast the window."""
    if not others.attempts:
        return rate(host, math.inf if host.answers or others.open else SPARE_OPEN)
    # Their streams are open too. Requests are as many as the time that they take explains.
    busy = min(others.open, unanswered(others) + others.attempts / seconds * others.latency_ms / 1000)
    return rate(host, SPARE_OPEN * bool(host.answers) + OPEN_FACTOR * busy * host.attempts / others.attempts)


def finished(tally: Tally) -> int:
    """The requests whose fate is known."""
    return min(rate(tally).requests, max(tally.answers + rate(tally).failed - tally.bad_answers, tally.interim))


def is_surely_worse(host: Rate, others: Rate, margin: float) -> bool:
    """Before the window's end: the excess is over the margin beyond doubt."""
    return _evidence(host, others, margin) >= EARLY_EVIDENCE


def seems_worse(host: Rate, others: Rate, margin: float) -> bool:
    return host.share - others.share > margin


def is_worse(host: Rate, others: Rate, margin: float) -> bool:
    """At the window's end: the excess is over the margin, and is no accident."""
    return seems_worse(host, others, margin) and _evidence(host, others, 0) >= FINAL_EVIDENCE


def _evidence(host: Rate, others: Rate, margin: float) -> float:
    """How much likelier the counts are as they stand, than if the true shares were only `margin` apart."""
    if not seems_worse(host, others, margin):
        return 0
    if not others.requests or host.requests >= max(IMAGINED_REQUESTS, DWARFS * others.requests):
        imagined = max(host.requests, IMAGINED_REQUESTS)
        others = Rate(int(others.share * imagined), imagined)
    low, high = others.share, host.share - margin
    shares = (low + (high - low) * (step + 0.5) / SEARCH_STEPS for step in range(SEARCH_STEPS))
    return min(_surprise(host, share + margin) + _surprise(others, share) for share in shares)


def _surprise(seen: Rate, share: float) -> float:
    outcomes = ((seen.failed, share), (seen.requests - seen.failed, 1 - share))
    return sum(count * math.log(count / seen.requests / max(chance, 1e-12)) for count, chance in outcomes if count)
