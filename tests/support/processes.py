"""Ends a process together with all that it started."""

import contextlib
import os
import signal
from pathlib import Path


def children(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


def marked(mark):
    """The processes that have this in their environment."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if mark.encode() in environment.read_bytes():
                found.append(environment.parent.name)
    return found


def kill_tree(pid):
    """Ansible's workers have sessions of their own, so a process group does not cover them."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        for child in children(pid):
            kill_tree(child)
        os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def owned(process):
    """Give the Popen, and afterwards end what is left of it."""
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_tree(process.pid)
