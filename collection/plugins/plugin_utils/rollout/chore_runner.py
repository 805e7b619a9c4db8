# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The chores as Ansible runs them: which a host has now, and how each has gone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ansible.errors import AnsibleError

from . import chores, machine, stages
from .state import Batch, Phase, Run, Visit
from .store import Store
from .values import plain


class Chores:
    """Those of the host whose variables these are. A chore's `place` is its balancer's, among the host's own."""

    def __init__(self, by: str, variables: Mapping[str, Any]) -> None:
        self._by, self._host, self._variables = by, plain(variables["inventory_hostname"]), variables
        self._kind = stages.kind_of(by, self._host)

    def due(self) -> list[dict[str, Any]]:
        """Ansible runs an include for several hosts at once only if their items are equal."""
        if not (state := self._read()) or not (pending := chores.pending(state[1])):
            return []
        batch, places = state[1], self._places(state[1])
        own = [visit for visit in pending if visit.host == self._host and chores.hosts_of(batch, visit)]
        is_leaving = batch.hosts[self._host].phase is Phase.LEAVING if own else False
        return [
            {
                "step": visit.step,
                "place": places.index(visit.balancer),
                "file": batch.balancers[visit.balancer].options[visit.step],
                # A play may have handlers pending from before take_out, which must not run on a live host.
                "flushes": self._by == "playbook" or not is_leaving or (visit.step == "take_out" and visit == own[-1]),
            }
            for visit in own
        ]

    def entry(self) -> dict[str, Any]:
        """What the user's tasks see as `sluice_entry`."""
        with self._current() as (_run, batch, visit):
            balancer = batch.balancers[visit.balancer]
        server = next(server["server"] for server in balancer.servers if server["host"] == self._host)
        return {
            "step": visit.step,
            "balancer": balancer.machine,
            "server": server,
            "pool": balancer.options.get("pool"),
        }

    def begin(self) -> bool:
        with self._current(saves=True) as (_run, batch, visit):
            return chores.begin(batch, visit)

    def end(self, failure: str | None = None) -> None:
        with self._current(saves=True) as (run, batch, visit):
            machine.end_chores(run, batch, [visit], failure)

    def passes_over_unreachable(self) -> bool:
        """The value of `ignore_unreachable`. Ansible would charge a balancer's silence to the host, and undo nothing.

        Only the playbook has the callback that notes the loss, which then fails the next task before it runs.
        """
        with self._current() as (_run, batch, visit):
            if self._host in batch.balancers[visit.balancer].lost:
                raise AnsibleError(f"a machine has become unreachable, so no more {visit.step} tasks run")
        return self._by == "playbook"

    def close(self) -> None:
        """All hosts have run theirs. What is left is of hosts that Ansible no longer has."""
        with Store().locked():
            if (state := self._read()) and (pending := chores.pending(state[1])):
                machine.end_chores(*state, pending, "Ansible dropped the host; see the error above")
                Store(str(self._kind)).save(*state)

    def have_failed(self) -> bool:
        batch = state[1] if (state := self._read()) else None
        return bool(batch and any(batch.balancers[index].unknown for index in batch.of_kind("tasks")))

    def _places(self, batch: Batch) -> list[int]:
        return [index for index in batch.of_kind("tasks") if self._host in batch.balancers[index].hosts]

    def _read(self) -> tuple[Run, Batch] | None:
        if self._kind is None:
            return None
        store = Store(self._kind)
        run = store.run()
        batch = store.current(run) if self._by == "playbook" else store.batch(0)
        return (run, batch) if batch else None

    @contextmanager
    def _current(self, saves: bool = False) -> Iterator[tuple[Run, Batch, Visit]]:
        with Store().locked():
            if not (state := self._read()):
                raise AnsibleError("no rollout is running tasks for a balancer")
            chore = plain(self._variables["sluice_chore"])
            yield *state, Visit(chore["step"], self._places(state[1])[int(chore["place"])], host=self._host)
            if saves:
                Store(str(self._kind)).save(*state)
