# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads and checks the hosts and variables of a play that is to be rolled, and builds the conductor's `Order`."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Mapping
from typing import Any

from ansible import context
from ansible.errors import AnsibleError

from ..config import balancers, files, inventory, plan, settings
from ..config.values import Problems, ReadOnce, given, inventory_hosts, is_list, items, read
from ..core.state import Batch
from ..core.trial import Watch
from ..core.words import listing
from . import owner
from .operations import Order
from .tasks import LEFT_RUNNING, RUN_ONCE, UNROLLED, action, left_running, may_restart, must_run_once, needs_lockstep
from .wrap import Wrap


class PlayVars(ReadOnce):
    """`hostvars`, with the play's own variables added for the hosts of the play."""

    def __init__(self, wrap: Wrap) -> None:
        super().__init__(wrap.hostvars)
        self._wrap, self._own = wrap, set(wrap.hosts_without_limit())

    def __missing__(self, host: str) -> Mapping[str, Any]:
        return self.setdefault(host, self._wrap.variables(host)) if host in self._own else super().__missing__(host)


class Resuming:
    """Tracks `rolling_from` across a playbook's rollouts. Those before the one that has its hosts are skipped."""

    # The hosts of `rolling_from`: `awaited` until a rollout includes them, and `reached` from then on.
    awaited: list[str] = []  # noqa: RUF012
    reached: list[str] = []  # noqa: RUF012


def vars_files(variables: Mapping[str, Any]) -> list[str]:
    value = given(variables.get("rolling_vars_files"))
    return [files.find(name) for name in (value if is_list(value) else items(value) if value else ())]


def check_play(wrap: Wrap, of_play: Any) -> None:
    """The checks that do not depend on the hosts' variables."""
    files.require_parsed_inventory(wrap.parsed_sources())
    problems, purpose = Problems(), wrap.mark.purpose
    if not wrap.hosts:
        limit = " within --limit" * bool(context.CLIARGS.get("subset"))
        problems.add(f"The pattern {listing(map(str, wrap.play.hosts))} matches no host{limit}")
    if purpose not in ("play", "status") and "rolling_hosts" not in of_play and not context.CLIARGS.get("subset"):
        verb = "roll" if purpose == "tasks" else purpose
        problems.add(f"Name the hosts to {verb} with -e rolling_hosts=PATTERN, or with --limit")
    if purpose != "status" and (tags := {"always", "tagged"}.intersection(context.CLIARGS.get("skip_tags") or ())):
        problems.add(
            f"A rollout cannot run with --skip-tags {min(tags)}, which skips the handlers and the verification"
        )
    if purpose != "status" and wrap.start_at_task():
        problems.add(
            "--start-at-task would skip tasks of the first batch, or the rollout. To resume, use -e rolling_from=HOST"
        )
    problems.raise_any()


def whole(hosts: list[str], hostvars: PlayVars, parsed: Mapping[str, Mapping[str, Any]], check_mode: bool) -> Batch:
    """One batch of all the run's hosts. `parsed` has the settings of those whose variables could be loaded."""
    run = settings.new_run(owner.this_run("playbook"), next(iter(parsed.values()), {}), check_mode)
    batch = Batch(run, uuid.uuid4().hex[:12], {name: settings.of_host(parsed.get(name, {})) for name in hosts})
    # A host that could not be reached may be cordoned, which only its balancers can tell.
    unloaded = (name for name in hosts if name not in parsed)
    readable = [
        name for name in unloaded if {each.HAS_POOLS for each in balancers.of_any_host(name, hostvars)} == {True}
    ]
    return batch.attach(balancers.balancers([*parsed, *readable], hostvars))


def for_a_cordon(hosts: list[str], hostvars: PlayVars, check_mode: bool) -> Batch:
    problems = Problems()
    parsed = {name: settings.parse(hostvars[name], problems, name) for name in hosts}
    inventory.check_spelling(hosts, hostvars, problems)
    problems.raise_any()
    batch = whole(hosts, hostvars, parsed, check_mode)
    for name, host in batch.hosts.items():
        host.watch = batch.watch = Watch(seconds=0)
        if all(each.FILE_KEYS for each in batch.balancers_of(name)):
            problems.add("has no balancer that keeps a record, and so cannot be cordoned. See sluice_balancers", name)
    if len(floorless := {name for each in batch.balancers if not each.HAS_POOLS for name in each.hosts}) > 1:
        problems.add("have a balancer without a floor, and so must be named one at a time", *sorted(floorless))
    problems.raise_any()
    return batch


