"""The module haproxy_server."""

import itertools
import socket
import threading

import pytest

from support.haproxy import at, saved_state
from support.load import Load
from support.modules import failed, ok
from support.system import eventually, free_address
from support.web import Request, Web

pytestmark = pytest.mark.needs_haproxy(since="2.5")

POOL = """
listen www
    bind {front}
    option httpchk GET /health
    retries 0
    {extra}
    default-server inter 100 rise 2 fall 3 {options}
    server web1 {web1} check
    server web2 {web2} check
"""
QUICK = ["inter 100", "rise 2"]
BRIEFLY = {"wait_retries": 1, "wait_interval": 0.5}


@pytest.fixture
def farm(make_farm):
    return make_farm(POOL)


def server(farm, **arguments):
    return farm.run("haproxy_server", backend="www", **arguments)


def entry(web, **more):
    return {"server": web.name, "address": at(web.address), **more}


def names(farm):
    return [row["svname"] for row in farm.lb.stats().values() if row["type"] == "2"]


def hold_on(farm, web):
    """A request in flight there, wherever the algorithm sends the others."""
    for count in itertools.count(1):
        request = Request(farm.front, "/hold")
        farm.callback(request.close)
        eventually(lambda count=count: sum(len(each.in_flight) for each in farm.webs) == count)
        if web.in_flight:
            break
    return request


@pytest.mark.every_haproxy
def test_it_adds_changes_and_deletes_and_check_mode_foretells_each(farm):
    moved = free_address()
    steps = [
        (entry(farm.web3, weight=5, options=QUICK), "added", (at(farm.web3.address), "5", "")),
        ({"host": "web3", "weight": 7, "maxconn": 30}, "updated", (at(farm.web3.address), "7", "30")),
        ({"server": "web3", "address": at(moved), "maxconn": 0, "wait": False}, "updated", (at(moved), "7", "")),
        ({"server": "web3", "state": "absent"}, "removed", None),
    ]

    def found():
        row = farm.lb.stats().get("www/web3")
        return row and (row["addr"], str(farm.lb.weight("www/web3")), row["slim"])

    for arguments, key, expected in steps:
        before = found()
        predicted = ok(server(farm, **arguments, _ansible_check_mode=True, _ansible_diff=True))
        assert found() == before
        result = ok(server(farm, **arguments, _ansible_diff=True))
        assert (found(), result["diff"]) == (expected, predicted["diff"])
        for each in (predicted, result):
            assert (each["changed"], each[key], "warnings" in each) == (True, ["web3"], False)
        assert not ok(server(farm, **arguments))["changed"]


@pytest.mark.every_haproxy
@pytest.mark.parametrize("through", ["socket", "master"])
def test_a_new_server_gets_no_traffic_until_its_checks_pass(farm, through):
    route = {"socket": None, "master_socket": farm.lb.master_socket} if through == "master" else {}
    farm.web3.healthy = False
    with Load([farm.front], ["/"] * 3) as load:
        result = ok(server(farm, **entry(farm.web3, options=QUICK), **BRIEFLY, **route))
        assert (result["survives_reload"], "A reload undoes this" in result["msg"]) == (False, True)
        assert not failed(server(farm, **entry(farm.web3), wait=True, **BRIEFLY, **route), "L7STS")["changed"]
        assert farm.web3.requests == 0
        farm.web3.healthy = True
        ok(server(farm, **entry(farm.web3), wait=True, **route))
        assert farm.lb.status("www/web3") == "UP"
        eventually(lambda: farm.web3.requests)
    assert load.failures == []


@pytest.mark.every_haproxy
def test_keywords(farm):
    address = at(farm.web3.address)
    options = {"plain": ["no-check"], "follower": ["track www/web1"], "spare": ["backup"], "parked": ["disabled"]}
    servers = [{"server": name, "address": address, "options": words} for name, words in options.items()]
    assert "warnings" not in ok(server(farm, servers=servers))
    assert not ok(server(farm, servers=servers))["changed"]
    rows = farm.lb.stats()
    assert (rows["www/plain"]["status"], rows["www/follower"]["tracked"]) == ("no check", "www/web1")
    assert (rows["www/spare"]["bck"], farm.lb.admin("www/parked")) == ("1", "maint")
    assert "keeps its own" in ok(server(farm, server="plain", options=["backup"]))["warnings"][0]


