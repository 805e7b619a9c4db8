# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads a CloudFormation stack through a boto3 client, and lets every error through."""

from __future__ import annotations

import time
from typing import Any

from ansible_collections.sluice.lb.plugins.module_utils.aws_client import AwsError


def find_stack(client: Any, name: str) -> dict[str, Any] | None:
    """None only if CloudFormation says that this stack does not exist. Other errors use those words too."""
    try:
        stacks: list[dict[str, Any]] = client.describe_stacks(StackName=name).get("Stacks", [])
    except client.exceptions.ClientError as error:
        reply = error.response.get("Error", {})
        if reply.get("Code") == "ValidationError" and f"{name} does not exist" in reply.get("Message", ""):
            return None
        raise
    if len(stacks) != 1:
        raise AwsError(f"CloudFormation described {len(stacks)} stacks instead of one")
    return stacks[0]


def await_stack(client: Any, name: str, busy: list[str], timeout: int, interval: int) -> dict[str, Any] | None:
    """Wait until the status is not in `busy`, or the deadline. A nested stack is returned at once."""
    deadline = time.monotonic() + timeout
    while True:
        stack = find_stack(client, name)
        left = deadline - time.monotonic()
        if stack is None or stack["StackStatus"] not in busy or stack.get("RootId") or left <= 0:
            return stack
        time.sleep(min(interval, left))


def user_in_output(stack: dict[str, Any], key: str) -> str:
    outputs: dict[str, str] = {each["OutputKey"]: each.get("OutputValue", "") for each in stack.get("Outputs", [])}
    user = outputs.get(key, "").strip()
    if not user:
        raise AwsError(f"it has no output {key} that names a user (its outputs: {', '.join(outputs) or 'none'})")
    # CloudTrail matches the bare name, and would find nothing for an ARN.
    return user.rpartition("/")[2] if user.startswith("arn:") else user
