# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Tells a command's own output from what login scripts and logout hooks print around it."""

from __future__ import annotations

import re

MARK = "sluice.lb:"
# The bare `echo` ends any unfinished line, such as one from a login script.
BEGIN = f'echo; echo "{MARK} begins"'
# A terminal puts a carriage return before a newline, and aws_ssm has two terminals.
_OPENING = re.compile(rf"^{re.escape(MARK)} begins\r*\n", re.MULTILINE)
_CLOSING = re.compile(rf"\r*\n{re.escape(MARK)} ")


def around(command: str) -> str:
    """The same command and status, with its output in a frame. The subshell lets it `exit`."""
    return f'( {BEGIN}; ( {command} ); code=${{?}}; echo; echo "{MARK} ends"; exit "${{code}}" )'


def inside(output: str) -> str | None:
    """What is between the opening line and the next line with the mark, or None without both."""
    opening = _OPENING.search(output)
    closing = opening and _CLOSING.search(output, opening.end())
    return output[opening.end() : closing.start()] if opening and closing else None