@pytest.mark.every_haproxy
def test_ipv6(farm):
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as listener:
        for address in (f"[::1]:{listener.getsockname()[1]}", at(farm.web3.address), "[::1]:9"):
            ok(server(farm, server="six", address=address, wait=False))
            assert farm.lb.stats()["www/six"]["addr"] == address


@pytest.mark.every_haproxy
def test_a_disabled_server_stays_so_and_a_killed_task_is_finished(farm):
    ok(server(farm, **entry(farm.web3, options=QUICK), wait=True))
    farm.lb.cli("disable health www/web3; disable server www/web3")
    result = ok(server(farm, **entry(farm.web3), wait=True))
    assert (result["changed"], "stays out of rotation" in result["warnings"][0]) == (False, True)
    farm.lb.cli(f"add server www/half {at(farm.web3.address)} check inter 100")
    assert ok(server(farm, server="half", address=at(farm.web3.address), wait=True))["changed"]
    assert (farm.lb.admin("www/web3"), farm.lb.status("www/half")) == ("maint", "UP")


@pytest.mark.every_haproxy
def test_absent_waits_for_sessions_and_at_the_deadline_spares_them(make_farm):
    farm = make_farm(POOL, options="on-marked-down shutdown-sessions")
    held = hold_on(farm, farm.web1)
    result = failed(server(farm, server="web1", state="absent", **BRIEFLY), "not drained", "1 session")
    assert (result["changed"], result["removed"], farm.lb.admin("www/web1")) == (True, [], "drain")
    waiting = farm.watch(module="haproxy_server", backend="www", server="web1", state="absent")
    waiting.still_waiting()
    farm.web1.release()
    result = ok(waiting.result())
    assert (held.answer(), result["drained"], result["survives_reload"], names(farm)) == ("web1", True, False, ["web2"])


@pytest.mark.every_haproxy
@pytest.mark.parametrize("waits", [{}, {"wait_connections": True, **BRIEFLY}], ids=["at once", "at the deadline"])
def test_absent_can_cut_sessions(farm, waits):
    held = hold_on(farm, farm.web1)
    ok(server(farm, server="web1", state="absent", shutdown_sessions=True, **waits))
    assert (held.answer(), names(farm)) == (None, ["web2"])


@pytest.mark.every_haproxy
def test_idle_connections_do_not_keep_a_server(make_farm):
    farm = make_farm(POOL, extra="http-reuse always")
    with Load([farm.front], ["/"] * 4, keep_alive=True) as load:
        eventually(lambda: farm.web1.requests > 5)
        ok(server(farm, server="web1", state="absent"))
    assert (names(farm), load.failures) == (["web2"], [])


@pytest.mark.every_haproxy
def test_exclusive_replaces_a_pool_without_losing_a_request(farm):
    with Web("web4") as web4, Load([farm.front]) as load:
        arguments = {"servers": [entry(farm.web3), entry(web4)], "options": QUICK, "exclusive": True}
        web4.healthy = False
        for _ in range(2):
            failed(server(farm, **arguments, **BRIEFLY), "www/web4")
            assert [farm.lb.admin(f"www/{name}") for name in names(farm)] == ["ready"] * 4
        web4.healthy = True
        result = ok(server(farm, **arguments, min_available=2))
        assert (result["removed"], names(farm)) == (["web1", "web2"], ["web3", "web4"])
        assert not ok(server(farm, **arguments))["changed"]
    assert load.failures == []


@pytest.mark.every_haproxy
def test_moving_every_server_keeps_the_pool_serving(farm):
    with Web("web4") as web4, Load([farm.front], ["/"] * 3) as load:
        servers = [entry(farm.web3, server="web1"), entry(web4, server="web2")]
        ok(server(farm, servers=servers, min_available=1, wait=True, allow_exposure=farm.lb.version < (3, 0)))
        eventually(lambda: farm.web3.requests and web4.requests)
    assert load.failures == []


def test_the_floor_refuses_before_any_change(farm):
    for arguments in (
        {"server": "web1", "state": "absent", "min_available": 2},
        {"server": "web1", "weight": 0, "min_available": "100%"},
        {"server": "web1", "address": at(farm.web3.address), "min_available": 2},
        {"servers": [entry(farm.web3)], "exclusive": True, "min_available": 2},
    ):
        assert not failed(server(farm, **arguments), "refused by min_available")["changed"]
    assert (names(farm), farm.lb.admin("www/web1"), farm.lb.weight("www/web1")) == (["web1", "web2"], "ready", 1)
    assert (
        "no server that takes traffic"
        in ok(server(farm, servers=[], exclusive=True, allow_empty=True, min_available=0))["warnings"][0]
    )


