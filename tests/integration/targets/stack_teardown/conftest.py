from __future__ import annotations

import pytest

from support.aws import Aws
from support.sshd import Sshd
from support.system import scratch
from support.teardown import Teardown


@pytest.fixture(name="aws")
def start_moto():
    """At an address of its own, since a delete that timed out goes on polling for some seconds after its test."""
    with Aws() as server:
        yield server


@pytest.fixture(name="folder")
def make_folder():
    with scratch() as path:
        yield path


@pytest.fixture
def teardown(folder, aws):
    return Teardown(folder, aws)


@pytest.fixture
def sshd():
    with Sshd() as server:
        yield server
