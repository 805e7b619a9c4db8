# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The roles take_out and put_back, each a rollout of one batch that makes one of the stages."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

from ansible import context
from ansible.errors import AnsibleError

from . import balancers, inventory, settings, views
from .playbook import new_run
from .state import Batch, Host, Phase
from .store import Session, Store
from .values import HostVars, Problems, inventory_hosts, listing, plain

KIND = "role"


def prepare(role: str, values: Mapping[str, Any], variables: Mapping[str, Any], hostvars: HostVars) -> list[str]:
    """Check the input, and make the batch. `values` are our own variables, and `variables` all that the task sees."""
    store, problems = Store(KIND), Problems()
    session, first, in_play = store.session(), variables["inventory_hostname"], plain(variables["ansible_play_batch"])
    hosts = inventory_hosts(values.get("hosts"), hostvars)
    if "sluice_balancers" in variables:
        balancers.require_in_inventory(first, hostvars)
    parsed = settings.parse(values, problems)
    warnings = inventory.check_spelling(hosts, hostvars, set(variables).difference(hostvars[first]), problems)
    problems.raise_any()

    run = new_run(KIND, parsed, bool(variables["ansible_check_mode"]))
    if role == "take_out":
        run.parks = set(hosts).isdisjoint(in_play)
        states = {name: Host() for name in hosts}
        session.held_by_roles.update((name, _last_failure(hostvars[name])) for name in hosts if name in in_play)
    else:
        run.adopts = True
        states = _returning(session, hosts, in_play, hostvars)
        if left := [name for name in session.held_by_roles if name not in states]:
            warnings.append(f"Not put back, and so still out: {listing(left)}")
    session.awaiting_verdict = set(in_play)
    store.save(session, run, Batch(uuid.uuid4().hex[:12], states, inventory.balancers_of(list(states), hostvars)))
    return warnings


def _returning(session: Session, hosts: list[str], in_play: list[str], hostvars: HostVars) -> dict[str, Host]:
    held = session.held_by_roles
    if context.CLIARGS.get("start_at_task") and (
        live := [name for name in hosts if name in in_play and name not in held]
    ):
        raise AnsibleError(
            f"--start-at-task skipped sluice.lb.take_out, so the tasks ran on live hosts: {listing(live)}"
        )
    # A host on its way to a `rescue` is still in the batch. It has a new failure, and has not come by the role.
    rescued = {name for name in in_play if name in held and held[name] != _last_failure(hostvars[name])}
    return {name: Host(Phase.OUT, taken_out=held.pop(name, None) is not None) for name in hosts if name not in rescued}


def _last_failure(variables: Mapping[str, Any]) -> str:
    return str(variables["ansible_failed_task"]["uuid"]) if "ansible_failed_task" in variables else ""


def arrive(variables: Mapping[str, Any]) -> None:
    """The host has come to put_back, so it has got past any failure."""
    store, host = Store(KIND), variables["inventory_hostname"]
    with store.locked():
        session = store.session()
        if host in session.held_by_roles:
            session.held_by_roles[host] = _last_failure(variables)
            store.save(session)


def verdict(role: str, host: str) -> None:
    """Fail the host if the role went wrong for it."""
    store = Store(KIND)
    with store.locked():
        session = store.session()
        if host not in session.awaiting_verdict:
            raise AnsibleError(f"sluice.lb.{role} did not run, since a `when` skipped it on the batch's first host")
        run, batch = store.run(), store.batch(0)
        session.awaiting_verdict.remove(host)
        for name in batch.in_phase(Phase.WAITING) or (batch.hosts if run.check_mode else ()):
            session.held_by_roles.pop(name, None)
        store.save(session)
    state = batch.hosts.get(host)
    # An exposure must stop the run, and Ansible goes on unless the whole batch fails.
    stops_all = any(other.blamed and other.phase is Phase.DONE for other in batch.hosts.values())
    if run.causes and (state is None or state.phase is not Phase.DONE or stops_all):
        raise AnsibleError(views.role_failure(run, batch))
