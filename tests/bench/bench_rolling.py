"""A whole rollout beside community.general.haproxy's playbooks, and the plan of a large inventory."""

import importlib
import sys

from support.ansible import Ansible
from support.bench import medians, report
from support.fleet import Fleet
from support.load import Load
from support.paths import COLLECTIONS
from support.sshd import Sshd
from support.system import scratch

HOSTS = [f"web{number}" for number in range(1, 11)]
# With this many clients, each server is nearly always busy.
PATHS = ("/", *["/sleep/0.1"] * 2, *["/sleep/0.5"] * 5)
START_SECONDS = 0.2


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


def rollouts():
    with scratch() as folder, Sshd() as sshd, Fleet(HOSTS) as fleet:
        ansible = Ansible(folder)
        addresses = {name: {"address": web.address} for name, web in fleet.webs.items()}
        fleet.write_inventory(ansible, addresses, sshd.variables(), patching_order_strategy="sequential")
        fleet.deploys.deploy = lambda host: fleet.restart(host, START_SECONDS)

        def under_load(playbook, **variables):
            def run():
                before = len(load.failures)
                ansible.playbook(playbook, variables=variables, timeout=900)
                assert load.failures[before:] == [], playbook

            return run

        ours = under_load("sluice.lb.rolling", rolling_hosts="web", rolling_tasks="deploy.yml")
        with Load(fleet.fronts.values(), PATHS) as load:
            ours()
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
    plans()
    rollouts()
