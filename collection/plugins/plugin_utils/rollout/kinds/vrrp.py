# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A machine that shares virtual addresses over VRRP. It sees only itself, so the controller asks its peers."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..core.balancer import PROBE_KEYS, Balancer
from ..core.messages import Inspection, Instance, Reply, Request, ServerOptions
from ..core.state import Phase
from ..core.words import listing, reason
from . import vrrp_fitness as fitness
from .haproxy import SOCKET_KEYS

# A backup that preempts does so after discarding adverts for up to four intervals.
PREEMPTING_INTERVALS = 4
# Time for the call that ends the hold to reach the machine.
SLACK_SECONDS = 5


def _unseen(why: str | None = None) -> Inspection:
    return {"instances": [], "pools": [], "unfit": why, "held": True}


@dataclass(eq=False)
class Vrrp(Balancer):
    KEYS = (*SOCKET_KEYS, "hold_connections", "hold_timeout", "record_dir")
    SERVER_KEYS = ("track_file", *PROBE_KEYS)
    RANK = 2
    HAS_PEERS = True

    peers: Sequence[Vrrp] = ()
    # Its last inspection, and whether that failed.
    seen: Inspection = field(default_factory=_unseen)
    is_silent: bool = False
    # Its instances before it left.
    before: list[Instance] = field(default_factory=list)
    # It was a backup on which nothing served, as where HAProxy is started only on the master.
    was_cold: bool = False

    @property
    def _others(self) -> fitness.Peers:
        return {peer.machine: peer.seen for peer in self.peers}

    def share(self) -> Request:
        return {"shutdown_sessions": self.batch.settings.take_out_shutdown_sessions}

    def narrowed(self, servers: list[ServerOptions], surveyed: Collection[Balancer]) -> Balancer:
        """Without the peers that the survey has shown to share no instance with it."""
        part, unrelated = super().narrowed(servers, surveyed), []
        for other in (each for each in surveyed if isinstance(each, Vrrp)):
            pairs = [
                fitness.is_same(ours, theirs) for ours in self.seen["instances"] for theirs in other.seen["instances"]
            ]
            unrelated += [other.machine] * (bool(pairs) and not any(pairs))
        part.peers = [peer for peer in part.peers if peer.machine not in unrelated]
        return part

    def turn(self) -> tuple[int, ...]:
        """First a machine that could not take over, since no other can leave until it is mended. The master is last."""
        return not self.seen["unfit"], sum(each["state"] == "master" for each in self.seen["instances"])

    def review(self, surveyed: Collection[Balancer]) -> None:
        """Warns if the machine will preempt, which moves its addresses a second time.

        With a `preempt_delay` it refuses: that move would come after the rollout, with nothing to drain connections.
        """
        peers = (peer for peer in surveyed if isinstance(peer, Vrrp) and peer is not self)
        others = [each for peer in peers for each in peer.seen["instances"]]
        for instance in (each for each in self.seen["instances"] if each["preempts"] and each["state"] == "master"):
            rivals = [each["effective_priority"] for each in others if fitness.is_same(instance, each)]
            if instance["effective_priority"] <= max(rivals, default=0):
                continue
            late = f", {instance['preempt_delay']:g} s later, which loses its open connections"
            message = (
                f"{instance['name']} preempts, so {self.machine} takes {listing(instance['addresses'])} back when "
                f"it returns{late * bool(instance['preempt_delay'])}"
            )
            if instance["preempt_delay"] and not self.run.allow_exposure:
                self.run.stop(f"{message}. Put nopreempt in place of its preempt_delay, or set rolling_allow_exposure.")
            else:
                self.run.world.warn(f"{message}. That is a second handover; see nopreempt")

    async def inspect(self, more: Request | None = None, step: str = "inspect") -> None:
        reply = await self.send(step, self.hosts, {"timeout": 0, "entries": [], **(more or {})})
        self.seen, self.is_silent = reply.get("vrrp") or _unseen(reason(reply)), bool(reply.get("failed"))

    async def survey(self, list_servers: bool = False) -> Reply:
        reply = await super().survey()
        await self.inspect()
        return reply

    async def _obstacle(self) -> str | None:
        """Why the machine cannot leave, if it cannot."""
        await self.inspect()
        if self.is_silent:
            return self.seen["unfit"]
        instances = self.seen["instances"]
        active = [instance for instance in instances if instance["state"] != "fault"]
        # Do not take a FAULT as normal under an earlier run's hold: that run's deploy may have caused it.
        if self.in_phase(Phase.LEAVING) and (active or (instances and not self.seen["held"])):
            self.before = instances
            is_backup = all(instance["state"] != "master" for instance in instances)
            self.was_cold = bool(self.seen["unfit"]) and not self.seen["pools"] and is_backup
        await asyncio.gather(*(peer.inspect({"pools": self.seen["pools"]}) for peer in self.peers if active))
        return "; ".join(dict.fromkeys(filter(None, (fitness.lack(each, self._others) for each in active)))) or None

    async def check(self, hosts: list[str]) -> None:
        if why := await self._obstacle():
            self.refuse(hosts, f"Cannot take {self.machine} out: {why}.")

    async def stop(self, hosts: list[str]) -> None:
        """Does nothing: the address moves in `drain`, after every other balancer has stopped traffic."""

    async def drain(self, hosts: list[str]) -> None:
        more = self.share() | {"timeout": self.batch.settings.take_out_timeout}
        self.judge_leaving(hosts, await self.ask("drain", hosts, more))

    async def release(self, hosts: list[str]) -> None:
        if why := await self._obstacle():
            self.released.update(hosts)
            self.batch.stop(f"Cannot take {self.machine} out: {why}.", hosts)
        else:
            await super().release(hosts)

    async def restore(self, hosts: list[str]) -> None:
        if self.run.check_mode:
            await super().restore(hosts)
            return
        await asyncio.gather(*(peer.inspect() for peer in self.peers))
        if not await self._becomes_fit():
            return
        if all(await asyncio.gather(*map(self._yields, self.peers))):
            more = self.share() | self._expectations()
            if self._returns_cold():
                more["servers"] = [{**server, "probe": False} for server in self.servers]
            self.judge_return(hosts, await self.ask("restore", hosts, more))
        await self.inspect()
        await asyncio.gather(*(peer.inspect(step="resume") for peer in self.peers))
        # Report a split brain, but do not take the machine out again. The network has learnt its MAC address, and the
        # peer would not announce its own.
        silent = [f"{each.machine} ({each.seen['unfit']})" for each in (self, *self.peers) if each.is_silent]
        problems = [f"Cannot read the VRRP state of {silent[0]} after its return."] if self.is_silent else []
        for problem in problems + fitness.two_masters(self.machine, self.seen, self._others, silent):
            self.batch.stop(problem, hosts)

    def _masters(self) -> list[Inspection]:
        """The peers that have taken over its addresses."""
        return [peer.seen for peer in self.peers if fitness.taken(self.seen, peer.seen) or not self.seen["instances"]]

    def _expectations(self) -> Request:
        faulted = [instance["name"] for instance in self.before if instance["state"] == "fault"]
        return {"pools": sorted({pool for peer in self._masters() for pool in peer["pools"]}), "faulted": faulted}

    def _expected_boost(self) -> int | None:
        """What keepalived's checks should add to the priority, if the machine preempts.

        If this run never saw it in service, the peer's figure is used, as its checks are likely the same.
        """
        was_in_service = any(each["state"] != "fault" for each in self.before)
        model = (
            self.before if was_in_service else next(filter(None, (each["instances"] for each in self._masters())), [])
        )
        return fitness.boost(model) if any(each["preempts"] for each in self.seen["instances"] or model) else None

    def _returns_cold(self) -> bool:
        """Whether the machine is unfit as it was before, and will take no address when its hold ends."""
        takes_one = any(fitness.retaken(self.seen, peer.seen) for peer in self.peers)
        return bool(self.was_cold and self.seen["unfit"] and self.seen["instances"] and not takes_one)

    async def _becomes_fit(self) -> bool:
        more = self._expectations() | {"timeout": self.batch.settings.put_back_timeout}
        if (boost := self._expected_boost()) is not None:
            more["boost"] = boost
        await self.inspect(more)
        if self._returns_cold():
            self.run.world.warn(f"{self.machine} is a backup on which nothing serves, as before: {self.seen['unfit']}")
        elif self.seen["unfit"]:
            self.batch.fail([self.machine], f"it is not fit to have its addresses: {self.seen['unfit']}")
            return False
        elif (boost := self._expected_boost()) is not None and fitness.boost(self.seen["instances"]) < boost:
            self.run.world.warn(
                f"keepalived's checks keep the priority of {self.machine} low. Should it rise, the addresses may move, "
                "and lose connections uncounted"
            )
        return True

    async def _yields(self, peer: Vrrp) -> bool:
        """Drains the peer before this machine preempts it, unless a `preempt_delay` puts that after the rollout."""
        if not (taken := [each for each in fitness.retaken(self.seen, peer.seen) if not each["preempt_delay"]]):
            return True
        seconds = max(instance["advert_interval"] for instance in taken) * PREEMPTING_INTERVALS + SLACK_SECONDS
        addresses = list(dict.fromkeys(address for instance in taken for address in instance["addresses"]))
        reply = await peer.send("yield", peer.hosts, self.share() | {"addresses": addresses, "timeout": round(seconds)})
        self.batch.hosts[self.machine].lost_connections += reply.get("lost_connections", 0)
        if reply.get("failed"):
            self.failed.add(self.machine)
            problem = f"{self.machine} stays out, since it would take its addresses back from {peer.machine}"
            self.batch.stop(f"{problem}: {reason(reply)}.", [self.machine])
        return not reply.get("failed")
