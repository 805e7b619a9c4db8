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
def director(guest):
    guest.run("ipvsadm -C")
    return guest


@pytest.fixture(scope="package")
def network(guest):
    made = Network(guest)
    made.widen()
    return made


@pytest.fixture
def port():
    """Connections outlive a service, and come back with it. A port of its own keeps a test clear of them."""
    return next(PORTS)
