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
# Tells the module to quote none of its data. `_ansible_no_log` cannot be used, because Ansible overwrites it.
VAULTED = "_ansible_sluice_vaulted"


class SourceAction(BinaryAction):
    """Sends the file as `content`, so that no copy of it is left on the target."""

    MAY_CONTAIN_SECRETS = True
    # Each option that names a file, with the one that takes its text.
    SOURCES: tuple[tuple[str, str], ...] = (("src", "content"),)

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        given = self._task.args
        sent = dict(given)
        for source, text in self.SOURCES:
            if given.get(source) is None or self._is_remote(given.get("remote_src", False)):
                continue
            if given.get(text) is not None:
                raise AnsibleActionFail(f"give only one of {text} and {source}")
            sent[text], is_vaulted = self._read(str(sent.pop(source)), source, text)
            if is_vaulted:
                sent[VAULTED] = True
        self._task.args = sent
        try:
            return super().run(tmp, task_vars)
        finally:
            # Callbacks are shown the task's arguments.
            self._task.args = given

    def _given_a_secret(self) -> bool:
        return VAULTED in self._task.args or super()._given_a_secret()

    @staticmethod
    def _is_remote(remote_src: object) -> bool:
        try:
            return bool(boolean(remote_src))
        except TypeError:
            raise AnsibleActionFail(f"option remote_src must be true or false, not {remote_src!r}") from None

    def _read(self, name: str, source: str, text: str) -> tuple[str, bool]:
        """The file's text, and whether it was vaulted."""
        if "-----BEGIN" in name or "\n" in name:
            raise AnsibleActionFail(f"option {source} takes the name of a file. Give its text as {text}")
        try:
            path = Path(self._find_needle("files", name))
            if not path.is_file() or path.stat().st_size > MAX_BYTES:
                raise AnsibleActionFail(f"it must be a file of at most {MAX_BYTES >> 20} MiB")
            content, may_be_shown = self._loader._get_file_contents(str(path))
        except (AnsibleError, OSError) as error:
            raise AnsibleActionFail(
                f"cannot read {source} {name} on the controller (for one on the host, set remote_src: true): {error}"
            ) from None
        return str(content.decode(errors="replace")), not may_be_shown
