# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A rollout's state. Only pure functions change it, and all that the user is told is a view of it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple, Optional


class Phase(Enum):
    """How far a host has come."""

    WAITING = "waiting"
    LEAVING = "leaving"
    OUT = "out"
    RETURNING = "returning"
    WATCHED = "watched"
    DONE = "done"
    FAILED = "failed"
    # It has failed, and is being drained for its rollback.
    WITHDRAWING = "withdrawing"
    ROLLING_BACK = "rolling_back"
    ROLLED_BACK = "rolled_back"


class Stage(Enum):
    """One Ansible task, which loops over visits to balancers."""

    STATUS = "status"
    SURVEY = "survey"
    TAKE_OUT = "take_out"
    PUT_BACK = "put_back"
    WATCH = "watch"
    WITHDRAW = "withdraw"
    # Keep the failed hosts out, and let go of them.
    GIVE_UP = "give_up"
    # Later: see that they are still out.
    RECHECK = "recheck"
    # After a stop: undo a taking out, or keep the failed hosts out and give them up.
    SETTLE = "settle"


class Visit(NamedTuple):
    """A step on the batch's balancer of this index: of the internal_rolling_step module, or a chore."""

    step: str
    balancer: int
    # For a watch, and for the survey before a ramp: the percentage of their weight that the servers get.
    share: int = 0
    # Which of the watch's rounds at that share it is in.
    round: int = 0
    # For a chore, the host that runs it.
    host: str = ""


class Settings(NamedTuple):
    take_out_timeout: int = 120
    take_out_shutdown_sessions: bool = False
    take_out_min_available: str = "1"
    put_back_timeout: int = 120


class Watch(NamedTuple):
    """How a batch is watched. With no seconds, it is not."""

    seconds: int = 0
    # Percentages of the weight, rising. The last is 100.
    shares: tuple[int, ...] = (100,)
    max_error_rate: float = 0.05
    # None if too little traffic is only a warning.
    min_requests: int | None = None


@dataclass
class Tally:
    """What a balancer has counted of some servers in a window. The module's `counts` explain the fields."""

    attempts: int = 0
    answers: int = 0
    bad_answers: int = 0
    faults: int = 0
    open: int = 0
    interim: int = 0
    latency_ms: int = 0


# By machine, host and pool. The host is None for the pool's other servers.
Tallies = dict[tuple[str, Optional[str], str], Tally]


@dataclass
class Window:
    """A batch's watch at one share of its weight."""

    share: int
    began: float
    # The last totals, by machine, host, pool and server.
    last: dict[tuple[str, ...], dict[str, Any]] = field(default_factory=dict)
    tallies: Tallies = field(default_factory=dict)
    # The tallies as they stood at some times of the last seconds, the oldest first.
    marks: list[tuple[float, Tallies]] = field(default_factory=list)
    reloads: int = 0


@dataclass
class Balancer:
    """A balancer on one machine, and what it last showed of the batch's hosts."""

    machine: str
    options: dict[str, Any]
    servers: list[dict[str, Any]]
    optional: bool = False
    # The hosts that a rollout has taken out here, and not yet seen back.
    recorded: set[str] = field(default_factory=set)
    serving: set[str] = field(default_factory=set)
    # Those that served when the run began.
    served: set[str] = field(default_factory=set)
    # This batch may have changed something here.
    touched: bool = False
    # The hosts of a call that failed without saying where it leaves them.
    unknown: set[str] = field(default_factory=set)
    # The hosts of a call that is under way. Ansible's task timeout ends it without a reply.
    called: set[str] = field(default_factory=set)
    # The hosts that have left its configuration.
    missing: set[str] = field(default_factory=set)
    # It is optional, and has not answered in this stage.
    absent: bool = False
    # The wait for connections has reached its last part, which ends by cutting them.
    cutting: bool = False
    # The hosts that it failed to put back.
    failed: set[str] = field(default_factory=set)
    # The hosts that have failed, and that it has yet to take out, or to take out again.
    to_eject: set[str] = field(default_factory=set)
    # The failed hosts that it has been told to keep out.
    released: set[str] = field(default_factory=set)
    # How many calls of the watch have failed in a row.
    lapses: int = 0
    # Its servers, as the step `status` gives them.
    shown: list[dict[str, Any]] = field(default_factory=list)
    # For tasks: the hosts whose chore has met an unreachable machine.
    lost: set[str] = field(default_factory=set)
    # For VRRP: the host that this machine may stand in for. A peer is only asked, and its one server is itself.
    peer_of: str = ""
    # Its last inspection, and its instances before it left.
    seen: dict[str, Any] = field(default_factory=dict)
    before: list[Mapping[str, Any]] = field(default_factory=list)
    # It was a backup on which nothing served, as where HAProxy is started only on the master.
    was_cold: bool = False

    @property
    def kind(self) -> str:
        return "peer" if self.peer_of else str(self.options["type"])

    @property
    def name(self) -> str:
        """For people. Tasks that name no machine are probed from their own host."""
        is_nameless = self.kind == "tasks" and self.hosts == [self.machine]
        return f"the balancer of {PurePath(self.options['take_out']).name}" if is_nameless else self.machine

    @property
    def probes(self) -> list[dict[str, Any]]:
        return [server for server in self.servers if server.get("probe", True)]

    @property
    def hosts(self) -> list[str]:
        return [] if self.peer_of else list(dict.fromkeys(server["host"] for server in self.servers))

    def is_uncertain(self, host: str) -> bool:
        return host in self.unknown or host in self.called

    def keeps_out(self, host: str) -> bool:
        return self.is_uncertain(host) or (host in self.recorded and host not in self.serving)


