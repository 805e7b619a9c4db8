"""A rollout of 1.1.0 has left web2 out. fixtures/left-by-1.1.0 has the files as that release's binary wrote them."""

import contextlib

import pytest

from support.ansible import LOCAL
from support.balancers import RECORD
from support.director import Network
from support.fleet import Fleet
from support.haproxy import saved_state
from support.keepalived import FOLDER, Keepalived, real_server, track_file, virtual_server
from support.load import Load
from support.released import FIXTURES
from support.system import eventually

LEFT = FIXTURES / "left-by-1.1.0"
WEB = f"{Network.VIP}:8080"


def test_behind_haproxy_with_a_state_file(ansible, rolling):
    with Fleet(["web1", "web2"], ["lb"], global_lines="server-state-file {folder}/state") as fleet:
        lb, (host, port), seen = fleet.lbs["lb"], fleet.webs["web2"].address, []
        fleet.record("lb").parent.mkdir()
        for name, path in {"haproxy.json": fleet.record("lb"), "state": lb.folder / "state"}.items():
            text = (LEFT / name).read_text().replace("FOLDER", str(lb.folder))
            path.write_text(text.replace("ADDRESS", host).replace("PORT", str(port)))
        fleet.reconfigure("lb", "defaults\n", "defaults\n    load-server-state-from-file global\n")
        assert fleet.out() == ["web2"]

        fleet.write_inventory(ansible)
        fleet.deploys.deploy = lambda _host: seen.append(fleet.out())
        with Load(fleet.fronts.values()) as load:
            assert "web2 was left out as failed by deploy@ops1" in rolling()
        assert (seen, load.failures, fleet.record("lb").exists()) == ([["web2"], ["web1"]], [], False)
        assert saved_state(lb.folder / "state", "www/web2") == {}
        lb.reload()
        assert fleet.out() == []


@pytest.mark.xdist_group("rolling-ipvs")
def test_under_keepalived_with_a_hold(ansible, rolling, director, network, keepalived):
    names = ("web1", "web2")
    servers = (real_server(network.addresses[name], hold=name) for name in names)
    with contextlib.closing(Keepalived(director, network, keepalived)) as site:
        for name, path in {"ipvs.json": RECORD, "hold": f"{FOLDER}/web2"}.items():
            director.run(f"cat >{path} <<'END'\n{(LEFT / name).read_text()}END")
        site.start(*map(track_file, names), virtual_server(WEB.replace(":", " "), *servers))
        eventually(lambda: site.weights(WEB) == {"web1": 5, "web2": 0})

        shared = {**LOCAL, "sluice_balancers": [{"balancer": "director", "type": "ipvs"}], "rolling_watch": 0}
        hosts = {name: {**shared, "ansible_host": network.addresses[name]} for name in names}
        ansible.inventory(web=hosts, balancers={"director": director.variables})
        ansible.write("deploy.yml", [{"raw": "true"}])
        output = rolling()
        assert output.index("web2: back in director") < output.index("web1: out of director")
        assert (site.weights(WEB), site.holds()) == ({"web1": 5, "web2": 5}, [])
        director.run(f"test ! -e {RECORD}")
