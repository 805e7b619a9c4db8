# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which balancers a stage visits, and what it asks of them. Pure."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from . import chores, handover, watch
from .state import Batch, Phase, Run, Settings, Stage, Visit

Call = dict[str, Any]

# A module can outlive its controller. So the call that may cut sessions is a short one of its own, and long enough to
# give sticky clients their last five seconds.
CUTTING_SECONDS = 10


def visits(run: Run, batch: Batch, stage: Stage) -> list[Visit]:
    pools, recording = batch.of_kind("haproxy", "ipvs"), batch.of_kind("haproxy", "ipvs", "vrrp")
    if stage is Stage.STATUS:
        found = _each("status", recording)
    elif stage is Stage.SURVEY:
        ramps = sorted({host.watch.shares[0] for host in batch.hosts.values()} - {100})
        found = _each("survey", recording) + [Visit("survey", index, share) for share in ramps for index in pools]
        found += handover.inspections(batch, with_peers=False)
    elif stage is Stage.RECHECK:
        found = _each("survey", pools)
    elif stage is Stage.TAKE_OUT and run.causes:
        found = []
    elif stage in (Stage.TAKE_OUT, Stage.WITHDRAW):
        found = handover.inspections(batch) + chores.checks(batch) * (stage is Stage.TAKE_OUT)
        # Traffic stops everywhere before the wait anywhere. A drain includes the stop.
        found += _each("stop", recording[:-1]) + _each("drain", reversed(recording)) + chores.leaving(run, batch)
    elif stage is Stage.PUT_BACK:
        # Every HAProxy's checks begin before the wait for any. A restore includes the start.
        found = _each("start", batch.of_kind("haproxy")[1:]) + _each("restore", pools)
        found += handover.returning(run, batch) + chores.returning(run, batch)
    elif stage is Stage.WATCH:
        found = watch.visits(batch) + _each("restore", pools)
    elif run.check_mode:
        found = []
    elif batch.in_phase(Phase.LEAVING):
        found = _each("undo", recording) + chores.returning(run, batch)
    else:
        found = [visit for visit in _each("release", recording) + chores.leaving(run, batch) if hosts_of(batch, visit)]
        found = handover.inspections(batch) * any(visit.balancer in batch.of_kind("vrrp") for visit in found) + found
    return [visit for visit in found if hosts_of(batch, visit)]


def _each(step: str, balancers: Iterable[int]) -> list[Visit]:
    return [Visit(step, index) for index in balancers]


def step_of(batch: Batch, visit: Visit) -> str:
    """A host that fails its watch comes out at each balancer's next visit, whatever that was for."""
    ejecting = {Stage.WATCH: "eject", Stage.RECHECK: "release"}
    return ejecting[batch.stage] if batch.stage in ejecting and batch.balancers[visit.balancer].to_eject else visit.step


def hosts_of(batch: Batch, visit: Visit) -> list[str]:
    """Those that a visit acts on."""
    balancer, step = batch.balancers[visit.balancer], step_of(batch, visit)
    if balancer.absent or (step == "undo" and not balancer.touched):
        return []
    if balancer.kind == "tasks":
        return chores.hosts_of(batch, visit)
    if balancer.peer_of:
        # A fence is lifted whatever has become of the host.
        is_fenced = step == "resume" and balancer.touched
        return [balancer.peer_of] if is_fenced else hosts_of(batch, Visit("inspect", batch.of_kind("vrrp")[0]))
    if step == "inspect" and batch.stage in (Stage.GIVE_UP, Stage.SETTLE):
        return hosts_of(batch, visit._replace(step="release"))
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
    """The arguments of internal_rolling_step, or None when the visit is over."""
    if visit not in batch.visits:
        return None
    balancer, step, hosts = batch.balancers[visit.balancer], step_of(batch, visit), set(hosts_of(batch, visit))
    changes_nothing = run.check_mode or balancer.kind == "tasks" or step in handover.STEPS
    if not changes_nothing:
        balancer.called = hosts
    timeout, cuts = settings.put_back_timeout, False
    if step in ("drain", "release"):
        timeout = settings.take_out_timeout
    if step == "drain" and settings.take_out_shutdown_sessions and balancer.kind != "vrrp":
        cuts = balancer.cutting or timeout <= CUTTING_SECONDS
        timeout = min(timeout, CUTTING_SECONDS) if cuts else timeout - CUTTING_SECONDS
    servers = balancer.probes if balancer.kind == "tasks" else balancer.servers
    call = {
        "step": step,
        "balancer": {"type": "tasks"} if balancer.kind == "tasks" else balancer.options,
        "servers": [server for server in servers if server["host"] in hosts or balancer.peer_of],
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
    if balancer.options["type"] == "vrrp":
        call |= handover.arguments(batch, visit, settings)
    elif step == "probe":
        # An undoing has restarted nothing to wait for.
        call |= {"step": "restore", "timeout": timeout if batch.stage is Stage.PUT_BACK else 0}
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
