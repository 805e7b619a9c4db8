# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Finds and starts EC2 instances. They are always found by their tags: a filter takes only 200 IDs."""

from __future__ import annotations

import time
from typing import Any

from ansible_collections.sluice.lb.plugins.module_utils.aws_client import ERRORS, AwsError, code_of
from ansible_collections.sluice.lb.plugins.module_utils.instance_plan import Instance, is_refusal, outside, plan

Filters = dict[str, list[str]]

ALIVE = ["pending", "running", "stopping", "stopped"]
STACK_TAG = "aws:cloudformation:stack-id"
MAX_INSTANCES = 10_000
LISTING_SECONDS = 300
BATCH = 50


def with_tag(key: str, value: str | None = None) -> Filters:
    return {"tag-key": [key]} if value is None else {f"tag:{key}": [value]}


def of_resource(stack: str, logical_id: str) -> Filters:
    return {**with_tag(STACK_TAG, stack), **with_tag("aws:cloudformation:logical-id", logical_id)}


def find(client: Any, filters: Filters) -> list[Instance]:
    deadline = time.monotonic() + LISTING_SECONDS
    wanted = [{"Name": name, "Values": values} for name, values in {**filters, "instance-state-name": ALIVE}.items()]
    found: list[Instance] = []
    for page in client.get_paginator("describe_instances").paginate(Filters=wanted, MaxResults=1000):
        found += [_instance(each) for reservation in page["Reservations"] for each in reservation["Instances"]]
        if page.get("NextToken") and (len(found) >= MAX_INSTANCES or time.monotonic() > deadline):
            raise AwsError(f"EC2's list had not ended after {len(found)} instances")
    return found


def await_end(client: Any, filters: Filters, stack: str, timeout: int, interval: int) -> list[str]:
    """Wait for the instances outside the stack to end, and return those left. Shutting down counts as ended."""
    deadline = time.monotonic() + timeout
    while True:
        left, seconds = outside(find(client, filters), stack), deadline - time.monotonic()
        if not left or seconds <= 0:
            return left
        time.sleep(min(interval, seconds))


def _instance(described: dict[str, Any]) -> Instance:
    tags = {tag["Key"]: tag.get("Value", "") for tag in described.get("Tags", [])}
    return Instance(
        id=described["InstanceId"],
        state=described["State"]["Name"],
        reason=described.get("StateReason", {}).get("Message", ""),
        stack=tags.get(STACK_TAG, ""),
        address=described.get("PublicIpAddress") or described.get("PrivateIpAddress", ""),
    )


class Starter:
    """Asks for each instance's start once."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self.started: dict[str, float] = {}
        self._refused: dict[str, str] = {}

    def run(self, filters: Filters, timeout: int, interval: int) -> tuple[list[Instance], dict[str, str]]:
        """Start the instances and wait. Returns them all, and the reason for each that cannot start."""
        deadline = time.monotonic() + timeout
        found = find(self._client, filters)
        # Wait only for the instances found now, since an autoscaler may keep adding more.
        wanted = {instance.id for instance in found}
        while True:
            now = time.monotonic()
            todo = plan(
                [instance for instance in found if instance.id in wanted], self.started, self._refused, now, deadline
            )
            if not todo.start and not todo.wait:
                return found, todo.cannot_start
            if not todo.start and now >= deadline:
                raise AwsError(
                    f"these instances did not start within {timeout} s: {', '.join(todo.wait)}. "
                    "Run again, or raise stack_teardown_start_timeout."
                )
            for first in range(0, len(todo.start), BATCH):
                self._start(todo.start[first : first + BATCH])
            if not todo.start:
                time.sleep(min(interval, deadline - now))
            found = find(self._client, filters)

    def _start(self, ids: list[str]) -> None:
        """One instance can make EC2 refuse the whole call, so a refused list is halved."""
        try:
            self._client.start_instances(InstanceIds=ids)
        except ERRORS as error:
            if not is_refusal(code_of(error)):
                raise
            if len(ids) == 1:
                self._refused[ids[0]] = str(error)
            else:
                self._start(ids[: len(ids) // 2])
                self._start(ids[len(ids) // 2 :])
        else:
            self.started.update(dict.fromkeys(ids, time.monotonic()))
