"""With nothing set, an agent check neither undoes a drain nor ends otherwise than it began."""

import pytest

from support import fakes, modules
from support.farm import WWW
from support.load import Load
from support.modules import ok
from support.system import eventually, free_address

WAYS = {
    "state": [{"host": "web1", "state": state} for state in ("disabled", "enabled")],
    "weight": [{"host": "web1", "weight": weight} for weight in (0, 10)],
    "haproxy_server": [{"backend": "www", "server": "web1", "weight": weight} for weight in (0, 10)],
}


@pytest.fixture
def with_agent(make_farm, stack, folder):
    def make(answer, proxies=WWW):
        host, port = stack.enter_context(fakes.agent(answer)) if answer else free_address()
        farm = make_farm(proxies, options=f"agent-check agent-inter 20 agent-addr {host} agent-port {port}")

        def run(task):
            # Without a mapping this is no root, whose notes would go to /var/lib.
            wrapper = ["unshare", "-U", "env", f"HOME={folder}"]
            module = "haproxy_server" if "server" in task else "haproxy"
            return ok(modules.run(module, task | {"socket": farm.lb.socket}, wrapper))

        return farm, run

    return make


def is_on(farm):
    return bool(int(farm.lb.state("www/web1")["srv_agent_state"]) & 4)


@pytest.mark.every_haproxy
@pytest.mark.parametrize("was_on", [True, False])
@pytest.mark.parametrize("way", WAYS)
def test_it_is_off_while_the_server_is_out(with_agent, was_on, way):
    def more_requests():
        sent = load.sent
        eventually(lambda: load.sent > sent + 10)

    (farm, run), (out, back) = with_agent("ready up 100%"), WAYS[way]
    if not was_on:
        farm.lb.cli("disable agent www/web1")
    with Load([farm.front], ["/"]) as load:
        eventually(lambda: load.answers["web1"] > 2)
        run(out), run(out)
        more_requests()
        served = farm.web1.requests
        more_requests()
        assert (farm.web1.requests, is_on(farm)) == (served, False)
        run(back)
    assert (is_on(farm), load.failures) == (was_on, [])


@pytest.mark.every_haproxy
def test_one_that_cannot_be_reached_keeps_no_server_out(with_agent):
    farm, run = with_agent(None)
    for task in WAYS["state"]:
        assert "warnings" not in run(task)
    assert (farm.lb.status("www/web1"), is_on(farm)) == ("UP", True)


def test_it_returns_with_a_server_whose_configured_weight_is_0(with_agent):
    farm, run = with_agent("up", WWW.replace("{web1} check", "{web1} check weight 0"))
    for weight in (10, 0, 0, 10):
        run({"host": "web1", "weight": weight})
        assert is_on(farm) == bool(weight)


def test_it_returns_after_the_server_was_put_back_by_hand_and_then_may_be_switched_off(with_agent):
    (farm, run), (out, back) = with_agent("up"), WAYS["state"]
    run(out)
    farm.lb.cli("set server www/web1 state ready")
    run(back)
    assert is_on(farm)
    farm.lb.cli("disable agent www/web1")
    run(back), run(out), run(back)
    assert not is_on(farm)
