"""A whole rollout beside community.general.haproxy's playbooks, and the plan of a large inventory."""

import contextlib
import functools
import importlib
import itertools
import json
import resource
import statistics
import sys
import threading
import time

from support.ansible import LOCAL, Ansible
from support.bench import medians, report
from support.fleet import BACKENDS, STEADY_CHECK, Fleet
from support.load import Load, paced
from support.paths import COLLECTIONS
from support.rollouts import wrapped
from support.sshd import Sshd
from support.system import eventually, scratch

HOSTS = [f"web{number}" for number in range(1, 11)]
# With this many clients, each server is nearly always busy.
PATHS = ("/", *["/sleep/0.1"] * 2, *["/sleep/0.5"] * 5)
START_SECONDS = 0.2
CHECK_SECONDS = 0.1


def peer_playbook(fleet, drains_first, **wait):
    """Loses no request: it waits for the port, because enabling does not wait for a check.

    `drains_first` stops the traffic on both balancers before it waits, which mostly spares it the sleep.
    """

    def on_balancers(**arguments):
        arguments |= {"host": "{{ inventory_hostname }}", "socket": "{{ item.socket }}"}
        each = {"loop": "{{ sluice_balancers }}", "delegate_to": "{{ item.host }}"}
        return {"community.general.haproxy": arguments, **each}

    tasks = [
        *([on_balancers(state="drain")] if drains_first else []),
        on_balancers(state="disabled", drain=True, wait=True, **wait),
        fleet.deploys.task,
        {"wait_for": {"host": "{{ address[0] }}", "port": "{{ address[1] }}"}},
        on_balancers(state="enabled", wait=True, **wait),
    ]
    return [{"hosts": "web", "serial": 1, "gather_facts": False, "tasks": tasks}]


def waits_alone(fleet):
    """What no tool can spare, done straight on the sockets: the requests in flight, the start, and the checks."""

    def set_state(name, state):
        for lb in fleet.lbs.values():
            lb.cli(";".join(f"set server {backend}/{name} state {state}" for backend in BACKENDS))

    def has_passed(name):
        rows = [lb.stats()[f"{backend}/{name}"] for lb in fleet.lbs.values() for backend in BACKENDS]
        return all(row["check_status"] == "L7OK" and int(row["check_health"]) >= int(row["check_rise"]) for row in rows)

    for name, web in fleet.webs.items():
        set_state(name, "maint")
        while web.in_flight:
            time.sleep(0.005)
        time.sleep(START_SECONDS)
        set_state(name, "drain")
        # HAProxy shows its last result until the next check has run.
        time.sleep(CHECK_SECONDS)
        eventually(functools.partial(has_passed, name), "the checks")
        set_state(name, "ready")


def rollouts():
    with scratch() as folder, Sshd() as sshd, Fleet(HOSTS, check=STEADY_CHECK) as fleet:
        ansible = Ansible(folder)
        addresses = {name: {"address": web.address} for name, web in fleet.webs.items()}
        fleet.write_inventory(
            ansible, addresses, sshd.variables(), patching_order_strategy="sequential", rolling_watch=0
        )
        fleet.deploys.deploy = lambda host: fleet.restart(host, START_SECONDS)

        def under_load(playbook, **variables):
            def run():
                before = len(load.failures)
                output = ansible.playbook(playbook, variables=variables, timeout=900).stdout
                assert load.failures[before:] == [], playbook
                return output

            return run

        ours = under_load(wrapped(fleet.deploys.task))
        with Load(fleet.fronts.values(), PATHS) as load:
            ours()
            fleet.deploys.deploy, restart = lambda _: None, fleet.deploys.deploy
            task_alone = [{"hosts": "web", "serial": 1, "gather_facts": False, "tasks": [fleet.deploys.task]}]
            floor = medians({"waits": lambda: waits_alone(fleet), "task": under_load(task_alone)}, rounds=3)
            fleet.deploys.deploy = restart
            times = medians(
                {
                    "ours": ours,
                    "best": under_load(peer_playbook(fleet, drains_first=True)),
                    "best, 1": under_load(peer_playbook(fleet, drains_first=True, wait_interval=1)),
                },
                rounds=3,
            )
            times |= medians(
                {
                    "usual": under_load(peer_playbook(fleet, drains_first=False)),
                    "usual, 1": under_load(peer_playbook(fleet, drains_first=False, wait_interval=1)),
                },
                rounds=1,
            )
    ratio = times["ours"] / sum(floor.values())
    figures = f"{floor['waits']:.1f} s of waits and {floor['task']:.1f} s for the task alone: {ratio:.2f}x"
    report("Rolling 10 hosts, against its floor", figures, "1.25x", ratio <= 1.25)
    for name, peer in {
        "best": "drains on both balancers first",
        "best, 1": "drains on both balancers first, with wait_interval: 1",
        "usual": "drains and waits in one task",
        "usual, 1": "drains and waits in one task, with wait_interval: 1",
    }.items():
        ratio = times[name] / times["ours"]
        figures = f"{times['ours']:.1f} s against {times[name]:.1f} s: {ratio:.1f}x"
        goal = 1 if name.endswith("1") else 10
        report(f"Rolling 10 hosts; the peer {peer}", figures, f"at least {goal}x faster", ratio >= goal)


