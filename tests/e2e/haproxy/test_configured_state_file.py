"""The state file that the configuration names, where keeping it could do harm or cannot be done."""

import pytest

from support import modules
from support.haproxy import at, saved_state
from support.modules import failed, ok
from support.system import eventually

PROXIES = """
listen www
    bind {front}
    load-server-state-from-file global
    default-server inter 100
    server web1 {web1} check
    server web2 {web2} check
"""
WITHOUT_RIGHTS = ["unshare", "--map-root-user", "setpriv", "--bounding-set=-dac_override,-dac_read_search"]


@pytest.fixture
def farm(make_farm, folder):
    (folder / "saved").mkdir()
    return make_farm(PROXIES, global_lines=f"server-state-file {folder}/saved/state")


def run(farm, module="haproxy", **task):
    return modules.run(module, {"socket": farm.lb.socket, "backend": "www"} | task, WITHOUT_RIGHTS)


def test_one_that_cannot_be_written_stops_only_a_change_and_before_it(farm, folder):
    (folder / "saved").chmod(0o555)
    for result in (
        run(farm, host="web1", state="disabled", _ansible_check_mode=True),
        run(farm, "haproxy_server", server="new", address=at(farm.web3.address)),
        run(farm, "haproxy_server", server="web1", weight=3),
    ):
        assert not failed(result, "cannot write state_file")["changed"]
    assert ("www/new" in farm.lb.stats(), farm.lb.weight("www/web1")) == (False, 1)
    assert not ok(run(farm, host="web1", state="enabled"))["changed"]


def test_a_configuration_that_may_not_be_read_stops_the_task(farm, folder):
    (farm.lb.folder / "haproxy.cfg").chmod(0)
    failed(run(farm, host="web1", state="disabled"), "may not read", "become")
    assert farm.lb.admin("www/web1") == "ready"
    ok(run(farm, host="web1", state="disabled", state_file=f"{folder}/saved/state"))
    assert saved_state(folder / "saved/state", "www/web1")["srv_admin_state"] == "1"


def test_a_port_that_it_has_kept_is_named_and_goes_at_the_next_reload(farm):
    ok(farm.run(state="disabled"))
    farm.web1.stop()
    farm.lb.configure(farm.render(PROXIES.replace("{web1}", "{web3}")))
    farm.lb.reload()
    result = ok(farm.run(state="enabled", wait_retries=1, wait_interval=0.3))
    assert "another port than in the configuration" in result["warnings"][0]
    farm.lb.reload()
    assert farm.lb.state("www/web1")["srv_port"] == str(farm.web3.address[1])
    eventually(lambda: farm.lb.status("www/web1") == "UP")


def test_a_port_that_an_operator_has_saved_stays(farm, folder):
    host, port = farm.web2.address
    farm.lb.cli(f"set server www/web2 check-port {port}; set server www/web2 addr {host} port 9")
    (folder / "saved/state").write_text(farm.lb.cli("show servers state"))
    for state in ("disabled", "enabled"):
        ok(farm.run(state=state))
    farm.lb.reload()
    assert farm.lb.state("www/web2")["srv_port"] == "9"
