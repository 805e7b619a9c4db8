"""The rollout's state machine against a simulated fleet, through random histories, and its four promises.

1. The user's tasks run only on a host that is out and drained. If something put it back, the run says so and stops.
2. Exit 0 means that every planned host was rolled, and serves wherever it served before.
3. The last message and the balancers agree on who is done, out and untouched.
4. From wherever a run died, the same command reaches the end. Two live runs never hold the same host.
"""

import collections
import importlib
import itertools
import random
import sys

import pytest

from support import simulation
from support.paths import COLLECTIONS
from support.simulation import IN, App

sys.path.append(str(COLLECTIONS))
machine, ownership, plan, schedule, state, views = (
    importlib.import_module(f"ansible_collections.sluice.lb.plugins.plugin_utils.rollout.{name}")
    for name in ("machine", "ownership", "plan", "schedule", "state", "views")
)
Phase, Stage = state.Phase, state.Stage

HISTORIES = 4000


class BrokenPromiseError(AssertionError):
    def __init__(self, number, what):
        super().__init__(f"promise {number}: {what}")
        self.number = number


def promise(number, holds, what):
    if not holds:
        raise BrokenPromiseError(number, what)


class World:
    def __init__(self, seed, seen):
        self.chance = chance = random.Random(seed)
        self.seen = seen
        self.apps = {f"web{number}": App() for number in range(1, chance.randint(3, 6) + 1)}
        self.balancers = {f"lb{number}": self._balancer(number) for number in range(chance.randint(1, 3))}
        size, tiers = chance.choice([1, 1, 2, "50%"]), chance.choice([1, 2])
        # No batch holds a whole pool.
        size = 1 if len(self.apps) == 3 else size
        self.hostvars = {
            name: {"patching_batch_size": size, "patching_order": chance.randrange(tiers)} for name in self.apps
        }
        self.settings = state.Settings(take_out_shutdown_sessions=chance.random() < 0.3)
        self.runs, self.calm, self._names = [], False, itertools.count()
        # When each balancer last changed, and by whose doing.
        self.clock, self.changes = 0, collections.defaultdict(list)

    def _balancer(self, number):
        pools = self.chance.choice([["www"], ["www", "api"]])
        servers = {(pool, name): IN for pool in pools for name in self.apps}
        balancer = simulation.Balancer(self.apps, servers, optional=number > 0 and self.chance.random() < 0.3)
        if len(pools) == 2 and len(self.apps) > 4:
            balancer.replicas = {("api", "web1")}
        return balancer

    def changed(self, name, by=None):
        self.clock += 1
        self.changes[name].append((self.clock, by))

    def has_changed(self, name, since, but_by):
        return any(time > since and by is not but_by for time, by in self.changes[name])

    def happens(self, odds):
        return not self.calm and self.chance.random() < odds

    def start(self, **options):
        self.runs.append(
            Rollout(self, f"run{len(self.runs)}", self.chance.choice(["here", "here", "there"]), **options)
        )
        return self.runs[-1]

    def fault(self):
        name, balancer = self.chance.choice(list(self.balancers.items()))
        kind = self.chance.choice(["kill", "reload", "rename", "stop", "doubt", "busy", "second rollout"])
        self.seen[kind] += 1
        if kind == "kill":
            self.chance.choice(self.live()).alive = False
        elif kind == "second rollout":
            self.start()
        elif kind == "busy":
            self.chance.choice(list(self.apps.values())).busy = True
        elif kind == "doubt":
            balancer.in_doubt = True
        else:
            if kind == "rename":
                balancer.rename(next(iter(balancer.servers))[0], f"pool{next(self._names)}")
            balancer.running = not balancer.running if kind == "stop" else balancer.running
            balancer.reload()
            self.changed(name)

    def live(self):
        return [run for run in self.runs if run.alive]

    def play(self, odds):
        while live := self.live():
            if self.happens(odds):
                self.fault()
            else:
                run = self.chance.choice(live)
                run.alive = next(run.steps, False)
            working = [name for run in self.live() for name in run.working]
            promise(4, len(working) == len(set(working)), f"two runs work on one of {working}")

    def heal(self):
        self.calm = True
        for app in self.apps.values():
            app.healthy, app.busy = True, False
        for name, balancer in self.balancers.items():
            balancer.running, balancer.in_doubt = True, False
            self.changed(name)