@pytest.mark.every_haproxy
def test_bad_input_names_the_cause_and_changes_nothing(farm):
    new, before = entry(farm.web3), farm.lb.cli("show servers state").count("\n")
    addresses = ["127.0.0.1:70000", "127.0.0.1", "localhost:80", "0.0.0.0:80", "127.0.0.1:0", "127.0.0.1:1;a"]
    for arguments, *phrases in [
        *((new | {"address": address}, "is not IP:PORT") for address in addresses),
        (new | {"server": "a; disable server www/web1"}, "a name in HAProxy"),
        (new | {"options": ["check;disable", "server", "www/web1"]}, "unknown keyword 'check;disable'"),
        (new | {"options": ["check <<"]}, "unknown keyword '<<'"),
        (new | {"options": ["a"] * 60}, "at most 54"),
        (new | {"weight": 257}, "weight"),
        (new | {"maxconn": -1}, "maxconn"),
        (new | {"host": "other"}, "give only one"),
        ({"server": "web3"}, "www/web3 does not exist", "set address"),
        ({}, "missing required option server"),
        ({"exclusive": True}, "exclusive needs servers"),
        ({"servers": [new, new]}, "web3 is listed twice"),
        ({"servers": [new, new | {"server": "b", "options": ["chek"]}]}, "www/b", "unknown keyword 'chek'"),
    ]:
        assert not failed(server(farm, **arguments), *phrases)["changed"]
    failed(farm.run("haproxy_server", backend="ww", **new), "no backend ww; did you mean www?")
    assert (farm.lb.cli("show servers state").count("\n"), farm.lb.admin("www/web1")) == (before, "ready")


@pytest.mark.every_haproxy
@pytest.mark.parametrize(
    ("extra", "arguments", "cause"),
    [
        ("use-server web1 if FALSE", {"server": "web1", "state": "absent"}, "cannot be removed"),
        ("server t 127.0.0.1:1 track www/web1", {"server": "web1", "state": "absent"}, "www/t tracks www/web1"),
        ("balance static-rr", {"server": "new", "address": "127.0.0.1:1"}, "dynamic"),
    ],
    ids=["use-server", "tracked", "static"],
)
def test_what_haproxy_would_refuse_takes_nobody_out(make_farm, extra, arguments, cause):
    farm = make_farm(POOL, extra=extra)
    assert not failed(server(farm, **arguments), cause)["changed"]
    assert farm.lb.status("www/web1") == "UP"


@pytest.mark.every_haproxy
def test_the_state_file_keeps_no_deleted_server(make_farm):
    farm = make_farm(POOL, global_lines="server-state-file {folder}/state", extra="load-server-state-from-file global")
    file = farm.lb.folder / "state"
    ok(
        server(
            farm, servers=[{"server": "web1", "state": "absent"}, {"server": "web2", "weight": 4}], state_file=str(file)
        )
    )
    assert (saved_state(file, "www/web1"), saved_state(file, "www/web2")["srv_uweight"]) == ({}, "4")


@pytest.mark.every_haproxy
def test_parallel_tasks_with_one_list_all_succeed(farm):
    for turn in range(8):
        servers = [entry(farm.web3, server=f"new{turn}_{n}") for n in range(5)]
        arguments = {"backend": "www", "servers": servers, "options": QUICK, "exclusive": True}
        for task in [farm.start("haproxy_server", **arguments) for _ in range(4)]:
            ok(task.result())
        assert names(farm) == [each["server"] for each in servers]


def test_parallel_moves_keep_the_floor(farm):
    arguments = {"backend": "www", "address": at(free_address()), "min_available": 1, "wait": False}
    tasks = [farm.start("haproxy_server", server=name, **arguments) for name in ("web1", "web2")]
    assert sorted("refused by min_available" in task.result()["msg"] for task in tasks) == [False, True]
    assert Request(farm.front).answer() in ("web1", "web2")


@pytest.mark.every_haproxy
def test_a_move_is_refused_where_kept_connections_would_reach_the_old_address(farm):
    farm.lb.cli("disable server www/web2")
    with Load([farm.front], ["/sleep/0.05"] * 3, keep_alive=True):
        eventually(lambda: farm.web1.requests > 3)
        farm.lb.cli("enable server www/web2")
        move = {"server": "web1", "address": at(farm.web3.address)}
        if farm.lb.version < (3, 0):
            assert not failed(server(farm, **move), "connections that it has", "Disable it first")["changed"]
            ok(farm.run(state="disabled"))
        ok(server(farm, **move))
        ok(farm.run(state="enabled"))
        eventually(lambda: farm.web3.requests > 3)
        before = farm.web1.requests
        eventually(lambda: farm.web3.requests > 12)
        assert farm.web1.requests == before


