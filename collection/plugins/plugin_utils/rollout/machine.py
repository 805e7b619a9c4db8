# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The rollout's state machine: what each stage and each reply does to the hosts. Pure.

A stage `begin`s with a list of visits. Each visit makes `calls.next_call` and `absorb`s the reply, until there is none.
"""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from . import calls, chores, handover, ownership, watch
from .failures import fail, sentence, stop
from .ownership import Liveness
from .state import Balancer, Batch, Phase, Run, Settings, Stage, Visit
from .values import listing

Reply = Mapping[str, Any]

BEFORE_THE_TASKS = (Stage.STATUS, Stage.SURVEY, Stage.TAKE_OUT)
# So many failed calls in a row end a watch. One may be a reload, or a dropped connection.
MAX_LAPSES = 3
FLOOR_ADVICE = " In a rollout, see patching_batch_size and take_out_min_available."
UNFINISHED = "its tasks did not finish: it became unreachable, was ended early, or no longer meets the import's `when`"
UNREACHABLE = "it became unreachable"
CHAIN_ADVICE = "Handlers get four passes: define each below the one that notifies it"
EXPOSURE_ADVICE = "To go on regardless, set rolling_allow_exposure=true."


def has_stopped(run: Run, batch: Batch | None) -> bool:
    """Between batches: whether no other may begin. `batch` is the last that has."""
    return bool(run.causes) or (batch is not None and not _is_settled(run, batch))


def _is_settled(run: Run, batch: Batch) -> bool:
    is_over = len(batch.in_phase(Phase.DONE, Phase.FAILED, Phase.ROLLED_BACK)) == len(batch.hosts)
    return is_over and not batch.visits and not calls.visits(run, batch, Stage.GIVE_UP)


def keeps_failed_hosts(run: Run) -> bool:
    """Whether a batch has more to do for a failed host. Otherwise the closing plays see to it."""
    return run.rolls_back or run.max_failures > 0


def is_over(run: Run, batch: Batch) -> bool:
    """Once the hosts have gone back: whether the batch has no further stage."""
    has_failures = len(batch.in_phase(Phase.DONE)) < len(batch.hosts)
    return not batch.in_phase(Phase.WATCHED) and not (has_failures and keeps_failed_hosts(run))


def begin(run: Run, batch: Batch, stage: Stage, arrived: Collection[str] = ()) -> None:
    """`arrived` are the hosts that Ansible still has in the batch."""
    batch.stage = stage
    if stage is Stage.TAKE_OUT:
        run.current = batch.number
        _move(run, batch, batch.hosts, Phase.LEAVING)
    elif stage is Stage.PUT_BACK:
        _receive(run, batch, arrived)
    elif stage is Stage.WITHDRAW:
        _withdraw(run, batch, arrived)
    elif stage is Stage.SETTLE:
        _fail_all(run, batch, batch.in_phase(Phase.OUT, Phase.ROLLING_BACK), UNFINISHED)
        _fail_all(run, batch, batch.in_phase(Phase.RETURNING), "putting it back was interrupted")
        _fail_all(run, batch, batch.in_phase(Phase.WATCHED), "its watch was interrupted")
        _fail_all(run, batch, batch.in_phase(Phase.WITHDRAWING), "its drain was interrupted")
    elif stage is Stage.GIVE_UP and not batch.in_phase(Phase.ROLLING_BACK):
        _fail_all(run, batch, batch.in_phase(Phase.OUT), "none of the hosts that it went out with came back")
    for balancer in batch.balancers:
        # A standby that missed the putting back has nothing to watch.
        balancer.absent &= stage is Stage.WATCH
        balancer.cutting = False
        balancer.to_eject.clear()
    batch.visits = calls.visits(run, batch, stage)
    _conclude(run, batch)


def _receive(run: Run, batch: Batch, arrived: Collection[str]) -> None:
    """After the user's tasks, or the user's rollback."""
    for name, host in batch.rolled.items():
        if host.phase not in (Phase.OUT, Phase.ROLLING_BACK):
            continue
        if host.is_unreachable or name not in arrived:
            fail(run, batch, name, UNREACHABLE if host.is_unreachable else UNFINISHED)
        elif pending := listing(host.pending_handlers) if host.pending_handlers else None:
            fail(run, batch, name, f"these handlers were notified and did not run: {pending}. {CHAIN_ADVICE}")
        else:
            host.enter(Phase.RETURNING, run.now)
    if batch.in_phase(Phase.RETURNING):
        # Those that only went out with the batch.
        _move(run, batch, batch.in_phase(Phase.OUT), Phase.RETURNING)


def _withdraw(run: Run, batch: Batch, arrived: Collection[str]) -> None:
    for name, host in batch.rolled.items():
        can_be_drained = not any(name in balancer.missing for balancer in batch.balancers)
        if run.rolls_back and host.broken and name in arrived and not host.is_unreachable and can_be_drained:
            host.had_rollback, host.pending_handlers = True, []
            host.enter(Phase.WITHDRAWING, run.now)


def absorb(run: Run, batch: Batch, visit: Visit, settings: Settings, reply: Reply, is_alive: Liveness) -> None:
    """Take in the reply to `calls.next_call`. The visit stays on the list if it needs another."""
    if visit.step in handover.STEPS:
        handover.absorb(run, batch, visit, reply)
    elif batch.balancers[visit.balancer].kind != "tasks":
        _absorb_step(run, batch, visit, settings, reply, is_alive)
    elif visit.step == "watch":
        _watched(run, batch, visit, calls.hosts_of(batch, visit), reply)
    else:
        chores.absorb_probe(run, batch, visit, reply)
    _move_on(run, batch)


def end_chores(run: Run, batch: Batch, ended: Iterable[Visit], failure: str | None) -> None:
    for visit in [visit for visit in ended if visit in batch.visits]:
        batch.visits.remove(visit)
        chores.absorb(run, batch, visit, failure)
        if not batch.visits:
            _conclude(run, batch)


def _move_on(run: Run, batch: Batch) -> None:
    if batch.stage is not Stage.RECHECK:
        _drop_idle_visits(run, batch)
        _conclude(run, batch)


def _absorb_step(run: Run, batch: Batch, visit: Visit, settings: Settings, reply: Reply, is_alive: Liveness) -> None:
    balancer, step, hosts = batch.balancers[visit.balancer], calls.step_of(batch, visit), calls.hosts_of(batch, visit)
    _observe(run, batch, balancer, hosts, reply)
    cause = reply.get("cause") if reply.get("failed") else None
    if cause == "held" and batch.stage is not Stage.RECHECK:
        known = len(run.succeeds)
        refusal = ownership.contest(run, ownership.holds(reply, balancer.machine), is_alive)
        if refusal is None and len(run.succeeds) > known:
            return
        reply = {**reply, "msg": refusal or reply["msg"]}
    if cause == "not_drained" and step == "drain" and settings.take_out_shutdown_sessions and not balancer.cutting:
        balancer.cutting = True
        return
    if batch.stage is Stage.RECHECK:
        _rechecked(run, batch, visit, hosts, reply)
        return
    _judge_exposure(run, batch, balancer, reply)
    if cause == "not_found" and batch.stage not in BEFORE_THE_TASKS and reply.get("missing") in hosts:
        # The call is made again for the others.
        balancer.missing.add(reply["missing"])
        balancer.to_eject.discard(reply["missing"])
        fail(run, batch, reply["missing"], f"it is not found on {balancer.machine}: {sentence(reply)[:-1]}")
    elif cause == "unavailable" and balancer.optional:
        balancer.absent = True
        run.warnings.append(f"Skipping the optional balancer {balancer.machine}: {reply['msg']}")
    elif step == "eject":
        # If it fails, as at the floor, so will the drain or the release that follows, and that tells the user.
        balancer.to_eject.clear()
    elif step == "watch":
        _watched(run, batch, visit, hosts, reply)
    else:
        batch.visits.remove(visit)
        _visited(run, batch, visit, hosts, reply)


def _rechecked(run: Run, batch: Batch, visit: Visit, hosts: list[str], reply: Reply) -> None:
    """A reload puts back a host that has failed, as it does any other. One that another run has mended is not ours."""
    balancer = batch.balancers[visit.balancer]
    holds = [] if balancer.to_eject else ownership.holds(reply, balancer.machine)
    balancer.to_eject = {hold.host for hold in holds if not hold.out and hold.owner == run.owner}.intersection(hosts)
    if balancer.to_eject:
        exposed = dict.fromkeys(sorted(balancer.to_eject), "something put it back after it had failed")
        _judge_exposure(run, batch, balancer, {"exposed": exposed})
    else:
        batch.visits.remove(visit)


def _drop_idle_visits(run: Run, batch: Batch) -> None:
    """Only from the front: a later visit may yet have a host to eject."""
    while batch.visits and not calls.hosts_of(batch, batch.visits[0]):
        _end_visit(run, batch, batch.visits[0])


def _visited(run: Run, batch: Batch, visit: Visit, hosts: list[str], reply: Reply) -> None:
    balancer = batch.balancers[visit.balancer]
    if batch.stage is Stage.STATUS:
        balancer.shown = list(reply.get("servers", ()))
        run.causes += [f"Cannot read {balancer.machine}: {sentence(reply)}"] * bool(reply.get("failed"))
    elif batch.stage is Stage.SURVEY:
        _surveyed(run, balancer, visit, reply)
    elif batch.stage in (Stage.TAKE_OUT, Stage.WITHDRAW):
        _taken_out(run, batch, balancer, hosts, reply)
    elif batch.stage in (Stage.PUT_BACK, Stage.WATCH):
        _put_back(run, batch, visit, hosts, reply)
    else:
        balancer.released.update(hosts if visit.step == "release" and not _is_unanswered(reply) else ())
        if reply.get("failed"):
            doing = "undo the taking out" if visit.step == "undo" else f"take {listing(hosts)} out"
            stop(run, batch, f"Cannot {doing} on {balancer.machine}: {sentence(reply)}", [])


def _is_unanswered(reply: Reply) -> bool:
    return bool(reply.get("failed")) and "recorded" not in reply


def _observe(run: Run, batch: Batch, balancer: Balancer, hosts: list[str], reply: Reply) -> None:
    balancer.called = set()
    acted = bool(reply.get("changed") or reply.get("may_have_started"))
    balancer.touched |= acted
    for name in hosts:
        batch.hosts[name].lost_connections += reply.get("lost_connections", 0)
    if "recorded" in reply:
        balancer.recorded = balancer.recorded.difference(hosts).union(reply["recorded"])
        balancer.serving = balancer.serving.difference(hosts).union(reply["serving"])
        balancer.unknown.difference_update(hosts)
    elif not run.check_mode and (acted or batch.stage not in BEFORE_THE_TASKS):
        # Whatever keeps it from answering, such as a reload, may have put the hosts back.
        balancer.unknown.update(hosts)


def _surveyed(run: Run, balancer: Balancer, visit: Visit, reply: Reply) -> None:
    # The survey for a ramp has only some of the hosts.
    for hold in () if visit.share else ownership.holds(reply, balancer.machine):
        ownership.note(run, hold)
    balancer.unknown.clear()
    if not reply.get("failed"):
        return
    problem = f"Cannot take the hosts out on {balancer.machine}: {sentence(reply)}"
    # An earlier batch may yet start this balancer, or add the server to it.
    if reply.get("cause") in ("unavailable", "not_found"):
        run.warnings.append(f"As things stand, the rollout will stop. {problem}")
    elif problem not in run.causes:
        run.causes.append(problem)


def _taken_out(run: Run, batch: Batch, balancer: Balancer, hosts: list[str], reply: Reply) -> None:
    doubts = " ".join(f"{doubt}." for doubt in reply.get("doubts", ()))
    if reply.get("failed"):
        advice = _floor_advice(run, batch) if reply.get("cause") == "floor" else ""
        problem = f"Cannot take the hosts out on {balancer.machine}: {sentence(reply)}{advice}"
    elif doubts and not run.allow_exposure:
        problem = f"The drain on {balancer.machine} is in doubt: {doubts} {EXPOSURE_ADVICE}"
    else:
        return
    if batch.stage is Stage.WITHDRAW:
        _fail_all(run, batch, hosts, f"{problem[0].lower()}{problem[1:-1]}")
    else:
        stop(run, batch, problem, batch.hosts)
        batch.visits = []


def _watched(run: Run, batch: Batch, visit: Visit, hosts: list[str], reply: Reply) -> None:
    balancer, window = batch.balancers[visit.balancer], watch.window(batch, visit, run.now)
    balancer.lapses = balancer.lapses + 1 if reply.get("failed") else 0
    if balancer.lapses >= MAX_LAPSES:
        if not chores.is_own_fault(balancer, hosts, reply):
            stop(run, batch, f"Cannot watch the hosts on {balancer.machine}: {sentence(reply)}", hosts)
        _fail_all(run, batch, hosts, "it could not be watched")
    if balancer.lapses:
        return
    reloads = window.reloads
    flapped = watch.take_in(window, balancer.machine, reply.get("counts", ()), are_probes=balancer.kind != "haproxy")
    watch.mark(window, run.now)
    if window.reloads > reloads:
        broken = (name for name in balancer.hosts if batch.hosts[name].broken)
        balancer.to_eject.update(set(broken) - balancer.missing)
    for name in hosts:
        if why := flapped.get(name) or watch.failure(batch, window, name, is_final=False):
            fail(run, batch, name, why)
    if not balancer.to_eject and not watch.seconds_left(batch, visit, run.now):
        _end_visit(run, batch, visit)


def _end_visit(run: Run, batch: Batch, visit: Visit) -> None:
    """The last of a window's visits brings its verdict."""
    batch.visits.remove(visit)
    if visit.step != "watch" or any(later.share == visit.share for later in batch.visits):
        return
    window = watch.window(batch, visit, run.now)
    for name in batch.in_phase(Phase.WATCHED):
        if why := watch.failure(batch, window, name, is_final=True):
            fail(run, batch, name, why)
        elif doubt := watch.doubt(batch, window, name):
            run.warnings.append(
                f"{name} had too little traffic to judge: {doubt}. Raise rolling_watch, or set rolling_min_requests"
            )


