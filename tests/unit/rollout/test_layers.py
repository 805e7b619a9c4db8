"""The rollout's Python imports go down only, and its core knows neither Ansible nor any kind of balancer."""

import ast

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.kinds.registry import KINDS

from support.paths import ROOT

FOLDER = ROOT / "collection/plugins/plugin_utils/rollout"
MAY_IMPORT = {
    "core": set(),
    "kinds": {"core"},
    "views": {"core"},
    "config": {"core", "kinds", "ansible"},
    "conductor": {"core", "views", "config", "ansible"},
}


def nodes(layer, kind):
    files = [file for file in (FOLDER / layer).glob("*.py") if file.name != "messages.py"]
    assert files
    return [node for file in files for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, kind)]


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_go_down(layer):
    imported = {(node.module or "").split(".")[0] for node in nodes(layer, ast.ImportFrom) if node.level != 1}
    assert imported & {*MAY_IMPORT, "ansible"} <= MAY_IMPORT[layer]


def test_the_core_names_no_kind():
    assert [node.value for node in nodes("core", ast.Constant) if node.value in KINDS] == []
