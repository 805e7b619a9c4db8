# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Runs in place of a play that is to be rolled: prepares the rollout, waits for it, and prints the outcome."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, ClassVar

from ansible import constants, context
from ansible.errors import AnsibleError
from ansible.utils.display import Display

from ..config import files, inventory, settings
from ..config.values import Problems, given, read
from ..core.words import listing
from ..core.world import Part
from . import enrolment, operations
from .client import ConductorError, show
from .hooks import MarkedPlay
from .jobs import COLLECTION, INTERRUPTED, Jobs
from .operations import Ending
from .playing import Playing

NO_HOST_LEFT = (
    "Nothing was changed. The `when` on the import of roll_next_play is false for every host, so the play would not "
    "run at all. To run it without a balancer, set sluice_balancers to []"
)


class Driver(Jobs):
    # Under `rolling_rollback_only`: the (host, rollback file) pairs that this playbook has already run.
    rolled_back: ClassVar[set[tuple[str, str]]] = set()

    def __init__(self, queue: Any, play: MarkedPlay) -> None:
        super().__init__(queue, play)
        # The hosts that have failed before the plan, and why.
        self.unloaded = dict.fromkeys(self.wrap.failed_earlier, "it failed in an earlier play")

    def drive(self) -> int:
        if self.wrap.mark.purpose == "status":
            return self._show_status()
        if self.wrap.mark.purpose in ("cordon", "uncordon"):
            return self._change_cordon()
        with self._catching_signals():
            try:
                ending = self._roll()
            except ConductorError:
                raise
            except AnsibleError as refusal:
                ending = self._pass_over(str(refusal.message))
            except KeyboardInterrupt:
                if self.is_rolling:
                    raise
                ending = self._pass_over(f"Nothing was changed. {INTERRUPTED}")
        self.wrap.publish(ending.report)
        self.wrap.clear_failures(
            name for name in self.unloaded if ending.report["hosts"].get(name, {}).get("state") == "cordoned"
        )
        failure = ending.report["message"] if ending.report["result"] == "failed" else None
        result = self._show(ending.lines, failure, ending.at_fault)
        if self.interruption:
            raise self.interruption
        return result

    def _enrol(self) -> None:
        wrap, of_play = self.wrap, self.wrap.variables(None)
        if wrap.mark.purpose != "play":
            wrap.loader.set_basedir(str(files.base_folder(files.named("rolling_tasks", of_play))))
        self._expect_report(
            settings.parse(wrap.variables(self.hosts[0]) if self.hosts else of_play, Problems()).get("rolling_report")
        )
        is_skipped = (not self.hosts and wrap.hosts_without_limit()) or wrap.start_at_task() == "later"
        if is_skipped and not wrap.mark.is_only_play:
            enrolment.check_skipped(wrap, self.hostvars)
            show(f"Not rolled, since the command's options skip the play: {wrap.play.get_name()}")
            self.hosts = []
            return
        enrolment.check_play(wrap, of_play)
        if unmet := dict.fromkeys(name for name in self.hosts if not wrap.meets_conditions(name)):
            if wrap.mark.purpose == "play" and wrap.mark.is_optional and len(unmet) == len(self.hosts):
                raise AnsibleError(NO_HOST_LEFT)
            Display().warning(f"{listing(unmet)}: does not meet the import's `when`, and so does not run the play")
            self.hosts = [name for name in self.hosts if name not in unmet]
        if wrap.mark.purpose == "play" and not wrap.play.serial and wrap.play.gather_facts is not False:
            # Without `serial`, each host's tasks can count on the facts of all.
            self._load(None, lambda _host: [])
            wrap.play.gather_facts = False
        first = wrap.variables(self.hosts[0]) if self.hosts else of_play
        if settings.parse(first, Problems()).get("rolling_gather_facts"):
            self._load("gather_facts.yml", lambda _host: [])
        if "rolling_vars_files" in first:
            self._load("vars_files.yml", lambda host: enrolment.vars_files(wrap.variables(host)))

    def _load(self, file: str | None, files_of: Callable[[str], list[str]]) -> None:
        if paths := {name: files_of(name) for name in self.hosts if name not in self.unloaded}:
            tasks = file and f"{COLLECTION}/playbooks/tasks/{file}"
            play = self.wrap.side_play("Load what the plan may need", tasks, has_handlers=False)
            play.gather_facts = False if file else self.wrap.play.gather_facts
            failures = self._run(play, list(paths), {"sluice_files": paths}).failures
            self.unloaded.update((name, f"{failure.why}, before the plan") for name, failure in failures.items())

    def _expect_report(self, path: str | None) -> None:
        if self.wrap.mark.purpose in ("play", "tasks") and (problem := self.perform(operations.expect_report, path)):
            raise AnsibleError(f"Nothing was changed. {problem}.")

    def _roll(self) -> Ending:
        self._enrol()
        self._keep_those_to_roll_back()
        if not self.hosts:
            return self._pass_over(None)
        if self.wrap.needs_no_drain():
            enrolment.check_skipped(self.wrap, self.hostvars)
            show(
                f"The tags select no task of this play that changes a host, so none is taken out: {listing(self.hosts)}"
            )
            hosts = [name for name in self.hosts if name not in self.unloaded]
            playing = self._run(self.wrap.users_play(None), hosts, playing=Playing(self.wrap, hosts, must_finish=False))
            failures = [*self.unloaded, *playing.failures]
            return self._pass_over(f"{listing(failures)}: failed; see above." if failures else None)
        order, path = enrolment.order(self.wrap, self.hosts, self.unloaded, self.hostvars)
        if path:
            self._expect_report(path)
        if order is None:
            Display().warning(
                f"Skipping this rollout: it comes before {listing(enrolment.Resuming.awaited)}, in rolling_from"
            )
            self.hosts = []
            return self._pass_over(None)
        self._load_users_steps(order.whole.run)
        self.is_rolling = True
        return self.perform(operations.roll, order)

    def _keep_those_to_roll_back(self) -> None:
        """Drops the hosts that are already rolled back. A second rollback would go back two releases."""
        variables = self.hostvars[self.hosts[0]] if self.hosts else {}
        if not settings.parse(variables, Problems()).get("rolling_rollback_only"):
            return
        if "rolling_rollback" in variables:
            file = str(read(variables, "rolling_rollback"))
            self.hosts = [name for name in self.hosts if (name, file) not in self.rolled_back]
            self.rolled_back.update((name, file) for name in self.hosts)
        elif self.wrap.mark.later or self.rolled_back:
            self.hosts = []

    def _load_users_steps(self, run: Any) -> None:
        """Loads the user's prepare, verify and rollback files now, so that a mistake in one takes no host out."""
        wrap, paths = self.wrap, {}
        for name in files.STEPS:
            try:
                value = given(read(self.hostvars[self.hosts[0]], name))
            except ValueError as problem:
                raise AnsibleError(f"Nothing was changed. {name} {problem}.") from None
            paths[name] = value and files.find_tasks(name, str(value))
        if path := paths["rolling_prepare"]:
            self.plays[Part.PREPARE] = wrap.side_play("Prepare the hosts while they serve", path, has_handlers=False)
        if path := paths["rolling_rollback"]:
            self.plays[Part.ROLLBACK] = wrap.side_play("Roll back", path)
        if verify := paths["rolling_verify"]:
            wrap.side_play("Verify", verify)
        self.plays[Part.DEPLOY] = wrap.users_play(None if run.check_mode else verify)
        if Part.ROLLBACK not in self.plays and (run.rolls_back_all or run.only_rolls_back):
            name = "rolling_rollback_only" if run.only_rolls_back else "rolling_rollback_all"
            raise AnsibleError(
                f"Nothing was changed. {name} needs rolling_rollback, the file of tasks that rolls back."
            )
        if run.only_rolls_back:
            self.plays = {Part.DEPLOY: self.plays[Part.ROLLBACK]}
        run.prepares, run.rolls_back = Part.PREPARE in self.plays, Part.ROLLBACK in self.plays and not run.check_mode
        run.rolls_back_all &= run.rolls_back
        # In a play of the user's own, `meta: end_host` means that the host needs no more.
        self.must_finish = wrap.mark.purpose == "tasks" or bool(verify) or run.only_rolls_back

    def _pass_over(self, failure: str | None) -> Ending:
        if not failure and not self.wrap.mark.later and (awaited := enrolment.Resuming.awaited):
            failure = f"{listing(awaited)}: cannot resume from a host that is not in the plan of any rollout"
            failure += ". Check rolling_from and --limit"
        causes = {name: self.unloaded.get(name, "") for name in self.hosts}
        return self.perform(operations.pass_over, causes, failure, bool(context.CLIARGS.get("check")))

    def _show(self, lines: list[str], failure: str | None, at_fault: list[str]) -> int:
        if lines:
            show("\n".join(["", *lines]))
        if failure:
            sys.stdout.flush()
            Display().display(failure, color=constants.COLOR_ERROR, stderr=True)
        return self.wrap.result((at_fault or self.hosts[:1]) if failure else None)

    def _change_cordon(self) -> int:
        self._enrol()
        if self.unloaded or not self.hosts:
            return self._show([], " ".join(f"{name}: {why}." for name, why in self.unloaded.items()), [])
        whole = enrolment.for_a_cordon(self.hosts, self.hostvars, bool(context.CLIARGS.get("check")))
        with self._catching_signals():
            self.is_rolling = True
            result = self._show([], *self.perform(operations.change_cordon, whole, self.wrap.mark.purpose == "cordon"))
        if self.interruption:
            raise self.interruption
        return result

    def _show_status(self) -> int:
        self._enrol()
        loaded, problems = [name for name in self.hosts if name not in self.unloaded], Problems()
        inventory.check_spelling(loaded, self.hostvars, problems)
        problems.raise_any()
        whole = enrolment.whole(loaded, self.hostvars, {name: {} for name in loaded}, check_mode=False)
        lines, gaps = self.perform(operations.show_status, whole)
        return self._show(
            lines, " ".join([*(f"{name} is not shown: {why}." for name, why in self.unloaded.items()), *gaps]), []
        )
