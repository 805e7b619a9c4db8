"""The module haproxy_server, on an HAProxy that can neither add nor delete a server."""

import pytest

from support.haproxy import at
from support.modules import failed, ok


@pytest.mark.needs_haproxy(before="2.5")
def test_it_changes_servers_and_names_the_version_that_adds_them(make_farm):
    farm = make_farm("backend www\n default-server check inter 100\n server web1 {web1}\n server web2 {web2}")

    def server(**arguments):
        return farm.run("haproxy_server", backend="www", **arguments)

    ok(server(server="web1", address=at(farm.web3.address), weight=3, maxconn=9, wait=True))
    assert (farm.lb.stats()["www/web1"]["slim"], farm.lb.weight("www/web1")) == ("9", 3)
    failed(server(server="web3", address=at(farm.web3.address)), "2.5 and later can")
    failed(server(server="web2", state="absent"), "2.5 and later can")
