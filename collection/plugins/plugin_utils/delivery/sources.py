# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Compiles the Rust sources that an install from git brings in place of a binary."""

from __future__ import annotations

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from ansible.errors import AnsibleActionFail
from ansible.utils.display import Display

PROGRAM = "sluice"
# As in the Makefile: static and position-independent.
RUST_FLAGS = "-Ctarget-feature=+crt-static\x1f-Clink-arg=-specs=modules/sluice/static-pie.specs"
COMPILE_SECONDS = 3600
# Installs of different commits may share the cache, so a new build removes only builds older than this.
KEEP_SECONDS = 30 * 24 * 3600
USE_THE_TARBALL = "install the release tarball, which needs no compiler"


class Sources:
    def __init__(self, root: Path) -> None:
        self._root = root
        cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
        self._builds = (cache if cache.is_absolute() else Path.home() / ".cache") / "sluice.lb" / "builds"
        self.output = self._builds / self._digest()

    def compile(self, architecture: str) -> None:
        """Put the binary in `output/ARCHITECTURE`, unless another task has."""
        try:
            self._builds.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._builds.mkdir(0o700, exist_ok=True)
            with (self._builds / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not (self.output / architecture).is_dir():
                    self._compile(architecture)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise AnsibleActionFail(
                f"cannot compile sluice.lb into {self._builds}: {error}. "
                f"XDG_CACHE_HOME moves that folder; or {USE_THE_TARBALL}."
            ) from error

    def _digest(self) -> str:
        digest = hashlib.sha256()
        files = [self._root / "Cargo.toml", self._root / "Cargo.lock"]
        for pattern in ("Cargo.toml", "*.specs", "src/**/*"):
            files += sorted(self._root.glob(f"modules/*/{pattern}"))
        for file in filter(Path.is_file, files):
            digest.update(b"\0".join([bytes(file.relative_to(self._root)), file.read_bytes(), b""]))
        return digest.hexdigest()[:32]

    def _compile(self, architecture: str) -> None:
        cargo = shutil.which("cargo") or shutil.which("cargo", path=Path.home() / ".cargo" / "bin")
        if not cargo:
            raise AnsibleActionFail(
                "sluice.lb was installed from git, so it compiles its modules on first use, but cargo is not on "
                f"the controller's PATH. Install Rust (https://rustup.rs) and a C compiler, or {USE_THE_TARBALL}."
            )
        Display().warning(
            f"sluice.lb was installed from git: compiling its modules for {architecture} into {self.output}. "
            "This happens once and takes a few minutes."
        )
        self._remove_old_builds()
        with tempfile.TemporaryDirectory(prefix="work-", dir=self._builds) as work:
            built = self._run_cargo(cargo, architecture, Path(work, "target"))
            staged = Path(work, architecture)
            staged.mkdir(0o700)
            shutil.copy(built / PROGRAM, staged)
            self.output.mkdir(0o700, exist_ok=True)
            staged.rename(self.output / architecture)

    def _run_cargo(self, cargo: str, architecture: str, folder: Path) -> Path:
        target = f"{architecture}-unknown-linux-gnu"
        environment = {**os.environ, "CARGO_ENCODED_RUSTFLAGS": RUST_FLAGS}
        advice = "Correct that"
        if (platform.system(), platform.machine()) != ("Linux", architecture):
            linker = f"{architecture}-linux-gnu-gcc"
            environment.setdefault(f"CARGO_TARGET_{target.upper().replace('-', '_')}_LINKER", linker)
            advice = f"Compiling for another platform needs `rustup target add {target}` and {linker}. Add those"
        done = subprocess.run(
            [cargo, "build", "--quiet", "--release", "--locked", "--target", target, "--target-dir", str(folder)],
            cwd=self._root,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=COMPILE_SECONDS,
            check=False,
        )
        if done.returncode:
            errors = done.stderr.decode(errors="replace").strip()[-2000:]
            raise AnsibleActionFail(
                f"cargo could not compile sluice.lb for {architecture}:\n{errors}\n{advice}, or {USE_THE_TARBALL}."
            )
        return folder / target / "release"

    def _remove_old_builds(self) -> None:
        """Called under the lock, so any work folder is that of a killed run."""
        for folder in filter(Path.is_dir, self._builds.iterdir()):
            old = folder != self.output and folder.stat().st_mtime < time.time() - KEEP_SECONDS
            if old or folder.name.startswith("work-"):
                shutil.rmtree(folder, ignore_errors=True)
