import pytest

from support.private_host import PrivateHost


@pytest.fixture
def host():
    # Made in two steps, the network's files in /proc belong to the host's root, as on a real one.
    with PrivateHost(("unshare", "--user", "--map-root-user", "unshare")) as host:
        yield host


@pytest.fixture
def unprivileged():
    """Runs the module as a user who may not look into the host's processes."""
    return ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
