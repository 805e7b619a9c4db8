"""Pieces of rollouts that several tests use."""

import contextlib
import json
import re
import threading

from support.processes import owned
from support.system import eventually, free_address
from support.web import Request

# Who asks for a step, in tests that run the module without Ansible.
OWNER = {"owner": {"id": "test"}}
PAIRS = {"patching_batch_size": 2}
REPORT = {"rolling_report": "report.json"}
SEQUENTIAL = {"patching_order_strategy": "sequential"}


def nowhere():
    """The variables of a host that cannot be reached."""
    host, port = free_address()
    return {"ansible_connection": "ssh", "ansible_host": host, "ansible_port": port, "ansible_ssh_args": "-F none"}


def breaks(broken):
    def deploy(host):
        assert host != broken

    return deploy


def let_in(fleet, lb, host):
    """Enable a server that is out, and have a request reach it before anything can take it out again."""

    def reaches_it():
        fleet.lbs[lb].cli(f"enable server www/{host}")
        return any(Request(fleet.fronts[lb, "www"]).answer() == host for _ in fleet.webs)

    eventually(reaches_it, f"a request to reach {host}")


def wrapped(*tasks, **keywords):
    return [{"import_playbook": "sluice.lb.roll_next_play"}, *own_play(*tasks, **keywords)]


def failures(output):
    """The hosts that the recap counts as failed."""
    return re.findall(r"^(\S+) +: ok=.* failed=[1-9]", output, re.M)


def words(output):
    """Ansible wraps its warnings."""
    return " ".join(output.split())


def role(name, **keywords):
    return {"ansible.builtin.import_role": {"name": f"sluice.lb.{name}"}, **keywords}


def imported(variables=None, **keywords):
    variables = {"rolling_hosts": "web", "rolling_tasks": "deploy.yml", **(variables or {})}
    return [{"import_playbook": "sluice.lb.rolling", "vars": variables, **keywords}]


def own_play(*tasks, **keywords):
    return [{"hosts": "web", "gather_facts": False, "tasks": list(tasks), **keywords}]


@contextlib.contextmanager
def paused_at(fleet, host, start):
    """Give the playbook that `start()` begins, while that host's deploy lasts. It is killed unless `resume()`d."""
    reached, resumed = threading.Event(), threading.Event()

    def deploy(name):
        if name == host and not reached.is_set():
            reached.set()
            resumed.wait(600)

    def resume():
        resumed.set()
        return playbook.communicate(timeout=300)[0]

    fleet.deploys.deploy = deploy
    try:
        with owned(start()) as playbook:
            eventually(lambda: reached.is_set() or playbook.poll() is not None, f"{host}'s deploy", timeout=300)
            assert reached.is_set(), playbook.stdout.read()
            playbook.resume = resume
            yield playbook
    finally:
        resumed.set()


def report(ansible):
    """What a run with `rolling_report="report.json"` wrote."""
    return json.loads((ansible.folder / "report.json").read_text())


def states(ansible):
    return " ".join(host["state"] for _name, host in sorted(report(ansible)["hosts"].items()))
