# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""From a balancer's totals to what has happened on a server between two readings. Pure."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .error_rates import Rate, is_worse
from .messages import Count

# HAProxy's response time is a plain mean up to this number of answers, and then a moving average of this length.
AVERAGED = 512
TOTALS = ("attempts", "answers", "interim", "bad_answers", "answers_4xx", "faults")
# A burst is a stretch of BURST_REQUESTS in which the share of failures is higher than before by BURST_SHARE.
BURST_REQUESTS, BURST_SHARE = 20, 0.05

Same = TypeVar("Same", bound="Summable")


class Summable:
    """A dataclass that adds up field by field."""

    def __add__(self: Same, other: Same) -> Same:
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))

    def __sub__(self: Same, other: Same) -> Same:
        return type(self)(*map(operator.sub, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Flow(Summable):
    # The requests that have been answered or have failed.
    requests: int = 0
    failed: int = 0
    answers_4xx: int = 0
    # How many more than before are waiting for an answer.
    waiting: int = 0
    # The answers that were timed, and their time together.
    timed: int = 0
    ms: float = 0

    def failures(self, counts_4xx: bool) -> int:
        return min(self.failed + self.answers_4xx * counts_4xx, self.requests)

    def share(self, counts_4xx: bool) -> float:
        return self.failures(counts_4xx) / self.requests if self.requests else 0

    def rate(self, counts_4xx: bool) -> Rate:
        return Rate(self.failures(counts_4xx), self.requests)

    @property
    def mean_ms(self) -> float | None:
        return max(self.ms / self.timed, 0) if self.timed else None


@dataclass
class Meter:
    """Follows one server's totals."""

    last: Count
    # The attempts without a final answer that are not yet counted as lost. A WebSocket upgrade never gets one.
    unanswered: int = 0
    upgraded: int = 0
    waiting: int = 0

    def advance(self, count: Count) -> Flow:
        before, waited = self.last, self.waiting
        self.last = count
        if before["epoch"] != count["epoch"]:
            # The old worker answers its requests where no counter shows it.
            self.unanswered = self.upgraded = self.waiting = 0
            return Flow(waiting=-waited)
        new = {total: max(count[total] - before[total], 0) for total in TOTALS}  # type: ignore[literal-required]
        self.upgraded += new["interim"]
        unanswered = max(self.unanswered + new["attempts"] - new["answers"], 0)
        # A client that disconnects raises no error counter. It shows only as a session that ended without an answer.
        lost = max(min(new["faults"], unanswered), unanswered - count["open"] - self.upgraded)
        self.unanswered = unanswered - lost
        self.waiting = min(max(self.unanswered - self.upgraded, 0), count["open"])
        timed = new["answers"] * (count["response_ms"] is not None)
        failed, ms = new["bad_answers"] + lost, _time_taken(before, count) if timed else 0
        return Flow(max(new["answers"] + lost, failed), failed, new["answers_4xx"], self.waiting - waited, timed, ms)


def _time_taken(before: Count, count: Count) -> float:
    """The milliseconds that the answers between two readings took in all. Rounding errors cancel out over time."""
    earlier, now = before["response_ms"] or 0, count["response_ms"] or 0
    if count["answers"] <= AVERAGED:
        return now * count["answers"] - earlier * before["answers"]
    answers = count["answers"] - before["answers"]
    kept = (1 - 1 / AVERAGED) ** answers if before["answers"] >= AVERAGED else before["answers"] / count["answers"]
    return answers * (now - earlier * kept) / (1 - kept)


def whole(count: Count) -> Flow:
    """All the traffic since the counters were at zero."""
    nothing: Any = {**count, **dict.fromkeys(TOTALS, 0)}
    return Meter(nothing).advance(count)


@dataclass
class Level:
    """The requests since their share of failures last rose or fell."""

    counts_4xx: bool
    since: float
    flow: Flow = Flow()
    # The longest that the share has been raised, in seconds.
    longest_burst: float = 0
    _stretch: Flow = Flow()
    _stretch_began: float | None = None

    def add(self, flow: Flow, now: float) -> None:
        self._stretch += flow
        if self._stretch.requests < BURST_REQUESTS:
            return
        began = self.since if self._stretch_began is None else self._stretch_began
        old, new = self.flow.rate(self.counts_4xx), self._stretch.rate(self.counts_4xx)
        if has_fallen := is_worse(old, new, BURST_SHARE):
            self.longest_burst = max(self.longest_burst, began - self.since)
        if has_fallen or is_worse(new, old, BURST_SHARE):
            self.flow, self.since = Flow(), began
        self.flow, self._stretch, self._stretch_began = self.flow + self._stretch, Flow(), now

    @property
    def share(self) -> float:
        return (self.flow + self._stretch).share(self.counts_4xx)


def levels(now: float) -> dict[bool, Level]:
    """One that counts 4xx answers as failures (True), and one that does not."""
    return {counts_4xx: Level(counts_4xx, now) for counts_4xx in (False, True)}


@dataclass
class History:
    """How a pool has fared without the new build."""

    before_the_run: Flow = Flow()
    in_the_run: Flow = Flow()
    levels: dict[bool, Level] = field(default_factory=lambda: levels(0))
    # The most sessions that one server has had at a time. None if no server without the new build was seen to serve.
    most_open: int | None = None

    def add(self, flow: Flow, now: float) -> None:
        self.in_the_run += flow
        for level in self.levels.values():
            level.add(flow, now)

    def share(self, counts_4xx: bool) -> float:
        """The share of failures that the pool has anyway. A burst that has ended does not count."""
        return max(self.before_the_run.share(counts_4xx), self.levels[counts_4xx].share)

    @property
    def flow(self) -> Flow:
        return self.before_the_run + self.in_the_run
