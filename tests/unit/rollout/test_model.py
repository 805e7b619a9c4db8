"""The rollout's state machine against a simulated fleet, through random histories, and its four promises.

1. The user's tasks run only on a host that is out and drained. If something put it back, the run says so and stops.
2. Exit 0 means that every planned host was rolled, and serves wherever it served before. A watched build that
   fails requests is never done.
3. The last message, the report and the balancers agree on who is done, out and untouched.
4. From wherever a run died, the same command reaches the end. Two live runs never hold the same host.
"""

import collections
import itertools
import random

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout import (
    calls,
    chores,
    failures,
    machine,
    ownership,
    plan,
    report,
    schedule,
    state,
    views,
    watch,
)

from support import simulation
from support.simulation import IN, OUT, App

Phase, Stage = state.Phase, state.Stage

HISTORIES = 1000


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
        size, tiers = chance.choice([1, 1, 2, "50%", [1, "50%"]]), chance.choice([1, 2])
        # No batch holds a whole pool.
        size = 1 if len(self.apps) == 3 else size
        self.hostvars = {
            name: {"patching_batch_size": size, "patching_order": chance.randrange(tiers), "patching_zone": zone}
            for name, zone in zip(self.apps, itertools.cycle(chance.choice([[None], ["a", "b"]])))
        }
        self.watch = chance.choice([state.Watch(), state.Watch(), state.Watch(2), state.Watch(1, (10, 100))])
        # A balancer of the type tasks as well, by host. It has no weights, and no record to keep a second run away.
        self.driven = dict.fromkeys(self.apps, IN) if len(self.watch.shares) == 1 and chance.random() < 0.3 else {}
        self.policy = {"rolls_back": chance.random() < 0.4, "max_failures": chance.choice([0, 0, 1, 2])}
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
        kind = self.chance.choice(
            ["kill", "reload", "rename", "stop", "doubt", "busy", "second rollout"][: 7 - bool(self.driven)]
        )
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
            app.healthy, app.busy, app.buggy = True, False, False
        for name, balancer in self.balancers.items():
            balancer.running, balancer.in_doubt = True, False
            self.changed(name)


