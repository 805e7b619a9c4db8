# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The action behind every module: runs the module's binary on the target."""

from __future__ import annotations

import platform
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.plugins.loader import module_loader

BINARIES = Path(__file__).resolve().parent.parent / "bin"


class BinaryAction(ActionBase):
    """A subclass only sets MODULE."""

    MODULE: str
    _supports_check_mode = True
    _supports_async = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        module_loader.add_directory(str(BINARIES / platform.machine()))
        result.update(
            self._execute_module(
                module_name=f"ansible.legacy.sluice_lb_{self.MODULE}",
                task_vars=task_vars,
                wrap_async=bool(self._task.async_val),
            )
        )
        if not self._task.async_val:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        return result
