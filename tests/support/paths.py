"""Where `make` puts things."""

import os
import platform
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / ".build"
VENV = BUILD / "venv"
COLLECTIONS = BUILD / "collections"
THIRD_PARTY = BUILD / "third-party"
INSTALLED = COLLECTIONS / "ansible_collections/sluice/lb"
PROGRAM = INSTALLED / "plugins/bin" / platform.machine() / "sluice"

if os.environ.get("HAPROXY"):
    HAPROXIES = {"custom": Path(os.environ["HAPROXY"])}
    DEFAULT_HAPROXY = HAPROXIES["custom"]
else:
    HAPROXIES = {version: BUILD / "haproxy" / version / "usr/sbin/haproxy" for version in ("2.2", "2.6", "3.0")}
    DEFAULT_HAPROXY = HAPROXIES["2.6"]
RECENT_VERSIONS = [version for version in HAPROXIES if version != "2.2"]


def binary(module):
    """The link that makes PROGRAM that module."""
    return PROGRAM.with_name(f"sluice_lb_{module}")
