# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the readings of one balancer say of the hosts that are watched. Pure."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from . import traffic
from .error_rates import FEWEST_FAILURES
from .messages import Count
from .state import Host
from .traffic import Flow, History, Level, Meter
from .trial import FEW_REQUESTS, Trial, failing_together

# Each server is checked at its own moment, so a fault that all share can show on them this far apart.
CHECKS_APART_SECONDS = 3
# A pool that has had traffic before counts as idle after this long without any.
IDLE_SECONDS = 1
# Once all servers have the new build, errors that they share may last this much longer than the old servers' did.
BURST_SECONDS = 1.5


class Fault(NamedTuple):
    why: str
    # All the pool's servers have the new build and are in trouble, so none could take over from another.
    is_pool_wide: bool


@dataclass
class Server(Meter):
    # True once it has no request left from before its deploy.
    is_renewed: bool = False
    # Whether it served when the pool was first read, and whether it has served since its host came back.
    served_at_first: bool = False
    has_served: bool = False
    # It was down once its host was back, and has then come up, as when a replica becomes the primary.
    was_down: bool = False
    has_joined: bool = False
    down_since: float | None = None
    # It did not serve at the reading before the last.
    has_just_returned: bool = False
    # It has gone down during the run, without the new build.
    has_fallen: bool = False
    # It has failed its watch, and has not been taken out since.
    has_failed: bool = False
    # When it last finished requests of which none failed.
    good_at: float = -math.inf
    # Its traffic without the new build, and that of the rest of the pool until then.
    earlier: Flow = field(default_factory=Flow)
    others_earlier: Flow = field(default_factory=Flow)

    def earlier_excess(self, counts_4xx: bool) -> float:
        if min(self.earlier.requests, self.others_earlier.requests) < FEW_REQUESTS:
            return 0
        return max(self.earlier.share(counts_4xx) - self.others_earlier.share(counts_4xx), 0)


@dataclass
class Pool:
    first_read: float
    history: History
    # The share of failures of all its servers, with the new build or not.
    levels: dict[bool, Level]
    servers: dict[str, Server] = field(default_factory=dict)
    # Whether it had traffic before the first reading, and whether it has had any since.
    had_traffic: bool = False
    has_traffic: bool = False
    # When a server without the new build last went up or down, or the balancer reloaded.
    unsteady_at: float = -math.inf
    # A server without the new build has gone down and come back up during the run.
    flaps: bool = False

    def is_in_a_burst(self, counts_4xx: bool, now: float) -> bool:
        """Whether its share of failures has risen only lately."""
        level, longest = self.levels[counts_4xx], self.history.levels[counts_4xx].longest_burst
        has_risen = level.since > self.first_read and level.share > self.history.share(counts_4xx) + traffic.BURST_SHARE
        return has_risen and now - level.since <= longest + BURST_SECONDS


