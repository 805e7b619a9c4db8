"""The examples of docs/haproxy.md that reload and that add servers, as they are printed."""

import re

import yaml

from support.ansible import LOCAL
from support.farm import WWW, Farm
from support.haproxy import at
from support.load import Load
from support.paths import ROOT

BLOCKS = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/haproxy.md").read_text(), re.DOTALL)


def example(start, farm):
    text = next(block for block in BLOCKS if block.startswith(start))
    text = text.replace("/etc/haproxy/haproxy.cfg", str(farm.lb.folder / "haproxy.cfg"))
    return text.replace("/var/lib/haproxy/server-state", str(farm.lb.folder / "state"))


def run(ansible, farm, start, **variables):
    play = yaml.safe_load(example(start, farm))[0]
    play["module_defaults"] = {"group/sluice.lb.haproxy": {"socket": farm.lb.socket, "min_available": 1}}
    ansible.inventory(balancers={"lb": LOCAL})
    return ansible.playbook([play], variables={"ansible_become": False, **variables}).stdout


def test_the_handler_keeps_a_drain(ansible):
    with Farm(global_lines="server-state-file {folder}/state", extra="load-server-state-from-file global") as farm:
        farm.lb.cli("disable server www/web1")
        ansible.write("haproxy.cfg.j2", (farm.lb.folder / "haproxy.cfg").read_text().replace("weight 10", "weight 20"))
        assert "gap" not in run(ansible, farm, "# configure.yml")
        assert (farm.lb.admin("www/web1"), farm.lb.weight("www/web2")) == ("maint", 20)


def test_the_template_and_the_process_stay_in_step_without_a_reload(ansible):
    with Farm(WWW.replace("use-server", "#")) as farm, Load([farm.front]) as load:
        head = (farm.lb.folder / "haproxy.cfg").read_text().split("    server web1")[0]
        ansible.write("haproxy.cfg.j2", head + example("{% for", farm))
        pid, servers = farm.lb.pid, [{"server": name, "address": at(farm.web3.address)} for name in ("web3", "web4")]
        run(ansible, farm, "# scale.yml", www_servers=servers)

        def pool():
            return {name: row["addr"] for name, row in farm.lb.stats().items() if row["type"] == "2"}

        expected = {f"www/{each['server']}": each["address"] for each in servers}
        assert (pool(), farm.lb.pid) == (expected, pid)
        assert farm.run("haproxy_server", backend="www", servers=servers, exclusive=True)["survives_reload"]
        assert "changed=0" in run(ansible, farm, "# scale.yml", www_servers=servers)
        farm.lb.reload()
        assert (pool(), load.failures) == (expected, [])
