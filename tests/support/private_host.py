"""A host of the test's own: user, network and mount namespaces, from which no packet can leave."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

from support import modules

HOLDER = Path(__file__).with_name("port_holder.py")
OWN_ADDRESS, PEER_ADDRESS, PEER_ADDRESS_6 = "192.0.2.1", "192.0.2.2", "2001:db8::2"


class PrivateHost(contextlib.ExitStack):
    """`with PrivateHost() as host:`; a command that follows `host.wrapper` runs there, as its root."""

    def __init__(self, unshare=("unshare", "--user", "--map-root-user")):
        super().__init__()
        self._unshare = unshare

    def __enter__(self):
        anchor = self._start([*self._unshare, "--net", "--mount", "sh", "-c", "ip link set lo up && echo && exec cat"])
        assert anchor.stdout.readline(), "cannot make namespaces"
        self.pid = anchor.pid
        self.wrapper = ["nsenter", f"--target={self.pid}", "--user", "--net", "--mount", "--preserve-credentials"]
        return self

    def _start(self, command):
        """The process ends when its standard input is closed."""
        return self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    def sh(self, script):
        done = subprocess.run([*self.wrapper, "sh", "-ec", script], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def try_to_hold(self, name, *sockets):
        """Start a port_holder, whose `allowed` says which of the sockets the kernel let it have."""
        holder = self._start([*self.wrapper, sys.executable, "-IS", HOLDER, name, json.dumps(sockets)])
        holder.allowed = json.loads(holder.stdout.readline())
        return holder

    def hold(self, name, *sockets):
        holder = self.try_to_hold(name, *sockets)
        assert all(holder.allowed), holder.allowed
        return holder

    def peer(self):
        """A second host, at PEER_ADDRESS on a link to this one."""
        peer = self.enter_context(PrivateHost([*self.wrapper, "unshare"]))
        self.sh(f"""
            ip link add eth0 up type veth peer name eth0 netns {peer.pid}
            ip address add {OWN_ADDRESS}/24 dev eth0
            ip address add 2001:db8::1/64 dev eth0 nodad""")
        peer.sh(f"""
            ip link set eth0 up
            ip address add {PEER_ADDRESS}/24 dev eth0
            ip address add {PEER_ADDRESS_6}/64 dev eth0 nodad""")
        return peer

    def drop(self, ports):
        """Ignore TCP packets to these ports, and count them."""
        chain = f"type filter hook input priority 0; tcp dport {ports} counter drop;"
        self.sh(f"nft 'table inet test {{ chain input {{ {chain} }}; }}'")

    def dropped(self):
        return int(self.sh("nft list ruleset").split("packets ")[1].split()[0])

    def start_precheck(self, under=(), **arguments):
        return modules.Running("port_precheck", arguments, [*self.wrapper, *under])

    def precheck(self, under=(), **arguments):
        return self.start_precheck(under, **arguments).result()
