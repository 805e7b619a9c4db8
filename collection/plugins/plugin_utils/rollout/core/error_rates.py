# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether a host fails more requests than its baseline, by more than chance explains. Pure."""

from __future__ import annotations

import math
from typing import NamedTuple

# The evidence that fails a host, as the natural logarithm of a likelihood ratio. FINAL_EVIDENCE is for a test that is
# made only once. A healthy host reaches it in about one test of 4,000, and must then be over the margin as well.
RUNNING_EVIDENCE = 6.5
FINAL_EVIDENCE = 6
# One client can cause a few failures in a row, so fewer than this prove nothing.
FEWEST_FAILURES = 5
SEARCH_STEPS = 50


class Rate(NamedTuple):
    failed: float
    requests: float

    @property
    def share(self) -> float:
        return self.failed / self.requests if self.requests else 0

    def __str__(self) -> str:
        return f"{self.failed:.0f} of {self.requests:.0f} ({self.share:.1%})"


def seems_worse(host: Rate, baseline: Rate, margin: float) -> bool:
    return host.share - baseline.share > margin


def is_surely_worse(host: Rate, baseline: Rate, margin: float, periods: float = 1) -> bool:
    """Whether the host's share of failures surely exceeds the baseline's by `margin`. Valid after every request.

    As in a mixture sequential probability ratio test, the evidence needed rises with the logarithm of the requests, so
    a long watch has no more false alarms than a short one. It also rises with the number of `periods` that are tested.
    """
    needed = RUNNING_EVIDENCE + math.log(1 + host.requests) + 2 * math.log(periods)
    return host.failed >= FEWEST_FAILURES and _evidence(host, baseline, margin) >= needed


def is_worse(host: Rate, baseline: Rate, margin: float) -> bool:
    """Whether the host is over the margin, and chance does not explain the difference. Valid for a single look."""
    return seems_worse(host, baseline, margin) and _evidence(host, baseline, 0) >= FINAL_EVIDENCE


def _evidence(host: Rate, baseline: Rate, margin: float) -> float:
    """How much likelier the counts are as they stand, than if the true shares were only `margin` apart."""
    if not seems_worse(host, baseline, margin):
        return 0
    low, high = baseline.share, host.share - margin
    shares = (low + (high - low) * (step + 0.5) / SEARCH_STEPS for step in range(SEARCH_STEPS))
    return min(_surprise(host, share + margin) + _surprise(baseline, share) for share in shares)


def _surprise(seen: Rate, share: float) -> float:
    outcomes = ((seen.failed, share), (seen.requests - seen.failed, 1 - share))
    return sum(count * math.log(count / seen.requests / max(chance, 1e-12)) for count, chance in outcomes if count > 0)
