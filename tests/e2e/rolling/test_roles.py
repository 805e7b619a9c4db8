"""The roles in plays of the user's own, and the inventory variable that they read."""

import json

import pytest

from support.ansible import LOCAL
from support.system import free_address


def role(name, **variables):
    return {"ansible.builtin.include_role": {"name": f"sluice.lb.{name}"}, "vars": variables}


def on_localhost(*tasks, **play):
    return [{"hosts": "localhost", "gather_facts": False, "tasks": list(tasks), **play}]


def test_another_hosts_play_takes_hosts_out_without_contacting_them(ansible, fleet):
    host, port = free_address()
    gone = {"ansible_connection": "ssh", "ansible_host": host, "ansible_port": port}
    fleet.write_inventory(ansible, dict.fromkeys(fleet.webs, gone))
    ansible.playbook(on_localhost(role("take_out", take_out_hosts="{{ groups.web }}", take_out_min_available=0)))
    assert set(fleet.statuses(*fleet.webs)) == {"MAINT"}
    ansible.playbook(on_localhost(role("put_back", put_back_hosts=[]), role("put_back", put_back_hosts="web1,web3")))
    assert fleet.out() == ["web2", "web4"]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"take_out_timeout": "soon"}, "take_out_timeout"),
        ({"take_out_hosts": ["web9"]}, "web9: not a host of the inventory"),
        ({"sluice_balancers": ["lb1"]}, "sluice_balancers must be set in the inventory"),
    ],
    ids=["argument spec", "unknown host", "balancers as a task's variable"],
)
def test_bad_input_names_the_cause(ansible, variables, message):
    ansible.inventory(balancers={"lb1": LOCAL})
    output = ansible.playbook(on_localhost(role("take_out", **variables)), succeeds=False).stdout
    assert message in [line for line in output.splitlines() if line.strip() and "ok=" not in line][-2]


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


def test_every_spelling_of_the_balancers_gives_the_same_calls(ansible):
    ansible.write("hosts", SPELLINGS)
    calls = "{{ (groups.web + groups.numbers) | sluice.lb.rolling_steps(hostvars, 'take_out') | to_json }}"
    ansible.playbook(on_localhost({"copy": {"content": calls, "dest": "calls.json"}}), "-i", "hosts")
    calls = json.loads((ansible.folder / "calls.json").read_text())
    order = [f"{call['step']} {call['machine']}" for call in calls]
    assert order == ["check lb2", "stop lb1", "drain lb2", "drain lb1"]
    for call in calls:
        assert [server["server"] for server in call["servers"]] == ["commas", "group", "python", "json", "yaml", "101"]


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
def test_nonsense_in_the_balancers_names_the_host(filters, value, message):
    hostvars = {"lb": {}, "web1": {"sluice_balancers": value, "groups": {"empty": []}}}
    with pytest.raises(Exception, match=f"web1: sluice_balancers {message}"):
        filters.rolling_steps(["web1"], hostvars, "take_out")
