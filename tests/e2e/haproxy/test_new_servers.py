"""What a server gets when haproxy_server adds it, and what becomes of it at a reload."""

import collections
import http.client
import json
import os
from pathlib import Path

import pytest

from support.certificates import Issued
from support.haproxy import at
from support.load import Load
from support.modules import failed, ok
from support.system import eventually, free_address
from support.waiting import tampered
from support.web import Request

pytestmark = pytest.mark.needs_haproxy(since="2.5")

POOL = """
listen www
    bind {front}
    option httpchk GET /health
    retries 0
    {extra}
    default-server inter 50 rise 1 {options}
    server web1 {web1} check
"""
EMPTY = POOL.replace("server web1", "#")
LOADS_STATE = {"global_lines": "server-state-file {folder}/state", "extra": "load-server-state-from-file global"}


def add(farm, web="web2", **arguments):
    return farm.run(
        "haproxy_server", **{"backend": "www", "server": web, "address": at(getattr(farm, web).address)} | arguments
    )


def answers(farm, count=6, **headers):
    return collections.Counter(Request(farm.front, headers=headers).answer() for _ in range(count))


def cookies(farm):
    """The cookie that each server's answer sets."""
    found = {}
    for _ in range(4):
        client = http.client.HTTPConnection(*farm.front, timeout=30)
        client.request("GET", "/")
        response = client.getresponse()
        found[response.read().decode()] = response.getheader("set-cookie").split(";")[0]
        client.close()
    return found


def notes(farm, kind):
    home = "/var/lib/sluice.lb" if os.geteuid() == 0 else Path.home() / ".local/state/sluice.lb"
    return list(Path(home, "haproxy").glob(f"{farm.lb.master.pid}-*.{kind}.json"))


@pytest.mark.every_haproxy
@pytest.mark.parametrize(
    ("options", "bind"), [("ssl verify none", "ssl crt {pem}"), ("send-proxy", "accept-proxy")], ids=["ssl", "proxy"]
)
def test_it_speaks_as_default_server_says_and_has_its_weight(make_farm, folder, options, bind):
    (folder / "pem").write_text(Issued("inner.test").pem)
    # Each of these frontends stands for a server that understands nothing else.
    inner = "listen in2\n bind {side} {bind}\n server s {web2}\nlisten in3\n bind {other} {bind}\n server s {web3}"
    other, options = free_address(), f"{options} weight 200 init-addr libc,none"
    proxies = POOL.replace("{web1}", "{side}") + inner
    farm = make_farm(proxies, options=options, other=at(other), bind=bind.format(pem=folder / "pem"))
    ok(add(farm, "web3", address=at(other), wait=True))
    assert answers(farm) == {"web2": 3, "web3": 3}
    ok(farm.run("haproxy_reload"))
    assert (set(answers(farm)), farm.lb.weight("www/web3")) == ({"web2", "web3"}, 200)
    ok(farm.run("haproxy_server", backend="www", servers=[{"server": "new", "address": at(other)}], exclusive=True))
    assert answers(farm) == {"web3": 6}


@pytest.mark.parametrize(
    ("proxies", "cause"),
    [
        (POOL.replace("{options}", "non-stick"), "cannot set `non-stick`"),
        (POOL.replace("{options}", "\n.if feature(EPOLL)\ndefault-server fall 9\n.endif"), "only HAProxy can decide"),
        (POOL.replace("{web1} check", "{web1} send-proxy"), "they all have `send-proxy`"),
        (POOL.replace("{web1} check", "{web1} ssl verify none\n server sorry {web3} backup"), "they all have `ssl`"),
        (POOL.replace("{web1} check", "{web1} proto h2"), "they all have `proto`"),
    ],
    ids=["not at run time", "unknown", "on each line", "on each but a backup", "proto"],
)
def test_what_it_cannot_inherit_is_refused(make_farm, proxies, cause):
    farm = make_farm(proxies)
    for check_mode in (True, False):
        assert not failed(add(farm, _ansible_check_mode=check_mode), cause, "inherit_defaults: false")["changed"]
    assert "www/web2" not in farm.lb.stats()
    ok(add(farm, inherit_defaults=False, options=["inter 50"]))
    assert "web2" in answers(farm)


