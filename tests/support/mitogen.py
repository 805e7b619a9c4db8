"""Ansible under Mitogen's strategy."""

from pathlib import Path

from support.ansible import Ansible
from support.paths import VENV


def under_mitogen(folder, venv=VENV):
    """Every virtualenv borrows the main one's copy, and nothing else of it."""
    library = Path(folder, "mitogen")
    library.mkdir()
    for name in ("mitogen", "ansible_mitogen"):
        (package,) = VENV.glob(f"lib/*/site-packages/{name}")
        (library / name).symlink_to(package)
    plugins = str(library / "ansible_mitogen/plugins/strategy")
    return Ansible(
        folder, venv, PYTHONPATH=str(library), ANSIBLE_STRATEGY="mitogen_linear", ANSIBLE_STRATEGY_PLUGINS=plugins
    )
