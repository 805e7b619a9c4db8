"""Whole rollouts under load, each with faults drawn from its seed. Exits non-zero if one breaks a promise.

What happened is read from HAProxy, the web servers and the clients, and set against what the run printed.
"""

import argparse
import collections
import json
import multiprocessing
import os
import random
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from support.ansible import Ansible
from support.fleet import Fleet
from support.load import Load
from support.processes import owned
from support.rollouts import PAIRS, SEQUENTIAL, words, wrapped
from support.system import eventually, scratch

HOSTS = ("web1", "web2", "web3")
SUMMARY = re.compile(r"Done: (.*?)\. Out: (.*?)\. Untouched: (.*?)\.")
HOST_FAULTS = (None, None, None, "task fails", "host stays dead")
FAULTS = ("kill", "kill", "reload", "reload without state", "rename", "new backend", "outage", "second rollout", None)
# After these, HAProxy has forgotten that a host was out.
FORGETFUL = ("reload without state", "rename", "new backend")


class StrictFleet(Fleet):
    def _proxies(self, lb):
        # A retry would hide a request that was sent to a dead server.
        defaults = "    retries 0\n    option idle-close-on-response\n    load-server-state-from-file global\n"
        return defaults + super()._proxies(lb)

    def states(self, name):
        """In every backend that has the server now."""
        return {row["status"] for lb in self.lbs.values() for row in lb.stats().values() if row["svname"] == name}

    def serves(self, name):
        return all(state.startswith("UP") for state in self.states(name))


class Outcome(NamedTuple):
    status: int
    output: str
    deployed: list


class Episode:
    """One rollout with its faults, and then the same command with the faults cured."""

    def __init__(self, seed, fleet, ansible):
        self.fleet, self.ansible, self.chance = fleet, ansible, random.Random(seed)
        self.fault, self.host_fault = self.chance.choice(FAULTS), self.chance.choice(HOST_FAULTS)
        self.victim, self.lb = self.chance.choice(HOSTS), self.chance.choice(list(fleet.lbs))
        self.problems, self.exposed, self.outcomes = [], set(), []
        self._deploying, self._playbook = set(), None
        # The fault strikes in the victim's deploy, or a while after some host's: so in any phase of a batch.
        self._due, self._struck = threading.Event(), threading.Event()
        self._delay = self.chance.choice([0, self.chance.uniform(0, 2.5)])
        if self.host_fault and self.fault in FORGETFUL:
            # Later, the run may be over, and cannot report what HAProxy does to the host that it left out.
            self._delay = 0
        self._trigger = self.chance.choice(HOSTS[:2]) if self._delay else self.victim

        entries = [fleet.entry(lb) for lb in fleet.lbs]
        if self.fault == "reload without state":
            entries = [{**entry, "state_file": False} for entry in entries]
        fleet.write_inventory(
            ansible, sluice_balancers=entries, **self.chance.choice([SEQUENTIAL, PAIRS, {"rolling_window": 2}])
        )
        fleet.deploys.deploy = self._deploy
        site = ansible.write("site.yml", wrapped(fleet.deploys.task))
        self._command = self.chance.choice(
            [[site], ["sluice.lb.rolling", "-e", "rolling_hosts=web rolling_tasks=deploy.yml"]]
        )

    def _deploy(self, host):
        if host in self._deploying:
            self.problems.append(f"two runs deploy {host} at once")
        self._deploying.add(host)
        try:
            if host == self._trigger and not self._due.is_set():
                self._due.set()
                self._struck.wait(0 if self._delay else 120)
            if self.fleet.states(host) != {"MAINT"} or self.fleet.webs[host].in_flight:
                self.exposed.add(host)
            self.fleet.webs[host].stop()
            time.sleep(0.2)
            if (host, self.host_fault) != (self.victim, "host stays dead"):
                self.fleet.webs[host].start()
            assert (host, self.host_fault) != (self.victim, "task fails")
        finally:
            self._deploying.discard(host)

    def _strike(self):
        self._due.wait()
        time.sleep(self._delay)
        lb = self.fleet.lbs[self.lb]
        if self.fault == "kill":
            self._playbook.kill()
        elif self.fault in ("reload", "reload without state"):
            lb.reload()
        elif self.fault == "rename":
            self.fleet.reconfigure(self.lb, "listen api", "listen rest")
        elif self.fault == "new backend":
            servers = re.findall(r" +server web.*\n", (lb.folder / "haproxy.cfg").read_text())[: len(HOSTS)]
            self.fleet.reconfigure(self.lb, "listen api", f"backend extra\n{''.join(servers)}listen api")
        elif self.fault == "outage":
            # It goes on serving, and only we can still ask it.
            lb.socket = str(Path(lb.socket).rename(lb.folder / "hidden.sock"))
        elif self.fault == "second rollout":
            self._run(second=True)
        self._struck.set()

    def _run(self, second=False):
        variables = {"put_back_timeout": 5 if self.host_fault == "host stays dead" else 60}
        before = len(self.fleet.deploys.hosts)
        with owned(self.ansible.start("ansible-playbook", *self._command, "-e", json.dumps(variables))) as process:
            self._playbook = self._playbook if second else process
            output = words(process.communicate(timeout=600)[0])
        self.outcomes.append(Outcome(process.returncode, output, self.fleet.deploys.hosts[before:]))
        return self.outcomes[-1]

    def _cure(self):
        lb = self.fleet.lbs[self.lb]
        lb.socket = str(Path(lb.socket).rename(lb.folder / "admin.sock"))
        eventually(lambda: not self._deploying, "a killed run's deploy to end")
        self.host_fault = None

    def _judge(self, outcome):
        if outcome.status == 0:
            said = HOSTS, (), ()
        elif summary := SUMMARY.search(outcome.output):
            said = [() if part == "none" else part.split(", ") for part in summary.groups()]
        else:
            if self.fault != "kill":
                self.problems.append("it failed without a summary")
            return
        done, out, untouched = said
        if sorted([*done, *out, *untouched]) != list(HOSTS) and "and yet serves" not in outcome.output:
            self.problems.append("the summary does not name each host once")
        if self.fault == "second rollout" and len(self.outcomes) == 2:
            # The other run has changed the fleet since.
            self.problems += [f"{name} is called done, and is not" for name in done if name not in outcome.deployed]
            return
        wrong = {
            "done": [name for name in done if name not in outcome.deployed or not self.fleet.serves(name)],
            "out": [name for name in out if not self.fleet.states(name) & {"MAINT", "DRAIN"}],
            "untouched": [name for name in untouched if name in outcome.deployed or not self.fleet.serves(name)],
        }
        for word, names in wrong.items():
            self.problems += [
                f"{name} is called {word}, and is {self.fleet.states(name)}"
                for name in names
                if f"Whether {name} is out of" not in outcome.output
            ]

    def play(self, load):
        with ThreadPoolExecutor(1) as pool:
            striking = pool.submit(self._strike)
            try:
                first = self._run()
            finally:
                self._due.set()
            striking.result()
        self._judge(first)
        if first.status and not (self.fault or self.host_fault):
            self.problems.append("it stopped for no reason")
        if any(outcome.status for outcome in self.outcomes):
            self._cure()
            if (last := self._run()).status:
                self.problems.append("the same command does not reach the end")
            self._judge(last)
        if any(self.fleet.entries(lb) for lb in self.fleet.lbs):
            self.problems.append("the record is not empty")

        told = " ".join(outcome.output for outcome in self.outcomes)
        self.problems += [
            f"{name} was exposed in silence"
            for name in self.exposed
            if f"{name} was exposed" not in told and f"/{name} back, and it was taken out again" not in told
        ]
        if self.exposed and self.fault not in FORGETFUL:
            self.problems.append(f"{sorted(self.exposed)} deployed while not out and drained")
        if load.failures and not (self.fault in FORGETFUL and "was exposed" in told):
            self.problems.append(f"{len(load.failures)} requests lost in silence: {load.failures[0]}")


