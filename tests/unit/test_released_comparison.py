"""The comparison with the released interface catches each kind of removal and change, and lets additions pass."""

import copy

import pytest

from support.released import INTERFACE, breaks, result_breaks

HAPROXY, SERVICE = "modules/haproxy/options", "modules/lvs_service/options"
PLAN = "filter_calls/groups.web | sluice.lb.rolling_plan(hostvars, ['web2'], true)"
GONE = object()


def after(path, value):
    """The breaks, were this the only difference from the release."""
    node = today = copy.deepcopy(INTERFACE)
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("/"))
    for key in parents:
        node = node[key]
    if value is GONE:
        del node[last]
    else:
        node[last] = value
    return breaks(INTERFACE, today)


@pytest.mark.parametrize(
    "path",
    [
        "modules/lvs_info",
        f"{HAPROXY}/drain",
        f"{SERVICE}/servers.weight",
        "modules/haproxy/results/drained",
        "modules/haproxy/results/servers.after.weight",
        "action_groups/lvs",
        "action_groups/lvs/lvs_info",
        "playbooks/precheck",
        "roles/put_back",
        "roles/take_out/options/take_out_timeout",
        "roles/take_out/defaults/take_out_hosts",
        "filters/rolling_plan",
        "filters/rolling_plan/options/start",
        f"{PLAN}/batches/0/order",
        f"{PLAN}/batches/1/strategy",
        "make_targets/release",
    ],
)
def test_a_removal_is_named(path):
    assert after(path, GONE) == [f"/{path} is gone"]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (f"{HAPROXY}/host/type", "str", "host/type was 'list of str', and is 'str'"),
        (f"{HAPROXY}/health/default", True, "default was False, and is True"),
        (f"{HAPROXY}/health/default", GONE, "default was False, and is None"),
        (f"{HAPROXY}/health/default", 0, "default was False, and is 0"),
        (f"{HAPROXY}/weight/default", "1", "default was None, and is '1'"),
        (f"{HAPROXY}/weight/required", True, "weight has become required"),
        (f"{HAPROXY}/new", {"type": "str", "required": True}, "new has become required"),
        (f"{SERVICE}/servers.new", {"type": "str", "required": True}, "servers.new has become required"),
        (f"{HAPROXY}/state/choices", ["enabled", "disabled"], "state no longer takes drain"),
        (f"{SERVICE}/scheduler/choices", ["rr"], "scheduler no longer takes other values"),
        ("modules/haproxy/results/state_after.weight", "int", "was 'str', and is 'int'"),
        ("roles/take_out/options/take_out_timeout/default", 60, "was 120, and is 60"),
        ("roles/take_out/defaults/take_out_timeout", 60, "was 120, and is 60"),
        (PLAN, "fails", "and is 'fails'"),
        (f"{PLAN}/serial", [2], "was [1, 1], and is [2]"),
        ("rolling_runs/rolling_tasks=plain.yml", [], "and is []"),
    ],
)
def test_a_change_is_named(path, value, message):
    [found] = after(path, value)
    assert message in found


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("modules/new", {"options": {"name": {"type": "str", "required": True}}}),
        (f"{HAPROXY}/new", {"type": "int", "default": 1}),
        (f"{HAPROXY}/new.name", {"type": "str", "required": True}),
        (f"{HAPROXY}/host/required", GONE),
        (f"{HAPROXY}/state", {"type": "str", "default": "enabled"}),
        (f"{HAPROXY}/state/choices", ["absent", "drain", "disabled", "enabled"]),
        ("modules/haproxy/results/servers.new", "str"),
        ("roles/take_out/defaults/new", 1),
        (f"{PLAN}/batches/0/new", 1),
        ("make_targets/new", None),
    ],
)
def test_an_addition_passes(path, value):
    assert after(path, value) == []


def test_a_real_result_is_held_to_its_keys_and_their_types():
    whole = {"changed": False, "rules": ["-A -t 192.0.2.1:80"]}

    def of_rules(result):
        return [found for found in result_breaks("lvs_info", result) if found.startswith("rules")]

    assert of_rules(whole | {"new": 1}) == []
    assert of_rules({"changed": False}) == of_rules(whole | {"rules": None}) == ["rules is gone"]
    assert of_rules(whole | {"rules": [1]}) == ["rules was list of str, and is [1]"]
    nested = result_breaks("haproxy", {"servers": [{"after": {"weight": 1}}]})
    assert ("servers.after.status is gone" in nested, "servers.after.weight is gone" in nested) == (True, False)
