"""The binary, modules.json and the collection's files name the same modules."""

import subprocess

from support.delivery import MODULES
from support.paths import INSTALLED, PROGRAM


def test_modules_json_lists_what_the_binary_holds():
    assert sorted(subprocess.check_output([PROGRAM, "--list"], text=True).split()) == MODULES, "run `make docs`"


def test_each_module_has_an_action_that_names_it():
    for name in MODULES:
        action = INSTALLED / f"plugins/action/{name}.py"
        assert action.is_file(), f"copy collection/plugins/action/haproxy.py to {action.name}"
        assert f'MODULE = "{name}"' in action.read_text()
