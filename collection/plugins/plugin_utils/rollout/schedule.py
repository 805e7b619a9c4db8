# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""From the inventory's plan and what the balancers showed, to the batches of this run. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from . import failures, handover, ownership
from .ownership import Liveness
from .plan import Plan
from .state import Balancer, Batch, Host, Run, Watch
from .summary import label
from .values import listing


def schedule(run: Run, survey: Batch, plan: Plan, is_alive: Liveness) -> list[Batch]:
    """Hosts that an earlier run left out go first: until they are back, the floor may refuse any other."""
    planned = set(plan["hosts"])
    holds = [hold for name, hold in run.holds.items() if name in planned]
    if refusal := ownership.contest(run, [hold for hold in run.held if hold.host in planned], is_alive):
        run.causes.append(f"{refusal}.")
    # The user's word was about the owners that are there now, not about one who comes later.
    run.take_over = False
    run.planned = left_out = {hold.host for hold in holds}
    servers = _servers_by_host(survey)
    routers = {survey.balancers[index].machine: survey.balancers[index] for index in survey.of_kind("vrrp")}
    batches: list[Batch] = []
    for first in (True, False):
        for index, original in enumerate(plan["batches"]):
            for names in _parts([name for name in original["hosts"] if (name in left_out) == first], routers):
                number = len(batches) + 1
                hosts = {name: Host(planned_batch=index) for name in names}
                balancers = _balancers(survey, servers, names) + _peers(survey, routers, names)
                batches.append(Batch(f"{survey.id}-{number}", hosts, balancers, number, label(original)))
                for name in names:
                    if name in survey.dropped:
                        failures.drop(run, batches[-1], name, survey.dropped[name].causes[0])
                batches[-1].watch = _watch(run, survey, batches[-1])
    run.batches = len(batches)
    _warn_of_balancers_in_one_batch(run, survey, batches)
    handover.announce_preemptions(run, [router for name, router in routers.items() if name in planned])
    watchable = set(survey.watchable)
    if unwatched := [name for name, host in survey.hosts.items() if host.watch.seconds and name not in watchable]:
        run.warnings.append(f"{listing(unwatched)}: has no balancer that counts or probes, and so is not watched")
    return batches


def _parts(names: list[str], routers: Mapping[str, Balancer]) -> list[list[str]]:
    """The plan has put the hosts of the type vrrp in batches of their own."""
    if names and names[0] in routers:
        return [[name] for name in sorted(names, key=lambda name: handover.turn(routers[name]))]
    return [names] if names else []


def _peers(survey: Batch, routers: Mapping[str, Balancer], names: list[str]) -> list[Balancer]:
    if names[0] not in routers:
        return []
    peers = (peer for peer in survey.balancers if peer.peer_of == names[0])
    return [peer for peer in peers if not handover.are_strangers(routers[names[0]], routers.get(peer.machine, peer))]


def _watch(run: Run, survey: Batch, batch: Batch) -> Watch:
    """A batch is watched as one."""
    balanced = batch.watchable
    watches = {survey.hosts[name].watch for name in balanced}
    if len(watches) > 1:
        run.causes.append(
            f"{listing(balanced)}: share batch {batch.number}, and so must agree on rolling_watch, rolling_ramp, "
            "rolling_max_error_rate and rolling_min_requests."
        )
    return next(iter(watches), Watch())


def _servers_by_host(survey: Batch) -> dict[str, list[tuple[int, dict[str, object]]]]:
    servers: dict[str, list[tuple[int, dict[str, object]]]] = {}
    for index, balancer in enumerate(survey.balancers):
        for server in () if balancer.peer_of else balancer.servers:
            servers.setdefault(server["host"], []).append((index, server))
    return servers


def _balancers(
    survey: Batch, servers: dict[str, list[tuple[int, dict[str, object]]]], names: list[str]
) -> list[Balancer]:
    """The surveyed balancers of these hosts, narrowed to them."""
    narrowed: dict[int, Balancer] = {}
    for index, server in (pair for name in names for pair in servers.get(name, ())):
        if index not in narrowed:
            whole = survey.balancers[index]
            recorded, serving = whole.recorded.intersection(names), whole.serving.intersection(names)
            narrowed[index] = Balancer(
                whole.machine, whole.options, [], whole.optional, recorded, serving, set(serving)
            )
        narrowed[index].servers.append(server)
    return [narrowed[index] for index in sorted(narrowed)]


def _warn_of_balancers_in_one_batch(run: Run, survey: Batch, batches: Iterable[Batch]) -> None:
    machines = {balancer.name for balancer in survey.balancers}
    for batch in batches:
        if len(together := [name for name in batch.hosts if name in machines]) > 1:
            run.warnings.append(
                f"Batch {batch.number} holds the balancers {listing(together)}, so your tasks run on them at once. "
                "Leave them out of rolling_hosts, or give them patching_order_strategy: sequential"
            )