class Rollout:
    """What playbooks/rolling.yml does. It yields wherever something else can happen."""

    def __init__(self, world, name, controller, take_over=False):
        owner = {"id": name, "user": "u", "controller": controller, "by": "playbook", "pid": 1, "reason": ""}
        self.world, self.run = world, state.Run(owner, take_over=take_over)
        self.alive, self.succeeded, self.working, self.rolled = True, False, [], set()
        self.exposed, self.last_heard, self.drained_at, self.served = set(), {}, {}, set()
        self.steps = self._steps()

    def is_alive(self, owner):
        if owner["controller"] != self.run.owner["controller"]:
            return None
        return any(run.run.owner["id"] == owner["id"] for run in self.world.live())

    def _stage(self, batch, stage, arrived=()):
        world = self.world
        machine.begin(self.run, batch, stage, arrived)
        for visit in list(batch.visits):
            while call := machine.next_call(self.run, batch, visit, world.settings):
                yield True
                machine.absorb(self.run, batch, visit, world.settings, self._call(batch, visit, call), self.is_alive)

    def _call(self, batch, visit, call):
        world, name = self.world, batch.balancers[visit.balancer].machine
        balancer, hosts = world.balancers[name], [server["host"] for server in call["servers"]]
        if call["step"] in ("stop", "drain") and balancer.running:
            self.served |= {(name, key) for key in balancer.keys(*hosts) if balancer.serves(key)}
        reply = balancer.answer(call)
        world.changed(name, by=self)
        if call["step"] == "drain":
            self.drained_at |= {(name, host): world.clock for host in hosts}
        if world.happens(0.01):
            world.seen["lost reply"] += 1
            self.last_heard |= {(name, host): 0 for host in hosts}
            return {"failed": True, "cause": None, "may_have_started": True, "msg": "the connection dropped"}
        if "recorded" in reply:
            self.last_heard |= {(name, host): world.clock for host in hosts}
        return reply

    def _steps(self):
        world, run = self.world, self.run
        servers = [{"host": name} for name in world.apps]
        balancers = [
            state.Balancer(name, {"type": "haproxy"}, servers, balancer.optional)
            for name, balancer in world.balancers.items()
        ]
        survey = state.Batch(run.owner["id"], {name: state.Host() for name in world.apps}, balancers)
        yield from self._stage(survey, Stage.SURVEY)
        batches = schedule.schedule(run, survey, plan.plan(world.apps, world.hostvars, []), self.is_alive)
        if run.causes:
            world.seen["refused"] += 1
            return
        last = None
        for batch in batches:
            if machine.has_stopped(run, last):
                break
            promise(1, not self.exposed, f"a batch began after {self.exposed} was exposed")
            last = batch
            yield from self._roll(batch)
        self.succeeded = not machine.has_stopped(run, last)
        if not self.succeeded:
            yield from self._stage(last, Stage.SETTLE)
        self._check_the_end(batches)

    def _roll(self, batch):
        yield from self._stage(batch, Stage.TAKE_OUT)
        self.working = batch.in_phase(Phase.OUT)
        if not self.working:
            return
        self._check_drained(batch)
        arrived = [name for name in self.working if self._deploy(batch, name)]
        yield True
        self._check_drained(batch)
        self.working = []
        if arrived:
            yield from self._stage(batch, Stage.PUT_BACK, arrived)
        # A standby that has stopped again can tell nothing.
        self.exposed -= {(each.machine, host) for each in batch.balancers if each.absent for host in batch.hosts}
        for name in batch.in_phase(Phase.DONE):
            self._check_back(batch, name)

    def _deploy(self, batch, name):
        """Whether the host comes to the end of its tasks."""
        world = self.world
        fate = world.chance.choice(["fails", "vanishes", "sickens"]) if world.happens(0.06) else "works"
        world.seen[f"host {fate}"] += 1
        world.apps[name].healthy = fate == "works" or (fate != "sickens" and world.chance.random() < 0.5)
        for balancer in world.balancers:
            world.changed(balancer, by=self)
        if fate == "fails":
            machine.fail(self.run, batch, name, "its task failed")
        self.rolled |= {name} if fate in ("works", "sickens") else set()
        return fate in ("works", "sickens")

    def _check_drained(self, batch):
        for (name, balancer), host in itertools.product(self.world.balancers.items(), self.working):
            if not balancer.is_drained(host):
                drained_at = self.drained_at.get((name, host), 0)
                reloaded = any(time > drained_at and by is None for time, by in self.world.changes[name])
                promise(1, reloaded, f"{host} is worked on, and was never drained on {name}")
                self.world.seen["exposure"] += 1
                self.exposed.add((name, host))

    def _check_back(self, batch, host):
        promise(2, host in self.rolled, f"{host} is done, and its tasks did not finish")
        absent = {balancer.machine for balancer in batch.balancers if balancer.absent}
        for name, key in self.served:
            balancer = self.world.balancers[name]
            if (
                key[1] == host
                and name not in absent
                and not self.world.has_changed(name, self.last_heard.get((name, host), 0), self)
            ):
                serves = key in balancer.servers and balancer.serves(key)
                promise(2, serves or self.run.causes, f"{host} is done, and does not serve in {key[0]} on {name}")

    def _check_the_end(self, batches):
        world, (done, out, untouched, remarks) = self.world, views.standing(batches)
        world.seen["success" if self.succeeded else "stop"] += 1
        if self.succeeded:
            promise(1, not self.exposed, f"exit 0, and {self.exposed} was exposed")
            promise(2, self.rolled == set(world.apps) == set(done), f"exit 0, and only {self.rolled} were rolled")
        for host in world.apps:
            if all(
                self.last_heard.get((name, host))
                and balancer.running
                and not world.has_changed(name, self.last_heard[name, host], self)
                for name, balancer in world.balancers.items()
            ):
                self._check_listing(host, done, out, untouched, " ".join(remarks))

    def _check_listing(self, host, done, out, untouched, remarks):
        kept_out, serving, held = [], [], []
        for name, balancer in self.world.balancers.items():
            keys = balancer.keys(host)
            entries = [balancer.record[key] for key in keys if key in balancer.record]
            serving += [name] * any(map(balancer.serves, keys))
            kept_out += [name] * bool(entries and name not in serving)
            held += [name] * any(entry.held and entry.owner == self.run.owner for entry in entries)
        self.world.seen["listed out" if host in out else "listed otherwise"] += 1
        if f"{host} is still out" in remarks or f"Whether {host}" in remarks:
            return
        promise(3, (host in out) == bool(kept_out), f"Out: {out}, and {host} is kept out of {kept_out}")
        promise(3, host not in untouched or host not in self.rolled, f"{host} was rolled, and is called untouched")
        if host not in done + untouched:
            promise(
                3, bool(serving) == (f"{host} is not done, and yet serves" in remarks), f"{host} serves on {serving}"
            )
        promise(4, not held, f"the run has ended, and still holds {host} on {held}")


