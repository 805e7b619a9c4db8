"""What a task costs over SSH, beside community.general.haproxy and the floor, `raw: true`.

A task's time runs from its start to the next task's, as a callback in the controller sees them.
The kinds take turns within one run, over a shared SSH connection that is already open.
"""

import collections
import contextlib
import itertools
import json
import statistics

from support.ansible import Ansible
from support.bench import report
from support.delivery import Balancer
from support.link import Link
from support.sshd import Sshd
from support.system import scratch

PAIRS, FIRST_ROUNDS = 10, 7
# Each with its round trip in seconds, and by how much a task must beat the peer.
LINKS = {"loopback SSH": (0, 5), "a 20 ms link": (0.02, 3)}
OURS, PEER = "sluice.lb.haproxy", "community.general.haproxy"
CALLBACK = """
import json, time
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE = 2.0, "aggregate"

    def v2_playbook_on_task_start(self, task, is_conditional):
        self._display.display("START " + json.dumps([task.name, time.perf_counter()]))
"""


def milliseconds(ansible, tasks):
    """The median for each task name."""
    tasks = [{"name": "connect", "raw": "true"}, *tasks, {"name": "end", "raw": "true"}]
    output = ansible.playbook([{"hosts": "all", "gather_facts": False, "tasks": tasks}]).stdout
    starts = [json.loads(line[6:]) for line in output.splitlines() if line.startswith("START ")]
    timings = collections.defaultdict(list)
    for (name, start), (_, end) in itertools.pairwise(starts):
        timings[name].append((end - start) * 1000)
    return {name: statistics.median(values) for name, values in timings.items()}


def task(lb, name, module, state, **variables):
    arguments = {"socket": lb.socket, "backend": "www", "host": "web1", "state": state}
    return {"name": name, module: arguments, "vars": variables}


def later_tasks(lb):
    def pair(name, module):
        """Every task changes something."""
        return [task(lb, name, module, state) for state in ("disabled", "enabled")]

    turn = pair("ours", OURS) + [{"name": "raw", "raw": "true"}] * 2 + pair("peer", PEER)
    return pair("warm-up", OURS) + pair("warm-up", PEER) + turn * PAIRS


def first_tasks(lb):
    tasks = []
    for number in range(FIRST_ROUNDS):
        tasks.append(task(lb, "ours", OURS, "disabled", ansible_pipelining=False, sluice_lb_cache=f"~/new-{number}"))
        tasks.append(task(lb, "peer", PEER, "enabled", ansible_pipelining=False))
    return tasks


def measure(ansible, tasks, round_trip, ssh_option=""):
    with contextlib.ExitStack() as stack:
        sshd = stack.enter_context(Sshd())
        address = stack.enter_context(Link(sshd.address, round_trip)).address if round_trip else sshd.address
        variables = sshd.variables(address)
        variables["ansible_ssh_args"] += ssh_option
        ansible.inventory(lb={"lb1": variables})
        return milliseconds(ansible, tasks)


def main():
    with scratch() as folder, Balancer(["web1"]) as lb:
        ansible = Ansible(folder)
        ansible.write("callback_plugins/starts.py", CALLBACK)
        for link, (round_trip, factor) in LINKS.items():
            times = measure(ansible, later_tasks(lb), round_trip)
            faster, over_raw = times["peer"] / times["ours"], times["ours"] / times["raw"]
            report(
                f"A task over {link}",
                f"{times['ours']:.0f} ms; peer {times['peer']:.0f} ms, raw {times['raw']:.0f} ms: "
                f"{faster:.1f}x faster, {over_raw:.2f}x raw",
                f"at least {factor}x faster, at most 1.15x raw",
                faster >= factor and over_raw <= 1.15,
            )
        # Ansible's default `ssh_args` have -C, which costs time for each byte of the upload.
        for (link, (round_trip, _)), option in itertools.product(LINKS.items(), ("", " -C")):
            times = measure(ansible, first_tasks(lb), round_trip, option)
            report(
                f"The first task on a new host, over {link}{option and ' with -C'}",
                f"{times['ours']:.0f} ms; peer without pipelining {times['peer']:.0f} ms",
                "no slower",
                times["ours"] <= times["peer"],
            )


if __name__ == "__main__":
    main()
