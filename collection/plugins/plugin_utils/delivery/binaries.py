# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Finds the binary on the controller: shipped in the tarball, or compiled from a git install."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

from ansible.errors import AnsibleActionFail
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.sources import PROGRAM, Sources

COLLECTION = Path(__file__).parents[3]
SHIPPED = COLLECTION / "plugins" / "bin"
# By what `uname -sm` prints.
ARCHITECTURES = {"Linux x86_64": "x86_64", "Linux aarch64": "aarch64"}


class Binary(NamedTuple):
    """The program that contains every module, for one platform."""

    path: Path
    platform: str
    size: int
    sha256: str

    @staticmethod
    @functools.cache
    def read(path: Path, platform: str) -> Binary:
        content = path.read_bytes()
        return Binary(path, platform, len(content), hashlib.sha256(content).hexdigest())

    @property
    def name(self) -> str:
        """Its name in a target's cache. It includes the architecture, since different machines may share a home."""
        return f"{PROGRAM}-{ARCHITECTURES[self.platform]}-{self.sha256[:32]}"

    @property
    def gzipped(self) -> Path:
        """The tarball's compressed copy. It is named by the hash, so it cannot be mistaken for another build's."""
        return self.path.with_name(f"{self.sha256}.gz")

    def name_as(self, module: str) -> str:
        """The file name that makes the binary run as `module`. It has the hash because Ansible caches by name."""
        return f"sluice_lb_{ARCHITECTURES[self.platform]}_{self.sha256[:32]}_{module}"


def at_hand() -> list[Binary]:
    """The binaries that exist already, and so need no compiling."""
    paths = {platform: _path(architecture) for platform, architecture in ARCHITECTURES.items()}
    return [Binary.read(path, platform) for platform, path in paths.items() if path.is_file()]


def obtain(platform: str, module: str) -> Binary:
    if platform not in ARCHITECTURES:
        raise AnsibleActionFail(
            f"sluice.lb.{module} runs on Linux on x86_64 or aarch64, and this target is {platform}. "
            "If the task is meant for a load balancer, check its delegate_to."
        )
    for binary in at_hand():
        if binary.platform == platform:
            return binary
    architecture = ARCHITECTURES[platform]
    sources = _sources()
    if not sources:
        raise AnsibleActionFail(
            f"this copy of sluice.lb has no {module} binary for {architecture}. "
            "Install a tarball made by `make release`, which has both x86_64 and aarch64."
        )
    sources.compile(architecture)
    return Binary.read(_path(architecture), platform)


def _path(architecture: str) -> Path:
    sources = _sources()
    return (sources.output if sources else SHIPPED) / architecture / PROGRAM


@functools.cache
def _sources() -> Sources | None:
    from_git = not SHIPPED.is_dir() and (COLLECTION / "Cargo.lock").is_file()
    return Sources(COLLECTION) if from_git else None
