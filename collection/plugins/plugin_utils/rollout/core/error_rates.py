# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether a host fails more requests than its baseline, by more than chance explains. Pure."""

from __future__ import annotations

import math
from typing import NamedTuple

# Natural logarithms of likelihood ratios. The second is for a test that is made once: chance reaches it in about one
# of 4,000, and only where the host's share is over the limit too.
RUNNING_EVIDENCE = 6.5
FINAL_EVIDENCE = 6
# One client can make a few in a row, so they are not independent.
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
    """The excess is over the margin beyond doubt. This may be asked after every request, in each of so many periods.

    As in a mixture sequential probability ratio test, the bar rises with the logarithm of the requests, and so keeps
    ahead of chance however long the watch lasts. Each further period gets a smaller part of the risk.
    """
    needed = RUNNING_EVIDENCE + math.log(1 + host.requests) + 2 * math.log(periods)
    return host.failed >= FEWEST_FAILURES and _evidence(host, baseline, margin) >= needed


def is_worse(host: Rate, baseline: Rate, margin: float) -> bool:
    """Once, at the end of a time that the user has set: the excess is over the margin, and is no accident."""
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
