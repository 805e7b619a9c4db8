# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What a task of the user's play means for a rollout."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

# These change nothing on a host.
HARMLESS = (
    "assert",
    "debug",
    "fail",
    "gather_facts",
    "group_by",
    "include_vars",
    "meta",
    "set_fact",
    "setup",
    "validate_argument_spec",
)
WAITING = ("async_status", "wait_for", "pause", "include_tasks", "include_role")
LEFT_RUNNING = (
    "The task {!r} has `poll: 0`, and so may still run when its host is back. Wait for it, as with async_status or "
    "wait_for, or set rolling_allow_exposure"
)
RESTARTING = ("reboot", "service", "systemd", "systemd_service", "sysvinit")
UNROLLED = (
    "The later play {!r} would run on these hosts while they serve, and its task {!r} may restart them. Write "
    "`- import_playbook: sluice.lb.roll_next_play` above each play that needs a drain"
)
RUN_ONCE = (
    "The task {!r} has run_once, and would run once in each batch. Move it to a play of its own, or give this play "
    "a `serial` if that is meant"
)


def action(task: Any) -> str:
    return str(task.action).removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")


def needs_lockstep(task: Any) -> Iterator[str]:
    """The task's keywords or actions that need all hosts to run it together, which a sliding window does not do."""
    yield from (keyword for keyword in ("run_once", "throttle") if getattr(task, keyword))
    yield from {action(task)}.intersection(("pause", "add_host"))
    yield from {str(task.args.get("_raw_params"))}.intersection(
        ("end_play", "end_batch") if action(task) == "meta" else ()
    )


def must_run_once(task: Any) -> bool:
    """Whether repeating a run_once task in each batch would matter. It does for set_fact, as of a timestamp."""
    is_harmless = action(task) in HARMLESS and action(task) != "set_fact"
    return bool(task.run_once) and not is_harmless


def may_restart(task: Any) -> bool:
    if action(task) in RESTARTING:
        return task.args.get("state") != "started" and (action(task) == "reboot" or "state" in task.args)
    return bool(task.notify)


def left_running(tasks: list[Any]) -> Iterator[Any]:
    """The tasks with `poll: 0` that are not followed by any task that could wait for them."""
    for task in reversed(tasks):
        if task.until or action(task).rpartition(".")[2].startswith(WAITING):
            return
        if task.async_val and str(task.poll) == "0":
            yield task
