"""`ansible-galaxy collection install git+URL`, which brings sources in place of binaries."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.ansible import LOCAL, Ansible
from support.delivery import VENVS, play, project_files, results
from support.haproxy import HAProxy, at
from support.modules import failed
from support.paths import ROOT
from support.system import eventually, free_address, scratch
from support.web import Request, Web

pytestmark = [pytest.mark.xdist_group("git"), pytest.mark.timeout(1500)]

NOTICE = "installed from git: compiling"
RUST = {
    "CARGO_HOME": os.environ.get("CARGO_HOME", str(Path.home() / ".cargo")),
    "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
    "CARGO_NET_OFFLINE": "true",
    # Optimising would take most of the time and show nothing more.
    "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
    "CARGO_PROFILE_RELEASE_LTO": "off",
    "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16",
}


@pytest.fixture(scope="module")
def url():
    with scratch() as repository:
        for name in project_files():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name, follow_symlinks=False)
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
        for command in (["init"], ["add", "."], ["commit", "-m", "test"]):
            subprocess.run([*git, *command], cwd=repository, capture_output=True, check=True)
        yield f"git+file://{repository}"


def install(url, folder, venv=VENVS["2.19"], **environment):
    folder.mkdir(exist_ok=True)
    ansible = Ansible(folder, venv, [folder / "collections"], **environment)
    ansible.run("ansible-galaxy", "collection", "install", url)
    ansible.inventory(web={"web1": LOCAL}, balancers={"lb": LOCAL})
    return ansible


def roll(ansible):
    """Run the shipped playbook by its name while a request is in flight, and return its output."""
    front = free_address()
    with Web("web1") as web:
        server = f"server web1 {at(web.address)}"
        with HAProxy(f"listen b\n bind {at(front)}\n {server}\nbackend b-ssl\n {server}") as lb:
            request = Request(front, "/hold")
            eventually(lambda: lb.sessions("b/web1") == 1)
            variables = "-e", f"haproxy_socket={lb.socket} ansible_become=false"
            with ansible.start("ansible-playbook", "sluice.lb.haproxy_serial", *variables) as process:
                eventually(lambda: lb.admin("b-ssl/web1") != "ready" or process.poll() is not None, timeout=1200)
                web.release()
                output = process.communicate(timeout=120)[0]
            assert process.returncode == 0, output
            assert request.answer() == "web1"
            assert {lb.admin("b/web1"), lb.admin("b-ssl/web1")} == {"ready"}
    return output


def test_it_compiles_once_then_serves_every_install_of_that_commit(url, folder):
    environment = {**RUST, "XDG_CACHE_HOME": str(folder / "cache")}
    notices = []
    for version, venv in VENVS.items():
        ansible = install(url, folder / version, venv, **environment)
        # The first task compiles, which may outlast any request.
        first = ansible.run(
            "ansible", "lb", "-m", "sluice.lb.port_precheck", "-a", "ports=0", succeeds=None, timeout=1400
        )
        notices.append(" ".join((first.stdout + roll(ansible)).split()).count(NOTICE))
        listing = ansible.run("ansible-doc", "--type", "role", "--list", "--json", "sluice.lb").stdout
        for role in ROOT.glob("collection/roles/*/meta/argument_specs.yml"):
            assert f"sluice.lb.{role.parents[1].name}" in listing
    assert notices == [1, 0, 0]
    (build,) = filter(Path.is_dir, (folder / "cache/sluice.lb/builds").iterdir())
    assert [path.name for path in build.glob("*/*")] == ["sluice"]
    headers = subprocess.check_output(["readelf", "-l", *build.glob("*/sluice")], text=True)
    assert ("type is DYN" in headers, "INTERP" in headers) == (True, False)
    assert not list(folder.glob("*/collections/**/target")), "the installed collection is left as it was"


def test_it_explains_a_missing_or_failing_cargo(url, folder):
    ansible = install(url, folder)
    tools = folder / "tools"
    tools.mkdir()
    for tool in ("cat", "sleep", "uname"):
        (tools / tool).symlink_to(shutil.which(tool))
    task = play({"sluice.lb.haproxy": {"state": "disabled", "host": "web1", "socket": str(folder / "none")}})

    ansible.environment["PATH"] = str(tools)
    result = results(ansible.playbook(task).stdout)["web1"][0]
    failed(result, "cargo is not on the controller's PATH", "install the release tarball")

    ansible.environment |= {**RUST, "PATH": os.environ["PATH"], "RUSTC": "/no/compiler"}
    for (result,) in results(ansible.playbook(task).stdout).values():
        failed(result, "cargo could not compile sluice.lb", "/no/compiler")
    assert os.listdir(folder / ".cache/sluice.lb/builds") == ["lock"]