def _floor_advice(run: Run, batch: Batch) -> str:
    if run.failed:
        return ""
    if others := [name for name in run.holds if name not in run.planned and name not in batch.hosts]:
        return f" First roll the hosts that are out, with --limit {shlex.quote(','.join(others))}."
    return FLOOR_ADVICE


def _put_back(run: Run, batch: Batch, visit: Visit, hosts: list[str], reply: Reply) -> None:
    balancer = batch.balancers[visit.balancer]
    for name, why in reply.get("sick", {}).items():
        fail(run, batch, name, f"it is not healthy on {balancer.machine}: {why}")
    if reply.get("failed") and reply.get("cause") != "not_healthy":
        # After a start, the restore may yet bring them back. The run stops all the same: the start was the one
        # call that could tell of an exposure.
        balancer.failed.update(hosts if visit.step == "restore" else ())
        stop(run, batch, f"Cannot put the hosts back on {balancer.machine}: {sentence(reply)}", hosts)


def _judge_exposure(run: Run, batch: Batch, balancer: Balancer, reply: Reply) -> None:
    """What a balancer shows that the run had not assumed. The batch is finished all the same."""
    exposed = reply.get("exposed", {})
    for name, what in exposed.items():
        news = f"{name} was exposed on {balancer.machine} while it should have been out: {what}."
        if run.allow_exposure:
            run.warnings.append(news)
        else:
            stop(run, batch, f"{news} {EXPOSURE_ADVICE}", [name])
    for name, what in reply.get("vanished", {}).items():
        news = f"{name} no longer serves where it did on {balancer.machine}: {what}."
        # With a new pool in its place, it was renamed.
        if run.allow_exposure and name in exposed:
            run.warnings.append(news)
        else:
            stop(run, batch, news, [name])


