# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which balancers a stage visits, and what it asks of them. Pure."""

from __future__ import annotations

from typing import Any

from . import watch
from .state import Batch, Phase, Run, Settings, Stage, Visit

Call = dict[str, Any]

# A module can outlive its controller. So the call that may cut sessions is a short one of its own, and long enough to
# give sticky clients their last five seconds.
CUTTING_SECONDS = 10


def visits(run: Run, batch: Batch, stage: Stage) -> list[Visit]:
    every = range(len(batch.balancers))
    if stage is Stage.STATUS:
        found = [Visit("status", index) for index in every]
    elif stage is Stage.SURVEY:
        ramps = sorted({host.watch.shares[0] for host in batch.hosts.values()} - {100})
        found = [Visit("survey", index, share) for share in (0, *ramps) for index in every]
    elif stage is Stage.RECHECK:
        found = [Visit("survey", index) for index in every]
    elif stage is Stage.TAKE_OUT and run.causes:
        found = []
    elif stage in (Stage.TAKE_OUT, Stage.WITHDRAW):
        # Traffic stops everywhere before the wait anywhere. A drain includes the stop.
        found = [Visit("stop", index) for index in every[:-1]] + [Visit("drain", index) for index in reversed(every)]
    elif stage is Stage.PUT_BACK:
        # Every HAProxy's checks begin before the wait for any. A restore includes the start.
        checking = [index for index in every[1:] if batch.balancers[index].options["type"] == "haproxy"]
        found = [Visit("start", index) for index in checking] + [Visit("restore", index) for index in every]
    elif stage is Stage.WATCH:
        found = watch.visits(batch) + [Visit("restore", index) for index in every]
    elif run.check_mode:
        found = []
    else:
        found = [Visit("undo" if batch.in_phase(Phase.LEAVING) else "release", index) for index in every]
    return [visit for visit in found if hosts_of(batch, visit)]


def step_of(batch: Batch, visit: Visit) -> str:
    """A host that fails its watch comes out at each balancer's next visit, whatever that was for."""
    ejecting = {Stage.WATCH: "eject", Stage.RECHECK: "release"}
    return ejecting[batch.stage] if batch.stage in ejecting and batch.balancers[visit.balancer].to_eject else visit.step


def hosts_of(batch: Batch, visit: Visit) -> list[str]:
    """Those that a visit acts on."""
    balancer, step = batch.balancers[visit.balancer], step_of(batch, visit)
    if balancer.absent or (step == "undo" and not balancer.touched):
        return []
    hosts = {name: batch.hosts[name] for name in balancer.hosts if name not in balancer.missing}
    if step != visit.step:
        return [name for name in hosts if name in balancer.to_eject]
    if batch.stage is Stage.RECHECK and step == "survey":
        return [name for name in hosts if name in balancer.released and name in balancer.recorded - balancer.serving]
    if step == "release":
        # A balancer's own failure is no reason to take a host out of the others.
        failed = (name for name, host in hosts.items() if host.broken or name in balancer.failed)
        return [name for name in failed if hosts[name].phase is Phase.FAILED and name not in balancer.released]
    if step == "survey" and visit.share:
        return [name for name, host in hosts.items() if host.watch.shares[0] == visit.share]
    phase = {Stage.PUT_BACK: Phase.RETURNING, Stage.WATCH: Phase.WATCHED, Stage.WITHDRAW: Phase.WITHDRAWING}
    return [name for name, host in hosts.items() if batch.stage not in phase or host.phase is phase[batch.stage]]


def next_call(run: Run, batch: Batch, visit: Visit, settings: Settings) -> Call | None:
    """The arguments of rolling_step, or None when the visit is over."""
    if visit not in batch.visits:
        return None
    balancer, step, hosts = batch.balancers[visit.balancer], step_of(batch, visit), set(hosts_of(batch, visit))
    balancer.called = set() if run.check_mode else hosts
    timeout, cuts = settings.put_back_timeout, False
    if step in ("drain", "release"):
        timeout = settings.take_out_timeout
    if step == "drain" and settings.take_out_shutdown_sessions:
        cuts = balancer.cutting or timeout <= CUTTING_SECONDS
        timeout = min(timeout, CUTTING_SECONDS) if cuts else timeout - CUTTING_SECONDS
    call = {
        "step": step,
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
    if step == "watch":
        call["watch_ms"] = round(min(watch.seconds_left(batch, visit, run.now), watch.CALL_SECONDS) * 1000)
        call["tolerated_failures"] = round(batch.watch.max_error_rate * 1000)
    if share := visit.share if step in ("survey", "watch") else _first_share(batch):
        call["share"] = share
    return call


def is_to_be_watched(batch: Batch) -> bool:
    """Those that come back from a rollback are not."""
    return bool(batch.watch.seconds) and not any(host.had_rollback for host in batch.hosts.values())


def _first_share(batch: Batch) -> int:
    return batch.watch.shares[0] if batch.stage in (Stage.TAKE_OUT, Stage.PUT_BACK) and is_to_be_watched(batch) else 0


def _just_restored(batch: Batch, visit: Visit) -> set[str]:
    """Two entries for one HAProxy may overlap. What the first has put back is no exposure, which the start judged."""
    balancer = batch.balancers[visit.balancer]
    if visit.step != "restore" or balancer.options["type"] != "haproxy":
        return set()
    earlier = batch.balancers[: visit.balancer]
    return {name for other in earlier if other.machine == balancer.machine for name in other.hosts}
