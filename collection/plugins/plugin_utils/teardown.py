# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Decides whether the role stack_teardown may take its next step. Pure.

Each gate is a function that raises Stop, or returns its task's result. `settings` has the role's variables, parsed and
without their prefix. `stack` and `instances` are the results of the role's two modules.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

Values = Mapping[str, Any]
Result = dict[str, Any]

# Every status that CloudFormation defines, by the path it takes. Any other stops the run.
STATUSES = {
    # REVIEW_IN_PROGRESS is a change set that was never run: it would stay so for ever.
    "delete": ["CREATE_FAILED", "ROLLBACK_COMPLETE", "ROLLBACK_FAILED", "REVIEW_IN_PROGRESS", "DELETE_FAILED"],
    "full": [
        *("CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_FAILED", "UPDATE_ROLLBACK_COMPLETE", "UPDATE_ROLLBACK_FAILED"),
        *("IMPORT_COMPLETE", "IMPORT_ROLLBACK_COMPLETE", "IMPORT_ROLLBACK_FAILED"),
    ],
    "wait": [
        *("CREATE_IN_PROGRESS", "ROLLBACK_IN_PROGRESS", "DELETE_IN_PROGRESS", "UPDATE_IN_PROGRESS"),
        *("UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", "UPDATE_ROLLBACK_IN_PROGRESS"),
        *("UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS", "IMPORT_IN_PROGRESS", "IMPORT_ROLLBACK_IN_PROGRESS"),
    ],
    "none": ["DELETE_COMPLETE"],
}
PATHS = {status: path for path, statuses in STATUSES.items() for status in statuses}
PLANS = {
    "delete": "only delete the stack",
    "full": "save the evidence, destroy the cluster, then delete the stack",
    "wait": "wait for it to settle, then decide",
    "none": "nothing to do",
}
# For each path, the role's task files to run, in order.
STEPS = {
    "delete": ["delete"],
    "full": ["evidence", "instances", "bastion", "balancers", "destroy", "remains", "forget", "delete"],
}

LEAVE_CLUSTER = "set stack_teardown_leave_cluster=true to delete the stack and leave them"
LOSE_EVIDENCE = "set stack_teardown_allow_missing_evidence=true to go on without"


class Stop(Exception):
    """Why the teardown must not go on, and what to do about it."""


def arguments(settings: Values, play_hosts: list[str], unmatched: str | None, check_mode: bool) -> Result:
    """`unmatched` has the patterns that match no host. Returns the statuses to wait out."""
    problems = []
    if len(play_hosts) > 1:
        problems.append("Run stack_teardown on one host, such as localhost.")
    if not re.fullmatch("[A-Za-z][-A-Za-z0-9]*|arn:[-:/A-Za-z0-9]+", str(settings["name"])):
        problems.append(
            "stack_teardown_name is not a stack name or ID: use letters, digits and hyphens, a letter first."
        )
    if not all(re.fullmatch(r"[^*?\\]+", part) for part in settings["cluster_tag"]):
        problems.append(
            "stack_teardown_cluster_tag must be KEY or KEY=VALUE, "
            "not empty and without the wildcards * ? or a backslash."
        )
    if not re.fullmatch("[A-Za-z0-9]+", str(settings["bastion_resource"])):
        problems.append("stack_teardown_bastion_resource is not a logical ID: use letters and digits.")
    if min(int(settings[name]) for name in ("timeout", "start_timeout", "poll_interval")) < 1:
        problems.append("The timeouts and stack_teardown_poll_interval must be at least 1.")
    if patterns := str(unmatched or "").strip():
        problems.append(f"stack_teardown_hosts has {patterns}, which matches no host of the inventory.")
    if problems:
        raise Stop(" ".join(problems))
    return {"busy": [] if check_mode else STATUSES["wait"]}


def path(settings: Values, stack: Values, check_mode: bool) -> Result:
    """`looks` says whether instances must be looked for before the stack is only deleted."""
    status = stack["status"]
    chosen = PATHS.get(status, "unknown")
    if chosen != "none" and (obstacle := _obstacle(settings, stack, chosen, check_mode)):
        raise Stop(f"Stack {settings['name']} {obstacle}. Nothing was changed.")
    shown = "absent" if chosen == "none" else status
    steps = [step for step in STEPS.get(chosen, []) if not (step == "remains" and settings["leave_cluster"])]
    return {
        "path": chosen,
        "plan": f"Stack {settings['name']} in {stack['region']} is {shown}: {PLANS[chosen]}.",
        "steps": [] if check_mode else steps,
        "looks": _may_have_run(stack) and (not settings["leave_cluster"] or _needs_archive(settings)),
    }


