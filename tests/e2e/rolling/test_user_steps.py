"""The user's preparation, verification and rollback, and what comes over from an existing play."""

import re

import pytest

from support.ansible import Ansible
from support.paths import BUILD
from support.rollouts import REPORT, SEQUENTIAL, breaks, failures, nowhere, report, states

STEPS = {"rolling_prepare": "prepare.yml", "rolling_verify": "verify.yml", "rolling_rollback": "back.yml", **REPORT}


def write_steps(ansible, fleet, **work):
    """Each step notes who is out. The deploy and the rollback notify the handler."""
    seen = []

    def task(name):
        def step(host):
            seen.append(f"{name} {host}: {' '.join(fleet.out())}".strip())
            work.get(name, lambda _: None)(host)

        return fleet.deploys.step(name, step)

    ansible.write("handlers.yml", [task("restart")])
    for name in ("prepare", "deploy", "verify", "back"):
        ansible.write(f"{name}.yml", [task(name) | ({"notify": "restart"} if name in ("deploy", "back") else {})])
    return seen


def test_the_steps_run_in_their_order(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    seen = write_steps(ansible, pair)
    rolling(rolling_handlers="handlers.yml", **STEPS)
    assert sorted(seen[:2]) == ["prepare web1:", "prepare web2:"]
    assert seen[2:] == [f"{step} {host}: {host}" for host in pair.webs for step in ("deploy", "restart", "verify")]
    assert (states(ansible), pair.out()) == ("done done", [])


def test_tags_never_skip_the_verification(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    seen = write_steps(ansible, pair)
    ansible.write("deploy.yml", [pair.deploys.task, {"raw": "true", "tags": "other"}])
    rolling("--tags", "other", "-l", "web1", rolling_handlers="handlers.yml", **STEPS)
    assert seen == ["prepare web1:", "verify web1: web1"]


@pytest.mark.parametrize("how", ["fails", "unreachable", "all fail"])
def test_a_failed_preparation_changes_no_balancer(ansible, rolling, pair, how):
    pair.write_inventory(ansible, {"web2": nowhere()} if how == "unreachable" else {}, **SEQUENTIAL)
    write_steps(ansible, pair, prepare=lambda host: 1 / (host == "web1" and how != "all fail"))
    output, last = rolling.stops(rolling_handlers="handlers.yml", **STEPS)
    assert [step for step in pair.deploys.log if not step.startswith("prepare")] == []
    assert (last[:3], states(ansible)) == (("none", "none", "web1, web2"), "untouched untouched")
    assert ("web2" in failures(output), "rolling_prepare" in report(ansible)["hosts"]["web2"]["cause"]) == (True, True)
    assert not pair.record("lb").parent.exists()


def test_only_the_planned_hosts_are_prepared(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    ansible.write("prepare.yml", [pair.deploys.step("Prepare")])
    rolling(rolling_prepare="prepare.yml", rolling_from="web2")
    assert pair.deploys.log == ["Prepare web2", "Deploy web2"]


@pytest.mark.parametrize(("failing", "size"), [("deploy", 2), ("restart", 1), ("verify", 1), ("health", 2)])
def test_a_failed_host_is_rolled_back_while_it_is_out(ansible, rolling, four, failing, size):
    four.write_inventory(ansible, patching_batch_size=size)
    web1, mended = four.webs["web1"], []

    def fail(host):
        if host == "web1" and not mended:
            web1.healthy = False
            assert failing == "health"

    def mend(host):
        assert four.admin(host) == {"maint"}
        web1.healthy = True
        mended.append(host)

    seen = write_steps(ansible, four, back=mend, **{"deploy" if failing == "health" else failing: fail})
    output, last = rolling.stops(rolling_handlers="handlers.yml", put_back_timeout=3, **STEPS)
    mate = "done" if size == 2 else "untouched"
    assert (states(ansible), failures(output)) == (f"rolled_back {mate} untouched untouched", ["web1"])
    assert (seen[-2:], last[1], last[3]) == (["back web1: web1", "restart web1: web1"], "none", "web1")
    assert (four.out(), four.entries("lb"), "web1 was rolled back" in output) == ([], [], True)


@pytest.mark.parametrize("how", ["fails", "does not cure"])
def test_a_host_whose_rollback_does_not_work_stays_out(ansible, rolling, pair, how):
    pair.write_inventory(ansible, **SEQUENTIAL)
    work = {"back": breaks("web1")} if how == "fails" else {"back": lambda _: pair.webs["web1"].stop()}
    write_steps(ansible, pair, verify=breaks("web1"), **work)
    output, last = rolling.stops(rolling_handlers="handlers.yml", put_back_timeout=2, **STEPS)
    assert (states(ansible), last[1], pair.admin("web1")) == ("out untouched", "web1", {"maint"})
    assert ("web1 failed: see its task 'verify'" in output, "web1 was not rolled back" in output) == (True, True)
    assert {entry["hold"]["held"] for entry in pair.entries("lb")} == {False}


@pytest.mark.parametrize("venv", ["venv-oldest", "venv", "venv-newest"])
def test_a_rollback_that_imports_the_same_role_does_not_change_the_deploy(folder, pair, venv):
    ansible = Ansible(folder, venv=BUILD / venv, ANSIBLE_ROLES_PATH=str(folder / "roles"))
    pair.write_inventory(ansible, build="new", **SEQUENTIAL)
    say = "{} {{{{ build }}}} on {{{{ inventory_hostname }}}}".format
    ansible.write("roles/app/tasks/main.yml", [{"debug": {"msg": say("install")}, "changed_when": True, "notify": "r"}])
    ansible.write("roles/app/handlers/main.yml", [{"name": "r", "debug": {"msg": say("restart")}}])
    ansible.write("roles/app/vars/previous.yml", {"build": "old"})
    ansible.write("deploy.yml", [{"import_role": {"name": "app"}}])
    ansible.write("verify.yml", [{"assert": {"that": "inventory_hostname != 'web1'"}}])
    ansible.write("back.yml", [{"import_role": {"name": "app", "vars_from": "previous"}}])
    variables = {"rolling_hosts": "web1,web2", "rolling_tasks": "deploy.yml", "rolling_max_failures": 1, **REPORT}
    variables |= {"rolling_verify": "verify.yml", "rolling_rollback": "back.yml"}
    output = ansible.playbook("sluice.lb.rolling", variables=variables, succeeds=False).stdout
    builds = ["new on web1", "old on web1", "new on web2"]
    assert re.findall(r'"msg": "(\w+ \w+ on web\d)"', output) == [
        f"{step} {build}" for build in builds for step in ("install", "restart")
    ]
    assert states(ansible) == "rolled_back done"


@pytest.mark.parametrize("name", ["rolling_verify", "rolling_rollback"])
def test_a_mistake_in_a_later_step_stops_the_run_before_any_change(ansible, rolling, pair, name):
    pair.write_inventory(ansible, **SEQUENTIAL)
    ansible.write("step.yml", [{"import_role": {"name": "absent"}}])
    output = rolling(succeeds=False, **{name: "step.yml"})
    assert ("'absent' was not found" in output, pair.record("lb").parent.exists()) == (True, False)


def test_check_mode_changes_nothing_and_verifies_nothing(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    write_steps(ansible, pair)
    ansible.write("verify.yml", [{"assert": {"that": False}}])
    output = rolling("--check", rolling_handlers="handlers.yml", rolling_watch=3000, rolling_max_failures=1, **STEPS)
    assert (pair.deploys.log, pair.record("lb").parent.exists(), "watched for 3000 s" in output) == ([], False, True)
    assert (states(ansible), report(ansible)["check_mode"]) == ("untouched untouched", True)


@pytest.mark.parametrize("name", ["rolling_prepare", "rolling_vars_files"])
def test_a_missing_file_stops_the_run_before_any_change(ansible, rolling, pair, name):
    pair.write_inventory(ansible, **SEQUENTIAL)
    output = rolling(succeeds=False, **{name: "absent.yml"})
    assert ("cannot find the file 'absent.yml'" in output, pair.deploys.log, pair.out()) == (True, [], [])


def test_a_play_comes_over_with_its_roles_variables_and_facts(ansible, pair):
    entry = pair.entry("lb") | {"server": "{{ servers[ansible_system][inventory_hostname] }}"}
    pair.write_inventory(ansible, sluice_balancers=[entry], **SEQUENTIAL)
    seen = write_steps(ansible, pair)
    ansible.write("site/vars/Linux.yml", {"servers": {"Linux": {"web1": "web1", "web2": "web2"}}})
    check = {
        "assert": {"that": ["size == 80", "owner == inventory_hostname", "colour == 'blue'", "role_name == 'app'"]}
    }
    ansible.write("site/roles/app/defaults/main.yml", {"colour": "blue", "size": 1})
    ansible.write("site/roles/app/tasks/main.yml", [check, {"import_tasks": str(ansible.folder / "deploy.yml")}])
    ansible.write("site/roles/app/handlers/main.yml", (ansible.folder / "handlers.yml").read_text())
    ansible.write("site/roles/never/tasks/main.yml", [{"fail": {}}])
    roles = [
        {"role": "app", "size": 80, "vars": {"owner": "{{ inventory_hostname }}"}},
        {"role": "never", "when": "1 > 2"},
    ]
    variables = {
        "rolling_hosts": "web",
        "rolling_roles": roles,
        "rolling_vars_files": ["vars/{{ ansible_system }}.yml"],
        "rolling_gather_facts": True,
    }
    ansible.playbook(ansible.write("site/site.yml", [{"import_playbook": "sluice.lb.rolling", "vars": variables}]))
    assert seen == [f"{step} {host}: {host}" for host in pair.webs for step in ("deploy", "restart")]


@pytest.mark.parametrize("where", ["rolling_vars_files=secret.yml", "rolling_roles=app"])
def test_a_forgotten_vault_password_takes_nobody_out(ansible, rolling, pair, where):
    pair.write_inventory(ansible, **SEQUENTIAL)
    ansible.write("password", "open sesame")
    ansible.write("roles/app/tasks/main.yml", [])
    secrets = [ansible.write(name, {"token": "x"}) for name in ("secret.yml", "roles/app/vars/main.yml")]
    ansible.run("ansible-vault", "encrypt", "--vault-password-file", "password", *secrets)
    ansible.write("deploy.yml", [{"assert": {"that": "token == 'x'"}}, pair.deploys.task])
    output = rolling("-e", where, succeeds=False)
    assert ("vault" in output.lower(), pair.record("lb").parent.exists()) == (True, False)
    rolling("-e", where, "--vault-password-file", "password")
    assert pair.deploys.hosts == ["web1", "web2"]


def test_a_missing_role_stops_the_run_before_any_change(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    output = rolling("-e", "rolling_roles=absent", succeeds=False)
    assert ("'absent' was not found" in output, pair.record("lb").parent.exists()) == (True, False)


@pytest.mark.parametrize("lost", [["web2"], ["web1", "web2"]], ids=["one", "all"])
def test_a_host_that_gives_no_facts_is_not_passed_over(ansible, rolling, pair, lost):
    pair.write_inventory(ansible, dict.fromkeys(lost, nowhere()), **SEQUENTIAL)
    rolling(succeeds=False, rolling_gather_facts=True, **REPORT)
    assert (pair.deploys.log, states(ansible), report(ansible)["result"]) == ([], "untouched untouched", "failed")
    assert "unreachable" in report(ansible)["hosts"]["web2"]["cause"]
