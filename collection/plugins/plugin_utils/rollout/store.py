# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Keeps a rollout's state between tasks, in the folder that Ansible's forks share and that it removes at its exit.

Each batch has a file of its own, so that a task costs the same however many there are.
"""

from __future__ import annotations

import fcntl
import pickle
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ansible import constants

from .plan import Plan
from .state import Batch, Run
from .values import Problems


@dataclass
class Session:
    """What lasts from one rollout or role to the next, within one ansible-playbook."""

    # A rollout has been planned, and has not reached its end.
    rolling: bool = False
    has_planned: bool = False
    # The variables that named files as Ansible parsed the playbook, with their values.
    loaded: set[tuple[str, str]] = field(default_factory=set)
    # Those of them that the coming rollout has from its import or from `-e`.
    seen_by_play: set[str] = field(default_factory=set)
    # The hosts of `rolling_from` that no rollout has had yet, and those that one has.
    resume_awaited: list[str] = field(default_factory=list)
    resumed: list[str] = field(default_factory=list)
    # The hosts that a role has out, each with the last of its failures that it is known to have got past.
    held_by_roles: dict[str, str] = field(default_factory=dict)
    # The hosts that a role has tried to take out, and those that one has out now, in its play or not.
    tried: set[str] = field(default_factory=set)
    taken_out: set[str] = field(default_factory=set)
    # The hosts whose handlers put_back has just run.
    flushed: set[str] = field(default_factory=set)
    # The hosts that are running a role, each with the hosts that it names.
    in_role: dict[str, list[str]] = field(default_factory=dict)
    # The hosts that have yet to hear how a role went, each with the kind of Store that knows.
    awaiting_verdict: dict[str, str] = field(default_factory=dict)
    # The batches of the rollouts that have ended, and where to go on if one has paused.
    batches_rolled: int = 0
    paused_before: list[str] = field(default_factory=list)
    report_path: str | None = None
    # The report's entries of the rollouts that have ended, by host.
    reported: dict[str, dict[str, Any]] = field(default_factory=dict)
    # A rollout has batches, and has not been reported.
    report_is_due: bool = False
    # The hosts of a rollout that has no batches yet, and why it was refused.
    unplanned: list[str] = field(default_factory=list)
    refusal: str = ""


@dataclass
class Enrolment:
    """A host of the coming rollout."""

    host: str
    problems: Problems
    settings: dict[str, Any]
    # Why its facts or variables are missing.
    failure: str | None = None


class Store:
    """`kind` keeps the playbook's rollout apart from the roles'."""

    def __init__(self, kind: str = "playbook") -> None:
        self._folder, self._kind = Path(constants.DEFAULT_LOCAL_TMP, "sluice.lb"), kind

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For tasks that run on several hosts at once."""
        self._folder.mkdir(0o700, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def session(self) -> Session:
        session: Session = self._read("session") if (self._folder / "session").exists() else Session()
        return session

    def run(self) -> Run:
        run: Run = self._read(f"{self._kind}-run")
        run.now = time.monotonic()
        return run

    def plan(self) -> Plan:
        plan: Plan = self._read("plan")
        return plan

    def batch(self, number: int) -> Batch:
        """Number 0 is all the hosts that are surveyed, or those of a role."""
        batch: Batch = self._read(f"{self._kind}-{number}")
        return batch

    def batches(self, run: Run) -> list[Batch]:
        return [self.batch(number) for number in range(1, run.batches + 1)]

    def current(self, run: Run) -> Batch | None:
        """The last batch that has begun."""
        return self.batch(run.current) if run.current else None

    def enrol(self, place: int, enrolment: Enrolment) -> None:
        self._write(f"enrolled-{place}", enrolment)

    def enrolled(self, forget: bool = False) -> dict[str, Enrolment]:
        """The hosts of the coming rollout, in the inventory's order."""
        files = sorted(self._folder.glob("enrolled-*"), key=lambda file: int(file.name.partition("-")[2]))
        hosts = {enrolment.host: enrolment for enrolment in (self._read(file.name) for file in files)}
        for file in files if forget else ():
            file.unlink()
        return hosts

    def save_tasks(self, text: str) -> str:
        """Gives a path for Ansible to import, which has a cache by path."""
        self._folder.mkdir(0o700, exist_ok=True)
        path = self._folder / f"roles-{uuid.uuid4().hex}.yml"
        path.write_text(text, encoding="utf-8")
        return str(path)

    def save_plan(self, plan: Plan) -> None:
        self._write("plan", plan)

    def save(self, *parts: Session | Run | Batch) -> None:
        for part in parts:
            if isinstance(part, Session):
                self._write("session", part)
            else:
                self._write(f"{self._kind}-{'run' if isinstance(part, Run) else part.number}", part)

    def _read(self, name: str) -> Any:
        return pickle.loads((self._folder / name).read_bytes())

    def _write(self, name: str, value: object) -> None:
        self._folder.mkdir(0o700, exist_ok=True)
        draft = self._folder / f"{name}.new"
        draft.write_bytes(pickle.dumps(value))
        draft.replace(self._folder / name)
