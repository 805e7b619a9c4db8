"""The filter rolling_plan through Ansible, where the inventory's format or --limit matters."""

import json
import re

import pytest
import yaml

from support.paths import INSTALLED

INI = """[db]\r
db2 patching_target_order=1\r
db1 patching_target_order="2"\r
db3\r
[db:vars]\r
patching_order = "2"\r
patching_order_strategy = Sequential  \r
[web]\r
web[1:3] patching_order=010 patching_batch_size=67%\r
[rest]\r
mail patching_order=\r
"""
YAML = """
db:
  vars: {patching_order: "{{ 1 + 1 }}", patching_order_strategy: " SEQUENTIAL"}
  hosts:
    db1: {patching_target_order: 2}
    db3:
    db2: {patching_target_order: 1}
web:
  vars: {patching_order: 10, patching_batch_size: 2}
  hosts:
    web[1:3]:
rest:
  hosts:
    mail: {patching_order: }
"""
DYNAMIC = {
    "rest": ["mail"],
    "web": {"hosts": ["web1", "web2", "web3"], "vars": {"patching_order": "10", "patching_batch_size": "2"}},
    "db": {"hosts": ["db3", "db1", "db2"], "vars": {"patching_order": "2.0", "patching_order_strategy": "sequential"}},
    "_meta": {"hostvars": {"db1": {"patching_target_order": "2"}, "db2": {"patching_target_order": "1"}}},
}


def documented_plays():
    return yaml.safe_load(yaml.safe_load((INSTALLED / "plugins/filter/rolling_plan.yml").read_text())["EXAMPLES"])


def batches_run(output):
    shown = re.findall(r'"ansible_play_batch": (\[.*?\])', output, re.DOTALL)
    return list(dict.fromkeys(" ".join(json.loads(batch)) for batch in shown))


@pytest.mark.parametrize(
    ("name", "text"),
    [("hosts.ini", INI), ("hosts.yml", YAML), ("hosts.sh", f"#!/bin/sh\necho '{json.dumps(DYNAMIC)}'\n")],
    ids=["ini", "yaml", "dynamic"],
)
def test_every_kind_of_inventory_gives_the_same_plan(ansible, name, text):
    ansible.write(name, text).chmod(0o755 if name.endswith(".sh") else 0o644)
    output = ansible.playbook(documented_plays(), "-i", name).stdout
    assert batches_run(output) == ["db2", "db1", "db3", "web1 web2", "web3", "mail"]


def test_limit_applies_even_to_a_plan_made_of_all_hosts(ansible):
    ansible.write("hosts.yml", YAML.replace("patching_order: 10", "patching_order: 1"))
    plays = documented_plays()
    plays[0]["tasks"][0]["ansible.builtin.set_fact"]["plan"] = "{{ groups.all | sluice.lb.rolling_plan(hostvars) }}"
    ansible.write("limit", "db\n!db1\nweb3\n")
    assert batches_run(ansible.playbook(plays, "-i", "hosts.yml", "--limit", "@limit").stdout) == ["web3", "db2", "db3"]
