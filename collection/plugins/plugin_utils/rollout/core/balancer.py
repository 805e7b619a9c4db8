# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a rollout asks of any balancer. Each file of `kinds` fills it in for one kind."""

from __future__ import annotations

import asyncio
import copy
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from . import ownership
from .messages import BalancerOptions, Reply, Request, ServerOptions
from .state import Batch, Host, Phase, Recorded, Run
from .words import listing, reason

EXPOSURE_ADVICE = "To go on regardless, set rolling_allow_exposure=true."
CORDON_ADVICE = "Leave it out with --limit, or run sluice.lb.uncordon"
# The phases in which a host's next tasks have not begun. DONE is one, since a rollback may follow.
BEFORE_TASKS = {Phase.WAITING, Phase.LEAVING, Phase.DONE, Phase.WITHDRAWING, Phase.CORDONED}
PROBE_KEYS = ("probe", "probe_port", "probe_path", "probe_https", "probe_host")


@dataclass(eq=False)
class Balancer:
    """A balancer on one machine, and what it last showed of one batch's hosts."""

    # Keys of `sluice_balancers`. KEYS identify the balancer, SERVER_KEYS describe a server in it, and FILE_KEYS are the
    # KEYS that name files of tasks.
    KEYS: ClassVar[tuple[str, ...]]
    SERVER_KEYS: ClassVar[tuple[str, ...]]
    FILE_KEYS: ClassVar[tuple[str, ...]] = ()
    # Hosts are put back into balancers of a lower rank first.
    RANK: ClassVar[int]
    # It has its own pools and record, on a machine of its own. Only then may it be optional, serve for a sliding
    # window, or take a host out that does not run the play.
    HAS_POOLS: ClassVar[bool] = False
    # It runs on each host itself, and its entry's `balancer` names the hosts that stand in for each other.
    HAS_PEERS: ClassVar[bool] = False
    # Its watch counts probes, and not the clients' requests.
    COUNTS_PROBES: ClassVar[bool] = True

    machine: str
    options: BalancerOptions
    servers: list[ServerOptions]
    optional: bool = False
    peers: Sequence[Balancer] = ()
    batch: Batch = field(init=False)
    # By host: its entries in the record, if a rollout has it out here.
    entries: dict[str, str] = field(default_factory=dict)
    serving: set[str] = field(default_factory=set)
    # The names of the pools that have the hosts.
    pools: set[str] = field(default_factory=set)
    # The hosts that served when the run began.
    served: set[str] = field(default_factory=set)
    # The hosts whose state here is unknown, because a call failed without reporting it.
    unknown: set[str] = field(default_factory=set)
    # The hosts that have left its configuration.
    missing: set[str] = field(default_factory=set)
    # The hosts that it failed to put back.
    failed: set[str] = field(default_factory=set)
    # The failed hosts that it has been told to keep out.
    released: set[str] = field(default_factory=set)
    # The names of the backup servers that count towards the floor.
    backups: set[str] = field(default_factory=set)
    # This batch may have changed something here.
    touched: bool = False
    # It is optional, and did not answer.
    absent: bool = False

    @staticmethod
    def complete(entry: dict[str, Any], host: str, address: str) -> None:
        """Give an entry of `sluice_balancers` its defaults. A mistake in it is a ValueError."""
        entry.setdefault("server", address)

    @property
    def run(self) -> Run:
        return self.batch.run

    @property
    def name(self) -> str:
        return self.machine

    @property
    def identity(self) -> str:
        """The same in every batch."""
        return json.dumps([self.machine, self.options], default=str)

    def servers_of(self, host: str) -> list[ServerOptions]:
        return [server for server in self.servers if server["host"] == host]

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(server["host"] for server in self.servers))

    @property
    def watchable(self) -> list[str]:
        return []

    @property
    def needs(self) -> Collection[Hashable]:
        """What a call occupies. Two balancers that need the same thing take turns."""
        return [self.machine]

    def in_phase(self, phase: Phase) -> list[str]:
        present = (name for name in self.hosts if name not in self.missing and not self.absent)
        return [name for name in present if self.batch.hosts[name].phase is phase]

    def keeps_out(self, host: str) -> bool:
        return host in self.unknown or (host in self.entries and host not in self.serving)

    def narrowed(self, servers: list[ServerOptions], surveyed: Collection[Balancer]) -> Balancer:
        """A copy for a batch that has only these servers, with what the survey has shown."""
        names = {server["host"] for server in servers}
        part = type(self)(self.machine, self.options, servers, self.optional, [*map(copy.copy, self.peers)])
        part.entries = {name: self.entries[name] for name in names if name in self.entries}
        part.serving, part.served, part.backups = self.serving & names, self.serving & names, self.backups
        return part

    def turn(self) -> tuple[int, ...]:
        """After the survey: what to sort peers by."""
        return ()

    def review(self, surveyed: Collection[Balancer]) -> None:
        """After the survey: warn of what the plan will bring, or refuse it."""

    async def survey(self, list_servers: bool = False) -> Reply:
        reply = await self.ask("survey", self.hosts, {"list_servers": list_servers})
        for entry in ownership.recorded(reply, self.machine):
            ownership.note(self.run, entry)
        for name, left in reply.get("unfinished", {}).items():
            if host := self.batch.hosts.get(name):
                host.handlers = tuple(dict.fromkeys([*(host.handlers or ()), *left["handlers"]]))
                host.has_bad_build = host.has_bad_build or left["has_bad_build"]
        self.judge_survey(reply)
        return reply

    def judge_survey(self, reply: Reply) -> None:
        problem = f"Cannot take the hosts out on {self.machine}: {reason(reply)}."
        # An earlier batch may yet start this balancer, or add the server to it.
        if reply.get("cause") in ("unavailable", "not_found"):
            self.run.world.warn(f"As things stand, the rollout will stop. {problem}")
        elif reply.get("failed"):
            self.run.stop(problem)

    async def status(self) -> Reply:
        return await self.ask("status", self.hosts)

    async def check(self, hosts: list[str]) -> None:
        """Before any balancer is changed."""

    async def stop(self, hosts: list[str]) -> None:
        """End new traffic, without waiting."""
        self.judge_leaving(hosts, await self.ask("stop", hosts, self.share()))

    async def drain(self, hosts: list[str]) -> None:
        raise NotImplementedError

    async def start(self, hosts: list[str]) -> None:
        """Start the health checks early, where the restore has to wait for another balancer's."""

    async def restore(self, hosts: list[str]) -> None:
        self.judge_return(hosts, await self.ask("restore", hosts, self.share()))

    async def note(self, hosts: list[str]) -> None:
        """Write their pending handlers into the record. If that fails, the next step does it."""
        await self.send("note", hosts)

    async def note_bad_build(self, servers: list[ServerOptions]) -> None:
        if servers:
            await self.send("note", [], {"servers": [each | {"has_bad_build": True} for each in servers]})

    async def count(self, servers: list[ServerOptions], pools: list[str], probes: int) -> Reply:
        """One reading of a watch, which covers the hosts of earlier batches too."""
        return await self.send("watch", [], {"servers": servers, "watched_pools": pools, "probes": probes})

    async def weigh(self, hosts: list[str]) -> None:
        """Give watched hosts the batch's share of their weight."""

    async def eject(self, hosts: list[str]) -> None:
        """Take the hosts out without draining. A failure is ignored: the drain or release that follows reports it."""

    async def end_watch(self, hosts: list[str]) -> None:
        """The hosts have passed their watch: give them their full weight."""

    async def undo(self, hosts: list[str]) -> None:
        if self.touched and (reply := await self.ask("undo", hosts)).get("failed"):
            self.run.stop(f"Cannot undo the taking out on {self.machine}: {reason(reply)}.")

    async def release(self, hosts: list[str]) -> None:
        """Keep failed hosts out, and release them for other runs."""
        timeout = self.batch.settings.take_out_timeout
        reply = await self.ask("release", hosts, {"timeout": min(timeout, 2) if self.run.is_interrupted else timeout})
        self.released.update(hosts if "entries" in reply or not reply.get("failed") else ())
        if reply.get("failed"):
            self.run.stop(f"Cannot take {listing(hosts)} out on {self.machine}: {reason(reply)}.")

    def share(self) -> Request:
        return {"share": share} if (share := self.batch.first_share) else {}

    def judge_leaving(self, hosts: list[str], reply: Reply, advice: str = "") -> None:
        doubts = " ".join(f"{doubt}." for doubt in reply.get("doubts", ()))
        if reply.get("failed"):
            self.refuse(hosts, f"Cannot take the hosts out on {self.machine}: {reason(reply)}.{advice}")
        elif doubts and not self.run.allow_exposure:
            self.refuse(hosts, f"The drain on {self.machine} is in doubt: {doubts} {EXPOSURE_ADVICE}")

    def refuse(self, hosts: list[str], problem: str) -> None:
        """The hosts cannot be taken out. That stops the run, or before a rollback fails only these hosts."""
        if any(self.batch.hosts[name].had_rollback for name in hosts):
            self.batch.fail(self.in_phase(Phase.WITHDRAWING), f"{problem[0].lower()}{problem[1:-1]}")
        else:
            self.batch.stop(problem, self.batch.hosts)

    def judge_return(self, hosts: list[str], reply: Reply) -> None:
        for name, why in reply.get("sick", {}).items():
            self.batch.fail([name], f"it is not healthy on {self.machine}: {why}")
        if reply.get("failed") and reply.get("cause") != "not_healthy":
            self.failed.update(hosts)
            self.batch.stop(f"Cannot put the hosts back on {self.machine}: {reason(reply)}.", hosts)

    def judge_exposure(self, reply: Reply) -> None:
        """Stops the run, after this batch, if a host was in service when it should be out, or has left a pool."""
        exposed = reply.get("exposed", {})
        for name, what in exposed.items():
            message = f"{name} was exposed on {self.machine} while it should have been out: {what}."
            if self.run.allow_exposure or self.batch.hosts[name].phase is Phase.CORDONED:
                self.run.world.warn(message)
            else:
                self.batch.stop(f"{message} {EXPOSURE_ADVICE}", [name])
        for name, what in reply.get("vanished", {}).items():
            message = f"{name} no longer serves where it did on {self.machine}: {what}."
            # If it has also appeared in a new pool, the pool was probably renamed.
            if self.run.allow_exposure and name in exposed:
                self.run.world.warn(message)
            else:
                self.batch.stop(message, [name])

    async def send(self, step: str, hosts: Collection[str], more: Request | None = None) -> Reply:
        """Makes one call. Unlike `ask`, it neither retries nor updates what is known of the hosts."""
        run, batch = self.run, self.batch
        own = {name: batch.hosts[name] for name in hosts if name in batch.hosts}
        locked = (name for name, host in own.items() if host.phase is not Phase.WAITING and name not in self.released)
        request: Request = {
            "step": step,  # type: ignore[typeddict-item]
            "balancer": self.options,
            "servers": [
                _with_unfinished(each, own.get(each["host"])) for each in self.servers if each["host"] in hosts
            ],
            "run": batch.id,
            "timeout": batch.settings.put_back_timeout,
            "min_available": batch.settings.take_out_min_available,
            "backups": sorted(self.backups),
            "owner": run.owner,  # type: ignore[typeddict-item]
            "take_over": sorted(run.dead_owners),
            "taken_out": sorted(name for name, host in own.items() if host.taken_out),
            "served": sorted(self.served.intersection(hosts)),
            "entries": [self.entries[name] for name in locked if name in self.entries and self.touched],
            "releases": run.releases_at_once,
            "await_certainty": not run.allow_exposure,
        }
        if run.cordoning or (own and all(host.phase is Phase.CORDONED for host in own.values())):
            request["cordon"] = run.cordoning or "keep"
        request.update(more or {})
        reply = await run.world.call(self.machine, request, run.check_mode)
        for warning in reply.get("warnings", ()):
            run.world.warn(warning)
        return reply

    async def ask(self, step: str, hosts: list[str], more: Request | None = None) -> Reply:
        """Makes a call, and repeats it after a takeover, a skipped host or newly counted backup servers.

        The reply is empty if no host is left to ask about, or the balancer is optional and down.
        """
        run = self.run
        while (hosts := [name for name in hosts if name not in self.missing]) and not self.absent:
            is_early = step != "undo" and self.batch.hosts[hosts[0]].phase in (Phase.WAITING, Phase.LEAVING)
            known = len(run.dead_owners), len(self.backups)
            reply = await self._observed(step, hosts, more, is_early)
            cause = reply.get("cause")
            cordons = [each for each in ownership.recorded(reply, self.machine) if each.cordon and not run.cordoning]
            if cause == "locked" and cordons and step != "release":
                if not self._skip_cordoned(cordons):
                    return reply | {
                        "msg": f"{cordons[0].host} was cordoned {ownership.whose(cordons[0])}. {CORDON_ADVICE}"
                    }
                hosts = [name for name in hosts if self.batch.hosts[name].phase is not Phase.CORDONED]
                continue
            if cause == "locked" and (refusal := ownership.contest(run, ownership.recorded(reply, self.machine))):
                reply["msg"] = refusal
                return reply
            if cause == "floor" and (backups := [each for each in reply.get("roster", ()) if each["backup"]]):
                self.backups.update(await run.world.identify(backups))
            self.judge_exposure(reply)
            if cause == "not_found" and not is_early and reply.get("missing") in hosts:
                self.missing.add(reply["missing"])
                gone = {reply["missing"]}.difference(self.batch.in_phase(Phase.CORDONED))
                self.batch.fail(gone, f"it is not found on {self.machine}: {reason(reply)}")
            elif cause == "unavailable" and self.optional:
                self.absent = True
                run.world.warn(f"Skipping the optional balancer {self.machine}: {reply['msg']}")
            elif cause not in ("locked", "floor") or known == (len(run.dead_owners), len(self.backups)):
                return reply
        return {}

    def _skip_cordoned(self, cordons: list[Recorded]) -> bool:
        """Skips hosts that were cordoned after the plan was made. Returns False if it cannot.

        It cannot once their tasks have begun, or in a role, which has no way to keep the play's tasks off a host.
        """
        phases = {self.batch.hosts[each.host].phase for each in cordons}
        if not phases <= BEFORE_TASKS or self.run.owner["by"] != "playbook":
            return False
        for entry in (each for each in cordons if self.batch.hosts[each.host].phase is not Phase.CORDONED):
            self.run.recorded[entry.host] = entry
            self.batch.move([entry.host], Phase.CORDONED)
            self.run.world.say(f"{entry.host}: skipped, since it was cordoned {ownership.whose(entry)}")
        return True

    async def _observed(self, step: str, hosts: list[str], more: Request | None, is_early: bool) -> Reply:
        try:
            reply = await self.send(step, hosts, more)
        except asyncio.CancelledError:
            self._observe(hosts, {"changed": step not in ("survey", "check")}, is_early)
            raise
        self._observe(hosts, reply, is_early)
        return reply

    def _observe(self, hosts: list[str], reply: Reply, is_early: bool) -> None:
        self.touched |= reply.get("changed", False)
        for name in hosts:
            self.batch.hosts[name].lost_connections += reply.get("lost_connections", 0)
        if "entries" in reply:
            self.entries = {name: each for name, each in self.entries.items() if name not in hosts} | reply["entries"]
            self.serving = self.serving.difference(hosts).union(reply["serving"])
            self.pools.update(reply["pools"])
            self.unknown.difference_update(hosts)
        elif not self.run.check_mode and (reply.get("changed") or not is_early):
            # Whatever keeps it from answering, such as a reload, may have put the hosts back.
            self.unknown.update(hosts)


def _with_unfinished(server: ServerOptions, host: Host | None) -> ServerOptions:
    if host and host.handlers is not None:
        server = server | {"handlers": list(host.handlers)}
    return server | {"has_bad_build": False} if host and host.has_bad_build is False else server


def turns(balancers: Iterable[Balancer]) -> list[list[Balancer]]:
    """The balancers that can work side by side, in the order in which they do."""
    found: dict[tuple[int, int], list[Balancer]] = {}
    taken: dict[int, Counter[Hashable]] = {}
    for balancer in balancers:
        counts = taken.setdefault(balancer.RANK, Counter())
        turn = max(counts[need] for need in balancer.needs)
        for need in balancer.needs:
            counts[need] = turn + 1
        found.setdefault((balancer.RANK, turn), []).append(balancer)
    return [found[key] for key in sorted(found)]


async def together(
    balancers: Iterable[Balancer], phase: Phase, work: Callable[[Balancer, list[str]], Awaitable[None]]
) -> None:
    """Each works on those of its hosts that are in this phase."""
    await asyncio.gather(*(work(each, hosts) for each in balancers if (hosts := each.in_phase(phase))))
