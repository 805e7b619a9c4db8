"""Rollouts on an IPVS table that real keepalived manages."""

import contextlib
import json
import re

import pytest

from support.ansible import LOCAL
from support.balancers import RECORD
from support.director import Network, module_command
from support.keepalived import FOLDER, Keepalived, real_server, track_file, virtual_server
from support.modules import failed, ok
from support.rollouts import OWNER
from support.system import eventually
from support.waiting import WatchedInGuest

pytestmark = pytest.mark.xdist_group("rolling-ipvs")

WEB, OTHER = f"{Network.VIP}:8080", f"{Network.VIP}:8081"
ALL_IN = {"web1": 5, "web2": 5, "web3": 5}


class Site(Keepalived):
    def __init__(self, director, network, keepalived):
        super().__init__(director, network, keepalived)
        self.director, self.addresses = director, network.addresses
        director.run(f"rm -f {RECORD}")

    def service(self, address, **servers):
        reals = (real_server(self.addresses[name], **options) for name, options in servers.items())
        return virtual_server(address.replace(":", " "), *reals)

    def arguments(self, step, *hosts, server=None, **arguments):
        servers = [{"host": host, "server": self.addresses[host], **(server or {})} for host in hosts]
        return {"step": step, "balancer": {"type": "ipvs"}, "servers": servers, **OWNER, **arguments}

    def step(self, *names, **arguments):
        return self.director.module("internal_rolling_step", self.arguments(*names, **arguments))

    def recorded(self):
        text = self.director.run(f"cat {RECORD} 2>/dev/null || true")
        return [entry["was"]["weight"] for entry in json.loads(text)["servers"]] if text else []

    @contextlib.contextmanager
    def load(self, answers):
        """Requests without pause, whose answers are added to the list. No client tries twice."""
        loop = f"until [ -e /run/enough ]; do busybox wget -qO- http://{WEB}/ || echo failed; sleep 0.05; done"
        self.director.run("rm -f /run/enough")
        client = self.director.start(f"ip netns exec client sh -c '{loop}' 2>&1")
        try:
            answers.append(client.stdout.readline().strip())
            yield
        finally:
            self.director.run("touch /run/enough")
            answers += client.stdout.read().split()


@pytest.fixture
def site(director, network, keepalived):
    with contextlib.closing(Site(director, network, keepalived)) as made:
        yield made
    director.run(f"rm -f {RECORD}")


@pytest.mark.every_keepalived
def test_no_request_is_lost_across_restarts_of_the_application_and_of_keepalived(site, network):
    service = site.service(WEB, web1={"hold": "web1"}, web2={}, web3={})
    # Without this option, keepalived empties the table when it stops.
    site.start(track_file("web1"), service, options="--dont-release-ipvs")
    with site.load(answers := []):
        assert "warnings" not in ok(site.step("drain", "web1"))
        for disturb in (site.reload, lambda: (site.stop(), site.start(options="--dont-release-ipvs"))):
            with site.noticing("web1", "failed"):
                network.stop_web("web1")
            with site.noticing("web1", "succeed"):
                network.start_web("web1")
            assert site.weights(WEB) == ALL_IN | {"web1": 0}
            disturb()
            assert site.weights(WEB) == ALL_IN | {"web1": 0}
        assert not ok(site.step("drain", "web1", _ansible_diff=True)).get("diff"), "it only renews the record"
        ok(site.step("restore", "web1"))
        assert (site.weights(WEB), site.holds(), site.recorded()) == (ALL_IN, [], [])
        eventually(lambda: "web1" in network.ask(8080, 3))
    assert set(answers) <= set(ALL_IN), answers
    assert len(answers) > 10


