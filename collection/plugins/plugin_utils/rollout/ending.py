# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""How the playbook sluice.lb.rolling ends: its report, its last message and its exit."""

from __future__ import annotations

import json
import tempfile
import time
from pathlib import Path
from typing import Any

from ansible import context
from ansible.errors import AnsibleError

from . import machine, report, views
from .state import Phase, Run
from .store import Session, Store
from .values import Problems, listing

CONDITION = "no longer meets the import's `when`"


def await_report(session: Session, hosts: list[str], path: str | None, problems: Problems) -> None:
    """An older report is removed, so that a run that is killed leaves none to be taken for its own."""
    session.unplanned, session.report_path = hosts, None
    if path:
        try:
            file = Path(path).expanduser().resolve()
            if file.exists() and not file.is_file():
                raise OSError("it is not a file")
            file.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=file.parent).close()
            file.unlink(missing_ok=True)
            session.report_path = str(file)
        except (OSError, RuntimeError, ValueError) as error:
            problems.add(f"rolling_report cannot be written to {path}: {error}")
    Store().save(session)


def note_refusal(message: str) -> None:
    store = Store()
    session = store.session()
    session.refusal = message
    store.save(session)


def closing_hosts() -> list[str]:
    """Those that run the closing plays."""
    store = Store()
    if not store.session().rolling:
        return []
    run = store.run()
    return list(dict.fromkeys([*store.batch(max(run.current, 1)).planned, *run.failed]))


def _at_the_end(store: Store) -> Run:
    """The run, with a cause for what Ansible has passed over: it asks only a batch's first host for `run_once`."""
    run = store.run()
    batch = store.current(run)
    if run.causes:
        return run
    if batch and batch.in_phase(Phase.OUT):
        run.causes.append(f"The batch was not put back: it is unreachable, or its first host {CONDITION}.")
    elif not machine.has_stopped(run, batch):
        due = [each for each in store.batches(run) if each.hosts][: run.allowance]
        if skipped := [name for each in due for name in each.in_phase(Phase.WAITING)]:
            run.causes.append(f"{listing(skipped)}: not rolled, since the first host of a batch {CONDITION}.")
    if run.causes:
        store.save(run)
    return run


def conclude() -> tuple[list[str], dict[str, Any]]:
    """The lines to show, and the report, which holds the earlier rollouts of the run too."""
    store = Store()
    run, session = _at_the_end(store), store.session()
    batches, has_stopped = store.batches(run), machine.has_stopped(run, store.current(run))
    hosts = report.entries(run, batches, time.time())
    lines, failure = report.table(hosts), last_message() if has_stopped or run.failed else None
    if not has_stopped and (pause := views.pause(run, batches)):
        session.paused_before = session.paused_before or pause
        lines.append(views.paused(session.paused_before))
    session.batches_rolled += sum(bool(batch.hosts) for batch in batches[: run.current])
    session.reported.update(hosts)
    session.report_is_due = False
    store.save(session)
    return lines, _write(session, failure, views.resume_from(batches) if has_stopped else session.paused_before)


def _write(session: Session, failure: str | None, resume_from: list[str]) -> dict[str, Any]:
    document = {
        "version": report.VERSION,
        "result": "failed" if failure else "paused" if resume_from else "done",
        "check_mode": bool(context.CLIARGS.get("check")),
        "message": failure or (views.paused(resume_from) if resume_from else None),
        "resume_from": resume_from,
        "hosts": session.reported,
    }
    if session.report_path:
        file = Path(session.report_path)
        draft = file.with_name(f".{file.name}.new")
        try:
            draft.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
            draft.replace(file)
        except OSError as error:
            raise AnsibleError(f"{failure or ''} rolling_report cannot be written: {error}".strip()) from None
    return document


def end(host: str) -> list[str]:
    """Fail a host that has failed, or that the rollout stopped for. After a good one, give the warnings, once."""
    store = Store()
    with store.locked():
        run, session = _at_the_end(store), store.session()
        batch, was_rolling = store.current(run), session.rolling
        has_failed = machine.has_stopped(run, batch) or bool(run.failed)
        blamed = [name for name, state in batch.rolled.items() if state.blamed] if batch else []
        if has_failed and (at_fault := {*blamed, *run.failed} - _deaf(store, run)) and host not in at_fault:
            return []
        session.rolling = False
        store.save(session)
    if has_failed:
        raise AnsibleError(last_message())
    return views.left_alone(run) if was_rolling else []


def _deaf(store: Store, run: Run) -> set[str]:
    return {name for batch in store.batches(run) for name, state in batch.rolled.items() if not state.hears}


def last_message() -> str:
    store = Store()
    run = store.run()
    return views.stopped(run, store.batches(run), machine.has_stopped(run, store.current(run)))


def unfinished_business() -> tuple[list[str], str | None]:
    """At Ansible's exit: the table that no play has shown, and the failure that it must not pass over in silence."""
    store = Store()
    session = store.session()
    if lost := store.enrolled():
        # Ansible has lost every host before the plan.
        path = next(iter(lost.values())).settings.get("rolling_report")
        await_report(session, list(lost), path, Problems())
    if session.unplanned:
        causes = {name: each.failure or "" for name, each in lost.items()}
        session.reported.update((name, report.never_begun(causes.get(name, ""))) for name in session.unplanned)
        _write(session, session.refusal or "Nothing was changed. Ansible ended before the plan.", [])
    if session.resume_awaited:
        message = f"{listing(session.resume_awaited)}: cannot resume from a host that is not in the plan of any rollout"
        _write(session, message, [])
        return [], message
    return unheard_failure()


def unheard_failure() -> tuple[list[str], str | None]:
    """Once the closing plays are over, whether they ran or not: the table and the failure that they have not given."""
    store = Store()
    session = store.session()
    if not session.rolling:
        if session.report_is_due:
            conclude()
        return [], None
    run = _at_the_end(store)
    has_stopped = machine.has_stopped(run, store.current(run))
    if not session.report_is_due:
        # A `when` has skipped the task that fails the hosts at fault.
        return [], last_message() if has_stopped or run.failed else None
    if not has_stopped:
        run.causes.append(f"Its closing plays did not run: their hosts are unreachable, or the first {CONDITION}.")
        store.save(run)
    return conclude()[0], f"Ansible ended before the rollout could give up its hosts. {last_message()}"
