"""The cache's life, over real SSH."""

import hashlib
import os
import subprocess

import pytest

from support.ansible import Ansible
from support.delivery import MODULES, Balancer, changed, copy_of_the_collection, play, results
from support.modules import failed, run
from support.paths import INSTALLED, PROGRAM
from support.sshd import Sshd

CACHE = ".cache/sluice.lb"
NO_PYTHON = {"ansible_python_interpreter": "/no/python/here"}


def only_copy(cache):
    (copy,) = cache.iterdir()
    content = PROGRAM.read_bytes()
    assert copy.read_bytes() == content
    assert hashlib.sha256(content).hexdigest().startswith(copy.name.rsplit("-", 1)[1])
    return copy


def test_after_the_first_task_each_is_one_command_even_in_a_later_run(ansible, sshd):
    hosts = {"piped": {"ansible_pipelining": True}, "unpiped": {"ansible_pipelining": False}}
    ansible.inventory(lb={name: sshd.variables() | NO_PYTHON | host for name, host in hosts.items()})
    with Balancer(hosts) as lb:
        ansible.playbook(play(lb.task()))
        assert [lb.admin(f"www/{name}") for name in hosts] == ["maint", "maint"]
        copy, before = only_copy(sshd.home / CACHE).stat(), sshd.sessions()

        later = results(ansible.playbook(play(lb.task("enabled"), lb.task("enabled"))).stdout)

        assert [lb.admin(f"www/{name}") for name in hosts] == ["ready", "ready"]
    assert {name: [changed(result) for result in later[name]] for name in hosts} == {
        name: [True, False] for name in hosts
    }
    assert sshd.sessions() - before == 4
    assert only_copy(sshd.home / CACHE).stat().st_ino == copy.st_ino
    assert (sshd.home / CACHE).stat().st_mode & 0o777 == 0o700
    assert os.listdir(sshd.home) == [".cache"], "no temporary folder"


@pytest.mark.parametrize("has_gunzip", [True, False])
def test_the_upload_is_compressed_for_a_target_that_can_unpack_it(ansible, folder, has_gunzip):
    tools = folder / "tools"
    tools.mkdir()
    subprocess.run(["busybox", "--install", "-s", tools], check=True)
    if not has_gunzip:
        (tools / "gunzip").unlink()
    with Sshd(path=tools) as sshd, Balancer(["web1"]) as lb:
        ansible.inventory(lb={"web1": sshd.variables()})
        output = ansible.playbook(play(lb.task()), "-vvv").stdout
        only_copy(sshd.home / CACHE)
    assert ("gunzip -c" in output) == has_gunzip


def test_forks_that_race_for_an_empty_cache_all_succeed(ansible, sshd):
    names = [f"web{number}" for number in range(12)]
    ansible.inventory(lb={name: sshd.variables() for name in names})
    with Balancer(names) as lb:
        outcome = results(ansible.playbook(play(lb.task()), "--forks", 12).stdout)
        assert {lb.admin(f"www/{name}") for name in names} == {"maint"}
    assert all(changed(outcome[name][0]) for name in names)
    only_copy(sshd.home / CACHE)
    assert os.listdir(sshd.home) == [".cache"], "none fell back"


def test_a_damaged_copy_heals(ansible, sshd):
    damage = {
        "removed": "rm $copy",
        "no_folder": "rm -r $PWD",
        "truncated": "truncate -s 1000 $copy",
        "truncated_quietly": "truncate -s 1000 $copy && touch -r ../sealed $copy",
        "overwritten": "printf garbage | dd of=$copy bs=1 seek=9000 conv=notrunc",
        "linked": "mv $copy ../elsewhere && chmod 500 ../elsewhere && ln -s ../elsewhere $copy",
        # As a power cut can leave it: only running it shows the damage.
        "zeroed": "size=$(wc -c <$copy) && : >$copy && truncate -s $size $copy && touch -r ../sealed $copy",
    }
    caches = {name: sshd.home / name / "cache" for name in damage}
    ansible.inventory(lb={name: sshd.variables() | {"sluice_lb_cache": str(caches[name])} for name in damage})
    with Balancer(damage) as lb:
        ansible.playbook(play(lb.task()))
        for name, command in damage.items():
            script = f"copy=$(ls); touch -r $copy ../sealed; chmod 700 $copy; {command} && chmod -f 500 $copy; :"
            subprocess.run(["sh", "-c", script], cwd=caches[name], capture_output=True, check=True)

        outcome = results(ansible.playbook(play(lb.task("enabled"), lb.task("enabled"))).stdout)

        assert {lb.admin(f"www/{name}") for name in damage} == {"ready"}
    for name, (first, second) in outcome.items():
        # Some shells run a file of zeros as an empty script, and others refuse it.
        if name == "zeroed" and first["failed"]:
            failed(first, "ended without a result")
            first = second
        assert changed(first), name
        assert not only_copy(caches[name]).is_symlink()


