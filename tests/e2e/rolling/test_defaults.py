"""Rollouts with nothing set, in ordinary set-ups that could lose requests."""

import contextlib
import shutil
import time

import pytest

from support.accounts import Accounts
from support.ansible import LOCAL, Ansible
from support.delivery import VENVS
from support.fleet import Fleet
from support.haproxy import HAProxy, at
from support.nameserver import Nameserver
from support.rollouts import REPORT, breaks, own_play, paused_at, report, role, states, words, wrapped
from support.system import eventually, free_address


@pytest.mark.parametrize("fault", ["pattern", "inventory"])
def test_no_hosts_is_a_failure_with_a_report(ansible, pair, fault):
    pair.write_inventory(ansible)
    more = ["-i", "inventory.json", "-i", ansible.write("more.ini", "[web\nweb9\n")] if fault == "inventory" else []
    site = wrapped(pair.deploys.task, hosts="wbe" if fault == "pattern" else "web")
    ansible.playbook(site, *more, variables=REPORT, succeeds=False)
    assert ("matches no host" if fault == "pattern" else "cannot parse") in report(ansible)["message"]
    assert (report(ansible)["result"], pair.deploys.log) == ("failed", [])


@pytest.mark.parametrize("by", ["wrap", "roles"])
@pytest.mark.parametrize(
    ("hosts", "message"),
    [
        ({"web1": {"sluice_balancers": None}, "web2": {"sluice_balancers": None}}, "No host has sluice_balancers"),
        ({"web1": {"sluice_balancers": None}}, "web1: is a server on lb, and has no sluice_balancers"),
        (
            {"web1": {"sluice_balancers": None, "rolling_batch_size": 2}},
            "rolling_batch_size is set and patching_batch_size is not",
        ),
    ],
    ids=["no balancers", "one host without", "a near miss"],
)
def test_a_slip_in_the_inventory_deploys_nothing(ansible, pair, by, hosts, message):
    pair.write_inventory(ansible, hosts)
    site = wrapped(pair.deploys.task) if by == "wrap" else own_play(role("take_out"), pair.deploys.task, serial=1)
    assert message in words(ansible.playbook(site, succeeds=False).stdout)
    assert (pair.deploys.log, pair.out()) == ([], [])


def test_hosts_go_one_at_a_time_behind_balancers_and_two_balancers_of_a_host_never_together(ansible, fleet):
    fleet.write_inventory(ansible, balancers={lb: {"sluice_balancers": []} for lb in fleet.lbs})
    output = ansible.playbook(wrapped({"debug": {}}, hosts="balancers,web1,web2"), "--check").stdout
    assert [line.split(": ")[1].split(";")[0] for line in output.splitlines() if line.startswith("Batch")] == [
        "lb1",
        "lb2",
        "web1",
        "web2",
    ]


@pytest.mark.parametrize(
    ("backup", "is_healthy", "counts"), [("sorry", True, False), ("web2", False, False), ("web2", True, True)]
)
def test_a_backup_counts_towards_the_floor_only_if_it_is_a_healthy_host(ansible, pair, backup, is_healthy, counts):
    pair.write_inventory(ansible)
    pair.reconfigure(
        "lb", f"server web2 {at(pair.webs['web2'].address)}", f"server {backup} {at(pair.webs['web2'].address)} backup"
    )
    pair.webs["web2"].healthy = is_healthy
    eventually(lambda: set(pair.statuses(backup)) == {"UP" if is_healthy else "DOWN"})
    output = ansible.playbook(wrapped(pair.deploys.task, hosts="web1"), succeeds=counts).stdout
    assert (pair.deploys.hosts, "refused by min_available" in output) == (["web1"] * counts, not counts)


def test_tags_that_select_nothing_take_nobody_out(ansible, pair):
    pair.write_inventory(ansible)
    output = ansible.playbook(
        wrapped({"debug": {"msg": "hello"}, "tags": "always"}, pair.deploys.task), "--tags", "db"
    ).stdout
    assert (output.count('"hello"'), pair.deploys.log, pair.record("lb").parent.exists()) == (2, [], False)


@pytest.mark.parametrize("venv", VENVS.values(), ids=VENVS)
def test_tags_skip_the_roles_only_if_those_have_tags_of_their_own(folder, pair, venv):
    ansible = Ansible(folder, venv)
    pair.write_inventory(ansible)
    seen, task = [], pair.deploys.task | {"tags": "app"}
    pair.deploys.deploy = lambda _: seen.append(pair.out())
    ansible.playbook(own_play(role("take_out"), task, role("put_back"), serial=1, tags="site"), "--tags", "app")
    assert (seen, pair.out()) == ([["web1"], ["web2"]], [])
    ansible.playbook(own_play(role("take_out", tags="out"), role("put_back", tags="in"), hosts="web1"), "--tags", "out")
    assert pair.out() == ["web1"]


