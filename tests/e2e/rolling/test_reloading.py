"""A reload while a rollout has hosts out."""

import pytest

from support.fleet import Fleet
from support.load import Load
from support.modules import ok, run
from support.rollouts import SEQUENTIAL
from support.system import eventually


@pytest.mark.every_haproxy
@pytest.mark.parametrize("by", ["haproxy_reload", "another program"])
def test_with_a_state_file_a_rollout_never_notices(ansible, rolling, haproxy, by):
    with Fleet(["web1", "web2"], ["lb"], binary=haproxy, global_lines="server-state-file {folder}/state") as fleet:
        fleet.reconfigure("lb", "option httpchk", "load-server-state-from-file global\n    option httpchk")
        fleet.write_inventory(ansible, **SEQUENTIAL)
        lb = fleet.lbs["lb"]

        def reload():
            if by == "another program":
                lb.reload()
            else:
                assert "warnings" not in ok(run("haproxy_reload", {"socket": lb.socket}))

        def deploy(host):
            fleet.webs[host].stop()
            reload()
            assert fleet.admin(host) == {"maint"}
            fleet.webs[host].start()

        fleet.deploys.deploy = deploy
        with Load(fleet.fronts.values()) as load:
            rolling("--limit", "web1")
        assert (fleet.out(), fleet.entries("lb"), load.failures) == ([], [], [])
        reload()
        assert fleet.out() == []


@pytest.mark.needs_haproxy(since="3.0")
def test_counters_that_outlive_a_reload_are_no_exposure(ansible, rolling, haproxy):
    lines = "server-state-file {folder}/state\n stats-file {folder}/counters"
    with Fleet(["web1", "web2"], ["lb"], binary=haproxy, global_lines=lines) as fleet:
        lb, front = fleet.lbs["lb"], fleet.fronts["lb", "www"]
        file = lb.folder / "haproxy.cfg"
        file.write_text(file.read_text().replace(" check inter", " guid one check inter", 1))
        fleet.reconfigure("lb", "option httpchk", "load-server-state-from-file global\n    option httpchk")
        fleet.write_inventory(ansible, **SEQUENTIAL)

        def deploy(_host):
            # The counter comes back lower than it was, as when it is saved by a timer.
            (lb.folder / "counters").write_text(saved)
            lb.reload()
            assert int(lb.stats()["www/web1"]["stot"]) > 0

        fleet.deploys.deploy = deploy
        with Load([front]) as load:
            eventually(lambda: load.answers["web1"] > 2)
            saved = lb.cli("dump stats-file")
            rolling("--limit", "web1")
        assert (fleet.out(), fleet.deploys.errors, load.failures) == ([], [], [])


def test_without_one_it_goes_on_if_no_request_came_in_the_gap(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    pair.deploys.deploy = lambda _host: ok(run("haproxy_reload", {"socket": pair.lbs["lb"].socket}))
    rolling()
    assert (pair.deploys.hosts, pair.out()) == (["web1", "web2"], [])
