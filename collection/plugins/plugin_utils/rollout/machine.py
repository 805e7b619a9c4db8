# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The rollout's state machine: which call comes next, and what its reply means. Pure.

A stage `begin`s with a list of visits. Each visit makes `next_call` and `absorb`s the reply, until there is no call.
"""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping
from typing import Any

from . import ownership
from .ownership import Liveness
from .state import Balancer, Batch, Phase, Run, Settings, Stage, Visit
from .values import listing

Call = dict[str, Any]
Reply = Mapping[str, Any]

# A module can outlive its controller. So the call that may cut sessions is a short one of its own, and long enough to
# give sticky clients their last five seconds.
CUTTING_SECONDS = 10
FLOOR_ADVICE = " In a rollout, see patching_batch_size and take_out_min_available."
UNFINISHED = "its tasks did not finish: it became unreachable, was ended early, or no longer meets the import's `when`"
CHAIN_ADVICE = "Handlers get four passes: define each below the one that notifies it"
EXPOSURE_ADVICE = "To go on regardless, set rolling_allow_exposure=true."


def has_stopped(run: Run, batch: Batch | None) -> bool:
    """Between batches: whether no other may begin. `batch` is the last that has."""
    return bool(run.causes) or (batch is not None and len(batch.in_phase(Phase.DONE)) < len(batch.hosts))


def begin(run: Run, batch: Batch, stage: Stage, arrived: Collection[str] = ()) -> None:
    """`arrived` are the hosts that have come through their tasks."""
    if stage is Stage.TAKE_OUT:
        run.current = batch.number
        _move(batch, batch.hosts, Phase.LEAVING)
    elif stage in (Stage.PUT_BACK, Stage.SETTLE):
        for name in batch.in_phase(Phase.OUT):
            if name not in arrived and not (batch.hosts[name].is_companion and arrived):
                fail(run, batch, name, UNFINISHED)
            elif pending := batch.hosts[name].pending_handlers:
                fail(
                    run,
                    batch,
                    name,
                    f"these handlers were notified and did not run: {listing(pending)}. {CHAIN_ADVICE}",
                )
            else:
                batch.hosts[name].phase = Phase.RETURNING
    if stage is Stage.SETTLE:
        for name in batch.in_phase(Phase.RETURNING):
            fail(run, batch, name, "putting it back was interrupted")
    for balancer in batch.balancers:
        balancer.absent = False
    batch.stage, batch.visits = stage, _visits(run, batch, stage)
    _conclude(run, batch)


def fail(run: Run, batch: Batch, name: str, why: str) -> None:
    """The host has failed in itself."""
    host = batch.hosts[name]
    host.phase, host.broken = Phase.FAILED, True
    _stop(run, batch, f"{name} failed: {why}.", [name])


def _visits(run: Run, batch: Batch, stage: Stage) -> list[Visit]:
    every = range(len(batch.balancers))
    if stage is Stage.SURVEY:
        visits = [Visit("survey", index) for index in every]
    elif stage is Stage.TAKE_OUT and run.causes:
        visits = []
    elif stage is Stage.TAKE_OUT:
        # Traffic stops everywhere before the wait anywhere. A drain includes the stop.
        visits = [Visit("stop", index) for index in every[:-1]] + [Visit("drain", index) for index in reversed(every)]
    elif stage is Stage.PUT_BACK:
        # Every HAProxy's checks begin before the wait for any. A restore includes the start.
        checking = [index for index in every[1:] if batch.balancers[index].options["type"] == "haproxy"]
        visits = [Visit("start", index) for index in checking] + [Visit("restore", index) for index in every]
    elif run.check_mode:
        visits = []
    else:
        visits = [Visit("undo" if batch.in_phase(Phase.LEAVING) else "release", index) for index in every]
    return [visit for visit in visits if _hosts(batch, visit)]


def _hosts(batch: Batch, visit: Visit) -> list[str]:
    """Those that a visit acts on."""
    balancer = batch.balancers[visit.balancer]
    if balancer.absent or (visit.step == "undo" and not balancer.touched):
        return []
    hosts = [name for name in balancer.hosts if name not in balancer.missing]
    if visit.step in ("start", "restore"):
        return [name for name in hosts if batch.hosts[name].phase is Phase.RETURNING]
    if visit.step == "release":
        # A balancer's own failure is no reason to take a host out of the others.
        return [name for name in hosts if batch.hosts[name].broken or name in balancer.failed]
    return hosts


def next_call(run: Run, batch: Batch, visit: Visit, settings: Settings) -> Call | None:
    """The arguments of rolling_step, or None when the visit is over."""
    if visit not in batch.visits:
        return None
    balancer, hosts = batch.balancers[visit.balancer], set(_hosts(batch, visit))
    balancer.called = set() if run.check_mode else hosts
    timeout, cuts = settings.put_back_timeout, False
    if visit.step in ("drain", "release"):
        timeout = settings.take_out_timeout
    if visit.step == "drain" and settings.take_out_shutdown_sessions:
        cuts = balancer.cutting or timeout <= CUTTING_SECONDS
        timeout = min(timeout, CUTTING_SECONDS) if cuts else timeout - CUTTING_SECONDS
    return {
        "step": visit.step,
        "balancer": balancer.options,
        "servers": [server for server in balancer.servers if server["host"] in hosts],
        "run": batch.id,
        "timeout": timeout,
        "shutdown_sessions": cuts,
        "min_available": settings.take_out_min_available,
        "owner": run.owner,
        "take_over": sorted(run.succeeds),
        "taken_out": sorted(name for name in hosts - _just_restored(batch, visit) if batch.hosts[name].taken_out),
        "served": sorted(hosts & balancer.served),
        "park": run.parks,
        "await_certainty": not run.allow_exposure,
    }


def _just_restored(batch: Batch, visit: Visit) -> set[str]:
    """Two entries for one HAProxy may overlap. What the first has put back is no exposure, which the start judged."""
    balancer = batch.balancers[visit.balancer]
    if visit.step != "restore" or balancer.options["type"] != "haproxy":
        return set()
    earlier = batch.balancers[: visit.balancer]
    return {name for other in earlier if other.machine == balancer.machine for name in other.hosts}


def absorb(run: Run, batch: Batch, visit: Visit, settings: Settings, reply: Reply, is_alive: Liveness) -> None:
    """Take in the reply to `next_call`. The visit stays on the list if it needs another."""
    balancer, hosts = batch.balancers[visit.balancer], _hosts(batch, visit)
    _observe(run, batch, balancer, hosts, reply)
    cause = reply.get("cause") if reply.get("failed") else None
    if cause == "not_found" and batch.stage in (Stage.PUT_BACK, Stage.SETTLE) and reply.get("missing") in hosts:
        # The call is made again for the others.
        balancer.missing.add(reply["missing"])
        fail(run, batch, reply["missing"], f"it is not found on {balancer.machine}: {_sentence(reply)[:-1]}")
        batch.visits = [later for later in batch.visits if _hosts(batch, later)]
        _conclude(run, batch)
        return
    if cause == "held":
        known = len(run.succeeds)
        refusal = ownership.contest(run, ownership.holds(reply, balancer.machine), is_alive)
        if refusal is None and len(run.succeeds) > known:
            return
        reply = {**reply, "msg": refusal or reply["msg"]}
    if (
        cause == "not_drained"
        and visit.step == "drain"
        and settings.take_out_shutdown_sessions
        and not balancer.cutting
    ):
        balancer.cutting = True
        return
    batch.visits.remove(visit)
    _judge_exposure(run, batch, balancer, reply)
    if cause == "unavailable" and balancer.optional:
        balancer.absent = True
        run.warnings.append(f"Skipping the optional balancer {balancer.machine}: {reply['msg']}")
    elif batch.stage is Stage.SURVEY:
        _surveyed(run, balancer, reply)
    elif batch.stage is Stage.TAKE_OUT:
        _taken_out(run, batch, balancer, reply)
    elif batch.stage is Stage.PUT_BACK:
        _put_back(run, batch, visit, hosts, reply)
    elif reply.get("failed"):
        doing = "undo the taking out" if visit.step == "undo" else f"take {listing(hosts)} out"
        _stop(run, batch, f"Cannot {doing} on {balancer.machine}: {_sentence(reply)}", [])
    batch.visits = [later for later in batch.visits if _hosts(batch, later)]
    _conclude(run, batch)


def _observe(run: Run, batch: Batch, balancer: Balancer, hosts: list[str], reply: Reply) -> None:
    balancer.called = set()
    acted = bool(reply.get("changed") or reply.get("may_have_started"))
    balancer.touched |= acted
    if "recorded" in reply:
        balancer.recorded = balancer.recorded.difference(hosts).union(reply["recorded"])
        balancer.serving = balancer.serving.difference(hosts).union(reply["serving"])
        balancer.unknown.difference_update(hosts)
    elif not run.check_mode and (acted or batch.stage in (Stage.PUT_BACK, Stage.SETTLE)):
        # Whatever keeps it from answering, such as a reload, may have put the hosts back.
        balancer.unknown.update(hosts)


def _surveyed(run: Run, balancer: Balancer, reply: Reply) -> None:
    for hold in ownership.holds(reply, balancer.machine):
        ownership.note(run, hold)
    balancer.unknown.clear()
    if not reply.get("failed"):
        return
    problem = f"Cannot take the hosts out on {balancer.machine}: {_sentence(reply)}"
    # An earlier batch may yet start this balancer, or add the server to it.
    if reply.get("cause") in ("unavailable", "not_found"):
        run.warnings.append(f"As things stand, the rollout will stop. {problem}")
    else:
        run.causes.append(problem)


def _taken_out(run: Run, batch: Batch, balancer: Balancer, reply: Reply) -> None:
    doubts = " ".join(f"{doubt}." for doubt in reply.get("doubts", ()))
    if reply.get("failed"):
        advice = _floor_advice(run, batch) if reply.get("cause") == "floor" else ""
        problem = f"Cannot take the hosts out on {balancer.machine}: {_sentence(reply)}{advice}"
    elif doubts and not run.allow_exposure:
        problem = f"The drain on {balancer.machine} is in doubt: {doubts} {EXPOSURE_ADVICE}"
    else:
        return
    _stop(run, batch, problem, batch.hosts)
    batch.visits = []


def _floor_advice(run: Run, batch: Batch) -> str:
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
        _stop(run, batch, f"Cannot put the hosts back on {balancer.machine}: {_sentence(reply)}", hosts)


def _judge_exposure(run: Run, batch: Batch, balancer: Balancer, reply: Reply) -> None:
    """What a balancer shows that the run had not assumed. The batch is finished all the same."""
    exposed = reply.get("exposed", {})
    for name, what in exposed.items():
        news = f"{name} was exposed on {balancer.machine} while it should have been out: {what}."
        if run.allow_exposure:
            run.warnings.append(news)
        else:
            _stop(run, batch, f"{news} {EXPOSURE_ADVICE}", [name])
    for name, what in reply.get("vanished", {}).items():
        news = f"{name} no longer serves where it did on {balancer.machine}: {what}."
        # With a new pool in its place, it was renamed.
        if run.allow_exposure and name in exposed:
            run.warnings.append(news)
        else:
            _stop(run, batch, news, [name])


def _conclude(run: Run, batch: Batch) -> None:
    """Once a stage has made its last visit, move the hosts on."""
    if batch.visits:
        return
    if batch.stage is Stage.TAKE_OUT and not run.causes:
        if unanswered := _unanswered(batch, batch.hosts):
            _stop(run, batch, f"No balancer of {listing(unanswered)} answers.", batch.hosts)
            return
        for host in batch.hosts.values():
            host.phase, host.taken_out = Phase.OUT, not run.check_mode
    elif batch.stage is Stage.PUT_BACK:
        returning = batch.in_phase(Phase.RETURNING)
        if unanswered := _unanswered(batch, returning):
            _stop(run, batch, f"No balancer of {listing(unanswered)} answers.", unanswered)
        failed = set(unanswered).union(*(balancer.failed for balancer in batch.balancers))
        for name in returning:
            batch.hosts[name].phase = Phase.FAILED if name in failed else Phase.DONE
        _warn_of_idle_hosts(run, batch)
    elif batch.stage is Stage.SETTLE:
        _move(batch, batch.in_phase(Phase.LEAVING), Phase.WAITING)


def _unanswered(batch: Batch, names: Collection[str]) -> list[str]:
    answered = {name for balancer in batch.balancers if not balancer.absent for name in balancer.hosts}
    return [name for name in names if name not in answered and batch.balancers_of(name)]


def _warn_of_idle_hosts(run: Run, batch: Batch) -> None:
    balanced = {name for balancer in batch.balancers for name in balancer.hosts}
    serving = {name for balancer in batch.balancers if not balancer.absent for name in balancer.serving}
    idle = [name for name in batch.in_phase(Phase.DONE) if name in balanced and name not in serving]
    if idle and not run.check_mode:
        run.warnings.append(
            f"{listing(idle)}: serves nowhere, as before it was taken out, so its health was not waited for"
        )
    for balancer in batch.balancers:
        if balancer.absent and (left := sorted(balancer.recorded)):
            run.warnings.append(
                f"{listing(left)}: stays out of {balancer.machine} until it is rolled or put back again"
            )


def _move(batch: Batch, names: Collection[str], phase: Phase) -> None:
    for name in names:
        batch.hosts[name].phase = phase


def _stop(run: Run, batch: Batch, cause: str, blamed: Collection[str]) -> None:
    if cause not in run.causes:
        run.causes.append(cause)
    for name in blamed:
        batch.hosts[name].blamed = True


def _sentence(reply: Reply) -> str:
    return f"{str(reply.get('msg', 'it gave no reason')).rstrip('.')}."
