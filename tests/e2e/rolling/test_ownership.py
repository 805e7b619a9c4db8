"""Who owns a host, and how a rollout goes on from another that died or stopped."""

import getpass
import json
import socket

import pytest

from support.fleet import Fleet
from support.haproxy import HAProxy, at
from support.modules import ok, run
from support.rollouts import OWNER, SEQUENTIAL, breaks, own_play, paused_at, role, words
from support.system import free_address


def move_to_another_controller(fleet):
    for lb in fleet.lbs:
        entries = fleet.entries(lb)
        for entry in entries:
            entry["hold"]["owner"] |= {"machine": "elsewhere", "controller": "awx-7"}
        fleet.record(lb).write_text(json.dumps({"version": 2, "servers": entries}))


@pytest.fixture
def haproxy_with_tcp(haproxy):
    tcp = at(free_address())
    with HAProxy("backend www\n server a 127.0.0.1:1", haproxy, f"stats socket {tcp} level admin") as lb:
        yield lb, f"tcp://{tcp}"


def test_a_second_rollout_is_refused_and_told_who_owns_the_host_since_when_and_why(ansible, rolling, pair):
    lb = pair.lbs["lb"]
    pair.write_inventory(ansible, **SEQUENTIAL)
    with paused_at(pair, "web1", lambda: rolling.start("-e", "rolling_reason=CVE-1")) as first:
        (since,) = {entry["hold"]["since"] for entry in pair.entries("lb")}
        refusal = f"web1: locked by {getpass.getuser()}@{socket.gethostname()} since {since} (lb lists it as out)"
        refusal += ", for 'CVE-1'"
        # By another way to the same HAProxy, and with a word that does not outweigh what can be seen.
        through_master = {"host": "lb", "master_socket": lb.master_socket, "record_dir": pair.entry("lb")["record_dir"]}
        pair.write_inventory(ansible, sluice_balancers=[through_master], **SEQUENTIAL)
        assert refusal in rolling(rolling_take_over=True, succeeds=False)
        for name in ("take_out", "put_back"):
            assert refusal in ansible.playbook(own_play(role(name), hosts="web1"), succeeds=False).stdout
        assert (pair.deploys.hosts, pair.admin("web1")) == (["web1"], {"maint"})
        output = first.resume()
    assert (first.returncode, pair.out(), pair.entries("lb")) == (0, [], []), output


def test_hosts_that_a_killed_run_left_out_go_first(ansible, rolling, fleet):
    fleet.write_inventory(ansible, patching_batch_size="50%")
    with paused_at(fleet, "web3", rolling.start):
        pass
    assert fleet.out() == ["web3", "web4"]

    output, last = rolling.stops("--limit", "web1,web2", take_out_min_available=2)
    assert "Not in this run: web3 was left out by" in output
    assert ("refused by min_available" in output, "web4 was left out by" in output.rpartition("fatal:")[2]) == (
        True,
        True,
    )
    assert last[:3] == ("none", "none", "web1, web2")

    fleet.deploys.hosts = []
    output = words(rolling())
    assert "Batch 1 (parallel): web3, web4; balancers: lb1, lb2" in output
    assert "whose run has ended" in output
    assert (sorted(fleet.deploys.hosts[:2]), len(fleet.deploys.hosts), fleet.out()) == (["web3", "web4"], 4, [])


def test_a_run_killed_on_another_controller_is_taken_over_only_when_told(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    with paused_at(pair, "web1", rolling.start):
        pass
    move_to_another_controller(pair)
    output = rolling(succeeds=False)
    assert ("@awx-7 since" in output, "-e rolling_take_over=true" in output) == (True, True)
    rolling("-e", "rolling_take_over=true")
    assert (pair.deploys.hosts, pair.out()) == (["web1", "web1", "web2"], [])


def test_a_run_that_stopped_has_given_its_hosts_up_and_later_runs_name_them(ansible, rolling):
    with Fleet(["web1", "web2", "web3"], balancers=["lb"]) as fleet:
        fleet.write_inventory(ansible, **SEQUENTIAL)
        fleet.deploys.deploy = breaks("web1")
        rolling.stops()
        move_to_another_controller(fleet)
        fleet.deploys.deploy = breaks(None)
        output = words(rolling(rolling_from="web3"))
        assert ("[WARNING]: web1 was left out as failed" in output, fleet.out()) == (True, ["web1"])
        assert "is put back if it is healthy" in rolling("--limit", "web1")
        assert fleet.out() == []


def test_what_one_job_took_out_with_the_role_another_puts_back(ansible, pair):
    pair.write_inventory(ansible)
    ansible.playbook(own_play(role("take_out"), hosts="web1"))
    move_to_another_controller(pair)
    assert "Taking over web1" in ansible.playbook(own_play(role("put_back"), hosts="web1")).stdout
    assert pair.out() == []
    ansible.playbook(own_play(role("take_out", vars={"take_out_hosts": ["web2"]}), hosts="localhost"))
    assert {entry["hold"]["held"] for entry in pair.entries("lb")} == {False}, "it is not worked on, so not locked"


def test_a_rollout_goes_on_from_a_record_of_version_1(ansible, rolling, pair):
    lb = pair.lbs["lb"]
    lb.cli("disable server www/web2; disable server api/web2")
    entry = {"balancer": lb.master_socket, "server": "web2", "run": "a", "last_run": "b"}
    entries = [{**entry, "pool": "www", "was": "ready"}, {**entry, "pool": "api", "was": "drain"}]
    pair.record("lb").parent.mkdir()
    pair.record("lb").write_text(json.dumps({"version": 1, "servers": entries}))
    pair.write_inventory(ansible, take_out_min_available=0, **SEQUENTIAL)
    assert "web2 was left out by an earlier rollout" in rolling()
    assert (pair.deploys.hosts, lb.status("www/web2"), lb.admin("api/web2")) == (["web2", "web1"], "UP", "drain")


@pytest.mark.every_haproxy
def test_the_record_names_a_balancer_the_same_however_it_is_reached(haproxy_with_tcp):
    lb, tcp = haproxy_with_tcp
    ways = [{"socket": lb.socket}, {"socket": tcp}, {"master_socket": lb.master_socket}]
    names = set()
    for way, other in zip(ways, ways[1:] + ways[:1], strict=True):
        common = {"servers": [{"host": "a", "server": "a"}], "min_available": 0, **OWNER}
        ok(run("internal_rolling_step", {"step": "stop", "balancer": {**way, "record_dir": str(lb.folder)}, **common}))
        names |= {entry["balancer"] for entry in json.loads((lb.folder / "rolling.json").read_text())["servers"]}
        ok(
            run(
                "internal_rolling_step", {"step": "undo", "balancer": {**other, "record_dir": str(lb.folder)}, **common}
            )
        )
        assert lb.admin("www/a") == "ready"
    assert len(names) == 1
