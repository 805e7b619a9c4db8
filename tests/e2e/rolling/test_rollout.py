"""Rollouts that go well, and those that are refused before any change."""

import concurrent.futures

import pytest

from support.ansible import LOCAL
from support.fleet import BACKENDS, Fleet
from support.load import Load
from support.sshd import Sshd
from support.system import eventually
from support.waiting import still_waiting
from support.web import Request

SEQUENTIAL = {"patching_order_strategy": "sequential"}
RESTART = {"name": "Restart", "listen": "restart"}
NOTIFY = {"ansible.builtin.debug": {"msg": "new version"}, "changed_when": True, "notify": "restart"}


def test_tiers_roll_over_ssh_behind_two_haproxies_and_no_request_fails(ansible, rolling):
    tiers = {
        **{name: {"patching_order": 10, "patching_batch_size": "50%"} for name in ("web1", "web2", "web3", "web4")},
        "db1": {"patching_order": "2", **SEQUENTIAL},
        "db2": {"patching_order": 2, "patching_target_order": 1, **SEQUENTIAL},
        "mail": {"sluice_balancers": []},
    }
    with Fleet(tiers) as fleet, Sshd() as sshd:
        # A balancer needs no Python.
        fleet.write_inventory(ansible, tiers, {**sshd.variables(), "ansible_python_interpreter": "/nonexistent"})
        ansible.write("deploy.yml", [NOTIFY])
        ansible.write("handlers.yml", [{**fleet.deploys.task, **RESTART}])
        fleet.lbs["lb2"].cli("set weight www/web3 7")
        out_together = []

        def deploy(host):
            out_together.append(" ".join(fleet.out()))
            if host != "mail":
                assert fleet.admin(host) == {"maint"}
                fleet.restart(host)

        fleet.deploys.deploy = deploy
        with Load(fleet.fronts.values()) as load:
            output = rolling(rolling_handlers="handlers.yml")

        assert load.failures == []
        assert set(load.answers) == set(tiers)
        assert out_together == ["db2", "db1", "web1 web2", "web1 web2", "web3 web4", "web3 web4", ""]
        assert "Batch 3 (order 10, parallel): web1, web2" in output
        assert set(fleet.statuses(*tiers)) == {"UP"}
        assert fleet.lbs["lb2"].weight("www/web3") == 7
        assert not any(fleet.record(lb).exists() for lb in fleet.lbs)


def test_traffic_stops_on_every_balancer_before_the_wait_on_any(ansible, rolling, fleet):
    fleet.write_inventory(ansible)
    held = [Request(fleet.fronts[lb, "www"], "/hold") for lb in fleet.lbs]
    eventually(lambda: all(lb.sessions("www/web1") for lb in fleet.lbs.values()), "both requests to reach web1")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        run = pool.submit(rolling, "--limit", "web1")
        try:
            eventually(lambda: run.done() or "ready" not in fleet.admin("web1"), "web1 to be out", timeout=120)
            assert not run.done(), run.result()
            # A look takes several connections, and either balancer may be the first to wait.
            counters = [lb.others_requests() for lb in fleet.lbs.values()]
            still_waiting(lambda: sum(map(next, counters)), run.done, times=30)
            assert fleet.deploys.hosts == []
        finally:
            fleet.webs["web1"].release()
        run.result()
    assert [request.answer() for request in held] == ["web1", "web1"]
    assert (fleet.deploys.hosts, fleet.out()) == (["web1"], [])


def test_the_last_server_is_taken_out_only_when_told(ansible, rolling, fleet):
    fleet.write_inventory(ansible, patching_batch_size=3)
    # Only the second balancer's second backend would be left empty.
    fleet.lbs["lb2"].cli("disable server api/web4")
    output, last = rolling.stops()
    assert "refused by min_available" in output
    assert (fleet.entries("lb1"), fleet.entries("lb2")) == ([], [])
    assert last == ("none", "none", "web1, web2, web3, web4", "web1,web2,web3")
    assert (fleet.deploys.hosts, fleet.out()) == ([], ["web4"])

    output = rolling(take_out_min_available=0)
    assert len(fleet.deploys.hosts) == 4
    assert "api/web4 stays disabled" in output
    assert (fleet.lbs["lb2"].admin("api/web4"), fleet.lbs["lb2"].admin("www/web4")) == ("maint", "ready")