@dataclass
class Host:
    phase: Phase = Phase.WAITING
    # Its batch in the plan as the inventory gives it, which is what `rolling_from` goes by.
    planned_batch: int = 0
    # This run took it out, so a balancer that has it in service has exposed it.
    taken_out: bool = False
    # It failed in itself, so it must stay out of every balancer.
    broken: bool = False
    # The run stopped because of it.
    blamed: bool = False
    # It runs the role that acts on it, or still meets the `when` of the playbook's import, so it can be made to fail.
    hears: bool = True
    # It has come to the end of the user's tasks, or of the rollback, and has not been put back since.
    has_finished: bool = False
    # It only goes out with the batch, as `take_out_hosts` asks.
    is_companion: bool = False
    # Those that were still notified after the last pass.
    pending_handlers: list[str] = field(default_factory=list)
    # Ansible has lost it, and was told to go on with the others.
    is_unreachable: bool = False
    # It is dropped, and an earlier run has it out.
    was_left_out: bool = False
    # Its one rollback has been tried.
    had_rollback: bool = False
    watch: Watch = field(default_factory=Watch)
    # Those that were open on its virtual addresses as they moved.
    lost_connections: int = 0
    # What went wrong for it.
    causes: list[str] = field(default_factory=list)
    # When it left WAITING, and when it entered its phase.
    began: float | None = None
    since: float = 0
    # How long it was in each earlier phase.
    seconds: dict[Phase, float] = field(default_factory=dict)

    def enter(self, phase: Phase, now: float) -> None:
        if self.began is None:
            self.began = now
        else:
            self.seconds[self.phase] = self.seconds.get(self.phase, 0) + now - self.since
        self.phase, self.since = phase, now


@dataclass
class Batch:
    # Tells this taking out from every other, so that only it is undone.
    id: str
    hosts: dict[str, Host]
    balancers: list[Balancer]
    number: int = 0
    label: str = ""
    stage: Stage | None = None
    # The visits that the stage has yet to make.
    visits: list[Visit] = field(default_factory=list)
    # The hosts that failed before any was taken out. They are not among `hosts`.
    dropped: dict[str, Host] = field(default_factory=dict)
    watch: Watch = field(default_factory=Watch)
    window: Window | None = None

    @property
    def rolled(self) -> dict[str, Host]:
        """The hosts that run the user's tasks."""
        return {name: host for name, host in self.hosts.items() if not host.is_companion}

    @property
    def planned(self) -> dict[str, Host]:
        return {**self.rolled, **self.dropped}

    def in_phase(self, *phases: Phase) -> list[str]:
        return [name for name, host in self.hosts.items() if host.phase in phases]

    def of_kind(self, *kinds: str) -> list[int]:
        return [index for index, balancer in enumerate(self.balancers) if balancer.kind in kinds]

    @property
    def peers(self) -> list[int]:
        return self.of_kind("peer")

    @property
    def watching(self) -> list[int]:
        """The balancers that can tell how a host's requests fare."""
        probing = [index for index in self.of_kind("tasks") if self.balancers[index].probes]
        return [*self.of_kind("haproxy", "ipvs"), *probing]

    @property
    def watchable(self) -> list[str]:
        balancers = [self.balancers[index] for index in self.watching]
        servers = (each.probes if each.kind == "tasks" else each.servers for each in balancers)
        return list(dict.fromkeys(server["host"] for server in itertools.chain(*servers)))

    def balancers_of(self, host: str) -> list[Balancer]:
        return [balancer for balancer in self.balancers if host in balancer.hosts]


class Hold(NamedTuple):
    """What a balancer's record says of a host."""

    host: str
    machine: str
    phase: str
    since: str
    # None in a record of version 1.
    owner: dict[str, Any] | None
    # Its owner has not given it up.
    held: bool
    # False if somebody has put it back by hand.
    out: bool


@dataclass
class Run:
    """What holds for all of a rollout's batches."""

    # As the record shows it to others.
    owner: dict[str, Any]
    check_mode: bool = False
    allow_exposure: bool = False
    # The user's word that the owners met now are dead.
    take_over: bool = False
    # The user asks for hosts back that a role took out in another run.
    adopts: bool = False
    # The hosts are not being worked on, so the run gives them up as soon as they are out.
    parks: bool = False
    # The ids of the owners whose hosts it may take.
    succeeds: set[str] = field(default_factory=set)
    # What the survey found, by host.
    holds: dict[str, Hold] = field(default_factory=dict)
    # Those with an owner, of which a host may have one on each balancer.
    held: list[Hold] = field(default_factory=list)
    # The hosts of `holds` that this run rolls.
    planned: set[str] = field(default_factory=set)
    batches: int = 0
    # The number of the last batch that has begun.
    current: int = 0
    # How many batches it may begin before it pauses. None for all.
    allowance: int | None = None
    prepares: bool = False
    # The hosts that have yet to come through `rolling_prepare`.
    unprepared: list[str] = field(default_factory=list)
    verifies: bool = False
    rolls_back: bool = False
    # How many hosts may fail before it stops, and those that have.
    max_failures: int = 0
    failed: list[str] = field(default_factory=list)
    # The failures that it went on past.
    tolerated: list[str] = field(default_factory=list)
    # Why it has stopped.
    causes: list[str] = field(default_factory=list)
    # The monotonic clock, which the caller sets before each change.
    now: float = 0
    # For the user, and emptied as they are shown.
    warnings: list[str] = field(default_factory=list)
