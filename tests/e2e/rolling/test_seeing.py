"""What a rollout shows of itself: progress, the table, the report, and sluice.lb.status."""

import json
import re

import pytest

from support.processes import owned
from support.released import FIXTURES
from support.released import breaks as interface_breaks
from support.rollouts import REPORT, SEQUENTIAL, breaks, nowhere, paused_at, report, states
from support.sshd import Sshd
from support.system import eventually
from support.web import Request


def rows(output):
    """The cells of each line of a table."""
    return [re.split(r"  +", line) for line in re.findall(r"^\w+  +\w.*", output, re.M)]


def shape(node):
    """The keys of some JSON, and the types of its values."""
    if isinstance(node, dict):
        return {key: shape(value) for key, value in node.items()}
    if isinstance(node, str):
        return "time" if re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", node) else "text"
    return "number" if type(node) in (int, float) else type(node).__name__


@pytest.mark.parametrize("connection", ["local", "ssh"])
def test_a_wait_prints_who_where_and_what_is_left(ansible, rolling, pair, connection):
    with Sshd() as sshd:
        pair.write_inventory(ansible, balancers={"lb": sshd.variables()} if connection == "ssh" else {}, **SEQUENTIAL)
        pair.lbs["lb"].cli("disable server www/web2")
        held = [Request(pair.fronts["lb", "www"], "/hold") for _ in range(2)]
        eventually(lambda: len(pair.webs["web1"].in_flight) == 2, "the requests")
        pair.lbs["lb"].cli("enable server www/web2")
        pair.deploys.deploy = lambda host: setattr(pair.webs[host], "healthy", host != "web1")
        with owned(rolling.start()) as playbook:

            def await_line(pattern):
                assert any(re.search(pattern, line) for line in playbook.stdout), pattern

            await_line(r"^Batch 1 of 2: draining web1 on lb: 2 sessions left, 1?\d\d s left$")
            pair.webs["web1"].release()
            await_line(r"^Batch 1 of 2: waiting for the health of web1 on lb: 1?\d\d s left$")
            pair.webs["web1"].healthy = True
            output = playbook.stdout.read()
            assert (playbook.wait(), [request.answer() for request in held]) == (0, ["web1", "web1"])
    heading, web1, web2 = rows(output)
    assert (heading, web1[:2], web2[:2]) == (
        ["HOST", "STATE", "DRAINING", "OUT", "WARMING"],
        ["web1", "done"],
        ["web2", "done"],
    )
    assert min(float(web1[2][:-2]), float(web1[4][:-2])) >= 7


def test_a_watch_prints_too_and_leaves_standard_output_to_the_callback(ansible, rolling, pair):
    pair.write_inventory(ansible)
    assert re.search(
        r"^Batch 1 of 1: watching web1 on lb: 0 of 0 requests failed, \d s left$",
        rolling("-l", "web1", rolling_watch=8),
        re.M,
    )


def test_the_report_and_the_stats_say_the_same(ansible, rolling, four):
    four.write_inventory(ansible, **SEQUENTIAL)
    four.deploys.deploy = breaks("web2")
    ansible.environment["ANSIBLE_SHOW_CUSTOM_STATS"] = "true"
    output, _last = rolling.stops(rolling_report="new/folder/report.json")
    written = json.loads((ansible.folder / "new/folder/report.json").read_text())
    assert json.loads(re.search(r"RUN: (.*)", output)[1]) == {"sluice_rolling": written}
    assert (written["version"], written["result"], written["resume_from"]) == (1, "failed", ["web2"])
    assert interface_breaks(shape(json.loads((FIXTURES / "report-v1.json").read_text())), shape(written)) == []
    web1, web2, web3 = (written["hosts"][name] for name in ("web1", "web2", "web3"))
    assert [(host["state"], host["cause"], host["batch"]) for host in (web1, web2, web3)] == [
        ("done", None, 1),
        ("out", "web2 failed: see its task 'Deploy'.", 2),
        ("untouched", None, 3),
    ]
    assert (web1["began"] <= web1["ended"] <= web2["began"], web2["ended"], web3["began"]) == (True, None, None)
    assert [row[:2] for row in rows(output)[1:]] == [[name, host["state"]] for name, host in written["hosts"].items()]