@pytest.mark.every_keepalived
def test_without_a_hold_it_warns_first_and_leaves_the_weight_to_keepalived(site, director):
    site.start(site.service(WEB, web1={}, web2={"inhibit": True}, web3={}))
    rules = director.rules()
    [warning] = ok(site.step("check", "web1"))["warnings"]
    doubts = ok(site.step("drain", "web1", "web2"))["doubts"]
    assert (len(doubts), doubts[0]) == (2, warning)
    site.sicken("web1")
    site.sicken("web2")
    # Both pass the TCP probe.
    result = failed(site.step("restore", "web1", "web2", timeout=1), "keepalived's checks mark it down")
    assert (list(result["sick"]), site.weights(WEB)) == (["web1", "web2"], {"web2": 0, "web3": 5})

    # A rerun finds the server that keepalived removed.
    ok(site.step("drain", "web1", "web2"))
    assert (site.recorded(), site.weights(WEB)) == ([5, 5], {"web2": 0, "web3": 5})
    site.heal("web2")
    task = director.start(module_command("internal_rolling_step", site.arguments("restore", "web1", "web2")))
    eventually(lambda: director.run("pidof sluice_lb_internal_rolling_step || true"), timeout=60)
    WatchedInGuest(director).still_waiting()
    site.heal("web1")
    ok(json.loads(task.stdout.read()))
    assert (sorted(director.rules()), site.recorded()) == (sorted(rules), [])

    # The lines of the warning make a hold.
    above, inside = re.fullmatch(r"(?s).*?servers:\n(.*)and in each .*?:\n(.*)", warning).groups()
    site.stop()
    director.run("mkdir -p " + re.search(r"file (/\S+)/", above)[1])
    site.start(above, site.service(WEB, web1={"check": f"{inside}\n"}, web2={}))
    assert "warnings" not in ok(site.step("drain", "web1"))
    assert "Disabling service [198.51.100.11]" in site.log()
    ok(site.step("restore", "web1"))


def test_holds_are_released_only_for_whom_they_were_taken(site, director):
    first = site.service(WEB, web1={"hold": "web1"}, web2={"hold": "rack"}, web3={"hold": "rack"})
    second = site.service(OTHER, web1={"hold": "web1", "weight": 2}, web2={"hold": "rack"})
    site.start(track_file("web1"), track_file("rack"), first, second)
    only_first = {"service_address": WEB}

    # A server that is down already goes out with its configured weight, and is then left to keepalived.
    site.sicken("web1")
    assert "warnings" not in ok(site.step("drain", "web1"))
    assert (site.recorded(), site.holds()) == ([5, 2], ["web1"])
    ok(site.step("restore", "web1", timeout=0))
    assert (site.recorded(), site.weights(WEB)["web1"], site.holds()) == ([], 0, [])
    site.heal("web1")
    eventually(lambda: (site.weights(WEB)["web1"], site.weights(OTHER)["web1"]) == (5, 2))

    # One that served, and comes back sick, stays held.
    ok(site.step("drain", "web1"))
    site.sicken("web1")
    failed(site.step("restore", "web1", timeout=0), "kept out")
    site.heal("web1")
    assert (site.recorded(), site.weights(WEB)["web1"], site.holds()) == ([5, 2], 0, ["web1"])
    assert "warnings" not in ok(site.step("restore", "web1"))

    # A hold as a released version left it.
    ok(site.step("drain", "web1"))
    claim = "held by sluice.lb for 198.51.100.11, as the server 198.51.100.11:80 of tcp"
    assert director.run(f"cat {FOLDER}/web1") == f"1\n{claim} {WEB}\n{claim} {OTHER}\n"
    ok(site.step("restore", "web1"))
    assert (site.weights(WEB)["web1"], site.holds()) == (5, [])

    # An operator's hold.
    director.run(f"echo 1 >{FOLDER}/web1")
    ok(site.step("drain", "web1"))
    assert "stays disabled" in ok(site.step("restore", "web1"))["warnings"][0]
    assert (director.run(f"cat {FOLDER}/web1"), site.recorded()) == ("1\n", [])

    # The floor counts what else the file takes out, in any service.
    assert not failed(site.step("drain", "web3"), "refused by min_available", WEB)["changed"]
    director.run(f"rm {FOLDER}/web1")
    eventually(lambda: site.weights(OTHER)["web1"] == 2)
    director.run(f"ipvsadm -e -t {OTHER} -r 198.51.100.11:80 -m -w 0")
    assert not failed(site.step("drain", "web3"), "refused by min_available", OTHER)["changed"]
    assert not failed(site.step("drain", "web1", server=only_first), "behind keepalived's back")["changed"]
    director.run(f"ipvsadm -e -t {OTHER} -r 198.51.100.11:80 -m -w 2")

    # Two rollouts under one file.
    assert "also takes out the server 198.51.100.12:80" in ok(site.step("drain", "web3"))["warnings"][0]
    ok(site.step("drain", "web2"))
    failed(site.step("restore", "web3", timeout=0), "rack holds it for 198.51.100.12")
    assert site.weights(WEB) == {"web1": 5, "web2": 0, "web3": 0}
    assert site.recorded() == [5, 5, 5]
    ok(site.step("restore", "web2"))
    assert (site.weights(WEB), site.holds(), site.recorded()) == (ALL_IN, [], [5])
    ok(site.step("restore", "web3"))
    assert (site.weights(WEB), site.holds(), site.recorded()) == (ALL_IN, [], [])

    # Taken out together, both served, so both are waited for.
    ok(site.step("drain", "web2", "web3"))
    failed(site.step("restore", "web2", timeout=0), "rack holds it for 198.51.100.13")
    ok(site.step("restore", "web3"))
    ok(site.step("restore", "web2"))
    assert (site.weights(WEB), site.holds(), site.recorded()) == (ALL_IN, [], [])

    failed(site.step("drain", "web1", server={"track_file": f"{FOLDER}/rack"}), "cannot hold", "check track_file")
    ok(site.step("drain", "web1", server={"track_file": f"{FOLDER}/web1"}, run="a"))
    ok(site.step("undo", "web1", run="a"))
    eventually(lambda: site.weights(WEB) == ALL_IN)


