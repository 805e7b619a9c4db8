"""Machines that each run a real keepalived and HAProxy, in network namespaces on one bridge."""

import contextlib
import json
import re
import shlex
import signal
import subprocess
import sys
import threading

from support import modules
from support.ansible import LOCAL
from support.fleet import Deploys
from support.haproxy import HAProxy
from support.paths import DEFAULT_HAPROXY_VERSION, DEFAULT_KEEPALIVED, HAPROXIES
from support.private_host import PrivateHost
from support.rollouts import OWNER
from support.site_traffic import SERVERS
from support.system import daemon, eventually, scratch

VIP, VIP6 = "192.0.2.100", "2001:db8::100"
PROXIES = f"""
listen www
    bind :::80 v4v6
    option idle-close-on-response
    option httpchk GET /health
    server web {SERVERS}:8080 check inter 200ms rise 2 fall 10
"""
# Adverts at half the usual interval: a test that starves a machine must not make its peer take over.
INSTANCE = """
vrrp_instance {name} {{
  interface eth0
  virtual_router_id {router_id}
  priority {priority}
  version {version}
  advert_int {interval}
  {settings}
  virtual_ipaddress {{
    {address}
  }}
  {tracking}
}}
"""
TRACKING = "track_file {\n maintenance weight 0\n }"


class Router(contextlib.ExitStack):
    def __init__(self, site, name, number):
        super().__init__()
        self._site, self.name, self.number = site, name, number
        self.address, self._keepalived = f"192.0.2.{number}", None

    def __enter__(self):
        self.folder = self.enter_context(scratch())
        self.hold, self.log = self.folder / "maintenance", self.folder / "keepalived.log"
        self.host = self.enter_context(PrivateHost([*self._site.host.wrapper, "unshare"]))
        self._site.host.sh(f"ip link add {self.name} up master site type veth peer name eth0 netns {self.host.pid}")
        self.host.sh(f"""
            mount -t tmpfs run /run
            echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
            ip link set eth0 up
            ip address add {self.address}/24 dev eth0
            ip address add 2001:db8::{self.number}/64 dev eth0""")
        self.haproxy = self.enter_context(HAProxy(self._site.proxies, self._site.haproxy, wrapper=self.host.wrapper))
        self.shell = self.folder / "sh"
        self.shell.write_text(f'#!/bin/sh\nexec {shlex.join(self.host.wrapper)} /bin/sh "$@"\n')
        self.shell.chmod(0o755)
        self.configure(self.instance())
        return self

    def instance(self, **fields):
        usual = {"name": "www", "router_id": 51, "address": f"{VIP}/24", "priority": 200 - 50 * self.number}
        usual |= {"version": 3, "interval": 0.5, "settings": "nopreempt", "tracking": TRACKING}
        return INSTANCE.format(**usual | fields)

    def configure(self, *blocks, init=""):
        declared = f"track_file maintenance {{\n file {self.hold}\n {init}\n}}\n"
        (self.folder / "keepalived.conf").write_text(declared + "".join(blocks))

    def start(self):
        configuration = self.folder / "keepalived.conf"
        command = ["env", f"TMPDIR={self.folder}", self._site.keepalived, "-nlGD", "-f", configuration]
        self.log.write_text("")
        self._keepalived = self.enter_context(daemon([*self.host.wrapper, *command], self.log))
        eventually(self.states, self.log)

    def stop(self):
        self._keepalived.send_signal(signal.SIGTERM)
        self._keepalived.wait(30)

    def reboot(self):
        self.stop()
        self.haproxy.restart()
        self.start()

    def addresses(self):
        links = json.loads(self.host.sh("ip -json address"))
        return {each["local"] for link in links for each in link["addr_info"]}

    def states(self):
        """Those that its instances have entered since keepalived last started."""
        return re.findall(r"[Ee]ntering (\w+) (?:STATE|state)", self.log.read_text())

    def takeovers(self):
        return self.states().count("MASTER")

    def firewall(self):
        return self.host.sh("nft list table inet sluice_lb 2>/dev/null || true")

    def run(self, module, **arguments):
        return modules.run(module, arguments, self.host.wrapper)

    def entry(self, **more):
        return {"type": "vrrp", "socket": self.haproxy.socket, "record_dir": str(self.folder / "record"), **more}

    def start_step(self, step, balancer=(), server=(), **arguments):
        servers = [{"host": self.name, "server": self.address, **dict(server)}]
        arguments |= {"step": step, "balancer": self.entry(**dict(balancer)), "servers": servers}
        return modules.Running("internal_rolling_step", OWNER | arguments, self.host.wrapper)

    def step(self, *arguments, **more):
        return self.start_step(*arguments, **more).result()

    def has_record(self):
        return (self.folder / "record/rolling.json").exists()


class Site(contextlib.ExitStack):
    """lb1 has the highest priority. Configure the routers, if need be, and then `start()`."""

    def __init__(self, size=2, haproxy_version=DEFAULT_HAPROXY_VERSION, keepalived=DEFAULT_KEEPALIVED):
        super().__init__()
        self.haproxy, self.keepalived = HAPROXIES[haproxy_version], keepalived
        # 2.2 has no such option, and always behaves so.
        self.proxies = PROXIES.replace("option idle-close-on-response", "") if haproxy_version == "2.2" else PROXIES
        self._size, self._turn = size, threading.Lock()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.host = stack.enter_context(PrivateHost())
            self.host.sh(f"""
                ip link add site up type bridge mcast_snooping 0
                ip link set site address 02:00:00:00:00:10
                ip address add {SERVERS}/24 dev site
                ip address add 2001:db8::10/64 dev site nodad""")
            command = [*self.host.wrapper, sys.executable, "-m", "support.site_traffic"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._traffic = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(self._traffic.kill)
            self.traffic("none")
            numbers = range(1, self._size + 1)
            self.routers = {f"lb{n}": stack.enter_context(Router(self, f"lb{n}", n)) for n in numbers}
            self.lb1, self.lb2, *_ = self.routers.values()
            self.deploys = stack.enter_context(Deploys())
            self.deploys.deploy = lambda name: self.routers[name].reboot()
            self.push(stack.pop_all())
        return self

    def start(self, address=VIP):
        self.lb1.start()
        eventually(lambda: self.owners(address) == ["lb1"], "lb1 to be the master")
        for router in list(self.routers.values())[1:]:
            router.start()
        return self

    def owners(self, address=VIP):
        return [name for name, router in self.routers.items() if address in router.addresses()]

    def held(self):
        return [name for name, router in self.routers.items() if router.hold.exists()]

    def traffic(self, *words):
        with self._turn:
            print(*words, file=self._traffic.stdin, flush=True)
            return json.loads(self._traffic.stdout.readline())

    @contextlib.contextmanager
    def load(self, *addresses, clients=2):
        """Gives a dictionary, which has `sent` and `failures` afterwards."""
        outcome = {}
        self.traffic("start", clients, *(addresses or [VIP]))
        try:
            yield outcome
        finally:
            outcome["sent"], outcome["failures"] = self.traffic("stop")

    def write_inventory(self, ansible, hosts=None, **entry):
        """The routers are the group `web`. `hosts` gives single ones more variables."""

        def variables(router):
            own = {"ansible_host": router.address, "ansible_shell_executable": str(router.shell)}
            return LOCAL | own | {"sluice_balancers": router.entry(**entry)} | (hosts or {}).get(router.name, {})

        ansible.inventory(web={name: variables(router) for name, router in self.routers.items()})
        ansible.write("deploy.yml", [self.deploys.task])
