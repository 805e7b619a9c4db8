# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""This run of Ansible as the owner of hosts, and whether another is still alive."""

from __future__ import annotations

import contextlib
import functools
import getpass
import hashlib
import multiprocessing
import os
import socket
from pathlib import Path

from ansible import constants

from ..core.messages import Owner


def this_run(by: str) -> Owner:
    """All the rollouts and roles of one ansible-playbook have one id."""
    # Tasks run in its child processes.
    pid = (multiprocessing.parent_process() or multiprocessing.current_process()).pid or os.getpid()
    machine, started = _machine(), _started(pid) or ""
    identity = hashlib.sha256(f"{machine}{pid}{started}{constants.DEFAULT_LOCAL_TMP}".encode()).hexdigest()[:16]
    controller = socket.gethostname()
    return Owner(
        id=identity, user=_user(), controller=controller, by=by, reason="", machine=machine, pid=pid, started=started
    )


def is_alive(owner: Owner) -> bool | None:
    """Whether the owner's process is running. None if it is on another machine or in another container."""
    if owner["machine"] != _machine():
        return None
    try:
        os.kill(owner["pid"], 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    started = _started(owner["pid"])
    return started is None or started == owner["started"]


@functools.cache
def _machine() -> str:
    """Identifies this boot and PID namespace. Process ids can be compared only within one."""
    try:
        place = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        place = socket.gethostname()
    return hashlib.sha256(place.encode()).hexdigest()[:16]


def _started(pid: int) -> str | None:
    """The process's start time, to detect a reused id. Empty for a zombie; None if /proc does not show it."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return "" if state == b"Z" else fields[18].decode()


def _user() -> str:
    # A container may run as a user without a name.
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return str(os.getuid())
