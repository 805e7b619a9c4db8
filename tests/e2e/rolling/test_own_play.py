"""sluice.lb.roll_next_play around a play that the user already has."""

import json
import re

import pytest

from support.accounts import Accounts
from support.ansible import LOCAL, Ansible
from support.delivery import VENVS
from support.load import Load
from support.rollouts import REPORT, breaks, failures, own_play, report, role, states, words, wrapped

every_ansible = pytest.mark.parametrize("venv", VENVS.values(), ids=VENVS)
LINE = {"import_playbook": "sluice.lb.roll_next_play"}


def write_site(ansible, fleet, *first):
    """An ordinary site, whose every step notes who is out. Only group_vars beside it name the balancers."""
    seen = []

    def step(name, **keywords):
        return fleet.deploys.step(name, lambda host: seen.append(f"{name} {host}: {' '.join(fleet.out())}")) | keywords

    hosts = {"web": {"hosts": dict.fromkeys(fleet.webs, LOCAL)}, "balancers": {"hosts": {"lb": LOCAL}}}
    ansible.environment["ANSIBLE_INVENTORY"] = str(ansible.write("inventories/hosts.json", hosts))
    ansible.write("site/group_vars/web.yml", {"sluice_balancers": [fleet.entry("lb")], "build": "new"})
    ansible.write("site/secret.yml", {"token": "x"})
    ansible.write("site/library/haproxy", "#!/bin/sh\n# WANT_JSON\necho '{\"mine\": \"'$COLOUR'\"}'")
    ansible.write("site/roles/app/defaults/main.yml", {"build": "default"})
    ansible.write("site/roles/app/handlers/main.yml", [step("restart")])
    that = ["build == 'new'", "token == 'x'", "own.mine == 'blue'", "ansible_play_hosts_all | length == 4"]
    tasks = [{"haproxy": {}, "register": "own"}, {"assert": {"that": that}}, step("role", notify="restart")]
    ansible.write("site/roles/app/tasks/main.yml", tasks)
    play = {"hosts": "web", "gather_facts": False, "serial": [1, 3], "environment": {"COLOUR": "blue"}}
    play |= {"vars_files": ["secret.yml"], "pre_tasks": [step("pre")], "roles": ["app"], "post_tasks": [step("post")]}
    return ansible.write("site/site.yml", [*first, play, *own_play(step("later"), hosts="web1")]), seen


@every_ansible
@pytest.mark.parametrize("how", ["imported", "on the command line"])
def test_the_play_means_what_it_meant_and_its_hosts_are_out_throughout(folder, four, venv, how):
    ansible = Ansible(folder, venv)
    site, seen = write_site(ansible, four, *[LINE] * (how == "imported"))
    with Load(four.fronts.values()) as load:
        output = ansible.playbook(
            *[LINE["import_playbook"]] * (how != "imported"), site, "-e", "rolling_report=report.json"
        ).stdout
    batches = [["web1"], ["web2", "web3", "web4"]]
    expected = [
        f"{step} {host}: {' '.join(batch)}"
        for batch in batches
        for host in batch
        for step in ("pre", "role", "restart", "post")
    ]
    assert (sorted(seen[:-1]), seen[-1], load.failures) == (sorted(expected), "later web1: ", [])
    assert (states(ansible), output.count("PLAY RECAP"), "DEPRECATION" in output) == ("done done done done", 1, False)


@every_ansible
def test_a_failure_is_rolled_back_and_no_later_play_runs(folder, four, venv):
    ansible = Ansible(folder, venv)
    four.write_inventory(ansible)
    four.deploys.deploy = breaks("web2")
    for name in ("prepare", "verify", "rollback"):
        ansible.write(f"{name}.yml", [{"assert": {"that": "build == 2"}}, four.deploys.step(name)])
    steps = {f"rolling_{name}": f"{name}.yml" for name in ("prepare", "verify", "rollback")}
    site = wrapped(four.deploys.task, hosts="web1,web2,web3", vars={"build": 2, **steps, **REPORT})
    done = ansible.playbook(site + own_play(four.deploys.step("Later")), succeeds=False)
    assert four.deploys.log[3:] == ["Deploy web1", "verify web1", "Deploy web2", "rollback web2"]
    assert (states(ansible), failures(done.stdout), done.returncode) == ("done rolled_back untouched", ["web2"], 2)