def balancers():
    def rolling(stack, count):
        fleet = stack.enter_context(Fleet(HOSTS, [f"lb{number}" for number in range(count)], STEADY_CHECK))
        ansible = Ansible(stack.enter_context(scratch()))
        fleet.write_inventory(ansible, connection=stack.enter_context(Sshd()).variables(), rolling_watch=0)
        fleet.deploys.deploy = lambda host: fleet.restart(host, START_SECONDS)
        with Load([*fleet.fronts.values()][:4], PATHS):
            return medians({"all": lambda: ansible.playbook(wrapped(fleet.deploys.task))}, rounds=3)["all"]

    times = {}
    for count in (2, 6):
        with contextlib.ExitStack() as stack:
            times[count] = rolling(stack, count)
    ratio = times[6] / times[2]
    report("Six balancers against two", f"{times[6]:.1f} s and {times[2]:.1f} s: {ratio:.2f}x", "1.2x", ratio <= 1.2)


def window(width=3):
    """The ideal gives each host to the slot that is free first, and takes no time but that of the deploys."""
    seconds, slots = dict(zip(HOSTS, itertools.cycle([12, 3, 3]))), [0] * width
    for each in seconds.values():
        slots[slots.index(min(slots))] += each
    with scratch() as folder, Fleet(HOSTS, check=STEADY_CHECK) as fleet:
        ansible = Ansible(folder)
        fleet.write_inventory(ansible, rolling_watch=0)
        fleet.deploys.deploy = lambda host: time.sleep(seconds[host])
        ways = {
            name: functools.partial(ansible.playbook, wrapped(fleet.deploys.task), variables={name: width})
            for name in ("rolling_window", "patching_batch_size")
        }
        sliding, batches = medians(ways, rounds=1).values()
    ratio = sliding / max(slots)
    figures = f"{sliding:.1f} s against {max(slots)} s: {ratio:.2f}x; batches take {batches:.1f} s"
    report("A window over uneven hosts, against the ideal", figures, "1.15x", ratio <= 1.15)


def guard(reloads=30):
    """From the first moment at which the server is seen in service again, by a poll each millisecond."""
    with scratch() as folder, Fleet(HOSTS[:4], ["lb"], STEADY_CHECK) as fleet:
        ansible, lb, gaps, costs = Ansible(folder), fleet.lbs["lb"], [], []

        def deploy(host):
            for _ in range(reloads):
                time.sleep(0.3)
                reloading = threading.Thread(target=lb.reload)
                reloading.start()
                seen, end = [], time.perf_counter() + 0.5
                while time.perf_counter() < end:
                    with contextlib.suppress(OSError, KeyError, ValueError):
                        seen += [time.perf_counter()] * (lb.admin(f"www/{host}") == "ready")
                    time.sleep(0.001)
                reloading.join()
                gaps.append(1000 * (seen[-1] - seen[0] + 0.001 if seen else 0.001))
                costs.append(int(lb.stats()[f"www/{host}"]["stot"]))

        fleet.write_inventory(ansible, rolling_watch=0)
        fleet.deploys.deploy = deploy
        with paced([fleet.fronts["lb", "www"]], per_second=100):
            ansible.playbook(wrapped(fleet.deploys.task, hosts="web1"), variables={"rolling_allow_exposure": True})
    figures = f"{statistics.median(gaps):.0f} ms (worst: {max(gaps):.0f}); at most {max(costs)} requests"
    report("The guard after a reload", figures, "20 ms, and 2 requests", max(gaps) <= 20 and max(costs) <= 2)


