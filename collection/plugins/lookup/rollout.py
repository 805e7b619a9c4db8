# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
name: rollout
short_description: Read the state of the rollout that is running
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - A part of the playbook C(sluice.lb.rolling) and its roles, which are what to use.
options:
  _terms:
    description:
      - A stage, for its visits to balancers.
      - Or V(enrol) or V(flush), which note how far the host has come.
      - Or V(file), followed by the name of a variable.
      - Or V(enrolled), V(hosts), V(serial), V(last_batch), V(stopped), V(is_out), V(all_failed) or V(forces_handlers).
    required: true
  by:
    description: Whose state it is, V(playbook) or V(role).
    type: str
    default: playbook
"""

EXAMPLES = """
- name: Show the hosts in the order of the plan
  ansible.builtin.debug:
    msg: "{{ query('sluice.lb.rollout', 'hosts') }}"
"""

RETURN = """
_list:
  description: The answer.
  type: list
"""

from collections.abc import Iterable, Mapping
from typing import Any

from ansible import context
from ansible.plugins.lookup import LookupBase

from ..plugin_utils.rollout import playbook, roles, stages
from ..plugin_utils.rollout.state import Phase, Stage
from ..plugin_utils.rollout.values import Templated

# A pattern that matches no host, and gives no warning.
NOBODY = "!all"


def _patterns(hosts: Iterable[str]) -> list[str]:
    """Without a comma, Ansible would split a name at a colon or a space."""
    return [f"{name}," for name in hosts] or [NOBODY]


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Mapping[str, Any], by: str = "playbook", **_: Any) -> list[Any]:
        question, variables = terms[0], Templated(variables, self._templar)
        if question == "file":
            return [playbook.load(terms[1], variables)]
        if question == "flush":
            roles.note_flush(variables)
            return [True]
        if question == "enrol":
            playbook.enrol(variables)
            return [True]
        if question == "enrolled":
            return _patterns(playbook.enrolled(variables))
        if question == "forces_handlers":
            return [bool(context.CLIARGS.get("force_handlers"))]
        if question == "hosts":
            playbook.require_plan()
            return _patterns(name for batch in playbook.planned_batches() for name in batch.hosts)
        if question == "serial":
            return [len(batch.hosts) for batch in playbook.planned_batches()] or [1]
        if question == "last_batch":
            return _patterns(last.rolled if (last := playbook.last_batch()) else ())
        if question == "stopped":
            return [playbook.has_stopped()]
        host = variables["inventory_hostname"]
        if question == "is_out":
            return [playbook.batch_of(host).hosts[host].phase is Phase.OUT]
        if question == "all_failed":
            return [all(state.broken for state in playbook.batch_of(host).rolled.values())]
        kind = stages.kind_of(by, host)
        if kind is None or not (begun := stages.begin(kind, Stage(question), variables)):
            return []
        batch = begun[1]
        visits = [{"machine": batch.balancers[visit.balancer].machine, **visit._asdict()} for visit in batch.visits]
        for visit in visits:
            visit["label"] = f"{visit['step']} on {visit['machine']}"
        # The first item begins the stage, so there must be one.
        visits = visits or [{"machine": host, "step": "none", "balancer": 0, "label": "no balancer to call"}]
        shared = {"by": kind, "stage": question, "batch": batch.number}
        return [{**visit, **shared, "first": index == 0} for index, visit in enumerate(visits)]