def episode(seed):
    with (
        scratch() as folder,
        StrictFleet(
            HOSTS, check="check inter 200ms rise 2 fall 3", global_lines="server-state-file {folder}/state"
        ) as fleet,
    ):
        played = Episode(seed, fleet, Ansible(folder))
        faults = {played.fault, played.host_fault} - {None} or {"none"}
        with Load(fleet.fronts.values(), ["/sleep/0.05", "/sleep/0.4"]) as load:
            played.play(load)
    if played.problems:
        print(f"seed {seed}, {sorted(faults)}:", *played.problems, sep="\n  ", flush=True)
        print(*(outcome.output[-2000:] for outcome in played.outcomes), sep="\n", flush=True)
    return {
        **{f"fault: {fault}": 1 for fault in faults},
        "runs": len(played.outcomes),
        "runs that stopped or were killed": sum(outcome.status != 0 for outcome in played.outcomes),
        "requests": load.sent,
        "requests lost": len(load.failures),
        "rollouts that lost requests": bool(load.failures),
        "rollouts that broke a promise": bool(played.problems),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1, help="the first rollout's; each takes the next")
    parser.add_argument("--fleets", type=int, default=2 * os.cpu_count(), help="how many run at once")
    options = parser.parse_args()
    totals, began = collections.Counter(), time.monotonic()
    with multiprocessing.Pool(options.fleets) as pool:
        for counts in pool.imap_unordered(episode, range(options.seed, options.seed + options.rollouts)):
            totals.update(counts)
    print(f"{options.rollouts} rollouts in {time.monotonic() - began:.0f} s")
    print(*(f"{name}: {int(count)}" for name, count in sorted(totals.items())), sep="\n")
    return bool(totals["rollouts that broke a promise"])


if __name__ == "__main__":
    sys.exit(main())
