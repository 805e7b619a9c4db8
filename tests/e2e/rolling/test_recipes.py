"""The recipes of docs/recipes.md and docs/canaries.md as they are printed, but for shorter waits."""

import json
import re

import yaml

from support.fleet import CHECK, Fleet
from support.load import Load
from support.paths import ROOT
from support.rollouts import REPORT, SEQUENTIAL, states
from support.sshd import Sshd
from support.system import eventually
from support.web import every

PAGES = (ROOT / "docs/canaries.md").read_text() + (ROOT / "docs/recipes.md").read_text()
BLOCKS = re.findall(r"```\w+\n(.*?)```", PAGES, re.DOTALL)
BRIEFLY = {"rolling_watch": 2, **REPORT}


def save(ansible, name):
    return ansible.write(name, next(block for block in BLOCKS if block.startswith(f"# {name}")))


def command(word):
    return next(block for block in BLOCKS if block.startswith("ansible-playbook") and word in block).split()[1:]


def stand_in(ansible, fleet, program, work):
    """A program that calls `work` with its arguments. Returns the folder for PATH."""
    script = fleet.deploys.step(program, work)["ansible.builtin.raw"].replace("{{ inventory_hostname }}", '"$*"')
    path = ansible.write(f"bin/{program}", f"#!/bin/bash\n{script}\n")
    path.chmod(0o755)
    return path.parent


def regroup(ansible, **groups):
    inventory = json.loads((ansible.folder / "inventory.json").read_text())
    ansible.write("inventory.json", inventory | {name: {"hosts": dict.fromkeys(each)} for name, each in groups.items()})


def test_a_canary(ansible):
    with Fleet(["web1", "web2", "web3", "web4"], ["lb"], check=f"{CHECK} weight 100") as fleet:
        fleet.write_inventory(ansible)
        save(ansible, "group_vars/web.yml")
        web1 = fleet.webs["web1"]
        ansible.write("rollback.yml", [fleet.deploys.step("Back", lambda _: setattr(web1, "fault", lambda: None))])
        with Load([fleet.fronts["lb", "www"]], ["/"] * 6) as load:
            output = ansible.playbook(*command("rollback.yml"), variables=BRIEFLY | {"rolling_watch": 1}).stdout
            assert ("): web3, web4; balancers: lb; watched for 1 s at each of 10%, 100%" in output, load.failures) == (
                True,
                [],
            )
            fleet.deploys.deploy = lambda _: setattr(web1, "fault", every(2))
            ansible.playbook(*command("rollback.yml"), variables=REPORT, succeeds=False)
        assert (states(ansible), fleet.out()) == ("rolled_back untouched untouched untouched", [])


def test_a_smoke_test(ansible, rolling, pair):
    hosts = {name: {"ansible_host": web.address[0], "app_port": web.address[1]} for name, web in pair.webs.items()}
    pair.write_inventory(ansible, hosts, **SEQUENTIAL)
    pair.webs["web2"].fault = every(1)
    pair.deploys.deploy = pair.restart
    rolling.stops(rolling_verify=save(ansible, "smoke.yml").name, **REPORT)
    assert (states(ansible), pair.out()) == ("done out", ["web2"])


def test_a_database_migration(ansible, pair):
    pair.write_inventory(ansible)
    ansible.environment["PATH"] += f":{stand_in(ansible, pair, 'shop-migrate', lambda _: None)}"
    ansible.playbook(save(ansible, "migrate.yml"))
    assert pair.deploys.log == ["shop-migrate web", "Deploy web1", "Deploy web2"]
    pair.deploys.step("shop-migrate", lambda _: 1 / 0)
    ansible.playbook("migrate.yml", succeeds=False)
    assert pair.deploys.hosts == ["web1", "web2"]


