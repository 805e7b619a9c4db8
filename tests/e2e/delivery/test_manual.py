"""docs/installing.md. test_release.py and test_git_install.py run its commands."""

import re

from support.ansible import LOCAL
from support.delivery import Balancer
from support.paths import ROOT

PAGE = (ROOT / "docs/installing.md").read_text()


def test_the_example_runs(ansible, folder):
    (example,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    ansible.inventory(lb={"lb1": LOCAL})
    with Balancer(["web1", "web2"]) as lb:
        ansible.playbook(ansible.write("example.yml", example), variables={"haproxy_socket": lb.socket})
        assert lb.admin("www/web1") == "maint"
    assert len(list(folder.glob(".local/lib/sluice.lb/sluice-*"))) == 1
