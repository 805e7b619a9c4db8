"""haproxy_reload while a rollout has hosts out."""

import pytest

from support.fleet import Fleet
from support.load import Load
from support.modules import ok, run
from support.rollouts import SEQUENTIAL


@pytest.mark.every_haproxy
def test_with_a_state_file_a_rollout_never_notices(ansible, rolling, haproxy):
    with Fleet(["web1", "web2"], ["lb"], binary=haproxy, global_lines="server-state-file {folder}/state") as fleet:
        fleet.reconfigure("lb", "option httpchk", "load-server-state-from-file global\n    option httpchk")
        fleet.write_inventory(ansible, **SEQUENTIAL)
        lb = fleet.lbs["lb"]

        def deploy(host):
            fleet.webs[host].stop()
            assert "warnings" not in ok(
                run("haproxy_reload", {"socket": lb.socket, "state_file": f"{lb.folder}/state"})
            )
            assert fleet.admin(host) == {"maint"}
            fleet.webs[host].start()

        fleet.deploys.deploy = deploy
        with Load(fleet.fronts.values()) as load:
            rolling("--limit", "web1")
        assert (fleet.out(), fleet.entries("lb"), load.failures) == ([], [], [])
        ok(run("haproxy_reload", {"socket": lb.socket, "state_file": f"{lb.folder}/state"}))
        assert fleet.out() == []


def test_without_one_it_goes_on_if_no_request_came_in_the_gap(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    pair.deploys.deploy = lambda _host: ok(run("haproxy_reload", {"socket": pair.lbs["lb"].socket}))
    rolling()
    assert (pair.deploys.hosts, pair.out()) == (["web1", "web2"], [])