def test_patching_with_a_reboot(ansible, pair):
    seen, boot_id = [], ansible.write("boot_id", "0")

    def reboot(host):
        seen.append(("reboot", pair.out()))
        pair.restart(host, seconds=2)
        boot_id.write_text(host)

    programs = stand_in(ansible, pair, "apt-get", lambda words: seen.append((words.split()[1], pair.out())))
    stand_in(ansible, pair, "reboot", reboot)
    for name in ("fetch.yml", "patch.yml"):
        tasks = yaml.safe_load(save(ansible, name).read_text().replace("apt-get", f"{programs}/apt-get"))
        for task in tasks[1:]:
            task["ansible.builtin.reboot"] = {
                "reboot_command": f"{programs}/reboot {{{{ inventory_hostname }}}}",
                "boot_time_command": f"cat {boot_id}",
            }
        ansible.write(name, tasks)
    with Sshd() as sshd, Load(pair.fronts.values()) as load:
        pair.write_inventory(ansible, dict.fromkeys(pair.webs, sshd.variables()), **SEQUENTIAL)
        ansible.playbook(*command("patch.yml"), variables={"ansible_become": False})
    patched = [(step, [host]) for host in pair.webs for step in ("dist-upgrade", "reboot")]
    assert (seen, load.failures) == ([("--download-only", [])] * 2 + patched, [])


def test_blue_and_green(ansible, four):
    four.write_inventory(ansible)
    colours = {"blue": ["web1", "web2"], "green": ["web3", "web4"]}
    regroup(ansible, **colours)
    playbook = save(ansible, "switch.yml")
    with Load(four.fronts.values()) as load:
        for new, old in [("blue", "green"), ("green", "blue")]:
            ansible.playbook(playbook, variables={"new": new, "old": old, **BRIEFLY})
            assert (four.out(), load.failures) == (colours[old], [])
        for name in colours["blue"]:
            four.webs[name].fault = every(2)
        ansible.playbook(playbook, variables={"new": "blue", "old": "green", "rolling_watch": 3000}, succeeds=False)
    assert four.out() == colours["blue"]


def test_a_database_cluster(ansible):
    with Fleet(["db1", "db2", "db3"], ["lb"]) as fleet:
        lb = fleet.lbs["lb"]

        def promote(primary):
            for name, web in fleet.webs.items():
                web.fault = every(1, None if name == primary else "unavailable")
            expected = {name: "UP" if name == primary else "DOWN" for name in fleet.webs}
            eventually(lambda: {name: lb.stats()[f"www/{name}"]["status"] for name in fleet.webs} == expected)

        bind = "bind {}:{}\n    option httpchk GET ".format(*fleet.fronts["lb", "www"])
        fleet.reconfigure("lb", f"{bind}/health", f"{bind}/primary")
        promote("db1")
        urls = {name: {"patroni_url": "http://{}:{}".format(*web.address)} for name, web in fleet.webs.items()}
        fleet.write_inventory(ansible, urls, **SEQUENTIAL)
        regroup(ansible, db=fleet.webs)
        programs = stand_in(ansible, fleet, "patronictl", lambda _: promote("db2"))
        ansible.environment["PATH"] += f":{programs}"
        playbook = save(ansible, "db.yml")
        ansible.playbook(ansible.write("db.yml", playbook.read_text().replace("seconds: 10", "seconds: 1")))
        # group_by adds the replicas in the order in which they answer.
        assert sorted(fleet.deploys.log[:2]) == ["Deploy db2", "Deploy db3"]
        assert fleet.deploys.log[2:] == ["patronictl switchover --force", "Deploy db1"]
        assert fleet.out() == []


def test_an_approval(ansible, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    ansible.environment["ANSIBLE_SHOW_CUSTOM_STATS"] = "true"
    output = ansible.playbook(save(ansible, "awx.yml"), variables={"rolling_stop_after": 1}).stdout
    assert pair.deploys.hosts == ["web1"]
    ansible.playbook("awx.yml", variables=json.loads(re.search(r"RUN: (.*)", output)[1]))
    assert (pair.deploys.hosts, pair.out()) == (list(pair.webs), [])
