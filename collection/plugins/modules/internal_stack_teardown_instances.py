#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: internal_stack_teardown_instances
short_description: Find and start a stack's bastion and its cluster (internal)
version_added: 1.1.0
description:
  - Internal. It may change or go in any release, so do not call it from your own plays.
  - Use the role C(sluice.lb.stack_teardown).
  - Unlike C(amazon.aws), it tells errors apart by their codes, takes more than 200 instances, and goes on without one
    that cannot start.
  - Credentials are found as boto3 finds them.
author:
  - The sluice.lb authors (@sluice)
requirements:
  - The collection amazon.aws
  - boto3
options:
  step:
    description:
      - V(look) finds the cluster and the bastion.
      - V(start) starts the bastion and then the cluster.
      - V(await_end) waits until the cluster has no instances, and returns those that are left at the timeout.
    type: str
    required: true
    choices: [look, start, await_end]
  stack_id:
    description: The stack's ID.
    type: str
    required: true
  cluster_tag:
    description: The key of the cluster's tag, and optionally its value. Only V(look) takes an empty list.
    type: list
    elements: str
    required: true
  bastion_resource:
    description: The bastion's logical ID.
    type: str
    default: Bastion
  region:
    description: The AWS region. Otherwise C(AWS_REGION), then boto3's own choice.
    type: str
  profile:
    description: The AWS profile. Otherwise boto3's own choice.
    type: str
  endpoint_url:
    description: An endpoint to use in place of AWS's. Otherwise C(AWS_URL), then boto3's own choice.
    type: str
  timeout:
    description: Seconds allowed for the bastion to start, and again for the cluster to start or to end.
    type: int
    default: 3600
  poll_interval:
    description: Seconds between two looks at the instances.
    type: int
    default: 10
"""

EXAMPLES = r"""
- name: Look for a cluster
  sluice.lb.internal_stack_teardown_instances:
    step: look
    stack_id: "{{ stack.id }}"
    cluster_tag: [kubernetes.io/cluster/demo, owned]
"""

RETURN = r"""
cluster:
  description: The IDs of the instances that have the tag and are not the stack's own.
  returned: success
  type: list
  elements: str
bastions:
  description: The IDs of the stack's instances that have the bastion's logical ID.
  returned: by V(look)
  type: list
  elements: str
denied:
  description: EC2's error if permission was denied, in which case the lists may be incomplete. Otherwise empty.
  returned: by V(look) and V(await_end)
  type: str
bastion_id:
  description: The bastion's instance ID.
  returned: once it runs
  type: str
bastion_address:
  description: Its public address, or else its private one.
  returned: once it runs
  type: str
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.sluice.lb.plugins.module_utils import aws_client, aws_instances, instance_plan
from ansible_collections.sluice.lb.plugins.module_utils.aws_client import AwsError
from ansible_collections.sluice.lb.plugins.module_utils.instance_plan import Instance


def look(module: AnsibleModule, client: Any) -> dict[str, Any]:
    params, tag = module.params, module.params["cluster_tag"]
    stack = params["stack_id"]
    result: dict[str, Any] = {"cluster": [], "bastions": [], "denied": ""}
    try:
        if tag:
            timeout = params["timeout"] if params["step"] == "await_end" else 0
            filters = aws_instances.with_tag(*tag)
            result["cluster"] = aws_instances.await_end(client, filters, stack, timeout, params["poll_interval"])
        if params["step"] == "look":
            found = aws_instances.find(client, aws_instances.of_resource(stack, params["bastion_resource"]))
            result["bastions"] = [instance.id for instance in found]
    except aws_client.ERRORS as error:
        if not aws_client.is_denied(error):
            raise
        result["denied"] = str(error)
    return result


def the_bastion(found: list[Instance], logical_id: str) -> Instance:
    if len(found) != 1:
        raise AwsError(
            f"it needs one bastion, but has {len(found)} instances with the logical ID {logical_id}. Check "
            "stack_teardown_bastion_resource. If the bastion is gone, destroy the cluster and delete the stack by hand."
        )
    return found[0]


def start(module: AnsibleModule, client: Any, starter: aws_instances.Starter) -> dict[str, Any]:
    """The bastion goes first: without it, a running cluster would only cost money."""
    params = module.params
    logical_id, timing = params["bastion_resource"], (params["timeout"], params["poll_interval"])
    filters = aws_instances.of_resource(params["stack_id"], logical_id)
    the_bastion(aws_instances.find(client, filters), logical_id)
    found, cannot_start = starter.run(filters, *timing)
    bastion = the_bastion(found, logical_id)
    if cannot_start:
        raise AwsError(f"the bastion {bastion.id} cannot start: {cannot_start[bastion.id]}")
    found, cannot_start = starter.run(aws_instances.with_tag(*params["cluster_tag"]), *timing)
    for instance, reason in cannot_start.items():
        module.warn(f"Going on without {instance}, which cannot start: {reason}")
    cluster = instance_plan.outside(found, params["stack_id"])
    return {"cluster": cluster, "bastion_id": bastion.id, "bastion_address": bastion.address}


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "step": {"type": "str", "required": True, "choices": ["look", "start", "await_end"]},
            "stack_id": {"type": "str", "required": True},
            "cluster_tag": {"type": "list", "elements": "str", "required": True},
            "bastion_resource": {"type": "str", "default": "Bastion"},
            **aws_client.OPTIONS,
        },
        supports_check_mode=True,
    )
    if len(module.params["cluster_tag"]) not in ((0, 1, 2) if module.params["step"] == "look" else (1, 2)):
        module.fail_json(msg="cluster_tag takes a key, or a key and a value")
    aws_client.require_libraries(module)
    # The adaptive mode slows down to the rate that EC2 allows.
    client = aws_client.connect(module, "ec2", retries={"mode": "adaptive"})
    starter = aws_instances.Starter(client)
    starts = module.params["step"] == "start" and not module.check_mode
    try:
        result = start(module, client, starter) if starts else look(module, client)
    except aws_client.ERRORS as error:
        job = "start the instances" if starts else "look for the cluster"
        message = f"Could not {job} of stack {module.params['stack_id']}: {error}"
        module.fail_json(msg=message, changed=bool(starter.started))
    module.exit_json(changed=bool(starter.started), **result)


if __name__ == "__main__":
    main()
