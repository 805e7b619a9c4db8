import pytest

from support.edge import Edge


@pytest.fixture
def make_edge(haproxy, stack):
    return lambda texts=(), **options: stack.enter_context(Edge(haproxy, texts, **options))


@pytest.fixture
def edge(make_edge):
    return make_edge()
