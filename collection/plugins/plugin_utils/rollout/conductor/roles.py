# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the conductor does for the roles.

Ansible runs a role's task, its *gate*, once for each host. The first host starts a *visit*, which does the work for all
the hosts that it names, and the others get the same result. If the visit needs Ansible tasks, to open links or to drive
a balancer, the gate returns, every host runs one round of take_out/tasks/work.yml, and the visit goes on.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core import leaving, returning, schedule, waiting
from ..core.balancer import Balancer
from ..core.state import Batch, Host, Phase
from ..core.watch import Watcher
from ..core.words import listing, reason
from ..views import report, summary
from . import operations
from .stage import GoneError, Stage

WATCH_STOPS = "No further batch may begin."
LOST = "Ansible dropped the host, or it did not run the role; see above"


class Arrival(NamedTuple):
    gate: str
    task: str
    host: str
    named: list[str]
    # The hosts that may come to the same task.
    mates: list[str]


class Request(NamedTuple):
    """What the first host has read of the variables."""

    batch: Batch
    # The hosts that are in the play, and those of them that run the role themselves.
    in_play: list[str]
    running: set[str]
    # By host: how often it has reached put_back, and the id of its last failed task.
    flushes: dict[str, int]
    failures: dict[str, str]
    # If some hosts have no `sluice_balancers`: what they may be called, and the balancers that must not have them.
    unlisted: dict[str, set[str]]
    others: list[Balancer]
    report: str | None
    # The hosts of all the play's batches, and those of them that have not failed.
    whole_play: list[str]
    remaining: list[str]
    # The run has --start-at-task, which may have skipped take_out.
    starts_at_task: bool


class Visit(Stage):
    def __init__(self, first: Stage, arrival: Arrival) -> None:
        super().__init__(first.session, first.peer, first.scope)
        self.first, self.named, self.awaited = first, set(arrival.named), {arrival.host, *arrival.mates}
        self.round, self.lock, self.is_abandoned = 0, asyncio.Lock(), False
        self.reports: dict[str, str | None] = {}
        self.needs_tasks, self.has_had_tasks = asyncio.Event(), asyncio.Event()
        self.work: tuple[str, dict[str, Any]] = ("", {})
        self.task: asyncio.Future[dict[str, dict[str, Any]]]

    async def ask(self, method: str, *arguments: Any) -> Any:
        return await self.first.ask(method, *arguments)

    async def with_tasks(self, method: str, items: dict[str, Any]) -> dict[str, str]:
        if self.is_abandoned or self.task.done():
            raise GoneError
        self.work, self.reports = (method, items), {}
        self.has_had_tasks.clear()
        self.needs_tasks.set()
        await self.has_had_tasks.wait()
        return {name: why for name in items if (why := self.reports.get(name, LOST))}

    def abandon(self) -> None:
        if not self.is_abandoned:
            self.is_abandoned = True
            self.task.cancel()


