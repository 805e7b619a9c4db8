# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A balancer of the type `tasks` in the state machine. Pure.

A *chore* is one run of its `take_out` or `put_back` file for one host. It is a visit that the host makes itself, once
the stage has made all its others. Nothing can be observed of such a balancer, so what its chores did is remembered.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .failures import fail, sentence, stop
from .state import Balancer, Batch, Phase, Run, Stage, Visit

STEPS = ("take_out", "put_back")


def checks(batch: Batch) -> list[Visit]:
    """Before a taking out: a probe that cannot be made must not leave a host out."""
    return [Visit("check", index) for index in batch.of_kind("tasks") if batch.balancers[index].probes]


def leaving(run: Run, batch: Batch) -> list[Visit]:
    return _chores(run, batch, "take_out")


def returning(run: Run, batch: Batch) -> list[Visit]:
    probes = [visit._replace(step="probe") for visit in checks(batch) if not run.check_mode]
    return probes + _chores(run, batch, "put_back")


def _chores(run: Run, batch: Batch, step: str) -> list[Visit]:
    """None in check mode, where the tasks might wait for a change that they have not made."""
    indices = () if run.check_mode else batch.of_kind("tasks")
    return [Visit(step, index, host=name) for index in indices for name in batch.balancers[index].hosts]


def hosts_of(batch: Batch, visit: Visit) -> list[str]:
    balancer = batch.balancers[visit.balancer]
    names = [visit.host] if visit.host else list(dict.fromkeys(server["host"] for server in balancer.probes))
    return [name for name in names if _is_due(batch, balancer, visit.step, name)]


def _is_due(batch: Batch, balancer: Balancer, step: str, name: str) -> bool:
    host = batch.hosts[name]
    if step == "watch":
        return host.phase is Phase.WATCHED
    if step in ("probe", "put_back"):
        is_undone = host.phase is Phase.LEAVING and balancer.keeps_out(name)
        return (host.phase is Phase.RETURNING or is_undone) and name not in balancer.failed
    if host.phase is Phase.LEAVING:
        return True
    may_serve = name in balancer.serving or balancer.is_uncertain(name)
    return may_serve and (host.phase is Phase.WITHDRAWING or (host.phase is Phase.FAILED and host.broken))


def pending(batch: Batch) -> list[Visit]:
    """Empty until the stage has made its other visits."""
    return list(batch.visits) if all(visit.step in STEPS for visit in batch.visits) else []


def assume_out(batch: Batch) -> None:
    """For a putting back whose taking out had a state of its own."""
    for balancer in (batch.balancers[index] for index in batch.of_kind("tasks")):
        balancer.recorded, balancer.serving = set(balancer.hosts), set()


def begin(batch: Batch, visit: Visit) -> bool:
    """Whether it is still to be run."""
    is_due = visit in batch.visits and bool(hosts_of(batch, visit))
    if is_due:
        batch.balancers[visit.balancer].called.add(visit.host)
    return is_due


def absorb(run: Run, batch: Batch, visit: Visit, failure: str | None) -> None:
    """A chore has ended, or will never be run."""
    balancer, name = batch.balancers[visit.balancer], visit.host
    has_begun = name in balancer.called
    if not has_begun and not (failure and hosts_of(batch, visit)):
        return
    if name in balancer.lost:
        failure = "a machine became unreachable"
    balancer.called.discard(name)
    balancer.lost.discard(name)
    if failure is None:
        balancer.unknown.discard(name)
        is_out = visit.step == "take_out"
        (balancer.recorded if is_out else balancer.serving).add(name)
        (balancer.serving if is_out else balancer.recorded).discard(name)
        return
    balancer.unknown.update([name] * has_begun)
    why = f"its {visit.step} tasks for {balancer.name} failed: {failure}"
    # Such tasks often end by waiting for the host's health, so a failure to put it back is its own.
    if batch.hosts[name].phase in (Phase.RETURNING, Phase.WITHDRAWING):
        fail(run, batch, name, why)
    else:
        doing = f"take {name} out" if visit.step == "take_out" else f"undo the taking out of {name}"
        stop(run, batch, f"Cannot {doing}: {why}.", [name])


def is_own_fault(balancer: Balancer, hosts: list[str], reply: Mapping[str, Any]) -> bool:
    """Whether a call has failed because the host, which probes itself, is unreachable."""
    return balancer.kind == "tasks" and hosts == [balancer.machine] and reply.get("cause") == "unavailable"


def absorb_probe(run: Run, batch: Batch, visit: Visit, reply: Mapping[str, Any]) -> None:
    balancer, hosts = batch.balancers[visit.balancer], hosts_of(batch, visit)
    batch.visits.remove(visit)
    if not reply.get("failed"):
        return
    is_lost = is_own_fault(balancer, hosts, reply)
    sick = dict.fromkeys(hosts, "it is unreachable") if is_lost else reply.get("sick", {})
    if visit.step == "check":
        # The user's tasks will find a host that is unreachable, and that is then its own failure.
        if not is_lost:
            stop(run, batch, f"Cannot probe the hosts from {balancer.machine}: {sentence(reply)}", batch.hosts)
            batch.visits = []
        return
    if not sick:
        balancer.failed.update(hosts)
        stop(run, batch, f"Cannot probe the hosts from {balancer.machine}: {sentence(reply)}", hosts)
    for name, why in sick.items():
        if batch.stage is Stage.PUT_BACK:
            fail(run, batch, name, f"it does not pass its probe: {why}")
        else:
            # It may be one that an earlier run left out as broken.
            balancer.failed.add(name)
            stop(run, batch, f"{name} is not put back, since it does not pass its probe: {why}.", [])
