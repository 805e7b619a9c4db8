"""A process that holds sockets until its standard input closes. Its arguments are a name, and a JSON list.

Each item has `host` and `port`, and may have `kind` (a function below), `v6_only`, `device`, `reuse_port` and `count`.
It prints, for each item whether the kernel allowed it.
"""

import errno
import json
import resource
import socket
import sys
from pathlib import Path

PEER = ("127.0.0.1", 9)
held = []


def opened(item, kind=socket.SOCK_STREAM, reuse=False):
    family, *_, address = socket.getaddrinfo(item["host"], item["port"], flags=socket.AI_NUMERICHOST)[0]
    held.append(new := socket.socket(family, kind))
    new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse)
    new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, item.get("reuse_port", False))
    if "v6_only" in item:
        new.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, item["v6_only"])
    if "device" in item:
        new.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, item["device"].encode())
    new.bind(address)
    return new


def tcp(item):
    listener = opened(item, reuse=True)
    listener.listen(4096)
    return listener


def udp(item):
    opened(item, socket.SOCK_DGRAM)


def connected_udp(item):
    opened(item, socket.SOCK_DGRAM).connect(PEER)


def bound(item):
    opened(item)


def outgoing(item):
    """A connection to PEER from a port bound by number."""
    opened(item).connect(PEER)


def ephemeral(item):
    """A connection to PEER from a port that the kernel picks, and is left no choice in."""
    setting = Path("/proc/sys/net/ipv4/ip_local_port_range")
    usual = setting.read_text()
    setting.write_text(f"{item['port']} {item['port']}")
    held.append(socket.create_connection(PEER))
    setting.write_text(usual)


def busy(item):
    """A listener, with both ends of `count` connections."""
    listener = tcp(item)
    for _ in range(item.get("count", 1)):
        held.extend([socket.create_connection(listener.getsockname()), listener.accept()[0]])
    return listener


def leftover(item):
    """An accepted connection that has outlived its listener."""
    busy(item).close()


def time_wait(item):
    leftover(item)
    held.pop().close()
    held.pop().close()


def allowed(item):
    try:
        globals()[item.get("kind", "tcp")](item)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True


if __name__ == "__main__":
    Path("/proc/self/comm").write_text(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    print(json.dumps([allowed(item) for item in json.loads(sys.argv[2])]), flush=True)
    sys.stdin.read()
