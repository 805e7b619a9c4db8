"""Shows that a module is waiting because it chose to, and not because a busy host has yet to run it."""

import re
import tempfile
from pathlib import Path

from support.modules import Running
from support.system import eventually

# The first look may have begun before the test set its scene.
LOOKS = 3
ASKING, PAUSING = "connect|sendto|sendmsg", "clock_nanosleep|nanosleep"
TRACED = f"trace=/^({ASKING}|{PAUSING}|read|recvfrom)$"


def still_waiting(looks, ended, times=LOOKS, timeout=120):
    """Return once the count `looks()` has grown by `times`. Fail if `ended()`, or if the count does not grow."""
    wanted = looks() + times

    def has_looked():
        enough = looks() >= wanted
        assert not ended(), "it ended when it should have gone on waiting"
        return enough

    eventually(has_looked, f"{times} more looks", timeout)


def strace(log):
    """The start of a command that writes the trace for `looks_in`. The traced program keeps its process id."""
    return ["strace", "-D", "-f", "-qq", "-e", TRACED, "-o", str(log)]


def looks_in(trace):
    """How often a module asked over a socket and then paused: each is an answer that it decided to wait on."""
    count, asked = 0, False
    for asking, _ in re.findall(rf"^(?:\d+ +)?(?:({ASKING})|({PAUSING}))\(", trace, re.M):
        count += asked and not asking
        asked = bool(asking)
    return count


def tampered(call, fault):
    """For `Farm.start`: runs the module with one of strace's faults at a system call."""
    wrapper = ["strace", "-D", "-qq", "-o", "/dev/null", "-e", f"trace={call}", "-e", f"inject={call}:{fault}"]
    return lambda module, arguments: Running(module, arguments, wrapper)


class Watched(Running):
    """A module in the background, whose looks can be counted."""

    def __init__(self, module, arguments, wrapper=()):
        self._log = tempfile.NamedTemporaryFile(suffix=".trace")  # noqa: SIM115
        super().__init__(module, arguments, [*wrapper, *strace(self._log.name)])

    def _trace(self):
        return Path(self._log.name).read_text()

    def still_waiting(self, **options):
        still_waiting(lambda: looks_in(self._trace()), lambda: self.done, **options)

    def is_reading(self):
        """Whether it has asked, and has no answer yet: strace ends a line only when the call returns."""
        return re.search(r"\b(read|recvfrom)\(\d+, \Z", self._trace()) is not None

    def kill(self):
        super().kill()
        self._log.close()


class WatchedInGuest:
    """A module that is running in the emulated machine, alone, however it was started."""

    def __init__(self, director):
        self._director = director
        pids = []

        def one_is_running():
            programs = director.run("ls -l /proc/[0-9]*/exe 2>/dev/null || true")
            pids[:] = re.findall(r"/proc/(\d+)/exe -> .*(?:sluice[_./]lb.*|/sluice[^/\n]*)$", programs, re.M)
            return len(pids) == 1

        eventually(one_is_running, "exactly one module to run", timeout=120)
        [self._pid] = pids
        self._log = f"/run/{self._pid}.trace"
        director.run(f": >{self._log}; strace -f -qq -e '{TRACED}' -o {self._log} -p {self._pid} >/dev/null 2>&1 &")

    def still_waiting(self):
        still_waiting(
            lambda: looks_in(self._director.run(f"cat {self._log}")),
            lambda: self._director.run(f"test -e /proc/{self._pid}/exe || echo ended"),
        )
