"""Reloads under load, with a server held out. Exits non-zero if a request is lost, or reaches that server."""

import argparse
import sys
import time

from support.farm import Farm
from support.load import Load
from support.modules import ok
from support.paths import HAPROXIES, RECENT_VERSIONS

PROXIES = """
listen http
    bind {front}
    # A retry would hide a request that was sent to the wrong server.
    retries 0
    load-server-state-from-file global
    option idle-close-on-response
    option httpchk GET /health
    default-server check inter 200
    server web1 {web1}
    server web2 {web2}
    server web3 {web3}
"""


def soak(version, reloads):
    """Whether all went well."""
    began, warnings = time.monotonic(), []
    with Farm(PROXIES, HAPROXIES[version], global_lines="server-state-file {folder}/state") as farm:
        farm.lb.cli("disable server http/web1")
        with (
            Load([farm.front], ["/", "/", "/sleep/0.05", "/sleep/0.2"]) as http,
            Load([farm.front], ["/", "/sleep/0.1"], keep_alive=True) as keep_alive,
        ):
            for _ in range(reloads):
                warnings += ok(farm.run("haproxy_reload", state_file=str(farm.lb.folder / "state"))).get("warnings", [])
                time.sleep(0.1)
    lost = http.failures + keep_alive.failures
    print(
        f"HAProxy {version}: {reloads} reloads in {time.monotonic() - began:.0f} s; {http.sent + keep_alive.sent} "
        f"requests, {len(lost)} lost, {farm.web1.requests} to the server that is out; {len(warnings)} warnings",
        *lost[:10],
        *warnings[:10],
        sep="\n  ",
    )
    return not (lost or warnings or farm.web1.requests)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--reloads", type=int, default=200)
options = parser.parse_args()
# 2.2 lacks `idle-close-on-response`, without which a reload itself closes idle keep-alive connections.
passed = [soak(version, options.reloads) for version in RECENT_VERSIONS]
sys.exit(not all(passed))
