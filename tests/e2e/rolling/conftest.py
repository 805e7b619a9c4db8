import re

import pytest

from support.balancers import WEIGHTS
from support.director import Network, boot
from support.fleet import Fleet
from support.routers import Site


@pytest.fixture
def fleet():
    """Four hosts behind two balancers. A batch then takes three times the calls, so prefer `four` or `pair`."""
    with Fleet(["web1", "web2", "web3", "web4"]) as started:
        yield started


# The tests that share this boot put themselves in the xdist group "rolling-ipvs".
@pytest.fixture(scope="package")
def guest():
    with boot() as director:
        yield director


@pytest.fixture(scope="package")
def network(guest):
    return Network(guest, WEIGHTS)


@pytest.fixture
def director(guest, network):
    """The same for every test, whichever ran before it."""
    guest.reset()
    network.reset()
    return guest


@pytest.fixture
def rules(director, network):
    """A web service and an echo service, whose web3 an operator has taken out."""
    lines = [f"-A -t {network.VIP}:{port} -s rr" for port in (80, 7)]
    for name, address in network.addresses.items():
        lines += [f"-a -t {network.VIP}:{port} -r {address}:{port} -m -w {WEIGHTS[name]} -x 900" for port in (80, 7)]
    director.restore(*lines)
    return director.rules()


@pytest.fixture
def four():
    with Fleet(["web1", "web2", "web3", "web4"], balancers=["lb"]) as started:
        yield started


@pytest.fixture
def pair():
    """The least that can be rolled: most tests need no more, and Ansible is slow."""
    with Fleet(["web1", "web2"], balancers=["lb"]) as started:
        yield started


@pytest.fixture
def site(haproxy_version, keepalived):
    """Two machines that share an address over VRRP."""
    with Site(2, haproxy_version, keepalived) as made:
        yield made


class Rolling:
    """Runs the playbook on the group `web` with deploy.yml."""

    COMMAND = ("sluice.lb.rolling", "-e", "rolling_hosts=web", "-e", "rolling_tasks=deploy.yml")

    def __init__(self, ansible):
        self.ansible = ansible

    def __call__(self, *arguments, succeeds=True, **variables):
        return self.ansible.playbook(*self.COMMAND, *arguments, variables=variables, succeeds=succeeds).stdout

    def start(self, *arguments, **options):
        return self.ansible.start("ansible-playbook", *self.COMMAND, *arguments, **options)

    def stops(self, *arguments, **variables):
        """Run it to its failure. Gives the output, and the last message's Done, Out, Untouched and rolling_from."""
        output = self(*arguments, succeeds=False, **variables)
        pattern = r"Done: (.*?)\. Out: (.*?)\. Untouched: (.*?)\.(?: To resume.*? -e rolling_from=([\w,]+))?"
        messages = list(re.finditer(pattern, output))
        assert messages, output
        assert "fatal:" not in output[messages[-1].end() :], output
        return output, messages[-1].groups()


@pytest.fixture
def rolling(ansible):
    return Rolling(ansible)
