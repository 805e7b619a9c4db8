# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Finds misspellings of our variables. Ansible ignores them, and the rollout would go on without them. Pure."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Collection

from . import files, plan, settings

BALANCERS = "sluice_balancers"
OURS = (
    BALANCERS,
    *(variable[0] for variable in plan.VARIABLES),
    *settings.PARSERS,
    *files.STATIC,
    *files.STEPS,
    *("rolling_vars_files", "rolling_hosts", "rolling_from", "take_out_hosts", "put_back_hosts"),
    "sluice_lb_cache",
)
# A similarity that allows one or two typos in a name. `patching_group` is further off.
CLOSE = 0.88
# These are within CLOSE of `rolling_watch`, but are not typos.
UNRELATED = ("rolling_batch", "rolling_patch")
PREFIXES = ("rolling_", "patching_", "take_out_", "put_back_")
# A site may well have a `patching_hosts` or a `patching_window` of its own.
COMMON_WORDS = ("hosts", "tasks", "roles", "reason", "report", "window")
# What people who remember the collection's name would write.
GUESSES = ("sluice_lb_balancers", "sluice_lb_balancer", "sluice_load_balancers", "sluice_lb", "sluice_lbs")


@functools.cache
def meant(name: str) -> str | None:
    """The variable of ours that this one may be a mistyping of."""
    # Such as sluice_balancers_eu, for sluice_balancers to be set from.
    if name in OURS or name in UNRELATED or name.startswith(f"{BALANCERS}_"):
        return None
    folded = name.lower().replace("-", "_").replace(".", "_")
    # Such as rolling_batch_size: the right word after the wrong prefix.
    word = next((folded.removeprefix(prefix) for prefix in PREFIXES if folded.startswith(prefix)), None)
    namesakes = [ours for prefix in PREFIXES if (ours := f"{prefix}{word}") in OURS and word not in COMMON_WORDS]
    if folded in GUESSES:
        return BALANCERS
    return next(iter(difflib.get_close_matches(folded, OURS, 1, CLOSE) or namesakes), None)


def near_misses(names: Collection[str]) -> dict[str, str]:
    """Each mistyped name, with the variable that was meant and is not set."""
    return {name: ours for name in names if isinstance(name, str) and (ours := meant(name)) and ours not in names}
