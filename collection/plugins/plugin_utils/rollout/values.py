# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Inventory values as people write them: INI, YAML and dynamic inventories spell the same thing differently."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ansible.errors import AnsibleFilterError

HostVars = Mapping[str, Mapping[str, Any]]

MAX_NAMES_SHOWN = 50


def given(value: Any) -> Any:
    """The value without stray spaces. Blank text is None: a cloud's empty tag says nothing."""
    return (value.strip() or None) if isinstance(value, str) else value


def is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def names(value: Any) -> list[str]:
    """Names from a list or from comma-separated text, each once."""
    items = value if is_list(value) else [] if value is None else str(value).split(",")
    return list(dict.fromkeys(name for item in items if (name := str(item).strip())))


def listing(hosts: Iterable[str]) -> str:
    """Names for a message."""
    hosts = list(hosts)
    more = len(hosts) - MAX_NAMES_SHOWN
    return (", ".join(hosts[:MAX_NAMES_SHOWN]) or "none") + (f" and {more} more" if more > 0 else "")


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
