# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The wording of a plan and of where it stopped."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from .plan import Batch
from .values import listing


def label(batch: Batch) -> str:
    order = "no order" if batch["order"] is None else f"order {batch['order']}"
    zone = f", zone {batch['zone']}" if "zone" in batch else ""
    return f"{order}, {batch['strategy']}{zone}"


def stop_message(
    batch: int, batches: int, done: Iterable[str], out: Iterable[str], untouched: Iterable[str], resume_from: list[str]
) -> str:
    resume = f" To resume, fix the cause and run the same command with {resume_option(resume_from)}"
    return (
        f"The rollout stopped in batch {batch} of {batches}. {tally(done, out, untouched)}{resume * bool(resume_from)}"
    )


def tally(done: Iterable[str], out: Iterable[str], untouched: Iterable[str]) -> str:
    return f"Done: {listing(done)}. Out: {listing(out)}. Untouched: {listing(untouched)}."


def resume_option(hosts: Iterable[str]) -> str:
    return f"-e rolling_from={shlex.quote(','.join(hosts))}"