@pytest.mark.every_haproxy
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_it_gets_a_cookie(make_farm, is_dynamic):
    if is_dynamic:
        farm = make_farm(POOL, extra="cookie SID insert dynamic\n dynamic-cookie-key key")
    else:
        farm = make_farm(POOL.replace("{web1} check", "{web1} check cookie web1"), extra="cookie SID insert")
        if farm.lb.version < (3, 0):
            assert not failed(add(farm), "needs a `cookie`")["changed"]
            return
    ok(add(farm))
    cookie = cookies(farm)["web2"]
    assert answers(farm, Cookie=cookie) == {"web2": 6}
    ok(farm.run("haproxy_reload"))
    assert answers(farm, Cookie=cookie) == {"web2": 6}


@pytest.mark.every_haproxy
def test_each_gets_traffic_under_balance_random(make_farm):
    farm = make_farm(EMPTY, extra="balance random(1)", options="weight 10")
    servers = [{"server": web.name, "address": at(web.address)} for web in farm.webs]
    ok(farm.run("haproxy_server", backend="www", servers=servers))
    eventually(lambda: set(answers(farm, 20)) == {"web1", "web2", "web3"})
    before = sum(web.requests for web in farm.webs)
    farm.callback(Request(farm.front, "/hold").close)
    eventually(lambda: sum(web.requests for web in farm.webs) > before)
    assert not failed(farm.run("haproxy_reload"), "only servers that were added", "allow_exposure")["changed"]
    ok(farm.run("haproxy_reload", allow_exposure=True))
    eventually(lambda: set(answers(farm, 20)) == {"web1", "web2", "web3"})


def test_an_empty_list_deletes_nothing_unless_that_is_allowed(make_farm):
    farm, arguments = make_farm(POOL), {"backend": "www", "servers": [], "exclusive": True}
    assert not failed(farm.run("haproxy_server", **arguments), "allow_empty: true")["changed"]
    assert answers(farm) == {"web1": 6}
    assert ok(farm.run("haproxy_server", **arguments, allow_empty=True, min_available=0))["removed"] == ["web1"]


def test_a_swap_starts_over_when_another_program_reloads(make_farm):
    farm = make_farm(POOL, **LOADS_STATE)
    held, servers = farm.request(), [{"server": "web2", "address": at(farm.web2.address)}]
    task = farm.start("haproxy_server", backend="www", servers=servers, exclusive=True, wait_retries=100)
    farm.await_admin("drain")
    farm.lb.reload()
    eventually(lambda: answers(farm) == {"web2": 6})
    farm.web1.release()
    assert (ok(task.result())["removed"], held.answer(), answers(farm)) == (["web1"], "web1", {"web2": 6})


def test_an_unfinished_swap_leaves_a_server_for_another_programs_reload(make_farm):
    farm = make_farm(POOL, **LOADS_STATE)
    farm.request()
    ok(add(farm, wait=True))
    arguments = {"servers": [{"server": "web2"}], "exclusive": True, "wait_retries": 1, "wait_interval": 0.1}
    failed(farm.run("haproxy_server", backend="www", **arguments), "not drained")
    assert answers(farm) == {"web2": 6}
    farm.lb.reload()
    assert answers(farm) == {"web1": 6}


def test_the_old_server_serves_on_if_the_new_one_fails_after_such_a_reload(make_farm):
    # The first process goes on calling web2 healthy.
    farm = make_farm(POOL, options="fall 9999", **LOADS_STATE)
    farm.request()
    arguments = {"servers": [{"server": "web2", "address": at(farm.web2.address)}], "exclusive": True}
    task = farm.start("haproxy_server", backend="www", wait_retries=100, **arguments)
    farm.callback(task.kill)
    farm.await_admin("drain")
    farm.web2.healthy = False
    farm.lb.folder.joinpath("state").write_text(farm.lb.cli("show servers state"))
    farm.lb.reload()
    eventually(lambda: farm.lb.stats().get("www/web2", {}).get("status") == "DOWN")
    assert answers(farm) == {"web1": 6}


