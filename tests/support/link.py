"""A network link on loopback that can be slow, or be cut."""

import contextlib
import queue
import socket
import threading
import time

from support.system import free_address


class Link:
    """`with Link(target) as link:` forwards `link.address` to `target`, adding `round_trip` seconds."""

    def __init__(self, target, round_trip=0.0):
        self.address, self._target, self._delay = free_address(), target, round_trip / 2
        self._sockets = []
        self.refusals = 0  # how many of the next connections to close at once
        self.cut_after = None  # bytes from the client

    def __enter__(self):
        self._listener = socket.create_server(self.address)
        _spawn(self._accept)
        return self

    def __exit__(self, *_):
        _close(self._listener)
        self.cut()

    def cut(self):
        """Drop every open connection. New ones work."""
        while self._sockets:
            _close(self._sockets.pop())

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if self.refusals:
                    self.refusals -= 1
                    client.close()
                    continue
                server = socket.create_connection(self._target)
                self._sockets += [client, server]
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    in_flight = queue.SimpleQueue()
                    _spawn(self._receive, source, in_flight, source is client)
                    _spawn(self._deliver, in_flight, sink)

    def _receive(self, source, in_flight, from_client):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if from_client and self.cut_after is not None:
                    self.cut_after -= len(data)
                    if self.cut_after < 0:
                        self.cut_after = None
                        self.cut()
                in_flight.put((time.monotonic() + self._delay, data))
        in_flight.put(None)

    @staticmethod
    def _deliver(in_flight, sink):
        with contextlib.suppress(OSError):
            for due, data in iter(in_flight.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def _spawn(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _close(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
