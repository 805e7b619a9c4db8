"""A server that comes back is not taken on an agent's, or a tracked server's, result from before."""

import types

import pytest

from support import fakes, modules
from support.farm import WWW
from support.load import Load
from support.modules import failed, ok
from support.rollouts import OWNER
from support.system import eventually

OUT = {"state": "disabled", "agent": True}
BACK = {"state": "enabled", "agent": True, "wait": True}
TRACKER = """
backend checks
    option httpchk GET /health
    server probe {web1} check inter 300 rise 1 fall 500
listen www
    bind {front}
    retries 0
    server web1 {web1} track checks/probe
    server web2 {web2}
"""


@pytest.fixture
def with_agent(make_farm, stack):
    """A farm whose web1 has an agent, which is slower than its check."""

    def make(says, proxies=WWW, line="{web1} check"):
        agent = types.SimpleNamespace(says=says, answers=0)

        def answer():
            agent.answers += 1
            return agent.says

        host, port = stack.enter_context(fakes.agent(answer))
        farm = make_farm(
            proxies.replace(line, f"{line} agent-check agent-inter 700 agent-addr {host} agent-port {port}")
        )
        eventually(lambda: farm.lb.stats()["www/web1"]["agent_status"] in ("L7OK", "CHECKED"))
        return farm, agent

    return make


def rolling_step(farm, step):
    balancer = {"socket": farm.lb.socket, "agent": True, "record_dir": str(farm.lb.folder)}
    servers = [{"host": "web1", "server": "web1"}]
    return modules.Running("internal_rolling_step", {"step": step, "balancer": balancer, "servers": servers, **OWNER})


@pytest.mark.every_haproxy
@pytest.mark.parametrize(
    ("before", "warming", "warm"),
    [("up", "down", "up"), ("100%", "down", "100%"), ("ready", "drain", "ready"), ("up ready", "maint", "up ready")],
)
def test_no_traffic_and_no_ok_until_the_agent_agrees(with_agent, before, warming, warm):
    farm, agent = with_agent(before)
    ok(farm.run(**OUT))
    agent.says, answers = warming, agent.answers
    with Load([farm.front], ["/"]) as load:
        task = farm.watch(**BACK)
        eventually(lambda: agent.answers > answers + 1)
        task.still_waiting()
        assert farm.web1.requests == 0
        agent.says = warm
        assert "warnings" not in ok(task.result())
        assert farm.lb.status("www/web1") == "UP"
        eventually(lambda: load.answers["web1"])
    assert load.failures == []


@pytest.mark.every_haproxy
def test_an_agent_that_only_gives_weights_counts_and_does_not_overrule_the_check(with_agent):
    farm, agent = with_agent("100%")
    ok(farm.run(**OUT))
    farm.web1.healthy, answers = False, agent.answers
    with Load([farm.front], ["/"]):
        task = farm.watch(**BACK)
        farm.await_admin("ready")
        eventually(lambda: farm.lb.stats()["www/web1"]["agent_health"] == "1", "the down mark to be cleared")
        task.still_waiting()
        assert (farm.web1.requests, agent.answers > answers) == (0, True)
        farm.web1.healthy = True
        ok(task.result())
    assert farm.lb.status("www/web1") == "UP"


def test_an_agent_that_keeps_it_out_is_named_and_a_rerun_resumes(with_agent):
    farm, agent = with_agent("ready")
    ok(farm.run(**OUT))
    agent.says = "drain"
    failed(farm.run(**BACK, wait_retries=0), "its agent", "run again")
    farm.await_admin("drain")
    agent.says = "ready"
    ok(farm.run(**BACK))
    assert farm.lb.status("www/web1") == "UP"


@pytest.mark.every_haproxy
def test_a_trackers_own_agent_does_not_overrule_the_tracked_check(with_agent):
    farm, _ = with_agent("100%", TRACKER, "track checks/probe")
    ok(farm.run(**OUT, host=["web1", "probe"]))
    farm.web1.healthy = False
    task = farm.watch(**BACK, host=["web1", "probe"])
    farm.await_admin("ready", "checks/probe")
    eventually(lambda: farm.lb.stats()["www/web1"]["agent_health"] == "1", "the down mark to be cleared")
    task.still_waiting()
    assert farm.lb.status("www/web1").startswith("DOWN")
    farm.web1.healthy = True
    ok(task.result())


@pytest.mark.every_haproxy
@pytest.mark.parametrize("out", ["disabled", "drain"])
def test_a_tracker_waits_for_a_new_check_of_the_server_that_stayed_in(make_farm, out):
    farm = make_farm(TRACKER)
    ok(farm.run(state=out))
    farm.web1.stop()
    with Load([farm.front], ["/"]) as load:
        failed(farm.run(state="enabled", wait=True, wait_retries=0), "checks/probe", "new check")
        task = farm.watch(state="enabled", wait=True)
        eventually(lambda: "/" in farm.lb.status("checks/probe"), "a check to fail")
        task.still_waiting()
        farm.web1.start()
        ok(task.result())
        eventually(lambda: load.answers["web1"])
    assert load.failures == []


@pytest.mark.every_haproxy
def test_an_interval_that_was_edited_and_not_loaded_is_not_trusted(make_farm):
    farm = make_farm(TRACKER.replace("inter 300", "inter 1h"))
    eventually(lambda: farm.lb.stats()["checks/probe"]["check_status"] == "L7OK")
    ok(farm.run(state="disabled"))
    farm.web1.stop()
    eventually(lambda: int(farm.lb.info()["Uptime_sec"]) > 0, "the edit to be clearly later than the start")
    farm.lb.configure(farm.render(TRACKER))
    failed(farm.run(state="enabled", wait=True, wait_retries=1, wait_interval=1), "checks/probe", "new check")


def test_a_rollout_waits_for_the_agent(with_agent):
    farm, agent = with_agent("ready")
    ok(rolling_step(farm, "drain").result())
    agent.says, answers = "drain", agent.answers
    with Load([farm.front], ["/"]) as load:
        task = rolling_step(farm, "restore")
        eventually(lambda: agent.answers > answers + 2)
        assert (task.done, farm.web1.requests) == (False, 0)
        agent.says = "ready"
        ok(task.result())
        eventually(lambda: load.answers["web1"])


def test_a_rollout_waits_for_the_tracked_check(make_farm):
    farm = make_farm(TRACKER)
    ok(rolling_step(farm, "drain").result())
    farm.web1.stop()
    with Load([farm.front], ["/"]) as load:
        task = rolling_step(farm, "restore")
        eventually(lambda: int(farm.lb.stats()["checks/probe"]["chkfail"]) > 2)
        assert not task.done
        farm.web1.start()
        ok(task.result())
        eventually(lambda: load.answers["web1"])
    assert load.failures == []