@dataclass
class Memory:
    visits: list[Visit] = field(default_factory=list)
    # By task, the numbers of the visits that still expect a host.
    open: dict[str, list[int]] = field(default_factory=dict)
    # The hosts that take_out has tried. For those that are out: their batch, and the request that took them out.
    tried: set[str] = field(default_factory=set)
    out: dict[str, tuple[Batch, Request]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    batches: int = 0
    # It lasts from a play's first take_out to its last put_back.
    watcher: Watcher = field(default_factory=Watcher)

    def end_watch(self) -> None:
        self.watcher.is_on, self.watcher = False, Watcher()

    def abandon(self) -> list[asyncio.Future[Any]]:
        for visit in self.visits:
            visit.abandon()
        return [visit.task for visit in self.visits]


async def arrive(stage: Stage, arrival: Arrival) -> dict[str, Any]:
    memory = stage.session.roles = stage.session.roles or Memory()
    known = memory.open.setdefault(arrival.task, [])
    fitting = (
        at
        for at in known
        if arrival.host in memory.visits[at].awaited and memory.visits[at].named.issuperset(arrival.named)
    )
    if (number := next(fitting, None)) is None:
        known.append(number := len(memory.visits))
        memory.visits.append(visit := Visit(stage, arrival))
        visit.task = asyncio.ensure_future(_visit(visit, memory, GATES[arrival.gate]))
    memory.visits[number].awaited.discard(arrival.host)
    known[:] = [at for at in known if memory.visits[at].awaited]
    return await go_on(stage, number, 0, arrival.host)


async def go_on(stage: Stage, number: int, turn: int, host: str) -> dict[str, Any]:
    """Runs the visit until it ends or needs tasks, and returns the gate's result.

    Ansible ends a task on every host before it begins the next, so all hosts have finished the round `turn`.
    """
    visit: Visit = stage.session.roles.visits[number]
    async with visit.lock:
        is_first = turn == visit.round
        if is_first:
            visit.first, visit.peer = stage, stage.peer
            visit.needs_tasks.clear()
            visit.has_had_tasks.set()
            pause: asyncio.Future[Any] = asyncio.ensure_future(visit.needs_tasks.wait())
            try:
                await asyncio.wait([visit.task, pause], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:
                visit.abandon()
                raise
            finally:
                pause.cancel()
                visit.round += 1
        if visit.is_abandoned:
            return {"failed": True, "msg": "The role was interrupted on another host; see above."}
    if visit.task.done():
        results = visit.task.result()
        return {"changed": visit.has_changed, **results.get(host, results[""])}
    method, items = visit.work
    links = list(items) if method == "open_links" and is_first else []
    file = items[host]._asdict() if method == "run_files" and host in items else None
    return {"visit": number, "turn": visit.round, "links": links, "scope": visit.scope, "file": file}


async def note_file(stage: Stage, number: int, host: str, failure: str | None) -> dict[str, Any]:
    stage.session.roles.visits[number].reports[host] = failure
    return {}


Gate = Callable[[Visit, Memory, Request], Awaitable[None]]


async def _visit(visit: Visit, memory: Memory, gate: Gate) -> dict[str, dict[str, Any]]:
    """Returns the results by host. The empty name has the result for every other host."""
    request: Request | str = await visit.ask("read_request")
    if isinstance(request, str):
        return {"": {"failed": True, "msg": request}}
    session, batch, run = visit.session, request.batch, request.batch.run
    visit.take(run)
    run.batches = [batch]
    if problem := await operations.expect_report(visit, request.report):
        return {"": {"failed": True, "msg": f"Nothing was changed. {problem}."}}
    try:
        await gate(visit, memory, request)
    except asyncio.CancelledError:
        await operations.wind_up(visit, run)
    if gate is _forget:
        return {"": {}}
    failure = summary.role_failure(batch) if run.causes else None
    memory.failures += run.causes
    session.reported = dict.fromkeys(request.whole_play, report.never_begun("")) | session.reported
    session.note(run)
    # A role cannot run when the play ends, so each gate writes the report as if it were the last.
    left = [name for name in request.whole_play if session.reported[name]["state"] != "done" and not run.check_mode]
    message = " ".join([*memory.failures, *[f"Not done: {listing(left)}."] * bool(left)]) or None
    stats = {
        "data": {"sluice_rolling": session.write_report(message, left or session.paused_before, run.check_mode)},
        "aggregate": False,
        "per_host": False,
    }
    good, bad = {"ansible_stats": stats}, {"failed": True, "msg": failure}
    # Ansible goes on unless the whole batch fails. So fail every host if one was exposed, or if the host at fault does
    # not run the role and so cannot be failed.
    stops_all = any(
        host.causes and (host.phase is Phase.DONE or name not in request.running) for name, host in batch.hosts.items()
    )
    stops_all |= bool(set(run.causes).difference(cause for host in batch.hosts.values() for cause in host.causes))
    spared = batch.in_phase(Phase.DONE) if not stops_all else []
    return {"": bad if failure else good, **dict.fromkeys(spared, good)}


async def _take_out(visit: Visit, memory: Memory, request: Request) -> None:
    batch, run = request.batch, request.batch.run
    await _handle_watch_failures(visit, memory, batch)
    if run.causes:
        return
    for name in batch.hosts:
        memory.watcher.batches.pop(name, None)
    memory.tried.update(batch.hosts)
    batch.number = memory.batches = memory.batches + 1
    if request.unlisted:
        hosts = {name: Host() for balancer in request.others for name in balancer.hosts}
        await schedule.survey(Batch(run, batch.id, hosts).attach(request.others), request.unlisted)
    batch.move(batch.hosts, Phase.LEAVING)
    await leaving.stop_traffic(batch)
    await leaving.drain(batch)
    await leaving.undo(batch)
    memory.watcher.expect(batch, [] if run.releases_at_once else batch.in_phase(Phase.OUT))
    memory.out.update((name, (batch, request)) for name in batch.in_phase(Phase.OUT) if not run.check_mode)


async def _put_back(visit: Visit, memory: Memory, request: Request) -> None:
    batch, run = request.batch, request.batch.run
    # A run whose take_out was refused a host must not take it over through put_back.
    run.adopts = memory.tried.isdisjoint(batch.hosts)
    for name in list(batch.hosts):
        earlier, then = memory.out.get(name, (None, None))
        has_come = request.flushes.get(name, 0) > (then.flushes.get(name, 0) if then else 0)
        request.running.difference_update([] if has_come else [name])
        # Leave out a host that has failed since take_out. On its way to a `rescue`, Ansible still has it in the batch.
        if then and name in request.in_play and not has_come and request.failures.get(name) != then.failures.get(name):
            del batch.hosts[name]
            continue
        if name in request.in_play and not has_come:
            visit.warn(
                f"{name}: did not run put_back, so any pending handlers will run after it is back. Use import_role, "
                "and no `when` that picks one host"
            )
        if earlier:
            _carry_over(name, earlier, batch)
            del memory.out[name]
        batch.hosts[name].taken_out = bool(earlier) or (request.starts_at_task and name in request.in_play)
    for balancer in batch.balancers:
        balancer.servers = [server for server in balancer.servers if server["host"] in batch.hosts]
    batch.balancers = [balancer for balancer in batch.balancers if balancer.servers]
    # Warn only of hosts that went out as a whole batch. If each names itself, the others' put_back is still to come.
    were_named_together = (
        name
        for name, (each, then) in memory.out.items()
        if name in then.in_play and each.hosts.keys() >= set(then.in_play)
    )
    if left := list(were_named_together):
        visit.warn(f"Not put back, and so still out: {listing(left)}. Run put_back for them once they are fixed")
    batch.move(batch.hosts, Phase.RETURNING)
    await returning.put_back(batch, memory.watcher)
    is_last = set(request.remaining[-1:]).issubset(request.in_play)
    if is_last := is_last and memory.out.keys().isdisjoint(request.remaining):
        await waiting.after_the_last_batch(run, memory.watcher)
    await _handle_watch_failures(visit, memory, batch)
    await leaving.release_failed(batch)
    if is_last:
        memory.end_watch()


async def _handle_watch_failures(visit: Visit, memory: Memory, batch: Batch) -> None:
    """Keeps out the hosts that failed their watch in the background, and stops the play at this gate."""
    async with memory.watcher.ejecting:
        failed, memory.watcher.with_failures = memory.watcher.with_failures, []
    for earlier in failed:
        earlier.run.world = visit
        await leaving.release_failed(earlier)
        visit.session.note(earlier.run)
        for cause in [*earlier.run.causes, WATCH_STOPS]:
            batch.run.stop(cause)


def _carry_over(name: str, earlier: Batch, batch: Batch) -> None:
    """The host goes on from where take_out left it, but with put_back's settings."""
    host, batch.number = earlier.hosts[name], earlier.number
    host.settings, host.watch, batch.hosts[name] = batch.hosts[name].settings, batch.hosts[name].watch, host
    for balancer in batch.balancers_of(name):
        for known in earlier.balancers_of(name):
            if known.identity == balancer.identity and name in known.entries and not earlier.run.releases_at_once:
                balancer.entries[name], balancer.touched = known.entries[name], True


async def _forget(visit: Visit, _memory: Memory, request: Request) -> None:
    """Drops retired hosts from the records. A failure is only a warning: the balancer may be retired too."""

    async def forget(balancer: Balancer) -> None:
        if (reply := await balancer.send("forget", balancer.hosts)).get("failed"):
            visit.warn(f"The record on {balancer.machine} keeps the retired hosts: {reason(reply)}")

    await asyncio.gather(*(forget(each) for each in request.batch.balancers if each.HAS_POOLS))


GATES: dict[str, Gate] = {"take_out": _take_out, "put_back": _put_back, "forget": _forget}
