import os
from pathlib import Path

import pytest

from support.farm import TRACKING, WWW
from support.modules import failed, ok
from support.system import eventually
from support.web import Request


def info(farm, **arguments):
    result = ok(farm.run("haproxy_info", **{"socket": str(farm.lb.folder / "user.sock")} | arguments))
    assert result["changed"] is False
    return result


def test_of_several_sockets_it_reads_the_first_and_says_so(make_farm):
    first, second = make_farm(), make_farm()
    first.request(), second.request(), second.request()
    first.lb.reload(), second.lb.reload()
    masters = [first.lb.master_socket, second.lb.master_socket]
    for sockets, master_sockets in [([first.lb.socket, second.lb.socket], masters[::-1]), (None, masters)]:
        result = info(first, socket=sockets, master_socket=master_sockets)
        assert (result["process"]["pid"], result["servers"][0]["old_sessions"]) == (first.lb.pid, 1)
        assert f"{(sockets or masters)[0]} was read, the first of 2" in result["warnings"][0]
    assert "warnings" not in info(first, socket=[first.lb.socket])
    assert info(first, socket=f"~/{os.path.relpath(first.lb.socket, Path.home())}")["process"]["pid"] == first.lb.pid
    failed(first.run("haproxy_info", socket=[]), "empty")
    failed(first.run("haproxy_info", socket={"a": 1}), "socket", "a list")


@pytest.mark.every_haproxy
def test_a_user_level_socket_gives_typed_facts(make_farm):
    farm = make_farm(WWW + TRACKING + "backend empty")
    farm.request()
    farm.lb.cli("set weight www/web1 7; set server www/web2 state drain")
    farm.web3.healthy = False
    eventually(lambda: farm.lb.status("www/web3") == "DOWN")
    result = info(farm)
    assert (result["version"], result["process"]["pid"]) == (farm.lb.info()["Version"], farm.lb.pid)
    assert result["frontends"]["www"] == {"status": "OPEN", "sessions": 1, "total_sessions": 1}
    counts = {name: (backend["servers"], backend["serving"]) for name, backend in result["backends"].items()}
    assert counts == {"www": (3, 1), "ssl": (1, 1), "empty": (0, 0)}
    web1, web2, web3, tracker = result["servers"]
    check = web1.pop("last_check")
    del web1["counters"]
    assert (check["status"], check["passed"]) == ("L7OK", True)
    assert web1 == {
        "backend": "www",
        "host": "web1",
        "address": farm.web1.address[0],
        "port": farm.web1.address[1],
        "status": "UP",
        "admin_state": "ready",
        "effective_admin_state": "ready",
        "operational_state": "up",
        "takes_traffic": True,
        "healthy": True,
        "backup": False,
        "empty_slot": False,
        "tracks": None,
        "weight": 7,
        "initial_weight": 10,
        "effective_weight": 7,
        "sessions": 1,
        "old_sessions": None,
        "total_sessions": 1,
        "queue": 0,
        "health": "enabled",
        "agent": "none",
    }
    assert (web2["admin_state"], web2["healthy"], web2["takes_traffic"]) == ("drain", True, False)
    assert (web3["operational_state"], web3["takes_traffic"]) == ("down", False)
    # There is no code while a check runs.
    eventually(lambda: [row["last_check"]["code"] for row in info(farm, backend="www")["servers"]] == [200, 200, 503])
    assert (tracker["tracks"], tracker["last_check"]) == ("www/web1", None)


def test_filters(make_farm):
    farm = make_farm(WWW + TRACKING)

    def names(**filters):
        result = info(farm, **filters)
        return list(result["backends"]), [f"{server['backend']}/{server['host']}" for server in result["servers"]]

    assert names(host="web1") == (["ssl", "www"], ["www/web1", "ssl/web1"])
    assert names(host=["web2", "web3"]) == (["www"], ["www/web2", "www/web3"])
    assert names(backend="ssl") == (["ssl"], ["ssl/web1"])
    assert names(host="web9") == ([], [])
    assert "did you mean www" in info(farm, backend="ww")["warnings"][0]


@pytest.mark.every_haproxy
def test_old_sessions(farm):
    farm.request()
    farm.lb.reload()
    servers = info(farm, socket=None, master_socket=farm.lb.master_socket)["servers"]
    assert [(server["sessions"], server["old_sessions"]) for server in servers] == [(0, 1), (0, 0), (0, 0)]


@pytest.mark.every_haproxy
def test_counters(make_farm):
    farm = make_farm(
        "listen www\n bind {front}\n retries 2\n timeout connect 50\n server web1 {web1}\n"
        "backend tcp\n mode tcp\n server web1 {web1}"
    )
    assert [Request(farm.front, "/sleep/0.05").answer() for _ in range(2)] == ["web1"] * 2
    farm.web1.healthy = False
    assert Request(farm.front).answer() is None
    farm.web1.stop()
    assert Request(farm.front).answer() is None
    eventually(lambda: farm.lb.sessions("www/FRONTEND") == 0)
    http, tcp = (server["counters"] for server in info(farm)["servers"])
    row = farm.lb.stats()["www/web1"]
    assert http["response_ms"] > 0
    times = {"queue_ms": "qtime", "connect_ms": "ctime", "response_ms": "rtime", "total_ms": "ttime"}
    assert {key: http.pop(key) for key in times} == {key: int(row[column]) for key, column in times.items()}
    assert http.pop("downs") is None
    counted = {key: count for key, count in http.items() if count != 0}
    assert counted == {"requests": 3, "responses_2xx": 2, "responses_5xx": 1, "connection_errors": 1, "retries": 2}
    assert (tcp["requests"], tcp["connection_errors"]) == (None, 0)


@pytest.mark.every_haproxy
def test_counters_of_a_server_that_dies(make_farm):
    farm = make_farm(WWW.replace(" check", ""), extra="retries 1\n option redispatch")
    request = farm.request()
    farm.web1.stop()
    assert request.answer() is None
    assert {Request(farm.front).answer() for _ in range(6)} == {"web2", "web3"}
    counters, row = info(farm)["servers"][0]["counters"], farm.lb.stats()["www/web1"]
    assert (counters["response_errors"], counters["redispatches"]) == (int(row["eresp"]), int(row["wredis"]))
    assert (counters["response_errors"] > 0, counters["redispatches"] > 0, counters["responses_5xx"]) == (True, True, 0)


def test_a_name_that_must_exist(farm):
    failed(farm.run("haproxy_info", host="web9", fail_on_not_found=True), "unable to find server web9")
