# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The conductor: one helper process for the whole ansible-playbook, which keeps the state of its rollouts."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import resource
import shutil
import socket
import tempfile
import traceback
from multiprocessing.connection import Client, Connection
from pathlib import Path

from ansible import constants

from ..core import rollout
from ..core.messages import Owner
from . import owner
from .channel import Answer, End, Hello, Interrupt, Peer, Pending, Start, detach
from .link import Link
from .session import Session
from .stage import Stage

POLL_SECONDS = 0.1
# How long the conductor may take, after the playbook has died, to undo a drain and write the report.
LAST_SECONDS = 3


def connect() -> Connection:
    """Connects to the conductor, and starts it if need be."""
    address = Path(constants.DEFAULT_LOCAL_TMP, "sluice.lb-conductor")
    with address.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not address.is_symlink():
            # Ansible's own folder may have too long a name for a socket.
            folder = Path(tempfile.mkdtemp(prefix="sluice.lb-", dir="/tmp"))
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(folder / "socket"))
                listener.listen(socket.SOMAXCONN)
                playbook = owner.this_run("playbook")
                detach(lambda: asyncio.run(_serve(listener, folder, playbook)), keep=listener.fileno())
            address.symlink_to(folder / "socket")
    return Client(str(address.readlink()))


async def _serve(listener: socket.socket, folder: Path, playbook: Owner) -> None:
    session, peers = Session(), set[Peer]()
    # Each link and each line is an open file.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 10240),) * 2)
    attending: set[asyncio.Future[None]] = set()

    def accept() -> None:
        peer = Peer(Connection(listener.accept()[0].detach()))
        attending.add(task := asyncio.ensure_future(_attend(peer, session, peers)))
        task.add_done_callback(attending.discard)

    asyncio.get_running_loop().add_reader(listener, accept)
    try:
        while owner.is_alive(playbook):
            await asyncio.sleep(POLL_SECONDS)
        # Ansible's workers outlive a killed playbook, so their connections do not close by themselves.
        for peer in list(peers):
            peer.close()
        if unfinished := [*attending, *(session.roles.abandon() if session.roles else ())]:
            await asyncio.wait(unfinished, timeout=LAST_SECONDS)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


async def _attend(peer: Peer, session: Session, clients: set[Peer]) -> None:
    first = await peer.receive()
    if isinstance(first, Hello):
        session.links[first.scope, first.machine] = Link(peer, first.is_concurrent)
        peer.send(True)
    elif isinstance(first, Start):
        clients.add(peer)
        stage = Stage(session, peer, first.scope)
        operation = asyncio.ensure_future(first.operation(stage, *first.arguments))
        listening = asyncio.ensure_future(_listen(stage, operation))
        try:
            peer.send(End(await operation))
        except (Exception, asyncio.CancelledError):
            peer.send(End(None, traceback.format_exc()))
        listening.cancel()
        clients.discard(peer)
        peer.close()


async def _listen(stage: Stage, operation: asyncio.Future[object]) -> None:
    while message := await stage.peer.receive():
        if isinstance(message, Answer):
            stage.answer(*message)
        elif isinstance(message, Pending) and stage.run:
            rollout.note_handlers(stage.run, message.handlers)
        elif isinstance(message, Interrupt):
            stage.interrupt = message
            operation.cancel()
            stage.drop_jobs()
            stage.peer.send(message)
    stage.interrupt = None
    operation.cancel()
    stage.drop_jobs()
