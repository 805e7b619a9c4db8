"""A DNS server on loopback, for HAProxy's `resolvers`."""

import socket
import socketserver
import struct
import threading

from support.system import free_address

A, SRV = 1, 33
HEADER = struct.Struct("!6H")
AUTHORITATIVE_ANSWER = 0x8580
# A name can be a pointer to an earlier one.
THE_QUESTIONS_NAME = struct.pack("!H", 0xC000 | HEADER.size)


def _record(name, kind, data):
    return name + struct.pack("!HHIH", kind, 1, 0, len(data)) + data


def _name_of(ip):
    labels = [ip.replace(".", "-"), "test", ""]
    return b"".join(bytes([len(label)]) + label.encode() for label in labels)


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        query, channel = self.request
        end = query.index(0, HEADER.size) + 5
        question = query[HEADER.size : end]
        (kind,) = struct.unpack("!H", question[-4:-2])
        hosts, answers, additional = self.server.hosts, [], []
        if kind == A:
            named = [host for host in hosts if question.startswith(_name_of(host[0]))]
            answers = [_record(THE_QUESTIONS_NAME, A, socket.inet_aton(ip)) for ip, _ in named or hosts]
        elif kind == SRV:
            for ip, port in hosts:
                answers.append(_record(THE_QUESTIONS_NAME, SRV, struct.pack("!3H", 0, 256, port) + _name_of(ip)))
                additional.append(_record(_name_of(ip), A, socket.inet_aton(ip)))
        header = HEADER.pack(int.from_bytes(query[:2]), AUTHORITATIVE_ANSWER, 1, len(answers), 0, len(additional))
        channel.sendto(b"".join([header, question, *answers, *additional]), self.client_address)


class Nameserver(socketserver.UDPServer):
    """Answers for any name with its `hosts`, a list of (IP, port), in their order."""

    def __init__(self, hosts):
        super().__init__(free_address(), _Handler)
        self.hosts = hosts

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
