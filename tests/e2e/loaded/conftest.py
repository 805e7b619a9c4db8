import contextlib

import pytest

from support.edge import Edge
from support.paths import DEFAULT_HAPROXY, HAPROXIES


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(params=HAPROXIES)
def make_edge(request, stack):
    return lambda texts=(), **options: stack.enter_context(Edge(HAPROXIES[request.param], texts, **options))


@pytest.fixture
def edge(make_edge):
    return make_edge()


@pytest.fixture
def make_one_edge(stack):
    """For what does not depend on HAProxy's version."""
    return lambda texts=(), **options: stack.enter_context(Edge(DEFAULT_HAPROXY, texts, **options))
