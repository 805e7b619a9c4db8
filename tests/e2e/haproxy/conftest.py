import pytest

from support.farm import WWW, Farm


@pytest.fixture
def make_farm(haproxy, stack):
    return lambda proxies=WWW, **options: stack.enter_context(Farm(proxies, haproxy, **options))


@pytest.fixture
def stateful(make_farm):
    extra = "load-server-state-from-file global"
    farm = make_farm(global_lines="server-state-file {folder}/state", extra=extra)
    farm.state_file = farm.lb.folder / "state"
    return farm


@pytest.fixture
def farm(make_farm):
    return make_farm()
