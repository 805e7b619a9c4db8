"""The roles in plays of the user's own."""

import pytest

from support.ansible import LOCAL
from support.system import free_address


def role(name, **variables):
    return {"ansible.builtin.include_role": {"name": f"sluice.lb.{name}"}, "vars": variables}


def on_localhost(*tasks, **play):
    return [{"hosts": "localhost", "gather_facts": False, "tasks": list(tasks), **play}]


def test_another_hosts_play_takes_hosts_out_without_contacting_them(ansible, four):
    host, port = free_address()
    gone = {"ansible_connection": "ssh", "ansible_host": host, "ansible_port": port}
    four.write_inventory(ansible, dict.fromkeys(four.webs, gone))
    ansible.playbook(on_localhost(role("take_out", take_out_hosts="{{ groups.web }}", take_out_min_available=0)))
    assert set(four.statuses(*four.webs)) == {"MAINT"}
    ansible.playbook(on_localhost(role("put_back", put_back_hosts=[]), role("put_back", put_back_hosts="web1,web3")))
    assert four.out() == ["web2", "web4"]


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
