"""Balancers of the type tasks. Here the tasks drive a real HAProxy, so that it can be asked what they did."""

import pytest

from support.ansible import LOCAL
from support.fleet import Fleet
from support.haproxy import at
from support.rollouts import PAIRS, REPORT, breaks, nowhere, own_play, role, states
from support.web import every


class Driven:
    """`lb` is driven by tasks, and `native` is a balancer of the type haproxy. `fails` are steps such as `In web1`."""

    def __init__(self, fleet, ansible):
        self.fleet, self.ansible, self.fails = fleet, ansible, []
        self.log = fleet.deploys.log
        self.leaving = self._step("Out", "disable")
        ansible.write("out.yml", [self.leaving])
        ansible.write("in.yml", [self._step("In", "enable")])

    def _step(self, name, command):
        def work(host):
            self.fleet.lbs["lb"].cli(f"{command} server www/{host}; {command} server api/{host}")
            assert f"{name} {host}" not in self.fails

        return self.fleet.deploys.step(name, work)

    def write_inventory(self, entry=(), mixed=False, **shared):
        own = {"type": "tasks", "take_out": "out.yml", "put_back": "in.yml", "server": "{{ address }}", **dict(entry)}
        hosts = {name: {"address": at(web.address)} for name, web in self.fleet.webs.items()}
        shared = {"patching_batch_size": 1, "sluice_balancers": [own, *[self.fleet.entry("native")] * mixed], **shared}
        self.fleet.write_inventory(self.ansible, hosts, balancers={"lb": shared.pop("lb", LOCAL)}, **shared)


@pytest.fixture
def driven(ansible):
    with Fleet(["web1", "web2", "web3"], balancers=["lb", "native"]) as fleet:
        yield Driven(fleet, ansible)


def test_it_mixes_with_haproxy_and_each_host_sees_its_entry(driven, ansible, rolling):
    driven.write_inventory({"balancer": "lb", "pool": "blue"}, mixed=True, **PAIRS)
    check = "sluice_entry == {'step': 'take_out', 'balancer': 'lb', 'server': address, 'pool': 'blue'}"
    ansible.write("out.yml", [{"assert": {"that": check}, "changed_when": True, "notify": "Out"}])
    ansible.write("handlers.yml", [driven.leaving])
    seen = []
    driven.fleet.deploys.deploy = lambda host: seen.append(driven.fleet.admin(host))
    rolling("--tags", "all", rolling_handlers="handlers.yml", **REPORT)
    steps = [line.split()[0] for line in driven.log]
    assert steps == ["Out", "Out", "Deploy", "Deploy", "In", "In", "Out", "Deploy", "In"]
    assert (seen, driven.fleet.out(), states(ansible)) == ([{"maint"}] * 3, [], "done done done")


def test_tags_never_skip_the_tasks_and_check_mode_runs_none(driven, ansible, rolling):
    driven.write_inventory()
    rolling("--check")
    assert [line for line in driven.log if not line.startswith("Deploy")] == []
    ansible.write("deploy.yml", [driven.fleet.deploys.task, {"raw": "true", "tags": "other"}])
    rolling("--tags", "other", "--limit", "web1")
    assert driven.log == ["Out web1", "In web1"]


def test_a_failing_take_out_is_undone_everywhere(driven, rolling):
    driven.write_inventory(mixed=True, **PAIRS)
    driven.fails = ["Out web2"]
    output, listed = rolling.stops()
    assert "Cannot take web2 out: its take_out tasks for the balancer of out.yml failed: see its task 'Out'" in output
    assert listed == ("none", "none", "web1, web2, web3", "web1,web2")
    assert (sorted(driven.log), driven.fleet.out()) == (["In web1", "In web2", "Out web1", "Out web2"], [])


def test_an_undoing_does_not_put_back_a_dead_host(driven, rolling):
    driven.write_inventory()
    driven.fails = ["Out web1"]
    driven.fleet.webs["web1"].stop()
    output, (_, out, _, _) = rolling.stops()
    assert ("does not pass its probe" in output, out, driven.log) == (True, "web1", ["Out web1"])


