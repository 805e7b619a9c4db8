"""With no variable of the watch set: how soon it takes a bad build out, how often a good one, and what it costs."""

import random
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from support.ansible import Ansible
from support.bench import cpu_seconds, medians, report, seconds
from support.fleet import STEADY_CHECK, Fleet
from support.haproxy import at
from support.load import paced
from support.rollouts import REPORT, states
from support.rollouts import report as read_report
from support.system import scratch

COMMAND = ("sluice.lb.rolling", "-e", "rolling_hosts=web", "-e", "rolling_tasks=deploy.yml")
HOSTS = ("web1", "web2", "web3", "web4")
BACKGROUND_ERRORS = 0.01
# Large pools are read only every 15 s, so a shorter time would depend on how many readings fall into it.
CPU_SECONDS = 90
# A check times out with its interval. On a busy machine, a short one would mark healthy servers down.
PATIENT_CHECK = "check inter 2s fastinter 2s downinter 100ms rise 1 fall 3"


def traffic(fleet, per_second=100):
    return paced([fleet.fronts[lb, "www"] for lb in fleet.lbs], per_second)


def failing(share, seed):
    chance = random.Random(seed)
    return lambda: "error" if chance.random() < share else None


def bad_canary(balancers, seed):
    """The seconds from its first request to its last, and how many it failed."""
    with scratch() as folder, Fleet(HOSTS, balancers, check=STEADY_CHECK) as fleet, traffic(fleet):
        ansible, fault, served = Ansible(folder), failing(0.5, seed), []
        fleet.write_inventory(ansible)
        for name, web in fleet.webs.items():
            web.fault = failing(BACKGROUND_ERRORS, f"{seed} {name}")

        def noted_fault():
            served.append((time.monotonic(), outcome := fault()))
            return outcome

        fleet.deploys.deploy = lambda host: setattr(fleet.webs[host], "fault", noted_fault)
        ansible.playbook(*COMMAND, variables=REPORT, succeeds=False)
        assert (states(ansible), fleet.out()) == ("out untouched untouched untouched", ["web1"])
    return served[-1][0] - served[0][0], sum(outcome is not None for _moment, outcome in served)


def bad_canaries(balancers, runs=11):
    lasted, failed = zip(*(bad_canary(balancers, seed) for seed in range(runs)), strict=True)
    measure = f"A canary that fails half its requests, behind {' and '.join(balancers)}"
    for values, unit, limit in ((lasted, "s", 2), (failed, "requests", 15)):
        figures = f"{statistics.median(values):.2g} {unit}; worst of {runs}: {max(values):.2g}"
        report(measure, figures, f"a median of at most {limit} {unit}", statistics.median(values) <= limit)


def in_bursts(name, fleet_seed):
    """In one of every ten stretches of 0.3 s, all the servers fail 40% of their requests."""
    chance = random.Random(f"{fleet_seed} {name}")

    def fault():
        is_burst = random.Random(f"{fleet_seed} {int(time.monotonic() / 0.3)}").random() < 0.1
        return "error" if chance.random() < (0.4 if is_burst else BACKGROUND_ERRORS) else None

    return fault


def false_alarms(seed, rollouts):
    alarms = []
    with scratch() as folder, Fleet(HOSTS, ["lb"], check=PATIENT_CHECK) as fleet, traffic(fleet, 60):
        ansible, chance = Ansible(folder), random.Random(seed)
        fleet.write_inventory(ansible)
        for name, web in fleet.webs.items():
            web.fault = in_bursts(name, seed)
        for _ in range(rollouts):
            for name, weight in zip(HOSTS, chance.sample([1, 2, 5, 10], k=4), strict=True):
                fleet.lbs["lb"].cli(f"set weight www/{name} {weight}")
            ansible.playbook(*COMMAND, variables=REPORT, succeeds=None)
            outcome = read_report(ansible)
            if outcome["result"] == "done":
                assert any(each["traffic"]["requests"] for each in outcome["hosts"].values())
            else:
                alarms.append(outcome["message"])
                print(outcome["message"], file=sys.stderr, flush=True)
                # The next rollout begins with a whole pool, as the others do.
                fleet.record("lb").unlink(missing_ok=True)
                for server in fleet.lbs["lb"].stats():
                    fleet.lbs["lb"].cli(f"set server {server} state ready")
    return alarms


def healthy_rollouts(count=200, fleets=4):
    with ProcessPoolExecutor(fleets) as runs:
        alarms = [each for its in runs.map(false_alarms, range(fleets), [count // fleets] * fleets) for each in its]
    measure = f"{count} healthy rollouts, with 1% errors, uneven weights and bursts"
    report(measure, f"{len(alarms)} false alarms", "none", not alarms)


def added_time(per_second):
    with scratch() as folder, Fleet(HOSTS, check=STEADY_CHECK) as fleet, traffic(fleet, per_second):
        ansible = Ansible(folder)
        fleet.write_inventory(ansible)
        runs = {
            "on": lambda: ansible.playbook(*COMMAND),
            "off": lambda: ansible.playbook(*COMMAND, "-erolling_watch=0"),
        }
        times = medians(runs, 3)
    added = times["on"] - times["off"]
    figures = f"{added:.1f} s; {times['on'] / times['off']:.2f}x a rollout without it"
    report(f"The time that the watch adds, at {per_second} requests a second", figures, "at most 5 s", added <= 5)


def cpu_share(backends_with_hosts, arguments):
    """HAProxy's, during a long task on the last host."""
    with scratch() as folder, Fleet(HOSTS, ["lb"], check="") as fleet, traffic(fleet, 2):
        ansible, lb, address, shares = Ansible(folder), fleet.lbs["lb"], at(fleet.webs["web1"].address), []

        def backend(number):
            names = [*HOSTS[: 4 * (number < backends_with_hosts)], *(f"other{each}" for each in range(10))][:10]
            lines = (f" server {name} {address if name in HOSTS else '127.0.0.1:1'}\n" for name in names)
            return f"backend b{number}\n{''.join(lines)}"

        def measure():
            before, elapsed = cpu_seconds(lb.pid), seconds(lambda: time.sleep(CPU_SECONDS))
            shares.append((cpu_seconds(lb.pid) - before) / elapsed)

        fleet.reconfigure("lb", "listen api", "".join(map(backend, range(1000))) + "listen api")
        fleet.write_inventory(ansible)
        fleet.deploys.deploy = lambda host: host == HOSTS[-1] and measure()
        ansible.playbook(*COMMAND, *arguments)
    return shares[0]


def haproxys_cpu(backends_with_hosts):
    """With the watch and without it at the same time, so that a change in the machine's speed affects both."""
    with ProcessPoolExecutor(2) as runs:
        watched, unwatched = runs.map(cpu_share, [backends_with_hosts] * 2, [[], ["-erolling_watch=0"]])
    added = watched - unwatched
    measure = f"HAProxy's CPU for the watch, with the hosts in {backends_with_hosts} of 1,000 backends"
    report(measure, f"{added:.2%} of a core, on top of {unwatched:.2%}", "under 1%", added < 0.01)


def costs():
    added_time(100)
    added_time(5)


def cpu():
    haproxys_cpu(10)
    haproxys_cpu(1000)


def canaries():
    bad_canaries(["lb1"])
    bad_canaries(["lb1", "lb2"])


if __name__ == "__main__":
    for section in (canaries, costs, cpu, healthy_rollouts):
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
