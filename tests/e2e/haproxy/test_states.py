"""States, weights, switches and names, without waiting."""

import pytest

from support import fakes, modules
from support.farm import TRACKING, WWW
from support.haproxy import HAProxy, at
from support.load import Load
from support.modules import failed, ok
from support.system import free_address

MORE = """
backend api
    server web1 {web1}
    server web2 {web2}
backend db
    server db1 {web3}
backend static
    balance source
    server web1 {web1} weight 10
"""


@pytest.mark.every_haproxy
def test_each_state_is_set_once(farm):
    for state, admin in [("drain", "drain"), ("disabled", "maint"), ("enabled", "ready")]:
        assert ok(farm.run(state=state))["changed"]
        assert farm.lb.admin("www/web1") == admin
        again = ok(farm.run(state=state))
        assert (again["changed"], again["command"]) == (False, [])
    assert farm.lb.admin("www/web2") == "ready"


@pytest.mark.every_haproxy
def test_result(farm):
    farm.request()
    result = ok(farm.run(state="disabled", backend="www", weight=5, wait_connections=False))
    assert result["state_before"] == [{"status": "UP", "weight": "10", "scur": "1"}]
    assert result["state_after"] == [{"status": "MAINT", "weight": "5", "scur": "1"}]
    assert (result["command"], result["output"]) == (["set weight www/web1 5", "disable server www/web1"], ["", ""])
    checks = {"health": "enabled", "agent": "none"}
    assert result["servers"] == [
        {
            "backend": "www",
            "host": "web1",
            "before": {"admin_state": "ready", "weight": 10, "status": "UP", **checks},
            "after": {"admin_state": "maint", "weight": 5, "status": "MAINT", **checks},
            "waited": 0,
            "sessions_left": 1,
            "sessions_cut": 0,
        }
    ]
    assert result["drained"] is False
    assert "warnings" not in result


def test_check_mode_predicts_the_real_run_and_changes_nothing(farm):
    request = farm.request()
    task = {"state": "disabled", "weight": "50%", "health": True, "shutdown_sessions": True, "_ansible_diff": True}
    before = farm.lb.state("www/web1")
    predicted = ok(farm.run(**task, _ansible_check_mode=True))
    after = farm.lb.state("www/web1")
    assert all(before[key] == after[key] for key in ("srv_admin_state", "srv_uweight"))
    assert farm.lb.sessions("www/web1") == 1
    assert predicted["diff"] == {
        "before": "www/web1: ready, weight 10, health check on\n",
        "after": "www/web1: maint, weight 5, health check off\n",
    }
    real = ok(farm.run(**task))
    assert request.answer() is None
    assert (predicted["changed"], predicted["diff"]) == (real["changed"], real["diff"])
    assert predicted["servers"][0]["after"] == real["servers"][0]["after"]


def test_traffic_is_never_a_change(farm):
    with Load([farm.front], paths=["/", "/sleep/0.01", "/sleep/0.03"]):
        assert not any(ok(farm.run(state="enabled", wait=True, weight=10))["changed"] for _ in range(24))


@pytest.mark.every_haproxy
def test_drain_leaves_maintenance_alone(farm):
    farm.lb.cli("disable server www/web1")
    assert not ok(farm.run(state="drain", wait_connections=True))["changed"]
    assert farm.lb.admin("www/web1") == "maint"


@pytest.mark.every_haproxy
def test_weights_apply_in_every_state_and_once(farm):
    for state, weight, expected in [
        ("enabled", 0, 0),
        ("enabled", "35%", 3),
        ("drain", "256", 256),
        ("disabled", "0%", 0),
        ("disabled", "9000%", 256),
        ("enabled", 7.0, 7),
    ]:
        assert ok(farm.run(state=state, weight=weight))["changed"]
        assert farm.lb.weight("www/web1") == expected
        assert not ok(farm.run(state=state, weight=weight))["changed"]
    assert not ok(farm.run(state="enabled", weight=""))["changed"]


@pytest.mark.every_haproxy
def test_slowstart_is_not_a_change_of_weight(make_farm):
    farm = make_farm(options="slowstart 10m")
    ok(farm.run(state="disabled"))
    ok(farm.run(state="enabled", wait=True))
    assert int(farm.lb.stats()["www/web1"]["weight"]) < 10
    assert not ok(farm.run(state="enabled", weight=10))["changed"]


@pytest.mark.every_haproxy
@pytest.mark.parametrize("backend", [None, ["static", "zone"]])
def test_a_refused_weight_fails_in_haproxys_words_and_undoes_the_others(make_farm, backend):
    farm = make_farm(WWW + MORE + "backend zone\n server web1 {web1} weight 10")
    result = farm.run(state="disabled", backend=backend, weight=5)
    failed(result, "static LB algorithm", "set weight static/web1 5")
    assert not result["changed"]
    for server in ("www/web1", "static/web1", "zone/web1"):
        assert (farm.lb.admin(server), farm.lb.weight(server)) == ("ready", 10)
    ok(farm.run(state="enabled", backend="static", weight="0%"))
    ok(farm.run(state="enabled", backend="static", weight="100%"))