def _conclude(run: Run, batch: Batch) -> None:
    """Once a stage has made its last visit, move the hosts on."""
    if batch.visits:
        return
    if batch.stage is Stage.TAKE_OUT and not run.causes:
        if unanswered := _unanswered(batch, batch.hosts):
            stop(run, batch, f"No balancer of {listing(unanswered)} answers.", batch.hosts)
            return
        for host in batch.hosts.values():
            host.enter(Phase.OUT, run.now)
            host.taken_out = not run.check_mode
    elif batch.stage is Stage.WITHDRAW:
        _fail_all(run, batch, _unanswered(batch, batch.in_phase(Phase.WITHDRAWING)), "none of its balancers answers")
        for name in batch.in_phase(Phase.WITHDRAWING):
            batch.hosts[name].enter(Phase.ROLLING_BACK, run.now)
            batch.hosts[name].taken_out = True
            for balancer in batch.balancers:
                balancer.failed.discard(name)
    elif batch.stage in (Stage.PUT_BACK, Stage.WATCH):
        _welcome_back(run, batch)
    elif batch.stage is Stage.SETTLE:
        _move(run, batch, batch.in_phase(Phase.LEAVING), Phase.WAITING)


def _welcome_back(run: Run, batch: Batch) -> None:
    returning = batch.in_phase(Phase.WATCHED if batch.stage is Stage.WATCH else Phase.RETURNING)
    if unanswered := _unanswered(batch, returning):
        stop(run, batch, f"No balancer of {listing(unanswered)} answers.", unanswered)
    failed = set(unanswered).union(*(balancer.failed for balancer in batch.balancers))
    watches = batch.stage is Stage.PUT_BACK and calls.is_to_be_watched(batch) and not run.check_mode
    for name in returning:
        host = batch.hosts[name]
        if name in failed and watches:
            # It has not proved itself, and so must not stay in the balancers that did take it.
            fail(run, batch, name, "it could not be watched")
        elif name in failed:
            host.enter(Phase.FAILED, run.now)
        elif watches and name in batch.watchable:
            host.taken_out = False
            host.enter(Phase.WATCHED, run.now)
        else:
            host.broken = False
            host.enter(Phase.ROLLED_BACK if host.had_rollback else Phase.DONE, run.now)
    _warn_of_idle_hosts(run, batch)