def test_the_log_is_quiet(ansible, fleet):
    fleet.write_inventory(ansible)
    few, many = (ansible.playbook(wrapped(fleet.deploys.task, hosts=hosts)).stdout for hosts in ("web1", "web"))
    its_own_task = 3
    assert (many.count("\n") - few.count("\n")) / 3 - its_own_task <= 12
    assert not re.search(r"^(TASK|RUNNING HANDLER) .*\n\n", many, re.M)
    assert "web2: out of lb1, lb2, and drained\n" in many
    assert "web2: back in lb1, lb2\n" in many


BREAKS = {
    "the plays are not seen": "Playbook.get_plays = lambda self: self._entries[:]",
    "the play is not handed over": "TaskQueueManager.run = inspect.unwrap(TaskQueueManager.run)",
    "our code raises": "hooks._marked = lambda *_: 1 / 0",
}


@pytest.mark.parametrize("fault", BREAKS)
def test_if_the_wrap_does_not_work_no_task_runs(ansible, pair, fault):
    pair.write_inventory(ansible)
    plugin = f"""
from ansible.executor.task_queue_manager import TaskQueueManager
from ansible.playbook import Playbook
from ansible.plugins.callback import CallbackBase
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.conductor import hooks
import inspect
class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "other"
    def v2_playbook_on_start(self, playbook):
        {BREAKS[fault]}
        print("broken")
"""
    ansible.write("callback_plugins/other.py", plugin)
    output = ansible.playbook(wrapped(pair.deploys.task), succeeds=False).stdout
    assert ("broken" in output, pair.deploys.log, pair.out()) == (True, [], [])
    assert fault == "our code raises" or "on this version of Ansible" in words(output)


def test_without_a_next_play_nothing_runs(ansible, pair):
    pair.write_inventory(ansible)
    for playbook in ([*own_play(pair.deploys.task), LINE], LINE["import_playbook"]):
        assert "and none does" in words(ansible.playbook(playbook, succeeds=False).stdout)
    assert pair.deploys.log == []


def test_under_ansible_runner(ansible, pair):
    pair.write_inventory(ansible)
    seen = []
    pair.deploys.deploy = lambda _: seen.append(pair.out())
    ansible.write("project/site.yml", wrapped(pair.deploys.task))
    output = ansible.run(
        "ansible-runner", "run", ".", "-p", "site.yml", "--json", "--inventory", ansible.folder / "inventory.json"
    ).stdout
    events = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    (stats,) = (event["event_data"] for event in events if event["event"] == "playbook_on_stats")
    assert (seen, stats["artifact_data"]["sluice_rolling"]["result"]) == ([["web1"], ["web2"]], "done")


def test_end_host_means_that_the_host_needs_no_more_and_end_play_leaves_the_rest_unrolled(ansible, pair):
    pair.write_inventory(ansible)
    ansible.playbook(
        wrapped({"meta": "end_host", "when": "inventory_hostname == 'web1'"}, pair.deploys.task), variables=REPORT
    )
    assert (pair.deploys.hosts, states(ansible), pair.out()) == (["web2"], "done done", [])
    ansible.playbook(wrapped({"meta": "end_play"}), variables=REPORT, succeeds=False)
    assert (states(ansible), "end_play" in report(ansible)["message"]) == ("out untouched", True)


def test_the_plays_keywords_for_its_own_hosts_do_not_reach_the_balancer(ansible, pair):
    pair.write_inventory(ansible)
    keywords = {"become": True, "become_user": "no-such-user", "environment": {"PATH": "/nonexistent"}}
    ansible.playbook(wrapped({"debug": {}}, **keywords), variables=REPORT)
    assert states(ansible) == "done done"


@every_ansible
def test_a_template_in_check_mode_is_resolved_and_all_hosts_have_facts_before_the_first_is_out(folder, pair, venv):
    ansible, seen = Ansible(folder, venv), []
    pair.write_inventory(ansible)
    pair.deploys.deploy = lambda _: seen.append(pair.out())
    facts = {"gather_facts": True, "gather_subset": ["!all", "!min", "platform"]}
    knows_peer = {"assert": {"that": "'system' in hostvars.web2.ansible_facts"}}
    ansible.playbook(wrapped(knows_peer, pair.deploys.task, check_mode="{{ dry_run | default(false) }}", **facts))
    assert seen == [["web1"], ["web2"]]