def live_through(seed, seen):
    world = World(seed, seen)
    world.start()
    world.play(odds=world.chance.choice([0, 0.03, 0.1]))
    world.heal()
    rerun = world.start()
    world.play(odds=0)
    if not rerun.succeeded and "rolling_take_over=true" in " ".join(rerun.run.causes):
        seen["take over"] += 1
        rerun = world.start(take_over=True)
        world.play(odds=0)
    promise(4, rerun.succeeded, f"the rerun stopped: {rerun.run.causes}")
    for name, balancer in world.balancers.items():
        promise(2, set(balancer.servers.values()) == {IN}, f"after the rerun {name} has {balancer.servers}")
        promise(4, not balancer.record.keys() & balancer.servers, f"after the rerun {name} records {balancer.record}")


def test_the_four_promises_hold():
    seen = collections.Counter()
    for seed in range(HISTORIES):
        try:
            live_through(seed, seen)
        except BrokenPromiseError as broken:
            pytest.fail(f"seed {seed}: {broken}")
    faults = ["kill", "reload", "rename", "stop", "doubt", "busy", "second rollout", "lost reply"]
    outcomes = [
        "success",
        "refused",
        "exposure",
        "take over",
        "listed out",
        "host fails",
        "host vanishes",
        "host sickens",
    ]
    assert {name: seen[name] for name in faults + outcomes if seen[name] < 50} == {}


def ignoring(key):
    """The machine does not hear of this part of a reply."""
    absorb = machine.absorb
    return lambda run, batch, visit, settings, reply, is_alive: absorb(
        run, batch, visit, settings, {name: value for name, value in reply.items() if name != key}, is_alive
    )


def everyone_arrives(begin=machine.begin):
    return lambda run, batch, stage, arrived=(): begin(
        run, batch, stage, batch.hosts if stage is Stage.PUT_BACK else ()
    )


FIXES = {
    "an exposure stops the run": (machine, "absorb", ignoring("exposed"), 1),
    "a drain in doubt stops it": (machine, "absorb", ignoring("doubts"), 1),
    "a sick host is not done": (machine, "absorb", ignoring("sick"), 2),
    "a host that ended early is not put back": (machine, "begin", everyone_arrives(), 2),
    "the last message goes by what was observed": (state.Balancer, "keeps_out", lambda *_: False, 3),
    "hosts that were left out go first": (ownership, "note", lambda *_: None, 4),
    "a live owner keeps its hosts": (Rollout, "is_alive", lambda *_: False, 4),
}


@pytest.mark.parametrize("fix", FIXES)
def test_without_one_of_the_fixes_a_promise_breaks(monkeypatch, fix):
    owner, name, without, number = FIXES[fix]
    monkeypatch.setattr(owner, name, without)

    def broken(seed):
        try:
            return live_through(seed, collections.Counter())
        except BrokenPromiseError as error:
            return error.number

    assert number in map(broken, range(HISTORIES))
