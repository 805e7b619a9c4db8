# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The action of the modules whose `src` may be a file on the controller."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail, AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.action import BinaryAction

# A module takes 8 MiB of arguments, and JSON makes text longer.
MAX_BYTES = 6 << 20


class SourceAction(BinaryAction):
    """Sends the file as `content`, so that it never lies on the target."""

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        given = self._task.args
        if given.get("src") is None or self._is_remote(given.get("remote_src", False)):
            return super().run(tmp, task_vars)
        if given.get("content") is not None:
            raise AnsibleActionFail("give only one of content and src")
        others = {option: value for option, value in given.items() if option != "src"}
        self._task.args = {**others, "content": self._read(str(given["src"]))}
        try:
            return super().run(tmp, task_vars)
        finally:
            # Callbacks are shown the task's arguments.
            self._task.args = given

    @staticmethod
    def _is_remote(remote_src: object) -> bool:
        try:
            return bool(boolean(remote_src))
        except TypeError:
            raise AnsibleActionFail(f"option remote_src must be true or false, not {remote_src!r}") from None

    def _read(self, name: str) -> str:
        if "-----BEGIN" in name or "\n" in name:
            raise AnsibleActionFail("option src takes the name of a file. Give its text as content")
        try:
            path = Path(self._find_needle("files", name))
            if not path.is_file() or path.stat().st_size > MAX_BYTES:
                raise AnsibleActionFail(f"it must be a file of at most {MAX_BYTES >> 20} MiB")
            content, _shown = self._loader._get_file_contents(str(path))
        except (AnsibleError, OSError) as error:
            raise AnsibleActionFail(
                f"cannot read src {name} on the controller (for one on the host, set remote_src: true): {error}"
            ) from None
        return str(content.decode(errors="replace"))
