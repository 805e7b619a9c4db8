"""The keys and ciphers that an HTTPS probe gets along with, on a real HAProxy."""

import subprocess

import pytest
import yaml

from support.haproxy import HAProxy, at
from support.modules import failed, ok, run
from support.paths import ROOT
from support.rollouts import OWNER
from support.system import free_address

KEYS = {
    "rsa": ["rsa:2048"],
    "rsa-pss": ["rsa-pss", "-pkeyopt", "rsa_keygen_bits:2048"],
    "p-521": ["ec", "-pkeyopt", "ec_paramgen_curve:P-521"],
    "ed25519": ["ed25519"],
}
TLS_12, TLS_13 = "ssl-max-ver TLSv1.2", "ssl-min-ver TLSv1.3"
VERSION = yaml.safe_load((ROOT / "collection/galaxy.yml").read_text())["version"]


def probe(folder, key, options):
    """The result of restoring a server that has such a key, and that refuses any User-Agent but ours."""
    command = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=other", "-keyout", "-", "-newkey", *KEYS[key]]
    (folder / "site.pem").write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    address = at(free_address())
    proxies = f"""
frontend server
 bind {address} ssl crt {folder}/site.pem {options}
 http-request return status 200 if {{ req.fhdr(user-agent) -m str sluice.lb/{VERSION} }}
 http-request return status 403
backend www
 server a {address}
"""
    with HAProxy(proxies) as lb:
        arguments = OWNER | {
            "balancer": {"socket": lb.socket, "record_dir": str(folder / "record")},
            "servers": [{"host": "a", "server": "a", "probe_path": "/", "probe_https": True}],
            "min_available": 0,
        }
        ok(run("internal_rolling_step", arguments | {"step": "drain"}))
        return run("internal_rolling_step", arguments | {"step": "restore", "timeout": 0})


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("rsa-pss", TLS_13),
        ("p-521", TLS_13),
        ("p-521", TLS_12),
        ("p-521", f"{TLS_13} curves P-521"),
        ("p-521", f"{TLS_12} curves P-521"),
        ("ed25519", TLS_12),
        ("rsa", f"{TLS_13} ciphersuites TLS_CHACHA20_POLY1305_SHA256"),
    ],
)
def test_the_probe_passes(folder, key, options):
    ok(probe(folder, key, options))


def test_an_rsa_pss_key_under_tls_12_fails_with_its_cure(folder):
    failed(probe(folder, "rsa-pss", TLS_12), "an RSA-PSS key needs TLS 1.3")