def test_one_upload_serves_every_module(ansible, sshd):
    ansible.inventory(lb={"web1": sshd.variables() | NO_PYTHON})
    with Balancer(["web1"]) as lb:
        ansible.playbook(play(lb.task()))
    before = sshd.sessions()

    output = ansible.playbook(play(*({f"sluice.lb.{name}": {"no_such_option": 1}} for name in MODULES))).stdout

    assert sshd.sessions() - before == len(MODULES)
    for name, result in zip(MODULES, results(output)["web1"], strict=True):
        assert result["msg"] == failed(run(name, {"no_such_option": 1}), "unknown option")["msg"]
    only_copy(sshd.home / CACHE)


def test_two_versions_share_a_cache_and_each_task_stays_one_command(ansible, sshd, folder):
    with (copy_of_the_collection(folder / "other") / PROGRAM.relative_to(INSTALLED)).open("ab") as file:
        file.write(b"another build")
    other = Ansible(folder, collections=[folder / "other"])
    ansible.inventory(lb={"web1": sshd.variables()})
    with Balancer(["web1"]) as lb:

        def take_turns():
            for controller, state in ((other, "disabled"), (ansible, "enabled")):
                assert changed(results(controller.playbook(play(lb.task(state))).stdout)["web1"][0])

        take_turns()
        before = sshd.sessions()
        take_turns()

    assert sshd.sessions() - before == 2
    assert sorted(path.read_bytes().endswith(b"another build") for path in (sshd.home / CACHE).iterdir()) == [
        False,
        True,
    ]


def test_the_variable_moves_the_cache_or_turns_it_off(ansible, sshd):
    settings = {
        "odd": f'{sshd.home}/it\'s a "$(touch injected)" * folder/',
        "tilde": "~/{{ inventory_hostname }}/bin",
        "linked": "~/link/cache",
        "off": False,
        "off_as_text": " no ",
        "relative": "cache",
        "empty": "",
    }
    (sshd.home / "real").mkdir(0o700)
    (sshd.home / "link").symlink_to("real")
    hosts = {name: sshd.variables() | NO_PYTHON | {"sluice_lb_cache": value} for name, value in settings.items()}
    ansible.inventory(lb=hosts)
    with Balancer(settings) as lb:
        outcome = results(ansible.playbook(play(lb.task())).stdout)
        untouched = [name for name in settings if lb.admin(f"www/{name}") == "ready"]
    assert untouched == ["relative", "empty"]
    for name in untouched:
        failed(outcome[name][0], "sluice_lb_cache must be false, or a folder that starts with / or ~/")
    for cache in (settings["odd"], "tilde/bin", "real/cache"):
        only_copy(sshd.home / cache)
    assert not (sshd.home / ".cache").exists()
    assert not (sshd.home / "injected").exists()
    assert os.listdir(sshd.home / "tmp") == [], "Ansible's own delivery ran, and cleaned up"


@pytest.mark.parametrize("opened", ["home", "cache"])
def test_a_copy_that_others_could_replace_is_never_run(ansible, sshd, opened):
    ansible.inventory(lb={"web1": sshd.variables()})
    with Balancer(["web1"]) as lb:
        ansible.playbook(play(lb.task()))
        copy = only_copy(sshd.home / CACHE)
        sealed = copy.stat()
        # A stand-in with the right size, time and mode shows whether the copy is run.
        copy.unlink()
        copy.write_bytes(f"#!/bin/sh\ntouch {sshd.home}/ran; exit\n".encode().ljust(sealed.st_size))
        copy.chmod(sealed.st_mode)
        os.utime(copy, (sealed.st_atime, sealed.st_mtime))
        {"home": sshd.home, "cache": copy.parent}[opened].chmod(0o770 if opened == "home" else 0o1777)

        output = ansible.playbook(play(lb.task("enabled")), "-v").stdout

        assert lb.admin("www/web1") == "ready"
    assert not (sshd.home / "ran").exists()
    assert "cannot use the cache ~/.cache/sluice.lb" in output
    assert "another user can write to it" in output