@pytest.mark.parametrize("options", [[], ["--limit", "web"], ["--tags", "app"], ["--start-at-task", "Deploy"]], ids=str)
def test_a_line_that_marks_the_wrong_play_is_refused_whatever_the_options_skip(ansible, pair, options):
    pair.write_inventory(ansible)
    ansible.playbook(
        wrapped({"raw": "true"}, hosts="lb") + own_play(pair.deploys.task, tags="app"), *options, succeeds=False
    )
    assert pair.deploys.log == []


@pytest.mark.parametrize(("how", "runs"), [("plain", 0), ("included", 1), ("with serial", 2)])
def test_a_task_that_ran_once_does_not_run_in_each_batch(ansible, pair, how, runs):
    pair.write_inventory(ansible)
    once = pair.deploys.task | {"run_once": True}
    task = {"include_tasks": str(ansible.write("once.yml", [once]))} if how == "included" else once
    output = ansible.playbook(wrapped(task, **{"serial": 1} if runs == 2 else {}), succeeds=runs == 2).stdout
    assert (len(pair.deploys.log), "would run once in each batch" in words(output)) == (runs, runs < 2)


def test_a_host_that_failed_in_an_earlier_play_is_not_forgotten(ansible, four):
    four.write_inventory(ansible, rolling_max_failures=1, **REPORT)
    site = own_play({"fail": {}, "when": "inventory_hostname == 'web1'"}) + wrapped(four.deploys.task)
    output = ansible.playbook(site, succeeds=False).stdout
    assert (states(ansible), "--limit web1" in output) == ("untouched done done done", True)


def test_any_errors_fatal_stops_it_although_failures_are_allowed(ansible, pair):
    pair.write_inventory(ansible, rolling_max_failures=1, take_out_min_available=0)
    pair.deploys.deploy = breaks("web1")
    ansible.playbook(wrapped(pair.deploys.task, any_errors_fatal=True), succeeds=False)
    assert pair.deploys.hosts == ["web1"]


def test_the_roles_are_refused_within_it(ansible, pair):
    pair.write_inventory(ansible)
    site = wrapped(role("take_out"), pair.deploys.task, role("put_back"), serial=1)
    assert ("Remove them" in ansible.playbook(site, succeeds=False).stdout, pair.deploys.log) == (True, [])


def test_the_plays_become_applies_to_its_tasks_and_to_the_balancer(ansible, pair):
    entry = pair.entry("lb") | {"master_socket": pair.lbs["lb"].master_socket}
    tasks = {"command": "id -un", "register": "user"}, {"assert": {"that": "user.stdout == 'root'"}}
    with Accounts() as sshd:
        login = sshd.login("admin", ansible_python_interpreter="/usr/bin/python3")
        pair.write_inventory(ansible, connection=login, sluice_balancers=[entry], **REPORT)
        assert "permission denied" in ansible.playbook(wrapped(*tasks), succeeds=False).stdout.lower()
        ansible.playbook(wrapped(*tasks, become=True))
    assert (states(ansible), pair.out()) == ("done done", [])


@every_ansible
def test_the_command_line_refuses_a_later_play_that_could_restart_the_hosts(folder, pair, venv):
    ansible = Ansible(folder, venv)
    pair.write_inventory(ansible)
    common, restart = own_play(pair.deploys.task), pair.deploys.step("restart")
    copy = {"name": "Copy", "debug": {}, "changed_when": True, "notify": "restart", "tags": "app"}

    def roll(later, *arguments, **options):
        site = ansible.write("site.yml", common + later)
        return words(ansible.playbook(LINE["import_playbook"], site, *arguments, **options).stdout)

    deploy = own_play(copy, handlers=[restart])
    assert "its task 'Copy' may restart them" in roll(deploy, succeeds=False)
    assert "may restart them" in roll(own_play({"service": "name=shop state=restarted"}), succeeds=False)
    assert pair.deploys.log == []
    roll(deploy, "--limit", "web1", "--skip-tags", "app")
    roll([LINE, *deploy], "--limit", "web2")
    assert pair.deploys.log == ["Deploy web1", "Deploy web2", "restart web2"]
