# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A rollout's state. All that the user is told is a view of it."""

from __future__ import annotations

from collections.abc import Awaitable, Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Literal, NamedTuple

from .messages import Cordon, Owner, ServerOptions
from .trial import Trial, Watch
from .world import World

if TYPE_CHECKING:
    from .balancer import Balancer

TOO_MANY = "More hosts have failed than rolling_max_failures allows."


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
    CORDONED = "cordoned"


class Settings(NamedTuple):
    take_out_timeout: int = 120
    take_out_shutdown_sessions: bool = False
    take_out_min_available: str = "1"
    put_back_timeout: int = 120


@dataclass
class Host:
    phase: Phase = Phase.WAITING
    # Its batch in the plan as the inventory gives it, which is what `rolling_from` goes by.
    planned_batch: int = 0
    settings: Settings = field(default_factory=Settings)
    watch: Watch = field(default_factory=Watch)
    # It only goes out with the batch, as `take_out_hosts` asks.
    only_goes_out: bool = False
    # This run took it out, so a balancer that has it in service has exposed it.
    taken_out: bool = False
    # The host itself failed, rather than a balancer, so it must stay out of every balancer.
    broken: bool = False
    can_roll_back: bool = True
    had_rollback: bool = False
    # Handlers that were notified and have not run. None means unknown: leave the record's list as it is.
    handlers: tuple[str, ...] | None = None
    # It has a build that failed a watch. None means unknown: leave the record's flag as it is.
    has_bad_build: bool | None = None
    # By pool, its traffic since it came back.
    trials: dict[str, Trial] = field(default_factory=dict)
    # The connections that were open on its virtual addresses as they moved.
    lost_connections: int = 0
    # What went wrong for it. Ansible counts a host that has any as failed.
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


class Recorded(NamedTuple):
    """What a balancer's record says of a host."""

    host: str
    machine: str
    phase: str
    since: str
    # None in a record of version 1.
    owner: Owner | None
    # Its owner has not released it.
    locked: bool
    # False if somebody has put it back by hand.
    out: bool
    cordon: Cordon | None = None


@dataclass
class Run:
    """The settings and state that all of a rollout's batches share."""

    owner: Owner
    world: World = field(init=False)
    check_mode: bool = False
    allow_exposure: bool = False
    # `rolling_take_over`: the user says that the owners found by the survey are dead.
    take_over: bool = False
    # put_back may take over hosts that the role take_out left locked in another run.
    adopts: bool = False
    # The hosts are not being worked on, so the run releases them as soon as they are out.
    releases_at_once: bool = False
    prepares: bool = False
    rolls_back: bool = False
    rolls_back_all: bool = False
    # `rolling_rollback_only`: the user's rollback runs instead of the play.
    only_rolls_back: bool = False
    # Set by the cordon and uncordon playbooks. With None, a rollout skips a cordoned host, and a role is refused it.
    cordoning: Literal["set", "keep"] | None = None
    # The hosts that `rolling_from` skips.
    skipped: list[str] = field(default_factory=list)
    # By balancer and host, the servers that an earlier run may have given the new build. They are no baseline.
    newer: dict[str, dict[str, list[ServerOptions]]] = field(default_factory=dict)
    # How many batches it may begin before it pauses. None for all.
    allowance: int | None = None
    max_failures: int = 0
    # The ids of the owners whose hosts it may take.
    dead_owners: set[str] = field(default_factory=set)
    # By host, the survey's entry for each host that is out, locked or cordoned.
    recorded: dict[str, Recorded] = field(default_factory=dict)
    # All the locked entries. A host may have one on each balancer.
    locked: list[Recorded] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    # The number of the last batch that has begun.
    current: int = 0
    failed: list[str] = field(default_factory=list)
    # The messages of the failures that `rolling_max_failures` allowed.
    tolerated: list[str] = field(default_factory=list)
    # Why it has stopped.
    causes: list[str] = field(default_factory=list)
    is_interrupted: bool = False

    def stop(self, cause: str) -> None:
        """No other batch may begin, however many failures are allowed."""
        _add(self.causes, cause)

    @property
    def left_out(self) -> set[str]:
        """The hosts that an earlier run has left out, and whose traffic until then was that of the old build."""
        bad = (name for batch in self.batches for name, host in batch.hosts.items() if host.has_bad_build)
        return self.recorded.keys() - {*bad, *self.skipped}

    def due(self) -> list[Batch]:
        """The batches that have a host to roll."""
        return [each for each in self.batches if len(each.hosts) > len(each.in_phase(Phase.CORDONED))]

    def left_by_others(self) -> dict[str, Recorded]:
        """The hosts that other runs have out, and that this one does not roll."""
        planned = {name for batch in self.batches for name in batch.planned}
        return {name: entry for name, entry in self.recorded.items() if name not in planned}


