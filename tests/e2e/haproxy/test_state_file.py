"""The state file: what it contains, and whether HAProxy loads it."""

import os
import stat

import pytest

from support import fakes
from support.farm import WWW, Farm
from support.haproxy import at, saved_state
from support.modules import failed, ok
from support.system import eventually
from support.web import Request

DRAIN = {"state": "disabled", "wait_connections": True}
LOADS = "load-server-state-from-file"
GLOBAL_FILE = "server-state-file {folder}/state"


def saved_servers(path):
    return [line.split()[3] for line in path.read_text().splitlines()[2:]]


@pytest.mark.every_haproxy
def test_the_configuration_still_rules_servers_that_nobody_changed(make_farm):
    proxies = f"listen www\n bind {{front}}\n {LOADS} global\n server web1 {{web1}}\n server web2 "
    farm = make_farm(proxies + "localhost:1\n server web3 {web3} backup", global_lines=GLOBAL_FILE)
    ok(farm.run(state="disabled", state_file=str(farm.lb.folder / "state")))
    farm.lb.configure(farm.render(proxies + "{web2}"))
    farm.lb.reload()
    assert {Request(farm.front).answer() for _ in range(4)} == {"web2"}


@pytest.mark.every_haproxy
def test_a_server_that_was_down_does_not_start_down_after_a_later_reload(make_farm):
    farm = make_farm(global_lines=GLOBAL_FILE, extra=f"{LOADS} global", options="rise 500")
    farm.web2.stop(), farm.web3.stop()
    eventually(lambda: farm.lb.status("www/web2") == farm.lb.status("www/web3") == "DOWN")
    ok(farm.run(state="disabled", min_available=0, state_file=str(farm.lb.folder / "state")))
    farm.web2.start(), farm.web3.start()
    farm.lb.reload()
    assert {Request(farm.front).answer() for _ in range(4)} == {"web2", "web3"}


@pytest.mark.every_haproxy
def test_it_keeps_what_anyone_set_until_that_is_undone(stateful):
    farm, task = stateful, {"state_file": str(stateful.state_file)}
    farm.lb.cli("set weight www/web2 3; disable health www/web3")
    assert "warnings" not in ok(farm.run(state="drain", **task))
    farm.lb.reload()
    assert (farm.lb.admin("www/web1"), farm.lb.weight("www/web2")) == ("drain", 3)
    assert farm.lb.state("www/web3")["srv_check_state"] == "2"
    farm.lb.cli("set weight www/web2 10; enable health www/web3")
    ok(farm.run(state="enabled", wait=True, **task))
    assert saved_servers(farm.state_file) == []
    farm.lb.reload()
    assert "state file" not in farm.lb.log.read_text().split("No such file")[-1]


@pytest.mark.every_haproxy
def test_another_task_keeps_the_line_of_a_server_that_awaits_its_check(stateful):
    farm, task = stateful, {"state_file": str(stateful.state_file)}
    ok(farm.run(state="disabled", **task))
    farm.web1.healthy = False
    failed(farm.run(state="enabled", wait=True, wait_retries=0, **task), "not healthy")
    ok(farm.run(host="web2", weight=5, **task))
    farm.lb.reload()
    assert (saved_servers(farm.state_file), farm.lb.status("www/web1")) == (["web1", "web2"], "DOWN")


@pytest.mark.every_haproxy
def test_a_slot_filled_at_run_time_is_not_enabled_at_its_placeholder(make_farm):
    farm = make_farm(extra=f"{LOADS} global\n server-template s 2 0.0.0.0:80 disabled", global_lines=GLOBAL_FILE)
    farm.lb.cli(f"set server www/s1 addr {at(farm.web3.address).replace(':', ' port ')}")
    ok(farm.run(state="enabled", host="s1", state_file=str(farm.lb.folder / "state")))
    farm.lb.reload()
    assert farm.lb.admin("www/s1") == "maint"


@pytest.mark.every_haproxy
@pytest.mark.parametrize(
    ("global_lines", "line", "name", "missing"),
    [
        (GLOBAL_FILE, "", "state", f"add `{LOADS} global`"),
        ("", f"{LOADS} global", "state", "add `server-state-file {folder}/state`"),
        (GLOBAL_FILE, f"{LOADS} global", "other", None),
        ("server-state-base {folder}", f"{LOADS} local", "state", None),
        ("server-state-base {folder}", f"{LOADS} local", "www", None),
        ("server-state-base {folder}\nserver-state-file state", f"{LOADS} global", "state", None),
    ],
)
def test_it_works_or_the_missing_line_is_named(make_farm, global_lines, line, name, missing):
    farm = make_farm(global_lines=global_lines, extra=line)
    result = ok(farm.run(state="disabled", state_file=str(farm.lb.folder / name)))
    farm.lb.reload()
    if missing:
        assert missing.format(folder=farm.lb.folder) in result["warnings"][0]
    assert (farm.lb.admin("www/web1"), "warnings" in result) == (("ready", True) if missing else ("maint", False))


