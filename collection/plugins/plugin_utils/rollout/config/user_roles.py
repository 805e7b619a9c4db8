# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Turns `rolling_roles`, written as a play's `roles`, into tasks that import them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import yaml  # type: ignore[import-untyped]
from ansible import constants
from ansible.errors import AnsibleFilterError
from ansible.parsing.yaml.dumper import AnsibleDumper
from ansible.playbook.role.include import RoleInclude

from . import files
from .values import is_list, items


def as_tasks(value: Any, tasks: str | None) -> str:
    """Returns YAML. Imports, unlike includes, load before the plan, and have handlers and tags as a play's roles do."""
    roles = value if is_list(value) else [value] if isinstance(value, Mapping) else items(value)
    imports = [*map(_task, roles), *([{"ansible.builtin.import_tasks": tasks}] if tasks else [])]
    return str(yaml.dump(imports, Dumper=AnsibleDumper, sort_keys=False))


def _task(role: Any) -> dict[str, Any]:
    entry = dict(role) if isinstance(role, Mapping) else {"role": role}
    name = entry.pop("role", None) or entry.pop("name", None)
    if not isinstance(name, str) or not name.strip():
        raise AnsibleFilterError(f"rolling_roles has an entry without a role's name: {str(role)!r:.80}")
    # As in a play, a key that is no keyword is a variable.
    parameters = {key: entry.pop(key) for key in list(entry) if key not in RoleInclude.fattributes}
    variables = {**entry.pop("vars", {}), **parameters}
    return {"ansible.builtin.import_role": {"name": name.strip()}, **entry, "vars": variables}


def look_beside_the_users_files() -> None:
    """Adds the user's folders to the roles path, in the order in which Ansible searches beside a playbook.

    Importing a role by its path instead would change its `role_name`.
    """
    folders, known = list(dict.fromkeys(files.folders())), constants.DEFAULT_ROLES_PATH
    known[:] = dict.fromkeys([*(str(folder / "roles") for folder in folders), *known, *map(str, folders)])