def test_a_rerun_enables_what_a_killed_task_added_but_not_what_was_disabled_since(make_farm):
    farm = make_farm(POOL)
    servers = [{"server": "web2", "address": at(farm.web2.address), "options": ["no-check"]}]
    arguments = {"backend": "www", "servers": servers, "exclusive": True}
    # Each run dies one connection later, until one has added the server.
    for connection in range(1, 200):
        task = farm.start("haproxy_server", launch=tampered("connect", f"signal=KILL:when={connection}"), **arguments)
        task.process.wait(60)
        task.kill()
        if "www/web2" in farm.lb.stats():
            break
    assert farm.lb.admin("www/web2") == "maint"
    with Load([farm.front], ["/"]) as load:
        ok(farm.run("haproxy_server", **arguments))
    assert (load.failures, answers(farm)) == ([], {"web2": 6})
    ok(add(farm, "web3", options=["no-check"]))
    farm.lb.cli("disable server www/web3")
    assert not ok(add(farm, "web3", options=["no-check"]))["changed"]


def test_it_survives_reloads_with_its_state(make_farm):
    farm = make_farm(POOL)
    ok(add(farm, weight=2, maxconn=7))
    ok(add(farm, "web3"))
    ok(add(farm, "web3", server="out"))
    ok(farm.run(host="out", state="disabled"))
    farm.web3.healthy = False
    eventually(lambda: farm.lb.status("www/web3") == "DOWN")
    with Load([farm.front], ["/"] * 2) as load:
        for check_mode in (True, False, False):
            result = ok(farm.run("haproxy_reload", _ansible_check_mode=check_mode))
            assert (result["removed"], result["kept"]) == ([], ["www/out", "www/web2", "www/web3"])
            assert "warnings" not in result
    assert (load.failures, farm.web3.requests, set(answers(farm))) == ([], 0, {"web1", "web2"})
    assert (farm.lb.admin("www/out"), farm.lb.weight("www/web2"), farm.lb.stats()["www/web2"]["slim"]) == (
        "maint",
        2,
        "7",
    )
    farm.web3.healthy = True
    eventually(lambda: "web3" in answers(farm))


def test_at_a_reload_it_gets_the_new_defaults_except_what_a_task_has_set(make_farm):
    farm = make_farm(POOL, options="maxconn 10")
    ok(add(farm))
    ok(add(farm, "web3"))
    ok(add(farm, "web3", maxconn=7))
    farm.lb.configure(farm.render(POOL).replace("maxconn 10", "maxconn 20 weight 2"))
    ok(farm.run("haproxy_reload"))
    rows = [farm.lb.stats()[f"www/web{n}"] for n in "23"]
    assert [(row["slim"], row["weight"]) for row in rows] == [("20", "2"), ("7", "2")]


@pytest.mark.parametrize("reloader", ["none", "task", "other"])
def test_once_the_configuration_has_had_it_that_decides(make_farm, reloader):
    farm = make_farm(POOL)
    with_it = farm.render(POOL + "    server web2 {web2} check weight 3")
    if reloader == "none":
        farm.lb.configure(with_it)
    ok(add(farm))
    farm.lb.configure(with_it)
    if reloader == "task":
        ok(farm.run("haproxy_reload"))
    elif reloader == "other":
        farm.lb.reload()
    assert farm.lb.weight("www/web2") == 3
    farm.lb.configure(farm.render(POOL))
    assert (ok(farm.run("haproxy_reload"))["removed"], answers(farm)) == (["www/web2"], {"web1": 6})


def test_a_reload_after_which_it_could_not_be_added_is_refused(make_farm):
    farm = make_farm(POOL)
    ok(add(farm))
    for line, cause in [("balance source", "static"), ("default-server non-stick", "`non-stick`")]:
        farm.lb.configure(farm.render(POOL) + line)
        assert not failed(farm.run("haproxy_reload"), "www/web2", cause, "allow_exposure")["changed"]
    assert set(answers(farm)) == {"web1", "web2"}
    [file] = notes(farm, "servers")
    text = file.read_text()
    file.write_text(json.dumps({"version": 2, "note": []}))
    assert not failed(farm.run("haproxy_reload"), str(file), "version 2")["changed"]
    file.write_text(text)
    assert ok(farm.run("haproxy_reload", allow_exposure=True))["removed"] == ["www/web2"]
