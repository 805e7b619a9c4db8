"""Where `make` puts things."""

import os
import platform
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / ".build"
VENV = BUILD / "venv"
COLLECTIONS = BUILD / "collections"
THIRD_PARTY = BUILD / "third-party"
INSTALLED = COLLECTIONS / "ansible_collections/sluice/lb"
PROGRAM = INSTALLED / "plugins/bin" / platform.machine() / "sluice"


def _unpacked(program, version):
    return BUILD / program / version / "usr/sbin" / program


if os.environ.get("HAPROXY"):
    DEFAULT_HAPROXY = Path(os.environ["HAPROXY"])
    _banner = subprocess.run([DEFAULT_HAPROXY, "-v"], capture_output=True, text=True, check=True).stdout
    DEFAULT_HAPROXY_VERSION = re.search(r"\d+\.\d+", _banner)[0]
    HAPROXIES = {DEFAULT_HAPROXY_VERSION: DEFAULT_HAPROXY}
else:
    DEFAULT_HAPROXY_VERSION = os.environ.get("HAPROXY_VERSION") or "3.2"
    _versions = sorted({"2.2", "2.6", "3.0", "3.2", DEFAULT_HAPROXY_VERSION})
    HAPROXIES = {version: _unpacked("haproxy", version) for version in _versions}
    DEFAULT_HAPROXY = HAPROXIES[DEFAULT_HAPROXY_VERSION]
RECENT_VERSIONS = [version for version in HAPROXIES if version != "2.2"]

KEEPALIVEDS = {version: _unpacked("keepalived", version) for version in ("2.2", "2.3")}
DEFAULT_KEEPALIVED_VERSION = "2.3"
DEFAULT_KEEPALIVED = KEEPALIVEDS[DEFAULT_KEEPALIVED_VERSION]


def binary(module):
    """The link that makes PROGRAM that module."""
    return PROGRAM.with_name(f"sluice_lb_{module}")
