"""Rollouts on a real IPVS kernel. The tests share one boot."""

import json
import threading
import time

import pytest

from support.ansible import LOCAL
from support.balancers import RECORD, WEIGHTS
from support.fleet import Fleet
from support.modules import failed, ok
from support.processes import owned
from support.rollouts import OWNER
from support.system import eventually
from support.waiting import WatchedInGuest

pytestmark = pytest.mark.xdist_group("rolling-ipvs")


def weights(director, address):
    return {int(rule.split(" -w ")[1].split()[0]) for rule in director.rules() if f"-r {address}:" in rule}


def step(director, name, *servers, **arguments):
    servers = [{"host": server["server"], **server} for server in servers]
    arguments |= {"step": name, "balancer": {"type": "ipvs"}, "servers": servers}
    return director.module("internal_rolling_step", OWNER | arguments)


def test_a_rollout_behind_ipvs_and_haproxy_loses_no_request_even_when_killed(
    ansible, rolling, director, network, rules
):
    with Fleet(WEIGHTS, balancers=["lb1"]) as fleet:
        balancers = [{"host": "director", "type": "ipvs"}, fleet.entry("lb1")]
        shared = {**LOCAL, "patching_order_strategy": "sequential", "sluice_balancers": balancers}
        web = {name: {**shared, "ansible_host": address} for name, address in network.addresses.items()}
        ansible.inventory(web=web, balancers={"lb1": LOCAL, "director": director.variables})
        ansible.write("deploy.yml", [fleet.deploys.task])
        starting, seen = [], []

        def start_late(host):
            # HAProxy is done by now, so only the probe keeps the weight back.
            eventually(lambda: fleet.statuses(host) == ["UP", "UP"], timeout=400)
            seen.append((host, network.ask(80, times=4).count("failed"), weights(director, network.addresses[host])))
            network.start_web(host)

        def deploy(host):
            assert (weights(director, network.addresses[host]), fleet.admin(host)) == ({0}, {"maint"})
            network.stop_web(host)
            starting.append(threading.Thread(target=start_late, args=(host,)))
            starting[-1].start()

        fleet.deploys.deploy = deploy
        # The emulated machine is slow, so the upload must not compete with the load.
        rolling("--check", "--limit", "web1")
        held = next(each for each in iter(lambda: network.hold(7), None) if each.server == "web1" or each.close())
        request = f"busybox wget -qO- http://{network.VIP}/cgi-bin/sleep?0.3 || echo failed"
        load = director.start(f"ip netns exec client sh -c 'until [ -e /run/stop ]; do {request}; done' 2>&1")

        def is_out():
            assert playbook.poll() is None, playbook.stdout.read()
            time.sleep(1)  # Leaves the emulated machine time for the rollout.
            return weights(director, network.addresses["web1"]) == {0}

        with owned(playbook := rolling.start()):
            eventually(is_out, "web1's drain", timeout=400)
            # The call that waits comes after the one that stops the traffic.
            eventually(lambda: fleet.admin("web1") == {"maint"}, timeout=400)
            WatchedInGuest(director).still_waiting()
            assert held.echoes()
        assert fleet.deploys.hosts == []
        assert {json.dumps(entry["was"]) for entry in json.loads(director.run(f"cat {RECORD}"))["servers"]} == {
            '{"weight": 5}'
        }
        held.close()
        output = rolling()
        for thread in starting:
            thread.join()

        director.run("touch /run/stop")
        assert set(load.stdout.read().split()) == {"web1", "web2"}
        assert seen == [("web1", 0, {0}), ("web2", 0, {0}), ("web3", 0, {0})]
        assert "198.51.100.13:80 stays disabled" in output
        assert (director.rules(), fleet.out()) == (rules, [])
        director.run(f"test ! -e {RECORD}")


def test_a_server_that_fails_its_probe_stays_out_and_its_mate_goes_back(director, network, rules):
    web1, web2, _ = network.addresses.values()
    sick, well = {"server": web1, "probe_path": "/missing"}, {"server": web2, "probe_path": "/"}
    sick, well = ({**each, "probe_port": 80} for each in (sick, well))
    ok(step(director, "drain", sick, well, min_available=0))
    result = failed(step(director, "restore", sick, well, timeout=2), "kept out", "/missing answered 404")
    assert (list(result["sick"]), weights(director, web1), weights(director, web2)) == ([web1], {0}, {70000})
    ok(step(director, "restore", {"server": web1}))
    assert director.rules() == rules