def _obstacle(settings: Values, stack: Values, chosen: str, check_mode: bool) -> str:
    status = stack["status"]
    unset = [name for name in ("cluster_tag", "cluster_dir", "destroy_command") if not settings[name]]
    if stack["root_id"]:
        return f"is nested in the stack {stack['root_id']}: retire that one"
    if chosen == "unknown":
        return f"has the unknown status {status}: check it in CloudFormation"
    if chosen == "wait" and not check_mode:
        return f"is still {status} after {settings['timeout']} s: run again later"
    if stack["protected"]:
        return "has termination protection: turn that off first"
    if chosen == "full" and unset:
        return "was built, so its cluster must go first: set " + ", ".join(f"stack_teardown_{name}" for name in unset)
    if _may_have_run(stack) and "cluster_tag" in unset and not settings["leave_cluster"]:
        return (
            f"is {status}, but its bastion may have built a cluster. "
            f"Set stack_teardown_cluster_tag to look for its instances, or {LEAVE_CLUSTER}"
        )
    return ""


def _may_have_run(stack: Values) -> bool:
    """Whether a stack that would only be deleted ever had resources."""
    return stack["status"] in STATUSES["delete"] and stack["status"] != "REVIEW_IN_PROGRESS"


def _needs_archive(settings: Values) -> bool:
    return bool(settings["archive_paths"]) and not settings["allow_missing_evidence"]


def only_delete(settings: Values, stack: Values, instances: Values) -> Result:
    start = f"Stack {settings['name']} is {stack['status']} and would only be deleted, but"
    if instances["denied"] and not settings["leave_cluster"]:
        raise Stop(
            f"{start} there is no right to look for its cluster's instances: {instances['denied']}. "
            f"Nothing was changed. Allow ec2:DescribeInstances, or {LEAVE_CLUSTER}."
        )
    if instances["cluster"] and not settings["leave_cluster"]:
        raise Stop(
            f"{start} its cluster has instances: {', '.join(instances['cluster'])}. "
            f"Nothing was changed. Destroy the cluster first, or {LEAVE_CLUSTER}."
        )
    if _needs_archive(settings) and (instances["bastions"] or instances["denied"]):
        raise Stop(
            f"{start} its bastion may still have {', '.join(settings['archive_paths'])}. "
            f"Nothing was changed. Save what you need, and {LOSE_EVIDENCE} an archive."
        )
    return {}


def bastion(settings: Values, instances: Values, missing: list[str]) -> Result:
    """`missing` has those of the archive paths and the cluster's folder that the bastion lacks."""
    folder, cluster = str(settings["cluster_dir"]), [] if settings["leave_cluster"] else instances["cluster"]
    if folder in missing and cluster:
        raise Stop(
            f"The bastion has no folder {folder}, but the cluster has instances, so the stack was kept: "
            f"{', '.join(cluster)}. Correct stack_teardown_cluster_dir, or {LEAVE_CLUSTER}, "
            f"and {LOSE_EVIDENCE} the folder."
        )
    if missing and not settings["allow_missing_evidence"]:
        raise Stop(
            f"The bastion lacks {', '.join(missing)}, so cluster and stack were kept. Correct "
            "stack_teardown_archive_paths or stack_teardown_cluster_dir, "
            f"which take no globs or variables, or {LOSE_EVIDENCE} them."
        )
    # While instances are left, repeat the destroy command even if it succeeded in an earlier run.
    return {"mode": "again" if cluster else "once"}


def destroyed(outcome: str, evidence: str) -> Result:
    if outcome not in ("destroyed", "destroyed before", "no folder"):
        raise Stop(
            f"The destroy command did not succeed ({outcome}), so the stack was kept. "
            f"Its output is destroy.log in {evidence}/cluster.tar.gz. Fix the cause and run again."
        )
    return {}


def remains(instances: Values) -> Result:
    if instances["denied"]:
        raise Stop(
            "There is no right to look for instances that the destroy command left, so the stack was kept: "
            f"{instances['denied']}. Allow ec2:DescribeInstances, or {LEAVE_CLUSTER}."
        )
    if instances["cluster"]:
        raise Stop(
            "The destroy command left instances with the cluster's tag, so the stack and its bastion were kept: "
            f"{', '.join(instances['cluster'])}. Run again to repeat the command, remove them, or {LEAVE_CLUSTER}."
        )
    return {}


def deleted(settings: Values, stack: Values, delete: Values) -> Result:
    """`delete` is the result of amazon.aws.cloudformation, which has `output` if the delete was accepted."""
    if stack["status"] != "DELETE_COMPLETE":
        cause = stack["reason"] if "output" in delete else delete.get("msg", stack["reason"])
        raise Stop(
            f"Stack {settings['name']} was not deleted: it is {stack['status']} ({cause}). Fix the cause and run again."
        )
    return {}


GATES: dict[str, Callable[..., Result]] = {
    gate.__name__: gate for gate in (arguments, path, only_delete, bastion, destroyed, remains, deleted)
}
