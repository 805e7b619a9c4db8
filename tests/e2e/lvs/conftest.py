"""The tests here share one boot, so each file puts itself in the xdist group "lvs"."""

import itertools

import pytest

from support.director import Network, boot

PORTS = itertools.count(1000)


@pytest.fixture(scope="package")
def guest():
    with boot() as director:
        yield director


@pytest.fixture
def director(guest, network):
    """The same for every test, whichever ran before it."""
    guest.reset()
    network.reset()
    return guest


@pytest.fixture(scope="package")
def network(guest):
    made = Network(guest)
    made.widen()
    return made


@pytest.fixture
def port():
    """A port of its own keeps a test clear of the sockets that earlier ones left on the servers."""
    return next(PORTS)
