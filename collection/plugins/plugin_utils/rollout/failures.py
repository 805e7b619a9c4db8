# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a failure does to a host and to the run. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .state import Batch, Host, Phase, Run, Stage

TOO_MANY = "More hosts have failed than rolling_max_failures allows."


def fail(run: Run, batch: Batch, name: str, why: str) -> None:
    """The host has failed in itself."""
    host = batch.hosts[name]
    if host.phase is Phase.WATCHED and batch.stage is Stage.WATCH:
        for balancer in (batch.balancers[index] for index in batch.of_kind("haproxy", "ipvs")):
            balancer.to_eject.update({name}.intersection(balancer.hosts) - balancer.missing)
    host.enter(Phase.FAILED, run.now)
    host.broken = True
    _count(run, name, host, f"{name} {'was not rolled back' if host.had_rollback else 'failed'}: {why}.")


def drop(run: Run, batch: Batch, name: str, why: str) -> None:
    """The host has failed before any was taken out, and is left as it is."""
    host = batch.dropped[name] = batch.hosts.pop(name)
    host.was_left_out = name in run.holds and run.holds[name].out
    for balancer in batch.balancers:
        balancer.servers = [server for server in balancer.servers if server["host"] != name]
    batch.balancers = [balancer for balancer in batch.balancers if balancer.servers and balancer.peer_of != name]
    _count(run, name, host, f"{name} failed: {why}.")


def _count(run: Run, name: str, host: Host, cause: str) -> None:
    host.blamed = True
    _add(host.causes, cause)
    _add(run.failed, name)
    if len(run.failed) <= run.max_failures:
        _add(run.tolerated, cause)
        return
    _add(run.causes, cause)
    if run.max_failures:
        _add(run.causes, TOO_MANY)


def stop(run: Run, batch: Batch, cause: str, blamed: Collection[str]) -> None:
    """No other batch may begin, however many failures are allowed."""
    _add(run.causes, cause)
    for name in blamed:
        batch.hosts[name].blamed = True
        _add(batch.hosts[name].causes, cause)


def sentence(reply: Mapping[str, Any]) -> str:
    return f"{str(reply.get('msg', 'it gave no reason')).rstrip('.')}."


def _add(items: list[str], item: str) -> None:
    if item not in items:
        items.append(item)
