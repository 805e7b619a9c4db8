# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A rollout's variables, as people type them. Pure."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ..core.messages import Owner
from ..core.state import Host, Run, Settings
from ..core.trial import Watch
from ..core.words import listing
from .values import Problems, given, is_list, items, read

YEAR = 365 * 24 * 3600
UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *(d|h|min|m|s)? *")
FLOOR = re.compile(r"([0-9]{1,9})(?:\.0+)? *(%?)")
PERCENTAGE = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,9})?) *(%?)")
MAX_RAMP_STEPS = 20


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


def count(value: Any) -> int:
    match = FLOOR.fullmatch(str(value))
    if not match or match[2]:
        raise ValueError("a whole number")
    return int(match[1])


def batches(value: Any) -> int:
    if count(value) < 1:
        raise ValueError("at least 1")
    return count(value)


def window(value: Any) -> str:
    if not floor(value).strip("0%"):
        raise ValueError("at least 1, or a percentage from 1% to 100%")
    return floor(value)


def error_rate(value: Any) -> float:
    match = PERCENTAGE.fullmatch(str(value))
    # A bare 0.5 may mean a half, or half a percent.
    if not match or float(match[1]) >= 100 or (not match[2] and 0 < float(match[1]) < 1):
        raise ValueError("a percentage under 100%, such as 5% or 0.5%")
    return float(match[1]) / 100


def factor(value: Any) -> float:
    match = PERCENTAGE.fullmatch(str(value).rstrip("xX"))
    if not match or match[2] or float(match[1]) <= 1:
        raise ValueError("a number over 1, such as 3")
    return float(match[1])


def ramp(value: Any) -> tuple[int, ...]:
    """The ramp's percentages, always ending with 100."""
    shares = [int(match[1]) if match else 0 for match in map(FLOOR.fullmatch, items(value))]
    if shares != sorted(set(shares)) or not all(0 < share <= 100 for share in shares) or len(shares) > MAX_RAMP_STEPS:
        raise ValueError(f"a list of up to {MAX_RAMP_STEPS} rising whole percentages, such as [10%, 50%]")
    return tuple(sorted({*shares, 100}))


def path(value: Any) -> str:
    if is_list(value) or isinstance(value, (bool, Mapping)):
        raise ValueError("the path of a file")
    return str(value)


PARSERS: dict[str, Callable[[Any], Any]] = {
    "take_out_timeout": seconds,
    "take_out_shutdown_sessions": switch,
    "take_out_min_available": floor,
    "put_back_timeout": seconds,
    "rolling_allow_exposure": switch,
    "rolling_take_over": switch,
    "rolling_reason": reason,
    "rolling_max_failures": floor,
    "rolling_stop_after": batches,
    "rolling_window": window,
    "rolling_report": path,
    "rolling_gather_facts": switch,
    "rolling_watch": seconds,
    "rolling_ramp": ramp,
    "rolling_max_error_rate": error_rate,
    "rolling_min_requests": count,
    "rolling_max_slowdown": factor,
    "rolling_count_4xx": switch,
    "rolling_rollback_all": switch,
    "rolling_rollback_only": switch,
}
# The variables that must be the same for all hosts that set them.
OF_RUN = (
    "rolling_max_failures",
    "rolling_stop_after",
    "rolling_window",
    "rolling_report",
    "rolling_rollback_all",
    "rolling_rollback_only",
)
# The watch's variables, each with its field of Watch.
OF_WATCH = {
    "rolling_watch": "seconds",
    "rolling_ramp": "shares",
    "rolling_max_error_rate": "max_error_rate",
    "rolling_min_requests": "min_requests",
    "rolling_max_slowdown": "max_slowdown",
    "rolling_count_4xx": "counts_4xx",
}


def parse(variables: Mapping[str, Any], problems: Problems, *hosts: str) -> dict[str, Any]:
    """Returns our variables that are set and valid. An invalid one is added to `problems`, under `hosts`."""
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
    if len(parsed.get("rolling_ramp", ())) > 1 and not parsed.get("rolling_watch"):
        problems.add("rolling_ramp needs rolling_watch, the seconds that each of its steps lasts", *hosts)
    return parsed


def of_run(by_host: Mapping[str, Mapping[str, Any]], problems: Problems) -> dict[str, Any]:
    agreed = {}
    for name in OF_RUN:
        by_value: dict[Any, list[str]] = {}
        for host, parsed in by_host.items():
            if name in parsed:
                by_value.setdefault(parsed[name], []).append(host)
                agreed[name] = parsed[name]
        if len(by_value) > 1:
            sides = "; ".join(f"{side} for {listing(hosts)}" for side, hosts in by_value.items())
            problems.add(f"{name} is for the whole run, and the hosts disagree on it: {sides}")
    return agreed


def allowed_failures(parsed: Mapping[str, Any], hosts: int) -> int:
    """A percentage rounds down."""
    amount = parsed.get("rolling_max_failures", "0")
    return hosts * int(amount[:-1]) // 100 if amount.endswith("%") else int(amount)


def watch(parsed: Mapping[str, Any]) -> Watch:
    if parsed.get("rolling_rollback_only"):
        return Watch(seconds=0)
    return Watch(**{field: parsed[name] for name, field in OF_WATCH.items() if name in parsed})


def of_host(parsed: Mapping[str, Any]) -> Host:
    settings = Settings(**{name: parsed[name] for name in Settings._fields if name in parsed})
    return Host(settings=settings, watch=watch(parsed))


def new_run(owner: Owner, parsed: Mapping[str, Any], check_mode: bool) -> Run:
    return Run(
        {**owner, "reason": parsed.get("rolling_reason", "")},
        check_mode=check_mode,
        allow_exposure=parsed.get("rolling_allow_exposure", False),
        take_over=parsed.get("rolling_take_over", False),
        rolls_back_all=parsed.get("rolling_rollback_all", False),
        only_rolls_back=parsed.get("rolling_rollback_only", False),
    )
