"""Reads today's interface as a user can, in the form of tests/fixtures/interface-v1.yml."""

import json
import os
import re
import shlex
import subprocess

import yaml

from support.ansible import LOCAL, Ansible
from support.haproxy import HAProxy
from support.paths import INSTALLED, ROOT, VENV
from support.private_host import PrivateHost

CALLS = """
import json
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE = 2.0, "aggregate"

    def v2_runner_on_ok(self, result):
        if "invocation" in result._result:
            place = {"target": result._task.delegate_to or result._host.name, "become": result._task.become}
            self._display.display("CALL " + json.dumps(result._result["invocation"]["module_args"] | place))

    v2_runner_item_on_ok = v2_runner_on_ok
"""


def _flat(entries, prefix=""):
    for name, entry in (entries or {}).items():
        yield prefix + name, entry
        nested = entry.get("suboptions") or entry.get("options") or entry.get("contains")
        yield from _flat(nested, f"{prefix}{name}.")


def _type(entry):
    return entry.get("type", "str") + (f" of {entry['elements']}" if "elements" in entry else "")


def _options(entries):
    return {
        name: {"type": _type(entry)}
        | ({"required": True} if entry.get("required") else {})
        | {key: entry[key] for key in ("default", "choices") if entry.get(key) is not None}
        for name, entry in _flat(entries)
    }


def _plugin(page):
    results = {name: _type(entry) for name, entry in _flat(page["return"])}
    return {"options": _options(page["doc"].get("options")), "results": results}


def _role(name, page):
    defaults = yaml.safe_load((INSTALLED / "roles" / name / "defaults/main.yml").read_text())
    return {"options": _options(page["entry_points"]["main"]["options"]), "defaults": defaults}


def pages(ansible):
    """Modules, filters and roles, from ansible-doc."""
    output = ansible.run("ansible-doc", "--metadata-dump", "sluice.lb").stdout
    # Warnings may come before and after.
    dump = json.JSONDecoder().raw_decode(output, re.search(r"^\{", output, re.M).start())[0]["all"]
    found = {kind: {name.removeprefix("sluice.lb."): page for name, page in dump[kind].items()} for kind in dump}
    return {
        "modules": {name: _plugin(page) for name, page in found["module"].items()},
        "filters": {name: _plugin(page) for name, page in found["filter"].items()},
        "roles": {name: _role(name, page) for name, page in found["role"].items()},
    }


def _make_targets():
    """Those that do something: a name that is left in .PHONY alone is no target."""
    command = ["make", "--print-data-base", "--question", "--no-builtin-rules", "no-such-target"]
    environment = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
    database = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False).stdout
    rules = re.findall(r"^([a-z][a-z0-9-]*):(?!=)(.*)\n((?:.+\n)*)", database, re.M)
    return sorted(name for name, needs, rest in rules if needs.strip() or "recipe to execute" in rest)


def names():
    """What a user calls by its name alone."""
    groups = yaml.safe_load((INSTALLED / "meta/runtime.yml").read_text())["action_groups"]
    return {
        "make_targets": dict.fromkeys(_make_targets()),
        "playbooks": dict.fromkeys(sorted(path.stem for path in INSTALLED.glob("playbooks/*.yml"))),
        "action_groups": {
            group: dict.fromkeys(str(member).removeprefix("sluice.lb.") for member in members)
            for group, members in groups.items()
        },
    }


def _write_inventory(ansible, inventory):
    ansible.inventory(**{group: {host: LOCAL | own for host, own in inventory[group].items()} for group in inventory})


def filter_calls(ansible, inventory, expressions):
    """What each Jinja expression gives in a play, or `fails`."""
    _write_inventory(ansible, inventory)
    tasks = [
        {"debug": {"msg": f"{{{{ {expression} }}}}"}, "register": f"call{index}", "ignore_errors": True}
        for index, expression in enumerate(expressions)
    ]
    answers = ", ".join(f"'fails' if {task['register']} is failed else {task['register']}.msg" for task in tasks)
    tasks.append({"copy": {"content": f"{{{{ [{answers}] | to_json }}}}", "dest": str(ansible.folder / "answers")}})
    ansible.playbook([{"hosts": "db1", "gather_facts": False, "tasks": tasks}])
    return dict(zip(expressions, json.loads((ansible.folder / "answers").read_text()), strict=True))


def rolling_runs(ansible, runs):
    """What the rolling playbook does with each string of `-e` variables, to hosts that have no balancers."""
    _write_inventory(
        ansible, {"db": {"db1": {}}, "web": {"web1": {"patching_order": 1}, "web2": {"patching_order": 2}}}
    )
    ansible.write("plain.yml", [{"debug": {"msg": "<task on {{ inventory_hostname }}>"}}])
    ansible.write("notifying.yml", [{"debug": {"msg": "<task>"}, "changed_when": True, "notify": "Restart"}])
    ansible.write("handlers.yml", [{"name": "Restart", "debug": {"msg": "<handler on {{ inventory_hostname }}>"}}])
    outputs = {
        run: ansible.playbook("sluice.lb.rolling", "-e", run, "--limit", "all", "-e", '{"sluice_balancers": []}').stdout
        for run in runs
    }
    return {run: re.findall(r'"msg": "<(.*?)>"', output) for run, output in outputs.items()}


def playbook_runs(folder, runs):
    """The module calls that each playbook makes of its variables, as the modules understood them.

    It runs in check mode on a host of its own, where the sockets' default paths lead to this test's HAProxy.
    """
    backends = "".join(f"backend {name}\n server web1 127.0.0.1:80\n" for name in ("b", "b-ssl"))
    with PrivateHost() as host, HAProxy(backends, wrapper=host.wrapper) as lb:
        host.sh(f"""
            mount -t tmpfs none /run; mount -t tmpfs none /var/lib; mkdir /run/haproxy
            ln -s {lb.socket} /run/haproxy/admin.sock; ln -s {lb.socket} /run/other.sock""")
        ansible = Ansible(folder, venv=folder, ANSIBLE_CALLBACK_PLUGINS=str(folder / "callbacks"))
        ansible.write("callbacks/calls.py", CALLS)
        enter = f'#!/bin/sh\nexec {shlex.join(host.wrapper)} {VENV}/bin/ansible-playbook "$@"'
        ansible.write("bin/ansible-playbook", enter).chmod(0o755)
        _write_inventory(ansible, {"haproxy": {"lb": {}}, "web": {"web1": {}}})
        found = {}
        for name, run in runs.items():
            output = ansible.playbook(f"sluice.lb.{run['playbook']}", "--check", variables=run["variables"]).stdout
            found[name] = run | {"calls": [json.loads(call) for call in re.findall(r"^CALL (.*)", output, re.M)]}
    return found
