import pytest

from support import fakes
from support.farm import TRACKING, WWW
from support.haproxy import at
from support.modules import failed, ok
from support.system import eventually, free_address


@pytest.mark.parametrize("taking_out", [{"state": "disabled"}, {"state": "drain"}, {"state": "enabled", "weight": 0}])
def test_refuses_and_changes_nothing(farm, taking_out):
    farm.web3.stop()
    eventually(lambda: farm.lb.status("www/web3") == "DOWN")
    for floor, check_mode in [(2, False), ("34%", False), (2, True)]:
        result = farm.run(**taking_out, min_available=floor, _ansible_check_mode=check_mode)
        assert not failed(result, "min_available", "backend www", "1 of its 3")["changed"]
    assert (farm.lb.admin("www/web1"), farm.lb.weight("www/web1")) == ("ready", 10)
    ok(farm.run(**taking_out, min_available="33%"))


def test_a_server_that_is_not_serving_may_always_go(farm):
    farm.lb.cli("set server www/web1 state drain; set weight www/web2 0")
    farm.web3.stop()
    eventually(lambda: farm.lb.status("www/web3") == "DOWN")
    assert "warnings" not in ok(farm.run(state="disabled", host=["web1", "web2", "web3"], min_available="100%"))


def test_the_last_server_is_a_warning_without_a_floor(farm):
    failed(farm.run(state="disabled", host=["web1", "web2", "web3"], min_available=1), "0 of its 3")
    assert "warnings" not in ok(farm.run(state="disabled", host=["web2", "web3"]))
    assert "backend www is left with no server" in ok(farm.run(state="disabled", min_available=0))["warnings"][0]


@pytest.mark.every_haproxy
def test_a_trackers_backend_is_affected_too(make_farm):
    farm = make_farm(WWW + TRACKING)
    failed(farm.run(state="disabled", backend="www", min_available=1), "backend ssl")


@pytest.mark.every_haproxy
def test_a_backup_counts_once_it_would_take_over(make_farm):
    farm = make_farm(WWW.replace("{web3} check", "{web3} check backup"))
    failed(farm.run(state="disabled", min_available=2), "1 of its 2")
    assert "web3, a backup" in ok(farm.run(state="disabled", host=["web1", "web2"], min_available=1))["warnings"][0]
    failed(farm.run(state="disabled", host="web3", min_available=1), "0 of its 2")


def test_parallel_forks_never_go_under_the_floor(make_farm):
    hosts = [f"s{n}" for n in range(20)]
    farm = make_farm("backend big\n" + "".join(f" server {host} {{web1}}\n" for host in hosts))
    for _ in range(3):
        tasks = [farm.start(state="disabled", host=host, min_available=15) for host in hosts]
        results = [task.result() for task in tasks]
        out = [host for host in hosts if farm.lb.admin(f"big/{host}") == "maint"]
        assert len(out) == 5
        # The refused ones were never out, even for a moment.
        assert [host for host, result in zip(hosts, results, strict=True) if result["changed"]] == out
        assert sum("min_available" in result.get("msg", "") for result in results) == 15
        ok(farm.run(state="enabled", host=out))


def test_a_race_with_another_machine_is_undone(farm, folder):
    def meddle(line, forward):
        if "disable server www/web1" in line:
            farm.lb.cli("disable server www/web2")
        return forward()

    with fakes.relay(folder / "relay", farm.lb.socket, meddle) as socket:
        failed(farm.run(state="disabled", weight=1, socket=socket, min_available=2), "put back", "min_available")
    assert (farm.lb.admin("www/web1"), farm.lb.weight("www/web1")) == ("ready", 10)


@pytest.mark.every_haproxy
@pytest.mark.parametrize(
    "slots", ["0.0.0.0:80 disabled", "127.0.0.1:1 disabled", "web.invalid:80 {dns}", "_http._tcp.web.invalid {dns}"]
)
def test_empty_slots_are_not_servers(make_farm, slots):
    resolvers = f"resolvers dns\n nameserver none {at(free_address())}\n"
    template = f"server-template slot 38 {slots}".format(dns="resolvers dns init-addr none")
    farm = make_farm(resolvers + WWW, extra=template)
    assert "warnings" not in ok(farm.run(state="disabled", min_available="50%"))
    failed(farm.run(state="disabled", host="web2", min_available="50%"), "1 of its 3")
    info = ok(farm.run("haproxy_info"))
    assert (info["backends"]["www"]["servers"], sum(row["empty_slot"] for row in info["servers"])) == (3, 38)


@pytest.mark.every_haproxy
def test_a_floor_that_rests_on_slowstart_is_a_warning(make_farm):
    farm = make_farm(options="slowstart 1h weight 100")
    assert "warnings" not in ok(farm.run(state="disabled", host="web2", min_available=2))
    ok(farm.run(state="enabled", host="web2", wait=True))
    assert "warnings" not in ok(farm.run(state="disabled", min_available=1, _ansible_check_mode=True))
    assert "web2, in slowstart at weight" in ok(farm.run(state="disabled", min_available=2))["warnings"][0]


def test_a_server_that_only_use_server_reaches_is_a_warning(make_farm):
    farm = make_farm(WWW.replace("{web1} check", "{web1} check weight 0"))
    assert farm.request("/").answer() == "web1"
    assert "use-server" in ok(farm.run(state="disabled", min_available=1))["warnings"][0]
