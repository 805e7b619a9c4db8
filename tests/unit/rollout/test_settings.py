"""The rollout's variables, as people write and misspell them."""

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.config import settings, values
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.config.settings import seconds
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.config.spelling import meant


@pytest.mark.parametrize(
    ("name", "written", "expected"),
    [
        *(("rolling_ramp", ramp, (10, 50, 100)) for ramp in (["10%", "50%"], "[10%, 50%]", "10,50,100", [10, 50.0])),
        *(("rolling_ramp", ramp, (100,)) for ramp in ([], "[]", "100%")),
        *(("rolling_ramp", ramp, None) for ramp in ([50, 10], [10, 10], [0], ["101%"], [0.5], "half")),
        *(("rolling_max_error_rate", rate, 0.05) for rate in ("5%", 5, " 5.0 % ")),
        *(("rolling_max_error_rate", rate, None) for rate in (0.05, "100%", -1, "few")),
        ("rolling_max_error_rate", "0.5%", 0.005),
        ("rolling_max_error_rate", 0, 0),
        ("rolling_stop_after", "2", 2),
        *(("rolling_stop_after", count, None) for count in (0, "00", "10%", True)),
        *(("rolling_max_failures", count, None) for count in (-1, "101%", "some")),
        ("rolling_report", True, None),
    ],
    ids=str,
)
def test_settings_as_people_write_them(name, written, expected):
    problems = values.Problems()
    assert settings.parse({"rolling_watch": 1, name: written}, problems).get(name) == expected
    if expected is None:
        with pytest.raises(Exception, match=f"{name} must be"):
            problems.raise_any()


def test_settings_that_contradict_each_other():
    problems = values.Problems()
    settings.parse({"rolling_ramp": [10]}, problems)
    settings.of_run({"a": {"rolling_stop_after": 1}, "b": {}, "c": {"rolling_stop_after": 2}}, problems)
    with pytest.raises(Exception, match=r"rolling_ramp needs rolling_watch.*disagree on it: 1 for a; 2 for c"):
        problems.raise_any()


def test_durations():
    read = {
        120: 120,
        "120": 120,
        5.0: 5,
        "0": 0,
        "90s": 90,
        "2m": 120,
        "2 MIN": 120,
        "1.5m": 90,
        "1h30m": 5400,
        "1d": 86400,
    }
    assert {text: seconds(text) for text in read} == read
    for text in ("", "-1", "m", "1 2", "1m30", "500ms", "0.5", "2y", "400d", True, [1], "1e3"):
        with pytest.raises(ValueError, match="whole seconds"):
            seconds(text)


def test_what_is_and_is_not_a_near_miss():
    slips = [
        "sluice_balancer",
        "SLUICE_BALANCERS",
        "slucie_balancers",
        "sluice-balancers",
        "sluice_lb_balancers",
        "sluicebalancers",
    ]
    assert set(map(meant, slips)) == {"sluice_balancers"}
    assert [*map(meant, ["rolling_batch_size", "rolling_order", "take_out_timeouts"])] == [
        "patching_batch_size",
        "patching_order",
        "take_out_timeout",
    ]
    others = [
        "balancers",
        "load_balancers",
        "sluice_lb_cache",
        "sluice_visit",
        "patching_group",
        "rolling_batch",
        "app_balancers",
        "patching_window",
    ]
    assert set(map(meant, others)) == {None}