def test_an_unreachable_machine_ends_the_tasks_and_is_undone_too(driven, ansible, rolling):
    driven.write_inventory(mixed=True, lb=nowhere())
    for last in ([driven.leaving], []):
        ansible.write("out.yml", [{"raw": "true", "delegate_to": "lb"}, *last])
        output, (_, out, _, _) = rolling.stops()
        assert "a machine became unreachable" in output
        assert (out, set(driven.log), driven.fleet.out()) == ("none", {"In web1"}, [])


def test_a_failing_put_back_takes_the_host_out_again_and_its_mate_goes_back(driven, ansible, rolling):
    driven.write_inventory(mixed=True, **PAIRS)
    driven.fails = ["In web1"]
    assert rolling.stops(**REPORT)[1] == ("web2", "web1", "web3", "web1")
    assert (driven.log[-1], driven.fleet.admin("web1"), driven.fleet.out()) == ("Out web1", {"maint"}, ["web1"])


def test_a_failed_host_is_not_put_back_and_the_run_may_go_on(driven, ansible, rolling):
    driven.write_inventory()
    driven.fleet.deploys.deploy = breaks("web1")
    rolling.stops(rolling_max_failures=1, **REPORT)
    assert ("In web1" in driven.log, states(ansible), driven.fleet.out()) == (False, "out done done", ["web1"])


def test_a_canary_that_fails_its_probes_is_taken_out_and_rolled_back(driven, ansible, rolling):
    driven.write_inventory({"probe_path": "/"})
    web = driven.fleet.webs["web1"]
    driven.fleet.deploys.deploy = lambda _: setattr(web, "fault", every(2))
    ansible.write("back.yml", [driven.fleet.deploys.step("Back", lambda _: setattr(web, "fault", lambda: None))])
    rolling.stops(rolling_watch=60, rolling_rollback="back.yml", **REPORT)
    assert [line.split()[0] for line in driven.log] == ["Out", "Deploy", "In", "Out", "Back", "In"]
    assert (states(ansible), driven.fleet.out()) == ("rolled_back untouched untouched", [])


def test_a_canary_that_fails_without_a_rollback_stays_out(driven, rolling):
    driven.write_inventory({"probe_path": "/"})
    driven.fleet.deploys.deploy = lambda _: setattr(driven.fleet.webs["web1"], "fault", every(2))
    assert (rolling.stops(rolling_watch=60)[1][1], driven.fleet.out()) == ("web1", ["web1"])


@pytest.mark.parametrize(
    ("entry", "shared", "message"),
    [
        ({"put_back": "missing.yml"}, {}, "cannot find the file 'missing.yml'"),
        ({"probe_host": "www"}, {}, "need a probe_path"),
        ({}, {"rolling_watch": 5, "rolling_ramp": "10%"}, "rolling_ramp needs weights"),
        ({"server": "web"}, {}, "needs a probe_port, or a port in its server"),
        ({}, {"rolling_window": 2}, "rolling_window needs a floor"),
    ],
)
def test_a_mistake_changes_nothing(driven, rolling, entry, shared, message):
    driven.write_inventory(entry, mixed=True, **shared)
    assert message in rolling(succeeds=False)
    assert (driven.log, driven.fleet.out()) == ([], [])


def test_a_host_may_do_without_a_probe_and_its_status_is_unknown(driven, ansible, rolling):
    driven.write_inventory({"server": "web", "probe": False}, patching_batch_size=None)
    rolling("--limit", "web1,web2")
    assert driven.log == [f"{step} {host}" for host in ("web1", "web2") for step in ("Out", "Deploy", "In")]
    assert "unknown" in ansible.playbook("sluice.lb.status", "--limit", "web1").stdout


