"""Whether a VRRP machine may leave, for what its peers show. Pure."""

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.kinds import vrrp_fitness

HEARING = {"hears_adverts": True, "master_address": "192.0.2.1"}


def shows(role, unfit=None, **more):
    instance = {"name": "www", "state": role, "router_id": 1, "addresses": ["192.0.2.100"], "effective_priority": 100}
    instance |= {"source_address": "192.0.2.1", "master_address": None, "hears_adverts": False}
    return {"instances": [instance | more], "pools": [], "unfit": unfit}


@pytest.mark.parametrize(
    ("own", "peers", "cause"),
    [
        (shows("master"), [shows("backup", **HEARING)], None),
        (shows("backup"), [shows("master")], None),
        (shows("master"), [], "no other machine"),
        (shows("master"), [shows("backup")], "receives no adverts"),
        (shows("master"), [shows("init")], "is in INIT"),
        (shows("master"), [shows("backup", **HEARING, router_id=2)], "no other machine"),
        (shows("master"), [shows("backup", hears_adverts=True, master_address="198.51.100.1")], "and not 192.0.2.1"),
        (shows("master", addresses=["192.0.2.100", "192.0.2.101"]), [shows("backup", **HEARING)], "lacks 192.0.2.101"),
        (shows("backup"), [shows("backup", **HEARING)], "is a backup too"),
        (shows("backup"), [shows("master", "it is dead"), shows("backup", **HEARING)], "it is dead"),
        (shows("master"), [shows("backup", **HEARING), shows("backup", "it is dead", **HEARING)], "it is dead"),
        (shows("master"), [shows("backup", **HEARING), shows("backup", "dead", **HEARING, effective_priority=9)], None),
        (shows("master"), [shows("backup", **HEARING), shows("fault", effective_priority=200)], None),
        (shows("master"), [shows("backup", **HEARING), shows("master")], "do not receive each other's adverts"),
    ],
)
def test_a_machine_leaves_only_for_a_fit_peer(own, peers, cause):
    lack = vrrp_fitness.lack(own["instances"][0], {f"lb{index}": peer for index, peer in enumerate(peers)})
    assert cause in lack if cause else lack is None
