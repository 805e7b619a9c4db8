# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a rollout tells its user: the plan, and where it stopped."""

from __future__ import annotations

import shlex
from collections.abc import Collection

from .plan import Batch, Plan
from .values import listing


def _line(number: int, batch: Batch) -> str:
    order = "no order" if batch["order"] is None else f"order {batch['order']}"
    return f"Batch {number} ({order}, {batch['strategy']}): {', '.join(batch['hosts'])}"


def overview(plan: Plan) -> list[str]:
    return [_line(number, batch) for number, batch in enumerate(plan["batches"], start=1)]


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
    return (
        f"The rollout stopped in batch {index + 1} of {len(batches)}. "
        f"Done: {listing(before + [host for host in batch if host in finished])}. "
        f"Out: {listing(host for host in batch if host in out)}. "
        f"Untouched: {listing([host for host in unfinished if host not in out] + after)}. "
        "To resume, fix the cause and run the same command with "
        f"-e rolling_from={shlex.quote(','.join(unfinished or batch))}"
    )
