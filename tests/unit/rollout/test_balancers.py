"""The variable sluice_balancers."""

import pytest
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.config.balancers import balancers

from support.released import INTERFACE

SPELLINGS = """
[balancers]
lb1
lb2
[web]
commas sluice_balancers="lb1, lb2"
group sluice_balancers=balancers
python sluice_balancers="['lb1', {'host': 'lb2', 'type': 'HAProxy '}]"
json sluice_balancers='[{"host": "balancers", "backend": null}]'
yaml sluice_balancers='{host: balancers}'
blank sluice_balancers=""
[numbers]
101
[numbers:vars]
sluice_balancers = [{"host": " balancers ", "probe": true}]
"""


def hostvars_of(path):
    """As Ansible reads that inventory."""
    inventory = InventoryManager(DataLoader(), [str(path)])
    groups = inventory.get_groups_dict()
    return {
        host.name: {key: value for part in [*host.get_groups(), host] for key, value in part.vars.items()}
        | {"groups": groups}
        for host in inventory.get_hosts()
    }


def test_every_spelling_gives_the_same_balancers(tmp_path):
    (tmp_path / "hosts").write_text(SPELLINGS)
    hostvars = hostvars_of(tmp_path / "hosts")
    found = balancers(list(hostvars), hostvars)
    assert [(each.machine, each.options) for each in found] == [(lb, {"type": "haproxy"}) for lb in ("lb1", "lb2")]
    for each in found:
        assert [server["server"] for server in each.servers] == ["commas", "group", "python", "json", "yaml", "101"]


def test_each_key_describes_the_balancer_or_the_server():
    groups = {"groups": {name: list(hosts) for name, hosts in INTERFACE["inventory"].items()}}
    hostvars = {name: own | groups for hosts in INTERFACE["inventory"].values() for name, own in hosts.items()}
    probe = {"probe": False, "probe_port": 81, "probe_path": "/up"}
    ipvs, haproxy = reversed(balancers(["every_ipvs_key", "every_haproxy_key"], hostvars))
    sockets = {"socket": "/a.sock", "master_socket": "/m.sock", "state_file": "/state"}
    assert haproxy.options == {"type": "haproxy", "agent": True, "record_dir": "/record", **sockets}
    assert haproxy.servers == [{"host": "every_haproxy_key", "server": "s", "backend": ["www"], **probe}]
    service = {"service_address": "192.0.2.1:53", "protocol": "udp"}
    assert ipvs.options == {"type": "ipvs", "record_dir": "/record"}
    assert ipvs.servers == [{"host": "every_ipvs_key", "server": "192.0.2.12", **service, **probe}]
    defaults = [(each.machine, each.servers[0]["server"]) for each in balancers(["web1"], hostvars)]
    assert defaults == [("lb1", "web1"), ("lb2", "192.0.2.11")]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([{"host": "lb", "bakend": "www"}], "has the unknown key 'bakend'; for haproxy the keys are"),
        ([{"host": "lb", "type": "ipvs", "socket": "/x"}], "has the unknown key 'socket'; for ipvs"),
        ([{"host": "lb", "type": "nginx"}], "has the type 'nginx'"),
        ([{"backend": "www"}], "has an entry without a balancer"),
        ("empty", "names 'empty', which is neither a host of the inventory nor a group with hosts"),
        ('[{"host": "lb"', "is neither JSON nor YAML"),
        ("[" * 200_000, "is neither JSON nor YAML"),
        (True, "names 'True'"),
    ],
    ids=range(8),
)
def test_nonsense_in_the_balancers_names_the_host(value, message):
    hostvars = {"lb": {}, "web1": {"sluice_balancers": value, "groups": {"empty": []}}}
    with pytest.raises(Exception, match=f"web1: sluice_balancers {message}"):
        balancers(["web1"], hostvars)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"put_back": None}, "needs the name of a file of tasks as put_back"),
        ({"put_back": "missing.yml"}, "cannot find the file 'missing.yml'"),
        ({"put_back": "variables.yml"}, "is not a list of tasks"),
        ({"probe_path": "/"}, "needs a probe_port"),
    ],
)
def test_a_mistake_in_an_entry_of_the_type_tasks_is_named(tmp_path, monkeypatch, keys, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tasks.yml").write_text("- debug:")
    (tmp_path / "variables.yml").write_text("colour: blue")
    entry = {"type": "tasks", "take_out": "tasks.yml", "put_back": "tasks.yml"} | keys
    with pytest.raises(Exception, match=f"web1: sluice_balancers .*{message}"):
        balancers(["web1"], {"web1": {"sluice_balancers": entry, "groups": {}}})
