"""Another program reloads a stock HAProxy while a host is out."""

import time

import pytest

from support.fleet import Fleet
from support.load import Load
from support.rollouts import REPORT, own_play, role, states, words, wrapped
from support.system import eventually


def reloading(fleet):
    """The deploy of web1 reloads HAProxy twice, and does not end until the host is out again."""

    def deploy(host):
        for _ in range(2 * (host == "web1")):
            # The guard begins as the user's tasks do.
            time.sleep(0.5)
            fleet.lbs["lb"].reload()
            eventually(lambda: fleet.admin(host) == {"maint"}, "the guard")

    fleet.deploys.deploy = deploy


@pytest.mark.every_haproxy
@pytest.mark.parametrize("by", ["wrap", "roles"])
def test_it_is_taken_out_again_and_the_run_goes_on_if_no_request_reached_it(ansible, haproxy, by):
    with Fleet(["web1", "web2"], ["lb"], binary=haproxy) as pair:
        pair.write_inventory(ansible)
        reloading(pair)
        tasks = role("take_out"), pair.deploys.task, role("put_back")
        ansible.playbook(wrapped(pair.deploys.task) if by == "wrap" else own_play(*tasks, serial=1), variables=REPORT)
        assert (states(ansible), pair.deploys.errors, pair.out(), pair.entries("lb")) == ("done done", [], [], [])


def test_the_requests_that_reached_it_are_counted_and_stop_the_run(ansible, pair):
    pair.write_inventory(ansible)
    answered, lb = [], pair.lbs["lb"]

    def deploy(_):
        with Load([pair.fronts["lb", "www"]], ["/"] * 8) as load:
            while not load.answers["web1"]:
                lb.reload()
                eventually(lambda: pair.admin("web1") == {"maint"}, "the guard")
                time.sleep(0.3)
        answered.append(load.answers["web1"])

    pair.deploys.deploy = deploy
    output = ansible.playbook(wrapped(pair.deploys.task), variables=REPORT, succeeds=False).stdout
    assert (f"www/web1 got {answered[0]} new client" in words(output), states(ansible)) == (True, "done untouched")
