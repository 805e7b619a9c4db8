"""The manual and the roles' pages name the variables and keys that the code reads."""

import re

import pytest
import yaml
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.config import balancers, files, plan, settings, spelling

from support.paths import ROOT

VARIABLES = (ROOT / "docs/variables.md").read_text()
BLOCKS = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/rolling.md").read_text() + VARIABLES, re.DOTALL)


def example(start):
    return next(block for block in BLOCKS if block.startswith(start))


def table(heading):
    """The rows under a heading of docs/variables.md: each name in a first cell, with the row's second cell."""
    section = VARIABLES.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.MULTILINE)
    return [(name, second) for first, second in rows for name in re.findall(r"`(\w+)`", first)]


@pytest.fixture
def entry_keys():
    """By type, as the code names them when it refuses another."""
    keys = {}
    for kind in balancers.KINDS:
        with pytest.raises(Exception, match="the keys are") as refusal:
            balancers.balancers(["web1"], {"web1": {"sluice_balancers": {"type": kind, "?": 1}}})
        keys[kind] = {"host", *re.search(r"the keys are (\w+(?:, \w+)*)", str(refusal.value))[1].split(", ")}
    return keys


def test_the_table_has_every_variable_once():
    planned = [name for name, *_ in plan.VARIABLES]
    ours = {*settings.PARSERS, *files.STATIC, *planned, *spelling.OURS}
    assert sorted(name for name, _ in table("Every variable")) == sorted(ours)
    others = [page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if page.name != "variables.md"]
    rows = [(page.name, name) for page in others for name in re.findall(r"^\| `(\w+)` \|", page.read_text(), re.M)]
    assert [row for row in rows if row[1] in ours] == []


def test_the_table_has_every_key_of_each_type(entry_keys):
    rows = table("The keys of `sluice_balancers`")
    listed = {kind: {key for key, kinds in rows if kinds == "all" or kind in kinds.split(", ")} for kind in entry_keys}
    assert listed == entry_keys


@pytest.mark.parametrize("role", ["take_out", "put_back"])
def test_the_roles_page_has_every_key_of_each_type(entry_keys, role):
    specs = yaml.safe_load((ROOT / f"collection/roles/{role}/meta/argument_specs.yml").read_text())
    main = specs["argument_specs"]["main"]
    # As an option, Ansible would template and validate it for every host, before the role reads it its own way.
    assert "sluice_balancers" not in main["options"]

    def named(start):
        (paragraph,) = [each for each in main["description"] if each.startswith(start)]
        return set(re.findall(r"C\((\w+)\)", paragraph))

    assert {kind: named("Keys of every type") | named(f"Keys of V({kind})") for kind in entry_keys} == entry_keys


def test_the_examples_of_the_balancers_are_valid(tmp_path):
    (tmp_path / "hosts").write_text(f"[web]\nweb1\n{example('[web:vars]')}")
    for variables, machines in [
        (yaml.safe_load(example("# group_vars")), ["lb1", "lb2", "director"]),
        (InventoryManager(DataLoader(), [str(tmp_path / "hosts")]).groups["web"].vars, ["lb1", "director"]),
        (yaml.safe_load(example("# inventory.yml"))["app"]["children"]["web"]["vars"], ["lb1", "lb2"]),
    ]:
        hostvars = {name: {**variables, "groups": {"balancers": ["lb1", "lb2"]}} for name in ("web1", *machines)}
        assert [each.machine for each in balancers.balancers(["web1"], hostvars)] == machines