def preparing():
    """The CPU of a run that ends after its first batch."""
    used = {}
    for count in (125, 500, 2000):
        with scratch() as folder:
            ansible = Ansible(folder)
            ansible.inventory(web={f"web{number}": {"sluice_balancers": []} for number in range(count)})
            variables = {"rolling_prepare": str(ansible.write("prepare.yml", [{"debug": {}}])), "rolling_stop_after": 1}
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            ansible.playbook(wrapped({"debug": {}}, serial=1), variables=variables)
            used[count] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    growth = used[2000] / used[500] / 4
    figures = ", ".join(f"{seconds:.1f} s at {count:,}" for count, seconds in used.items())
    report("rolling_prepare's CPU", f"{figures}: {growth:.2f}x for each host", "linear: under 1.25x", growth < 1.25)


def batch_seconds(count):
    """From one deploy to the next, in the first batches of `count` hosts. Also the time until the first."""
    with scratch() as folder, Fleet(HOSTS, check=STEADY_CHECK) as fleet:
        ansible, deploys = Ansible(folder), []

        def deploy(host):
            deploys.append(time.perf_counter())
            assert host != HOSTS[-1], "the rest would only take time"

        fleet.deploys.deploy = deploy
        fleet.write_inventory(ansible, patching_order=1, patching_order_strategy="sequential", rolling_watch=0)
        inventory = json.loads((folder / "inventory.json").read_text())
        others = {f"other{number}": None for number in range(count - len(HOSTS))}
        inventory["rest"] = {"hosts": others, "vars": {**LOCAL, "patching_order_strategy": "sequential"}}
        ansible.write("inventory.json", inventory)
        began = time.perf_counter()
        variables = {"rolling_hosts": "web,rest", "rolling_tasks": "deploy.yml"}
        ansible.playbook("sluice.lb.rolling", variables=variables, succeeds=False)
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(deploys)), deploys[0] - began


def scaling():
    (small, _), (large, start) = batch_seconds(20), batch_seconds(2000)
    figures = f"{small:.2f} s and {large:.2f} s: {large / small:.2f}x; the first of 2,000 begins after {start:.0f} s"
    report("A batch, among 20 hosts and among 2,000", figures, "flat: under 1.25x", large / small < 1.25)


def plans(count=10_000):
    sys.path.append(str(COLLECTIONS))
    rolling_plan = importlib.import_module("ansible_collections.sluice.lb.plugins.filter.rolling").rolling_plan
    hostvars = {
        f"host{number}": {"patching_order": str(number % 50), "patching_order_strategy": "sequential"}
        for number in range(count)
    }
    with scratch() as folder:
        ansible = Ansible(folder)
        ansible.inventory(web=hostvars)

        def evaluating(expression):
            task = {"assert": {"that": f"{expression} | length == {count}"}}
            return lambda: ansible.playbook([{"hosts": "localhost", "gather_facts": False, "tasks": [task]}])

        times = medians(
            {
                "filter": lambda: rolling_plan(list(hostvars), hostvars),
                "nothing": evaluating("groups.web"),
                "reading": evaluating("groups.web | map('extract', hostvars, 'patching_order') | list"),
                "planning": evaluating("(groups.web | sluice.lb.rolling_plan(hostvars)).hosts"),
            },
            rounds=3,
        )
    report(f"Planning {count:,} hosts, the filter alone", f"{times['filter']:.2f} s", "under 1 s", times["filter"] < 1)
    planning, reading = (times[name] - times["nothing"] for name in ("planning", "reading"))
    figures = f"{planning:.1f} s; Ansible takes {reading:.1f} s to read one variable of each host"
    report(f"Planning {count:,} hosts, in a task", figures, "under 1 s", planning < 1)


if __name__ == "__main__":
    for section in (plans, scaling, preparing, guard, window, balancers, rollouts):
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
