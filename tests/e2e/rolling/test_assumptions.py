"""A rollout checks what it assumed: that its hosts were drained and stayed out, and that they serve as before."""

import os
import re
import signal

import pytest

from support import fakes
from support.fleet import CHECK, Fleet
from support.load import Load
from support.processes import owned
from support.rollouts import PAIRS, SEQUENTIAL, breaks, failures, let_in, nowhere, own_play, role, words
from support.sshd import Sshd
from support.system import eventually, free_address
from support.web import Request


def on(host, action):
    return lambda name: action() if name == host else None


def test_a_reload_that_puts_a_host_back_finishes_the_batch_and_stops_the_run(ansible, rolling, fleet):
    fleet.write_inventory(ansible, **PAIRS)
    fleet.lbs["lb2"].cli("disable server api/web2")
    fleet.deploys.deploy = on("web1", lambda: (fleet.lbs["lb2"].reload(), let_in(fleet, "lb2", "web1")))
    output, last = rolling.stops()
    assert "web1 was exposed on lb2 while it should have been out: " in output
    assert re.search(r"www/web1 (was ready, and )?got \d new client", output)
    assert last == ("web1, web2", "none", "web3, web4", "web3,web4")
    assert (fleet.out(), fleet.lbs["lb2"].admin("api/web2")) == (["web2"], "maint"), "as the operator had it"

    output = rolling(rolling_allow_exposure=True)
    assert "[WARNING]: web1 was exposed on lb2" in output
    assert fleet.deploys.hosts[-2:] in (["web3", "web4"], ["web4", "web3"])


def test_a_host_that_was_let_in_and_taken_out_again_was_exposed(ansible, rolling, pair):
    def let_in_briefly():
        let_in(pair, "lb", "web1")
        pair.lbs["lb"].cli("disable server www/web1")

    pair.write_inventory(ansible, **SEQUENTIAL)
    pair.deploys.deploy = on("web1", let_in_briefly)
    assert "www/web1 got 1 new client" in rolling.stops()[0]


