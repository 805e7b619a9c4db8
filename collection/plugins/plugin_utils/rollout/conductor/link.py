# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A link: the way from the conductor to one machine.

It is forked from a task that is delegated to that machine, and so has its connection, user and `become`. For each call
that the conductor wants to make beside the others, it forks a *line*.
"""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import socket
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle

from ..core.messages import Reply, Request
from .channel import Hello, Peer, detach

Call = Callable[[Request, bool], Reply]


def open_link(conductor: Connection, hello: Hello, call: Call, is_stateless: bool) -> None:
    """Forks the link. A line is reused only if `is_stateless`: a persistent connection would not survive a reboot."""
    conductor.send(hello)
    conductor.recv()

    def fork_lines() -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while True:
            with Connection(recv_handle(conductor)) as line:
                if os.fork() == 0:
                    conductor.close()
                    _serve(line, call, is_stateless)
                    return

    detach(fork_lines, keep=conductor.fileno())


def _serve(line: Connection, call: Call, is_stateless: bool) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    requests, is_busy = queue.Queue[tuple[Request, bool]](), threading.Event()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                request = line.recv()
                is_busy.set()
                requests.put(request)
        # The conductor has hung up. The module ends when its ssh does.
        if is_busy.is_set():
            os.killpg(0, signal.SIGTERM)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        reply = call(*requests.get())
        is_busy.clear()
        line.send((reply, is_stateless))


class Link:
    """The conductor's end."""

    def __init__(self, peer: Peer, is_concurrent: bool) -> None:
        self._peer, self.is_concurrent = peer, is_concurrent
        self._idle: list[Peer] = []
        self.calls = 0

    async def call(self, request: Request, check_mode: bool) -> Reply:
        """Cancelling the call kills the module on the machine."""
        line, is_reusable = None, False
        self.calls += 1
        try:
            line = self._idle.pop() if self._idle else self._new_line()
            line.send((request, check_mode))
            if answer := await line.receive():
                reply: Reply = answer[0]
                is_reusable = answer[1]
                return reply
        except OSError:
            pass
        finally:
            self.calls -= 1
            if line and is_reusable:
                self._idle.append(line)
            elif line:
                line.close()
        return {"failed": True, "changed": True, "msg": "the process that was making the call has ended"}

    def _new_line(self) -> Peer:
        ours, theirs = socket.socketpair()
        with theirs:
            send_handle(self._peer.connection, theirs.fileno(), 0)
        return Peer(Connection(ours.detach()))

    def close(self) -> None:
        for peer in (self._peer, *self._idle):
            peer.close()
