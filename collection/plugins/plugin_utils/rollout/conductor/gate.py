# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A gate: the task of take_out or put_back that calls the conductor, as one host runs it."""

from __future__ import annotations

import uuid
from collections import Counter
from typing import Any

from ansible import context
from ansible.errors import AnsibleError
from ansible.playbook.task import Task

from ..config import balancers, inventory, settings
from ..config.values import Problems, ReadOnce, Templated, inventory_hosts, names, plain, read
from ..core.messages import Listed
from ..core.state import Batch, Settings
from ..core.trial import Watch
from . import owner, roles
from .client import Client

# Under these, each host runs a role by itself. Other collections' variants end in the same words.
UNORDERED_STRATEGIES = ("free", "host_pinned")
# How often each host has reached put_back. It is counted at a `meta: flush_handlers`, which Ansible evaluates for every
# host even under `run_once`. The main process counts, and the workers inherit the counts as they fork.
FLUSHES: Counter[str] = Counter()


class Gate(Client):
    def __init__(self, task: Any, variables: Templated) -> None:
        self.task, self.variables, self.hostvars = task, variables, ReadOnce(variables["hostvars"])
        self.host, self.in_play = plain(variables["inventory_hostname"]), plain(variables["ansible_play_batch"])
        self.is_alone = task.play.strategy.endswith(UNORDERED_STRATEGIES)
        keywords = task.become, task.become_user, task.become_method, task.remote_user, task.connection
        # The scope passes through templates. The prefix keeps them from converting it to another type.
        self.scope = f"role-{uuid.uuid5(uuid.NAMESPACE_OID, str(keywords))}"

    def enter(self, gate: str) -> dict[str, Any]:
        self.gate, variable = gate, f"{gate}_hosts"
        self.named = names(read(self.variables, variable))
        if self._is_deselected():
            return {}
        mates = [] if self.is_alone else self.in_play
        return self.perform(roles.arrive, roles.Arrival(gate, self.task._uuid, self.host, self.named, mates))

    def _is_deselected(self) -> bool:
        """A gate is tagged `always`, or --tags would run the tasks around it on hosts that serve.

        That must not overrule tags that the user has given the role, or make it act on hosts of another play.
        """
        # A blank task in the gate's place shows which tags the gate inherits.
        play, around = self.task.play, Task(block=self.task._parent)
        around.set_loader(self.task.get_loader())
        is_users_choice = set(around.tags).difference(play.tags) or set(self.named).isdisjoint(self.in_play)
        return bool(is_users_choice) and not around.evaluate_tags(
            play.only_tags, play.skip_tags, self.variables.templar.available_variables
        )

    def identify(self, servers: list[Listed]) -> list[str]:
        return inventory.identify(servers, self.variables["groups"]["all"], self.hostvars)

    def read_request(self) -> roles.Request | str:
        try:
            return self._request()
        except AnsibleError as refusal:
            return str(refusal.message)

    def _request(self) -> roles.Request:
        variables, hostvars, problems = self.variables, self.hostvars, Problems()
        hosts = inventory_hosts(self.named, hostvars)
        if self.is_alone and set(hosts).intersection(self.in_play) - {self.host}:
            problems.add(
                f"sluice.lb.{self.gate} needs the linear strategy, unless {self.gate}_hosts is each host alone"
            )
        balancers.require_unshadowed(self.host, variables, hostvars)
        parsed = settings.parse(variables, problems)
        # Treat a variable that has the role's default as unset, or a misspelling of it would go unnoticed.
        unset = [name for name, default in Settings()._asdict().items() if parsed.get(name) == default]
        inventory.check_spelling(hosts, hostvars, problems, set(variables).difference(hostvars[self.host], unset))
        problems.raise_any()

        run = settings.new_run(owner.this_run("role"), parsed, bool(self.task.check_mode))
        run.releases_at_once = self.gate == "take_out" and set(hosts).isdisjoint(self.in_play)
        batch = Batch(run, uuid.uuid4().hex[:12], {name: settings.of_host(parsed) for name in hosts})
        # Hosts outside the play get no ramp: whatever puts them back might not restore their full weight.
        batch.attach(balancers.balancers(hosts, hostvars)).watch = (
            Watch(seconds=0) if run.releases_at_once else settings.watch(parsed)
        )
        running = {self.host, *([] if self.task.run_once else self.in_play)}
        whole_play = plain(variables["ansible_play_hosts_all"]) if set(hosts).intersection(self.in_play) else []
        unlisted, others = {}, []
        if self.gate != "forget":
            inventory.check_kinds(batch.balancers, batch.hosts, set(hosts) - running, problems)
            self._check_floorless(batch, problems)
        if self.gate == "take_out" and not all(inventory.has_balancers(hostvars[name]) for name in hosts):
            everyone = list(dict.fromkeys([*hosts, *whole_play]))
            unlisted = {
                name: each for name, each in inventory.unlisted(everyone, hostvars, problems).items() if name in hosts
            }
            others = [each for each in balancers.balancers(everyone, hostvars) if each.HAS_POOLS]
        problems.raise_any()
        failed = {name: hostvars[name].get("ansible_failed_task") for name in hosts if name in self.in_play}
        return roles.Request(
            batch,
            self.in_play,
            running,
            dict(FLUSHES),
            {name: plain(task["uuid"]) for name, task in failed.items() if task},
            unlisted,
            others,
            parsed.get("rolling_report"),
            whole_play,
            plain(variables["ansible_play_hosts"]) if whole_play else [],
            starts_at_task=bool(context.CLIARGS.get("start_at_task")),
        )

    def _check_floorless(self, batch: Batch, problems: Problems) -> None:
        """Refuses to take out several hosts at once from a balancer that has no floor.

        It looks at the play's whole batch, because hosts that each name only themselves still go out together.
        """
        if all(each.HAS_POOLS for each in batch.balancers):
            return
        found = balancers.balancers(dict.fromkeys([*batch.hosts, *self.in_play]), self.hostvars)
        if len(routers := inventory.clusters(found)) > 1:
            problems.add("hosts of the type vrrp must go out one at a time, as with serial: 1", *routers)
        driven = dict.fromkeys(name for each in found if each.FILE_KEYS for name in each.hosts)
        if self.gate == "take_out" and not self.task.play.serial and len(driven) > 1:
            problems.add("would all go out at once, and a balancer of the type tasks has no floor. Set serial", *driven)
