"""The web servers and the clients of a `Site`, as a program in its network. It answers each line with one of JSON."""

import contextlib
import json
import sys

from support.load import Load
from support.web import Request, Web

SERVERS = "192.0.2.10"


def mixed_load(addresses):
    """Eight clients with new connections, eight with keep-alive, and four slow ones."""
    return [Load(addresses, ["/"] * 8), Load(addresses, ["/"] * 8, keep_alive=True), Load(addresses, ["/sleep/2"] * 4)]


def answer(address):
    with contextlib.suppress(OSError):
        return Request(address).answer()


def main():
    web, loads, held = Web("web"), [], []
    web.address = (SERVERS, 8080)
    web.start()
    running = contextlib.ExitStack()
    for command, *hosts in map(str.split, sys.stdin):
        addresses, reply = [(host, 80) for host in hosts], None
        if command == "start":
            loads = [running.enter_context(load) for load in mixed_load(addresses)]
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