@pytest.mark.every_haproxy
def test_health_and_agent_switch_with_the_server(make_farm, stack):
    host, port = stack.enter_context(fakes.agent("100%"))
    farm = make_farm(
        WWW + TRACKING.replace("{options}", ""), options=f"agent-check agent-addr {host} agent-port {port}"
    )

    def enabled():
        return [bool(int(farm.lb.state("www/web1")[key]) & 4) for key in ("srv_check_state", "srv_agent_state")]

    ok(farm.run(state="drain", health=True, agent=True))
    assert enabled() == [True, False]
    ok(farm.run(state="disabled"))
    assert ok(farm.run(state="disabled", health=True, agent=True))["changed"]
    assert enabled() == [False, False]
    assert "warnings" not in ok(farm.run(state="enabled", health=True, agent=True, wait=True))
    assert enabled() == [True, True]


@pytest.mark.every_haproxy
@pytest.mark.parametrize("option", ["health", "agent"])
def test_enabling_a_check_that_is_not_configured_changes_nothing(make_farm, option):
    farm = make_farm(WWW + MORE)
    ok(farm.run(state="disabled", backend="api", **{option: True}))
    failed(farm.run(state="enabled", backend="api", **{option: True}), "not configured on api/web1")
    assert farm.lb.admin("api/web1") == "maint"


def test_lists_and_every_backend_that_has_the_host(make_farm):
    farm = make_farm(WWW + MORE)

    def out():
        return sorted(server for server, row in farm.lb.stats().items() if row["status"] == "MAINT")

    ok(farm.run(state="disabled", fail_on_not_found=True))
    assert out() == ["api/web1", "static/web1", "www/web1"]
    ok(farm.run(state="enabled"))
    ok(farm.run(state="disabled", host=["web2", "db1"], backend="api,db", fail_on_not_found=True))
    assert out() == ["api/web2", "db/db1"]


def test_names_that_match_nothing(make_farm):
    farm = make_farm(WWW + MORE)
    result = ok(farm.run(state="disabled", host="wbe1", fail_on_not_found=False))
    assert "did you mean web1" in result["warnings"][0]
    assert (result["changed"], result["state_before"], result["state_after"]) == (False, None, None)
    failed(farm.run(state="disabled", backend="WWW"), "did you mean www")
    failed(farm.run(state="disabled", host=["web1", "web9"], fail_on_not_found=True), "unable to find server web9")
    failed(farm.run(state="disabled", backend="db", wait_connections=True), "unable to find server db/web1")
    failed(farm.run(state="drain", backend=["www", "db"], wait_connections=True), "unable to find server db/web1")
    assert farm.lb.admin("www/web1") == "ready"


@pytest.mark.every_haproxy
def test_numbers_as_names(make_farm):
    # `show stat 7 ...` means the proxy that is named 7, before the one that has that number.
    farm = make_farm("""
frontend in
    bind {front}
    default_backend 8080
backend 8080
    id 7
    server 1 {web1}
backend 7
    id 50
    server 1 {web2}
""")
    request = farm.request()
    task = farm.start(state="disabled", backend=8080, host=1, wait_connections=True)
    farm.await_admin("drain", "8080/1")
    farm.web1.release()
    assert ok(task.result())["drained"]
    assert request.answer() == "web1"
    assert (farm.lb.admin("8080/1"), farm.lb.admin("7/1")) == ("maint", "ready")


@pytest.mark.every_haproxy
@pytest.mark.parametrize("option", ["socket", "master_socket"])
def test_more_changes_than_fit_on_a_line(haproxy, option):
    address = at(free_address())
    proxies = "".join(f"backend a-backend-with-a-long-name-{n}\n server web1 {address}\n" for n in range(600))
    with HAProxy(proxies, haproxy, "tune.bufsize 8192") as lb:
        task = {"state": "disabled", "host": "web1", "wait_connections": True, "weight": 3, option: getattr(lb, option)}
        assert len(ok(modules.run("haproxy", task))["servers"]) == 600
        rows = [row for row in lb.stats().values() if row["svname"] == "web1"]
        assert [(row["status"], row["weight"]) for row in rows] == [("MAINT", "3")] * 600


def test_a_weight_alone_leaves_the_state(farm):
    farm.lb.cli("disable server www/web2; set server www/web3 state drain")
    task = {"host": ["web1", "web2", "web3"], "weight": "50%", "health": True, "wait_connections": True}
    assert [ok(farm.run(**task))["changed"] for _ in range(2)] == [True, False]
    found = [(farm.lb.admin(f"www/{host}"), farm.lb.weight(f"www/{host}")) for host in task["host"]]
    assert found == [("ready", 5), ("maint", 5), ("drain", 5)]
    farm.request()
    failed(farm.run(weight=0, min_available=1), "min_available")
    failed(farm.run(weight=0, min_available=0, wait_connections=True, wait_retries=0), "1 session left")


@pytest.mark.every_haproxy
def test_servers_are_chosen_by_address(make_farm):
    farm = make_farm(WWW + "backend api\n server-template slot 3 0.0.0.0:80 disabled")
    ip, port = farm.web1.address
    farm.lb.cli(f"set server api/slot2 addr {ip} port 1")
    farm.lb.cli("enable server api/slot2")

    def chosen(module="haproxy", **arguments):
        return [f"{row['backend']}/{row['host']}" for row in ok(farm.run(module, **arguments))["servers"]]

    assert chosen(state="drain", host=None, address=ip) == ["www/web1", "api/slot2"]
    assert chosen(state="disabled", host=None, address=f"{ip}:{port}") == ["www/web1"]
    assert (farm.lb.admin("www/web1"), farm.lb.admin("api/slot2")) == ("maint", "drain")
    assert chosen("haproxy_info", address=ip, backend="api") == ["api/slot2"]
    failed(farm.run(state="drain", host="web2", address=ip, fail_on_not_found=True), f"a server at {ip}")
