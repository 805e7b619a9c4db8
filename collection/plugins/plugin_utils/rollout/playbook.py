# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The playbook sluice.lb.rolling between its visits to balancers: the plan, and what Ansible does to its hosts."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

from ansible import context
from ansible.errors import AnsibleError

from . import balancers, controller, ending, failures, files, inventory, machine, settings, views
from .plan import plan
from .schedule import schedule
from .state import Batch, Host, Run
from .store import Enrolment, Session, Store
from .values import HostVars, Problems, Templated, given, inventory_hosts, listing, read

UNPREPARED = "in rolling_prepare, it became unreachable, was ended early, or no longer meets the import's `when`"


def note_start() -> None:
    """`--start-at-task` has found its task before a rollout begins."""
    store = Store()
    session = store.session()
    session.has_planned = True
    store.save(session)


def prepare(
    values: Mapping[str, Any], variables: Templated, hostvars: HostVars, loader: Any, check_mode: bool
) -> list[str]:
    """Check all the input, and plan. `values` are the task's arguments, and `variables` all that it sees."""
    store, problems = Store(), Problems()
    session, enrolled = store.session(), store.enrolled(forget=True)
    if session.rolling:
        raise AnsibleError(f"An earlier rollout of this run did not reach its end. {ending.last_message()}")
    agreed = settings.of_run({name: each.settings for name, each in enrolled.items()}, problems)
    ending.await_report(session, list(enrolled), agreed.get("rolling_report"), problems)
    static = {name for name in files.STATIC if files.named(name, variables) is not None}
    if not values.get("rolling_tasks") and "rolling_roles" not in static:
        raise AnsibleError("name the tasks to run with -e rolling_tasks=FILE, or roles with rolling_roles")
    # The first host's value may be an inventory's, and equal to that of another import.
    for name in sorted(static - session.seen_by_play):
        problems.add(files.too_late(name))
    warnings = _check_hosts(enrolled, values.get("rolling_tasks"), variables, hostvars, loader, problems)
    problems.raise_any()

    hosts = list(enrolled)
    start = _resume_point(session, inventory_hosts(values.get("rolling_from"), hostvars), hosts)
    if start is None:
        warnings.append(f"Skipping this rollout: it comes before {listing(session.resume_awaited)}, in rolling_from")
        hosts = []
    loaded = [name for name in hosts if not enrolled[name].failure]
    survey = new_batch({name: Host(watch=settings.watch(enrolled[name].settings)) for name in loaded}, hostvars)
    survey.dropped = {name: Host(causes=[why]) for name in hosts if (why := enrolled[name].failure)}
    planned = plan(hosts, hostvars, start or [], inventory.clusters(survey))
    warnings += inventory.check_kinds(survey, problems)
    unsized = (each["hosts"] for each in planned["batches"] if not _has_batch_size(each["hosts"][0], hostvars))
    inventory.require_a_size(survey, unsized, "patching_batch_size", problems)
    problems.raise_any()

    run = new_run("playbook", settings.parse(variables, problems), check_mode)
    run.max_failures = settings.allowed_failures(agreed, len(planned["hosts"]))
    run.prepares = "rolling_prepare" in static
    run.verifies, run.rolls_back = (
        name in static and not check_mode for name in ("rolling_verify", "rolling_rollback")
    )
    if session.paused_before or "rolling_stop_after" in agreed:
        run.allowance = 0 if session.paused_before else max(agreed["rolling_stop_after"] - session.batches_rolled, 0)
    session.rolling = session.has_planned = True
    store.save_plan(planned)
    store.save(session, run, survey)
    return warnings


def _has_batch_size(host: str, hostvars: HostVars) -> bool:
    return given(read(hostvars[host], "patching_batch_size")) is not None


def _check_hosts(
    enrolled: Mapping[str, Enrolment],
    tasks: str | None,
    variables: Templated,
    hostvars: HostVars,
    loader: Any,
    problems: Problems,
) -> list[str]:
    first, hosts = variables["inventory_hostname"], [name for name, each in enrolled.items() if not each.failure]
    balancers.require_unshadowed(first, variables, hostvars)
    for host in hosts:
        problems.include(enrolled[host].problems, host)
    warnings = inventory.check_spelling(hosts, hostvars, set(variables).difference(hostvars[first]), problems)
    for folder in files.unloaded_folders(files.find(tasks) if tasks else None):
        warnings += inventory.check_unloaded(folder, hosts, hostvars, loader, problems)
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
    session.rolling, session.report_is_due, session.unplanned = bool(batches) and not run.causes, bool(batches), []
    run.unprepared = [name for batch in batches for name in batch.hosts if run.prepares and run.allowance != 0]
    store.save(session, run, *batches)
    if run.causes:
        raise AnsibleError(f"Nothing was changed. {' '.join([*run.tolerated, *run.causes])}")
    return views.plan(run, batches), warnings


def note_prepared(host: str) -> None:
    store = Store()
    with store.locked():
        run = store.run()
        run.unprepared.remove(host)
        store.save(run)


def batches_to_play() -> list[Batch]:
    store = Store()
    if not store.session().rolling:
        return []
    run = store.run()
    batches = store.batches(run)
    # The play that prepares is over, and Ansible tells nobody of the hosts that it lost.
    if unprepared := set(run.unprepared):
        for batch in batches:
            for name in [name for name in batch.hosts if name in unprepared]:
                failures.drop(run, batch, name, UNPREPARED)
        run.unprepared = []
        store.save(run, *batches)
    return [] if run.causes else [batch for batch in batches if batch.hosts][: run.allowance]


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


def is_over_without_chores(host: str) -> bool:
    batch = batch_of(host)
    return not batch.of_kind("tasks") and machine.is_over(Store().run(), batch)


def note_failure(host: str, why: str) -> None:
    store = Store()
    with store.locked():
        run, batch = store.run(), batch_of(host)
        if host in run.unprepared:
            run.unprepared.remove(host)
            failures.drop(run, batch, host, f"{why}, in rolling_prepare")
        else:
            failures.fail(run, batch, host, machine.UNREACHABLE if batch.hosts[host].is_unreachable else why)
        store.save(run, batch)


def note_finished(host: str) -> None:
    store = Store()
    with store.locked():
        batch = batch_of(host)
        batch.hosts[host].has_finished = True
        store.save(batch)


def passes_over_unreachable(host: str) -> bool:
    """The value of `ignore_unreachable` for the user's tasks.

    Ansible ends a playbook when a whole batch is unreachable. So where failures are allowed, it is told to ignore the
    loss, and this then fails the host's next task before that runs.
    """
    if not Store().run().max_failures:
        return False
    if batch_of(host).hosts[host].is_unreachable:
        raise AnsibleError(f"{host} has become unreachable, so no more of its tasks run")
    return True


def note_unreachable(host: str) -> None:
    store = Store()
    with store.locked():
        batch = batch_of(host)
        if busy := [each for each in batch.balancers if each.kind == "tasks" and host in each.called]:
            busy[0].lost.add(host)
        elif store.run().max_failures:
            batch.hosts[host].is_unreachable = True
        store.save(batch)


def note_pending_handlers(pending: Mapping[str, list[str]]) -> None:
    """By host, the names of its handlers that are still notified."""
    store = Store()
    if batch := store.current(store.run()):
        for name, host in batch.hosts.items():
            host.pending_handlers = pending.get(name, [])
        store.save(batch)
