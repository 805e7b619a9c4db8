"""HTTP and HTTPS probes of servers behind a real HAProxy."""

import contextlib
import socket
import subprocess

import pytest

from support.haproxy import HAProxy, at
from support.modules import failed, ok, run
from support.rollouts import OWNER
from support.system import eventually, free_address, scratch
from support.web import Request, Web

KEYS = {"rsa": ["rsa:2048"], "ecdsa": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"]}
TLS_PORTS = {
    "1.3": ("ecdsa", "ssl-min-ver TLSv1.3"),
    "1.3 p-256": ("ecdsa", "ssl-min-ver TLSv1.3 curves P-256"),
    "1.3 p-384 aes-256": ("rsa", "ssl-min-ver TLSv1.3 curves P-384 ciphersuites TLS_AES_256_GCM_SHA384"),
    "1.2 ecdsa": ("ecdsa", "ssl-max-ver TLSv1.2"),
    "1.2 rsa p-256": ("rsa", "ssl-max-ver TLSv1.2 curves P-256"),
}


def step(lb, name, probe, wrapper=(), **more):
    balancer = {"socket": lb.socket, "record_dir": str(lb.folder / "record")}
    servers = [{"host": "a", "server": "a", **probe}]
    arguments = {"step": name, "balancer": balancer, "servers": servers, "min_available": 0, **more}
    return run("internal_rolling_step", OWNER | arguments, wrapper)


def self_signed(folder, kind):
    """A key and its certificate, for a name that no test asks for."""
    command = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=other", "-keyout", "-", "-newkey", *KEYS[kind]]
    (folder / kind).write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    return folder / kind


class Site(contextlib.ExitStack):
    """One HAProxy is both the balancer and the server `www/a`, which has several ports and logs each request."""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(scratch())
            certificates = {kind: self_signed(folder, kind) for kind in KEYS}
            self._log = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            self._log.bind(str(folder / "log"))
            self._log.settimeout(60)
            self.ports = {"plain": free_address()}
            self.ports |= {name: (self.ports["plain"][0], 20000 + number) for number, name in enumerate(TLS_PORTS)}
            binds = "".join(
                f" bind {at(self.ports[name])} ssl crt {certificates[kind]} {options}\n"
                for name, (kind, options) in TLS_PORTS.items()
            )
            proxies = f"""
frontend server
 bind {at(self.ports["plain"])}
{binds}
 log {folder}/log format raw local0 info info
 option dontlognull
 http-request set-var(txn.host) req.fhdr(host)
 http-request set-log-level silent unless {{ path /ready }}
 log-format "%HU %[ssl_fc_sni] %[var(txn.host)]"
 http-request return status 200
backend www
 server a {at(self.ports["plain"])}
"""
            self.lb = stack.enter_context(HAProxy(proxies))
            self.push(stack.pop_all())
        return self

    def roll(self, port, wrapper=(), **probe):
        """The result of restoring the server with one probe of that port."""
        probe = {"probe_path": "/", "probe_port": self.ports[port][1], **probe}
        ok(step(self.lb, "drain", probe))
        return step(self.lb, "restore", probe, wrapper, timeout=0)

    def seen(self):
        """The SNI and Host of the next request for /ready."""
        while not (line := self._log.recv(4096).decode()).startswith("/ready "):
            pass
        return line.split()[1:]


@pytest.fixture(scope="module")
def site():
    with Site() as started:
        yield started


def test_a_checked_server_stays_out_until_its_probe_passes():
    with Web("a") as a, Web("b") as b:
        front, probe = free_address(), {"probe_path": "/health"}
        servers = "".join(f" server {web.name} {at(web.address)} check inter 100ms\n" for web in (a, b))
        with HAProxy(f"listen www\n bind {at(front)}\n{servers}") as lb:
            # HAProxy's own check only connects, so it stays green.
            a.healthy = False
            eventually(lambda: lb.stats()["www/a"]["check_status"].endswith("L4OK"))
            ok(step(lb, "drain", probe))
            ok(step(lb, "start", probe))
            assert "answered 503" in failed(step(lb, "restore", probe, timeout=0))["sick"]["a"]
            assert [Request(front).answer() for _ in range(4)] == ["b"] * 4
            assert (lb.admin("www/a"), a.requests) == ("maint", 0)
            a.healthy = True
            ok(step(lb, "restore", probe))
            assert {Request(front).answer() for _ in range(4)} == {"a", "b"}


@pytest.mark.parametrize("port", TLS_PORTS)
def test_https_takes_a_self_signed_certificate_and_names_the_host(site, port):
    ok(site.roll(port, probe_path="/ready", probe_https=True, probe_host="app.example:8443"))
    assert (site.seen(), site.lb.admin("www/a")) == (["app.example", "app.example:8443"], "ready")


def test_an_address_is_sent_as_host_and_never_as_sni(site):
    ok(site.roll("1.3", probe_path="/ready", probe_https=True))
    assert site.seen() == ["-", at(site.ports["1.3"])]
    ok(site.roll("1.3", probe_path="/ready", probe_https=True, probe_host="::1"))
    assert site.seen() == ["-", "[::1]"]


def test_plain_http_names_the_host_and_ignores_proxies(site):
    proxies = [f"{name}=http://{at(free_address())}" for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY")]
    ok(site.roll("plain", ["env", *proxies], probe_path="/ready", probe_host="app.example"))
    assert site.seen() == ["-", "app.example"]


@pytest.mark.parametrize(("port", "https", "cause"), [("1.3", False, "HTTPS"), ("plain", True, "plain HTTP")])
def test_the_wrong_protocol_is_named(site, port, https, cause):
    failed(site.roll(port, probe_https=https), f"the port may expect {cause}")
    assert site.lb.admin("www/a") == "maint"
    ok(site.roll(port, probe_https=not https))


def test_bad_options_are_refused_before_any_change():
    with HAProxy(f"backend www\n server a {at(free_address())}") as lb:
        for host in ["", "a b", "a\r\nCookie: b", "https://a", "a/b", "user@a", "a:65536"]:
            probe = {"probe_path": "/", "probe_host": host}
            failed(step(lb, "drain", probe), "probe_host", "is not a name or an address")
        for probe in [{"probe_https": True}, {"probe_host": "a"}]:
            failed(step(lb, "drain", probe), "need a probe_path")
        assert (lb.admin("www/a"), (lb.folder / "record").exists()) == ("ready", False)
