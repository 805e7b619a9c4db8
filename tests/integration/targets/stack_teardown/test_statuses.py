"""Which path each status takes, and all that is decided before any host is contacted."""

from __future__ import annotations

import re

from werkzeug import Response

from support.aws import REGION, error
from support.paths import COLLECTIONS
from support.teardown import Teardown

CLUSTER = {"cluster_tag": "cluster=a", "cluster_dir": "cluster", "destroy_command": "true", "owner": "ops"}


def test_a_stack_that_was_never_built_or_failed_to_delete_is_only_deleted(aws, teardown):
    # The unit tests have every status. These two could be taken for a busy stack, or for a delete that has failed.
    stacks = [aws.stack(status) for status in ["REVIEW_IN_PROGRESS", "DELETE_FAILED"]]
    outcomes = teardown.each([{"name": f" {stack.name} ", **CLUSTER} for stack in stacks])
    assert [outcome.error for outcome in outcomes] == [""] * len(stacks)
    assert not any(aws.exists(stack) for stack in stacks)
    assert set(aws.actions()) == {"DescribeStacks", "DescribeInstances", "DeleteStack", "DescribeStackEvents"}
    deleted = [parameters["StackName"] for action, parameters in aws.calls if action == "DeleteStack"]
    assert deleted == [stack.stack_id for stack in stacks]
    assert not (teardown.folder / "teardown-evidence").exists()


def test_a_stack_that_would_only_be_deleted_is_kept_while_its_cluster_has_instances(aws, teardown):
    kept, left = (aws.stack("CREATE_FAILED", user="student", tags=[("failed", "a")]) for each in range(2))
    node = aws.instance("failed", "a", "stopped")
    aws.ec2.terminate_instances(InstanceIds=[left.resource_map["Bastion"].id])
    stopped, deleted = teardown.each(
        [
            {"name": kept.name, "cluster_tag": "failed=a", "leave_cluster": "no"},
            {"name": left.name, "cluster_tag": "failed=a", "leave_cluster": "yes"},
        ]
    )
    assert f"but its cluster has instances: {node.id}. Nothing was changed." in stopped.error
    assert deleted.error == ""
    assert (aws.exists(kept), aws.exists(left), aws.state(node)) == (True, False, "stopped")


def test_a_stack_is_not_only_deleted_while_its_cluster_or_its_evidence_is_in_doubt(aws, teardown):
    stack = aws.stack("CREATE_FAILED", user="student")
    aws.hooks["DescribeInstances"] = lambda call: (
        "denied" in call.values() and error("DescribeInstances", "UnauthorizedOperation", "No", 403)
    )
    cases = {
        "its bastion may have built a cluster": {},
        "there is no right to look": {"cluster_tag": "denied"},
        "its bastion may still have notes": {"leave_cluster": True, "archive_paths": ["notes"]},
    }
    outcomes = teardown.each([{"name": stack.name, **case} for case in cases.values()])
    for cause, outcome in zip(cases, outcomes, strict=True):
        assert cause in outcome.error
    assert set(aws.actions()) == {"DescribeStacks", "DescribeInstances"}


def test_a_busy_stack_is_waited_for_and_then_decided_on(aws, teardown):
    failing, vanishing, stuck = map(aws.stack, ["CREATE_IN_PROGRESS", "DELETE_IN_PROGRESS", "UPDATE_IN_PROGRESS"])
    statuses = iter(["CREATE_IN_PROGRESS", "ROLLBACK_IN_PROGRESS", "ROLLBACK_COMPLETE"])
    steps = iter([lambda: None, lambda: aws.cloudformation.delete_stack(StackName=vanishing.name)])

    def advance(parameters):
        if parameters["StackName"] == failing.name:
            failing.status = next(statuses)
        elif parameters["StackName"] == vanishing.name:
            next(steps)()

    aws.hooks["DescribeStacks"] = advance
    failed, vanished, timed_out = teardown.each(
        [{"name": failing.name, **CLUSTER}, {"name": vanishing.name}, {"name": stuck.name, "timeout": 1}]
    )
    assert "is ROLLBACK_COMPLETE: only delete" in failed.output
    assert not aws.exists(failing)
    assert "is absent: nothing to do" in vanished.output
    assert "changed:" not in vanished.output
    assert "is still UPDATE_IN_PROGRESS after 1 s" in timed_out.error
    assert aws.actions()["DeleteStack"] == 1


def test_an_api_error_is_never_read_as_absent(aws, teardown):
    whole = "<DescribeStacksResponse><DescribeStacksResult><Stacks/></DescribeStacksResult></DescribeStacksResponse>"
    replies = {
        "InvalidClientTokenId": error("DescribeStacks", "InvalidClientTokenId", "The key does not exist", 403),
        "Role r does not exist": error("DescribeStacks", "ValidationError", "Role r does not exist"),
        "InternalFailure": error("DescribeStacks", "InternalFailure", "Try again", 500),
        "described 0 stacks": Response(whole),
        "Unable to parse": Response(whole[:40]),
    }
    stack, queue = aws.stack("CREATE_FAILED"), iter(replies.values())
    aws.hooks["DescribeStacks"] = lambda parameters: next(queue)
    for cause, outcome in zip(replies, teardown.each([{"name": stack.name}] * len(replies)), strict=True):
        assert f"Could not read stack {stack.name}" in outcome.error
        assert cause in outcome.error
    assert set(aws.actions()) == {"DescribeStacks"}


