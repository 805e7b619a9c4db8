"""Several HAProxy processes, and the ways to address one."""

import os
import shlex

import pytest

from support import modules
from support.farm import Farm
from support.haproxy import ask, at
from support.modules import failed, ok
from support.system import free_address


def test_sessions_are_summed_and_all_processes_change(farm, make_farm):
    other = make_farm()
    farm.request(), other.request(), other.request()
    other.lb.cli("set server www/web1 state drain")
    (farm.lb.folder / "alias").symlink_to(farm.lb.socket)
    sockets = [other.lb.socket, farm.lb.socket, str(farm.lb.folder / "alias")]
    result = ok(farm.run(state="drain", socket=sockets))
    assert (result["changed"], result["state_before"][0]["scur"]) == (True, "3")
    task = {"state": "disabled", "socket": sockets, "wait_connections": True, "wait_retries": 0}
    failed(farm.run(**task), "3 sessions left")
    assert ok(farm.run(**task, shutdown_sessions=True))["servers"][0]["sessions_cut"] == 3
    assert (farm.lb.admin("www/web1"), other.lb.admin("www/web1")) == ("maint", "maint")


def test_all_processes_are_checked_before_any_changes(farm, make_farm):
    other = make_farm()
    failed(farm.run(state="disabled", socket=[farm.lb.socket, str(other.lb.folder / "user.sock")]), "level user")
    other.lb.cli("disable server www/web2")
    failed(farm.run(state="disabled", socket=[farm.lb.socket, other.lb.socket], min_available=2), "min_available")
    assert (farm.lb.admin("www/web1"), other.lb.admin("www/web1")) == ("ready", "ready")


@pytest.mark.needs_haproxy(before="2.5")
def test_nbproc(haproxy):
    lines = "nbproc 2\n" + "".join(f"stats socket {{folder}}/{n}.sock level admin process {n}\n" for n in (1, 2))
    with Farm(binary=haproxy, global_lines=lines) as farm:
        sockets = [str(farm.lb.folder / f"{n}.sock") for n in (1, 2)]

        def out():
            return ["MAINT" in ask(socket, "show stat") for socket in sockets]

        assert ok(farm.run(state="disabled", socket=sockets, wait_connections=True))["drained"]
        assert out() == [True, True]
        assert "warnings" not in ok(farm.run(state="enabled", socket=None, master_socket=farm.lb.master_socket))
        assert out() == [False, False]


@pytest.mark.every_haproxy
def test_every_spelling_of_an_address(make_farm):
    address = free_address()
    port = address[1]
    lines = [f"stats socket {place} level admin" for place in (at(address), f"ipv6@::1:{port}")]
    farm = make_farm(global_lines="\n".join(lines))
    spellings = [f"tcp://{at(address)}", f"ipv4@{at(address)}", f"ipv6@::1:{port}", f"tcp://[::1]:{port}"]
    for weight, socket in enumerate([*spellings, f"unix@{farm.lb.socket}"]):
        ok(farm.run(state="enabled", weight=weight, socket=socket))
        assert farm.lb.weight("www/web1") == weight


def private(*commands):
    """A wrapper in which the usual places are empty, so that no real HAProxy can be reached."""
    script = ["mount -t tmpfs none /run", "mount -t tmpfs none /var/lib", "mkdir /run/haproxy /var/lib/haproxy"]
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", "\n".join([*script, *commands, 'exec "$@"']), "-"]


def test_a_host_name(make_farm, folder):
    address = free_address()
    farm = make_farm(global_lines=f"stats socket {at(address)} level admin")
    (folder / "hosts").write_text(f"{address[0]} lb.test\n")
    (folder / "nsswitch").write_text("hosts: files\n")
    wrapper = private(f"mount --bind {folder}/hosts /etc/hosts", f"mount --bind {folder}/nsswitch /etc/nsswitch.conf")
    task = {"state": "disabled", "host": "web1"}
    failed(modules.run("haproxy", task | {"socket": f"tcp://other.test:{address[1]}"}, wrapper), "other.test")
    ok(modules.run("haproxy", task | {"socket": f"tcp://lb.test:{address[1]}"}, wrapper))
    assert farm.lb.admin("www/web1") == "maint"


class TestUsualPlaces:
    @staticmethod
    def run(links):
        wrapper = private(*(shlex.join(["ln", "-s", target, place]) for place, target in links.items()))
        return modules.run("haproxy", {"state": "disabled", "host": "web1"}, wrapper)

    @pytest.mark.parametrize("place", ["/var/lib/haproxy/stats", "/run/haproxy/admin.sock", "/var/run/haproxy.stat"])
    def test_the_one_that_exists(self, farm, place):
        assert ok(self.run({place: farm.lb.socket}))["socket"] == place
        assert farm.lb.admin("www/web1") == "maint"

    def test_the_default_wins_and_several_others_are_an_error(self, farm, make_farm):
        other = make_farm()
        links = {"/var/lib/haproxy/stats": other.lb.socket, "/run/haproxy/admin.sock": farm.lb.socket}
        failed(self.run(links), *links, "Set socket")
        assert ok(self.run(links | {"/var/run/haproxy.sock": farm.lb.socket}))["socket"] == "/var/run/haproxy.sock"
        assert (farm.lb.admin("www/web1"), other.lb.admin("www/web1")) == ("maint", "ready")

    def test_none(self):
        failed(self.run({}), "/var/run/haproxy.sock", "Set socket")


def test_a_socket_that_we_may_not_use(farm):
    os.chmod(farm.lb.socket, 0)
    # In a user namespace without a mapping, root has no privilege either.
    result = modules.run("haproxy", {"state": "disabled", "host": "web1", "socket": farm.lb.socket}, ["unshare", "-U"])
    os.chmod(farm.lb.socket, 0o600)
    failed(result, "permission denied", "become")
    assert farm.lb.admin("www/web1") == "ready"
