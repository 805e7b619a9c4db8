# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Finds the state that a stage of the playbook or of a role works on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import companions, machine, playbook, roles, status
from .state import Batch, Phase, Run, Stage
from .store import Store


def kind_of(by: str, host: str) -> str | None:
    """Which Store has the host's rollout or role.

    None if a `when` skipped the task that prepares: Ansible makes a task's loop before it looks at that.
    """
    session = Store().session()
    if by == roles.KIND:
        return session.awaiting_verdict.get(host)
    return by if session.rolling or by == status.KIND else None


def rechecks() -> list[Batch]:
    """The batches whose failed hosts have been given up, each as its recheck begins."""
    store = Store()
    run = store.run()
    batches = [store.batch(number) for number in range(1, run.current + 1)] if run.failed else []
    for batch in batches:
        machine.begin(run, batch, Stage.RECHECK)
    return [batch for batch in batches if batch.visits]


def begin(kind: str, stage: Stage, variables: Mapping[str, Any], number: int = 0) -> tuple[Run, Batch] | None:
    """The state once the stage has begun, not yet saved. None if the stage has nothing to do.

    Only a recheck needs the `number` of its batch.
    """
    store = Store(kind)
    run = store.run()
    arrived: list[str] = []
    batch: Batch | None
    if kind.startswith(roles.KIND) or stage in (Stage.STATUS, Stage.SURVEY):
        batch = store.batch(0)
        arrived = list(batch.hosts)
        is_due = stage is not Stage.SETTLE or bool(run.causes)
    elif stage is Stage.RECHECK:
        batch, is_due = store.batch(number), True
    elif stage is Stage.TAKE_OUT:
        batch, is_due = playbook.batch_of(variables["inventory_hostname"]), not playbook.has_stopped()
        if is_due:
            companions.add(run, batch, variables)
    else:
        batch, is_due = store.current(run), stage is not Stage.SETTLE or playbook.has_stopped()
        arrived = variables["ansible_play_batch"]
        if batch and stage is Stage.PUT_BACK:
            arrived = _collect_finished(batch, arrived)
    if batch and stage is Stage.WATCH and not batch.in_phase(Phase.WATCHED):
        return None
    if batch is None or not is_due:
        return None
    machine.begin(run, batch, stage, arrived)
    return run, batch


def _collect_finished(batch: Batch, in_play: list[str]) -> list[str]:
    """A host that no longer meets the import's `when` is still in the play, and has skipped the rest of its tasks."""
    finished = [name for name, host in batch.hosts.items() if host.has_finished and name in in_play]
    for name in set(in_play).intersection(batch.in_phase(Phase.OUT, Phase.ROLLING_BACK)):
        host = batch.hosts[name]
        host.hears, host.has_finished = host.has_finished or host.is_unreachable, False
    return finished
