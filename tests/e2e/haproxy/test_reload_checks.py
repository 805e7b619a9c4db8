"""What `haproxy -c` passes, and haproxy_reload must judge as a starting HAProxy would."""

import os
import socket
from pathlib import Path

import pytest

from support.farm import WWW
from support.haproxy import at
from support.modules import failed, ok
from support.system import free_address
from support.web import Request

# Without capabilities and with few open files, as in a container.
CONFINED = ["prlimit", "--nofile=1024:4096", *["setpriv", "--bounding-set=-all"] * (os.geteuid() == 0)]


def answers(farm):
    return {Request(farm.front).answer() for _ in range(3)}


def reload_with(farm, lines, **arguments):
    """The lines come first, so that they outrank the farm's own `maxconn`."""
    farm.lb.configure(farm.render(WWW))
    file = farm.lb.folder / "haproxy.cfg"
    file.write_text(lines.format(folder=farm.lb.folder, host=farm.front[0]) + file.read_text())
    return farm.run("haproxy_reload", **arguments)


def test_a_frontend_that_defaults_disables_needs_no_port(farm):
    with socket.create_server(free_address()) as taken:
        farm.lb.configure(farm.render(WWW) + f"defaults\n disabled\nfrontend off\n bind {at(taken.getsockname())}")
        ok(farm.run("haproxy_reload"))
    assert answers(farm) == {"web1", "web2", "web3"}


def test_two_frontends_at_one_address_are_refused_when_that_is_new(farm):
    farm.lb.configure(farm.render(WWW + "frontend other\n bind {front}"))
    assert not failed(
        farm.run("haproxy_reload"), f"listen www and frontend other bind {at(farm.front)}", "allow_exposure"
    )["changed"]
    assert None not in answers(farm)
    ok(farm.run("haproxy_reload", allow_exposure=True))
    ok(farm.run("haproxy_reload"))


@pytest.mark.needs_haproxy(since="2.3", before="3.0")
def test_what_haproxy_could_not_start_with_is_named_beforehand(make_farm):
    farm = make_farm(wrapper=CONFINED)
    (farm.lb.folder / "closed").mkdir(0o500)
    cases = [
        ("global\n chroot absent", "`absent` does not exist"),
        ("global\n chroot {folder}/log", "/log` does not exist"),
        ("global\n pidfile {folder}/absent/pid", "/absent` does not exist"),
        ("global\n pidfile {folder}", "that is a folder"),
        ("global\n stats socket {folder}/closed/s", "may not write"),
        ("global\n unix-bind prefix {folder}/absent/", "/absent/"),
        ("global\n chroot {folder}", "CAP_SYS_CHROOT"),
        ("global\n user daemon", "`user daemon` needs CAP_SETUID"),
        ("global\n gid 4321", "`gid 4321` needs CAP_SETGID"),
        ("global\n maxconn 3000", "than the 4096 that HAProxy may have"),
        ("global\n maxconn 1500\n ulimit-n 2000", "Raise `ulimit-n`"),
    ]
    if int(Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").read_text()) > 81:
        cases.append(("frontend low\n bind {host}:81", "CAP_NET_BIND_SERVICE"))
    for lines, cause in cases:
        assert not failed(reload_with(farm, lines), "nothing was reloaded", cause)["changed"]
    ok(reload_with(farm, f"global\n maxconn 1500\n uid {os.geteuid()}\n gid {os.getegid()}"))
    assert answers(farm) == {"web1", "web2", "web3"}


def test_of_two_settings_the_first_counts(farm):
    ok(reload_with(farm, "global\n pidfile {folder}/first\n pidfile {folder}/absent/second"))
    assert int((farm.lb.folder / "first").read_text()) == farm.lb.master.pid
