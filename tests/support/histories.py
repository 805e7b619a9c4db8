"""Random histories of rollouts and faults, which check the promises of tests/unit/rollout/test_model.py."""

import asyncio
import collections
import itertools
import random
import tempfile
from pathlib import Path

from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.config import plan
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.core import rollout, schedule, state
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.core.trial import Watch
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.core.world import Failure, Part, Played
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.kinds.registry import KINDS
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.views import report, summary

from support import simulator


class BrokenPromiseError(AssertionError):
    def __init__(self, number, what):
        super().__init__(f"promise {number}: {what}")
        self.number = number


def promise(number, holds, what):
    if not holds:
        raise BrokenPromiseError(number, what)


class Fleet:
    def __init__(self, seed, program, folder, seen):
        self.chance = chance = random.Random(seed)
        self.seen = seen
        self.apps = {f"web{number}": simulator.App() for number in range(1, chance.randint(3, 6) + 1)}
        self.balancers = {
            name: simulator.Balancer(
                program, folder / name, self.apps, chance.choice([["www"], ["www", "api"]]), chance.random() < 0.3
            )
            for name in ("lb1", "lb2", "lb3")[: chance.randint(1, 3)]
        }
        size, tiers = chance.choice([1, 1, 2, "50%", [1, "50%"]]), chance.choice([1, 2])
        self.hostvars = {
            # No batch holds a whole pool.
            name: {
                "patching_batch_size": 1 if len(self.apps) == 3 else size,
                "patching_order": chance.randrange(tiers),
                "patching_zone": zone,
            }
            for name, zone in zip(self.apps, itertools.cycle(chance.choice([[None], ["a", "b"]])))
        }
        self.watch = chance.choice([Watch(0), Watch(0), Watch(), Watch(), Watch(2), Watch(1, (10, 100))])
        # By host, whether a balancer of the type tasks has it in. That has no weights, and no record.
        self.driven = dict.fromkeys(self.apps, True) if len(self.watch.shares) == 1 and chance.random() < 0.3 else {}
        self.window = (
            chance.choice([None, None, "2", "100%"]) if not self.driven and not isinstance(size, list) else None
        )
        self.policy = {"rolls_back": chance.random() < 0.4, "max_failures": chance.choice([0, 0, 1, 2])}
        self.policy["rolls_back_all"] = self.policy["rolls_back"] and chance.random() < 0.5
        self.settings = state.Settings(take_out_shutdown_sessions=chance.random() < 0.3)
        self.runs, self.calm, self._names = [], False, itertools.count()
        # When each balancer last changed, and by whose doing.
        self.clock, self.changes = 0, collections.defaultdict(list)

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

    def fault(self, kind=None):
        name, balancer = self.chance.choice(list(self.balancers.items()))
        kinds = ["kill", "interrupt", "reload", "reload", "rename", "stop", "doubt", "busy", "second rollout"]
        kind = kind or self.chance.choice(kinds[: -1 if self.driven else None])
        self.seen[kind] += 1
        if kind == "kill":
            self.chance.choice(self.live()).is_killed = True
        elif kind == "interrupt":
            self.chance.choice(self.live()).interrupt()
        elif kind == "second rollout":
            self.start()
        elif kind == "busy":
            self.chance.choice(list(self.apps.values())).busy = True
        elif kind == "doubt":
            balancer.in_doubt = True
        else:
            if kind == "rename":
                balancer.rename(f"pool{next(self._names)}")
            balancer.running = not balancer.running if kind == "stop" else balancer.running
            balancer.reload()
            self.changed(name)
            for run in self.live():
                run.expose(name, gets_a_request=balancer.running and self.chance.random() < 0.5)

    def live(self):
        return [run for run in self.runs if not run.is_killed and not run.task.done()]

    async def play(self, odds):
        while True:
            # Until every run waits for something.
            while asyncio.get_running_loop()._ready:
                await asyncio.sleep(0)
            for task in (task for run in self.runs for task in (run.task, *run.background)):
                if task.done() and not task.cancelled():
                    task.result()
            if not (live := self.live()):
                return
            working = [name for run in live for name in run.working]
            promise(4, len(working) == len(set(working)), f"two runs work on one of {working}")
            if self.happens(odds):
                self.fault()
            else:
                self.chance.choice(live).advance()

    def heal(self):
        self.calm = True
        for app in self.apps.values():
            app.healthy, app.busy, app.buggy = True, False, False
        for name, balancer in self.balancers.items():
            balancer.running, balancer.in_doubt = True, False
            self.changed(name)