@pytest.mark.parametrize(
    ("web2", "expected"),
    [(nowhere(), "done out"), ({"put_back_timeout": "soon"}, "untouched untouched")],
    ids=["Ansible ends early", "a bad setting"],
)
def test_the_report_is_written_however_the_run_fails(ansible, rolling, pair, web2, expected):
    pair.write_inventory(ansible, {"web2": web2}, **SEQUENTIAL)
    rolling(succeeds=False, **REPORT)
    assert (states(ansible), report(ansible)["result"], "web2" in report(ansible)["message"]) == (
        expected,
        "failed",
        True,
    )


def test_a_run_that_is_killed_leaves_no_older_report(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    older = ansible.write("report.json", {"result": "done"})
    with paused_at(pair, "web1", lambda: rolling.start("-e", "rolling_report=report.json")):
        assert not older.exists()


def test_a_report_that_cannot_be_written_stops_the_run_before_any_change(ansible, rolling, pair):
    pair.write_inventory(ansible, **SEQUENTIAL)
    assert "rolling_report cannot be written" in rolling(succeeds=False, rolling_report="deploy.yml/report.json")
    assert pair.deploys.hosts == []


def test_the_status_shows_every_host_on_every_balancer_and_changes_nothing(ansible, rolling, fleet):
    fleet.write_inventory(ansible, **SEQUENTIAL)
    with paused_at(fleet, "web1", lambda: rolling.start("-e", "rolling_reason=kernel")):
        fleet.lbs["lb1"].cli("disable server www/web2")
        fleet.webs["web3"].healthy = False
        eventually(lambda: set(fleet.statuses("web3")) == {"DOWN"}, "web3 to go down")
        request = Request(fleet.fronts["lb1", "www"], "/hold")
        eventually(lambda: fleet.webs["web4"].in_flight, "the request")
        before = fleet.entries("lb1"), fleet.statuses(*fleet.webs)
        output = ansible.playbook("sluice.lb.status").stdout
        assert (before, re.findall(r"changed=[1-9]", output)) == (
            (fleet.entries("lb1"), fleet.statuses(*fleet.webs)),
            [],
        )
        request.close()
    table = {tuple(row[:3]): row[3:] for row in rows(output)[1:]}
    assert set(table) == {(host, lb, pool) for host in fleet.webs for lb, pool in fleet.fronts}
    hold = before[0][0]["hold"]
    who = f"{hold['owner']['user']}@{hold['owner']['controller']}"
    assert [table[host, "lb1", "www"] for host in fleet.webs] == [
        ["out (maint)", "1", "0", who, hold["since"], "out: kernel"],
        ["out (maint)", "1", "0", "no rollout", "-", "-"],
        ["down", "1", "0", "-", "-", "-"],
        ["serving", "1", "1", "-", "-", "-"],
    ]
    assert "Behind no balancer: lb1, lb2" in output


def test_the_status_shows_what_it_can_and_fails_for_the_rest(ansible, fleet):
    entries = [fleet.entry("lb1") | {"server": "nobody"}]
    fleet.write_inventory(ansible, {"web2": {"sluice_balancers": entries}}, balancers={"lb2": nowhere()})
    output = ansible.playbook("sluice.lb.status", "-l", "web1,web2", succeeds=False).stdout
    assert {(row[0], row[1], row[3]) for row in rows(output)[1:]} == {
        ("web1", "lb1", "serving"),
        ("web1", "lb2", "unknown"),
        ("web2", "lb1", "unknown"),
    }
    assert ("Cannot read lb2" in output, fleet.record("lb1").parent.exists()) == (True, False)
