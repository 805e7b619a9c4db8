"""The cache's life, over real SSH."""

import hashlib
import os
import shutil
import subprocess

import pytest

from support.ansible import Ansible
from support.delivery import Balancer, changed, play, results
from support.modules import failed
from support.paths import INSTALLED, binary

CACHE = ".cache/sluice.lb"
NO_PYTHON = {"ansible_python_interpreter": "/no/python/here"}


def only_copy(cache):
    (copy,) = cache.iterdir()
    content = binary("haproxy").read_bytes()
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


def test_a_new_version_replaces_the_old_one_and_nothing_else(ansible, sshd, folder):
    older = folder / "older/ansible_collections/sluice/lb"
    shutil.copytree(INSTALLED, older)
    with (older / binary("haproxy").relative_to(INSTALLED)).open("ab") as file:
        file.write(b"an older build")
    ansible.inventory(lb={"web1": sshd.variables()})
    with Balancer(["web1"]) as lb:
        Ansible(folder, collections=[folder / "older"]).playbook(play(lb.task()))
        (old,) = (sshd.home / CACHE).iterdir()
        assert old.read_bytes().endswith(b"an older build")
        neighbours = [old.with_name(name) for name in ("notes", old.name.replace("haproxy", "haproxy_info"))]
        for neighbour in neighbours:
            neighbour.touch()

        assert changed(results(ansible.playbook(play(lb.task("enabled"))).stdout)["web1"][0])

    for neighbour in neighbours:
        neighbour.unlink()
    only_copy(sshd.home / CACHE)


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
