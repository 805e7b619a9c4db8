"""A web server to stand behind a balancer, and clients for it."""

import contextlib
import http.client
import itertools
import os
import socket
import socketserver
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler

from support.system import free_address


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def setup(self):
        super().setup()
        self.server.connections.add(self.connection)

    def finish(self):
        self.server.connections.discard(self.connection)
        super().finish()

    def do_GET(self):
        web = self.server.web
        _, action, *rest = self.path.split("/")
        if action != "health":
            web.requests += 1
            web.in_flight.add(self)
        else:
            web.on_check()
        if action == "sleep":
            time.sleep(float(rest[0]))
        elif action == "hold":
            web.released.wait(600)
        if web.sends_hints and action != "health":
            self.wfile.write(b"HTTP/1.1 103 Early Hints\r\n\r\n")
            self.wfile.flush()
            time.sleep(0.01)
        fault = web.fault() if action != "health" else None
        if fault == "hang":
            web.released.wait(600)
            fault = None
        web.in_flight.discard(self)
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        if fault in ("close", "reset"):
            self.close_connection = True
            return
        self.send_response({"error": 500, "missing": 404}.get(fault, 200 if web.healthy and not fault else 503))
        self.send_header("Content-Length", str(len(web.name)))
        self.end_headers()
        self.wfile.write(web.name.encode())

    def log_message(self, *_):
        pass


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def handle_error(self, *_):
        """Clients that vanish are part of the tests."""


class Web:
    """Answers with its name. `/sleep/SECONDS` takes that long, and `/hold` lasts until `release()`.

    `fault()` says what befalls a request that is not for `/health`: None, "error", "missing", "unavailable",
    "close", "reset" or "hang". `on_check()` runs before `/health` is answered.
    """

    def __init__(self, name):
        self.name, self.address = name, free_address()
        self.healthy, self.requests, self.in_flight = True, 0, set()
        self.released, self.fault = threading.Event(), lambda: None
        self.sends_hints, self.on_check = False, lambda: None
        self._server = None

    def start(self):
        self._server = _Server(self.address, _Handler)
        self._server.web, self._server.connections = self, set()
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        """Die as a process would, cutting every connection."""
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()
            for connection in list(server.connections):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def release(self):
        self.released.set()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
        self.release()


class Request:
    """A request in flight."""

    def __init__(self, address, path="/", headers=None):
        self._connection = http.client.HTTPConnection(*address, timeout=30)
        self._connection.request("GET", path, headers=headers or {})

    def close(self):
        self._connection.close()

    def answer(self):
        """The name of the server that answered, or None if the request failed."""
        with contextlib.closing(self), contextlib.suppress(OSError, http.client.HTTPException):
            response = self._connection.getresponse()
            return response.read().decode() if response.status == 200 else None
        return None


def every(nth, fault="error"):
    """For `Web.fault`."""
    return itertools.cycle([fault] + [None] * (nth - 1)).__next__
