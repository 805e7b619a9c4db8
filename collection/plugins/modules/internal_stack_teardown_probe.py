#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: internal_stack_teardown_probe
short_description: Read a stack and its user's CloudTrail events (internal)
version_added: 1.0.0
description:
  - Internal. It may change or go in any release, so do not call it from your own plays.
  - Use the role C(sluice.lb.stack_teardown).
  - It changes nothing in AWS.
  - It does the two reads that C(amazon.aws) lacks. One tells an absent stack from every API error, and returns neither
    outputs nor parameters, which often contain passwords. The other looks up CloudTrail events.
  - Credentials are found as boto3 finds them.
author:
  - The sluice.lb authors (@sluice)
requirements:
  - The collection amazon.aws
  - boto3
options:
  name:
    description: The stack's name or ID.
    type: str
    required: true
  region:
    description: The AWS region. Otherwise C(AWS_REGION), then boto3's own choice.
    type: str
  profile:
    description: The AWS profile. Otherwise boto3's own choice.
    type: str
  endpoint_url:
    description: An endpoint to use in place of AWS's. Otherwise C(AWS_URL), then boto3's own choice.
    type: str
  wait_while:
    description: Wait while the stack has one of these statuses, up to O(timeout). A nested stack is not waited for.
    type: list
    elements: str
    default: []
  timeout:
    description: Seconds allowed for the wait, and for reading the events.
    type: int
    default: 3600
  poll_interval:
    description: Seconds between two looks at the stack.
    type: int
    default: 10
  user_output:
    description: The stack output that names the user whose events to save.
    type: str
  events_dest:
    description:
      - A new file for that user's events since the stack's creation, one JSON object a line.
      - They are those of the last 90 days, in the stack's region and in the one that records global events.
    type: str
  allow_missing_evidence:
    description: Whether to go on when there is no right to read the global events.
    type: bool
    default: false
    version_added: 1.1.0
"""

EXAMPLES = r"""
- name: Read a stack once it is no longer being created
  sluice.lb.internal_stack_teardown_probe:
    name: demo
    wait_while: [CREATE_IN_PROGRESS]
"""

RETURN = r"""
status:
  description: The stack's status. An absent stack has C(DELETE_COMPLETE).
  returned: success
  type: str
reason:
  description: CloudFormation's reason for that status.
  returned: success
  type: str
id:
  description: The stack's ID.
  returned: when the stack exists
  type: str
root_id:
  description: The ID of the top stack that this one is nested in, or null.
  returned: success
  type: str
  version_added: 1.1.0
protected:
  description: Whether termination protection is on.
  returned: success
  type: bool
region:
  description: The region that was asked.
  returned: success
  type: str
endpoint_url:
  description: The endpoint that was asked.
  returned: success
  type: str
events:
  description: The number of events saved.
  returned: with I(events_dest)
  type: int
"""

from datetime import datetime, timezone
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.sluice.lb.plugins.module_utils import aws_client, aws_events, aws_reader


def save_events(module: AnsibleModule, stack: dict[str, Any], regions: list[str]) -> int:
    params = module.params
    user = aws_reader.user_in_output(stack, params["user_output"])
    since, too_old = aws_events.window(stack["CreationTime"], datetime.now(timezone.utc))
    # CloudTrail allows two lookups a second; the adaptive mode slows down to that.
    retries = {"mode": "adaptive", "max_attempts": 10}
    trails = [aws_client.connect(module, "cloudtrail", region, retries=dict(retries)) for region in regions]
    dest, allow_missing = params["events_dest"], params["allow_missing_evidence"]
    count, denied = aws_events.save(trails, user, since, dest, params["timeout"], allow_missing)
    for warning in (*too_old, *denied):
        module.warn(warning)
    return count


def probe(module: AnsibleModule) -> dict[str, Any]:
    params = module.params
    client = aws_client.connect(module, "cloudformation")
    timeout = params["timeout"]
    stack = aws_reader.await_stack(client, params["name"], params["wait_while"], timeout, params["poll_interval"])
    stack = stack or {"StackStatus": "DELETE_COMPLETE"}
    result = {
        "status": stack["StackStatus"],
        "reason": stack.get("StackStatusReason", "no reason given"),
        "id": stack.get("StackId"),
        "root_id": stack.get("RootId"),
        "protected": stack.get("EnableTerminationProtection", False),
        "region": client.meta.region_name,
        "endpoint_url": params["endpoint_url"] or None,
    }
    if params["events_dest"] and not module.check_mode:
        result["events"] = save_events(module, stack, aws_events.regions(result["region"], client.meta.partition))
    return result


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "name": {"type": "str", "required": True},
            "wait_while": {"type": "list", "elements": "str", "default": []},
            "user_output": {"type": "str"},
            "events_dest": {"type": "str"},
            "allow_missing_evidence": {"type": "bool", "default": False},
            **aws_client.OPTIONS,
        },
        required_together=[("user_output", "events_dest")],
        supports_check_mode=True,
    )
    aws_client.require_libraries(module)
    try:
        result = probe(module)
    except aws_client.ERRORS as error:
        job = "save the CloudTrail events of" if module.params["events_dest"] else "read"
        module.fail_json(msg=f"Could not {job} stack {module.params['name']}: {error}")
    module.exit_json(changed=bool(module.params["events_dest"]), **result)


if __name__ == "__main__":
    main()