@pytest.mark.parametrize(
    ("global_lines", "line", "warning"),
    [
        (GLOBAL_FILE, f".if defined(UNSET)\n{LOADS} global\n.endif", f"add `{LOADS} global`"),
        (GLOBAL_FILE, f".if feature(UNKNOWN)\n{LOADS} global\n.endif", "only HAProxy can decide the condition at"),
        ('server-state-file "${HAPROXY_BRANCH}x"', f"{LOADS} global", "$HAPROXY_BRANCH"),
    ],
)
def test_a_file_that_a_condition_or_a_variable_leaves_out_is_a_warning(global_lines, line, warning):
    with Farm(global_lines=global_lines, extra=line) as farm:
        result = ok(farm.run(state="disabled", state_file=str(farm.lb.folder / "state")))
        farm.lb.reload()
        assert farm.lb.admin("www/web1") == "ready"
    assert warning in result["warnings"][0]


def test_a_configuration_out_of_sight_is_a_warning(folder):
    with Farm(WWW) as farm, fakes.relay(folder / "relay", farm.lb.socket, lambda _, forward: forward()) as path:
        result = ok(farm.run(state="disabled", socket=path, state_file=str(folder / "state")))
    assert "cannot read HAProxy's configuration" in result["warnings"][0]


@pytest.mark.every_haproxy
def test_the_state_file_carries_each_state_over_a_reload(stateful):
    farm, options = stateful, {"state_file": str(stateful.state_file), "wait": True}
    for state, weight, status in [("drain", 4, "DRAIN"), ("disabled", 5, "MAINT"), ("enabled", 6, "UP")]:
        ok(farm.run(state=state, weight=weight, **options))
        farm.lb.reload()
        assert (farm.lb.status("www/web1"), farm.lb.weight("www/web1")) == (status, weight)


def test_with_false_a_reload_forgets_and_a_rerun_without_it_mends_that(stateful):
    ok(stateful.run(state="disabled", state_file=False))
    stateful.lb.reload()
    assert stateful.lb.admin("www/web1") == "ready"
    ok(stateful.run(state="disabled", state_file=False))
    assert not ok(stateful.run(state="disabled"))["changed"]
    stateful.lb.reload()
    assert stateful.lb.admin("www/web1") == "maint"


def test_the_state_file_is_written_before_the_wait(stateful):
    stateful.request()
    task = stateful.start(**DRAIN, state_file=str(stateful.state_file))
    eventually(
        lambda: (
            stateful.state_file.exists() and saved_state(stateful.state_file, "www/web1").get("srv_admin_state") == "8"
        )
    )
    task.kill()
    stateful.lb.reload()
    assert stateful.lb.admin("www/web1") == "drain"


def test_the_state_file_is_replaced_keeping_owner_mode_and_links(farm, folder):
    real, link = folder / "real", folder / "link"
    real.write_text("old")
    link.symlink_to(real)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(real, *owner)
    real.chmod(0o640)
    ok(farm.run(state="disabled", state_file=str(link), _ansible_check_mode=True))
    with real.open() as reader:
        ok(farm.run(state="disabled", state_file=str(link)))
        assert reader.read() == "old"
    after = real.stat()
    assert (after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)) == (*owner, 0o640)
    assert link.is_symlink()
    assert link.read_text().startswith("1\n# be_id")
    assert sorted(path.name for path in folder.iterdir()) == ["link", "real"]


def test_parallel_tasks_leave_the_latest_state_in_the_file(stateful):
    hosts = ["web1", "web2", "web3"]
    for state, admin in [("disabled", "maint"), ("enabled", "ready")]:
        tasks = [stateful.start(state=state, host=host, min_available=0) for host in hosts]
        assert all(ok(task.result())["changed"] for task in tasks)
        stateful.lb.reload()
        assert [stateful.lb.admin(f"www/{host}") for host in hosts] == [admin] * 3


@pytest.mark.parametrize("path", ["/no/such/folder/state", "/tmp", "/proc/state"])
def test_a_state_file_that_cannot_be_written_changes_nothing(farm, path):
    assert not failed(farm.run(state="disabled", state_file=path), "state_file", path)["changed"]
    assert farm.lb.admin("www/web1") == "ready"
