# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Inventory values as people write them: INI, YAML and dynamic inventories spell the same thing differently."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ansible.errors import AnsibleError, AnsibleFilterError
from ansible.release import __version__ as ansible_version

from ..core.words import MAX_NAMES_SHOWN, listing

HostVars = Mapping[str, Mapping[str, Any]]

# Ansible's own variables, which are large and contain no templates.
MAGIC = ("hostvars", "inventory_hostname", "ansible_play_hosts_all", "ansible_play_batch", "groups")
# Before 2.19, hostvars hands a template back as it is if a variable in it is undefined.
KEEPS_BROKEN_TEMPLATES = tuple(map(int, ansible_version.split(".")[:2])) < (2, 19)


class ReadOnce(dict[str, Mapping[str, Any]]):
    """Caches `hostvars`. Ansible rebuilds a host's variables at each access, which is most of the time a plan takes."""

    def __init__(self, hostvars: HostVars) -> None:
        super().__init__()
        self._hostvars = hostvars

    def __contains__(self, host: object) -> bool:
        return host in self._hostvars

    def __missing__(self, host: str) -> Mapping[str, Any]:
        return self.setdefault(host, self._hostvars[host])


class Templated(Mapping[str, Any]):
    """A task's variables, each resolved when it is read, as those of hostvars are."""

    def __init__(self, variables: Mapping[str, Any], templar: Any) -> None:
        self._variables, self.templar = variables, templar

    def __getitem__(self, name: str) -> Any:
        if name in MAGIC:
            return self._variables[name]
        # `omit` drops its key since 2.19, and is a placeholder before.
        value = self.templar.template({name: self._variables[name]}).get(name)
        return None if isinstance(value, str) and value == self._variables.get("omit") else value

    def unresolved(self, name: str) -> Any:
        return self._variables.get(name)

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)


def read(variables: Mapping[str, Any], name: str) -> Any:
    """A variable in Python's own types, or None. A template in it that fails is a ValueError."""
    try:
        return plain(variables[name]) if name in variables else None
    except AnsibleError as error:
        raise ValueError(f"cannot be read: {str(error).splitlines()[0]:.200}") from None


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {plain(key): plain(value[key]) for key in value}
    if is_list(value):
        return [plain(item) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    # Joining sheds the subclasses that Ansible has of str.
    text = "".join(list(str(value)))
    if "{{" in text and KEEPS_BROKEN_TEMPLATES:
        raise ValueError(f"cannot be read: a variable is undefined in {text!r:.200}")
    return text


def given(value: Any) -> Any:
    """The value without stray spaces. Blank text is None: a cloud's empty tag says nothing."""
    return (value.strip() or None) if isinstance(value, str) else value


def is_list(value: Any) -> bool:
    # Not any Sequence: before 2.19, vaulted text is one.
    return isinstance(value, (list, tuple))


def names(value: Any) -> list[str]:
    """Names from a list or from comma-separated text, each once."""
    items = value if is_list(value) else [] if value is None else str(value).split(",")
    return list(dict.fromkeys(name for item in items if (name := str(item).strip())))


def items(value: Any) -> list[str]:
    """A list of simple values, also as an INI file or `-e` gives one: `[1, 25%]` or `1,25%`."""
    listed = value if is_list(value) else str(value).removeprefix("[").removesuffix("]").split(",")
    return [str(item).strip(" \t'\"") for item in listed if listed != [""]]


def inventory_hosts(value: Any, hostvars: HostVars) -> list[str]:
    problems, listed = Problems(), names(value)
    for host in listed:
        if host not in hostvars:
            problems.add("not a host of the inventory", host)
    problems.raise_any()
    return listed


class Problems:
    """Collects what is wrong with an inventory, so that one run shows all of it."""

    def __init__(self) -> None:
        self._hosts: dict[str, list[str]] = {}

    def add(self, problem: str, *hosts: str) -> None:
        self._hosts.setdefault(problem, []).extend(hosts)

    def raise_any(self) -> None:
        if self._hosts:
            found = [f"{listing(hosts)}: {what}" if hosts else what for what, hosts in self._hosts.items()]
            raise AnsibleFilterError(f"Nothing was changed. {'. '.join(found[:MAX_NAMES_SHOWN])}.")
