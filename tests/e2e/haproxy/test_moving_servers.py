"""The module haproxy_server, when a server gets another address. The spare web3 stands there."""

import threading

import pytest

from support.farm import TRACKING
from support.haproxy import at
from support.load import Load
from support.modules import failed, ok
from support.nameserver import Nameserver
from support.system import eventually, free_address
from support.web import Request

pytestmark = [pytest.mark.every_haproxy, pytest.mark.needs_haproxy(since="2.5")]

POOL = """
listen www
    bind {front}
    option httpchk GET /health
    timeout check 60s
    retries 0
    option redispatch
    cookie to insert indirect
    use-server web1 if {{ hdr(x-to) web1 }}
    default-server inter 100 rise 2 fall 3 {options}
    server web1 {web1} check cookie web1
    server web2 {web2} check cookie web2
"""
CUTS = "on-marked-down shutdown-sessions"
BRIEFLY = {"wait_retries": 1, "wait_interval": 0.5}


@pytest.fixture
def farm(make_farm):
    return make_farm(POOL)


def move(farm, **arguments):
    defaults = {"backend": "www", "server": "web1", "address": at(farm.web3.address), "wait": False}
    return farm.start("haproxy_server", **(defaults | arguments))


def has_moved(farm, server="www/web1"):
    return farm.lb.stats()[server]["addr"] == at(farm.web3.address)


def await_failed_check(farm):
    eventually(lambda: "L7STS" in farm.lb.stats()["www/web1"]["check_status"])


def stall_a_check(farm):
    """Gives the event that lets it pass."""
    arrived, passes = threading.Event(), threading.Event()
    farm.web1.on_check = lambda: (arrived.set(), passes.wait(60))
    farm.callback(passes.set)
    assert arrived.wait(30)
    return passes


def warnings(result):
    return " ".join(result.get("warnings", []))


def test_even_sticky_clients_stay_away_until_its_check_passes_there(farm):
    held, farm.web3.healthy = farm.request(), False
    with Load([farm.front], ["/"], headers={"Cookie": "to=web1"}) as load:
        assert "sticky" not in warnings(ok(move(farm, allow_exposure=farm.lb.version < (3, 0)).result()))
        await_failed_check(farm)
    assert (load.failures, farm.web3.requests) == ([], 0)
    farm.web1.release()
    farm.web3.healthy = True
    ok(move(farm, wait=True).result())
    assert (held.answer(), {Request(farm.front).answer() for _ in range(4)}) == ("web1", {"web2", "web3"})


def test_where_that_would_cut_its_sessions_it_is_refused(make_farm):
    farm = make_farm(POOL, options=CUTS)
    held = farm.request()
    assert not failed(move(farm).result(), "sticky clients would reach it unchecked", "allow_exposure")["changed"]
    assert "sticky clients reach the new" in warnings(ok(move(farm, wait=True, allow_exposure=True).result()))
    farm.web1.release()
    assert held.answer() == "web1"


@pytest.mark.parametrize("busy", [False, True])
def test_a_check_that_is_under_way_at_the_old_address_does_not_vouch_for_the_new(make_farm, busy):
    farm = make_farm(POOL, options=f"rise 1 fall 1000 {CUTS * busy}")
    held, farm.web3.healthy = farm.request() if busy else None, False
    passes = stall_a_check(farm)
    with Load([farm.front], ["/"] * 2) as load:
        task = move(farm, allow_exposure=busy or farm.lb.version < (3, 0))
        eventually(lambda: has_moved(farm))
        passes.set()
        ok(task.result())
        await_failed_check(farm)
        farm.web1.release()
        assert held is None or held.answer() == "web1"
    assert (load.failures, farm.web3.requests, farm.lb.admin("www/web1")) == ([], 0, "ready")


def test_it_stays_out_if_that_check_does_not_end(farm):
    stall_a_check(farm)
    assert failed(move(farm, **BRIEFLY).result(), "www/web1 has moved, and stays in drain")["changed"]
    assert farm.lb.admin("www/web1") == "drain"


def test_a_rerun_puts_back_a_server_that_a_killed_task_was_moving(farm):
    passes = stall_a_check(farm)
    task = move(farm)
    eventually(lambda: has_moved(farm))
    task.kill()
    passes.set()
    assert farm.lb.admin("www/web1") == "drain"
    assert ok(move(farm, wait=True).result())["changed"]
    assert {Request(farm.front).answer() for _ in range(4)} == {"web2", "web3"}
    farm.lb.cli("set server www/web1 state drain")
    assert not ok(move(farm).result())["changed"]


def test_it_stays_disabled_if_somebody_does_that_meanwhile(farm):
    passes = stall_a_check(farm)
    task = move(farm)
    eventually(lambda: has_moved(farm))
    farm.lb.cli("disable server www/web1")
    passes.set()
    ok(task.result())
    assert farm.lb.admin("www/web1") == "maint"


def test_a_rerun_does_not_go_past_a_server_that_failed_at_its_new_address(farm):
    servers = [{"server": name, "address": at(free_address())} for name in ("web1", "web2")]
    busy = {"allow_exposure": farm.lb.version < (3, 0)}
    for _ in range(2):
        failed(move(farm, server=None, address=None, servers=servers, **BRIEFLY, **busy).result(), "www/web1")
        assert Request(farm.front).answer() == "web2"
    servers = [{"server": "web1", "address": at(farm.web3.address)}, {"server": "web2"}]
    ok(move(farm, server=None, address=None, servers=servers, wait=True).result())


def test_a_check_with_an_address_of_its_own(farm):
    def check_at(web):
        if farm.lb.version < (3, 4):
            farm.lb.cli("set server www/web1 check-addr {} port {}".format(*web.address))
        else:
            # HAProxy 3.4.7 refuses every address in that command.
            farm.lb.configure(farm.render(POOL.replace("cookie web1", "addr {} port {}".format(*web.address))))
            farm.lb.reload()

    for web in (farm.web1, farm.web2):
        check_at(web)
        assert not failed(move(farm).result(), "nothing would check its new address", "`addr`")["changed"]
        assert not has_moved(farm)
    check_at(farm.web3)
    ok(move(farm).result())


def test_trackers(make_farm):
    farm = make_farm(POOL + TRACKING)
    assert not failed(move(farm, min_available=1).result(), "backend ssl")["changed"]
    assert not has_moved(farm)
    for address in (farm.web3.address, (farm.web1.address[0], 1)):
        assert not failed(move(farm, backend="ssl", address=at(address)).result(), "`track`")["changed"]
    assert not has_moved(farm, "ssl/web1")
    ok(move(farm, wait=True).result())
    ok(move(farm, backend="ssl").result())
    assert Request(farm.side).answer() == "web3"


@pytest.mark.parametrize("is_in_dns", [True, False])
def test_a_server_whose_address_comes_from_dns_is_not_moved(make_farm, stack, is_in_dns):
    dns = stack.enter_context(Nameserver([free_address()] * is_in_dns))
    resolvers = f"resolvers dns\n nameserver one {at(dns.server_address)}\n"
    farm = make_farm(resolvers + POOL.replace("{web1} check", "web.test:80 resolvers dns init-addr none"))
    assert not failed(move(farm).result(), "DNS sets its address", "allow_exposure")["changed"]
