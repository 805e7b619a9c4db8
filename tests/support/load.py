"""Steady traffic that counts its failures."""

import collections
import contextlib
import http.client
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from support.web import Request

MAX_SECONDS = 3600


class Load:
    """`with Load(addresses) as load:` runs one client per path and address. No request is retried."""

    def __init__(self, addresses, paths=("/", "/sleep/0.1", "/sleep/0.5"), keep_alive=False, headers=None):
        self.failures, self.answers = [], collections.Counter()
        self._keep_alive, self._headers = keep_alive, headers or {}
        self._stop, self._lock = threading.Event(), threading.Lock()
        clients = itertools.product(addresses, paths)
        self._threads = [threading.Thread(target=self._client, args=client, daemon=True) for client in clients]

    @property
    def sent(self):
        return self.answers.total() + len(self.failures)

    def _client(self, address, path):
        end = time.monotonic() + MAX_SECONDS
        connection = http.client.HTTPConnection(*address, timeout=30)
        while not self._stop.wait(0.02) and time.monotonic() < end:
            try:
                connection.request("GET", path, headers=self._headers)
                response = connection.getresponse()
                body = response.read().decode()
                if response.status != 200:
                    raise http.client.HTTPException(f"status {response.status}")
                with self._lock:
                    self.answers[body] += 1
            except (OSError, http.client.HTTPException) as error:
                self.failures.append(f"{path}: {error!r}")
                connection.close()
            if not self._keep_alive:
                connection.close()
        connection.close()

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()


@contextlib.contextmanager
def paced(addresses, per_second):
    """Requests at a fixed rate, however they are answered, to each address in turn."""
    stop = threading.Event()

    def send():
        began = time.monotonic()
        with ThreadPoolExecutor(500) as clients:
            for number, address in enumerate(itertools.cycle(addresses)):
                if stop.wait(began + number / per_second - time.monotonic()):
                    return
                clients.submit(lambda to: Request(to).answer(), address)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        stop.set()
        sender.join()
