"""The target's scripts on their own: under each shell, and with faults that a connection will not produce."""

import importlib
import json
import os
import platform
import shutil
import subprocess
import time

import pytest

from support.paths import COLLECTIONS, PROGRAM


@pytest.fixture
def utils(monkeypatch):
    monkeypatch.syspath_prepend(COLLECTIONS)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return lambda name: importlib.import_module(f"ansible_collections.sluice.lb.plugins.plugin_utils.delivery.{name}")


@pytest.fixture
def module(utils):
    return utils("binaries").Binary.read(PROGRAM, f"Linux {platform.machine()}")


@pytest.fixture(params=["dash", "bash", "busybox"])
def shell(request, folder):
    """Runs a script, and returns all its lines. BusyBox brings its own tools too."""
    command, path = [shutil.which(request.param)], os.defpath
    if request.param == "busybox":
        path = folder / "applets"
        path.mkdir()
        subprocess.run([*command, "--install", "-s", path], check=True)
        command = [path / "sh"]

    def run(script, data=b""):
        environment = {"HOME": str(folder), "PATH": str(path)}
        done = subprocess.run([*command, "-c", script], input=data, env=environment, capture_output=True, check=True)
        return done.stdout.decode().splitlines()

    return run


def test_from_an_empty_cache_to_a_result(utils, module, shell, folder):
    scripts, cache = utils("scripts"), "~/a cache"
    run = scripts.run(cache, "haproxy", [module], "")
    assert shell(run, b" " * 1_000_000)[-1] == f"sluice.lb: missing {module.platform}"
    assert shell(scripts.prepare(cache, module))[-1] == "sluice.lb: ready"

    content = module.path.read_bytes()
    for damaged in (content[:-1], content[:-1] + bytes([content[-1] ^ 1]), b""):
        assert shell(scripts.store(cache, module), damaged)[-1] == "sluice.lb: unusable the upload arrived damaged"
        assert os.listdir(folder / "a cache") == []
    assert shell(scripts.store(cache, module), content)[-1] == "sluice.lb: stored"

    assert shell(scripts.verify(cache, [module]))[-1] == "sluice.lb: verified"
    lines = shell(run, b'{"wiat": true}')
    assert lines[-1] == "sluice.lb: ran 1"
    assert "wiat" in utils("wire").decode("\n".join(lines))["msg"]
    found = shell(scripts.survey(["/proc", "$HOME/tmp"], 10, True))[-1]
    assert found == f"sluice.lb: found {module.platform}:{folder}/tmp"


@pytest.mark.parametrize(("days_later", "idle_stay"), [(29, True), (31, False)])
def test_an_upload_clears_idle_versions(utils, module, shell, folder, days_later, idle_stay):
    scripts, cache, digest = utils("scripts"), folder / "a cache", "0123456789abcdef" * 2
    then = int(time.time()) + days_later * 24 * 3600
    in_use = f"sluice-x86_64-{digest[::-1]}"
    idle = {f"sluice-x86_64-{digest}", f"sluice-aarch64-{digest}"}
    not_ours = {"notes", "sluice", "sluice-x86_64-mine", "sluice_lb_haproxy"}
    cache.mkdir(0o700)
    for name in {in_use} | idle | not_ours:
        (cache / name).touch()
        os.utime(cache / name, (then - 3600 if name == in_use else scripts.SEAL_SECONDS, scripts.SEAL_SECONDS))

    # No call sets a file's time of status change, so the clock moves instead.
    assert shell(f"date() {{ echo {then}; }}; {scripts.prepare(str(cache), module)}")[-1] == "sluice.lb: ready"

    assert set(os.listdir(cache)) == {in_use} | not_ours | (idle if idle_stay else set())


def test_a_disk_that_fills_during_the_upload_leaves_nothing(utils, module, shell, folder):
    scripts = utils("scripts")
    assert shell(scripts.prepare("~/cache", module))[-1] == "sluice.lb: ready"
    # A limit on file size fails the write midway, as a full disk does.
    reply = shell(f"trap '' XFSZ; ulimit -f 100; {scripts.store('~/cache', module)}", PROGRAM.read_bytes())[-1]
    assert reply.startswith("sluice.lb: unusable")
    assert "File too large" in reply
    assert os.listdir(folder / "cache") == []


def test_the_scripts_are_posix_and_fit_any_login_shell(utils, module):
    scripts = utils("scripts")
    for script in (
        scripts.run("/cache", "haproxy", [module], "A=b"),
        scripts.prepare("/cache", module),
        scripts.store("/cache", module),
        scripts.verify("/cache", [module]),
        scripts.survey(["/tmp"], 10, True),
    ):
        assert not set(script) & set("\n!`")
        # Word splitting of stat's output is intended.
        check = ["shellcheck", "--shell=dash", "--severity=warning", "--exclude=SC2046", "-"]
        done = subprocess.run(check, input=script, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout


def test_a_binary_that_another_task_has_compiled_is_at_hand(utils, module, folder, monkeypatch):
    binaries = utils("binaries")
    monkeypatch.setattr(binaries, "SHIPPED", folder)
    assert binaries.at_hand() == []
    (folder / platform.machine()).symlink_to(PROGRAM.parent)
    assert [binary.sha256 for binary in binaries.at_hand()] == [module.sha256]


def test_arguments_survive_encoding(utils):
    arguments = {"text": ["\\", "\\\\$", "\\'", '\\"!', "`\n\N{SNOWMAN}"], "none": None}
    encoded = utils("wire").encode(arguments)
    assert json.loads(encoded) == arguments
    assert not set(encoded) & set("$'!`\n")


@pytest.mark.parametrize(
    ("output", "result"),
    [
        ('Welcome\r\n{"motd": 1}\r\n<\r\n{"changed": true}\r\n\r\n>\r\n', {"changed": True}),
        ('<\r\r\nnoise\r\r\n{"changed": true}\r\r\n\r\r\n>\r\r\n{"changed": false}', {"changed": True}),
        ('<\n{"changed": true, "ansible_facts": {}, "_ansible_no_log": false, "add_host": {}}\n>', {"changed": True}),
        ('<\n{"changed": false, "state": "ena\n>', None),
        ('{"changed": false}\n<\n\n>\n{"changed": false}\n', None),
        ('<\n{"motd": 1}\nKilled\n>', None),
        ('<\n{"changed": false}\n', None),
        ("", None),
    ],
)
def test_only_a_whole_result_in_its_frame_counts(utils, output, result):
    assert utils("wire").decode(output.replace("<", "sluice.lb: begins").replace(">", "sluice.lb: ran 0")) == result


@pytest.mark.parametrize(
    ("command", "output", "status"),
    [("echo a; echo b", "a\nb\n", 0), ("printf a; exit 3", "a", 3), ("( false ) && echo a", "", 1)],
)
def test_a_frame_keeps_a_commands_output_and_status(utils, shell, command, output, status):
    frames = utils("frames")
    lines = shell(f'printf hello; {frames.around(command)}; echo "bye $?"')
    assert (frames.inside("\n".join(lines)), lines[-1]) == (output, f"bye {status}")


def test_what_is_typed_is_measured_in_bytes(utils):
    connections = utils("connections")
    transports = ["amazon.aws.aws_ssm", "community.aws.aws_ssm", "aws_ssm", "ssh", "community.docker.docker"]
    assert list(filter(connections.is_typed, transports)) == transports[:3]
    lines = ["a" * 4000, "a" * 4001, "\N{SNOWMAN}" * 1400]
    assert list(map(connections.can_be_typed, lines)) == [True, False, False]
