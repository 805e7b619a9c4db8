"""The collection's files agree with one another, and with the manual."""

import yaml

from support.delivery import MODULES, VENVS, project_files
from support.paths import ROOT

COLLECTION = ROOT / "collection"


def test_each_module_has_an_action_that_names_it():
    for name in MODULES:
        action = COLLECTION / f"plugins/action/{name}.py"
        assert action.is_file(), f"copy collection/plugins/action/haproxy.py to {action.name}"
        assert f'MODULE = "{name}"' in action.read_text()


def test_the_versions_in_the_manual_are_current():
    version = yaml.safe_load((COLLECTION / "galaxy.yml").read_text())["version"]
    page = (ROOT / "docs/installing.md").read_text()
    assert f"dist/sluice-lb-{version}.tar.gz" in page
    assert "The tests run {}, {} and {}.".format(*VENVS) in page


def test_each_action_group_holds_its_family_of_modules():
    groups = yaml.safe_load((COLLECTION / "meta/runtime.yml").read_text())["action_groups"]
    for family, members in groups.items():
        assert members == sorted(path.stem for path in COLLECTION.glob(f"plugins/modules/{family}*.py"))


def test_the_root_links_to_every_file_of_the_collection():
    files = [path for path in project_files() if path.parts[0] == "collection"]
    parts = {path.parts[1] for path in files}
    links = {path: (ROOT / path).resolve() for path in project_files() if path.parts[0] in parts}
    assert links == {path.relative_to("collection"): ROOT / path for path in files}, "run `make links`"
