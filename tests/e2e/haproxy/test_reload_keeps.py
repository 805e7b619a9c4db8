"""What haproxy_reload carries over, and what it refuses because it would be lost."""

import time

import pytest

from support.certificates import Issued
from support.farm import edit, reload
from support.haproxy import ask, at
from support.load import Load
from support.modules import failed, ok
from support.system import eventually, free_address
from support.waiting import tampered
from support.web import Request

NO_SOCKET = "-W -db"
STICKY = """
listen www
    bind {front}
    stick-table type string size 1k expire 1h
    stick on hdr(x-client)
    http-request track-sc0 hdr(x-client) table bans
    http-request deny if {{ sc0_get_gpc0 gt 0 }}
    server web1 {web1}
    server web2 {web2}
backend bans
    stick-table type string size 100k expire 1h store gpc0,conn_cur,http_req_rate(1h),http_req_cnt
"""
PAIR = "listen www\n bind {front}\n default-server check inter 100\n server web1 {web1}\n server web2 {web2}\n"
CLIENTS = ["a", "b c", "d=;\\<<", "e"]


def outlast_the_start():
    """A process's start is known only to a clock tick, so an edit just after it would pass for an earlier one."""
    time.sleep(0.3)


def servers_of(farm, clients):
    return {client: Request(farm.front, headers={"x-client": client}).answer() for client in clients}


def answers(farm):
    return {Request(farm.front).answer() for _ in range(6)}


@pytest.mark.every_haproxy
def test_bans_last_and_sticky_clients_keep_their_server(make_farm):
    farm = make_farm(STICKY)
    before = servers_of(farm, CLIENTS) | {"banned": None}
    for first in range(0, 600, 100):
        farm.lb.cli(";".join(f"set table bans key k{n} data.gpc0 1" for n in range(first, first + 100)))
    farm.lb.cli("set table bans key banned data.gpc0 1 data.conn_cur 5")
    # Each server gets another number, and the table stores one thing less.
    edit(farm, "    server web1", f"    server web3 {at(farm.web3.address)}\n    server web1")
    edit(farm, ",http_req_cnt", "")
    for way in ({}, {"socket": None, "master_socket": farm.lb.master_socket}):
        assert "warnings" not in ok(reload(farm, **way))
    assert "http_req_rate(3600000)=1" in farm.lb.cli("show table bans key a")
    assert "conn_cur=0" in farm.lb.cli("show table bans key banned")
    assert servers_of(farm, [*reversed(before), "k599"]) == before | {"k599": None}


def test_a_table_that_becomes_smaller_is_filled_as_far_as_it_goes(make_farm):
    farm = make_farm(STICKY)
    before = servers_of(farm, CLIENTS)
    edit(farm, "size 100k", "size 2 nopurge")
    ok(reload(farm))
    assert "size:2, used:2" in farm.lb.cli("show table bans")
    assert servers_of(farm, reversed(before)) == before


@pytest.mark.every_haproxy
def test_bans_outlast_a_change_to_ipv6_and_any_other_type_is_refused(make_farm):
    farm = make_farm(STICKY.replace("type string size 100k", "type ip size 100k").replace("sc0 hdr(", "sc0 hdr_ip("))
    farm.lb.cli("set table bans key 192.0.2.1 data.gpc0 1")
    edit(farm, "type ip ", "type ipv6 ")
    ok(reload(farm))
    assert servers_of(farm, ["192.0.2.1", "192.0.2.2"]) == {"192.0.2.1": None, "192.0.2.2": "web1"}
    edit(farm, "type ipv6 ", "type string ")
    assert not failed(reload(farm), "stick table bans changes from type ipv6", "allow_exposure")["changed"]
    ok(reload(farm, allow_exposure=True))


@pytest.mark.every_haproxy
def test_a_local_peer_hands_bans_on_soon_after_a_start(make_farm):
    proxies = STICKY.replace("100k", "100k peers p") + f"peers p\n peer here {at(free_address())}\n"
    farm = make_farm(proxies, mode="-W -db -L here -S {folder}/master.sock")
    farm.lb.cli("set table bans key banned data.gpc0 1")
    ok(reload(farm))
    eventually(lambda: servers_of(farm, ["banned"]) == {"banned": None})


def test_reloads_do_not_keep_a_ban_alive(make_farm):
    farm = make_farm(STICKY.replace("100k expire 1h", "100k expire 1s"))
    farm.lb.cli("set table bans key banned data.gpc0 1")
    eventually(lambda: ok(reload(farm)) and "banned" not in farm.lb.cli("show table bans"))


def test_a_table_that_the_socket_cannot_set_needs_a_local_peer(make_farm):
    peers = f"peers p\n peer here {at(free_address())}\n"
    binary = STICKY.replace("type string size 1k", "type binary len 8 size 1k")
    farm = make_farm(binary + peers, mode="-W -db -L here -S {folder}/master.sock")
    servers_of(farm, CLIENTS)
    assert not failed(reload(farm), "stick table www has binary keys", "local peer", "allow_exposure")["changed"]
    edit(farm, "len 8 size 1k", "len 8 size 1k peers p")
    ok(reload(farm, allow_exposure=True))
    servers_of(farm, CLIENTS)
    ok(reload(farm))


