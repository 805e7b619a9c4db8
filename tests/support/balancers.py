"""Each kind of balancer behind one interface, for the suite that all must pass.

A `Kind` has the hosts web1 and web2 in service, in two pools, and web3, which an operator has taken out.
A `Rolled` has two hosts and their inventory. `order` is that in which they roll.
"""

import contextlib

from support import modules
from support.fleet import Fleet
from support.nginx import NginxFleet
from support.rollouts import OWNER
from support.routers import VIP, Site
from support.system import eventually
from support.web import Request

WEIGHTS = {"web1": 5, "web2": 70000, "web3": 0}
RECORD = "/var/lib/sluice.lb/rolling.json"


class HaproxyKind:
    def __init__(self, fleet):
        self._fleet, self._lb = fleet, fleet.lbs["lb"]
        self._lb.cli("set weight www/web1 5; disable server www/web3; disable server api/web3")

    def step(self, step, *hosts, **arguments):
        balancer = {key: value for key, value in self._fleet.entry("lb").items() if key != "host"}
        servers = [{"host": host, "server": host} for host in hosts]
        arguments |= {"step": step, "balancer": balancer, "servers": servers}
        return modules.run("internal_rolling_step", OWNER | arguments)

    def settings(self):
        return [(self._lb.admin(name), self._lb.weight(name)) for name in self._lb.stats() if "/web" in name]

    def has_record(self):
        return self._fleet.record("lb").exists()

    def answering(self):
        """Who answers new clients; "failed" stands for a lost request."""
        return {Request(self._fleet.fronts["lb", "www"]).answer() or "failed" for _ in range(8)}

    def connect(self):
        """Open a connection. Gives its host, and a function that ends it and says whether it was unharmed."""
        request = Request(self._fleet.fronts["lb", "www"], "/hold")
        web = eventually(lambda: next((web for web in self._fleet.webs.values() if web.in_flight), None))
        return web.name, lambda: web.release() or request.answer() == web.name

    def stop(self, host):
        self._fleet.webs[host].stop()

    def start(self, host):
        self._fleet.webs[host].start()


class IpvsKind:
    def __init__(self, director, network):
        self._director, self._network = director, network
        self.settings, self.stop, self.start = director.rules, network.stop_web, network.start_web

    def step(self, step, *hosts, **arguments):
        servers = [{"host": host, "server": self._network.addresses.get(host, "198.51.100.99")} for host in hosts]
        arguments |= {"step": step, "balancer": {"type": "ipvs"}, "servers": servers}
        return self._director.module("internal_rolling_step", OWNER | arguments)

    def has_record(self):
        return bool(self._director.run(f"test ! -e {RECORD} || echo yes"))

    def answering(self):
        return set(self._network.ask(80, times=4))

    def connect(self):
        held = self._network.hold(7)
        return held.server, lambda: (held.echoes(), held.close())[0]


class Rolled(contextlib.ExitStack):
    order = ("web1", "web2")

    def __init__(self, ansible):
        super().__init__()
        self._ansible = ansible

    def __enter__(self):
        self._fleet = self.enter_context(self._make())
        self.deploys = self._fleet.deploys
        self._prepare()
        return self

    def out(self):
        return self._fleet.out()

    def answers(self):
        return all(Request(self._front).answer() for _ in range(4))

    def stop(self, host):
        self._fleet.webs[host].stop()

    def start(self, host):
        self._fleet.webs[host].start()


class RolledHaproxy(Rolled):
    def _make(self):
        return Fleet(self.order, balancers=["lb"])

    def _prepare(self):
        self._front = self._fleet.fronts["lb", "www"]
        self._fleet.write_inventory(self._ansible, patching_batch_size=1)


class RolledNginx(Rolled):
    _make = NginxFleet

    def _prepare(self):
        self._front = self._fleet.front
        self._fleet.write_inventory(self._ansible)


class RolledVrrp(Rolled):
    order, _make = ("lb2", "lb1"), Site

    def _prepare(self):
        self._fleet.start().write_inventory(self._ansible)

    def out(self):
        return [name for name, router in self._fleet.routers.items() if router.states()[-1] == "FAULT"]

    def answers(self):
        return self._fleet.traffic("ask", VIP) == "web"

    def stop(self, host):
        self._fleet.routers[host].haproxy.kill()

    def start(self, host):
        self._fleet.routers[host].haproxy.restart()
