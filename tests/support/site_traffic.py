"""The web servers and the clients of a `Site`, as a program in its network. It answers each line with one of JSON."""

import contextlib
import json
import sys

from support.load import Load
from support.web import Request, Web

SERVERS = "192.0.2.10"


def mixed_load(addresses, clients):
    """So many clients with new connections, as many with keep-alive, and half as many slow ones."""
    fast, slow = ["/"] * clients, ["/sleep/2"] * (clients // 2)
    return [Load(addresses, fast), Load(addresses, fast, keep_alive=True), Load(addresses, slow)]


def answer(address):
    with contextlib.suppress(OSError):
        return Request(address).answer()


def main():
    web, loads, held = Web("web"), [], []
    web.address = (SERVERS, 8080)
    web.start()
    running = contextlib.ExitStack()
    for command, *words in map(str.split, sys.stdin):
        addresses, reply = [(host, 80) for host in words], None
        if command == "start":
            clients, addresses = int(words[0]), addresses[1:]
            loads = [running.enter_context(load) for load in mixed_load(addresses, clients)]
        elif command == "stop":
            running.close()
            reply = [sum(load.sent for load in loads), [failure for load in loads for failure in load.failures]]
        elif command == "ask":
            reply = answer(addresses[0])
        elif command == "hold":
            held.append(Request(addresses[0], "/hold"))
        elif command == "release":
            web.release()
            reply = [request.answer() for request in held]
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
