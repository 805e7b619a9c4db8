# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Decides which instances to start, to wait for and to go on without. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

# EC2's reads lag behind its changes. An instance that reads as stopped this long after its start has stopped again.
LAG_SECONDS = 60
# These are about the caller or about EC2, and a rerun can get past them. Any other code is about the instance.
GENERAL_CODES = {
    *("AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "Blocked", "OptInRequired"),
    *("AuthFailure", "ExpiredToken", "InvalidClientTokenId", "RequestExpired", "SignatureDoesNotMatch"),
    *("RequestLimitExceeded", "Throttling", "ThrottlingException"),
    *("InternalError", "InternalFailure", "ServerInternal", "ServiceUnavailable", "Unavailable"),
}


class Instance(NamedTuple):
    id: str
    state: str
    reason: str = ""
    stack: str = ""
    address: str = ""


class Plan(NamedTuple):
    start: list[str]
    wait: list[str]
    # With the reason for each.
    cannot_start: dict[str, str]


def is_refusal(code: str) -> bool:
    """Whether EC2 will not start this instance. botocore gives the HTTP status for a reply that has no code."""
    return bool(code) and not code.isdigit() and code not in GENERAL_CODES


def outside(instances: Iterable[Instance], stack: str) -> list[str]:
    """The stack's own instances may carry the cluster's tag too, and go with the stack."""
    return [instance.id for instance in instances if instance.stack != stack]


def plan(
    instances: Iterable[Instance], started: Mapping[str, float], refused: Mapping[str, str], now: float, deadline: float
) -> Plan:
    """`started` has the time of each accepted start. After the deadline, only pending instances are waited for."""
    result, is_late = Plan([], [], {}), now >= deadline
    for instance in instances:
        if instance.state == "running":
            continue
        if instance.state == "pending":
            result.wait.append(instance.id)
        elif instance.id in refused:
            result.cannot_start[instance.id] = refused[instance.id]
        elif instance.state == "stopped" and instance.id not in started:
            result.start.append(instance.id)
        elif is_late or (instance.state == "stopped" and now >= started[instance.id] + LAG_SECONDS):
            result.cannot_start[instance.id] = f"it is {instance.state}: {instance.reason or 'no reason given'}"
        else:
            result.wait.append(instance.id)
    return result
