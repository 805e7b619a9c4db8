# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A host's traffic in one pool since it came back, beside the baseline's, and what that says of its build. Pure."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from . import error_rates
from .error_rates import Rate
from .traffic import AVERAGED, Flow, History, Summable

# Fewer requests than this show nothing.
FEW_REQUESTS = 20
# The totals would dilute a late fault, so a host is also judged by recent periods. The shortest is this many seconds.
SHORTEST_PERIOD = 5
# A host's requests wait to be compared until the baseline has had one too. Past this number, the history is used.
MOST_UNMATCHED = 50
# As a baseline, the history has the weight of this many servers.
HISTORY_WEIGHT = 3
# Requests in progress count as stuck beyond SPARE_WAITING plus WAITING_FACTOR times the usual number.
SPARE_WAITING, WAITING_FACTOR = 5, 3
# A shorter pause, as for garbage collection, is no hang.
HANG_SECONDS = 3
# A mean response time of fewer answers is not used.
FEWEST_TIMED = 5
# Response times do not count during a cold start. It lasts at least this long, and at least half of rolling_watch.
COLD_SECONDS, COLD_ANSWERS = 2, 10


class Watch(NamedTuple):
    """How a host is watched."""

    # How long the run waits after the host's batch. None: briefly, and only after the first. 0: the watch is off.
    seconds: int | None = None
    # Percentages of the weight, rising. The last is 100.
    shares: tuple[int, ...] = (100,)
    max_error_rate: float = 0.05
    # None if too little traffic is only a warning.
    min_requests: int | None = None
    max_slowdown: float | None = None
    counts_4xx: bool = False


@dataclass(frozen=True)
class Sums(Summable):
    own: Flow = field(default_factory=Flow)
    # The traffic of the pool's servers without the new build, in the same time.
    others: Flow = field(default_factory=Flow)
    # Each of the host's requests is set against the baseline's share of failures at that moment. Plain totals would
    # make a shared burst look like the host's own, once the baseline has shrunk.
    compared: int = 0
    failed: int = 0
    expected: float = 0
    # The variance of `expected`, in units of one request's.
    variance: float = 0

    @property
    def rates(self) -> tuple[Rate, Rate]:
        """The host's rate and the baseline's. The baseline's sample size is the one that gives it `variance`."""
        if not self.compared:
            return Rate(0, 0), Rate(0, 0)
        size = self.compared**2 / self.variance
        return Rate(self.failed, self.compared), Rate(self.expected / self.compared * size, size)


