"""A stack that was built: its steps, their faults, and reruns."""

from __future__ import annotations

import json
import os
import re
import signal

from support.aws import CREDENTIALS, OUTPUT_SECRET, error
from support.system import eventually, free_address
from support.teardown import MANUAL, Environment, archived

AWKWARD = "a b'\"; touch oops $HOME `id` \\t*"


def saved_events(run):
    return [json.loads(line)["EventId"] for line in (run / "cloudtrail.jsonl").read_text().splitlines()]


def test_every_step_runs_in_order_with_names_as_text_and_no_credential_logged(aws, teardown, sshd):
    env = Environment(aws, sshd, cluster_dir=AWKWARD, user="arn:aws:iam::123456789012:user/labs/student")
    notes = env.home / f"-{AWKWARD}.txt"
    notes.write_text("notes")
    events = aws.record_events("student", 120)
    events += aws.record_events("student", 2, region="us-east-1")
    aws.record_events("student", 1, age=3600)
    aws.record_events("another", 1)

    # The bastion comes back at another address.
    aws.ec2.stop_instances(InstanceIds=[env.bastion.id])
    env.bastion.nics[0].public_ip = free_address()[0]
    value = "it's, a $value=1"
    nodes = [aws.instance(env.tag, value, state) for state in ["pending", "stopping", "stopped", "running"]]
    pending, stopping = nodes[:2]
    others = [aws.instance(env.tag, "shared", "stopped"), aws.instance(f"{env.tag}-2", value, "stopped")]
    aws.instance(env.tag, value, "terminated")

    aws.terminate_when(env.runs, *nodes)
    seen = {}

    def settle(parameters):
        if value in parameters.values():
            seen["looks"] = seen.get("looks", 0) + 1
            if seen["looks"] == 2:
                aws.set_state(stopping, "stopped")
            if seen["looks"] == 4:
                seen["runs while booting"] = env.runs()
                aws.set_state(pending, "running")
                seen["states"] = [aws.state(each) for each in nodes + others]

    def note(step):
        def hook(parameters):
            seen[step] = sorted(path.name for path in teardown.evidence()[0].iterdir())

        return hook

    def throttle_once(parameters):
        return aws.actions()["LookupEvents"] == 2 and error("LookupEvents", "ThrottlingException", "Rate exceeded")

    aws.hooks = {
        "LookupEvents": throttle_once,
        "DescribeInstances": settle,
        "StartInstances": note("start"),
        "DeleteStack": note("delete"),
    }
    arguments = {
        **env.arguments,
        "owner": "ops@example.org",
        "bastion_vars": {**env.arguments["bastion_vars"], "ansible_become_password": "dummy-sudo-password"},
        "cluster_tag": f" {env.tag} = {value} ",
        "archive_paths": [notes.name, f"~/{AWKWARD}"],
        "destroy_command": ["env", "INSTALLER_TOKEN=dummy-installer-token", str(env.installer), AWKWARD],
    }
    output = teardown.retire(arguments, "-vvv", "--diff", "--connection=local")

    assert not aws.exists(env.stack)
    assert seen == {
        "start": ["cloudtrail.jsonl"],
        "looks": 5,
        "states": ["running"] * 4 + ["stopped"] * 2,
        "runs while booting": [],
        "delete": ["bastion.tar.gz", "cloudtrail.jsonl", "cluster.tar.gz"],
    }
    assert env.runs() == [AWKWARD]
    assert not list(env.home.rglob("oops"))
    (run,) = teardown.evidence()
    assert run.stat().st_mode & 0o777 == 0o700
    assert saved_events(run) == events
    assert archived(run / "bastion.tar.gz") == {str(notes): "notes", f"{env.cluster_dir}/metadata.json": "{}"}
    assert {path.rpartition("/")[2] for path in archived(run / "cluster.tar.gz")} == {"installer.log", "destroy.log"}
    for secret in [*CREDENTIALS.values(), OUTPUT_SECRET, "dummy-installer-token", "dummy-sudo-password"]:
        assert secret not in output
    assert "[WARNING]" not in output
    rights = MANUAL.read_text().partition("The role calls")[2].partition("The delete also")[0]
    assert set(re.findall(r"(\w+)`", rights)) == set(aws.actions())

    assert "changed=0" in teardown.retire(arguments)


def test_a_rerun_resumes_after_each_failure_and_keeps_the_evidence(aws, teardown, sshd):
    env = Environment(aws, sshd, "UPDATE_ROLLBACK_COMPLETE")
    spot = aws.instance(env.tag, "owned", "stopped")
    arguments = {**env.arguments, "owner": "ops", "destroy_command": "~/openshift-install destroy"}
    arguments["archive_paths"] = ["cluster/metadata.json"]  # The installer removes it.
    events = aws.record_events("student", 60)

    aws.hooks["LookupEvents"] = lambda call: "NextToken" in call and error("LookupEvents", "AccessDenied", "No")
    assert "Could not save the CloudTrail events" in teardown.retire(arguments, succeeds=False)
    assert "DescribeInstances" not in aws.actions()

    aws.hooks.clear()
    (env.home / "broken").touch()
    assert "did not succeed (exit status 1), so the stack was kept" in teardown.retire(arguments, succeeds=False)
    assert "DeleteStack" not in aws.actions()

    (env.home / "broken").unlink()
    del aws.events[1:]  # CloudTrail forgets
    aws.set_state(spot, "stopped")
    aws.terminate_when(lambda: len(env.runs()) == 2, spot)
    aws.hooks["StartInstances"] = lambda call: error("StartInstances", "IncorrectSpotRequestState", "Interrupted")
    aws.hooks["DeleteStack"] = lambda call: error("DeleteStack", "AccessDenied", "Not yours", 403)
    output = teardown.retire(arguments, succeeds=False)
    assert f"Going on without {spot.id}, which cannot start" in output
    assert "was not deleted: it is UPDATE_ROLLBACK_COMPLETE (An error occurred (AccessDenied)" in output

    aws.hooks.clear()
    teardown.retire({**arguments, "owner": ""})
    assert not aws.exists(env.stack)
    assert env.runs() == ["destroy"] * 2

    cut_short, failed, destroyed, last = teardown.evidence()
    assert [path.name for path in cut_short.iterdir()] == ["cloudtrail.jsonl.partial"]
    assert (saved_events(failed), saved_events(destroyed)) == (events, events[:1])
    assert f"{env.cluster_dir}/metadata.json" in archived(failed / "cluster.tar.gz")
    assert f"{env.cluster_dir}/installer.log" in archived(failed / "cluster.tar.gz")
    assert sorted(path.name for path in last.iterdir()) == ["bastion.tar.gz", "cluster.tar.gz"]


