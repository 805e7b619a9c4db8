"""Addresses, processes and patience."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path


def free_address():
    """A free port on a loopback address of its own, so that parallel tests cannot take it meanwhile."""
    host = "127." + ".".join(str(random.SystemRandom().randint(2, 254)) for _ in range(3))
    with socket.socket() as probe:
        probe.bind((host, 0))
        return probe.getsockname()


def eventually(condition, what=None, timeout=60):
    """Poll until the condition gives a true value, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {timeout} s waiting for {what or condition}")
        time.sleep(0.02)
    return value


def answers(address):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(address) == 0


@contextlib.contextmanager
def scratch():
    """A temporary folder whose path is short enough for Unix sockets."""
    with tempfile.TemporaryDirectory(prefix="sluice-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextlib.contextmanager
def daemon(command, log, **options):
    """Run a command in its own process group, and end the whole group afterwards."""
    with open(log, "ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