def test_connections_that_outlast_the_timeout(director, network, rules):
    held = network.hold(7)
    server = {"server": network.addresses[held.server], "service_address": f"{network.VIP}:7"}
    failed(step(director, "drain", server, timeout=0, run="a"), "1 active connection", "take_out_timeout")
    assert weights(director, server["server"]) == {0, WEIGHTS[held.server]}
    assert "Going on" in ok(step(director, "drain", server, timeout=0, shutdown_sessions=True))["warnings"][0]
    assert not ok(step(director, "undo", server, run="b", owner={"id": "b"}))["changed"]
    ok(step(director, "undo", server, run="a"))
    assert (director.rules(), held.echoes()) == (rules, True)
    held.close()


def test_bad_input_names_the_cause_and_changes_nothing(director, network, rules):
    web1 = network.addresses["web1"]
    director.run(f"ipvsadm -A -u {network.VIP}:53; ipvsadm -a -u {network.VIP}:53 -r {web1} -m")
    rules = director.rules()
    for server, message in [
        ({"server": "web1"}, "check server and service_address in the sluice_balancers of web1"),
        ({"server": "198.51.100.99"}, "unable to find server 198.51.100.99 in any IPVS service"),
        ({"server": web1, "service_address": f"{network.VIP}:81"}, f"in the IPVS service {network.VIP}:81"),
        ({"server": web1, "service_address": network.VIP}, "has no port"),
        ({"server": web1}, "set probe_port, or probe: false"),
    ]:
        failed(step(director, "stop", server, min_available=0), message)
    ok(step(director, "check", {"server": web1, "protocol": "tcp"}))
    ok(step(director, "check", {"server": web1, "probe": False}, min_available=0))
    assert director.rules() == rules


def test_a_weight_that_came_back_during_the_deploy_is_an_exposure(director, network, rules):
    web1, owned_step = network.addresses["web1"], {"owner": {"id": "us"}, "taken_out": [network.addresses["web1"]]}
    set_weight = f"ipvsadm -e -t {network.VIP}:80 -r {web1}:80 -m -x 900 -w"
    assert ok(step(director, "drain", {"server": web1}, **owned_step))["doubts"] == []
    assert ok(step(director, "restore", {"server": web1}, **owned_step))["exposed"] == {}
    for take_out_again, sign in [("true", "was weight 5"), (f"{set_weight} 0", "new client")]:
        ok(step(director, "drain", {"server": web1}, **owned_step))
        director.run(f"{set_weight} 5")
        assert "web1" in network.ask(80, times=20)
        director.run(take_out_again)
        assert sign in ok(step(director, "restore", {"server": web1}, **owned_step))["exposed"][web1]
        assert director.rules() == rules


def test_a_watch_probes_at_each_weight_of_its_ramp(ansible, rolling, director, network, rules):
    entry = {"host": "director", "type": "ipvs", "service_address": f"{network.VIP}:80", "probe_path": "/index.html"}
    shared = {**LOCAL, "patching_order_strategy": "sequential", "sluice_balancers": [entry]}
    web = {name: {**shared, "ansible_host": network.addresses[name]} for name in ("web1", "web2")}
    ansible.inventory(web=web, balancers={"director": director.variables})
    ansible.write("deploy.yml", [])
    assert "Use wrr or wlc" in rolling(succeeds=False, rolling_watch=1, rolling_ramp=["50%"])
    director.run(f"ipvsadm -E -t {network.VIP}:80 -s wrr")
    rules = director.rules()
    rolling("-l", "web2", rolling_watch=1, rolling_ramp=["50%"])
    assert director.rules() == rules

    with owned(playbook := rolling.start("-e", "rolling_watch=3000", "-e", "rolling_ramp=40%")):

        def is_ramping():
            assert playbook.poll() is None, playbook.stdout.read()
            time.sleep(1)  # Leaves the emulated machine time for the rollout.
            return weights(director, network.addresses["web1"]) == {2, 5}

        eventually(is_ramping, "web1's ramp", timeout=400)
        network.stop_web("web1")
        output = playbook.communicate(timeout=400)[0]
    assert (playbook.returncode, "failed at 40% of its weight" in output) == (2, True), output
    assert weights(director, network.addresses["web1"]) == {0, 5}
    network.start_web("web1")
    rolling("-l", "web1")
    assert director.rules() == rules