def _unanswered(batch: Batch, names: Collection[str]) -> list[str]:
    answered = {name for balancer in batch.balancers if not balancer.absent for name in balancer.hosts}
    return [name for name in names if name not in answered and batch.balancers_of(name)]


def _warn_of_idle_hosts(run: Run, batch: Batch) -> None:
    balanced = {name for balancer in batch.balancers for name in balancer.hosts}
    serving = {name for balancer in batch.balancers if not balancer.absent for name in balancer.serving}
    idle = [name for name in batch.in_phase(Phase.DONE, Phase.ROLLED_BACK) if name in balanced and name not in serving]
    if idle and not run.check_mode:
        run.warnings.append(
            f"{listing(idle)}: serves nowhere, as before it was taken out, so its health was not waited for"
        )
    for balancer in batch.balancers:
        if balancer.absent and (left := sorted(balancer.recorded)):
            run.warnings.append(
                f"{listing(left)}: stays out of {balancer.machine} until it is rolled or put back again"
            )


def _move(run: Run, batch: Batch, names: Iterable[str], phase: Phase) -> None:
    for name in names:
        batch.hosts[name].enter(phase, run.now)


def _fail_all(run: Run, batch: Batch, names: Iterable[str], why: str) -> None:
    for name in names:
        fail(run, batch, name, why)