class Rollout:
    """The `World` of one run. All that it is asked for waits until the fleet lets it `advance`."""

    def __init__(self, fleet, name, controller, take_over=False):
        owner = {"id": name, "user": "u", "controller": controller, "by": "playbook", "reason": ""}
        owner |= {"machine": "", "pid": 1, "started": ""}
        self.fleet, self.run = fleet, state.Run(owner, take_over=take_over, prepares=True, **fleet.policy)
        self.run.world, self.run.allowance = self, 1 if fleet.happens(0.15) else None
        self.is_killed, self.succeeded, self.time, self.waiting, self.warnings = False, False, 0, [], []
        self.working, self.begun, self.rolled, self.rolled_back, self.buggy = set(), set(), set(), set(), set()
        self.exposed, self.last_heard, self.drained_at, self.served = set(), {}, {}, set()
        self.background, self.rolling, self.task = [], None, asyncio.ensure_future(self._live())

    def advance(self):
        self.waiting = [each for each in self.waiting if not each[0].done()]
        self.fleet.chance.choice([turn for turn, is_due in self.waiting if is_due()]).set_result(None)

    async def _turn(self, is_due=lambda: True):
        self.waiting.append((asyncio.get_running_loop().create_future(), is_due))
        await self.waiting[-1][0]

    def interrupt(self):
        if self.rolling:
            self.rolling.cancel()

    def expose(self, name, gets_a_request):
        # HAProxy's count begins anew, so nothing could tell of an earlier request that no step has seen.
        self.exposed = {each for each in self.exposed if each[0] != name}
        for server in self.fleet.balancers[name].of(*self.working) if gets_a_request else ():
            server["requests"] += 1
            self.exposed.add((name, server["host"]))
            self.fleet.seen["exposure"] += 1

    def now(self):
        return self.time

    def is_alive(self, owner):
        if owner["controller"] != self.run.owner["controller"]:
            return None
        return any(run.run.owner["id"] == owner["id"] for run in self.fleet.live())

    def say(self, line):
        pass

    def warn(self, warning):
        self.warnings.append(warning)

    def in_background(self, work):
        self.background.append(asyncio.ensure_future(work))
        return self.background[-1]

    async def sleep(self, seconds):
        """A watch reads four times as seldom here, which only saves time."""
        end = self.time + max(seconds, 0.4)
        await self._turn()
        self.time = max(self.time, end)

    async def identify(self, servers):
        return []

    async def call(self, machine, request, _check_mode):
        fleet, step, hosts = self.fleet, request["step"], [server["host"] for server in request["servers"]]
        issued = fleet.clock
        if step == "guard":
            await self._turn(lambda: any(time > issued and by is None for time, by in fleet.changes[machine]))
            request = request | {"timeout": 0}
        else:
            await self._turn()
        self.time += 0.01
        if machine not in fleet.balancers:
            dead = dict.fromkeys((name for name in hosts if not fleet.apps[name].healthy), "dead")
            return {"failed": True, "cause": "not_healthy", "sick": dead} if dead and step == "restore" else {}
        balancer = fleet.balancers[machine]
        if step in ("stop", "drain") and balancer.running:
            self.served |= {
                (machine, each["pool"], each["host"]) for each in balancer.of(*hosts) if balancer.serves(each)
            }
        pools, cuts = balancer.serving_pools(), balancer.cuts
        reply = balancer.answer(request)
        promise(
            1, step == "guard" or pools <= balancer.serving_pools(), f"{step} of {hosts} empties a pool on {machine}"
        )
        promise(1, cuts == balancer.cuts or fleet.settings.take_out_shutdown_sessions, f"{step} cuts sessions")
        if step != "watch":
            fleet.changed(machine, by=self)
        fleet.seen["guarded"] += step == "guard" and reply["changed"]
        fleet.seen["at the floor"] += reply.get("cause") == "floor"
        if step == "drain" and not reply.get("failed"):
            self.drained_at |= {(machine, host): fleet.clock for host in hosts}
        if step != "guard" and fleet.happens(0.01):
            fleet.seen["lost reply"] += 1
            self.last_heard |= {(machine, host): 0 for host in hosts if step != "watch"}
            return {"failed": True, "changed": True, "msg": "the connection dropped"}
        if "entries" in reply:
            self.last_heard |= {(machine, host): fleet.clock for host in hosts}
        return reply

    async def run_file(self, host, file):
        """It may fail before its work, or after."""
        await self._turn()
        fleet, puts_back = self.fleet, file.entry["step"] == "put_back"
        fleet.seen["file fails"] += (fails := fleet.happens(0.06))
        promise(2, fleet.apps[host].healthy or not puts_back, f"{host} is put back by tasks, though it is dead")
        if not fails or fleet.chance.random() < 0.5:
            fleet.driven[host] = puts_back
        return "a task failed" if fails else None

    async def play(self, part, hosts, _window, _inherited):
        fleet = self.fleet
        if part is Part.PREPARE:
            failures = {name: Failure("it failed") for name in hosts if fleet.happens(0.02)}
            fleet.seen["preparation fails"] += len(failures)
            return Played(failures)
        self._check_drained(hosts)
        self.working.update(hosts)
        fleet.seen["two in a window"] += len(self.working) > len(hosts)
        try:
            await self._turn()
            self.begun.update(hosts)
            if fleet.happens(0.04):
                fleet.fault("reload")
            failures = {name: failure for name in hosts if (failure := self._deploy(name, part))}
            await self._turn()
            self._check_drained(hosts)
        finally:
            self.working.difference_update(hosts)
        return Played(failures)

    def _deploy(self, name, part):
        fleet, app, is_deploy = self.fleet, self.fleet.apps[name], part is Part.DEPLOY
        fates = ["fails", "vanishes", "sickens", *["has a bug"] * is_deploy * 2]
        odds = 0.5 if is_deploy and self.rolled and self.run.rolls_back_all else 0.1
        fate = fleet.chance.choice(fates) if fleet.happens(odds) else "works"
        fleet.seen[f"host {fate}" if is_deploy else f"rollback {fate}"] += 1
        app.buggy = fate == "has a bug"
        app.healthy = fate in ("works", "has a bug") or (fate != "sickens" and fleet.chance.random() < 0.5)
        for balancer in fleet.balancers:
            fleet.changed(balancer, by=self)
        self.buggy |= {name} if app.buggy else set()
        if fate in ("fails", "vanishes"):
            return Failure(f"it {fate}", can_roll_back=fate == "fails")
        (self.rolled if is_deploy else self.rolled_back).add(name)
        return None

    async def _live(self):
        fleet, run = self.fleet, self.run
        servers = [{"host": name, "server": name} for name in fleet.apps]
        balancers = [KINDS["haproxy"](name, {}, servers, each.optional) for name, each in fleet.balancers.items()]
        balancers += [KINDS["tasks"]("driven", {"take_out": "out", "put_back": "in"}, servers)] * bool(fleet.driven)
        hosts = {name: state.Host(settings=fleet.settings, watch=fleet.watch) for name in fleet.apps}
        whole = state.Batch(run, run.owner["id"], hosts).attach(balancers)
        await schedule.survey(whole, {})
        planned = plan.plan(fleet.apps, fleet.hostvars, [], plan.Rules(window=fleet.window))
        schedule.schedule(whole, [*map(plan.for_the_run, planned["batches"])], {})
        if run.causes:
            fleet.seen["refused"] += 1
            return

        async def begin(_batch):
            promise(2, len(run.failed) <= run.max_failures, f"a batch began after {run.failed} had failed")
            fleet.seen["went on"] += bool(run.failed)

        self.rolling = asyncio.ensure_future(rollout.roll(run, begin))
        await asyncio.wait([self.rolling])
        if self.rolling.cancelled():
            run.is_interrupted = True
            run.stop("It was interrupted.")
            await asyncio.gather(*(rollout.settle(batch, self.begun) for batch in run.batches))
        else:
            self.rolling.result()
        self.succeeded = not summary.failure(run) and not summary.pause(run)
        fleet.seen["pause"] += not run.causes and bool(summary.pause(run))
        self._check_the_end()

    def _check_drained(self, hosts):
        for host in hosts:
            promise(1, not self.fleet.driven.get(host), f"tasks have not taken {host} out")
            has_answered = self.fleet.driven or any(host == drained for _name, drained in self.drained_at)
            promise(1, has_answered, f"no balancer has drained {host}")
            for name in (name for name, each in self.fleet.balancers.items() if not each.is_drained(host)):
                reloaded = any(
                    time > self.drained_at.get((name, host), 0) and by is None for time, by in self.fleet.changes[name]
                )
                promise(1, reloaded, f"{host} is worked on, and was never drained on {name}")

    def _host(self, name):
        return next(batch.hosts[name] for batch in self.run.batches if name in batch.hosts)

    def _check_back(self, host):
        fleet = self.fleet
        promise(2, host in self.rolled, f"{host} is done, and its tasks did not finish")
        promise(2, fleet.driven.get(host, True), f"{host} is done, and tasks have not put it back")
        # Another run's deploy may have mended it.
        if host in self.buggy and fleet.apps[host].buggy and (trials := self._host(host).trials.values()):
            is_glaring = any(each.sums.compared >= 100 and each.sums.rates[1].share == 0 for each in trials)
            promise(2, not is_glaring, f"{host} has a bug")
        # Without traffic there is only a warning, and no host is blamed for what the baseline does too.
        if fleet.watch.seconds and host in self.buggy and fleet.apps[host].buggy:
            promise(
                2,
                f"{host} had too little traffic to judge: it finished" in " ".join(self.warnings),
                f"{host} has a bug",
            )
        for name, pool, _host in (each for each in self.served if each[2] == host):
            balancer = fleet.balancers[name]
            if not fleet.has_changed(name, self.last_heard.get((name, host), 0), self):
                serves = any(each["pool"] == pool and balancer.serves(each) for each in balancer.of(host))
                promise(2, serves or self.run.causes, f"{host} is done, and does not serve in {pool} on {name}")

    def _check_the_end(self):
        fleet, (done, out, untouched, remarks) = self.fleet, summary.standing(self.run.batches)
        fleet.seen["success" if self.succeeded else "failure"] += 1
        for host in done:
            self._check_back(host)
        if self.succeeded:
            # A standby that was stopped when the host left it can tell nothing.
            exposed = self.exposed.intersection(self.drained_at)
            promise(1, not exposed, f"exit 0, and {exposed} was exposed")
            promise(2, self.rolled == set(fleet.apps) == set(done), f"exit 0, and only {self.rolled} were rolled")
        entries = report.entries(self.run, 1e9)
        for listed, hosts in {"done": done, "out": out, "untouched": untouched}.items():
            reported = {name for name, entry in entries.items() if entry["state"] == listed}
            promise(3, reported == set(hosts), f"the report has {reported} as {listed}, and the message {hosts}")
        for name, entry in entries.items():
            fleet.seen[f"reported {entry['state']}"] += 1
            fleet.seen["bug caught"] += "of its requests" in (entry["cause"] or "")
            is_sound = entry["state"] == "rolled_back" and name not in self.run.failed
            fleet.seen["the done rolled back"] += is_sound
            promise(2, not is_sound or (self.run.rolls_back_all and self.run.failed), f"{name} was rolled back")
            is_true = entry["state"] != "rolled_back" or name in self.rolled_back
            promise(3, is_true, f"{name} is called rolled back")
        for host in fleet.apps:
            if all(
                self.last_heard.get((name, host))
                and balancer.running
                and not fleet.has_changed(name, self.last_heard[name, host], self)
                for name, balancer in fleet.balancers.items()
            ):
                self._check_listing(host, done, out, untouched, " ".join(remarks))

    def _check_listing(self, host, done, out, untouched, remarks):
        kept_out, serving, held = [], [], []
        for name, balancer in self.fleet.balancers.items():
            holds = [entry["hold"] for entry in balancer.record(host)]
            serving += [name] * any(map(balancer.serves, balancer.of(host)))
            kept_out += [name] * bool(holds and name not in serving)
            held += [name] * any(hold["held"] and hold["owner"] == self.run.owner for hold in holds)
        if self.fleet.driven:
            (serving if self.fleet.driven[host] else kept_out).append("driven")
        self.fleet.seen["listed out" if host in out else "listed otherwise"] += 1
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


async def live_through(seed, program, seen):
    # In memory, since each step syncs its record.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        fleet = Fleet(seed, program, Path(folder), seen)
        if all(each.optional for each in fleet.balancers.values()) and fleet.happens(0.2):
            for balancer in fleet.balancers.values():
                balancer.running = False
        fleet.start()
        await fleet.play(odds=fleet.chance.choice([0, 0.05, 0.12]))
        fleet.heal()
        rerun = fleet.start()
        await fleet.play(odds=0)
        if not rerun.succeeded and "rolling_take_over=true" in " ".join(rerun.run.causes):
            seen["take over"] += 1
            rerun = fleet.start(take_over=True)
            await fleet.play(odds=0)
        promise(4, rerun.succeeded, f"the rerun stopped: {rerun.run.causes}")
        promise(2, all(fleet.driven.values()), f"after the rerun tasks have {fleet.driven}")
        for name, balancer in fleet.balancers.items():
            found = {(server["setting"], server["weight"]) for server in balancer.servers}
            promise(2, found == {("ready", simulator.WEIGHT)}, f"after the rerun {name} has {balancer.servers}")
            promise(4, not any(map(balancer.record, fleet.apps)), f"after the rerun {name} has a record")
