# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The action behind every module: runs the binary from a cache on the target."""

from __future__ import annotations

import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleActionFail
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.loader import module_loader
from ansible.utils.display import Display
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery import binaries, scripts, wire
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.binaries import Binary
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery.target import Reply, TargetAction

CACHE_VARIABLE = "sluice_lb_cache"
DEFAULT_CACHE = "~/.cache/sluice.lb"
# `make docs` writes it from the modules' options.
MODULES = json.loads(Path(__file__).with_name("modules.json").read_text())

# Ansible loads an action once and then forks for every task. Hashing the binaries here saves doing it in each task.
with contextlib.suppress(OSError):
    binaries.at_hand()


class CacheUnusableError(Exception):
    """The module has not started."""


class BinaryAction(TargetAction):
    """A subclass only sets MODULE.

    Each module needs its own file in plugins/action, because routing in meta/runtime.yml fails. With `action_plugin`
    every task imports this code anew, and with `redirect` the modules share one another's module_defaults.
    """

    MODULE: str
    # Whether even options that are not marked secret may contain secrets, such as map keys from a vaulted variable.
    MAY_CONTAIN_SECRETS = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        # Not a class attribute, which ansible-core 2.14 would overwrite.
        self._supports_async = True
        result: dict[str, Any] = super().run(tmp, task_vars)
        if getattr(self._connection._shell, "_IS_WINDOWS", False):
            binaries.obtain("Windows", self.MODULE)
        with self._keeping_secrets(self._given_a_secret()):
            result.update(self._deliver(task_vars or {}))
        for key in result.keys() & {"module_stdout", "module_stderr"}:
            result[key] = self._shown(result[key])
        return result

    def _given_a_secret(self) -> bool:
        return any(self._task.args.get(option) is not None for option in MODULES[self.MODULE]["secret_options"])

    def _deliver(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        cache = self._cache(task_vars)
        if cache and not self._task.async_val and not constants.DEFAULT_KEEP_REMOTE_FILES:
            try:
                return self._run_from_cache(cache)
            except CacheUnusableError as reason:
                host = self._task.delegate_to or task_vars.get("inventory_hostname")
                Display().v(f"sluice.lb cannot use the cache {cache}, so every task uploads its module: {reason}", host)
        return self._run_by_upload(task_vars)

    def _cache(self, task_vars: dict[str, Any]) -> str | None:
        """The cache folder, or None if it is turned off. A delegated task uses the delegate's setting."""
        if self._task.delegate_to:
            task_vars = task_vars.get("ansible_delegated_vars", {}).get(self._task.delegate_to, task_vars)
        if CACHE_VARIABLE not in task_vars:
            return DEFAULT_CACHE
        value = self._templar.copy_with_new_env(available_variables=task_vars).template(task_vars[CACHE_VARIABLE])
        text = str(value).strip()
        if text.startswith(("/", "~/")) and text.isprintable():
            return text
        try:
            return DEFAULT_CACHE if boolean(text) else None
        except TypeError:
            raise AnsibleActionFail(
                f"{CACHE_VARIABLE} must be false, or a folder that starts with / or ~/, not {text!r}"
            ) from None

    def _run_from_cache(self, cache: str) -> dict[str, Any]:
        candidates = binaries.at_hand()
        reply = self._start(cache, candidates)
        if reply.word == "missing":
            candidates = [binaries.obtain(reply.detail, self.MODULE)]
            self._upload(cache, candidates[0])
            reply = self._start(cache, candidates)
        if reply.word == "missing":
            raise CacheUnusableError(f"the uploaded copy does not start. {self._shown(reply.stderr.strip())}")
        result = wire.decode(reply.stdout)
        if result is None:
            # A crash of the machine can damage a file and leave its size and time alone.
            self._script(scripts.verify(cache, candidates))
            return {
                "failed": True,
                "changed": not self._task.check_mode,
                "msg": f"sluice.lb.{self.MODULE} ended without a result (status {reply.detail}), perhaps halfway "
                "through its change. Running the task again is safe.",
                "module_stdout": reply.stdout,
                "module_stderr": reply.stderr,
            }
        return result

    def _start(self, cache: str, candidates: list[Binary]) -> Reply:
        script = scripts.run(cache, self.MODULE, candidates, self._compute_environment_string())
        modes = {f"_ansible_{mode}": bool(getattr(self._task, mode)) for mode in ("check_mode", "diff", "no_log")}
        arguments = wire.encode({**self._task.args, **modes})
        # A command line shows in `ps`, in sudo's log and with -vvv. A secret may be given under a misspelled option, so
        # a module that has any secret option never gets its arguments on the command line.
        private = self._task.no_log or self.MAY_CONTAIN_SECRETS or MODULES[self.MODULE]["secret_options"]
        with self._at_most_once():
            return self._script(script, arguments.encode(), inline=None if private else arguments)

    def _upload(self, cache: str, binary: Binary) -> None:
        reply = self._script(scripts.prepare(cache, binary))
        if reply.word == "ready":
            # Ansible's default is `ssh -C`, which would take longer to compress the binary than all else takes.
            gzipped = reply.detail == "gunzip" and binary.gzipped.is_file()
            content = (binary.gzipped if gzipped else binary.path).read_bytes()
            reply = self._script(scripts.store(cache, binary, gzipped), content)
        if reply.word != "stored":
            raise CacheUnusableError(reply.detail)

    def _run_by_upload(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        """Ansible's own delivery, through a temporary folder."""
        size = max((binary.size for binary in binaries.at_hand()), default=0)
        platform, folder = self._survey(size, executable=True)
        binary = binaries.obtain(platform, self.MODULE)
        name = binary.name_as(self.MODULE)
        module_loader.add_directory(str(_library(name, binary)))
        with self._temporary_files_in(folder), self._at_most_once():
            result: dict[str, Any] = self._execute_module(
                module_name=f"ansible.legacy.{name}",
                module_args=dict(self._task.args),
                task_vars=task_vars,
                wrap_async=bool(self._task.async_val),
            )
        return result


def _library(name: str, binary: Binary) -> Path:
    """A folder with the binary under that name. All forks share it, and Ansible removes it on exit."""
    library = Path(constants.DEFAULT_LOCAL_TMP, name)
    if not (library / name).is_file():
        library.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=library.parent, delete=False) as part:
            part.write(binary.path.read_bytes())
        Path(part.name).replace(library / name)
    return library
