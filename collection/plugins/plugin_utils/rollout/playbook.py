# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The playbook sluice.lb.rolling between its visits to balancers: planning, and ending."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

from ansible import context
from ansible.errors import AnsibleError

from . import balancers, controller, files, inventory, machine, settings, views
from .plan import plan
from .schedule import schedule
from .state import Batch, Host, Phase, Run
from .store import Session, Store
from .values import HostVars, Problems, inventory_hosts, listing, plain


def enrol(variables: Mapping[str, Any]) -> None:
    """Only a task on each host can tell which of them a `when` on the import lets through."""
    host, problems = plain(variables["inventory_hostname"]), Problems()
    settings.parse(variables, problems)
    files.check_loaded(variables, Store().session().loaded, problems)
    Store().enrol(variables["ansible_play_hosts_all"].index(host), host, problems)


def load(name: str, variables: Mapping[str, Any]) -> str:
    """The file of tasks that this variable names, as Ansible parses the playbook."""
    if (value := files.named(name, variables)) is None:
        return "tasks/nothing.yml"
    store, path = Store(), files.find_tasks(name, value)
    session = store.session()
    session.loaded.add((name, value))
    store.save(session)
    return path


def note_start() -> None:
    """`--start-at-task` has found its task before a rollout begins."""
    store = Store()
    session = store.session()
    session.has_planned = True
    store.save(session)


def prepare(
    values: Mapping[str, Any], variables: Mapping[str, Any], hostvars: HostVars, loader: Any, check_mode: bool
) -> list[str]:
    """Check all the input, and plan. `values` are the task's arguments, and `variables` all that it sees."""
    store, problems = Store(), Problems()
    session, checked = store.session(), store.enrolled(forget=True)
    if session.rolling:
        raise AnsibleError(f"An earlier rollout of this run did not reach its end. {last_message()}")
    if not values.get("rolling_tasks"):
        raise AnsibleError("name the tasks to run with -e rolling_tasks=FILE")
    first, hosts = variables["inventory_hostname"], list(checked)
    balancers.require_unshadowed(first, variables, hostvars)
    for name in files.STATIC:
        # The first host's value may be an inventory's, and equal to that of another import.
        if files.named(name, variables) is not None and name not in session.seen_by_play:
            problems.add(files.too_late(name))

    for host, found in checked.items():
        problems.include(found, host)
    warnings = inventory.check_spelling(hosts, hostvars, set(variables).difference(hostvars[first]), problems)
    for folder in files.unloaded_folders(files.find(values["rolling_tasks"])):
        warnings += inventory.check_unloaded(folder, hosts, hostvars, loader, problems)
    problems.raise_any()

    parsed = settings.parse(variables, problems)
    start = _resume_point(session, inventory_hosts(values.get("rolling_from"), hostvars), hosts)
    if start is None:
        warnings.append(f"Skipping this rollout: it comes before {listing(session.resume_awaited)}, in rolling_from")
        hosts = []
    planned = plan(hosts, hostvars, start or [])
    survey = new_batch({name: Host() for name in hosts}, hostvars)
    session.rolling = session.has_planned = True
    store.save_plan(planned)
    store.save(session, new_run("playbook", parsed, check_mode), survey)
    return warnings


def new_run(by: str, parsed: Mapping[str, Any], check_mode: bool) -> Run:
    return Run(
        controller.owner(by, parsed.get("rolling_reason", "")),
        check_mode=check_mode,
        allow_exposure=parsed.get("rolling_allow_exposure", False),
        take_over=parsed.get("rolling_take_over", False),
    )


def new_batch(hosts: dict[str, Host], hostvars: HostVars) -> Batch:
    return Batch(uuid.uuid4().hex[:12], hosts, inventory.balancers_of(list(hosts), hostvars))


def _resume_point(session: Session, start: list[str], hosts: list[str]) -> list[str] | None:
    """`rolling_from` is a place in all that a site's playbook rolls. None for a rollout that comes before it."""
    if not start or start == session.resumed:
        return []
    if not set(start).issubset(hosts) and files.playbook_folders():
        session.resume_awaited = start
        return None
    session.resume_awaited, session.resumed = [], start
    return start


