"""Debian's keepalived, in the emulated machine."""

import contextlib

from support.paths import DEFAULT_KEEPALIVED
from support.system import eventually

FOLDER = "/run/holds"
CHECK = """HTTP_GET {
url {
path /health
status_code 200
}
connect_port 80
connect_timeout 20
retry 0
delay_before_retry 0.5
}
"""


def track_file(name):
    return f"track_file {name} {{\nfile {FOLDER}/{name}\n}}\n"


def real_server(address, port=80, weight=5, hold=None, inhibit=None, hold_weight=0, check=CHECK):
    """With a `hold`, which names a track file, it has inhibit_on_failure unless told otherwise."""
    lines = f"weight {weight}\n{check}"
    if inhibit or (hold and inhibit is None):
        lines += "inhibit_on_failure\n"
    if hold:
        lines += f"FILE_CHECK {{\ntrack_file {hold}\nweight {hold_weight}\n}}\n"
    return f"real_server {address} {port} {{\n{lines}}}\n"


def virtual_server(name, *servers, settings="lb_kind NAT\nprotocol TCP"):
    return f"virtual_server {name} {{\ndelay_loop 0.5\nwarmup 0\nlb_algo rr\n{settings}\n{''.join(servers)}}}\n"


class Keepalived:
    """Its checks ask a server of the `network` for /health."""

    def __init__(self, director, network, binary=DEFAULT_KEEPALIVED):
        self._director, self._network, self._pid = director, network, None
        self.binary = binary.resolve()
        director.run(f"ipvsadm -C; rm -rf {FOLDER}; mkdir -p {FOLDER} /run/dumps")
        self._heal_all()

    def start(self, *blocks, wrapper="env TMPDIR=/run/dumps", options=""):
        """Without `blocks`, it keeps its configuration."""
        if blocks:
            self._director.run(f"cat >/run/keepalived.conf <<'END'\n{''.join(blocks)}END")
        self._pid = self._director.run(f"""
            : >/run/keepalived.log
            {wrapper} {self.binary} -nlGD -f /run/keepalived.conf {options} >>/run/keepalived.log 2>&1 &
            echo $!
        """).strip()
        self._await(lambda log: "Startup complete" in log)

    def reload(self):
        done = self.log().count("Activating BFD healthchecker")
        self._director.run(f"kill -HUP {self._pid}")
        self._await(lambda log: log.count("Activating BFD healthchecker") > done)

    def stop(self):
        if self._pid:
            self._director.run(f"kill {self._pid}")
            eventually(lambda: not self._director.run(f"test ! -e /proc/{self._pid}/exe || echo runs"), timeout=60)
            self._pid = None

    def log(self):
        return self._director.run("cat /run/keepalived.log")

    def _await(self, condition):
        try:
            eventually(lambda: condition(self.log()), timeout=120)
        except TimeoutError as error:
            raise AssertionError(self.log()) from error

    @contextlib.contextmanager
    def noticing(self, name, event):
        """On leaving, waits until a check of that server has newly logged "failed" or "succeed"."""
        address = f"[{self._network.addresses[name]}]"

        def count(log):
            return sum(address in line and event in line for line in log.splitlines())

        before = count(self.log())
        yield
        self._await(lambda log: count(log) > before)

    def sicken(self, name):
        """Fails the check, while the server still takes connections."""
        with self.noticing(name, "failed"):
            self._director.run(f"rm /run/{name}/health")

    def heal(self, name):
        with self.noticing(name, "succeed"):
            self._director.run(f"echo ok >/run/{name}/health")

    def _heal_all(self):
        self._director.run("; ".join(f"echo ok >/run/{name}/health" for name in self._network.addresses))

    def holds(self):
        return self._director.run(f"ls -A {FOLDER}").split()

    def weights(self, service):
        """By the server's name. One that is not in the table is missing."""
        names = {address: name for name, address in self._network.addresses.items()}
        rules = [rule.split() for rule in self._director.rules() if rule.startswith(f"-a -t {service} ")]
        return {names[rule[4].split(":")[0]]: int(rule[7]) for rule in rules}

    def close(self):
        self.stop()
        self._director.run("ipvsadm -C")
        assert "died" not in self.log()