class Rollout:
    """What playbooks/rolling.yml does. It yields wherever something else can happen."""

    def __init__(self, world, name, controller, take_over=False):
        owner = {"id": name, "user": "u", "controller": controller, "by": "playbook", "pid": 1, "reason": ""}
        self.world, self.run = world, state.Run(owner, take_over=take_over, **world.policy)
        self.run.allowance = 1 if world.happens(0.15) else None
        self.alive, self.succeeded, self.working, self.rolled = True, False, [], set()
        self.exposed, self.last_heard, self.drained_at, self.served = set(), {}, {}, set()
        self.rolled_back, self.buggy = set(), set()
        self.steps = self._steps()

    def is_alive(self, owner):
        if owner["controller"] != self.run.owner["controller"]:
            return None
        return any(run.run.owner["id"] == owner["id"] for run in self.world.live())

    def _stage(self, batch, stage, arrived=()):
        world = self.world
        machine.begin(self.run, batch, stage, arrived)
        for visit in [visit for visit in batch.visits if visit.step not in chores.STEPS]:
            while call := calls.next_call(self.run, batch, visit, world.settings):
                yield True
                machine.absorb(self.run, batch, visit, world.settings, self._call(batch, visit, call), self.is_alive)
        for visit in chores.pending(batch):
            if not world.happens(0.005) and chores.begin(batch, visit):
                yield True
                machine.end_chores(self.run, batch, [visit], self._chore(batch, visit))
        machine.end_chores(self.run, batch, chores.pending(batch), "the host was lost")

    def _chore(self, batch, visit):
        """Gives why it failed, which may be before its work or after."""
        world, name = self.world, visit.host
        fails = world.happens(0.06)
        world.seen["chore fails" if fails else "chore"] += 1
        if visit.step == "put_back":
            is_fit = world.apps[name].healthy and batch.hosts[name].phase is not Phase.FAILED
            promise(2, is_fit, f"{name} is put back by tasks, though it is dead or has failed")
        if not fails or world.chance.random() < 0.5:
            world.driven[name] = IN if visit.step == "put_back" else OUT
        return "a task failed" if fails else None

    def _call(self, batch, visit, call):
        world, name = self.world, batch.balancers[visit.balancer].machine
        if name not in world.balancers:
            self.run.now += call.get("watch_ms", 0) / 1000 + 0.01
            dead = [each["host"] for each in call["servers"] if not world.apps[each["host"]].healthy]
            is_refused = dead and call["step"] == "restore"
            return {"failed": True, "cause": "not_healthy", "sick": dict.fromkeys(dead, "dead")} if is_refused else {}
        balancer, hosts = world.balancers[name], [server["host"] for server in call["servers"]]
        if call["step"] in ("stop", "drain") and balancer.running:
            self.served |= {(name, key) for key in balancer.keys(*hosts) if balancer.serves(key)}
        reply = balancer.answer(call)
        self.run.now += call.get("watch_ms", 0) / 1000 + 0.01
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
        if world.driven:
            balancers.append(state.Balancer("driven", {"type": "tasks"}, servers, serving=set(world.apps)))
        survey = state.Batch(run.owner["id"], {name: state.Host(watch=world.watch) for name in world.apps}, balancers)
        yield from self._stage(survey, Stage.SURVEY)
        batches = schedule.schedule(run, survey, plan.plan(world.apps, world.hostvars, []), self.is_alive)
        if run.causes:
            world.seen["refused"] += 1
            return
        for batch in batches:
            for name in [name for name in batch.hosts if world.happens(0.02)]:
                world.seen["preparation fails"] += 1
                failures.drop(run, batch, name, "its preparation failed")
        last = None
        for batch in [batch for batch in batches if batch.hosts][: run.allowance]:
            if not machine.has_stopped(run, last):
                yield from self._recheck(batches)
            if machine.has_stopped(run, last):
                break
            promise(1, not self.exposed, f"a batch began after {self.exposed} was exposed")
            promise(2, len(run.failed) <= run.max_failures, f"a batch began after {run.failed} had failed")
            world.seen["went on"] += bool(run.failed)
            last = batch
            yield from self._roll(batch)
        yield from self._recheck(batches)
        has_stopped = machine.has_stopped(run, last)
        self.succeeded = not has_stopped and not run.failed and not views.pause(run, batches)
        world.seen["pause"] += not has_stopped and bool(views.pause(run, batches))
        if has_stopped and last:
            yield from self._stage(last, Stage.SETTLE)
        self._check_the_end(batches)

    def _recheck(self, batches):
        for batch in batches[: self.run.current] if self.run.failed else ():
            yield from self._stage(batch, Stage.RECHECK)

    def _roll(self, batch):
        yield from self._stage(batch, Stage.TAKE_OUT)
        present = yield from self._work(batch, Phase.OUT)
        if present and batch.in_phase(Phase.WATCHED):
            yield from self._stage(batch, Stage.WATCH)
        for name in batch.in_phase(Phase.DONE):
            self._check_back(batch, name)
        if not present or machine.is_over(self.run, batch):
            return
        yield from self._stage(batch, Stage.WITHDRAW, present)
        yield from self._stage(batch, Stage.GIVE_UP)
        if (yield from self._work(batch, Phase.ROLLING_BACK)):
            yield from self._stage(batch, Stage.GIVE_UP)

    def _work(self, batch, phase):
        """The user's tasks or rollback, and the putting back. Gives the hosts that Ansible still has."""
        self.working = batch.in_phase(phase)
        if not self.working:
            return []
        self._check_drained(batch)
        present = [name for name in self.working if self._deploy(batch, name, phase)]
        yield True
        self._check_drained(batch)
        self.working = []
        if present:
            yield from self._stage(batch, Stage.PUT_BACK, present)
        # A standby that has stopped again can tell nothing.
        self.exposed -= {(each.machine, host) for each in batch.balancers if each.absent for host in batch.hosts}
        return present

    def _deploy(self, batch, name, phase):
        """Whether the host stays in the play."""
        world, app = self.world, self.world.apps[name]
        fates = ["fails", "vanishes", "sickens", *["has a bug"] * (phase is Phase.OUT) * 2]
        fate = world.chance.choice(fates) if world.happens(0.1) else "works"
        world.seen[f"host {fate}" if phase is Phase.OUT else f"rollback {fate}"] += 1
        app.buggy = fate == "has a bug"
        app.healthy = fate in ("works", "has a bug") or (fate != "sickens" and world.chance.random() < 0.5)
        for balancer in world.balancers:
            world.changed(balancer, by=self)
        if fate == "fails":
            failures.fail(self.run, batch, name, "its task failed")
        finishes = fate not in ("fails", "vanishes")
        self.rolled |= {name} if finishes and phase is Phase.OUT else set()
        self.rolled_back |= {name} if finishes and phase is Phase.ROLLING_BACK else set()
        self.buggy |= {name} if app.buggy else set()
        return finishes or (fate == "fails" and machine.keeps_failed_hosts(self.run))

    def _check_drained(self, batch):
        promise(1, all(self.world.driven.get(host, OUT) == OUT for host in self.working), "tasks have not taken it out")
        for (name, balancer), host in itertools.product(self.world.balancers.items(), self.working):
            if not balancer.is_drained(host):
                drained_at = self.drained_at.get((name, host), 0)
                reloaded = any(time > drained_at and by is None for time, by in self.world.changes[name])
                promise(1, reloaded, f"{host} is worked on, and was never drained on {name}")
                self.world.seen["exposure"] += 1
                self.exposed.add((name, host))

    def _check_back(self, batch, host):
        promise(2, host in self.rolled, f"{host} is done, and its tasks did not finish")
        promise(2, self.world.driven.get(host, IN) == IN, f"{host} is done, and tasks have not put it back")
        # Without traffic there is only a warning, and another run's deploy may have mended it.
        if self.world.watch.seconds and host in self.buggy and self.world.apps[host].buggy:
            promise(
                2,
                f"{host} had too little traffic to judge: it finished" in " ".join(self.run.warnings),
                f"{host} has a bug",
            )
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
        entries = report.entries(self.run, batches, 1e9)
        for listed, hosts in {"done": done, "out": out, "untouched": untouched}.items():
            reported = {name for name, entry in entries.items() if entry["state"] == listed}
            promise(3, reported == set(hosts), f"the report has {reported} as {listed}, and the message {hosts}")
        for name, entry in entries.items():
            world.seen[f"reported {entry['state']}"] += 1
            world.seen["bug caught"] += "of its requests" in (entry["cause"] or "")
            is_true = entry["state"] != "rolled_back" or (name in self.rolled_back and name in self.run.failed)
            promise(3, is_true, f"{name} is called rolled back")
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
        if self.world.driven:
            (kept_out if self.world.driven[host] == OUT else serving).append("driven")
        self.world.seen["listed out" if host in out else "listed otherwise"] += 1
        if f"{host} is still out" in remarks or f"Whether {host}" in remarks:
            return
        promise(3, (host in out) == bool(kept_out), f"Out: {out}, and {host} is kept out of {kept_out}")
        promise(3, host not in untouched or host not in self.rolled, f"{host} was rolled, and is called untouched")
        if f"{host} was rolled back" in remarks:
            promise(3, not kept_out, f"{host} is called rolled back, and is kept out of {kept_out}")
        elif host not in done + untouched:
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
    promise(2, OUT not in world.driven.values(), f"after the rerun tasks have {world.driven}")
    for name, balancer in world.balancers.items():
        promise(2, set(balancer.servers.values()) == {IN}, f"after the rerun {name} has {balancer.servers}")
        promise(4, set(balancer.shares.values()) <= {100}, f"after the rerun {name} has the weights {balancer.shares}")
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
        *("bug caught", "preparation fails", "went on", "pause", "rollback works", "reported rolled_back"),
        "chore fails",
    ]
    assert {name: seen[name] for name in faults + outcomes if seen[name] < HISTORIES / 40} == {}


