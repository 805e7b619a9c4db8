# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The roles take_out and put_back, each a rollout of one batch that makes one of the stages."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

from ansible import context
from ansible.errors import AnsibleError

from . import balancers, chores, inventory, settings, views
from .playbook import new_batch, new_run
from .state import Host, Phase, Watch
from .store import Session, Store
from .values import HostVars, Problems, inventory_hosts, listing, names, plain

KIND = "role"
# Under these, each host runs a role by itself. Other collections' variants end in the same words.
UNORDERED_STRATEGIES = ("free", "host_pinned")


def arrive(hosts: Any, variables: Mapping[str, Any]) -> None:
    """The host runs the role, and names these hosts."""
    store, host = Store(), variables["inventory_hostname"]
    with store.locked():
        session = store.session()
        session.in_role[plain(host)] = names(plain(hosts))
        store.save(session)


def note_flush(variables: Mapping[str, Any]) -> None:
    """The host has come to put_back, past any failure. Unlike a task, a flush is each host's even under `run_once`."""
    store, host = Store(), plain(variables["inventory_hostname"])
    with store.locked():
        session = store.session()
        session.flushed.add(host)
        if host in session.held_by_roles:
            session.held_by_roles[host] = _last_failure(variables)
        store.save(session)


def prepare(
    role: str, variables: Mapping[str, Any], hostvars: HostVars, *, check_mode: bool, strategy: str, has_serial: bool
) -> list[str]:
    """Check the input, and make the batch. `variables` are all that the task sees."""
    first, in_play = plain(variables["inventory_hostname"]), plain(variables["ansible_play_batch"])
    is_alone, problems = strategy.endswith(UNORDERED_STRATEGIES), Problems()
    kind = f"{KIND}-{uuid.uuid4().hex}"
    store = Store(kind)
    with store.locked():
        session = store.session()
        # A host that has failed is not in the batch, and yet runs an `always`.
        arrived = [first] if is_alone else [*in_play, *session.in_role]
        running = {name: session.in_role.pop(name) for name in dict.fromkeys(arrived) if name in session.in_role}
        store.save(session)
        hosts = inventory_hosts([name for named in running.values() for name in named], hostvars)
        if is_alone and set(hosts).intersection(in_play) - {first}:
            problems.add(f"sluice.lb.{role} needs the linear strategy, unless {role}_hosts is each host alone")
        balancers.require_unshadowed(first, variables, hostvars)
        parsed = settings.parse(variables, problems)
        warnings = inventory.check_spelling(hosts, hostvars, set(variables).difference(hostvars[first]), problems)
        problems.raise_any()

        run = new_run(KIND, parsed, check_mode)
        if role == "take_out":
            run.parks = set(hosts).isdisjoint(in_play)
            states = {name: Host() for name in hosts}
            session.tried.update(hosts)
            session.held_by_roles.update((name, _last_failure(hostvars[name])) for name in hosts if name in in_play)
        else:
            # A run that was refused a host must not get it by asking for it back.
            run.adopts = session.tried.isdisjoint(hosts)
            states = _returning(session, hosts, in_play, hostvars)
            if unflushed := [name for name in states if name in in_play and name not in session.flushed]:
                warnings.append(
                    f"{listing(unflushed)}: did not run put_back, so any pending handlers will run after it is back. "
                    "Use import_role, and no `when` that picks one host"
                )
            session.flushed.difference_update(states)
            if not is_alone and (left := [name for name in session.held_by_roles if name not in states]):
                warnings.append(f"Not put back, and so still out: {listing(left)}")
        session.awaiting_verdict.update(dict.fromkeys(running, kind))
        for name, state in states.items():
            state.hears = name in running
        batch = new_batch(states, hostvars)
        # Hosts that are parked may be put back by anything, which would not know of a ramp.
        batch.watch = Watch() if run.parks else settings.watch(parsed)
        warnings += inventory.check_kinds(batch, problems)
        # Hosts that each run the role by themselves still go out together.
        is_crowded = is_alone and batch.of_kind("tasks", "vrrp")
        together = new_batch({name: Host() for name in in_play}, hostvars) if is_crowded else batch
        inventory.require_one_router(together, problems)
        if role == "take_out" and not has_serial:
            inventory.require_a_size(together, [together.hosts], "serial", problems)
        problems.raise_any()
        if role == "put_back":
            chores.assume_out(batch)
        store.save(session, run, batch)
    return warnings


def _returning(session: Session, hosts: list[str], in_play: list[str], hostvars: HostVars) -> dict[str, Host]:
    held = session.held_by_roles
    # A host on its way to a `rescue` is still in the batch. It has a new failure, and has not come by the role.
    rescued = {name for name in in_play if name in held and held[name] != _last_failure(hostvars[name])}
    # If that option skipped take_out, the tasks ran on live hosts, unless an earlier run left them out.
    assumed_out = session.taken_out.union(in_play if context.CLIARGS.get("start_at_task") else ())
    states = {name: Host(Phase.OUT, taken_out=name in assumed_out) for name in hosts if name not in rescued}
    session.taken_out.difference_update(states)
    for name in states:
        held.pop(name, None)
    return states


def _last_failure(variables: Mapping[str, Any]) -> str:
    return str(variables["ansible_failed_task"]["uuid"]) if "ansible_failed_task" in variables else ""


def verdict(role: str, host: str) -> None:
    """Fail the host if the role went wrong for it."""
    store = Store()
    with store.locked():
        session = store.session()
        session.in_role.pop(host, None)
        kind = session.awaiting_verdict.pop(host, None)
        if kind is None:
            store.save(session)
            raise AnsibleError(f"sluice.lb.{role} did not run, since a `when` skipped it on the batch's first host")
        run, batch = Store(kind).run(), Store(kind).batch(0)
        for name in batch.in_phase(Phase.WAITING) or (batch.hosts if run.check_mode else ()):
            session.held_by_roles.pop(name, None)
        if role == "take_out":
            session.taken_out.update(name for name, state in batch.hosts.items() if state.taken_out)
        store.save(session)
    state = batch.hosts.get(host)
    # Ansible goes on unless the whole batch fails. So all fail for an exposure, and for a host that cannot itself.
    stops_all = any(other.blamed and (other.phase is Phase.DONE or not other.hears) for other in batch.hosts.values())
    if run.causes and (state is None or state.phase is not Phase.DONE or stops_all):
        raise AnsibleError(views.role_failure(run, batch))
