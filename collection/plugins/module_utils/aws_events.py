# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Saves a user's CloudTrail events."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from ansible_collections.sluice.lb.plugins.module_utils.aws_client import ERRORS, AwsError, is_denied

HISTORY = timedelta(days=90)
# By partition, the region of IAM. Its events and those of other global services are recorded there.
GLOBAL_REGIONS = {"aws": "us-east-1", "aws-cn": "cn-north-1", "aws-us-gov": "us-gov-west-1"}


def regions(own: str, partition: str) -> list[str]:
    return list(dict.fromkeys([own, GLOBAL_REGIONS.get(partition, own)]))


def window(created: datetime, now: datetime) -> tuple[datetime, list[str]]:
    """When the lookup starts, and a warning if that is after the stack's creation."""
    oldest = now - HISTORY
    if created >= oldest:
        return created, []
    return oldest, [
        f"CloudTrail's lookup covers {HISTORY.days} days, so the events from the stack's creation on "
        f"{created:%Y-%m-%d} until {oldest:%Y-%m-%d} are not in the evidence."
    ]


def save(
    clients: list[Any], user: str, since: datetime, dest: str, timeout: int, allow_missing: bool
) -> tuple[int, list[str]]:
    """Write one event a line, and return their number and any warnings. `dest` appears only once it has every page.

    The first client is for the stack's region. Many accounts are denied access to all other regions; with
    `allow_missing`, that is only a warning.
    """
    deadline = time.monotonic() + timeout
    partial, warnings = f"{dest}.partial", []
    saved: set[str] = set()
    with open(partial, "x", encoding="utf-8") as file:
        for client in clients:
            region = client.meta.region_name
            try:
                for event in _events(client, user, since, deadline):
                    if event["EventId"] not in saved:
                        saved.add(event["EventId"])
                        file.write(json.dumps(event, default=datetime.isoformat) + "\n")
            except ERRORS as error:
                if client is clients[0] or not is_denied(error):
                    raise AwsError(f"in {region}, after {len(saved)} events: {error}") from error
                lack = f"The evidence lacks IAM's and other global events, which are in {region}: {error}"
                if not allow_missing:
                    raise AwsError(
                        f"{lack}. Allow cloudtrail:LookupEvents there, "
                        "or set stack_teardown_allow_missing_evidence=true to go on without them."
                    ) from error
                warnings.append(lack)
        file.flush()
        os.fsync(file.fileno())
    os.rename(partial, dest)
    return len(saved), warnings


def _events(client: Any, user: str, since: datetime, deadline: float) -> Iterator[dict[str, Any]]:
    attributes = [{"AttributeKey": "Username", "AttributeValue": user}]
    for page in client.get_paginator("lookup_events").paginate(LookupAttributes=attributes, StartTime=since):
        yield from page["Events"]
        if page.get("NextToken") and time.monotonic() > deadline:
            raise AwsError("CloudTrail still had more events at the timeout. Raise stack_teardown_timeout")
