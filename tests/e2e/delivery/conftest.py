import pytest

from support.accounts import Accounts
from support.sshd import Sshd


@pytest.fixture
def sshd():
    with Sshd() as server:
        yield server


@pytest.fixture
def accounts():
    with Accounts() as server:
        yield server
