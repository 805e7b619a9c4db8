# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Where the user keeps files. Ansible would look beside the collection's playbook, where no user keeps anything."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]
from ansible import context
from ansible.errors import AnsibleFilterError

from .values import Problems, Templated, given, is_list, names, read

# Ansible reads these variables as it parses the playbook, when there is no host yet.
STATIC = ("rolling_tasks", "rolling_handlers", "rolling_roles")
STEPS = ("rolling_prepare", "rolling_verify", "rolling_rollback")
MAX_BYTES = 10 << 20
VAULT = b"$ANSIBLE_VAULT;"
PLAY_ADVICE = "To roll a play as it is, run: ansible-playbook sluice.lb.roll_next_play PLAYBOOK"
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


def check_loaded(of_host: Templated, of_play: Templated, problems: Problems) -> None:
    """Refuses a STATIC variable that comes from the inventory. Ansible would load no tasks, and deploy nothing."""
    for name in STATIC:
        if name in of_host and (value := named(name, of_host)) is not None and value != named(name, of_play):
            problems.add(
                f"{name} is read before the inventory's variables: give it with -e or in the import's vars, and use "
                "none in it"
            )


def find_tasks(name: str, value: str) -> str:
    path = find(value)
    try:
        with Path(path).open("rb") as file:
            document = yaml.compose(file.read(MAX_BYTES), yaml.SafeLoader)
    except (yaml.YAMLError, OSError, RecursionError):
        # Ansible gives a better error when it loads the file.
        return path
    if _is_play(document):
        raise AnsibleFilterError(f"{name} must be a list of tasks, and {path} is a playbook. {PLAY_ADVICE}")
    return path


@functools.cache
def find_included(name: str, value: str) -> str:
    """Finds and checks a file that Ansible would read only once a host is out. A mistake in it is a ValueError."""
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
    """The folders of the user's playbooks on the command line."""
    return [path.absolute().parent for path in map(Path, context.CLIARGS.get("args", ())) if path.is_file()]


def inventory_sources() -> list[Path]:
    return [path.absolute() for path in map(Path, context.CLIARGS.get("inventory") or ()) if path.exists()]


def require_parsed_inventory(parsed: list[str]) -> None:
    """Ansible only warns of a file that it cannot parse, and would go on without its hosts."""
    known = {Path(source).resolve() for source in parsed}
    for path in inventory_sources():
        if path.is_file() and path.resolve() not in known:
            raise AnsibleFilterError(
                f"Nothing was changed. Ansible cannot parse {path}, and its warning above says why. "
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


def base_folder(tasks: str | None) -> Path:
    """The folder to use as `playbook_dir` for our own playbooks, so that Ansible loads the user's group_vars."""
    likely = [*(playbook_folders() or [Path.cwd()]), *([Path(find(tasks)).parent] if tasks else [])]
    return next((each for each in likely if (each / "group_vars").is_dir() or (each / "host_vars").is_dir()), likely[0])
