"""Sockets that misbehave as a real HAProxy will not, and an agent."""

import contextlib
import socketserver
import threading

from support.haproxy import ask
from support.system import free_address


@contextlib.contextmanager
def serving(address, handle):
    """Call `handle(connection)` for each client of a Unix path or a TCP address."""
    is_tcp = isinstance(address, tuple)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                handle(self.request)

    class Server(socketserver.ThreadingTCPServer if is_tcp else socketserver.ThreadingUnixStreamServer):
        daemon_threads = True

    with Server(address if is_tcp else str(address), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield address if is_tcp else str(address)
        finally:
            server.shutdown()


def relay(path, socket, meddle):
    """Stand before a real socket. `meddle(line, forward)` returns the reply to a line of commands."""

    def handle(connection):
        line = connection.makefile().readline().strip()
        connection.sendall(meddle(line, lambda: ask(socket, line)).encode())

    return serving(path, handle)


def agent(answer):
    """`answer` is a text, or a function that gives the one of the moment."""
    now = answer if callable(answer) else lambda: answer
    return serving(free_address(), lambda connection: connection.sendall(f"{now()}\n".encode()))
