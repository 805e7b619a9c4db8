"""`make demo`'s program."""

import os
import re
import signal
import subprocess
import sys
import uuid

import pytest

from support.paths import ROOT
from support.processes import marked, owned
from support.system import eventually


def demo(*arguments, interrupt_at=None):
    # Ansible gets an environment of its own, but keeps PATH.
    mark = f"/nonexistent/{uuid.uuid4()}"
    process = subprocess.Popen(
        [sys.executable, ROOT / "tests/demo/demo.py", *arguments],
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests"), "PATH": f"{os.environ['PATH']}:{mark}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    output = ""
    with owned(process):
        for line in process.stdout:
            output += line
            if interrupt_at and interrupt_at in line:
                # The demo, HAProxy's two, Ansible and at least two servers.
                assert len(marked(mark)) >= 6
                os.killpg(process.pid, signal.SIGINT)
        process.wait()
    eventually(lambda: not marked(mark), "the demo's processes to be gone", timeout=5)
    figures = dict(re.findall(r"^(Requests \w+|Fewest servers serving): +(\d+)", output, re.MULTILINE))
    return process.returncode, {name: int(figure) for name, figure in figures.items()}, output


@pytest.mark.parametrize(
    ("arguments", "command"), [([], "site.yml"), (["--own-play"], "own_play.yml")], ids=["rolling", "own play"]
)
def test_a_good_build_fails_no_request_and_a_bad_one_is_rolled_back(arguments, command):
    status, figures, output = demo(*arguments)
    assert status == 0, output
    assert f"$ ansible-playbook {command}" in output
    assert figures["Requests sent"] > 50
    assert (figures["Requests failed"], figures["Fewest servers serving"]) == (0, 2)
    if not arguments:
        assert re.search(r"It reached: +web1\n.*\nServing now: +web1 v2, web2 v2, web3 v2", output), output


def test_requests_fail_without_the_drain():
    status, figures, output = demo("--no-drain")
    assert (status, "The playbook failed" in output) == (1, False), output
    assert figures["Requests failed"] > 0


def test_ctrl_c_leaves_no_process():
    status, _, output = demo(interrupt_at="TASK [Restart the server")
    assert (status, "Traceback" in output) == (128 + signal.SIGINT, False), output
