"""Random sequences of server tasks, edits of the configuration and reloads, against a model.

SEED chooses another sequence, and STEPS its length.
"""

import os
import random
from dataclasses import dataclass

import pytest

from support.haproxy import at
from support.modules import ok
from support.system import eventually
from support.web import Request, Web

pytestmark = pytest.mark.needs_haproxy(since="2.5")

HEAD = """
listen www
    bind {front}
    option httpchk GET /health
    load-server-state-from-file global
    default-server inter 30 rise 1 fall 100 weight 2
    server anchor {web1} check
"""
NAMES = ["a", "b", "c", "d"]
STEPS = int(os.environ.get("STEPS", "25"))


@dataclass
class Server:
    weight: int
    # What it has without a change at run time.
    initial: int
    is_out: bool = False
    # Added by a task, while the configuration lacked it.
    survives: bool = False


class World:
    """`anchor` always serves, so that no step is refused."""

    def __init__(self, farm, seed):
        self.farm, self.random, self.running, self.declared = farm, random.Random(seed), {}, {}
        # Deleted by a task while the configuration had them, and not enabled or added since.
        self.deleted = set()
        # Each name has an address of its own, or a reload would take one for another's new name.
        self.addresses = dict(zip(NAMES, (farm.web2, farm.web3, *farm.more), strict=True))

    def task(self, **arguments):
        ok(self.farm.run("haproxy_server", backend="www", **arguments))
        for name, server in self.running.items():
            server.survives &= name not in self.declared
        self.deleted &= set(self.declared)

    def revive(self, name):
        if name in self.deleted and name in self.running:
            self.running[name].is_out = False
        self.deleted.discard(name)

    def entry(self, name):
        self.revive(name)
        if name not in self.running:
            weight = self.declared.get(name, 2)
            self.running[name] = Server(weight, weight, survives=True)
        return {"server": name, "address": at(self.addresses[name].address)}

    def add(self, name):
        self.task(**self.entry(name))

    def delete(self, name):
        if self.running.pop(name, None):
            self.deleted.add(name)
        self.task(server=name, state="absent")

    def replace_all(self, _):
        names = self.random.sample(NAMES, 2)
        self.deleted |= set(self.running) - set(names)
        self.running = {name: server for name, server in self.running.items() if name in names}
        self.task(servers=[{"server": "anchor"}, *map(self.entry, names)], exclusive=True)

    def reweigh(self, name):
        if name in self.running:
            self.revive(name)
            self.running[name].weight = self.random.choice([0, 1, 3])
            self.task(server=name, weight=self.running[name].weight)

    def switch(self, name):
        if server := self.running.get(name):
            server.is_out = not server.is_out
            self.deleted.discard(name)
            ok(self.farm.run(host=name, state="disabled" if server.is_out else "enabled"))

    def edit(self, name):
        if not self.declared.pop(name, None) or self.random.random() < 0.5:
            self.declared[name] = self.random.choice([1, 2, 3])
        lines = (f"    server {n} {at(self.addresses[n].address)} check weight {w}\n" for n, w in self.declared.items())
        self.farm.lb.configure(self.farm.render(HEAD) + "".join(lines))

    def reload(self, _):
        ok(self.farm.run("haproxy_reload"))
        self.deleted &= set(self.declared)
        was, self.running = self.running, {name: server for name, server in self.running.items() if server.survives}
        for name, weight in self.declared.items():
            old = was.get(name, Server(weight, weight))
            keeps = old.weight == 0 or old.initial == weight
            self.running[name] = Server(old.weight if keeps else weight, weight, old.is_out or name in self.deleted)

    def check(self):
        lb = self.farm.lb
        rows = [row["svname"] for row in lb.stats().values() if row["type"] == "2" and row["svname"] != "anchor"]
        found = {name: (lb.weight(f"www/{name}"), lb.admin(f"www/{name}") != "ready") for name in rows}
        assert found == {name: (server.weight, server.is_out) for name, server in self.running.items()}
        serving = {self.addresses[name].name for name, it in self.running.items() if it.weight and not it.is_out}
        seen = set()
        eventually(
            lambda: seen.update(Request(self.farm.front).answer() for _ in range(6)) or seen >= {"web1", *serving}
        )
        assert seen == {"web1", *serving}


def test_haproxy_is_what_the_tasks_and_its_files_say(make_farm, haproxy_version, stack):
    farm = make_farm(HEAD, global_lines="server-state-file {folder}/state")
    farm.more = [stack.enter_context(Web(name)) for name in ("web4", "web5")]
    world = World(farm, f"{haproxy_version} {os.environ.get('SEED', '')}")
    actions = [world.add, world.delete, world.replace_all, world.reweigh, world.switch, world.edit, world.reload]
    for _ in range(STEPS):
        [action], name = world.random.choices(actions, [3, 1, 1, 3, 3, 3, 4]), world.random.choice(NAMES)
        print(action.__name__, name)
        action(name)
        world.check()
    world.reload(None)
    world.check()