def test_check_mode_shows_the_plan_and_changes_nothing(ansible, rolling, fleet):
    fleet.write_inventory(ansible, **SEQUENTIAL)
    output = rolling("--check", "--diff", "--limit", "web2,web4")
    assert "Batch 2 (sequential): web4" in output
    assert "+www/web2: maint" in output
    assert fleet.deploys.hosts == []
    assert {lb.stats()[f"{backend}/web2"]["chkdown"] for lb in fleet.lbs.values() for backend in BACKENDS} == {"0"}
    assert not any(fleet.record(lb).parent.exists() for lb in fleet.lbs)


def test_syntax_check_passes_and_covers_the_users_file(ansible, rolling):
    ansible.inventory(web={"web1": LOCAL})
    ansible.playbook("sluice.lb.rolling", "--syntax-check")
    ansible.write("deploy.yml", [{"no_such_module": {}}])
    assert "no_such_module" in rolling("--syntax-check", succeeds=False)


def test_a_site_playbook_imports_it_and_tags_do_not_skip_the_drain(ansible, four):
    four.write_inventory(ansible, **SEQUENTIAL)
    ansible.write("site/steps/app.yml", [{"ansible.builtin.import_role": {"name": "app"}, "tags": "app"}])
    ansible.write("roles/app/tasks/main.yml", [NOTIFY])
    ansible.write("roles/app/handlers/main.yml", [{**four.deploys.task, **RESTART}])
    ansible.write("ansible.cfg", "[defaults]\nroles_path = roles\n")
    imports = [
        {"import_playbook": "sluice.lb.rolling", "vars": {"rolling_hosts": hosts, "rolling_tasks": "steps/app.yml"}}
        for hosts in ("web3", "web1")
    ]
    seen = []
    four.deploys.deploy = lambda host: seen.append((host, four.out()))
    ansible.playbook(ansible.write("site/site.yml", imports), "--tags", "app")
    assert (seen, four.out()) == ([("web3", ["web3"]), ("web1", ["web1"])], [])


def test_it_rolls_the_hosts_of_a_limit_and_finds_the_tasks_beside_the_inventory(ansible):
    ansible.write("prod/hosts", "b patching_order=1\na\n[all:vars]\nsluice_balancers=[]\n")
    ansible.write("prod/deploy.yml", [{"ansible.builtin.debug": {"msg": "deployed {{ inventory_hostname }}"}}])
    command = "sluice.lb.rolling", "-i", "prod/hosts", "-e", "rolling_tasks=deploy.yml"
    output = ansible.playbook(*command, succeeds=False).stdout
    assert ("Name the hosts to roll" in output, "deployed" in output) == (True, False)
    output = ansible.playbook(*command, "--limit", "all").stdout
    assert output.index("deployed b") < output.index("deployed a")


@pytest.mark.parametrize(
    ("last_host", "arguments", "message"),
    [
        ({}, [], "Name the tasks to run with -e rolling_tasks=FILE"),
        ({}, ["-e", "rolling_tasks=deplyo.yml"], "cannot find the file 'deplyo.yml'; tried "),
        ({"sluice_balancers": "lb3"}, ["-e", "rolling_tasks=deploy.yml"], "web4: sluice_balancers names 'lb3'"),
        ({"sluice_balancers": "{{ missing }}"}, ["-e", "rolling_tasks=deploy.yml"], "missing"),
    ],
    ids=["no tasks", "no such file", "unknown balancer", "undefined variable"],
)
def test_bad_input_stops_the_run_before_the_first_batch(ansible, four, last_host, arguments, message):
    four.write_inventory(ansible, {"web4": last_host}, **SEQUENTIAL)
    output = ansible.playbook("sluice.lb.rolling", "-e", "rolling_hosts=web", *arguments, succeeds=False).stdout
    assert message in output
    assert "Roll a batch" not in output
