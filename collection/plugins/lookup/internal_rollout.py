# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
name: internal_rollout
short_description: Read the state of the rollout that is running (internal)
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - Internal. It may change or go in any release, so do not call it from your own plays.
  - Use the playbook C(sluice.lb.rolling), or the roles C(sluice.lb.take_out) and C(sluice.lb.put_back).
options:
  _terms:
    description:
      - A stage, for its visits to balancers.
      - Or V(file) or V(included), followed by the name of a variable.
      - Or V(forget), followed by a list of hosts that are gone for good.
      - Or one of the questions that the playbook asks about its hosts. Some of those note how far a host has come.
    required: true
  by:
    description: Whose state it is, V(playbook), V(role) or V(status).
    type: str
    default: playbook
"""

EXAMPLES = """
- name: Show the hosts in the order of the plan
  ansible.builtin.debug:
    msg: "{{ query('sluice.lb.internal_rollout', 'hosts') }}"
"""

RETURN = """
_list:
  description: The answer.
  type: list
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ansible import context
from ansible.plugins.lookup import LookupBase

from ..plugin_utils.rollout import chores, ending, enrolment, files, machine, playbook, retirement, roles, stages
from ..plugin_utils.rollout.chore_runner import Chores
from ..plugin_utils.rollout.state import Batch, Phase, Stage, Visit
from ..plugin_utils.rollout.store import Store
from ..plugin_utils.rollout.values import Templated

# A pattern that matches no host, and gives no warning.
NOBODY = "!all"


def _patterns(hosts: Iterable[str]) -> list[str]:
    """Without a comma, Ansible would split a name at a colon or a space."""
    return [f"{name}," for name in hosts] or [NOBODY]


def _hosts_to_play() -> list[str]:
    playbook.require_plan()
    return _patterns(name for batch in playbook.batches_to_play() for name in batch.hosts)


# What the keywords of plays and imports take.
LISTS: dict[str, Callable[[Templated], list[Any]]] = {
    "vars_files": enrolment.vars_files,
    "verification": lambda variables: [enrolment.verification(variables)],
    "hosts": lambda _variables: _hosts_to_play(),
    "serial": lambda _variables: [len(batch.hosts) for batch in playbook.batches_to_play()] or [1],
    "closing_hosts": lambda _variables: _patterns(ending.closing_hosts()),
}
# Conditions that note how far the host has come, and hold. A meta task costs a fifth of any other.
NOTES: dict[str, Callable[[Templated], None]] = {
    "enrol": enrolment.enrol,
    "loaded": enrolment.finish,
    "prepared": lambda variables: playbook.note_prepared(variables["inventory_hostname"]),
    "finished": lambda variables: playbook.note_finished(variables["inventory_hostname"]),
    "flush": roles.note_flush,
}
CONDITIONS: dict[str, Callable[[Templated], bool]] = {
    "loads": lambda _variables: enrolment.awaits_loading(),
    "gathers_facts": enrolment.gathers_facts,
    "forces_handlers": lambda _variables: bool(context.CLIARGS.get("force_handlers")),
    "prepares": lambda _variables: bool(Store().run().unprepared),
    "verifies": lambda _variables: Store().run().verifies,
    "keeps_failed_hosts": lambda _variables: machine.keeps_failed_hosts(Store().run()),
    "stopped": lambda _variables: playbook.has_stopped(),
}
CONDITIONS_OF_A_HOST: dict[str, Callable[[str], bool]] = {
    "is_unprepared": lambda host: host in Store().run().unprepared,
    "is_out": lambda host: playbook.batch_of(host).hosts[host].phase is Phase.OUT,
    "rolls_back": lambda host: playbook.batch_of(host).hosts[host].phase is Phase.ROLLING_BACK,
    "passes_over_unreachable": playbook.passes_over_unreachable,
    "all_failed": lambda host: all(state.broken for state in playbook.batch_of(host).rolled.values()),
    "is_over": lambda host: machine.is_over(Store().run(), playbook.batch_of(host)),
    "is_over_without_chores": playbook.is_over_without_chores,
}
# Those that give None are notes, and hold.
CHORES: dict[str, Callable[[Chores], Any]] = {
    "entry": Chores.entry,
    "begin_chore": Chores.begin,
    "end_chore": Chores.end,
    "chore_passes_over_unreachable": Chores.passes_over_unreachable,
    "close_chores": Chores.close,
    "chores_have_failed": Chores.have_failed,
}


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Mapping[str, Any], by: str = "playbook", **_options: Any) -> list[Any]:
        question, templated = terms[0], Templated(variables, self._templar)
        if question == "enrolled":
            return _patterns(enrolment.enrolled(templated, self._loader))
        if question == "forget":
            return retirement.calls(terms[1], variables["hostvars"])
        if question == "file":
            return [enrolment.load(terms[1], templated)]
        if question == "included":
            return [files.find(files.named(terms[1], templated))]
        if question == "chores":
            return Chores(by, templated).due()
        if question in CHORES:
            answer = CHORES[question](Chores(by, templated))
            return [True if answer is None else answer]
        if question in LISTS:
            return LISTS[question](templated)
        if question in NOTES:
            NOTES[question](templated)
            return [True]
        if question in CONDITIONS:
            return [CONDITIONS[question](templated)]
        if question in CONDITIONS_OF_A_HOST:
            return [CONDITIONS_OF_A_HOST[question](variables["inventory_hostname"])]
        return _visits(Stage(question), by, templated)


def _visits(stage: Stage, by: str, variables: Templated) -> list[dict[str, Any]]:
    host = variables["inventory_hostname"]
    kind = stages.kind_of(by, host)
    if kind is None:
        return []
    rechecks = stages.rechecks() if by == "playbook" and stage in (Stage.TAKE_OUT, Stage.SETTLE) else []
    items = [item for batch in rechecks for item in _items(kind, Stage.RECHECK, batch, host)]
    begun = stages.begin(kind, stage, variables)
    return items + (_items(kind, stage, begun[1], host) if begun else [])


def _items(kind: str, stage: Stage, batch: Batch, host: str) -> list[dict[str, Any]]:
    shared = {"by": kind, "stage": stage.value, "batch": batch.number}
    calls = (visit for visit in batch.visits if visit.step not in chores.STEPS)
    visits = [{"machine": batch.balancers[visit.balancer].machine, **visit._asdict()} for visit in calls]
    for visit in visits:
        visit["label"] = f"{visit['step']} on {visit['machine']}"
    # The first item begins the stage, so there must be one.
    visits = visits or [{"machine": host, **Visit("none", 0)._asdict(), "label": "no balancer to call"}]
    return [{**visit, **shared, "first": index == 0} for index, visit in enumerate(visits)]
