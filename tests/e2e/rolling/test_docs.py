"""The examples of the README, docs/rolling.md and docs/variables.md, each as it is printed."""

import importlib
import json
import re

import pytest
import yaml

from support.ansible import LOCAL, Ansible
from support.fleet import Fleet
from support.load import Load
from support.modules import ok, run
from support.paths import ROOT, VENV

README = (ROOT / "README.md").read_text()
VARIABLES = (ROOT / "docs/variables.md").read_text()
PAGES = (ROOT / "docs/rolling.md").read_text() + VARIABLES
# Where the socket and the record can have their default places, apart from the machine's own.
PRIVATE = 'mount -t tmpfs none /run; mount -t tmpfs none /var/lib; mkdir /run/haproxy; exec "$@"'


def example(start, page=PAGES):
    return next(block for block in re.findall(r"```\w+\n(.*?)```", page, re.DOTALL) if block.startswith(start))


def table(heading):
    """The rows under a heading of docs/variables.md: each name in a first cell, with the row's second cell."""
    section = VARIABLES.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.MULTILINE)
    return [(name, second) for first, second in rows for name in re.findall(r"`(\w+)`", first)]


def rollout(module):
    return importlib.import_module(f"ansible_collections.sluice.lb.plugins.plugin_utils.rollout.{module}")


@pytest.fixture
def entry_keys(filters):
    """By type, as the code names them when it refuses another."""
    keys = {}
    for kind in rollout("balancers").BALANCER_KEYS:
        with pytest.raises(Exception, match="the keys are") as refusal:
            filters.rolling_steps(["web1"], {"web1": {"sluice_balancers": {"type": kind, "?": 1}}}, "take_out")
        keys[kind] = {"host", *re.search(r"the keys are (\w+(?:, \w+)*)", str(refusal.value))[1].split(", ")}
    return keys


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
        ansible.write("deploy.yml", [fleet.deploys.task])
        fleet.deploys.deploy = fleet.restart
        with Load(fleet.fronts.values()) as load:
            output = ansible.run(program, *arguments).stdout
        assert (sorted(fleet.deploys.hosts), fleet.out(), load.failures) == (list(fleet.webs), [], [])
    assert "[WARNING]" not in output, output
    for line in example("Batch 1", README).replace("...\n", "").splitlines():
        assert re.sub(r"[\d.]+ s *", "TIME", line) in re.sub(r"[\d.]+ s *", "TIME", output)


@pytest.mark.usefixtures("filters")
def test_the_table_has_every_variable_once():
    planned = [name for name, *_ in rollout("plan").VARIABLES]
    ours = {*rollout("settings").PARSERS, *rollout("files").STATIC, *planned, *rollout("spelling").OURS}
    assert sorted(name for name, _ in table("Every variable")) == sorted(ours)
    others = [page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if page.name != "variables.md"]
    rows = [(page.name, name) for page in others for name in re.findall(r"^\| `(\w+)` \|", page.read_text(), re.M)]
    assert [row for row in rows if row[1] in ours] == []


def test_the_table_has_every_key_of_each_type(entry_keys):
    rows = table("The keys of `sluice_balancers`")
    listed = {kind: {key for key, kinds in rows if kinds == "all" or kind in kinds.split(", ")} for kind in entry_keys}
    assert listed == entry_keys


@pytest.mark.parametrize("role", ["take_out", "put_back"])
def test_ansible_doc_shows_every_key_of_each_type(ansible, entry_keys, role):
    output = ansible.run("ansible-doc", "-t", "role", "--json", f"sluice.lb.{role}").stdout
    page = json.loads(output[output.index("{\n") :])
    main = page[f"sluice.lb.{role}"]["entry_points"]["main"]
    # As an option, Ansible would template and validate it for every host, before the role reads it its own way.
    assert "sluice_balancers" not in main["options"]

    def named(start):
        (paragraph,) = [each for each in main["description"] if each.startswith(start)]
        return set(re.findall(r"C\((\w+)\)", paragraph))

    assert {kind: named("Keys of every type") | named(f"Keys of V({kind})") for kind in entry_keys} == entry_keys
    shown = ansible.run("ansible-doc", "-t", "role", f"sluice.lb.{role}").stdout
    assert [key for key in set().union(*entry_keys.values()) if key not in shown] == []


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
    ansible.playbook(ansible.write("site.yml", example("# site.yml")))
    assert (seen, fleet.out()) == ([["web1", "web2"]] * 2 + [["web3", "web4"]] * 2, [])


def test_the_inventory_gives_the_plan_and_the_last_message(ansible, fleet):
    inventory = yaml.safe_load(example("# inventory.yml"))
    inventory["all"] = {"vars": LOCAL}
    del inventory["balancers"]["vars"]
    inventory["app"]["children"]["web"]["vars"]["sluice_balancers"] = [fleet.entry(lb) for lb in fleet.lbs]
    ansible.write("inventory.yml", inventory)
    ansible.write("deploy.yml", [{"fail": {}, "when": "inventory_hostname == 'web1'"}])
    output = ansible.run(*example("ansible-playbook").split(), succeeds=False).stdout
    for line in (example("Batch 1") + example("The rollout stopped")).splitlines():
        assert line in output


def test_the_tasks_and_the_variables_are_valid(ansible, filters):
    ansible.write("deploy.yml", example("# deploy.yml"))
    ansible.playbook("sluice.lb.rolling", "-e", "rolling_tasks=deploy.yml", "--syntax-check")
    ansible.write("hosts", f"lb1\nlb2\ndirector\n[web]\nweb1\n{example('[web:vars]')}")
    ansible.run("ansible-inventory", "-i", "hosts", "--list", "--output", "listed.json")
    listed = json.loads((ansible.folder / "listed.json").read_text())["_meta"]["hostvars"]["web1"]
    for variables, machines in [
        (yaml.safe_load(example("# group_vars")), ["lb1", "lb2", "director"]),
        (listed, ["lb1", "director"]),
        (yaml.safe_load(example("# inventory.yml"))["app"]["children"]["web"]["vars"], ["lb1", "lb2"]),
    ]:
        hostvars = {name: {**variables, "groups": {"balancers": ["lb1", "lb2"]}} for name in ("web1", *machines)}
        calls = filters.rolling_steps(["web1"], hostvars, "put_back")
        assert [call["machine"] for call in calls if call["step"] == "restore"] == machines


def test_the_record_is_read(fleet):
    lb, record = fleet.lbs["lb1"], fleet.record("lb1")
    record.parent.mkdir()
    record.write_text(example('{"version": 2').replace("/run/haproxy/admin.sock", lb.socket))
    lb.cli("disable server www/web1")
    balancer, servers = {"socket": lb.socket, "record_dir": str(record.parent)}, [{"host": "a", "server": "web1"}]
    ok(run("rolling_step", {"step": "restore", "balancer": balancer, "servers": servers}))
    assert (fleet.out(), [entry["balancer"] for entry in json.loads(record.read_text())["servers"]]) == ([], ["ipvs"])
