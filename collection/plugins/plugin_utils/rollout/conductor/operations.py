# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the conductor does for the playbooks."""

from __future__ import annotations

import asyncio
import contextlib
from typing import Any, NamedTuple

from ..core import cordon, rollout, schedule
from ..core.balancer import Balancer
from ..core.state import Batch, Host, Phase, Run
from ..core.words import reason
from ..views import report, status, summary
from .stage import Stage


class Order(NamedTuple):
    # All the rollout's hosts, with all their balancers.
    whole: Batch
    plan: list[schedule.Planned]
    # The hosts that have failed before the plan, and why.
    unloaded: dict[str, str]
    # The hosts without `sluice_balancers`, and what a balancer may call them.
    unlisted: dict[str, set[str]]
    stop_after: int | None
    # Whether Ansible must evaluate `take_out_hosts` or the import's `when` before each batch.
    asks_before_batch: bool


class Ending(NamedTuple):
    report: dict[str, Any]
    lines: list[str] = []  # noqa: RUF012
    at_fault: list[str] = []  # noqa: RUF012


async def expect_report(stage: Stage, path: str | None) -> str | None:
    """Sets the report's path, and removes an old report. Returns why it cannot be written, or None."""
    stage.session.report_file = None
    try:
        stage.session.report_file = report.clear(path) if path else None
    except ValueError as problem:
        return str(problem)
    return None


async def pass_over(stage: Stage, causes: dict[str, str], failure: str | None, check_mode: bool) -> Ending:
    """Reports a rollout that does not begin. `causes` has every host, with why it failed or an empty string."""
    session = stage.session
    session.reported.update(
        (name, report.never_begun(why)) for name, why in causes.items() if failure or name not in session.reported
    )
    return Ending(session.write_report(failure, [] if failure else session.paused_before, check_mode))


async def roll(stage: Stage, order: Order) -> Ending:
    session, whole, run = stage.session, order.whole, order.whole.run
    stage.take(run)
    for identity, servers in session.rolled.items():
        run.newer[identity] = {name: its for name, its in servers.items() if name not in whole.hosts}
    if session.roles:
        session.roles.end_watch()
    if session.paused_before or order.stop_after:
        run.allowance = 0 if session.paused_before else max((order.stop_after or 0) - session.batches_rolled, 0)
    with contextlib.suppress(asyncio.CancelledError):
        await schedule.survey(whole, order.unlisted)
        schedule.schedule(whole, order.plan, order.unloaded)
    if run.causes or not run.batches:
        message = " ".join(["Nothing was changed.", *run.tolerated, *(run.causes or [_why(stage)])])
        return await pass_over(
            stage, {name: order.unloaded.get(name, "") for name in whole.hosts}, message, run.check_mode
        )
    stage.say("\n".join(summary.plan(run)))

    async def begin(batch: Batch) -> None:
        if order.asks_before_batch:
            _amend(batch, await stage.ask("begin", batch.in_phase(Phase.WAITING)))

    try:
        await rollout.roll(run, begin)
    except asyncio.CancelledError:
        await wind_up(stage, run)
    finally:
        for task in [] if session.roles else list(session.background):
            task.cancel()
    return _conclude(stage, run)


def _why(stage: Stage) -> str:
    return stage.interrupt.why if stage.interrupt else "The playbook ended."


async def wind_up(stage: Stage, run: Run) -> None:
    """Cleans up after an interruption. A second interruption cancels the cleanup."""
    run.is_interrupted = True
    run.stop(_why(stage))
    begun = stage.interrupt.begun if stage.interrupt else None
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.gather(*(rollout.settle(batch, begun) for batch in run.batches))


def _amend(batch: Batch, answer: list[Balancer] | str | None) -> None:
    """Applies Ansible's answer before a batch: a reason to stop, or the balancers with the extra hosts."""
    if isinstance(answer, str):
        batch.run.stop(answer)
    elif answer:
        for balancer in answer:
            for known in (each for each in batch.balancers if each.identity == balancer.identity):
                balancer.entries, balancer.serving, balancer.served = known.entries, known.serving, known.served
            batch.hosts.update((name, Host(only_goes_out=True)) for name in balancer.hosts if name not in batch.hosts)
        batch.attach(answer)


def _conclude(stage: Stage, run: Run) -> Ending:
    session, failure = stage.session, summary.failure(run)
    lines = report.table(session.note(run))
    if not run.causes and (pause := summary.pause(run)):
        session.paused_before = session.paused_before or pause
        lines.append(summary.paused(session.paused_before))
    session.batches_rolled += sum(batch.number <= run.current for batch in run.due())
    for balancer in (each for batch in run.batches for each in batch.balancers):
        done = (name for name in balancer.in_phase(Phase.DONE) if not balancer.batch.hosts[name].only_goes_out)
        session.rolled.setdefault(balancer.identity, {}).update((name, balancer.servers_of(name)) for name in done)
    for line in () if failure else summary.left_alone(run):
        stage.warn(line)
    resume_from = summary.resume_from(run.batches) if run.causes else session.paused_before
    at_fault = [name for batch in run.batches for name, host in batch.planned.items() if host.causes]
    return Ending(session.write_report(failure, resume_from, run.check_mode), lines, at_fault)


async def change_cordon(stage: Stage, whole: Batch, is_wanted: bool) -> tuple[str | None, list[str]]:
    """Cordons or uncordons the hosts. Returns the failure's message, if any, and the hosts at fault."""
    run = whole.run
    stage.take(run)
    run.batches, run.cordoning = [whole], "keep"
    try:
        await schedule.survey(whole, {})
        if not run.causes:
            await (cordon.cordon if is_wanted else cordon.uncordon)(whole)
    except asyncio.CancelledError:
        await wind_up(stage, run)
    return summary.role_failure(whole) if run.causes else None, [name for name, it in whole.hosts.items() if it.causes]


async def show_status(stage: Stage, whole: Batch) -> tuple[list[str], list[str]]:
    """The table, and what could not be found out."""
    stage.take(whole.run)
    replies = await asyncio.gather(*(balancer.status() for balancer in whole.balancers))
    failed = ((each, reply) for each, reply in zip(whole.balancers, replies) if reply.get("failed"))
    return status.table(whole, replies), [f"Cannot read {each.machine}: {reason(reply)}." for each, reply in failed]
