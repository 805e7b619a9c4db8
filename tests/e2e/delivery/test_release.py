"""The release tarball, and the choice between its binaries."""

import json
import os
import platform
import re
import struct
import subprocess
import tarfile

import pytest

from support.ansible import Ansible
from support.delivery import MODULES, Balancer, play, results
from support.modules import failed, ok
from support.paths import BUILD, COLLECTIONS, INSTALLED, PROGRAM, ROOT
from support.sshd import Sshd
from support.system import eventually, scratch
from support.web import Request, Web

pytestmark = [pytest.mark.xdist_group("release"), pytest.mark.timeout(1500)]

NATIVE = platform.machine()
FOREIGN = "x86_64" if NATIVE == "aarch64" else "aarch64"
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
ET_DYN = 3
COLLECTION = INSTALLED.relative_to(COLLECTIONS)


@pytest.fixture(scope="module")
def tarball():
    with scratch() as dist:
        done = subprocess.run(["make", "release", f"DIST={dist}"], cwd=ROOT, capture_output=True, check=False)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        (path,) = dist.iterdir()
        yield path


@pytest.fixture
def released(tarball, folder):
    """Ansible with only the release installed, and the folder of its binaries."""
    ansible = Ansible(folder, collections=[folder / "collections"])
    ansible.run("ansible-galaxy", "collection", "install", tarball)
    return ansible, folder / "collections" / COLLECTION / "plugins/bin"


def claiming(folder, uname):
    """An sshd whose machine says it is of another kind."""
    shim = folder / uname.replace(" ", "-") / "uname"
    shim.parent.mkdir()
    shim.write_text(f"#!/bin/sh\necho {uname}\n")
    shim.chmod(0o755)
    return Sshd(path=f"{shim.parent}:{os.defpath}")


def test_it_has_one_static_position_independent_binary_for_each_architecture_and_links_to_it(tarball, folder):
    with tarfile.open(tarball) as archive:
        for architecture, machine in ELF_MACHINES.items():
            program = folder / architecture
            program.write_bytes(archive.extractfile(f"plugins/bin/{architecture}/sluice").read())
            assert struct.unpack_from("<HH", program.read_bytes(), 16) == (ET_DYN, machine)
            headers = subprocess.run(["readelf", "-ld", program], capture_output=True, check=True).stdout
            assert b"INTERP" not in headers
            assert b"NEEDED" not in headers
            for module in MODULES:
                assert archive.getmember(f"plugins/bin/{architecture}/sluice_lb_{module}").linkname == "sluice"


def test_it_is_within_galaxys_limit(tarball):
    assert tarball.stat().st_size < 20_000_000


def test_it_has_the_notice_of_each_crate_that_the_binary_names(tarball):
    with tarfile.open(tarball) as archive:
        notices = archive.extractfile("THIRD-PARTY-NOTICES.txt").read().decode()
        program = archive.extractfile(f"plugins/bin/{NATIVE}/sluice").read()
    # A crate's panic messages hold the path of its source.
    named = re.findall(rb"/registry/src/[\w.-]+/([\w-]+?)-(\d+\.\d+\.\d+)[\w.+-]*/src/", program)
    crates = {f"{name.decode()} {version.decode()}" for name, version in named}
    assert any(each.startswith("rustls ") for each in crates)
    assert [each for each in crates if f"=\n{each}" not in notices] == []
    assert "Permission is hereby granted" in notices


def test_galaxy_importer_accepts_it(tarball, folder):
    # Its ansible-lint step only ever warns, and `make lint` runs that with a stricter profile.
    importer = Ansible(folder, BUILD / "venv-importer", collections=[], GALAXY_IMPORTER_RUN_ANSIBLE_LINT="false")
    output = importer.run("python", "-m", "galaxy_importer.main", tarball).stdout
    assert "Importer processing completed successfully" in output
    assert "ERROR" not in output
    contents = json.loads((folder / "importer_result.json").read_text())["contents"]
    documented = [item["name"] for item in contents if item["content_type"] == "module" and item["description"]]
    assert set(documented) >= set(MODULES)


def test_the_aarch64_binary_drains_real_haproxy_under_qemu(released, folder):
    program = released[1] / "aarch64/sluice_lb_haproxy"
    with Web("web1") as web, Balancer(["web1"], web.address) as lb:
        request = Request(lb.front, "/hold")
        eventually(lambda: lb.sessions("www/web1") == 1)
        arguments = {"socket": lb.socket, "host": "web1", "state": "disabled", "wait_connections": True}
        command = ["qemu-aarch64-static", program, released[0].write("arguments.json", arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            eventually(lambda: lb.admin("www/web1") != "ready")
            assert process.poll() is None
            web.release()
            assert ok(json.loads(process.communicate(timeout=60)[0]))["changed"]
        assert request.answer() == "web1"
        assert lb.admin("www/web1") == "maint"


def test_each_target_of_one_loop_gets_the_binary_for_its_architecture(released, folder, sshd):
    ansible, binaries = released
    # This kernel cannot start a foreign binary, so a marked native one takes its place.
    native = PROGRAM.read_bytes()
    (binaries / FOREIGN / "sluice").write_bytes(native + b"foreign")
    with claiming(folder, f"Linux {FOREIGN}") as foreign, Balancer(["native", "foreign"]) as lb:
        ansible.inventory(lb={"native": sshd.variables(), "foreign": foreign.variables()})
        task = lb.task(arguments={"host": "{{ item }}"}, delegate_to="{{ item }}", loop=["native", "foreign"])
        ansible.playbook(play(task, hosts="native"))
        # Ansible's own delivery this time.
        ansible.environment["ANSIBLE_KEEP_REMOTE_FILES"] = "true"
        ansible.playbook(play(task, hosts="native"))
        assert {lb.admin("www/native"), lb.admin("www/foreign")} == {"maint"}
        for server, content in ((sshd, native), (foreign, native + b"foreign")):
            assert [path.read_bytes() == content for path in server.home.rglob("*sluice[-_]*")] == [True, True]


def test_a_target_without_a_binary_gets_a_clear_message(ansible, folder):
    with claiming(folder, "FreeBSD amd64") as bsd, claiming(folder, f"Linux {FOREIGN}") as foreign:
        ansible.inventory(
            lb={
                "bsd": bsd.variables(),
                "bsd_uncached": bsd.variables() | {"sluice_lb_cache": False},
                "foreign": foreign.variables(),
                "windows": bsd.variables() | {"ansible_shell_type": "powershell"},
            }
        )
        task = {"sluice.lb.haproxy": {"state": "disabled", "host": "web1", "socket": str(folder / "none")}}
        outcome = results(ansible.playbook(play(task)).stdout)
    for name, kind in (("bsd", "FreeBSD amd64"), ("bsd_uncached", "FreeBSD amd64"), ("windows", "Windows")):
        failed(outcome[name][0], f"runs on Linux on x86_64 or aarch64, and this target is {kind}")
    failed(outcome["foreign"][0], f"has no haproxy binary for {FOREIGN}", "make release")
