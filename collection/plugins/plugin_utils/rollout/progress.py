# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The lines that a wait prints."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from . import watch
from .calls import CUTTING_SECONDS, Call
from .state import Batch, Run, Settings
from .values import listing

PERIOD_SECONDS = 7
# How long a line waits for the count of sessions.
COUNTING_SECONDS = 2
DOING = {
    **dict.fromkeys(("drain", "release", "yield"), "draining"),
    **dict.fromkeys(("restore", "inspect"), "waiting for the health of"),
    "watch": "watching",
}


def line(
    run: Run, batch: Batch, machine: str, call: Call, settings: Settings, elapsed: float, sessions: int | None
) -> str:
    """`elapsed` is since the call was made. Pure."""
    hosts = list(dict.fromkeys(server["host"] for server in call["servers"]))
    facts, left = [], call["timeout"] - elapsed
    if call["step"] == "watch" and batch.window:
        rates = [watch.traffic(batch.window, name) for name in hosts]
        facts += [f"{call['share']}% of the weight"] * (len(batch.watch.shares) > 1)
        facts.append(f"{sum(rate.failed for rate in rates)} of {sum(rate.requests for rate in rates)} requests failed")
        left = batch.window.began + batch.watch.seconds - run.now - elapsed
    elif call["step"] == "drain" and settings.take_out_shutdown_sessions and not call["shutdown_sessions"]:
        left += CUTTING_SECONDS
    if sessions is not None:
        facts.append(f"{sessions} session{'s' * (sessions != 1)} left")
    place = f"Batch {batch.number} of {run.batches}" if batch.number else "Waiting"
    doing = DOING.get(call["step"], "asking about")
    return f"{place}: {doing} {listing(hosts)} on {machine}: {', '.join([*facts, f'{max(left, 0):.0f} s left'])}"


def sessions_in(reply: Mapping[str, Any]) -> int | None:
    """`reply` is that of the step `status`."""
    counts = [server["sessions"] for server in reply.get("servers", ())]
    return None if not counts or None in counts else sum(counts)


class Ticker:
    """Ansible shows nothing of a call until it ends. One ticker keeps the beat through all the calls of a task."""

    def __init__(self) -> None:
        self._due: float | None = None

    @contextmanager
    def ticking(self, say: Callable[[int | None], None], count: Callable[[], int | None] | None) -> Iterator[None]:
        """Within this, `say` is called at each beat, with the sessions if `count` gives them in time."""
        self._due = self._due or time.monotonic() + PERIOD_SECONDS
        ended = threading.Event()

        def beat() -> None:
            while self._due and not ended.wait(self._due - time.monotonic()):
                counted: list[int | None] = []
                if count:
                    _start(lambda counted=counted: counted.append(count())).join(COUNTING_SECONDS)
                if not ended.is_set():
                    say(counted[0] if counted else None)
                    self._due += PERIOD_SECONDS

        _start(beat)
        try:
            yield
        finally:
            ended.set()


def _start(work: Callable[..., object]) -> threading.Thread:
    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    thread.start()
    return thread
