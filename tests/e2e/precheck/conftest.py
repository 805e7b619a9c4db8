import pytest

from support.private_host import PrivateHost


@pytest.fixture
def host():
    with PrivateHost() as host:
        yield host


@pytest.fixture
def unprivileged():
    """Runs the module as a user who may not look into the host's processes."""
    return ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
