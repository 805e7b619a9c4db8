# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A rollout's variables, as people type them. Pure."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from .state import Settings
from .values import Problems, given, read

YEAR = 365 * 24 * 3600
UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *(d|h|min|m|s)? *")
FLOOR = re.compile(r"([0-9]{1,9})(?:\.0+)? *(%?)")


def seconds(value: Any) -> int:
    text = str(value).lower()
    parts = PART.findall(text) if len(text) < 80 and not PART.sub("", text) else []
    total = sum(float(number) * UNITS[unit[:1] or "s"] for number, unit in parts)
    if (
        not parts
        or (len(parts) > 1 and not all(unit for _unused, unit in parts))
        or total > YEAR
        or total != int(total)
    ):
        raise ValueError("whole seconds, or a duration such as 90s, 2m or 1h30m")
    return int(total)


def switch(value: Any) -> bool:
    try:
        return bool(boolean(value))
    except TypeError:
        raise ValueError("true or false") from None


def floor(value: Any) -> str:
    match = FLOOR.fullmatch(str(value))
    if not match or (match[2] and int(match[1]) > 100):
        raise ValueError("a count, or a percentage from 0% to 100%")
    return match[1] + match[2]


def reason(value: Any) -> str:
    return " ".join(str(value).split())[:200]


PARSERS: dict[str, Callable[[Any], Any]] = {
    "take_out_timeout": seconds,
    "take_out_shutdown_sessions": switch,
    "take_out_min_available": floor,
    "put_back_timeout": seconds,
    "rolling_allow_exposure": switch,
    "rolling_take_over": switch,
    "rolling_reason": reason,
}


def parse(variables: Mapping[str, Any], problems: Problems, *hosts: str) -> dict[str, Any]:
    """Those of our variables that are given and make sense. The others' problems name the hosts."""
    parsed = {}
    for name, parser in PARSERS.items():
        try:
            value = given(read(variables, name))
        except ValueError as problem:
            problems.add(f"{name} {problem}", *hosts)
            continue
        try:
            if value is not None:
                parsed[name] = parser(value)
        except ValueError as wanted:
            problems.add(f"{name} must be {wanted}, not {str(value)!r:.80}", *hosts)
    return parsed


def of_batch(parsed: Mapping[str, Any]) -> Settings:
    return Settings(**{name: parsed[name] for name in Settings._fields if name in parsed})
