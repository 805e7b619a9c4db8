"""The script that runs on the bastion, called directly for the faults that need no Ansible."""

import os
import subprocess
import time

import pytest

from support.paths import ROOT
from support.system import scratch
from support.teardown import archived

NOBODY = 65534
SCRIPT = (ROOT / "collection/roles/stack_teardown/files/bastion.sh").read_text()


@pytest.fixture
def folder():
    """Not pytest's own, which another user cannot reach."""
    with scratch() as path:
        yield path


@pytest.fixture(name="bastion")
def bastion_script(folder):
    """Runs without root's power to read anything."""
    folder.chmod(0o777)
    (folder / "cluster").mkdir()
    (folder / "cluster").chmod(0o777)

    def run(*arguments, seconds=100):
        return subprocess.run(
            ["bash", "-s", "--", "state", str(seconds), *arguments],
            input=SCRIPT,
            env={"HOME": str(folder), "PATH": "/usr/bin:/bin"},
            cwd="/",
            user=NOBODY if os.geteuid() == 0 else None,
            capture_output=True,
            text=True,
            check=False,
        )

    return run


def test_a_folder_that_cannot_be_seen_is_not_absent(bastion, folder):
    (folder / "closed/cluster").mkdir(parents=True)
    (folder / "closed").chmod(0)
    destroy, archive = bastion("destroy", "closed/cluster", "true"), bastion("archive", "closed/cluster")
    assert (destroy.returncode, archive.returncode) == (1, 1)
    assert "no permission to look in" in destroy.stdout
    assert "no permission to look in" in archive.stdout
    assert bastion("destroy", "no/such/folder", "true").stdout == "no folder\n"


def test_an_unreadable_file_or_a_full_disk_fails_the_archive(bastion, folder):
    (folder / "secret").write_text("x")
    (folder / "secret").chmod(0)
    unreadable = bastion("archive", "secret")
    assert unreadable.returncode != 0
    assert "Permission denied" in unreadable.stderr

    (folder / "state/archive.tar.gz").unlink()
    (folder / "state/archive.tar.gz").symlink_to("/dev/full")
    full = bastion("archive", "cluster")
    assert full.returncode != 0
    assert "No space left" in full.stderr


def test_the_command_is_not_run_if_its_success_could_not_be_recorded(bastion, folder):
    bastion("archive")
    (folder / "state/destroyed.new").symlink_to("/dev/full")
    assert "cannot write in" in bastion("destroy", "cluster", "touch ran").stdout
    assert not (folder / "cluster/ran").exists()


def test_an_archive_follows_a_named_link_and_may_hold_the_home_folder(bastion, folder):
    (folder / "cluster/log").write_text("text")
    (folder / "link").symlink_to("cluster")
    for path in ["link", "~"]:
        assert bastion("archive", path).returncode == 0
        files = archived(folder / "state/archive.tar.gz")
        files.pop(f"{folder}/state/archived", None)
        assert files == {f"{folder}/cluster/log": "text"}
    assert bastion("archive", "absent").stdout.splitlines()[1:] == ["absent"]
    assert archived(folder / "state/archive.tar.gz") == {}


def test_an_archive_has_what_the_links_in_a_folder_point_to_or_reports_it(bastion, folder):
    for name in ["cluster/own", "cluster-logs/log", "config", "closed/secret"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    (folder / "closed").chmod(0)
    (folder / "cluster-logs/config").symlink_to("../config")
    (folder / "cluster-logs/back").symlink_to("../cluster")
    links = {"logs": "../cluster-logs", "same": "own", "dangling": "../gone", "null": "/dev/null", "loop": "loop"}
    for name, target in (links | {"root": "/", "secret": "../closed/secret"}).items():
        (folder / "cluster" / name).symlink_to(target)
    result = bastion("archive", "cluster")
    assert result.returncode == 0, result.stderr
    reported = [f"a copy of what {folder}/cluster/{name} points to" for name in ["root", "secret"]]
    assert sorted(result.stdout.splitlines()[1:]) == reported
    saved = ["cluster/own", "cluster-logs/log", "config"]
    assert archived(folder / "state/archive.tar.gz") == {f"{folder}/{name}": name for name in saved}


def test_an_endless_command_is_stopped(bastion):
    assert bastion("destroy", "cluster", "sleep 600", seconds=1).stdout == "stopped after 1 s\n"
    assert bastion("destroy", "cluster", "true").stdout == "destroyed\n"


def test_a_success_is_remembered_only_for_that_folder_as_it_was(bastion, folder):
    (folder / "other").mkdir()
    assert bastion("destroy", "cluster", "true").stdout == "destroyed\n"
    assert bastion("destroy", "cluster", "false").stdout == "destroyed before\n"
    assert bastion("destroy", "other", "false").stdout == "exit status 1\n"
    os.utime(folder / "cluster", (time.time() + 1,) * 2)
    assert bastion("destroy", "cluster", "exit 3").stdout == "exit status 3\n"


def test_a_command_that_succeeded_is_repeated_on_request_and_its_success_stands(bastion, folder):
    assert bastion("destroy", "cluster", "false", "again").stdout == "exit status 1\n"
    assert bastion("destroy", "cluster", "true").stdout == "destroyed\n"
    assert bastion("destroy", "cluster", "touch ran; false", "again").stdout == "destroyed\n"
    assert (folder / "cluster/ran").exists()
    assert bastion("destroy", "cluster", "false", "once").stdout == "destroyed before\n"


def test_a_path_that_has_gone_is_missing_unless_it_was_archived_before_the_command_ran(bastion, folder):
    for name in ["early", "late"]:
        (folder / name).touch()
    bastion("archive", "early", "late")
    (folder / "early").unlink()
    assert bastion("archive", "early", "late").stdout.splitlines()[1:] == ["early"]
    assert bastion("destroy", "cluster", "rm ../late").stdout == "destroyed\n"
    assert bastion("missing", "early", "late", "cluster", "lat").stdout == "early\nlat\n"