def test_the_roles_run_the_tasks_too(driven, ansible):
    driven.write_inventory(mixed=True)
    tasks = (role("take_out"), driven.fleet.deploys.task, role("put_back"))
    assert "Set serial" in ansible.playbook(own_play(*tasks), succeeds=False).stdout
    others = own_play(role("take_out", vars={"take_out_hosts": ["web2"]}))
    assert "needs the host to be in the batch" in ansible.playbook(others, "--limit", "web1", succeeds=False).stdout
    driven.fails = ["In web2"]
    assert "Out: web2." in ansible.playbook(own_play(*tasks, serial=1), succeeds=False).stdout
    assert driven.log == ["Out web1", "Deploy web1", "In web1", "Out web2", "Deploy web2", "In web2", "Out web2"]
    assert driven.fleet.out() == ["web2"]
    driven.fails = ["Out web3"]
    ansible.playbook(own_play(*tasks), "--limit", "web3", succeeds=False)
    assert (driven.log[-2:], driven.fleet.out()) == (["Out web3", "In web3"], ["web2"])


def noting(ansible, text, **keywords):
    return {"raw": f"echo {text} >>{ansible.folder}/log", **keywords}


def with_tasks(ansible, tasks, *entries, hosts=("web1",)):
    """Gives a function that reads what the tasks have noted."""
    listed = [{"type": "tasks", "take_out": "lb.yml", "put_back": "lb.yml", "probe": False} | each for each in entries]
    variables = LOCAL | PAIRS | {"sluice_balancers": listed}
    ansible.inventory(web=dict.fromkeys(hosts, variables), proxies={"p1": LOCAL, "p2": LOCAL})
    ansible.write("lb.yml", tasks)
    ansible.write("deploy.yml", [noting(ansible, "deploy")])
    log = ansible.write("log", "")
    return lambda: log.read_text().split()


def test_each_server_on_each_machine_gets_its_own_run_and_its_handlers(ansible, rolling):
    task = noting(ansible, "{{ sluice_entry.balancer }}-{{ sluice_entry.server }}", notify="Reload")
    log = with_tasks(ansible, [task], *({"balancer": "proxies", "server": server} for server in "ab"))
    ansible.write("handlers.yml", [noting(ansible, "reload", name="Reload")])
    rolling(rolling_handlers="handlers.yml")
    each = ["p1-a", "reload", "p2-a", "reload", "p1-b", "reload", "p2-b", "reload"]
    assert log() == [*each, "deploy", *each]


def test_an_undoing_has_its_handlers_and_the_hosts_that_failed_with_another(ansible, rolling):
    tasks = [{"raw": "test {{ sluice_entry.step }} = put_back", "run_once": True}, {"raw": "true", "notify": "Reload"}]
    log = with_tasks(ansible, tasks, {}, hosts=("web1", "web2"))
    ansible.write("handlers.yml", [noting(ansible, "{{ inventory_hostname }}", name="Reload")])
    assert rolling.stops(rolling_handlers="handlers.yml")[1][:3] == ("none", "none", "web1, web2")
    assert sorted(log()) == ["web1", "web2"]


def test_neither_skipped_tags_nor_the_free_strategy_get_round_the_guards(ansible, rolling):
    log = with_tasks(ansible, [{"block": [noting(ansible, "out", tags=["nginx"])]}], {}, hosts=("web1", "web2"))
    assert "--skip-tags nginx would skip" in rolling("--skip-tags", "nginx", succeeds=False)
    play = own_play(role("take_out"), strategy="free", vars={"take_out_hosts": "{{ inventory_hostname }}"})
    assert "Set serial" in ansible.playbook(play, succeeds=False).stdout
    assert log() == []


def test_a_handler_from_before_the_role_never_runs_on_a_live_host(ansible):
    tasks = [noting(ansible, "{{ sluice_entry.step }}"), {"raw": "test {{ sluice_entry.step }} != {{ fails }}"}]
    log = with_tasks(ansible, tasks, {"balancer": "proxies"})
    handlers = [noting(ansible, "restart", name="Restart")]
    play = own_play({"raw": "true", "notify": "Restart"}, role("take_out"), handlers=handlers)
    ansible.playbook(play, "-e", "fails=take_out", succeeds=False)
    assert log() == ["take_out", "put_back"]
    ansible.playbook(play, "-e", "fails=nothing")
    assert log()[2:] == ["take_out", "take_out", "restart"]
