"""sluice.lb.cordon and sluice.lb.uncordon."""

import getpass

from support.load import Load
from support.rollouts import REPORT, nowhere, own_play, report, role, states, words, wrapped
from support.system import eventually


def run(ansible, playbook, hosts, succeeds=True, **variables):
    variables |= {"rolling_hosts": hosts, "rolling_reason": "a failing disk"}
    return words(ansible.playbook(f"sluice.lb.{playbook}", variables=variables, succeeds=succeeds).stdout)


def test_a_cordoned_host_stays_out_of_service_and_of_rollouts_until_it_is_uncordoned(ansible, rolling, fleet):
    fleet.write_inventory(ansible, patching_batch_size=2)
    with Load(fleet.fronts.values()) as load:
        run(ansible, "cordon", "web2")
        fleet.webs["web2"].stop()
        assert (fleet.out(), fleet.admin("web2")) == (["web2"], {"maint"})
    assert load.failures == []
    status = run(ansible, "status", "web2")
    assert f"web2 lb1 www cordoned 1 0 {getpass.getuser()}@" in status
    assert "a failing disk" in status

    def deploy(host):
        assert fleet.admin("web2") == {"maint"}
        if host == "web4":
            fleet.lbs["lb2"].reload()
            eventually(lambda: fleet.admin("web2") == {"maint"}, "the guard")

    fleet.reconfigure("lb1", "listen api", "listen  api")
    assert fleet.admin("web2") == {"maint", "ready"}
    fleet.deploys.deploy = deploy
    output = words(rolling("--limit", "web1,web2,web4", **REPORT))
    assert (fleet.deploys.hosts, states(ansible), fleet.out()) == (["web1", "web4"], "done cordoned done", ["web2"])
    assert "for 'a failing disk'. It is skipped" in output
    assert report(ansible)["result"] == "done"

    assert "not healthy" in run(ansible, "uncordon", "web2", succeeds=False, put_back_timeout=1)
    assert (fleet.admin("web2"), all(each["cordon"] for each in fleet.entries("lb1"))) == ({"maint"}, True)
    fleet.webs["web2"].start()
    run(ansible, "uncordon", "web2")
    assert (set(fleet.statuses("web2")), fleet.entries("lb1"), fleet.entries("lb2")) == ({"UP"}, [], [])


def test_it_keeps_the_floor_and_the_roles_are_refused_the_host(ansible, pair):
    pair.write_inventory(ansible)
    run(ansible, "cordon", "web1")
    assert "min_available" in run(ansible, "cordon", "web2", succeeds=False)
    output = words(ansible.playbook(own_play(role("put_back"), hosts="web1"), succeeds=False).stdout)
    assert ("web1 was cordoned by" in output, pair.out()) == (True, ["web1"])
    assert {each["server"] for each in pair.entries("lb")} == {"web1"}


def test_one_that_is_switched_off_or_is_cordoned_during_the_run_is_skipped_too(ansible, four):
    four.write_inventory(ansible, {"web2": nowhere()})
    run(ansible, "cordon", "web2")
    four.deploys.deploy = lambda host: host == "web1" and run(ansible, "cordon", "web3")
    site = wrapped(four.deploys.task, gather_facts=True, gather_subset=["!all", "!min"])
    ansible.playbook(ansible.write("site.yml", site), "-e", "rolling_report=report.json")
    assert (states(ansible), four.out()) == ("done cordoned cordoned done", ["web2", "web3"])


def test_rolling_from_keeps_an_earlier_one_out_and_uncordon_fails_for_one_that_stays_disabled(ansible, rolling, pair):
    pair.write_inventory(ansible, take_out_min_available=0)
    for backend in ("www", "api"):
        pair.lbs["lb"].cli(f"disable server {backend}/web1")
    run(ansible, "cordon", "web1")
    pair.reconfigure("lb", "listen api", "listen  api")
    rolling(rolling_from="web2", **REPORT)
    assert (states(ansible), pair.out()) == ("cordoned done", ["web1"])
    pair.lbs["lb"].cli("disable server www/web2")
    pair.lbs["lb"].cli("disable server api/web2")
    run(ansible, "cordon", "web2")
    assert "disabled before its cordon" in run(ansible, "uncordon", "web2", succeeds=False)