@dataclass(eq=False)
class Batch:
    run: Run
    # Goes into the record, so that an undo puts back only what this batch took out.
    id: str
    hosts: dict[str, Host]
    balancers: list[Balancer] = field(default_factory=list)
    number: int = 0
    label: str = ""
    watch: Watch = field(default_factory=Watch)
    # The hosts of its sliding window, and how many of them may be out at once.
    window: list[str] = field(default_factory=list)
    width: int = 1
    # While it is WATCHED: its share of the weight, and when that ends.
    share: int = 100
    share_ends: float = 0
    # The last call that writes its hosts' pending handlers into the record.
    noting: list[Awaitable[None]] = field(default_factory=list)
    has_note_queued: bool = False
    # The hosts that failed before any was taken out. They are not among `hosts`.
    dropped: dict[str, Host] = field(default_factory=dict)

    def attach(self, balancers: list[Balancer]) -> Batch:
        self.balancers = balancers
        for balancer in balancers:
            for each in (balancer, *balancer.peers):
                each.batch = self
        return self

    @property
    def settings(self) -> Settings:
        return next(iter(self.hosts.values())).settings

    @property
    def rolled(self) -> dict[str, Host]:
        """The hosts that run the user's tasks."""
        return {name: host for name, host in self.hosts.items() if not host.only_goes_out}

    @property
    def planned(self) -> dict[str, Host]:
        return {**self.rolled, **self.dropped}

    @property
    def watchable(self) -> list[str]:
        return list(dict.fromkeys(name for balancer in self.balancers for name in balancer.watchable))

    @property
    def first_share(self) -> int | None:
        """The first percentage of the weight under `rolling_watch`. None without it, and after a rollback."""
        is_watched = self.watch.seconds and not any(host.had_rollback for host in self.hosts.values())
        return self.watch.shares[0] if is_watched else None

    def in_phase(self, *phases: Phase) -> list[str]:
        return [name for name, host in self.hosts.items() if host.phase in phases]

    def balancers_of(self, host: str) -> list[Balancer]:
        return [balancer for balancer in self.balancers if host in balancer.hosts]

    def unanswered(self, names: Collection[str]) -> list[str]:
        """The hosts whose balancers are all optional, and did not answer."""
        answered = {name for balancer in self.balancers if not balancer.absent for name in balancer.hosts}
        return [name for name in names if name not in answered and self.balancers_of(name)]

    def move(self, names: Iterable[str], phase: Phase) -> None:
        for name in names:
            self.hosts[name].enter(phase, self.run.world.now())

    def fail(self, names: Iterable[str], why: str) -> None:
        """The hosts themselves have failed, rather than a balancer. Each counts against `rolling_max_failures`."""
        for name in list(names):
            host = self.hosts[name]
            self.move([name], Phase.FAILED)
            host.broken = True
            self._count(name, host, f"{name} {'was not rolled back' if host.had_rollback else 'failed'}: {why}.")

    def drop(self, name: str, why: str) -> None:
        """The host has failed before any was taken out, and is left as it is."""
        host = self.dropped[name] = self.hosts.pop(name)
        for balancer in self.balancers:
            balancer.servers = [server for server in balancer.servers if server["host"] != name]
        self.balancers = [balancer for balancer in self.balancers if balancer.servers]
        self._count(name, host, f"{name} failed: {why}.")

    def stop(self, cause: str, at_fault: Iterable[str]) -> None:
        self.run.stop(cause)
        for name in at_fault:
            _add(self.hosts[name].causes, cause)

    def _count(self, name: str, host: Host, cause: str) -> None:
        run = self.run
        _add(host.causes, cause)
        _add(run.failed, name)
        if len(run.failed) <= run.max_failures:
            _add(run.tolerated, cause)
            run.world.say(cause)
            return
        run.stop(cause)
        if run.max_failures:
            run.stop(TOO_MANY)


def _add(items: list[str], item: str) -> None:
    if item not in items:
        items.append(item)
