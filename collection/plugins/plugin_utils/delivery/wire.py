# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A module's arguments and result as JSON. Ansible's own code for this changes shape with most releases."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ansible_collections.sluice.lb.plugins.plugin_utils.delivery import frames

# No module returns these, and they would let a target change the controller's inventory or variables.
RESERVED_KEYS = ("_ansible_", "ansible_", "add_host", "add_group")
SHELL_SPECIALS = re.compile(r"\\\\|[$'!`]")


def encode(arguments: dict[str, Any]) -> str:
    """ASCII, without the characters that some shell or `sudo -i` would touch even between quotes."""
    text = json.dumps(arguments, default=_plain, separators=(",", ":"))
    return SHELL_SPECIALS.sub(lambda match: f"\\u{ord(match.group()[0]):04x}", text)


def decode(output: str) -> dict[str, Any] | None:
    """The result is the frame's last line that starts with `{`. Under a terminal, stderr is in the frame too."""
    lines = [line for line in (frames.inside(output) or "").split("\n") if line.startswith("{")]
    try:
        result = json.loads(lines[-1])
    except (IndexError, ValueError):
        return None
    if "changed" not in result:
        return None
    return {key: value for key, value in result.items() if not key.startswith(RESERVED_KEYS)}


def _plain(value: object) -> object:
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Mapping):
        return dict(value)
    # A vaulted string can be iterated too.
    if isinstance(value, Iterable) and not hasattr(value, "encode"):
        return list(value)
    return str(value)
