# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Where the user keeps files. Ansible would look beside the collection's playbook, where no user keeps anything."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible import context
from ansible.errors import AnsibleFilterError


def playbook_folders() -> list[Path]:
    """Beside the user's playbooks on the command line."""
    return [path.absolute().parent for path in map(Path, context.CLIARGS.get("args", ())) if path.is_file()]


def inventory_sources() -> list[Path]:
    return [path.absolute() for path in map(Path, context.CLIARGS.get("inventory") or ()) if path.exists()]


def find(name: Any) -> str:
    folders = [*playbook_folders(), Path.cwd(), *(path.parent for path in inventory_sources())]
    candidates = list(dict.fromkeys(folder / Path(str(name).strip()).expanduser() for folder in folders))
    for candidate in candidates:
        if candidate.is_file():
            return str(candidate)
    raise AnsibleFilterError(f"cannot find the file {name!r}; tried {', '.join(map(str, candidates))}")


def unloaded_folders(tasks: str) -> list[Path]:
    """Where the user may keep group_vars, and Ansible will not look for them."""
    loaded = {(path if path.is_dir() else path.parent).resolve() for path in inventory_sources()}
    likely = (folder.resolve() for folder in [*(playbook_folders() or [Path.cwd()]), Path(tasks).parent])
    return [folder for folder in dict.fromkeys(likely) if folder not in loaded]
