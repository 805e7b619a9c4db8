"""The binary and modules.json name the same modules."""

import subprocess

from support.delivery import MODULES
from support.paths import PROGRAM


def test_modules_json_lists_what_the_binary_holds():
    assert sorted(subprocess.check_output([PROGRAM, "--list"], text=True).split()) == MODULES, "run `make docs`"
