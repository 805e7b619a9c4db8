# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the user is told of a rollout: the plan, and where it stopped."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from ..core.ownership import whose
from ..core.state import Batch, Phase, Recorded, Run
from ..core.words import listing


class Standing(NamedTuple):
    done: list[str]
    out: list[str]
    untouched: list[str]
    # What those lists do not show, such as that a failed host still serves.
    remarks: list[str]


def plan(run: Run) -> list[str]:
    lines = []
    for batch in run.batches:
        machines = dict.fromkeys(each.name for balancer in batch.balancers for each in (balancer, *balancer.peers))
        hosts = ", ".join(batch.hosts) or "none"
        lines.append(f"Batch {batch.number} ({batch.label}): {hosts}; balancers: {listing(machines)}{_watch(batch)}")
        lines += [f"  Left as it is: {cause}" for host in batch.dropped.values() for cause in host.causes]
        lines += [
            f"  {left(run.recorded[name])}. "
            + ("It is skipped" if run.recorded[name].cordon else "It goes first, and is put back if it is healthy")
            for name in batch.hosts
            if name in run.recorded
        ]
    if run.allowance is not None and run.allowance < len(run.batches):
        lines.append(f"Pauses before batch {run.allowance + 1}, for rolling_stop_after")
    return lines + [f"Not in this run: {line}" for line in left_alone(run)]


def _watch(batch: Batch) -> str:
    steps = f" at each of {', '.join(f'{share}%' for share in batch.watch.shares)}" * (len(batch.watch.shares) > 1)
    return f"; watched for {batch.watch.seconds} s{steps}" if batch.watch.seconds else ""


def left(entry: Recorded) -> str:
    if entry.cordon:
        return f"{entry.host} was cordoned {whose(entry)}"
    return f"{entry.host} was left out{' as failed' if entry.phase == 'failed' else ''} {whose(entry)}"


def left_alone(run: Run) -> list[str]:
    return [left(entry) for entry in run.left_by_others().values()]


def standing(batches: Sequence[Batch]) -> Standing:
    found = Standing([], [], [], [])
    for batch in batches:
        for name in batch.dropped:
            was_left_out = name in batch.run.recorded and batch.run.recorded[name].out
            (found.out if was_left_out else found.untouched).append(name)
        for name, host in batch.hosts.items():
            balancers = batch.balancers_of(name)
            out_of = [balancer for balancer in balancers if balancer.keeps_out(name)]
            if host.phase is Phase.CORDONED:
                found.remarks.append(f"{name} is cordoned.")
                continue
            if host.handlers and host.phase in (Phase.FAILED, Phase.ROLLED_BACK):
                is_noted = any(not each.FILE_KEYS for each in balancers)
                then = (
                    "A rerun runs them"
                    if is_noted
                    else "No balancer keeps a record of it, so a rerun will not run them"
                )
                found.remarks.append(f"{name} has handlers pending: {listing(host.handlers)}. {then}.")
            if host.only_goes_out:
                found.remarks.extend([f"{name} went out with its batch, and is still out."] if out_of else [])
                continue
            if host.phase in (Phase.DONE, Phase.ROLLED_BACK):
                if host.phase is Phase.DONE:
                    found.done.append(name)
                else:
                    found.remarks.append(f"{name} was rolled back.")
                out_of = [balancer for balancer in out_of if balancer.absent]
                found.remarks.extend(f"{name} is still out of {balancer.machine}." for balancer in out_of)
                continue
            was_rolled = host.phase not in (Phase.WAITING, Phase.LEAVING)
            if out_of or (was_rolled and not balancers):
                found.out.append(name)
            elif not was_rolled:
                found.untouched.append(name)
                continue
            serving = [each.name for each in balancers if name in each.serving and name not in each.unknown]
            unknown = [balancer.name for balancer in balancers if name in balancer.unknown]
            found.remarks.extend([f"{name} is not done, and yet serves on {listing(serving)}."] if serving else [])
            found.remarks.extend([f"Whether {name} is out of {listing(unknown)} is not known."] if unknown else [])
    return found


def resume_from(batches: Sequence[Batch]) -> list[str]:
    """The unfinished hosts of the inventory's first batch that has any. Empty if all are done."""
    hosts = [(name, host) for batch in batches for name, host in batch.planned.items()]
    hosts = [(name, host) for name, host in hosts if host.phase not in (Phase.DONE, Phase.CORDONED)]
    first = min((host.planned_batch for _name, host in hosts), default=None)
    return [name for name, host in hosts if host.planned_batch == first]


def failure(run: Run) -> str | None:
    """The last message of a run that has stopped, or has gone on past failures."""
    done, out, untouched, remarks = standing(run.batches)
    tally = f"Done: {listing(done)}. Out: {listing(out)}. Untouched: {listing(untouched)}."
    advice = _advice_on_the_build(run)
    if run.causes:
        same_build = " with the same build" * bool(advice)
        start = resume_from(run.batches)
        resume = f" To resume{same_build}, fix the cause and run the same command with {_resume_option(start)}" * bool(
            start
        )
        message = f"The rollout stopped in batch {max(run.current, 1)} of {len(run.batches)}. {tally}{resume}"
    elif run.failed:
        message = (
            f"The rollout went on past the failed hosts. {tally} To roll them, fix the cause and run the same command "
            f"with --limit {shlex.quote(','.join(run.failed))}"
        )
    else:
        return None
    return (
        " ".join([*run.tolerated, *run.causes, *remarks, *(f"{line}." for line in left_alone(run)), message]) + advice
    )


def _advice_on_the_build(run: Run) -> str:
    """Where a host has failed, the build may be at fault, and `rolling_from` would leave it on the earlier hosts."""
    hosts = [(name, host) for batch in run.batches for name, host in batch.rolled.items()]
    have_it = [
        *run.skipped,
        *(name for name, host in hosts if host.has_bad_build or host.phase in (Phase.DONE, Phase.FAILED)),
    ]
    if not run.failed or not have_it or run.check_mode or run.only_rolls_back or run.is_interrupted:
        return ""
    rollback = " -e rolling_rollback=FILE" * (not run.rolls_back)
    return (
        f"\nThese hosts have the new build: {listing(have_it)}. To deploy a corrected one to all, run the same command "
        f"without rolling_from. To roll them back, run that with --limit {shlex.quote(','.join(have_it))} "
        f"-e rolling_rollback_only=true{rollback}"
    )


def pause(run: Run) -> list[str]:
    """Where to go on, if `rolling_stop_after` has kept any batch from beginning."""
    return [] if run.allowance is None else resume_from(run.due()[run.allowance :])


def _resume_option(hosts: list[str]) -> str:
    return f"-e rolling_from={shlex.quote(','.join(hosts))}"


def paused(hosts: list[str]) -> str:
    return f"Paused for rolling_stop_after. To go on, run the same command with {_resume_option(hosts)}"


def role_failure(batch: Batch) -> str:
    _done, out, _untouched, remarks = standing([batch])
    return " ".join([*batch.run.causes, *remarks, f"Out: {listing(out)}."])