def test_a_missing_path_and_then_instances_that_outlive_the_command_keep_the_stack(aws, teardown, sshd):
    env = Environment(aws, sshd)
    node = aws.instance(env.tag, "owned")
    arguments = {**env.arguments, "archive_paths": ["~/ntoes"]}

    assert "The bastion lacks ~/ntoes, so cluster and stack were kept" in teardown.retire(arguments, succeeds=False)
    assert env.runs() == []

    arguments |= {"allow_missing_evidence": True, "start_timeout": 1}
    output = teardown.retire(arguments, succeeds=False)
    assert f"so the stack and its bastion were kept: {node.id}." in output
    assert "not in bastion.tar.gz: ~/ntoes" in output
    assert "DeleteStack" not in aws.actions()
    assert archived(teardown.evidence()[-1] / "bastion.tar.gz") == {f"{env.cluster_dir}/metadata.json": "{}"}

    aws.terminate_when(lambda: len(env.runs()) == 2, node)
    teardown.retire(arguments)
    assert not aws.exists(env.stack)


def test_the_destroy_command_outlasts_a_killed_run_and_is_not_run_twice(aws, teardown, sshd):
    env = Environment(aws, sshd)
    hold = env.home / "hold"
    hold.touch()
    try:
        with teardown.start(*teardown.command(env.arguments), start_new_session=True) as first:
            try:
                eventually(env.runs, "the destroy command", timeout=200)
            finally:
                os.killpg(first.pid, signal.SIGKILL)
        sshd.close_shared_connections()
        with teardown.start(*teardown.command(env.arguments)) as second:
            assert any("ASYNC POLL" in line for line in second.stdout)
            assert aws.exists(env.stack)
            hold.unlink()
            output = second.stdout.read()
    finally:
        hold.unlink(missing_ok=True)
    assert second.returncode == 0, output
    assert env.runs() == ["destroy"]
    assert not aws.exists(env.stack)


def test_without_a_folder_the_stack_goes_only_if_allowed_and_there_is_no_cluster(aws, teardown, sshd):
    empty = Environment(aws, sshd, tags=[("cluster", "7")])
    orphaned = Environment(aws, sshd)
    node = aws.instance(orphaned.tag, "owned")
    template = json.dumps({**json.loads(empty.stack.template), "Description": "updated"})
    aws.cloudformation.update_stack(StackName=empty.stack.name, TemplateBody=template)
    # Without a public address, the private one serves.
    empty.bastion.nics[0].public_ip, empty.bastion.nics[0].private_ip_address = None, sshd.address[0]

    mistyped, deleted, kept = teardown.each(
        [
            {**empty.arguments, "cluster_dir": "clutser", "cluster_tag": "cluster=7"},
            {**empty.arguments, "cluster_dir": 2024, "cluster_tag": "cluster=7", "allow_missing_evidence": True},
            {**orphaned.arguments, "cluster_dir": "x"},
        ]
    )
    assert "The bastion lacks clutser, so cluster and stack were kept" in mistyped.error
    assert deleted.error == ""
    assert "is UPDATE_COMPLETE" in deleted.output
    assert not aws.exists(empty.stack)
    assert f"has no folder x, but the cluster has instances, so the stack was kept: {node.id}." in kept.error
    assert aws.exists(orphaned.stack)
    assert empty.runs() == []
    assert not {"LookupEvents", "StartInstances", "RunInstances"} & set(aws.actions())


def test_a_fault_before_the_destroy_command_keeps_cluster_and_stack(aws, teardown, sshd):
    env, headless, slow = (Environment(aws, sshd) for each in range(3))
    aws.ec2.terminate_instances(InstanceIds=[headless.bastion.id])
    booting = aws.instance(slow.tag, "owned", "pending")
    aws.hooks["DescribeInstances"] = lambda call: (
        "denied" in call.values() and error("DescribeInstances", "UnauthorizedOperation", "No", 403)
    )
    closed = {**env.arguments["bastion_vars"], "ansible_host": free_address()[0]}
    cases = {
        "no output Student that names a user": {**env.arguments, "owner": "ops", "user_output": "Student"},
        "needs one bastion, but has 0": headless.arguments,
        "UnauthorizedOperation": {**env.arguments, "cluster_tag": "denied"},
        f"did not start within 1 s: {booting.id}": {**slow.arguments, "start_timeout": 1},
        "timed out waiting for": {**env.arguments, "bastion_vars": closed, "start_timeout": 1},
    }
    for cause, outcome in zip(cases, teardown.each(list(cases.values())), strict=True):
        assert cause in outcome.error
    assert env.runs() == []
    assert not {"DeleteStack", "RunInstances"} & set(aws.actions())
