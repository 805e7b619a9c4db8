"""How soon a watch takes a bad build out, and how often it takes out a good one."""

import random
import statistics
import time

from support.ansible import Ansible
from support.bench import report
from support.fleet import STEADY_CHECK, Fleet
from support.load import paced
from support.rollouts import REPORT, SEQUENTIAL, states
from support.system import scratch

COMMAND = ("sluice.lb.rolling", "-e", "rolling_hosts=web", "-e", "rolling_tasks=deploy.yml")
BACKGROUND_ERRORS = 0.01


def hosts(count):
    return [f"web{number}" for number in range(1, count + 1)]


def traffic(fleet, per_second):
    return paced([fleet.fronts[lb, "www"] for lb in fleet.lbs], per_second)


def failing(share, seed):
    chance = random.Random(seed)
    return lambda: "error" if chance.random() < share else None


def bad_canary(balancers, seed):
    """The seconds from its first request to its last, and how many it failed."""
    with scratch() as folder, Fleet(hosts(4), balancers, check=STEADY_CHECK) as fleet, traffic(fleet, 100):
        ansible, fault, served = Ansible(folder), failing(0.5, seed), []
        fleet.write_inventory(ansible, **SEQUENTIAL)
        for name, web in fleet.webs.items():
            web.fault = failing(BACKGROUND_ERRORS, f"{seed} {name}")

        def noted_fault():
            served.append((time.monotonic(), outcome := fault()))
            return outcome

        fleet.deploys.deploy = lambda host: setattr(fleet.webs[host], "fault", noted_fault)
        ansible.playbook(*COMMAND, variables={"rolling_watch": 60, **REPORT}, succeeds=False)
        assert (states(ansible), fleet.out()) == ("out untouched untouched untouched", ["web1"])
    return served[-1][0] - served[0][0], sum(outcome is not None for _moment, outcome in served)


def bad_canaries(balancers, runs=10):
    seconds, costs = zip(*(bad_canary(balancers, seed) for seed in range(runs)), strict=True)
    measure = f"A canary that fails half its requests, behind {' and '.join(balancers)}"
    for values, unit, limit in ((seconds, "s", 2), (costs, "requests", 50)):
        figures = f"{statistics.median(values):.2g} {unit}; worst of {runs}: {max(values):.2g}"
        report(measure, figures, f"under {limit} {unit}", max(values) < limit)


def healthy_canaries(count=200):
    """Five of ten at a time, to save minutes. Each gets as many requests a second as a bad canary does."""
    with scratch() as folder, Fleet(hosts(10), check=STEADY_CHECK) as fleet, traffic(fleet, 250):
        ansible, outcomes = Ansible(folder), []
        fleet.write_inventory(ansible, patching_batch_size=5)
        for name, web in fleet.webs.items():
            web.fault = failing(BACKGROUND_ERRORS, name)
        while len(outcomes) < count:
            variables = {"rolling_watch": 2, "rolling_max_failures": "100%", **REPORT}
            ansible.playbook(*COMMAND, variables=variables, succeeds=None)
            outcomes += [state for state in states(ansible).split() if state != "untouched"]
            assert outcomes
    alarms = len(outcomes) - outcomes.count("done")
    report(f"{len(outcomes)} healthy canaries, with 1% errors", f"{alarms} false alarms", "none", not alarms)


if __name__ == "__main__":
    bad_canaries(["lb1"])
    bad_canaries(["lb1", "lb2"])
    healthy_canaries()