@dataclass(eq=False)
class Readings:
    are_probes: bool
    # The hosts that had the new build before the run, so that their earlier traffic is no history.
    newer: Collection[str] = ()
    pools: dict[str, Pool] = field(default_factory=dict)
    # Each host's servers, in the last reading.
    places: dict[str, list[tuple[Pool, Server]]] = field(default_factory=dict)
    read_at: float = -math.inf
    reloads: int = 0

    def take_in(self, counts: Sequence[Count], watched: Mapping[str, Host], now: float) -> None:
        by_pool: dict[str, list[Count]] = {}
        for count in counts:
            by_pool.setdefault(count["pool"], []).append(count)
        self.places, self.read_at = {}, now
        for name, its in by_pool.items():
            if name not in self.pools:
                self.pools[name] = self._first_seen(its, now)
            self._take_in_pool(self.pools[name], its, watched, now)

    def _first_seen(self, counts: list[Count], now: float) -> Pool:
        servers = {each["server"]: Server(each, served_at_first=each["serving"]) for each in counts}
        older = [each for each in servers.values() if not self.are_probes and each.last["host"] not in self.newer]
        total = sum((traffic.whole(each.last) for each in older), Flow())
        for server in older:
            server.earlier = traffic.whole(server.last)
            server.others_earlier = total - server.earlier
        had_traffic = any(each["attempts"] for each in counts)
        return Pool(now, History(total, levels=traffic.levels(now)), traffic.levels(now), servers, had_traffic)

    def _take_in_pool(self, pool: Pool, counts: list[Count], watched: Mapping[str, Host], now: float) -> None:
        # A count names its host only once that host has been drained. The servers without one are the baseline.
        others, flows, known = Flow(), dict[str, Flow](), pool.servers
        pool.servers = {}
        for count in counts:
            name, host, serves = count["server"], count["host"], count["serving"]
            server = pool.servers[name] = known.get(name) or Server(count, served_at_first=serves)
            before, is_watched = server.last, host in watched
            server.has_just_returned = not before["serving"] and not self.are_probes
            flow = server.advance(count)
            flow = traffic.whole(count) if self.are_probes else flow
            pool.has_traffic |= bool(flow.requests or count["attempts"] != before["attempts"])
            has_reloaded = before["epoch"] != count["epoch"] and not self.are_probes
            stayed_in = before["in_service"] and count["in_service"]
            fell = stayed_in and not has_reloaded and count["downs"] > before["downs"]
            self.reloads += has_reloaded
            if has_reloaded or (host is None and (fell or (stayed_in and before["serving"] != serves))):
                pool.unsteady_at = now
            if host is None:
                server.has_fallen |= fell
                pool.flaps |= server.has_fallen and serves
                others += flow
                server.earlier += flow
                continue
            self.places.setdefault(host, []).append((pool, server))
            if is_watched:
                flows[name] = flow if self.are_probes or (server.is_renewed and before["host"] == host) else Flow()
                server.has_joined |= server.was_down and serves and not server.has_served and not server.served_at_first
                server.was_down |= count["in_service"] and not serves
                server.good_at = now if flows[name].requests and not flows[name].failed else server.good_at
                is_down = count["in_service"] and not serves and (server.has_served or server.served_at_first)
                if server.down_since is None and (is_down or (fell and server.has_served)):
                    server.down_since = now
                server.has_served |= serves
            server.has_failed &= count["in_service"]
            server.is_renewed = is_watched or not (count["in_service"] or count["open"])
        self._compare(pool, others, flows, watched, now)

    def _compare(
        self, pool: Pool, others: Flow, flows: dict[str, Flow], watched: Mapping[str, Host], now: float
    ) -> None:
        """`others` is the traffic of the servers without the new build, and `flows` that of each watched server."""
        history, total = pool.history, sum(flows.values(), others)
        history.add(others, now)
        for level in pool.levels.values():
            level.add(total, now)
        old = [each for each in _active(pool) if each.last["host"] is None]
        serving = [each for each in old if each.last["serving"]]
        if not serving and any(each.served_at_first for each in old):
            pool.unsteady_at = now
        for server in serving:
            history.most_open = max(history.most_open or 0, server.last["open"])
            server.others_earlier = history.flow - server.earlier
        for name, flow in flows.items():
            server = pool.servers[name]
            host, key = watched[str(server.last["host"])], server.last["pool"]
            if key not in host.trials:
                host.trials[key] = Trial(key, host.watch, now, history, server.earlier_excess(host.watch.counts_4xx))
            is_shared = len(flows) > 1 and pool.is_in_a_burst(host.watch.counts_4xx, now)
            compared = others if serving or others.requests else total - flow if is_shared else None
            if compared and server.has_just_returned and flow.failed >= FEWEST_FAILURES:
                compared = _at_its_worst(compared, flow.requests)
            host.trials[key].add((self, name), flow, others, history, compared)

    def is_in_a_burst(self, watched: Mapping[str, Host]) -> bool:
        its = ((pool, host) for name, host in watched.items() for pool, _server in self.places.get(name, ()))
        return any(pool.is_in_a_burst(host.watch.counts_4xx, self.read_at) for pool, host in its)

    def is_idle(self, host: str) -> bool:
        """Whether the host's pools have no traffic at all."""
        return self.read_at > -math.inf and all(
            not pool.has_traffic and (not pool.had_traffic or self.read_at - pool.first_read >= IDLE_SECONDS)
            for pool, _server in self.places.get(host, ())
        )

    def has_one_down(self, hosts: Collection[str]) -> bool:
        return any(server.down_since is not None for name in hosts for _pool, server in self.places.get(name, ()))

    def faults(self, name: str, watched: Mapping[str, Host], where: str, may_move: bool) -> Iterator[Fault]:
        """Why the host has failed, in each pool where it has. One that `may_move` need serve in only one pool."""
        now, places = self.read_at, self.places.get(name, ())
        has_moved = any(each.last["serving"] and (may_move or each.has_joined) for _pool, each in places)
        for pool, server in places:
            trial = watched[name].trials[server.last["pool"]]
            trial.mark(now)
            why = trial.failure(now)
            if server.down_since is not None and now - server.down_since >= CHECKS_APART_SECONDS:
                is_shared = pool.unsteady_at >= server.down_since - CHECKS_APART_SECONDS
                if not (has_moved or is_shared or (pool.flaps and server.last["serving"])):
                    why = why or f"it went down in {trial.pool} on {where} while it was watched"
                else:
                    server.down_since = None
                    server.has_served, server.served_at_first = (not has_moved,) * 2
            if why:
                server.has_failed = True
                yield Fault(why, self._is_pool_wide(pool, server, watched))

    def shared_faults(self, watched: Mapping[str, Host], is_final: bool) -> Iterator[tuple[str, Fault]]:
        """The faults that show only in the combined traffic of the hosts with the new build."""
        for key, pool in self.pools.items():
            servers = {str(each.last["host"]): each for each in pool.servers.values() if each.last["host"] in watched}
            trials = {name: watched[name].trials[key] for name in servers if key in watched[name].trials}
            for name, why in list(failing_together(trials, is_final)) if trials else ():
                servers[name].has_failed = True
                yield name, Fault(why, self._is_pool_wide(pool, servers[name], watched))

    def _is_pool_wide(self, pool: Pool, failing: Server, watched: Mapping[str, Host]) -> bool:
        def is_sound(server: Server) -> bool:
            host = watched.get(server.last["host"] or "")
            trial = host and host.trials.get(server.last["pool"])
            # A server that has had no request since the trouble began shows nothing.
            is_unproven = trial and pool.has_traffic and server.good_at <= pool.levels[trial.watch.counts_4xx].since
            is_in_doubt = server.has_failed or is_unproven or (trial and trial.is_suspect(self.read_at))
            return server.last["serving"] and server.down_since is None and not is_in_doubt

        rest = [each for each in _active(pool) if each is not failing]
        return bool(rest) and all(each.last["host"] is not None and not is_sound(each) for each in rest)


def _active(pool: Pool) -> list[Server]:
    """Backups are left out, since one may serve only an error page."""
    return [each for each in pool.servers.values() if each.last["in_service"] and not each.last["is_backup"]]


def _at_its_worst(baseline: Flow, requests: int) -> Flow:
    """As if all its failures were among that many requests.

    A server that came back between two readings has served for only part of that time, perhaps during a shared burst.
    """
    return replace(baseline, requests=min(baseline.requests, max(requests, baseline.failed)))