def ignoring(key):
    """The machine does not hear of this part of a reply."""
    absorb = machine.absorb
    return lambda run, batch, visit, settings, reply, is_alive: absorb(
        run, batch, visit, settings, {name: value for name, value in reply.items() if name != key}, is_alive
    )


def everyone_arrives(begin=machine.begin):
    return lambda run, batch, stage, arrived=(): begin(
        run, batch, stage, batch.hosts if stage is Stage.PUT_BACK else arrived
    )


def no_withdrawal(visits=calls.visits):
    return lambda run, batch, stage: [] if stage is Stage.WITHDRAW else visits(run, batch, stage)


FIXES = {
    "an exposure stops the run": (machine, "absorb", ignoring("exposed"), 1),
    "a drain in doubt stops it": (machine, "absorb", ignoring("doubts"), 1),
    "a sick host is not done": (machine, "absorb", ignoring("sick"), 2),
    "a host that ended early is not put back": (machine, "begin", everyone_arrives(), 2),
    "the last message goes by what was observed": (state.Balancer, "keeps_out", lambda *_: False, 3),
    "a watch judges the requests": (watch, "failure", lambda *_, **__: None, 2),
    "a rollback waits for a drain": (calls, "visits", no_withdrawal(), 1),
    "hosts that were left out go first": (ownership, "note", lambda *_: None, 4),
    "tasks take a host out": (chores, "leaving", lambda *_: [], 1),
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
