"""Web servers behind real HAProxies, with an inventory and a deploy, for rollouts."""

import contextlib
import json
import socketserver
import threading
import traceback

from support.ansible import LOCAL
from support.haproxy import HAProxy, at
from support.system import eventually, free_address
from support.web import Web

BACKENDS = ("www", "api")
# Answering checks is much of a test's work, so they are frequent only while a server is down or changing.
CHECK = "check inter 400ms fastinter 50ms downinter 100ms rise 2 fall 3"
# For measurements, which must not depend on where in an interval a server returns.
STEADY_CHECK = "check inter 100ms rise 2 fall 3"


class Deploys(socketserver.ThreadingTCPServer):
    """`task` makes Ansible call `deploy(host)` in this process. The task fails if that raises.

    `step(name, work)` gives another such task, and `log` has every step that was run, with its host.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(free_address(), None)
        self.deploy, self.hosts, self.errors = lambda host: None, [], []
        self.log, self._steps = [], {}
        self.task = self.step("Deploy", self._deploy)

    def _deploy(self, host):
        self.hosts.append(host)
        self.deploy(host)

    def step(self, name, work=lambda host: None):
        self._steps[name] = work
        host, port = self.server_address
        call = f"echo {name} {{{{ inventory_hostname }}}} >&3"
        script = f"exec 3<>/dev/tcp/{host}/{port}; {call}; read s <&3; exit ${{s:-1}}"
        return {"name": name, "ansible.builtin.raw": script, "args": {"executable": "/bin/bash"}}

    def finish_request(self, request, _address):
        with request.makefile() as lines:
            name, host = lines.readline().strip().split(" ", 1)
        self.log.append(f"{name} {host}")
        try:
            self._steps[name](host)
        except Exception:
            self.errors.append(traceback.format_exc())
        else:
            with contextlib.suppress(OSError):
                request.sendall(b"0\n")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Fleet(contextlib.ExitStack):
    """Every server is in both backends of every balancer. `fronts[balancer, backend]` is where clients go."""

    def __init__(self, names, balancers=("lb1", "lb2"), check=CHECK, **haproxy_options):
        super().__init__()
        self.webs = {name: Web(name) for name in names}
        self.fronts = {(lb, backend): free_address() for lb in balancers for backend in BACKENDS}
        self._balancers, self._check, self._options = balancers, check, haproxy_options
        self._starting = []

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            for web in self.webs.values():
                stack.enter_context(web)
            stack.callback(lambda: [timer.join() for timer in self._starting])
            self.deploys = stack.enter_context(Deploys())
            self.lbs = {lb: stack.enter_context(HAProxy(self._proxies(lb), **self._options)) for lb in self._balancers}
            eventually(lambda: set(self.statuses(*self.webs)) <= {"UP", "no check"}, "the first checks")
            self.push(stack.pop_all())
        return self

    def _proxies(self, lb):
        servers = "".join(f"    server {name} {at(web.address)} {self._check}\n" for name, web in self.webs.items())
        return "".join(
            f"listen {backend}\n    bind {at(self.fronts[lb, backend])}\n    option httpchk GET /health\n{servers}"
            for backend in BACKENDS
        )

    def reconfigure(self, lb, old, new):
        """Replace text in a balancer's configuration, and reload it."""
        file = self.lbs[lb].folder / "haproxy.cfg"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        self.lbs[lb].reload()

    def restart(self, name, seconds=0.2):
        """Cut the server's connections, and let it listen again a moment later."""
        self.webs[name].stop()
        self._starting.append(threading.Timer(seconds, self.webs[name].start))
        self._starting[-1].start()

    def entry(self, lb):
        """For sluice_balancers."""
        return {"host": lb, "socket": self.lbs[lb].socket, "record_dir": str(self.lbs[lb].folder / "record")}

    def record(self, lb):
        return self.lbs[lb].folder / "record/rolling.json"

    def entries(self, lb):
        return json.loads(self.record(lb).read_text())["servers"] if self.record(lb).exists() else []

    def write_inventory(self, ansible, hosts=None, connection=LOCAL, balancers=None, **shared):
        """`hosts` and `balancers` give single machines more variables. The servers are the group `web`."""
        shared = {**connection, "sluice_balancers": [self.entry(lb) for lb in self.lbs], **shared}
        ansible.inventory(
            web={name: {**shared, **(hosts or {}).get(name, {})} for name in self.webs},
            balancers={lb: {**connection, **(balancers or {}).get(lb, {})} for lb in self.lbs},
        )
        ansible.write("deploy.yml", [self.deploys.task])

    def statuses(self, *names):
        stats = [lb.stats() for lb in self.lbs.values()]
        return [rows[f"{backend}/{name}"]["status"] for rows in stats for backend in BACKENDS for name in names]

    def admin(self, name):
        """The server's administrative states, over all balancers and backends."""
        return {lb.admin(f"{backend}/{name}") for lb in self.lbs.values() for backend in BACKENDS}

    def out(self):
        """The servers that are not ready everywhere."""
        return [name for name in self.webs if self.admin(name) != {"ready"}]
