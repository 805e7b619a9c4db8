# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A rollout's state. Only machine.py and schedule.py change it, and all that the user is told is a view of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple


class Phase(Enum):
    """How far a host has come."""

    WAITING = "waiting"
    LEAVING = "leaving"
    OUT = "out"
    RETURNING = "returning"
    DONE = "done"
    FAILED = "failed"


class Stage(Enum):
    """One Ansible task, which loops over visits to balancers."""

    SURVEY = "survey"
    TAKE_OUT = "take_out"
    PUT_BACK = "put_back"
    # After a stop: undo a taking out, or keep the failed hosts out and give them up.
    SETTLE = "settle"


class Visit(NamedTuple):
    """A step of the rolling_step module, on the batch's balancer of this index."""

    step: str
    balancer: int


class Settings(NamedTuple):
    take_out_timeout: int = 120
    take_out_shutdown_sessions: bool = False
    take_out_min_available: str = "1"
    put_back_timeout: int = 120


@dataclass
class Balancer:
    """A machine's HAProxy or IPVS, and what it last showed of the batch's hosts."""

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

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(server["host"] for server in self.servers))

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
    # It runs the role that acts on it, so it can be made to fail.
    hears: bool = True
    # It only goes out with the batch, as `take_out_hosts` asks.
    is_companion: bool = False
    # Those that were still notified after the last pass.
    pending_handlers: list[str] = field(default_factory=list)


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

    @property
    def rolled(self) -> dict[str, Host]:
        """The hosts that run the user's tasks."""
        return {name: host for name, host in self.hosts.items() if not host.is_companion}

    def in_phase(self, *phases: Phase) -> list[str]:
        return [name for name, host in self.hosts.items() if host.phase in phases]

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
    # Those of them that this run rolls.
    planned: set[str] = field(default_factory=set)
    batches: int = 0
    # The number of the last batch that has begun.
    current: int = 0
    # Why it has stopped.
    causes: list[str] = field(default_factory=list)
    # For the user, and emptied as they are shown.
    warnings: list[str] = field(default_factory=list)
