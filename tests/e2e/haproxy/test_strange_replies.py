"""A reply that cannot be parsed, as a later HAProxy might give, ends the task at once and is quoted."""

import pytest

from support import fakes
from support.modules import failed

STRANGE = "something new"


def strange_workers(forward):
    return forward().replace("# workers\n", f"# workers\n{STRANGE}\n")


def test_before_a_reload_nothing_is_reloaded(farm):
    before = farm.lb.pid
    with fakes.relay(farm.lb.folder / "relay", farm.lb.master_socket, lambda _, ask: strange_workers(ask)) as master:
        result = failed(farm.run("haproxy_reload", master_socket=master), "cannot understand", STRANGE)
    assert (result["changed"], farm.lb.pid) == (False, before)


@pytest.mark.parametrize(
    ("command", "spoil"), [("show proc", strange_workers), ("show info", lambda _: f"{STRANGE}\n\n")]
)
def test_after_a_reload_the_question_is_not_repeated(farm, command, spoil):
    lines, spoilt = [], []

    def meddle(line, forward):
        lines.append(line)
        if "reload" not in lines or not line.endswith(command):
            return forward()
        spoilt.append(line)
        return spoil(forward)

    # It keeps the old worker there to be asked.
    farm.request()
    with fakes.relay(farm.lb.folder / "relay", farm.lb.master_socket, meddle) as master:
        result = failed(farm.run("haproxy_reload", master_socket=master), "cannot understand", STRANGE)
    assert (result["changed"], len(spoilt)) == (True, 1)


@pytest.mark.parametrize("command", ["show cli level", "show cli sockets"])
def test_a_question_about_the_socket_comes_before_any_change(farm, command):
    def meddle(line, forward):
        earlier, found, _ = line.partition(command)
        return (farm.lb.cli(earlier.rstrip(";")) if earlier else "") + f"{STRANGE}\n\n" if found else forward()

    with fakes.relay(farm.lb.folder / "relay", farm.lb.socket, meddle) as socket:
        failed(farm.run(state="disabled", socket=socket), command, STRANGE)
    assert farm.lb.admin("www/web1") == "ready"