@pytest.mark.every_haproxy
@pytest.mark.needs_haproxy(since="2.5")
def test_arrays_are_carried_where_haproxy_can_set_them(make_farm):
    rules = "http-request sc-inc-gpc(1,0) if {{ path /ban }}\n http-request deny if {{ sc_get_gpc(1,0) gt 0 }}"
    farm = make_farm(STICKY.replace("gpc0,", "gpc(2),").replace("http-request deny if {{ sc0_get_gpc0 gt 0 }}", rules))
    assert Request(farm.front, "/ban", {"x-client": "a"}).answer() is None
    if farm.lb.version < (3, 2):
        failed(reload(farm), "stick table bans stores arrays")
    else:
        ok(reload(farm))
    assert servers_of(farm, "ab") == {"a": None, "b": "web1"}


def test_a_new_weight_wins_unless_the_server_is_drained_by_weight_0(stateful):
    stateful.lb.cli("set weight www/web1 0; set weight www/web2 3")
    edit(stateful, "weight 10", "weight 20")
    with Load([stateful.front], ["/"] * 2):
        assert "warnings" not in ok(reload(stateful))
    assert [stateful.lb.weight(f"www/web{n}") for n in "123"] == [0, 20, 20]
    assert (answers(stateful), stateful.web1.requests) == ({"web2", "web3"}, 0)


def test_it_follows_a_stats_socket_that_moves(make_farm):
    farm = make_farm(mode=NO_SOCKET)
    farm.lb.cli("disable server www/web1")
    edit(farm, "admin.sock level admin", "moved.sock level operator")
    assert not failed(reload(farm), "no `stats socket` of level admin")["changed"]
    edit(farm, "moved.sock level operator", "moved.sock level admin")
    result = ok(reload(farm, wait=True))
    assert f"Pid: {result['workers'][0]}\n" in ask(farm.lb.folder / "moved.sock", "show info")
    assert answers(farm) == {"web2", "web3"}


def test_a_rerun_restores_what_a_killed_task_could_not(make_farm):
    farm = make_farm(
        STICKY.replace("backend bans", "    server web3 {web3}\n    server web4 {web3}\nbackend bans"), mode=NO_SOCKET
    )
    farm.lb.cli("disable server www/web1; disable server www/web2; set table bans key banned data.gpc0 1")
    is_dynamic, pid = farm.lb.version >= (2, 5), farm.lb.pid
    if is_dynamic:
        ok(farm.run("haproxy_server", backend="www", server="new", address=at(farm.web2.address), options=["no-check"]))
    task = farm.start("haproxy_reload", launch=tampered("kill", "signal=STOP"))
    eventually(lambda: all(farm.lb._answering_pid() not in (None, pid) for _ in range(5)))
    task.kill()
    assert (farm.lb.admin("www/web1"), "www/new" in farm.lb.stats()) == ("ready", False)
    ok(farm.run(host="web2", state="enabled"))
    farm.lb.cli("disable server www/web4")
    ok(reload(farm))
    assert [farm.lb.admin(f"www/web{n}") for n in "1234"] == ["maint", "ready", "ready", "maint"]
    assert (answers(farm), servers_of(farm, ["banned"])) == ({"web2", "web3"}, {"banned": None})
    assert not is_dynamic or farm.lb.admin("www/new") == "ready"


@pytest.mark.parametrize("change", ["len", "port"])
def test_bans_outlast_a_change_that_the_local_peer_cannot_follow(make_farm, change):
    peer = at(free_address())
    proxies = STICKY.replace("size 100k", "len 20 size 100k peers p") + f"peers p\n peer here {peer}\n"
    farm = make_farm(proxies, mode="-W -db -L here -S {folder}/master.sock")
    farm.lb.cli("set table bans key banned data.gpc0 1")
    outlast_the_start()
    edit(farm, *{"len": ("len 20", "len 40"), "port": (peer, at(free_address()))}[change])
    ok(reload(farm))
    assert servers_of(farm, ["banned", "other"]) == {"banned": None, "other": "web1"}


def test_bans_outlast_a_change_of_the_peers_to_tls(make_farm):
    peer = at(free_address())
    bans = "backend bans\n stick-table type ip size 1k expire 1h peers p store gpc0\n"
    peers = f"peers p\n bind {peer}\n server here\n"
    farm = make_farm(PAIR + bans + peers, mode="-W -db -L here -S {folder}/master.sock")
    farm.lb.cli("set table bans key 192.0.2.7 data.gpc0 1")
    (pem := farm.lb.folder / "peer.pem").write_text(Issued("peer.test").pem)
    outlast_the_start()
    edit(farm, f"bind {peer}", f"bind {peer} ssl crt {pem}\n default-server ssl verify none")
    ok(reload(farm))
    assert "key=192.0.2.7" in farm.lb.cli("show table bans")


