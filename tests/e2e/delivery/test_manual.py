"""docs/installing.md. test_release.py and test_git_install.py run its commands."""

import json
import re

import yaml

from support.ansible import LOCAL
from support.delivery import VENVS, Balancer
from support.paths import INSTALLED, ROOT

PAGE = (ROOT / "docs/installing.md").read_text()


def test_the_example_runs(ansible, folder):
    (example,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    ansible.inventory(lb={"lb1": LOCAL})
    with Balancer(["web1", "web2"]) as lb:
        ansible.playbook(ansible.write("example.yml", example), variables={"haproxy_socket": lb.socket})
        assert lb.admin("www/web1") == "maint"
    assert len(list(folder.glob(".local/lib/sluice.lb/sluice-*"))) == 1


def test_the_versions_are_current():
    version = json.loads((INSTALLED / "MANIFEST.json").read_text())["collection_info"]["version"]
    assert f"dist/sluice-lb-{version}.tar.gz" in PAGE
    assert "The tests run {}, {} and {}.".format(*VENVS) in PAGE


def test_each_action_group_holds_its_family_of_modules():
    groups = yaml.safe_load((INSTALLED / "meta/runtime.yml").read_text())["action_groups"]
    for family, members in groups.items():
        assert members == sorted(path.stem for path in INSTALLED.glob(f"plugins/modules/{family}*.py"))