def order(
    wrap: Wrap, hosts: list[str], unloaded: dict[str, str], hostvars: PlayVars
) -> tuple[Order | None, str | None]:
    """Checks all the input, and gives the report's path. A rollout that comes before `rolling_from` has no order."""
    problems, loaded, of_play = Problems(), [name for name in hosts if name not in unloaded], wrap.variables(None)
    parsed = {name: settings.parse(hostvars[name], problems, name) for name in loaded}
    agreed, first = settings.of_run(parsed, problems), hostvars[(loaded or hosts)[0]]
    inventory.check_spelling(loaded, hostvars, problems)
    if wrap.mark.purpose == "tasks":
        for name in loaded:
            files.check_loaded(hostvars[name], of_play, problems)  # type: ignore[arg-type]
        problems.raise_any()
        if not any(files.named(name, of_play) for name in ("rolling_tasks", "rolling_roles")):
            raise AnsibleError(
                "Nothing was changed. Name the tasks to run with -e rolling_tasks=FILE, or roles with rolling_roles."
            )
    problems.raise_any()
    unlisted = inventory.unlisted(loaded, hostvars, problems)
    if len(modes := {wrap.switch("check_mode", name) for name in loaded or hosts}) > 1:
        problems.add("The hosts disagree on the play's check_mode. Give it one value for all")
    batch = whole(hosts, hostvars, parsed, modes.pop())
    inventory.check_kinds(batch.balancers, batch.hosts, (), problems)
    has_extra_hosts = any(name in hostvars[host] for host in loaded for name in inventory.EXTRA_HOSTS)
    if "rolling_window" in agreed:
        _check_window(wrap, batch, has_extra_hosts, problems)
        if "rolling_max_failures" in agreed and (
            wrap.play.max_fail_percentage is not None or wrap.play.any_errors_fatal
        ):
            problems.add(
                "rolling_window cannot honour max_fail_percentage or any_errors_fatal beside rolling_max_failures. "
                "Remove them from the play"
            )
    if wrap.play.order == "shuffle" and read(first, "rolling_from"):
        problems.add("rolling_from needs an order, and the play has `order: shuffle`. Resume with --limit")
    problems.raise_any()
    if (start := _resume_point(inventory_hosts(read(first, "rolling_from"), hostvars), hosts)) is None:
        return None, agreed.get("rolling_report")
    rivals = functools.cache(lambda: inventory.rivals(first["groups"]["all"], hostvars))
    rules = plan.Rules(inventory.clusters(batch.balancers), wrap.play.serial, agreed.get("rolling_window"), rivals)
    planned = plan.plan(hosts, hostvars, start, rules)
    for task in () if batch.run.allow_exposure or not batch.balancers else left_running(_all_tasks(wrap)):
        problems.add(LEFT_RUNNING.format(str(task.get_name())))
    problems.raise_any()
    if wrap.mark.purpose == "play":
        _check_later_plays(wrap, {name for each in batch.balancers for name in each.hosts}, problems)
        _check_users_play(wrap, len(planned["batches"]), problems)
    batch.run.max_failures = settings.allowed_failures(agreed, len(planned["hosts"]))
    batch.run.rolls_back_all = agreed.get("rolling_rollback_all", False)
    asks_before_batch = has_extra_hosts or bool(wrap.mark.conditions)
    batches = [*map(plan.for_the_run, planned["batches"])]
    return Order(batch, batches, unloaded, unlisted, agreed.get("rolling_stop_after"), asks_before_batch), agreed.get(
        "rolling_report"
    )


def _all_tasks(wrap: Wrap) -> list[Any]:
    return [*wrap.selected_tasks(), *wrap.handlers()]


def _check_later_plays(wrap: Wrap, balanced: set[str], problems: Problems) -> None:
    for play in wrap.mark.unrolled:
        if task := next(filter(may_restart, wrap.selected_tasks(play)), None):
            # Its `hosts` may use a variable that only an earlier play sets.
            with contextlib.suppress(AnsibleError):
                if hosts := [name for name in wrap.hosts_of(play) if name in balanced]:
                    problems.add(UNROLLED.format(str(play.get_name()), str(task.get_name())), *hosts)


def _check_users_play(wrap: Wrap, batches: int, problems: Problems) -> None:
    wrap.have_run_once = {} if batches > 1 and not wrap.play.serial else None
    for task in _all_tasks(wrap):
        if wrap.have_run_once is not None and must_run_once(task):
            problems.add(RUN_ONCE.format(str(task.get_name())))
        if action(task) == "sluice.lb.internal_gate":
            problems.add("The play has the role take_out or put_back, which would end the rollout's drain. Remove them")
    problems.raise_any()


def check_skipped(wrap: Wrap, hostvars: PlayVars) -> None:
    """For a play that takes no host out in this run.

    If none of its hosts has a balancer, the user probably meant to roll another play, which would now run on hosts that
    serve.
    """
    problems = Problems()
    if wrap.mark.purpose == "play":
        inventory.unlisted(wrap.hosts_without_limit(), hostvars, problems)
    problems.raise_any()


def _check_window(wrap: Wrap, batch: Batch, has_extra_hosts: bool, problems: Problems) -> None:
    for task in _all_tasks(wrap):
        for keyword in needs_lockstep(task):
            problems.add(f"rolling_window cannot honour {keyword}, in the task {str(task.get_name())!r}")
    for balancer in (each for each in batch.balancers if not each.HAS_POOLS):
        problems.add(f"rolling_window needs a floor, which the type {balancer.options['type']} lacks", *balancer.hosts)
    if has_extra_hosts:
        problems.add("rolling_window cannot honour take_out_hosts. Use patching_batch_size instead")


def _resume_point(start: list[str], hosts: list[str]) -> list[str] | None:
    if not start or start == Resuming.reached:
        return []
    if not set(start).issubset(hosts) and files.playbook_folders():
        Resuming.awaited = start
        return None
    Resuming.awaited, Resuming.reached = [], start
    return start
