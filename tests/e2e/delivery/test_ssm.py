"""amazon.aws.aws_ssm, which types each command into a terminal."""

import shutil

import pytest

from support import ssm
from support.ansible import Ansible
from support.aws import Aws, error
from support.delivery import Balancer, changed, play, results
from support.modules import failed
from support.system import eventually
from support.web import Request, Web

# It changes no user, but quotes the command as for the real one.
SUDO = '#!/bin/sh\nwhile [ "$1" != /bin/sh ]; do shift; done\nexec "$@"\n'


@pytest.fixture
def aws():
    assert shutil.which("curl"), "curl is missing: run `make setup`"
    with Aws() as server:
        yield server


@pytest.fixture
def ansible(folder, aws):
    ansible = Ansible(folder, **aws.environment)
    sudo = ansible.write("sudo", SUDO)
    sudo.chmod(0o755)
    become = {"ansible_become_exe": str(sudo)}
    ansible.environment["ANSIBLE_BECOME_ALLOW_SAME_USER"] = "true"
    ansible.inventory(lb={"web1": ssm.connection(aws, folder / "home") | become})
    return ansible


def test_no_command_outgrows_the_terminal(ansible, folder):
    many = [f"absent-{number}" for number in range(400)]
    with Balancer(["short", "long", "quotes"]) as lb:
        socket = {"host": "quotes", "socket": "$WHERE/admin.sock"}
        tasks = (
            lb.task(arguments={"host": "short"}),
            lb.task(arguments={"host": ["long", *many]}),
            # Under the limit until `become` has quoted it.
            lb.task(arguments=socket, become=True, environment={"WHERE": str(lb.folder), "ODD": "'" * 50}),
            lb.task(vars={"sluice_lb_cache": False}, environment={"LONG": "x" * 5000}),
        )
        *done, refused = results(ansible.playbook(play(*tasks)).stdout)["web1"]
        assert {lb.admin(f"www/{name}") for name in ("short", "long", "quotes")} == {"maint"}
    assert all(map(changed, done))
    failed(refused, "cannot take a command of more than 4000 bytes")
    assert list((folder / "home/tmp").iterdir()) == []


def test_a_session_is_tried_again_but_a_module_that_outlasts_the_timeout_is_not(ansible, aws):
    accept = aws.hooks["StartSession"]
    aws.hooks["StartSession"] = lambda call: (
        error("StartSession", "TargetNotConnected", "No") if aws.actions()["StartSession"] == 1 else accept(call)
    )
    with Web("web1") as web, Balancer(["web1"], web.address) as lb:
        request = Request(lb.front, "/hold")
        eventually(lambda: lb.sessions("www/web1") == 1)
        wait = {"wait_connections": True, "wait_retries": 60, "wait_interval": 1}
        tasks = lb.task("enabled"), lb.task(arguments=wait, vars={"ansible_aws_ssm_timeout": 5})
        output = ansible.playbook(play(*tasks), "-vvv").stdout
        web.release()
        assert request.answer() == "web1"
    cached, slow = results(output)["web1"]
    assert not changed(cached)
    assert "the module may have started, so it was not sent again" in slow["msg"]
    assert sum("> EXEC: " in line and "wait_connections" in line for line in output.splitlines()) == 1
