# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Pieces of messages."""

from __future__ import annotations

from collections.abc import Iterable

from .messages import Reply

MAX_NAMES_SHOWN = 50


def listing(hosts: Iterable[str]) -> str:
    hosts = list(hosts)
    more = len(hosts) - MAX_NAMES_SHOWN
    return (", ".join(hosts[:MAX_NAMES_SHOWN]) or "none") + (f" and {more} more" if more > 0 else "")


def reason(reply: Reply) -> str:
    """Why a call failed, without a full stop."""
    return reply.get("msg", "it gave no reason").rstrip(".")
