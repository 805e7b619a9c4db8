"""Real servers and clients, to learn which ports a client reaches. Both take a JSON list of [address, port, protocol].

`serve` answers at each with its index, until its standard input closes. `call` prints the answer from each.
"""

import json
import select
import socket
import sys


def opened(address, protocol):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.socket(family, socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM)


def serve(places):
    servers = [opened(address, protocol) for address, _, protocol in places]
    for server, (address, port, protocol) in zip(servers, places, strict=True):
        server.bind((address, port))
        if protocol == "tcp":
            server.listen()
    print(flush=True)
    while (ready := select.select([sys.stdin, *servers], [], [])[0][0]) is not sys.stdin:
        answer = b"%d" % servers.index(ready)
        if ready.type == socket.SOCK_DGRAM:
            ready.sendto(answer, ready.recvfrom(1)[1])
        else:
            with ready.accept()[0] as client:
                client.send(answer)


def call(places):
    for address, port, protocol in places:
        with opened(address, protocol) as client:
            client.settimeout(60)
            client.connect((address, port))
            if protocol == "udp":
                client.send(b"?")
            print(client.recv(16).decode())


if __name__ == "__main__":
    {"serve": serve, "call": call}[sys.argv[1]](json.loads(sys.argv[2]))
