# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What sets Mitogen and aws_ssm apart from the other connections."""

from __future__ import annotations

# A terminal cuts a line at 4,095 bytes, and the shell then hangs on the open quote. The connection adds a few bytes.
MAX_TYPED_BYTES = 4000


def has_mitogen(action: type) -> bool:
    """Mitogen's strategy adds a base class of its own to the action, for the connections that it replaces."""
    return any(base.__module__.startswith("ansible_mitogen.") for base in action.__mro__)


def is_typed(transport: str) -> bool:
    """Whether commands are typed into a terminal, as by aws_ssm, whichever collection that comes from."""
    return transport.rpartition(".")[2] == "aws_ssm"


def can_be_typed(line: str) -> bool:
    return len(line.encode(errors="replace")) <= MAX_TYPED_BYTES