def test_a_failed_host_that_a_reload_put_back_is_taken_out_again(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    pair.deploys.deploy = lambda host: (pair.lbs["lb"].reload(), let_in(pair, "lb", host), breaks("web1")(host))
    output, last = rolling.stops()
    assert ("web1 was exposed on lb" in output, last[1], pair.admin("web1")) == (True, "web1", {"maint"})


def test_an_exposure_stops_a_play_of_the_users_own(ansible, four):
    four.write_inventory(ansible)
    four.deploys.deploy = on("web1", lambda: let_in(four, "lb", "web1"))
    play = own_play(role("take_out"), four.deploys.task, role("put_back"), serial=2)
    assert "web1 was exposed on lb" in ansible.playbook(play, succeeds=False).stdout
    assert (sorted(four.deploys.hosts), four.out()) == (["web1", "web2"], [])


def test_a_dead_host_in_a_renamed_backend_stops_the_run_even_if_exposure_is_allowed(ansible, rolling):
    with Fleet(["web1", "web2"], balancers=["lb"]) as pair:

        def rename():
            pair.webs["web1"].stop()
            pair.reconfigure("lb", "listen www", "listen shop")
            pair.reconfigure("lb", "listen api", "listen rest")

        pair.write_inventory(ansible, **SEQUENTIAL)
        pair.deploys.deploy = on("web1", rename)
        output, last = rolling.stops(put_back_timeout=2, rolling_allow_exposure=True)
        assert "web1 no longer serves where it did on lb: api/web1 is gone; www/web1 is gone" in words(output)
        assert (last[:3], pair.deploys.hosts) == (("none", "web1", "web2"), ["web1"])
        assert pair.lbs["lb"].admin("shop/web1") == "maint"


def test_a_drain_in_doubt_stops_before_the_tasks_with_the_cure(ansible, rolling, pair, folder):
    # Behind a relay, HAProxy's process cannot be found, and so neither can its old workers.
    lb = pair.lbs["lb"]
    with fakes.relay(
        folder / "relay", lb.socket, lambda _, forward: forward().replace("\nPid: ", "\nPid: 99")
    ) as relay:
        pair.write_inventory(ansible, sluice_balancers=[{**pair.entry("lb"), "socket": relay}], **SEQUENTIAL)
        output, last = rolling.stops("--limit", "web1")
        assert "The drain on lb is in doubt" in output
        assert "master_socket" in output
        assert (last[:3], pair.deploys.hosts, pair.out()) == (("none", "none", "web1"), [], [])
        assert "master_socket" in rolling("--limit", "web1", rolling_allow_exposure=True)
    assert pair.deploys.hosts == ["web1"]


def test_a_request_in_an_old_worker_is_waited_for(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    held = Request(pair.fronts["lb", "www"], "/hold")
    eventually(lambda: pair.webs["web1"].in_flight)
    pair.lbs["lb"].reload()
    assert "1 in old workers" in rolling.stops(take_out_timeout=1)[0]
    pair.webs["web1"].release()
    assert (held.answer(), pair.deploys.hosts) == ("web1", [])


@pytest.fixture
def cluster():
    """As under Patroni: `www` is the pool for writes, and only the primary passes its check there."""
    with Fleet(["db1", "db2", "db3"], balancers=["lb"]) as fleet:

        def promote(primary):
            for name, web in fleet.webs.items():
                port = web.address[1] if name == primary else free_address()[1]
                fleet.lbs["lb"].cli(f"set server www/{name} check-port {port}")

        fleet.promote = promote
        promote("db1")
        eventually(lambda: fleet.statuses("db1", "db2", "db3") == ["UP", "DOWN", "DOWN", "UP", "UP", "UP"])
        yield fleet


def test_a_host_must_serve_where_it_served_and_elsewhere_ends_as_it_began(ansible, rolling, cluster):
    cluster.write_inventory(ansible, **SEQUENTIAL)
    cluster.webs["db3"].stop()
    eventually(lambda: cluster.statuses("db3") == ["DOWN", "DOWN"])
    output = words(rolling("--limit", "db2,db3"))
    assert (cluster.statuses("db2", "db3"), cluster.out(), cluster.entries("lb")) == (
        ["DOWN", "DOWN", "UP", "DOWN"],
        [],
        [],
    )
    assert ("db3: serves nowhere" in output, "db2: serves nowhere" in output) == (True, False)


def test_health_any_accepts_a_primary_that_comes_back_as_a_replica(ansible, rolling, cluster):
    variables = {"take_out_min_available": 0, "put_back_timeout": 2}
    cluster.deploys.deploy = lambda _: cluster.promote("db2")
    cluster.write_inventory(ansible, **SEQUENTIAL)
    assert rolling.stops("--limit", "db1", **variables)[1][1] == "db1"

    cluster.write_inventory(ansible, sluice_balancers=[{**cluster.entry("lb"), "health": "any"}], **SEQUENTIAL)
    rolling("--limit", "db1", **variables)
    assert (cluster.statuses("db1"), cluster.out()) == (["DOWN", "UP"], [])


def test_the_next_host_waits_for_the_ramp_and_a_ramp_that_outlasts_the_timeout_is_a_warning(ansible, rolling):
    with Fleet(["web1", "web2"], balancers=["lb"], check=f"{CHECK} weight 100 slowstart 6s") as pair:
        pair.write_inventory(ansible, {"web2": {"put_back_timeout": 2}}, **SEQUENTIAL)
        weights = []
        pair.deploys.deploy = on("web2", lambda: weights.append(pair.lbs["lb"].stats()["www/web1"]["weight"]))
        output = words(rolling())
    assert weights == ["100"]
    assert ("www/web2 is still in its slow start" in output, "www/web1 is still" in output) == (True, False)


def test_only_the_sick_host_of_a_batch_fails(ansible, rolling, four):
    four.write_inventory(ansible, **PAIRS)
    four.deploys.deploy = on("web2", four.webs["web2"].stop)
    site = [{"import_playbook": "sluice.lb.rolling"}, *own_play({"debug": {"msg": "a later play"}})]
    output = ansible.playbook(site, *rolling.COMMAND[1:], "-e", "put_back_timeout=3", succeeds=False).stdout
    assert (failures(output), "a later play" in output, four.out()) == (["web2"], False, ["web2"])


def test_in_the_roles_too_and_max_fail_percentage_decides(ansible, four):
    four.write_inventory(ansible, put_back_timeout=3)
    four.deploys.deploy = on("web2", four.webs["web2"].stop)
    play = own_play(role("take_out"), four.deploys.task, role("put_back"), serial=[2, 1], max_fail_percentage=50)
    output = ansible.playbook(play, succeeds=False).stdout
    assert (failures(output), len(four.deploys.hosts), four.out()) == (["web2"], 4, ["web2"])
    assert "Not put back" not in output


def test_a_host_on_its_way_to_a_rescue_stays_out_and_one_that_was_rescued_goes_back(ansible, four):
    four.write_inventory(ansible)
    four.deploys.deploy = breaks("web1")
    handled = {"block": [{"fail": {}, "when": "inventory_hostname == 'web2'"}], "rescue": [{"debug": {}}]}
    block = {"block": [role("take_out"), handled, four.deploys.task, role("put_back")], "rescue": [{"debug": {}}]}
    output = ansible.playbook(own_play(block, hosts="web1,web2,web3")).stdout
    assert (four.out(), "Not put back, and so still out: web1" in words(output)) == (["web1"], True)


def test_a_when_that_skips_the_role_on_the_first_host_does_not_leave_the_second_live(ansible, four):
    four.write_inventory(ansible)
    seen = []
    four.deploys.deploy = lambda host: seen.append((host, four.admin(host)))
    block = {"block": [role("take_out"), four.deploys.task, role("put_back")], "when": "inventory_hostname == 'web2'"}
    ansible.playbook(own_play(block, hosts="web1,web2"))
    assert (seen, four.out()) == ([("web2", {"maint"})], [])


@pytest.mark.parametrize(("floor", "states", "remark"), [(0, {"maint"}, False), (1, {"maint", "ready"}, True)])
def test_the_last_host_that_is_sick_on_one_balancer_is_said_to_be_where_it_is(ansible, rolling, floor, states, remark):
    with Fleet(["web1", "web2"]) as fleet:

        def deploy(_):
            fleet.lbs["lb1"].cli("disable server www/web2; disable server api/web2")
            fleet.lbs["lb2"].cli(f"set server api/web1 check-port {free_address()[1]}")

        fleet.write_inventory(ansible, **SEQUENTIAL)
        fleet.deploys.deploy = deploy
        output, last = rolling.stops(put_back_timeout=3, take_out_min_available=floor)
        assert (last[1], fleet.admin("web1")) == ("web1", states)
    assert ("web1 is not done, and yet serves on lb1" in output) == remark
    assert "ignoring" not in output


@pytest.mark.parametrize("timeout", [10, 20], ids=["in the call that cuts", "before it"])
def test_nothing_is_cut_once_the_controller_is_gone(ansible, rolling, pair, timeout):
    with Sshd() as sshd:
        pair.write_inventory(ansible, balancers={"lb": sshd.variables()}, **SEQUENTIAL)
        held = Request(pair.fronts["lb", "www"], "/hold")
        eventually(lambda: pair.webs["web1"].in_flight)
        options = "-e", f"take_out_timeout={timeout} take_out_shutdown_sessions=true"
        with owned(rolling.start(*options, start_new_session=True)) as playbook:
            eventually(lambda: "ready" not in pair.admin("web1") and sshd.modules(), timeout=200)
            os.killpg(playbook.pid, signal.SIGINT)
            playbook.wait(60)
            eventually(lambda: not sshd.modules(), "the module to end")
        pair.webs["web1"].release()
        assert held.answer() == "web1"


def test_nothing_is_enabled_once_the_controller_is_gone(ansible, rolling):
    with Fleet(["web1", "web2"], balancers=["lb"], check="") as pair, Sshd() as sshd:
        web1, entry = pair.webs["web1"], {**pair.entry("lb"), "probe_path": "/"}
        pair.write_inventory(ansible, balancers={"lb": sshd.variables()}, sluice_balancers=[entry], **SEQUENTIAL)
        pair.deploys.deploy = lambda _: setattr(web1, "healthy", False)
        with owned(rolling.start(start_new_session=True)) as playbook:
            eventually(lambda: web1.requests, "the first probe", timeout=200)
            os.killpg(playbook.pid, signal.SIGINT)
            playbook.wait(60)
            eventually(lambda: not sshd.modules(), "the module to end")
        assert pair.admin("web1") == {"maint"}


def test_an_operators_drain_and_agent_switch_end_as_they_began_and_it_never_serves(ansible, rolling):
    with fakes.agent("up") as agent:
        check = f"{CHECK} agent-check agent-addr {agent[0]} agent-port {agent[1]} agent-inter 100ms"
        with Fleet(["web1", "web2", "web3"], balancers=["lb"], check=check) as fleet:
            lb = fleet.lbs["lb"]
            lb.cli("set server www/web1 state drain; disable agent www/web2")
            fleet.write_inventory(ansible, **SEQUENTIAL)

            def agents_on():
                """The other bits tell, for one, whether a check is running at this moment."""
                return [int(lb.state(name)["srv_agent_state"]) & 4 for name in ("www/web1", "www/web2", "api/web2")]

            agents = agents_on()
            with Load([fleet.fronts["lb", "www"]], paths=["/"] * 4) as load:
                rolling("--limit", "web1,web2")
            assert (load.failures, "web1" in load.answers, lb.admin("www/web1")) == ([], False, "drain")
            assert agents_on() == agents
            assert agents[1] != agents[2]


def test_an_optional_balancer_that_is_stopped_or_unreachable_is_skipped_but_one_must_answer(
    ansible, rolling, pair, folder
):
    stopped = {**pair.entry("lb"), "socket": str(folder / "none"), "optional": "yes"}
    unreachable = {"host": "far", "optional": True}
    pair.write_inventory(
        ansible,
        {"web2": {"sluice_balancers": [unreachable]}},
        sluice_balancers=[stopped, unreachable, pair.entry("lb")],
        **SEQUENTIAL,
    )
    inventory = ansible.write("far.json", {"balancers": {"hosts": {"far": nowhere()}}})
    output, last = rolling.stops("-i", "inventory.json", "-i", inventory)
    assert all(f"Skipping the optional balancer {name}" in words(output) for name in ("lb", "far"))
    assert "No balancer of web2 answers" in output
    assert (last[:3], pair.deploys.hosts, pair.out()) == (("web1", "none", "web2"), ["web1"], [])


@pytest.mark.parametrize("line", ["option persist", "force-persist if TRUE"])
def test_a_pool_whose_cookies_outlast_maintenance_is_refused_before_any_change(ansible, rolling, pair, line):
    pair.reconfigure("lb", "option httpchk", f"cookie S insert\n    {line}\n    option httpchk")
    pair.reconfigure("lb", " check inter", " cookie one check inter")
    pair.write_inventory(ansible, **SEQUENTIAL)
    assert f"Remove `{line.removesuffix(' if TRUE')}`" in rolling(succeeds=False)
    assert (pair.deploys.hosts, pair.out(), pair.entries("lb")) == ([], [], [])
