# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Where the user keeps files. Ansible would look beside the collection's playbook, where no user keeps anything."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]
from ansible import context
from ansible.errors import AnsibleFilterError
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader

from .values import Problems, Templated, given, is_list, names, read

# Ansible reads these variables as it parses the playbook, when there is no host yet.
STATIC = ("rolling_tasks", "rolling_handlers", "rolling_prepare", "rolling_verify", "rolling_rollback", "rolling_roles")
MAX_BYTES = 10 << 20
VAULT = b"$ANSIBLE_VAULT;"
PLAY_ADVICE = (
    "Keep in it only what stands under `tasks`. Give its hosts as rolling_hosts, its serial as patching_batch_size, "
    "and its roles, handlers, vars_files and gather_facts as rolling_roles, rolling_handlers, rolling_vars_files and "
    "rolling_gather_facts"
)
PLAY_KEYS = {"hosts", "import_playbook", "ansible.builtin.import_playbook"}


def written(name: str, variables: Templated) -> Any:
    """A list of roles stays as it is written: the templates in it are for the hosts."""
    value = variables.unresolved(name)
    return (value or None) if is_list(value) else given(read(variables, name))


def named(name: str, variables: Templated) -> str | None:
    try:
        value = written(name, variables)
    except ValueError:
        return None
    return None if value is None else str(value)


def too_late(name: str) -> str:
    return (
        f"{name} is read before the inventory's variables: give it with -e or in the import's vars, and use none in it"
    )


def check_loaded(variables: Templated, loaded: Collection[tuple[str, str]], problems: Problems) -> None:
    """Otherwise Ansible has loaded no tasks, and the rollout would only take hosts out and put them back."""
    for name in STATIC:
        if (value := named(name, variables)) is not None and (name, value) not in loaded:
            problems.add(too_late(name))


def find_tasks(name: str, value: str) -> str:
    path = find(value)
    try:
        with Path(path).open("rb") as file:
            document = yaml.compose(file.read(MAX_BYTES), yaml.SafeLoader)
    except (yaml.YAMLError, OSError, RecursionError):
        # Ansible says it better.
        return path
    if _is_play(document):
        raise AnsibleFilterError(f"{name} must be a list of tasks, and {path} is a playbook. {PLAY_ADVICE}")
    return path


@functools.cache
def find_included(name: str, value: str) -> str:
    """For tasks that Ansible reads only when a host is out already. A fault is a ValueError."""
    try:
        path = find(value)
        with Path(path).open("rb") as file:
            document = yaml.compose(file.read(MAX_BYTES), yaml.SafeLoader)
            is_vaulted = file.seek(0) == 0 and file.read(len(VAULT)) == VAULT
    except (AnsibleFilterError, yaml.YAMLError, OSError, RecursionError) as error:
        raise ValueError(f"has a {name} that cannot be read: {' '.join(str(error).split()):.400}") from None
    if not is_vaulted and not (isinstance(document, yaml.SequenceNode) and document.value and not _is_play(document)):
        raise ValueError(f"has a {name} that is not a list of tasks: {path}")
    if skipped := set(context.CLIARGS.get("skip_tags") or ()).intersection(_tags(document)):
        raise ValueError(f"has a {name} whose tasks --skip-tags {min(skipped)} would skip")
    return path


def _tags(document: Any) -> Iterator[str]:
    waiting, seen = [document], set()
    while waiting:
        # An alias can make a cycle.
        if isinstance(node := waiting.pop(), yaml.ScalarNode) or id(node) in seen:
            continue
        seen.add(id(node))
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ((None, each) for each in node.value):
            waiting.append(value)
            if key and key.value == "tags":
                listed = value.value if isinstance(value, yaml.SequenceNode) else [value]
                yield from (tag for each in listed for tag in names(str(each.value)))


def _is_play(document: Any) -> bool:
    items = document.value if isinstance(document, yaml.SequenceNode) else [document]
    keys = (key.value for item in items if isinstance(item, yaml.MappingNode) for key, _value in item.value)
    return any(isinstance(key, str) and key in PLAY_KEYS for key in keys)


def playbook_folders() -> list[Path]:
    """Beside the user's playbooks on the command line."""
    return [path.absolute().parent for path in map(Path, context.CLIARGS.get("args", ())) if path.is_file()]


def inventory_sources() -> list[Path]:
    return [path.absolute() for path in map(Path, context.CLIARGS.get("inventory") or ()) if path.exists()]


def require_parsed_inventory(loader: DataLoader) -> None:
    """For a run that has no host. Ansible only warns of a file that it cannot parse, and would exit with 0."""
    inventory = InventoryManager(loader, parse=False)
    for path in inventory_sources():
        if path.is_file() and not inventory.parse_source(str(path)):
            raise AnsibleFilterError(
                f"No host was found: Ansible cannot parse {path}, and its warning above says why. "
                "It reads only UTF-8, without a byte order mark"
            )


def folders() -> list[Path]:
    return [*playbook_folders(), Path.cwd(), *(path.parent for path in inventory_sources())]


def find(name: Any) -> str:
    candidates = list(dict.fromkeys(folder / Path(str(name).strip()).expanduser() for folder in folders()))
    for candidate in candidates:
        if candidate.is_file():
            return str(candidate)
    raise AnsibleFilterError(f"cannot find the file {name!r}; tried {', '.join(map(str, candidates))}")


def unloaded_folders(tasks: str | None) -> list[Path]:
    """Where the user may keep group_vars, and Ansible will not look for them."""
    loaded = {(path if path.is_dir() else path.parent).resolve() for path in inventory_sources()}
    likely = (
        folder.resolve() for folder in [*(playbook_folders() or [Path.cwd()]), *([Path(tasks).parent] if tasks else [])]
    )
    return [folder for folder in dict.fromkeys(likely) if folder not in loaded]
