"""The role's two modules, called directly for the cases that need no play."""

from __future__ import annotations

import json
import subprocess
import sys
import uuid
from datetime import timedelta

import pytest

from support.aws import REGION, error
from support.modules import failed, ok
from support.paths import COLLECTIONS, THIRD_PARTY

DAY = 24 * 3600


@pytest.fixture(name="run")
def run_a_module(aws, folder):
    environment = aws.environment | {"HOME": str(folder), "PYTHONPATH": f"{COLLECTIONS}:{THIRD_PARTY}"}

    def run(module, **arguments):
        command = [
            sys.executable,
            "-m",
            f"ansible_collections.sluice.lb.plugins.modules.internal_stack_teardown_{module}",
        ]
        given = json.dumps({"ANSIBLE_MODULE_ARGS": {"poll_interval": 1, "timeout": 100, **arguments}}).encode()
        done = subprocess.run(command, input=given, env=environment, stdout=subprocess.PIPE, timeout=300, check=False)
        return json.loads(done.stdout)

    return run


def refusing(ids, code, status=400):
    return lambda parameters: bool(ids & set(parameters.values())) and error("StartInstances", code, "No", status)


def test_more_instances_than_a_filter_takes_start_around_those_that_cannot(aws, run):
    stack, tag = aws.stack(user="student"), uuid.uuid4().hex
    tags = [{"ResourceType": "instance", "Tags": [{"Key": tag, "Value": ""}]}]
    reply = aws.ec2.run_instances(ImageId="ami-12345678", MinCount=202, MaxCount=202, TagSpecifications=tags)
    ids = [instance["InstanceId"] for instance in reply["Instances"]]
    try:
        aws.ec2.stop_instances(InstanceIds=ids)
        aws.hooks["StartInstances"] = refusing({ids[7]}, "IncorrectSpotRequestState")

        result = ok(run("instances", step="start", stack_id=stack.stack_id, cluster_tag=[tag]))

        filters = [{"Name": "tag-key", "Values": [tag]}, {"Name": "instance-state-name", "Values": ["stopped"]}]
        (reservation,) = aws.ec2.describe_instances(Filters=filters)["Reservations"]
        assert [instance["InstanceId"] for instance in reservation["Instances"]] == [ids[7]]
    finally:
        aws.ec2.terminate_instances(InstanceIds=ids)
    assert (result["changed"], result["cluster"]) == (True, ids)
    (warning,) = result["warnings"]
    assert f"without {ids[7]}, which cannot start: An error occurred (IncorrectSpotRequestState)" in str(warning)
    assert aws.actions()["StartInstances"] < 20


def test_an_instance_that_appears_meanwhile_is_not_waited_for(aws, run):
    stack = aws.stack(user="student")
    nodes = [aws.instance(stack.name, "owned", "stopped")]
    aws.hooks["StartInstances"] = lambda call: nodes.append(aws.instance(stack.name, "owned", "pending"))
    result = ok(run("instances", step="start", stack_id=stack.stack_id, cluster_tag=[stack.name]))
    assert [aws.state(node) for node in nodes] == ["running", "pending"]
    assert result["cluster"] == [node.id for node in nodes]


def test_a_bastion_that_cannot_start_and_a_missing_right_are_failures(aws, run):
    stack = aws.stack(user="student")
    bastion, node = stack.resource_map["Bastion"], aws.instance(stack.name, "owned", "stopped")
    aws.ec2.stop_instances(InstanceIds=[bastion.id])
    arguments = {"stack_id": stack.stack_id, "cluster_tag": [stack.name], "step": "start"}

    aws.hooks["StartInstances"] = refusing({bastion.id}, "InsufficientInstanceCapacity", 500)
    assert not failed(run("instances", **arguments), f"the bastion {bastion.id} cannot start")["changed"]
    assert aws.state(node) == "stopped"

    aws.hooks["StartInstances"] = refusing({node.id}, "UnauthorizedOperation", 403)
    assert failed(run("instances", **arguments), "UnauthorizedOperation")["changed"]


def test_a_missing_right_to_look_is_told_from_other_errors(aws, run):
    aws.hooks["DescribeInstances"] = lambda call: error("DescribeInstances", call["Filter.1.Value.1"], "No", 403)
    look = {"step": "look", "stack_id": "any"}
    assert "UnauthorizedOperation" in ok(run("instances", **look, cluster_tag=["UnauthorizedOperation"]))["denied"]
    failed(run("instances", **look, cluster_tag=["RequestExpired"]), "Could not look for the cluster")


def test_instances_that_end_after_the_destroy_command_are_waited_for(aws, run):
    tag = uuid.uuid4().hex
    aws.terminate_when(lambda: aws.actions()["DescribeInstances"], aws.instance(tag, "owned"))
    assert ok(run("instances", step="await_end", stack_id="any", cluster_tag=[tag]))["cluster"] == []
    assert aws.actions()["DescribeInstances"] == 2


def test_what_the_evidence_lacks_is_named(aws, run, folder):
    stack = aws.stack(user="student")
    stack.creation_time -= timedelta(days=200)
    events = aws.record_events("student", 1, age=89 * DAY)
    aws.record_events("student", 1, age=91 * DAY)

    def probe(code, **more):
        aws.hooks["LookupEvents"] = lambda call: aws.last_region != REGION and error("LookupEvents", code, "No")
        return run("probe", name=stack.name, user_output="UserName", events_dest=str(folder / code), **more)

    failed(probe("AccessDenied"), "set stack_teardown_allow_missing_evidence=true")
    too_old, denied = ok(probe("AccessDeniedException", allow_missing_evidence=True))["warnings"]
    assert "covers 90 days" in str(too_old)
    assert "global events, which are in us-east-1" in str(denied)
    assert [json.loads((folder / "AccessDeniedException").read_text())["EventId"]] == events

    failed(probe("UnrecognizedClientException", allow_missing_evidence=True), "in us-east-1, after 1 events")
    assert not (folder / "UnrecognizedClientException").exists()