def test_a_host_whose_errors_are_cleared_has_still_failed(ansible, pair):
    pair.write_inventory(ansible)
    pair.deploys.deploy = breaks("web1")
    site = wrapped({"block": [pair.deploys.task], "always": [{"meta": "clear_host_errors"}]})
    ansible.playbook(site, variables=REPORT, succeeds=False)
    assert (states(ansible), pair.out()) == ("out untouched", ["web1"])


@pytest.mark.parametrize("by", ["wrap", "roles"])
def test_a_record_that_is_deleted_meanwhile_leaves_nobody_out(ansible, pair, by):
    pair.write_inventory(ansible)
    pair.lbs["lb"].cli("set server api/web1 state drain")
    pair.deploys.deploy = lambda _: shutil.rmtree(pair.record("lb").parent)
    tasks = role("take_out"), pair.deploys.task, role("put_back")
    ansible.playbook(
        wrapped(pair.deploys.task, hosts="web1") if by == "wrap" else own_play(*tasks, hosts="web1"), variables=REPORT
    )
    assert ([pair.lbs["lb"].admin(f"{pool}/web1") for pool in ("www", "api")], pair.entries("lb")) == (
        ["ready", "drain"],
        [],
    )
    assert (states(ansible), report(ansible)["result"]) == ("done", "done")


def test_a_host_that_was_left_out_and_then_disabled_by_hand_stays_disabled(ansible, pair):
    pair.write_inventory(ansible)
    lb, site = pair.lbs["lb"], wrapped(pair.deploys.task, hosts="web1")
    pair.deploys.deploy = breaks("web1")
    ansible.playbook(site, succeeds=False)
    lb.cli("enable server www/web1")
    # HAProxy counts whole seconds.
    time.sleep(3)
    lb.cli("disable server www/web1")
    pair.deploys.deploy = breaks(None)
    assert "www/web1 stays disabled" in words(ansible.playbook(site).stdout)
    assert (lb.admin("www/web1"), lb.admin("api/web1"), pair.entries("lb")) == ("maint", "ready", [])


def test_a_rollout_that_logs_in_as_another_user_is_refused(ansible):
    tcp = at(free_address())
    with Fleet(["web1", "web2"], ["lb"], global_lines=f"stats socket {tcp} level admin") as pair, Accounts() as sshd:

        def start(user):
            entry = {"balancer": "lb", "socket": f"tcp://{tcp}"}
            pair.write_inventory(
                ansible, balancers={"lb": sshd.login(user)}, sluice_balancers=[entry], rolling_allow_exposure=True
            )
            return ansible.start(
                "ansible-playbook", ansible.write("site.yml", wrapped(pair.deploys.task, hosts="web1"))
            )

        with paused_at(pair, "web1", lambda: start("plain")) as first:
            output = start("app").communicate()[0]
            assert ("logs in as another user" in words(output), pair.deploys.hosts) == (True, ["web1"]), output
            first.resume()
        second = start("app")
        assert (second.communicate()[0] and second.returncode, pair.out()) == (0, [])


@pytest.fixture
def slots():
    """Two web servers, which DNS has put in the slots `web1` to `web3`."""
    with contextlib.ExitStack() as stack:
        fleet = stack.enter_context(Fleet(["web1", "web2"], balancers=[]))
        dns = stack.enter_context(Nameserver([web.address for web in fleet.webs.values()]))
        timing = "timeout resolve 100\n hold valid 100\n hold obsolete 100"
        template = "server-template web 3 _http._tcp.web.test resolvers dns init-addr none check inter 100"
        lb = stack.enter_context(
            HAProxy(f"resolvers dns\n nameserver one {at(dns.server_address)}\n {timing}\nbackend www\n {template}\n")
        )

        def by_address():
            return {row["addr"]: row["status"] for name, row in lb.stats().items() if name.startswith("www/web")}

        eventually(lambda: [*by_address().values()].count("UP") == 2)
        yield fleet, lb, by_address


def test_a_slot_that_dns_fills_is_found_by_its_address_and_not_by_its_name(ansible, slots):
    fleet, lb, by_address = slots
    entry = {"balancer": "lb", "socket": lb.socket, "record_dir": str(ansible.folder)}
    addresses, seen = {name: at(web.address) for name, web in fleet.webs.items()}, []
    fleet.deploys.deploy = lambda host: seen.append(
        {name: by_address()[address] for name, address in addresses.items()}
    )
    for keys, succeeds in (({}, False), ({"address": "{{ address }}"}, True)):
        hosts = {
            name: LOCAL | {"address": address, "sluice_balancers": [entry | keys]}
            for name, address in addresses.items()
        }
        ansible.inventory(web=hosts, balancers={"lb": LOCAL})
        output = ansible.playbook(wrapped(fleet.deploys.task), succeeds=succeeds).stdout
        assert ("give its address" in words(output)) != succeeds
    assert seen == [{"web1": "MAINT", "web2": "UP"}, {"web1": "UP", "web2": "MAINT"}]
    assert [by_address()[address] for address in addresses.values()] == ["UP", "UP"]
