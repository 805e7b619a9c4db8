"""The examples of docs/rolling.md, each as it is printed."""

import json
import re

import yaml

from support.ansible import LOCAL
from support.modules import ok, run
from support.paths import ROOT

PAGE = (ROOT / "docs/rolling.md").read_text()


def example(start):
    return next(block for block in re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL) if block.startswith(start))


def test_the_inventory_gives_the_plan_and_the_last_message(ansible, fleet):
    inventory = yaml.safe_load(example("# inventory.yml"))
    inventory["all"] = {"vars": LOCAL}
    del inventory["balancers"]["vars"]
    inventory["app"]["children"]["web"]["vars"]["sluice_balancers"] = [fleet.entry(lb) for lb in fleet.lbs]
    ansible.write("inventory.json", inventory)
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


def test_the_own_play_rolls(ansible, fleet):
    fleet.write_inventory(ansible)
    seen = []
    fleet.deploys.deploy = lambda _: seen.append(" ".join(fleet.out()))
    ansible.playbook(ansible.write("site.yml", example("# site.yml")))
    assert (seen, fleet.out()) == (["web1 web2"] * 2 + ["web3 web4"] * 2, [])


def test_the_record_is_read(fleet):
    lb, record = fleet.lbs["lb1"], fleet.record("lb1")
    record.parent.mkdir()
    record.write_text(example('{"version": 2').replace("/run/haproxy/admin.sock", lb.socket))
    lb.cli("disable server www/web1")
    balancer, servers = {"socket": lb.socket, "record_dir": str(record.parent)}, [{"host": "a", "server": "web1"}]
    ok(run("rolling_step", {"step": "restore", "balancer": balancer, "servers": servers}))
    assert (fleet.out(), [entry["balancer"] for entry in json.loads(record.read_text())["servers"]]) == ([], ["ipvs"])