def test_survives_reload_minds_weights_and_limits(make_farm):
    farm = make_farm(POOL, options="maxconn 30 weight 5")
    for arguments, survives in [({"maxconn": 30, "weight": 5}, True), ({"maxconn": 9}, False), ({"weight": 9}, False)]:
        assert ok(server(farm, **entry(farm.web1), **arguments))["survives_reload"] == survives


@pytest.mark.every_haproxy
def test_a_host_that_is_kept_out_over_a_reload_is_not_enabled(farm):
    ok(farm.run(host="web2", state="disabled", health=True))
    farm.lb.configure(farm.render(POOL).replace("inter 100", "inter 1m"))
    ok(farm.run("haproxy_reload"))
    result = ok(server(farm, servers=[entry(farm.web1), entry(farm.web2)], exclusive=True))
    assert (farm.lb.admin("www/web2"), "stays out of rotation" in result["warnings"][0]) == ("maint", True)


def test_a_server_that_has_long_been_dead_does_not_block_a_scale_in(make_farm):
    farm = make_farm(POOL + "    server web3 {web3} check\n")
    farm.web2.stop()
    eventually(lambda: farm.lb.status("www/web2") == "DOWN")
    ok(server(farm, servers=[entry(farm.web1), entry(farm.web2)], exclusive=True, min_available=1, **BRIEFLY))
    assert names(farm) == ["web1", "web2"]


def test_weights_can_be_swapped_under_the_floor(farm):
    assert {Request(farm.front).answer() for _ in range(4)} == {"web1", "web2"}
    farm.lb.cli("set weight www/web2 0")
    with Load([farm.front], ["/"] * 2) as load:
        ok(server(farm, servers=[entry(farm.web1, weight=0), entry(farm.web2, weight=100)], min_available=1))
    assert (farm.lb.weight("www/web1"), farm.lb.weight("www/web2"), load.failures) == (0, 100, [])


@pytest.mark.parametrize("change", ["state", "weight", "address"])
def test_a_backup_is_no_capacity_unless_min_available_is_set(make_farm, change):
    farm = make_farm(POOL.replace("{web2} check", "{web2} check backup"))
    task = {"server": "web1", change: {"state": "absent", "weight": 0, "address": at(farm.web3.address)}[change]}
    with Load([farm.front]) as load:
        assert not failed(server(farm, **task), "refused by min_available")["changed"]
    assert (load.failures, farm.lb.stats()["www/web2"]["stot"]) == ([], "0")
    assert ok(server(farm, **task, min_available=1))["changed"]


@pytest.mark.parametrize("change", ["state", "address"])
def test_the_only_server_is_not_deleted_or_moved_while_it_is_in_use(farm, change):
    task = {"server": "web1", change: {"state": "absent", "address": at(farm.web3.address)}[change]}
    with Load([farm.front]) as load:
        ok(server(farm, server="web2", state="absent"))
        eventually(lambda: farm.web1.requests)
        assert not failed(server(farm, **task), "refused by min_available")["changed"]
    assert load.failures == []


def test_a_weight_that_rises_from_0_waits_for_a_new_check(make_farm):
    farm = make_farm(POOL.replace("fall 3", "fall 1000"))
    ok(server(farm, server="web1", weight=0))
    farm.web1.stop()
    restart = threading.Timer(1, farm.web1.start)
    with Load([farm.front]) as load:
        restart.start()
        ok(server(farm, server="web1", weight=1))
        restart.join()
        eventually(lambda: farm.web1.requests)
    assert load.failures == []


def test_weight_0_waits_for_the_sessions_when_asked(make_farm):
    farm = make_farm(POOL.replace("{extra}", "use-server web1 if {{ hdr(x-to) web1 }}"))
    task = {"server": "web1", "weight": 0, "wait_connections": True, **BRIEFLY}
    farm.request()
    assert [failed(server(farm, **task), "www/web1")["changed"] for _ in range(2)] == [True, False]
    assert ok(server(farm, **task, shutdown_sessions=True))["drained"]
    eventually(lambda: farm.lb.sessions("www/web1") == 0)
