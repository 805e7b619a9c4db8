"""A real HAProxy on loopback, read back without the code under test."""

import contextlib
import csv
import itertools
import os
import signal
import socket
from pathlib import Path

from support.paths import DEFAULT_HAPROXY
from support.system import daemon, eventually, scratch

# Tests count on each server having its turn, and HAProxy 3.4 would choose at random.
PREAMBLE = """
global
    maxconn 400
    nbthread 1
    stats socket {folder}/admin.sock level admin expose-fd listeners
    stats socket {folder}/operator.sock level operator
    stats socket {folder}/user.sock level user
    {global_lines}
defaults
    mode http
    balance roundrobin
    timeout connect 5s
    timeout client 10m
    timeout server 10m
    timeout queue 10m
    timeout check 5s
"""
MASTER = "-W -db -S {folder}/master.sock"


def ask(path, command, timeout=20):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        connection.connect(str(path))
        connection.sendall(command.encode() + b"\n")
        connection.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: connection.recv(1 << 16), b"")).decode(errors="replace")


def at(address):
    return f"{address[0]}:{address[1]}"


def _state_of(dump, server):
    _, header, *lines = dump.strip().splitlines()
    rows = (dict(zip(header.split()[1:], line.split(), strict=False)) for line in lines)
    return next((row for row in rows if f"{row['be_name']}/{row['srv_name']}" == server), {})


def saved_state(path, server):
    """One server's line of a state file; empty if it has none."""
    return _state_of(path.read_text(), server)


class HAProxy(contextlib.ExitStack):
    """`with HAProxy(proxies) as lb:` runs it in master-worker mode, with a socket of each level.

    `proxies` follows a `defaults` section. `{folder}` in `global_lines` is HAProxy's own folder.
    `mode` replaces `-W -db -S SOCKET`; without `-W`, a reload is a new process with `-sf`.
    """

    def __init__(self, proxies, binary=DEFAULT_HAPROXY, global_lines="", wrapper=(), mode=MASTER):
        super().__init__()
        self._mode = mode
        self._proxies, self._binary, self._global_lines, self._wrapper = proxies, binary, global_lines, wrapper

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = stack.enter_context(scratch())
            self.socket = str(self.folder / "admin.sock")
            self.master_socket = str(self.folder / "master.sock")
            self.log = self.folder / "log"
            self.configure(self._proxies)
            self._launch(stack)
            eventually(self._answering_pid, "HAProxy to start")
            self.push(stack.pop_all())
        return self

    def _launch(self, stack, *more):
        mode = self._mode.format(folder=self.folder).split()
        command = [self._binary, *mode, "-f", self.folder / "haproxy.cfg", *more]
        self.master = stack.enter_context(daemon([*self._wrapper, *command], self.log))

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.master.pid, signal.SIGKILL)
        self.master.wait()

    def restart(self):
        """Cut every connection, and start anew."""
        self.kill()
        self._launch(self)
        eventually(self._answering_pid, "HAProxy to start")

    def configure(self, proxies):
        """Write the configuration; the next reload reads it."""
        global_lines = self._global_lines.replace("{folder}", str(self.folder))
        preamble = PREAMBLE.format(folder=self.folder, global_lines=global_lines)
        (self.folder / "haproxy.cfg").write_text(f"{preamble}{proxies}\n")

    def _answering_pid(self):
        assert self.master.poll() is None, self.log.read_text()
        with contextlib.suppress(OSError, KeyError):
            # A master that is starting a `program` may never end its reply, so ask again soon.
            if self._mode != MASTER or "master" in ask(self.master_socket, "show proc", timeout=2):
                return self.pid
        return None

    def _heeds_reload(self):
        """A master ignores the signal while it starts."""
        status = dict(line.split(":", 1) for line in Path(f"/proc/{self.master.pid}/status").read_text().splitlines())
        caught = int(status["SigCgt"], 16) & ~int(status["SigBlk"], 16)
        return caught >> (signal.SIGUSR2 - 1) & 1 and "sleeping" in status["State"]

    def reload(self, anew=False):
        """Reload, and return once the new worker answers and the old one has stopped listening.

        `anew` starts another master, as an init script does.
        """
        before = self.pid
        if anew or "-W" not in self._mode:
            self._launch(self, "-sf", str(self.master.pid))
        else:
            eventually(self._heeds_reload, "the master to have started")
            os.kill(self.master.pid, signal.SIGUSR2)
        eventually(lambda: all(self._answering_pid() not in (None, before) for _ in range(5)), "the reload")

    def cli(self, command):
        return ask(self.socket, command)

    def info(self):
        return dict(line.split(": ", 1) for line in self.cli("show info").splitlines() if ": " in line)

    def others_requests(self):
        """An endless count of requests and socket connections, less its own. CumConns would include health checks."""
        return (int(self.info()["CumReq"]) - own for own in itertools.count())

    @property
    def pid(self):
        """The current worker's."""
        return int(self.info()["Pid"])

    @property
    def version(self):
        return tuple(int(part) for part in self.info()["Version"].split("-")[0].split(".")[:2])

    def stats(self):
        """`show stat`, by `PROXY/SERVER`."""
        rows = csv.DictReader(self.cli("show stat").removeprefix("# ").splitlines())
        return {f"{row['pxname']}/{row['svname']}": row for row in rows}

    def status(self, server):
        return self.stats()[server]["status"]

    def sessions(self, server):
        return int(self.stats()[server]["scur"])

    def state(self, server):
        """One server's line of `show servers state`."""
        return _state_of(self.cli("show servers state"), server)

    def admin(self, server):
        """What an operator has set: ready, drain or maint."""
        flags = int(self.state(server)["srv_admin_state"])
        return "maint" if flags & 1 else "drain" if flags & 8 else "ready"

    def weight(self, server):
        return int(self.state(server)["srv_uweight"])