def test_a_stack_that_cannot_be_retired_is_left_alone(aws, teardown):
    protected = aws.stack()
    protected.enable_termination_protection = True
    root, nested = aws.stack(), aws.stack("UPDATE_IN_PROGRESS")
    aws.roots[nested.name] = root.stack_id
    cases = {
        f"is nested in the stack {root.stack_id}: retire that one": {"name": nested.name, **CLUSTER},
        "has the unknown status PAUSED": {"name": aws.stack("PAUSED").name},
        "has termination protection": {"name": protected.name, **CLUSTER},
        "set stack_teardown_cluster_tag, stack_teardown_cluster_dir, stack_teardown_destroy_command.": {
            "name": aws.stack().name,
            "cluster_dir": " ",
            "destroy_command": [],
        },
    }
    for cause, outcome in zip(cases, teardown.each(list(cases.values())), strict=True):
        assert cause in outcome.error
    assert aws.actions() == {"DescribeStacks": len(cases)}


def test_a_delete_that_did_not_happen_is_a_failure(aws, teardown):
    """amazon.aws.cloudformation calls the first two a success, and would wait for ever on the last."""
    stacks = {}
    for status in ["UPDATE_COMPLETE", "DELETE_FAILED", "DELETE_IN_PROGRESS"]:
        stack = aws.stack("CREATE_FAILED")
        stacks[stack.stack_id] = stack, status
    blind = aws.stack("CREATE_FAILED")

    def accept(parameters):
        if parameters["StackName"] == blind.stack_id:
            aws.hooks["DescribeStacks"] = deny
        else:
            stack, status = stacks[parameters["StackName"]]
            stack.status, stack.stack_status_reason = status, "It is in use"
        return Response("<DeleteStackResponse/>")

    def deny(parameters):
        return parameters["StackName"] == blind.stack_id and error("DescribeStacks", "ExpiredToken", "Expired", 403)

    aws.hooks["DeleteStack"] = accept
    names = [blind.name, *(stack.name for stack, status in stacks.values())]
    cases = [{"name": name, "leave_cluster": True} for name in names]
    cases[-1]["timeout"] = 3
    unseen, cancelled, failed, endless = teardown.each(cases)
    assert "ExpiredToken" in unseen.error
    assert "was not deleted: it is UPDATE_COMPLETE (It is in use)" in cancelled.error
    assert "was not deleted: it is DELETE_FAILED (It is in use)" in failed.error
    assert "was not deleted" in endless.error
    assert "did not complete within the requested time" in endless.error or "Timeout exceeded" in endless.error


def test_check_mode_names_the_path_and_only_reads(aws, teardown):
    plans = {
        "IMPORT_ROLLBACK_FAILED": "save the evidence, destroy the cluster, then delete the stack",
        "ROLLBACK_COMPLETE": "only delete the stack",
        "CREATE_IN_PROGRESS": "wait for it to settle, then decide",
    }
    cases = [{"name": aws.stack(status).name, **CLUSTER} for status in plans]
    *outcomes, absent = teardown.each([*cases, {"name": "no-such-stack"}], "--check")
    for (status, plan), outcome in zip(plans.items(), outcomes, strict=True):
        assert f"in {REGION} is {status}: {plan}." in outcome.output
    assert "is absent: nothing to do." in absent.output
    assert re.search(r"changed=3 .*failed=0 .*rescued=0", absent.output)
    assert aws.actions() == {"DescribeStacks": 4, "DescribeInstances": 2}
    assert not (teardown.folder / "teardown-evidence").exists()


def test_bad_input_is_refused_before_any_call(aws, teardown):
    tags = ["", "cluster=*", "=owned"]  # The unit tests have more.
    cases = [
        *(("stack_teardown_cluster_tag must be", {"name": "a", "cluster_tag": tag}) for tag in tags),
        *(("stack_teardown_name is not", {"name": name}) for name in ["", 7]),
        ("stack_teardown_bastion_resource is not", {"name": "a", "bastion_resource": "*"}),
        ("has wbe, which matches no host", {"name": "a", "hosts": ["wbe"]}),
        ("must be at least 1", {"name": "a", "poll_interval": 0}),
        ("missing required arguments: stack_teardown_name", {}),
        ("stack_teardown_timeout", {"name": "a", "timeout": "soon"}),
    ]
    for (cause, arguments), outcome in zip(cases, teardown.each([case[1] for case in cases]), strict=True):
        assert cause in outcome.error, arguments
    teardown.inventory(all={"a": {}, "b": {}})
    play = {"hosts": "all", "gather_facts": False, "roles": ["sluice.lb.stack_teardown"]}
    assert "on one host" in teardown.playbook([play], variables={"stack_teardown_name": "a"}, succeeds=False).stdout
    assert not aws.calls


def test_missing_dependencies_are_named(aws, folder):
    without_collection = Teardown(folder, aws, collections=[COLLECTIONS])
    output = without_collection.retire({"name": "a"}, succeeds=False)
    assert "needs the collection amazon.aws, which is not installed" in output

    without_boto3 = Teardown(folder, aws, PYTHONPATH=str(folder / "hidden"))
    without_boto3.write("hidden/boto3.py", "raise ImportError")
    assert "Python library (boto3)" in without_boto3.retire({"name": "a"}, succeeds=False)
    assert not aws.calls
