"""Runs a module's binary directly, as Ansible would."""

import json
import subprocess
import tempfile

from support.paths import binary


class Running:
    """A module started in the background. `wrapper` is a command to run it under."""

    def __init__(self, module, arguments, wrapper=()):
        self._file = tempfile.NamedTemporaryFile("w", suffix=".json")  # noqa: SIM115
        json.dump(arguments, self._file)
        self._file.flush()
        self.process = subprocess.Popen([*wrapper, binary(module), self._file.name], stdout=subprocess.PIPE)

    @property
    def done(self):
        return self.process.poll() is not None

    def result(self, timeout=60):
        try:
            return json.loads(self.process.communicate(timeout=timeout)[0])
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self._file.close()


def run(module, arguments, wrapper=()):
    return Running(module, arguments, wrapper).result()


def ok(result):
    assert not result.get("failed"), result["msg"]
    return result


def failed(result, *phrases):
    assert result.get("failed") is True, result
    for phrase in phrases:
        assert phrase in result["msg"], result["msg"]
    return result
