"""The target's scripts on their own: under each shell, and with faults that a connection will not produce."""

import gzip
import os
import platform
import random
import shutil
import subprocess
import time

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery import binaries, frames, scripts, wire

# It answers with its command line and its input. The rest makes it larger than a pipe holds.
STAND_IN = b"""#!/bin/sh
echo "{\\"changed\\": false, \\"words\\": \\"$*\\", \\"input\\": $(cat)}"; exit 1
""" + random.Random(0).randbytes(300_000)


@pytest.fixture
def module(tmp_path):
    (tmp_path / "sluice").write_bytes(STAND_IN)
    return binaries.Binary.read(tmp_path / "sluice", f"Linux {platform.machine()}")


@pytest.fixture(params=["dash", "bash", "busybox"])
def shell(request, tmp_path):
    """Runs a script, and returns all its lines. BusyBox brings its own tools too."""
    command, path = [shutil.which(request.param)], os.defpath
    if request.param == "busybox":
        path = tmp_path / "applets"
        path.mkdir()
        subprocess.run([*command, "--install", "-s", path], check=True)
        command = [path / "sh"]

    def run(script, data=b""):
        environment = {"HOME": str(tmp_path), "PATH": str(path)}
        done = subprocess.run([*command, "-c", script], input=data, env=environment, capture_output=True, check=True)
        return done.stdout.decode().splitlines()

    return run


def test_from_an_empty_cache_to_a_result(module, shell, tmp_path):
    cache = "~/a cache"
    run = scripts.run(cache, "haproxy", [module], "")
    assert shell(run, b" " * 1_000_000)[-1] == f"sluice.lb: missing {module.platform}"
    assert shell(scripts.prepare(cache, module))[-1] == "sluice.lb: ready gunzip"

    content = module.path.read_bytes()
    for damaged in (content[:-1], content[:-1] + bytes([content[-1] ^ 1]), b""):
        assert shell(scripts.store(cache, module), damaged)[-1] == "sluice.lb: unusable the upload arrived damaged"
        assert os.listdir(tmp_path / "a cache") == []
    assert shell(scripts.store(cache, module), content)[-1] == "sluice.lb: stored"

    assert shell(scripts.verify(cache, [module]))[-1] == "sluice.lb: verified"
    lines = shell(run, b'{"wait": true}')
    assert lines[-1] == "sluice.lb: ran 1"
    assert wire.decode("\n".join(lines)) == {"changed": False, "words": "haproxy -", "input": {"wait": True}}
    lines = shell(scripts.with_arguments(run, "a  '*'"), b"unread")
    assert """{"changed": false, "words": "haproxy a  '*'", "input": }""" in lines
    found = shell(scripts.survey(["/proc", "$HOME/tmp"], 10, True))[-1]
    assert found == f"sluice.lb: found {module.platform}:{tmp_path}/tmp"


def test_a_compressed_upload_is_checked_like_a_plain_one(module, shell, tmp_path):
    shell(scripts.prepare("~/cache", module))
    store, content = scripts.store("~/cache", module, gzipped=True), gzip.compress(STAND_IN)
    for damaged in (content[:-9], gzip.compress(STAND_IN[1:]), STAND_IN, b""):
        assert shell(store, damaged)[-1].startswith("sluice.lb: unusable")
        assert os.listdir(tmp_path / "cache") == []
    assert shell(store, content)[-1] == "sluice.lb: stored"
    assert (tmp_path / "cache" / module.name).read_bytes() == STAND_IN


@pytest.mark.parametrize(("days_later", "idle_stay"), [(29, True), (31, False)])
def test_an_upload_clears_idle_versions(module, shell, tmp_path, days_later, idle_stay):
    cache, digest = tmp_path / "a cache", "0123456789abcdef" * 2
    then = int(time.time()) + days_later * 24 * 3600
    in_use = f"sluice-x86_64-{digest[::-1]}"
    idle = {f"sluice-x86_64-{digest}", f"sluice-aarch64-{digest}"}
    not_ours = {"notes", "sluice", "sluice-x86_64-mine", "sluice_lb_haproxy"}
    cache.mkdir(0o700)
    for name in {in_use} | idle | not_ours:
        (cache / name).touch()
        os.utime(cache / name, (then - 3600 if name == in_use else scripts.SEAL_SECONDS, scripts.SEAL_SECONDS))

    # No call sets a file's time of status change, so the clock moves instead.
    assert shell(f"date() {{ echo {then}; }}; {scripts.prepare(str(cache), module)}")[-1] == "sluice.lb: ready gunzip"

    assert set(os.listdir(cache)) == {in_use} | not_ours | (idle if idle_stay else set())


def test_a_disk_that_fills_during_the_upload_leaves_nothing(module, shell, tmp_path):
    assert shell(scripts.prepare("~/cache", module))[-1] == "sluice.lb: ready gunzip"
    # A limit on file size fails the write midway, as a full disk does.
    reply = shell(f"trap '' XFSZ; ulimit -f 100; {scripts.store('~/cache', module)}", STAND_IN)[-1]
    assert reply.startswith("sluice.lb: unusable")
    assert "File too large" in reply
    assert os.listdir(tmp_path / "cache") == []


def test_the_scripts_are_posix_and_fit_any_login_shell(module):
    for script in (
        scripts.run("/cache", "haproxy", [module], "A=b"),
        scripts.with_arguments(scripts.run("/cache", "haproxy", [module], ""), "{}"),
        scripts.prepare("/cache", module),
        scripts.store("/cache", module),
        scripts.store("/cache", module, gzipped=True),
        scripts.verify("/cache", [module]),
        scripts.survey(["/tmp"], 10, True),
    ):
        assert not set(script) & set("\n!`")
        # Word splitting of stat's output is intended.
        check = ["shellcheck", "--shell=dash", "--severity=warning", "--exclude=SC2046", "-"]
        done = subprocess.run(check, input=script, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("command", "output", "status"),
    [("echo a; echo b", "a\nb\n", 0), ("printf a; exit 3", "a", 3), ("( false ) && echo a", "", 1)],
)
def test_a_frame_keeps_a_commands_output_and_status(shell, command, output, status):
    lines = shell(f'printf hello; {frames.around(command)}; echo "bye $?"')
    assert (frames.inside("\n".join(lines)), lines[-1]) == (output, f"bye {status}")