def test_a_keepalived_that_cannot_be_asked_is_a_doubt_unless_the_hold_is_named(site, director):
    site.start(track_file("web2"), site.service(WEB, web1={}, web2={"hold": "web2"}, web3={}))
    director.run("rm -r /run/dumps")
    result = ok(site.step("drain", "web1"))
    [doubt] = result["doubts"]
    assert "cannot tell which servers keepalived manages" in doubt
    assert (result["warnings"], site.weights(WEB)) == ([doubt], ALL_IN | {"web1": 0})
    ok(site.step("restore", "web1"))

    named = {"track_file": f"{FOLDER}/web2"}
    assert ok(site.step("drain", "web2", server=named))["doubts"] == []
    assert (site.weights(WEB), site.holds()) == (ALL_IN | {"web2": 0}, ["web2"])
    ok(site.step("restore", "web2", server=named))
    assert (site.weights(WEB), site.holds(), site.recorded()) == (ALL_IN, [], [])


def test_a_drain_waits_for_the_hosts_servers_that_its_hold_takes_out_of_other_services(site, network):
    echo, only_web = f"{Network.VIP}:8007", {"service_address": WEB}
    web = site.service(WEB, web1={"hold": "web1"}, web2={}, web3={})
    site.start(track_file("web1"), web, site.service(echo, web1={"hold": "web1", "port": 7}))
    eventually(lambda: site.weights(echo) == {"web1": 5})
    held = network.hold(8007)
    result = site.step("drain", "web1", server=only_web, timeout=0, min_available=0)
    failed(result, f"{echo}/198.51.100.11:7 has 1 active connection")
    assert held.echoes()
    held.close()
    ok(site.step("drain", "web1", server=only_web, min_available=0))
    ok(site.step("restore", "web1", server=only_web))
    assert (site.weights(WEB), site.weights(echo), site.recorded()) == (ALL_IN, {"web1": 5}, [])


def test_a_rollout_without_a_hold_stops_before_the_tasks_unless_exposure_is_allowed(site, ansible, rolling, tmp_path):
    site.start(site.service(WEB, web1={}, web2={}, web3={}))
    balancers = [{"host": "director", "type": "ipvs"}]
    web1 = {**LOCAL, "ansible_host": site.addresses["web1"], "sluice_balancers": balancers}
    ansible.inventory(web={"web1": web1}, balancers={"director": site.director.variables})
    deployed = tmp_path / "deployed"
    ansible.write("deploy.yml", [{"ansible.builtin.file": {"path": str(deployed), "state": "touch"}}])

    output = rolling(succeeds=False)
    assert re.search("(?s)could lose requests: .*FILE_CHECK.*rolling_allow_exposure", output), output
    assert ("Nothing was changed" in output, deployed.exists(), site.weights(WEB)) == (True, False, ALL_IN)
    assert "FILE_CHECK" in rolling(rolling_allow_exposure=True)
    assert (deployed.exists(), site.weights(WEB), site.recorded()) == (True, ALL_IN, [])