@dataclass
class Trial:
    pool: str
    watch: Watch
    began: float
    history: History
    # By how much the host's share of failures exceeded the others' before the deploy, as under `balance uri`.
    earlier_excess: float = 0
    sums: Sums = Sums()
    # The sums at some earlier times, the oldest first.
    marks: list[tuple[float, Sums]] = field(default_factory=list)
    # The sums as the cold start ended.
    warm: Sums | None = None
    # The host's and the baseline's traffic that is not yet compared, by balancer and server.
    _unmatched: dict[Hashable, tuple[Flow, Flow]] = field(default_factory=dict)

    def add(self, source: Hashable, own: Flow, others: Flow, history: History, compared: Flow | None) -> None:
        """`compared` is the traffic to compare with, which is None if only the history is left."""
        self.sums += Sums(own, others)
        self.history = max(self.history, history, key=lambda each: each.flow.requests)
        earlier = self._unmatched.pop(source, (Flow(), Flow()))
        own, others, counts_4xx = own + earlier[0], (compared or Flow()) + earlier[1], self.watch.counts_4xx
        if not own.requests or (compared and not others.requests and own.requests < MOST_UNMATCHED):
            self._unmatched[source] = own, others
            return
        share = min((others if others.requests else history).share(counts_4xx) + self.earlier_excess, 1)
        variance = own.requests**2 / (others.requests or HISTORY_WEIGHT * own.requests)
        self.sums += Sums(Flow(), Flow(), own.requests, own.failures(counts_4xx), own.requests * share, variance)

    def mark(self, now: float) -> None:
        """Keeps the sums of this reading, and thins out the older marks so that their number stays small."""
        is_warm = now - self.began >= max(COLD_SECONDS, (self.watch.seconds or 0) / 2)
        if self.warm is None and is_warm and self.sums.own.timed >= COLD_ANSWERS:
            self.warm = self.sums
        kept = self.marks[:1]
        for each, following in zip(self.marks[1:], [*self.marks[2:], (now, self.sums)]):
            kept += [each] * (following[0] - kept[-1][0] > max(now - following[0], 1) / 2)
        self.marks = [*kept, (now, self.sums)]

    def _periods(self, now: float) -> Iterator[tuple[float, Sums]]:
        """The length and the sums of each recent period that ends now, the shortest first."""
        old_enough = (each for each in reversed(self.marks) if now - each[0] >= SHORTEST_PERIOD)
        return ((now - time, self.sums - then) for time, then in old_enough)

    def _lately(self, now: float) -> Sums:
        return next((sums for _seconds, sums in self._periods(now)), self.sums)

    def is_suspect(self, now: float) -> bool:
        own, baseline = self._lately(now).rates
        seems_worse = own.failed > 1 and error_rates.seems_worse(own, baseline, self.watch.max_error_rate)
        return seems_worse or self._stuck(self.sums.own.waiting, now) >= error_rates.FEWEST_FAILURES

    @property
    def has_only_failed(self) -> bool:
        """Whether all its requests so far have failed, in a pool where most succeed."""
        counts_4xx = self.watch.counts_4xx
        return self.sums.own.share(counts_4xx) == 1 and self.baseline.share(counts_4xx) < 1 / 2

    def _stuck(self, waiting: int, now: float) -> int:
        """How many more requests are in progress than the host's response time and the pool's history explain."""
        if self.history.most_open is None:
            return 0
        seconds, sums = next(self._periods(now), (now - self.began, self.sums))
        busy = max(sums.own.ms, 0) / 1000 / max(seconds, 1)
        usual = self.history.most_open * max((sums.own.requests + waiting) / (sums.others.requests or math.inf), 1)
        return int(waiting - SPARE_WAITING - WAITING_FACTOR * (busy + usual))

    def _hang(self, now: float) -> str | None:
        """A server that hangs shows no fault until the balancer's timeout, which may outlast the run."""
        earlier = [index for index, (time, _sums) in enumerate(self.marks) if now - time >= HANG_SECONDS]
        least = min((sums.own.waiting for _time, sums in self.marks[earlier[-1] :]) if earlier else [0])
        if self._stuck(least, now) < error_rates.FEWEST_FAILURES:
            return None
        stuck, (own, baseline) = self._stuck(self.sums.own.waiting, now), self._lately(now).rates
        if error_rates.is_surely_worse(
            Rate(own.failed + stuck, own.requests + stuck), baseline, self.watch.max_error_rate
        ):
            return f"{self.sums.own.waiting} of its requests in {self.pool} hang without an answer"
        return None

    def failure(self, now: float) -> str | None:
        """Why the host has failed, if it has. This may be asked at every reading."""
        margin = self.watch.max_error_rate
        if error_rates.is_surely_worse(*self.sums.rates, margin):
            return self.comparison(*self.sums.rates)
        for seconds, sums in self._periods(now):
            if error_rates.is_surely_worse(*sums.rates, margin, periods=(now - self.began) / SHORTEST_PERIOD + 1):
                return f"in its last {seconds:.0f} s, {self.comparison(*sums.rates)}"
        return self._hang(now) or self._slowness()

    def _usual_ms(self, since: Sums) -> float | None:
        flows = (since.others, self.history.flow)
        return max((each.mean_ms or 0 for each in flows if each.timed >= FEW_REQUESTS), default=None)

    @property
    def has_shown_its_speed(self) -> bool:
        since = self.sums - (self.warm or self.sums)
        return since.own.timed >= 2 * FEW_REQUESTS and self._usual_ms(since) is not None

    def _slowness(self) -> str | None:
        since = self.sums - (self.warm or self.sums)
        if not (self.watch.max_slowdown and self.warm and since.own.timed) or (usual := self._usual_ms(since)) is None:
            return None
        # HAProxy rounds its average down to a whole millisecond, and the mean of a few answers magnifies that.
        limit, rounding = self.watch.max_slowdown * (usual + 1), AVERAGED / since.own.timed
        # Any server has a few very slow answers, so both halves of the period must be slow. The limit is higher for a
        # half with few answers.
        middle = self.warm.own.timed + since.own.timed / 2
        half = min((sums.own for _time, sums in self.marks), key=lambda own: abs(own.timed - middle))
        halves = (half - self.warm.own, self.sums.own - half)
        if (mean := since.own.mean_ms or 0) - rounding > limit and all(
            each.timed >= FEWEST_TIMED and (each.mean_ms or 0) > limit * max(FEW_REQUESTS / each.timed, 1)
            for each in halves
        ):
            return f"its answers in {self.pool} took {mean:.0f} ms, against {usual:.0f} ms without the new build"
        return None

    def _final_rates(self, start: Sums, seconds: float) -> tuple[Rate, Rate]:
        """Requests that are stuck as the wait ends count as failed."""
        sums, counts_4xx = self.sums - start, self.watch.counts_4xx
        own, others, waiting = sums.own, sums.others, self.sums.own.waiting
        if others.requests or others.waiting > 0:
            # The mean number in progress is their total time divided by the length of the period.
            busy = max(self.sums.others.waiting, 0) + max(others.ms, 0) / seconds / 1000
            part = (own.requests + waiting) / (others.requests + max(others.waiting, 0))
            stuck = max(int(waiting - SPARE_WAITING * bool(own.requests) - WAITING_FACTOR * busy * part), 0)
        else:
            stuck = 0 if own.requests else max(waiting - SPARE_WAITING, 0)
        size = others.requests or HISTORY_WEIGHT * (own.requests + stuck)
        plain = Rate((others if others.requests else self.history).share(counts_4xx) * size, size)
        baseline = sums.rates[1] if sums.compared else plain
        return Rate(own.failures(counts_4xx) + stuck, own.requests + stuck), baseline

    def final_failure(self, start: Sums, seconds: float) -> str | None:
        """Why the host has failed, if it has, as the time of rolling_watch ends."""
        rates = self._final_rates(start, seconds)
        return self.comparison(*rates) if error_rates.is_worse(*rates, self.watch.max_error_rate) else None

    def hanging(self, seconds: float) -> str | None:
        """Says so if the host answered nothing in the first batch's wait. One that answers at all may only be slow."""
        rates = self._final_rates(Sums(), seconds)
        is_stuck = not self.sums.own.requests and error_rates.is_surely_worse(*rates, self.watch.max_error_rate)
        return f"it has answered none of {self.sums.own.waiting} requests in {self.pool}" if is_stuck else None

    def doubt(self, start: Sums, seconds: float, now: float) -> str | None:
        """Why a host that has passed may be bad all the same, if there is a sign of that."""
        if error_rates.seems_worse(*(rates := self._final_rates(start, seconds)), self.watch.max_error_rate):
            return self.comparison(*rates)
        # Under `leastconn`, a server that hangs gets no more requests to fail.
        lately = self._lately(now)
        if self.sums.own.waiting and not lately.own.requests and lately.others.requests >= FEW_REQUESTS:
            return f"it may hang. In its last seconds it answered nothing in {self.pool}, and had sessions open"
        return None

    @property
    def baseline(self) -> Flow:
        return self.sums.others if self.sums.others.requests else self.history.flow

    def comparison(self, own: Rate, baseline: Rate) -> str:
        against = f", against {baseline.share:.1%} without the new build" * bool(self.baseline.requests)
        return f"{own} of its requests in {self.pool} failed{against}"


def failing_together(trials: Mapping[str, Trial], is_final: bool) -> Iterator[tuple[str, str]]:
    """Tests a pool's new hosts together, since each alone may have had too few requests. Yields host and cause."""
    total = sum((each.sums for each in trials.values()), Sums())
    # They were compared with the same requests of the baseline.
    own, baseline = replace(total, variance=total.variance * len(trials)).rates
    test = error_rates.is_worse if is_final else error_rates.is_surely_worse
    margin = max(each.watch.max_error_rate for each in trials.values())
    if own.failed >= error_rates.FEWEST_FAILURES and test(own, baseline, margin):
        for name, trial in trials.items():
            if error_rates.seems_worse(*trial.sums.rates, margin):
                yield (
                    name,
                    f"{trial.comparison(*trial.sums.rates)}"
                    + f"; all with the new build failed {own}" * (len(trials) > 1),
                )