def test_a_binary_table_that_its_local_peer_would_lose_is_refused(make_farm):
    peer = at(free_address())
    proxies = STICKY.replace("type string size 1k", "type binary len 8 size 1k peers p")
    farm = make_farm(f"{proxies}peers p\n bind {peer}\n server here\n", mode="-W -db -L here -S {folder}/master.sock")
    before = servers_of(farm, CLIENTS)
    outlast_the_start()
    for old, new in [("len 8", "len 16"), (peer, at(free_address()))]:
        edit(farm, old, new)
        assert not failed(reload(farm), "stick table www has binary keys", "allow_exposure")["changed"]
        edit(farm, new, old)
    ok(reload(farm))
    eventually(lambda: "used:4" in farm.lb.cli("show table www"))
    assert servers_of(farm, reversed(before)) == before


@pytest.mark.every_haproxy
@pytest.mark.needs_haproxy(since="2.5")
def test_a_deleted_server_gets_no_request_while_its_line_stays(make_farm):
    servers = "".join(f" server web{n} {{web{n}}} check weight 10\n" for n in "123")
    proxies = "listen www\n bind {front}\n load-server-state-from-file global\n option httpchk GET /health\n"
    stateful = make_farm(proxies + servers, global_lines="server-state-file {folder}/state")
    ok(stateful.run("haproxy_server", backend="www", server="web1", state="absent"))
    with Load([stateful.front], ["/"] * 2):
        for arguments in ({"_ansible_check_mode": True}, {}, {}):
            [warning] = ok(reload(stateful, **arguments))["warnings"]
            assert "deleted www/web1" in warning
    assert (answers(stateful), stateful.web1.requests) == ({"web2", "web3"}, 0)


@pytest.mark.needs_haproxy(since="2.5")
@pytest.mark.parametrize("end", ["enabled", "added", "moved", "gone"])
def test_a_deletion_ends_with_a_task_or_with_its_line(make_farm, end):
    farm = make_farm("listen www\n bind {front}\n server web1 {web1}\n server web2 {web2}\n")
    line = f"server web1 {at(farm.web1.address)}"
    ok(farm.run("haproxy_server", backend="www", server="web1", state="absent"))
    assert "Remove its line, or enable it" in str(ok(reload(farm))["warnings"])
    eventually(lambda: answers(farm) == {"web2"})
    if end == "enabled":
        ok(farm.run(host="web1", state="enabled"))
        ok(farm.run(host="web1", state="disabled"))
        assert "deleted" not in str(ok(reload(farm)))
        ok(farm.run(host="web1", state="enabled"))
    elif end == "added":
        assert ok(farm.run("haproxy_server", backend="www", server="web1", address=at(farm.web1.address)))["changed"]
    elif end == "moved":
        edit(farm, line, f"server web1 {at(farm.web3.address)}")
    else:
        edit(farm, line, "# no line")
        ok(reload(farm))
        edit(farm, "# no line", line)
    assert "warnings" not in ok(reload(farm))
    eventually(lambda: answers(farm) == {"web2", "web3" if end == "moved" else "web1"})


def web1(farm, **arguments):
    return farm.run("haproxy_server", backend="www", server="web1", **arguments)


@pytest.mark.needs_haproxy(since="2.5")
@pytest.mark.parametrize("first", ["nothing", "deleted", "deleted and reloaded"])
def test_a_moved_server_never_goes_back_to_its_old_address(make_farm, first):
    farm = make_farm(PAIR)
    if first != "nothing":
        ok(web1(farm, state="absent"))
    if first == "deleted and reloaded":
        ok(reload(farm))
    farm.web1.stop()
    ok(web1(farm, address=at(farm.web3.address), wait=True, wait_retries=1, wait_interval=10))
    assert not failed(reload(farm), f"its line would move it back to {at(farm.web1.address)}")["changed"]
    edit(farm, at(farm.web1.address), at(farm.web3.address))
    ok(reload(farm))
    eventually(lambda: answers(farm) == {"web2", "web3"})


@pytest.mark.needs_haproxy(since="2.5")
@pytest.mark.parametrize("change", ["added beside a backup", "the other line goes"])
def test_no_reload_leaves_a_backend_in_use_without_an_active_server(make_farm, change):
    has_backup = change == "added beside a backup"
    farm = make_farm(PAIR.replace("{web2}", "{web2} backup") if has_backup else PAIR)
    if has_backup:
        ok(farm.run("haproxy_server", backend="www", server="web3", address=at(farm.web3.address)))
    ok(web1(farm, state="absent"))
    if not has_backup:
        edit(farm, " server web2", " # server web2")
    assert answers(farm) == {"web3" if has_backup else "web2"}
    assert not failed(reload(farm), "backend www is in use")["changed"]
