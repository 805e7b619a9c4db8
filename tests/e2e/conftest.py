"""A test that uses `haproxy` or `keepalived` runs on the default version.

Where the version matters, mark it `every_haproxy` or `every_keepalived`. EVERY_VERSION=1 does that for all.
"""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("support")

from support.ansible import Ansible  # noqa: E402
from support.paths import DEFAULT_HAPROXY_VERSION, DEFAULT_KEEPALIVED_VERSION, HAPROXIES, KEEPALIVEDS  # noqa: E402
from support.system import scratch  # noqa: E402


def pytest_generate_tests(metafunc):
    haproxies = list(HAPROXIES)
    for mark in metafunc.definition.iter_markers("needs_haproxy"):
        haproxies = [version for version in haproxies if is_within(version, **mark.kwargs)]
    choose_versions(metafunc, "haproxy", haproxies, DEFAULT_HAPROXY_VERSION)
    choose_versions(metafunc, "keepalived", list(KEEPALIVEDS), DEFAULT_KEEPALIVED_VERSION)


def is_within(version, since="0.0", before="99.0"):
    def numbers(text):
        return [int(part) for part in text.split(".")]

    return numbers(since) <= numbers(version) < numbers(before)


def choose_versions(metafunc, program, versions, default):
    marked = metafunc.definition.get_closest_marker(f"every_{program}")
    if f"{program}_version" not in metafunc.fixturenames:
        assert not marked, f"{metafunc.definition.nodeid} is marked every_{program}, but does not use `{program}`"
        return
    if not marked and not os.environ.get("EVERY_VERSION"):
        versions = [default] if default in versions else versions[-1:]
    # Only a build of the user's own can leave a test with no version.
    unfit = pytest.param(None, marks=pytest.mark.skip(reason=f"It is for other versions of {program} than {default}"))
    metafunc.parametrize(f"{program}_version", versions or [unfit])


@pytest.fixture
def haproxy(haproxy_version):
    """The program's path."""
    return HAPROXIES[haproxy_version]


@pytest.fixture
def keepalived(keepalived_version):
    """The program's path, which is the same in an emulated machine."""
    return KEEPALIVEDS[keepalived_version]


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def folder():
    with scratch() as path:
        yield path


@pytest.fixture
def ansible(folder):
    return Ansible(folder)
