"""The examples of the README, docs/rolling.md and docs/variables.md, each as it is printed."""

import json
import re

import pytest
import yaml

from support.ansible import LOCAL, Ansible
from support.fleet import Fleet
from support.load import Load
from support.modules import ok, run
from support.paths import ROOT, VENV
from support.rollouts import OWNER, own_play

README = (ROOT / "README.md").read_text()
PAGES = (ROOT / "docs/rolling.md").read_text() + (ROOT / "docs/variables.md").read_text()
# Where the socket and the record can have their default places, apart from the machine's own.
PRIVATE = 'mount -t tmpfs none /run; mount -t tmpfs none /var/lib; mkdir /run/haproxy; exec "$@"'


def example(start, page=PAGES):
    return next(block for block in re.findall(r"```\w+\n(.*?)```", page, re.DOTALL) if block.startswith(start))


def test_the_readmes_first_screen_needs_only_a_connection(folder):
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec", PRIVATE, "-"]
    socket = "stats socket /run/haproxy/admin.sock level admin"
    with Fleet(["web1", "web2", "web3", "web4"], ["lb1"], wrapper=wrapper, global_lines=socket) as fleet:
        program, *arguments = example("ansible-playbook", README).split()
        enter = f"nsenter --target={fleet.lbs['lb1'].master.pid} --user --mount --preserve-credentials"
        ansible = Ansible(folder, venv=folder)
        ansible.write(f"bin/{program}", f'#!/bin/sh\nexec {enter} env -C "$PWD" {VENV}/bin/{program} "$@"').chmod(0o755)
        inventory = example("[balancers]", README)
        assert len(inventory.splitlines()) == 5
        ansible.write("inventory.ini", inventory)
        ansible.write("group_vars/all.yml", LOCAL)
        ansible.write("site.yml", own_play(fleet.deploys.task))
        fleet.deploys.deploy = fleet.restart
        with Load(fleet.fronts.values()) as load:
            output = ansible.run(program, *arguments).stdout
        assert (sorted(fleet.deploys.hosts), fleet.out(), load.failures) == (list(fleet.webs), [], [])
    assert "[WARNING]" not in output, output
    for line in example("Batch 1", README).replace("...\n", "").splitlines():
        assert re.sub(r"[\d.]+ s *", "TIME", line) in re.sub(r"[\d.]+ s *", "TIME", output)


def test_the_own_play_rolls_with_a_dictionary_text_a_list_or_a_template(ansible, fleet):
    lb1, lb2 = map(fleet.entry, fleet.lbs)
    forms = {
        "web1": lb1,
        "web2": json.dumps([lb1]),
        "web3": [lb1 | {"server": "{{ inventory_hostname }}"}],
        "web4": "{{ own }}",
    }
    hosts = {name: {"sluice_balancers": form, "own": [lb2]} for name, form in forms.items()}
    fleet.write_inventory(ansible, hosts)
    seen = []
    fleet.deploys.deploy = lambda _: seen.append(fleet.out())
    ansible.playbook(ansible.write("part.yml", example("# part.yml")))
    assert (seen, fleet.out()) == ([["web1", "web2"]] * 2 + [["web3", "web4"]] * 2, [])


@pytest.mark.parametrize("command", ["site.yml", "sluice.lb.rolling"])
def test_the_inventory_gives_the_plan_and_the_last_message(ansible, fleet, command):
    inventory = yaml.safe_load(example("# inventory.yml"))
    inventory["all"] = {"vars": LOCAL}
    del inventory["balancers"]["vars"]
    inventory["app"]["children"]["web"]["vars"]["sluice_balancers"] = [fleet.entry(lb) for lb in fleet.lbs]
    ansible.write("inventory.yml", inventory)
    ansible.write("deploy.yml", [{"fail": {}, "when": "inventory_hostname == 'web1'"}])
    ansible.write("roles/shop/tasks/main.yml", (ansible.folder / "deploy.yml").read_text())
    ansible.write("site.yml", example("# site.yml").replace("become: true", "gather_facts: false"))
    output = ansible.run(*example(f"ansible-playbook -i inventory.yml {command}").split(), succeeds=False).stdout
    for line in (example("Batch 1") + example("The rollout stopped")).splitlines():
        assert line in output


def test_the_tasks_are_valid(ansible):
    ansible.write("deploy.yml", example("# deploy.yml"))
    ansible.playbook("sluice.lb.rolling", "-e", "rolling_tasks=deploy.yml", "--syntax-check")


def test_ansible_doc_shows_the_keys_that_the_roles_describe(ansible):
    for role in ("take_out", "put_back"):
        specs = yaml.safe_load((ROOT / f"collection/roles/{role}/meta/argument_specs.yml").read_text())
        keys = re.findall(r"C\((\w+)\)", " ".join(specs["argument_specs"]["main"]["description"]))
        shown = ansible.run("ansible-doc", "-t", "role", f"sluice.lb.{role}").stdout
        assert ("probe_path" in keys, [key for key in keys if key not in shown]) == (True, [])


def test_the_record_is_read(fleet):
    lb, record = fleet.lbs["lb1"], fleet.record("lb1")
    record.parent.mkdir()
    record.write_text(example('{"version": 3').replace("/run/haproxy/admin.sock", lb.socket))
    lb.cli("disable server www/web1")
    balancer, servers = {"socket": lb.socket, "record_dir": str(record.parent)}, [{"host": "a", "server": "web1"}]
    ok(
        run(
            "internal_rolling_step",
            {"step": "restore", "balancer": balancer, "servers": servers, "take_over": ["9e21"], **OWNER},
        )
    )
    assert (fleet.out(), [entry["balancer"] for entry in json.loads(record.read_text())["servers"]]) == ([], ["ipvs"])
