import pytest

pytest.register_assert_rewrite("support")

from support.ansible import Ansible  # noqa: E402
from support.system import scratch  # noqa: E402


@pytest.fixture
def folder():
    with scratch() as path:
        yield path


@pytest.fixture
def ansible(folder):
    return Ansible(folder)
