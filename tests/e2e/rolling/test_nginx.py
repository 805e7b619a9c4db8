"""The recipe for nginx."""

import socket
import threading

import pytest

from support.haproxy import at
from support.load import Load
from support.nginx import VERSIONS, NginxFleet
from support.system import eventually, free_address
from support.web import Request


@pytest.mark.parametrize("version", VERSIONS)
def test_no_request_is_lost_and_the_file_ends_as_it_began(ansible, rolling, version):
    with NginxFleet(["web1", "web2", "web3"], version) as fleet:
        fleet.write_inventory(ansible, patching_batch_size=2)
        before, seen = fleet.upstreams.read_text(), []

        def deploy(name):
            seen.append((name, fleet.out(), len(fleet.webs[name].in_flight)))
            fleet.webs[name].stop()
            threading.Timer(1, fleet.webs[name].start).start()

        fleet.deploys.deploy = deploy
        with Load([fleet.front], ("/", "/sleep/0.1", "/sleep/1", "/sleep/1")) as load:
            rolling()
        assert sorted(seen) == [("web1", ["web1", "web2"], 0), ("web2", ["web1", "web2"], 0), ("web3", ["web3"], 0)]
        assert (load.failures, set(load.answers), fleet.upstreams.read_text()) == ([], set(fleet.webs), before)


def test_a_reload_that_fails_in_silence_or_an_unknown_server_deploys_nothing(ansible, rolling):
    with NginxFleet() as fleet, socket.create_server(free_address()) as taken:
        fleet.write_inventory(ansible, address="127.0.0.1:1")
        assert "See that nginx has the server" in rolling.stops()[0].split("Cannot take web1 out")[1]
        fleet.write_inventory(ansible)
        text = fleet.configuration.read_text()
        fleet.configuration.write_text(text.replace("location /", f"listen {at(taken.getsockname())};\nlocation /"))
        assert "nginx did not reload" in rolling.stops()[0].split("Cannot take web1 out")[0].split("fatal")[1]
        assert (fleet.deploys.hosts, fleet.out()) == ([], [])
        eventually(lambda: Request(fleet.front).answer() == "web1")
