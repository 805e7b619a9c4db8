"""Ends a process together with all that it started."""

import contextlib
import os
import signal
from pathlib import Path

# In the environment of a command, and so of a rollout's conductor, which is no longer its child.
FAMILY = "SLUICE_TEST_FAMILY"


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


def family(pid):
    """The processes that an Ansible command has started and that are still there, itself included."""
    with contextlib.suppress(OSError):
        for variable in Path(f"/proc/{pid}/environ").read_text(errors="replace").split("\0"):
            if variable.startswith(FAMILY):
                return [int(each) for each in marked(variable)]
    return []


def kill_tree(pid):
    """Ansible's workers have sessions of their own, so a process group does not cover them."""
    victims = [pid, *family(pid)]
    for victim in victims:
        with contextlib.suppress(ProcessLookupError):
            os.kill(victim, signal.SIGSTOP)
            victims += [child for child in children(victim) if child not in victims]
    for victim in victims:
        with contextlib.suppress(ProcessLookupError):
            os.kill(victim, signal.SIGKILL)


@contextlib.contextmanager
def owned(process):
    """Give the Popen, and afterwards end what is left of it."""
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_tree(process.pid)
