# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The wording of a plan and of where it stopped, and the filter rolling_summary."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable

from .plan import Batch, Plan
from .values import listing


def label(batch: Batch) -> str:
    order = "no order" if batch["order"] is None else f"order {batch['order']}"
    zone = f", zone {batch['zone']}" if "zone" in batch else ""
    return f"{order}, {batch['strategy']}{zone}"


def overview(plan: Plan) -> list[str]:
    numbered = enumerate(plan["batches"], start=1)
    return [f"Batch {number} ({label(batch)}): {', '.join(batch['hosts'])}" for number, batch in numbered]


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


def stopped(plan: Plan, member: str, done: Collection[str] = (), left_out: Collection[str] | None = None) -> str:
    """The rollout stopped in the batch of the host `member`, whose hosts are out unless they are `done`.

    `left_out` is given when the taking out failed and was undone: only those hosts are out, and none is done.
    """
    batches = [batch["hosts"] for batch in plan["batches"]]
    index = next(index for index, hosts in enumerate(batches) if member in hosts)
    batch = batches[index]
    finished = set(done if left_out is None else ())
    unfinished = [host for host in batch if host not in finished]
    out = set(unfinished if left_out is None else left_out)
    before = [host for hosts in batches[:index] for host in hosts]
    after = [host for hosts in batches[index + 1 :] for host in hosts]
    return stop_message(
        index + 1,
        len(batches),
        done=before + [host for host in batch if host in finished],
        out=(host for host in batch if host in out),
        untouched=[host for host in unfinished if host not in out] + after,
        resume_from=unfinished or batch,
    )
