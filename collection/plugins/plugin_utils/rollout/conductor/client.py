# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Ansible's side of an operation: waits for the conductor, prints its messages, and runs the jobs it sends."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ansible import constants
from ansible.errors import AnsibleError
from ansible.utils.display import Display

from . import process
from .channel import Answer, End, Job, Say, Start

Result = TypeVar("Result")
STATUS_ADVICE = "Hosts may still be out: sluice.lb.status shows which. Run the same command again to finish"


class ConductorError(AnsibleError):
    """A bug in sluice.lb. The state of the hosts is unknown after it."""


def show(text: str, color: str | None = None) -> None:
    """Standard output may be a callback's JSON."""
    Display().display(text, color=color, stderr="json" in constants.DEFAULT_STDOUT_CALLBACK)


class Client:
    """A subclass has a method for each job."""

    scope: str

    def perform(self, operation: Callable[..., Awaitable[Result]], *arguments: Any) -> Result:
        with process.connect() as self.conductor:
            self.conductor.send(Start(operation, arguments, self.scope))
            while not isinstance(message := self.next_message(), End):
                self.handle(message)
        if message.error:
            raise ConductorError(f"sluice.lb has hit an internal error. {STATUS_ADVICE}. {message.error}")
        result: Result = message.value
        return result

    def next_message(self) -> Any:
        try:
            return self.conductor.recv()
        except (EOFError, OSError):
            raise ConductorError(f"sluice.lb's helper process has died. {STATUS_ADVICE}") from None

    def handle(self, message: Job | Say) -> None:
        if isinstance(message, Job):
            self.conductor.send(Answer(message.number, getattr(self, message.method)(*message.arguments)))
        elif message.kind == "line":
            show(message.text)
        elif message.kind == "detail":
            Display().v(message.text)
        else:
            sys.stdout.flush()
            Display().warning(message.text) if message.kind == "warning" else Display().display(
                message.text, stderr=True
            )
