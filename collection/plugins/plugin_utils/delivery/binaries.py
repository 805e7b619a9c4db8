# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Finds a module's binaries on the controller: shipped in the tarball, or compiled from a git install."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

from ansible.errors import AnsibleActionFail
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.sources import Sources

COLLECTION = Path(__file__).parents[3]
SHIPPED = COLLECTION / "plugins" / "bin"
# By what `uname -sm` prints.
ARCHITECTURES = {"Linux x86_64": "x86_64", "Linux aarch64": "aarch64"}


class Binary(NamedTuple):
    """A release holds PATH.xz, and its hash and size in PATH.sum: gzip alone would not fit in 10 MB."""

    path: Path
    platform: str
    size: int
    sha256: str

    @staticmethod
    def exists(path: Path) -> bool:
        return path.is_file() or path.with_suffix(".xz").is_file()

    @staticmethod
    @functools.cache
    def read(path: Path, platform: str) -> Binary:
        if not path.is_file():
            sha256, size = path.with_suffix(".sum").read_text().split()
            return Binary(path, platform, int(size), sha256)
        content = path.read_bytes()
        return Binary(path, platform, len(content), hashlib.sha256(content).hexdigest())

    def content(self) -> bytes:
        if self.path.is_file():
            return self.path.read_bytes()
        try:
            import lzma
        except ImportError:
            raise AnsibleActionFail(
                "sluice.lb's binaries are packed with xz, and the controller's Python was built without lzma. "
                "Run Ansible on a Python that has it."
            ) from None
        return lzma.decompress(self.path.with_suffix(".xz").read_bytes())

    @property
    def family(self) -> str:
        """What the names of all its versions start with. Machines of both kinds may share a home."""
        return f"{self.path.name}-{ARCHITECTURES[self.platform]}-"

    @property
    def name(self) -> str:
        """Its name on a target."""
        return self.family + self.sha256[:32]


class Binaries:
    """One module's binaries."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._sources = _sources()

    def at_hand(self) -> list[Binary]:
        """Those that need no compiling."""
        paths = {platform: self._path(architecture) for platform, architecture in ARCHITECTURES.items()}
        return [Binary.read(path, platform) for platform, path in paths.items() if Binary.exists(path)]

    def obtain(self, platform: str) -> Binary:
        if platform not in ARCHITECTURES:
            raise AnsibleActionFail(
                f"sluice.lb.{self._module} runs on Linux on x86_64 or aarch64, and this target is {platform}. "
                "If the task is meant for a load balancer, check its delegate_to."
            )
        architecture = ARCHITECTURES[platform]
        if self._sources and not Binary.exists(self._path(architecture)):
            self._sources.compile(architecture)
        if not Binary.exists(self._path(architecture)):
            raise AnsibleActionFail(
                f"this copy of sluice.lb has no {self._module} binary for {architecture}. "
                "Install a tarball made by `make release`, which has both x86_64 and aarch64."
            )
        return Binary.read(self._path(architecture), platform)

    def _path(self, architecture: str) -> Path:
        return (self._sources.output if self._sources else SHIPPED) / architecture / f"sluice_lb_{self._module}"


@functools.cache
def _sources() -> Sources | None:
    from_git = not SHIPPED.is_dir() and (COLLECTION / "Cargo.lock").is_file()
    return Sources(COLLECTION) if from_git else None
