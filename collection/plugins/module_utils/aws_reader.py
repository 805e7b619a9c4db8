# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads a CloudFormation stack and CloudTrail events through boto3 clients, and lets every error through."""

from __future__ import annotations

import json
import os
import time
from datetime import datetime
from typing import Any


class ReadError(Exception):
    """AWS answered, but not with what was needed."""


def find_stack(client: Any, name: str) -> dict[str, Any] | None:
    """None only on CloudFormation's own word about this stack: other errors say "does not exist" too."""
    try:
        stacks: list[dict[str, Any]] = client.describe_stacks(StackName=name).get("Stacks", [])
    except client.exceptions.ClientError as error:
        reply = error.response.get("Error", {})
        if reply.get("Code") == "ValidationError" and f"{name} does not exist" in reply.get("Message", ""):
            return None
        raise
    if len(stacks) != 1:
        raise ReadError(f"CloudFormation described {len(stacks)} stacks instead of one")
    return stacks[0]


def await_stack(client: Any, name: str, busy: list[str], timeout: int, interval: int) -> dict[str, Any] | None:
    """The stack once its status is none of `busy`, or as it is at the deadline."""
    deadline = time.monotonic() + timeout
    while True:
        stack = find_stack(client, name)
        left = deadline - time.monotonic()
        if stack is None or stack["StackStatus"] not in busy or left <= 0:
            return stack
        time.sleep(min(interval, left))


def user_in_output(stack: dict[str, Any], key: str) -> str:
    outputs: dict[str, str] = {each["OutputKey"]: each.get("OutputValue", "") for each in stack.get("Outputs", [])}
    user = outputs.get(key, "").strip()
    if not user:
        raise ReadError(f"it has no output {key} that names a user (its outputs: {', '.join(outputs) or 'none'})")
    # CloudTrail matches the bare name, and would find nothing for an ARN.
    return user.rpartition("/")[2] if user.startswith("arn:") else user


def save_events(client: Any, user: str, since: datetime, dest: str, timeout: int) -> int:
    """Write one event a line and return their number. `dest` appears only once it has every page."""
    deadline = time.monotonic() + timeout
    attributes = [{"AttributeKey": "Username", "AttributeValue": user}]
    partial, count = f"{dest}.partial", 0
    with open(partial, "x", encoding="utf-8") as file:
        for page in client.get_paginator("lookup_events").paginate(LookupAttributes=attributes, StartTime=since):
            for event in page["Events"]:
                file.write(json.dumps(event, default=datetime.isoformat) + "\n")
            count += len(page["Events"])
            if page.get("NextToken") and time.monotonic() > deadline:
                raise ReadError(f"CloudTrail still had more events after {timeout} s and {count} events")
        file.flush()
        os.fsync(file.fileno())
    os.rename(partial, dest)
    return count
