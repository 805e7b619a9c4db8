"""Choosing by `address` among the slots of a `server-template` that HAProxy fills from DNS."""

import pytest

from support import modules
from support.haproxy import HAProxy, at
from support.modules import failed, ok
from support.nameserver import Nameserver
from support.system import eventually, free_address
from support.web import Request, Web

pytestmark = pytest.mark.every_haproxy

PROXIES = """
resolvers dns
    nameserver one {nameserver}
    timeout resolve 100
    hold valid 100
    hold obsolete 100
listen www
    bind {front}
    load-server-state-from-file global
    server-template slot 9 {name} resolvers dns resolve-prefer ipv4 init-addr {init_addr} check inter 100 fall 500
"""
NAMES = {"A": "web.test:{port}", "SRV": "_http._tcp.web.test"}
OUT, BACK = {"state": "disabled", "wait_connections": True}, {"state": "enabled", "wait": True}


class Pool:
    """Three web servers that are in DNS."""

    def __init__(self, stack, haproxy, records, init_addr):
        self.webs = {name: Web(name) for name in ("web1", "web2", "web3")}
        # An A record has no port.
        _, port = self.webs["web1"].address
        for web in self.webs.values():
            web.address = (web.address[0], port)
            stack.enter_context(web)
        self.dns, self.front = stack.enter_context(Nameserver([])), free_address()
        self.publish(*self.webs)
        fields = {"nameserver": at(self.dns.server_address), "front": at(self.front), "init_addr": init_addr}
        proxies = PROXIES.format(name=NAMES[records].format(port=port), **fields)
        self.lb = stack.enter_context(HAProxy(proxies, haproxy, "server-state-file {folder}/state"))
        self.await_serving(*self.webs)

    def publish(self, *names):
        self.dns.hosts = [self.webs[name].address for name in names]

    def await_serving(self, *names):
        def serving():
            slots = (self.lb.state(slot) for slot, row in self.lb.stats().items() if row["status"].startswith("UP"))
            return sorted(slot["srv_addr"] for slot in slots if slot)

        eventually(lambda: serving() == sorted(self.webs[name].address[0] for name in names), f"only {names} to serve")
        assert {Request(self.front).answer() for _ in range(9)} == set(names)

    def run(self, name, **arguments):
        return modules.run("haproxy", {"socket": self.lb.socket, "address": self.webs[name].address[0]} | arguments)


@pytest.fixture(params=NAMES)
def make_pool(request, stack, haproxy):
    return lambda init_addr="last,none": Pool(stack, haproxy, request.param, init_addr)


def test_a_host_is_drained_in_its_slot_and_stays_out_over_a_reload(make_pool, stack):
    pool = make_pool()
    saved = {"state_file": str(pool.lb.folder / "state"), "min_available": "50%"}
    stack.callback((request := Request(pool.front, "/hold")).close)
    busy = eventually(lambda: next((name for name, web in pool.webs.items() if web.in_flight), None))
    others = [name for name in pool.webs if name != busy]
    failed(pool.run(busy, **OUT, **saved, wait_retries=0), "1 session left")
    failed(pool.run(others[0], **OUT, **saved), "min_available", "1 of its 3")
    pool.webs[busy].release()
    result = ok(pool.run(busy, **OUT, **saved))
    assert (result["drained"], result.get("warnings"), request.answer()) == (True, None, busy)

    pool.publish(busy, *others[::-1])
    pool.lb.reload()
    pool.await_serving(*others)
    result = ok(pool.run(busy, **BACK, **saved))
    assert (result["changed"], result.get("warnings")) == (True, None)
    pool.await_serving(*pool.webs)


def test_the_state_file_does_not_keep_slots_empty_that_start_without_an_address(make_pool):
    pool = make_pool("none")
    result = ok(pool.run("web1", weight=1, state_file=str(pool.lb.folder / "state")))
    assert "`init-addr last,none`" in result["warnings"][0]
    pool.lb.reload()
    pool.await_serving(*pool.webs)


def test_a_host_that_left_dns_while_it_was_out_is_not_called_back(make_pool):
    pool = make_pool()
    [slot] = (server["host"] for server in ok(pool.run("web1", **OUT))["servers"])
    pool.publish("web2", "web3")
    eventually(lambda: int(pool.lb.state(f"www/{slot}")["srv_admin_state"]) & 0x20, "the slot to be unresolved")
    result = failed(pool.run("web1", **BACK, wait_retries=0))
    # HAProxy 2.2 leaves the address in the slot.
    if pool.lb.state(f"www/{slot}")["srv_addr"] == "-":
        assert "unable to find a server at" in result["msg"]
        assert f"enable {slot} by name" in result["warnings"][0]
        ok(modules.run("haproxy", {"socket": pool.lb.socket, "host": slot, "state": "enabled", "wait": False}))
    assert pool.lb.admin(f"www/{slot}") == "ready"
    pool.publish(*pool.webs)
    pool.await_serving(*pool.webs)
    assert "warnings" not in ok(pool.run("web1", state="enabled"))