def order() -> tuple[list[str], list[str]]:
    """After the survey: the plan's lines, and warnings."""
    store = Store()
    run, session = store.run(), store.session()
    batches = schedule(run, store.batch(0), store.plan(), controller.is_alive)
    warnings, run.warnings = run.warnings, []
    session.rolling = bool(batches) and not run.causes
    store.save(session, run, *batches)
    if run.causes:
        raise AnsibleError(f"Nothing was changed. {' '.join(run.causes)}")
    return views.plan(run, batches), warnings


def planned_batches() -> list[Batch]:
    store = Store()
    return store.batches(store.run()) if store.session().rolling else []


def enrolled(play_variables: Mapping[str, Any]) -> list[str]:
    """`play_variables` are those that a play has without a host."""
    store = Store()
    session = store.session()
    session.seen_by_play = {name for name in files.STATIC if name in play_variables}
    store.save(session)
    return list(store.enrolled())


def require_plan() -> None:
    """These options skip our tasks, and Ansible would then roll nothing and exit with 0."""
    options = context.CLIARGS
    if any(options.get(name) for name in ("syntax", "listhosts", "listtasks", "listtags")):
        return
    if skipped := {"always", "tagged"}.intersection(options.get("skip_tags") or ()):
        raise AnsibleError(f"sluice.lb.rolling cannot run with --skip-tags {min(skipped)}, which skips the drain")
    if options.get("start_at_task") and not Store().session().has_planned:
        raise AnsibleError(
            "--start-at-task has skipped the plan of sluice.lb.rolling. To resume, use -e rolling_from=HOST"
        )


def batch_of(host: str) -> Batch:
    """Ansible plays the batches in order, and a `when` on the import may skip some."""
    store = Store()
    run = store.run()
    batches = (store.batch(number) for number in range(max(run.current, 1), run.batches + 1))
    return next(batch for batch in batches if host in batch.rolled)


def has_stopped() -> bool:
    store = Store()
    run = store.run()
    return machine.has_stopped(run, store.current(run))


def last_batch() -> Batch | None:
    """Whose hosts run the closing plays."""
    store = Store()
    return store.batch(max(store.run().current, 1)) if store.session().rolling else None


def note_failure(host: str, why: str) -> None:
    store = Store()
    with store.locked():
        run, batch = store.run(), batch_of(host)
        machine.fail(run, batch, host, why)
        store.save(run, batch)


def note_pending_handlers(pending: Mapping[str, list[str]]) -> None:
    """By host, the names of its handlers that are still notified."""
    store = Store()
    if batch := store.current(store.run()):
        for name, host in batch.hosts.items():
            host.pending_handlers = pending.get(name, [])
        store.save(batch)


def end(host: str) -> list[str]:
    """Fail a host that the rollout stopped for. After a good one, give the warnings, once."""
    store = Store()
    with store.locked():
        run, session = store.run(), store.session()
        batch, was_rolling = store.current(run), session.rolling
        stopped = machine.has_stopped(run, batch)
        blamed = [name for name, state in batch.rolled.items() if state.blamed] if batch else []
        if stopped and blamed and host not in blamed:
            return []
        session.rolling = False
        store.save(session)
    if stopped:
        raise AnsibleError(last_message())
    if not was_rolling:
        return []
    batches = store.batches(run)
    warnings = views.left_alone(run)
    if skipped := [name for batch in batches for name in batch.in_phase(Phase.WAITING)]:
        warnings.append(f"Not rolled, as a condition skipped them: {listing(skipped)}")
    return warnings


def last_message() -> str:
    store = Store()
    run = store.run()
    return views.stopped(run, store.batches(run))


def unfinished_business() -> str | None:
    """At Ansible's exit: what it must not pass over in silence."""
    store = Store()
    session = store.session()
    if session.resume_awaited:
        return f"{listing(session.resume_awaited)}: cannot resume from a host that is not in the plan of any rollout"
    if not session.rolling or not (run := store.run()).batches:
        return None
    batch = store.current(run)
    if batch and machine.has_stopped(run, batch):
        return f"Ansible ended before the rollout could give up its hosts. {last_message()}"
    return None
