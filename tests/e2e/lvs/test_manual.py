"""Runs the examples of docs/ipvs.md through Ansible, over SSH, on a director with no Python."""

import re

import pytest
import yaml

from support.paths import ROOT

pytestmark = pytest.mark.xdist_group("lvs")


def test_the_examples(director, ansible):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ipvs.md").read_text(), re.DOTALL)
    build, roll, clear = map(yaml.safe_load, blocks)
    ansible.inventory(directors={"director": director.variables})

    def play(tasks, *options):
        return ansible.playbook([{"hosts": "directors", "gather_facts": False, "tasks": tasks}], *options).stdout

    assert "+tcp 192.0.2.1:80 -> 198.51.100.12:8080: -m -w 20" in play(build, "--check", "--diff")
    assert director.rules() == []
    director.start("exec ip netns exec web1 busybox httpd -f -p 8080")
    output = play(build + roll, "--diff")
    assert "+tcp 192.0.2.1:80 -> 198.51.100.11:8080: -m -w 0" in output
    assert "changed=3" in output
    assert director.rules() == [
        "-A -t 192.0.2.1:80 -s wrr",
        "-a -t 192.0.2.1:80 -r 198.51.100.11:8080 -m -w 10",
        "-a -t 192.0.2.1:80 -r 198.51.100.12:8080 -m -w 20",
    ]
    play(clear)
    assert director.rules() == []
