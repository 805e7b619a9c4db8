"""Balancers in memory, on which the real steps of internal_rolling_step run. For the model test."""

import json
import subprocess
from dataclasses import dataclass

from support.paths import ROOT

WEIGHT = 100


@dataclass
class App:
    healthy: bool = True
    # Its connections outlast any wait.
    busy: bool = False
    # It passes its checks, and fails half of its requests.
    buggy: bool = False


def start():
    """The program of modules/sluice/examples/simulator.rs, which `make unit-python` builds."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([ROOT / "target/debug/examples/simulator"], text=True, **pipes)


class Balancer:
    """A host is down by design in the pools of `replicas`."""

    def __init__(self, program, folder, apps, pools, optional):
        self.program, self.folder, self.apps, self.optional = program, folder, apps, optional
        self.servers = [{"pool": pool, "host": name} for pool in pools for name in apps]
        self.replicas = {("api", "web1")} if len(apps) > 4 else set()
        self.running, self.in_doubt, self.reloads, self.cuts = True, False, 0, 0
        self.reload()

    def reload(self):
        """Without a state file."""
        self.reloads += 1
        for server in self.servers:
            server |= {"setting": "ready", "weight": WEIGHT, "connected": True}
            server |= {"requests": 0, "answers": 0, "failures": 0}

    def rename(self, new):
        old = self.servers[0]["pool"]
        self.replicas = {(new if pool == old else pool, host) for pool, host in self.replicas}
        self.servers = [server | {"pool": new} if server["pool"] == old else server for server in self.servers]

    def of(self, *hosts):
        return [server for server in self.servers if server["host"] in hosts]

    def is_healthy(self, server):
        return self.apps[server["host"]].healthy and (server["pool"], server["host"]) not in self.replicas

    def serves(self, server):
        return server["setting"] == "ready" and self.is_healthy(server)

    def serving_pools(self):
        return {server["pool"] for server in self.servers if self.serves(server)}

    def is_drained(self, host):
        return not self.running or all(each["setting"] == "maint" and not each["connected"] for each in self.of(host))

    def record(self, host):
        """Its entries in the pools that there are now."""
        file, pools = self.folder / "rolling.json", {server["pool"] for server in self.servers}
        entries = json.loads(file.read_text())["servers"] if file.exists() else []
        return [entry for entry in entries if entry["server"] == host and entry["pool"] in pools]

    def answer(self, request):
        state = {name: getattr(self, name) for name in ("running", "in_doubt", "reloads", "cuts")}
        state["servers"] = [
            each | vars(self.apps[each["host"]]) | {"healthy": self.is_healthy(each)} for each in self.servers
        ]
        request = request | {"balancer": {"record_dir": str(self.folder)}}
        print(json.dumps([request, state]), file=self.program.stdin, flush=True)
        reply, state = json.loads(self.program.stdout.readline())
        self.servers, self.cuts = state["servers"], state["cuts"]
        return reply
