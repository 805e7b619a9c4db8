"""The watch's settings, and its verdict on counts. Neither needs a balancer."""

import importlib
import random
import sys

import pytest

from support.paths import COLLECTIONS

sys.path.append(str(COLLECTIONS))
error_rates, settings, state, values, watch = (
    importlib.import_module(f"ansible_collections.sluice.lb.plugins.plugin_utils.rollout.{name}")
    for name in ("error_rates", "settings", "state", "values", "watch")
)
Rate, Tally = error_rates.Rate, state.Tally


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


@pytest.mark.parametrize(
    ("tally", "failed"),
    [
        (Tally(attempts=10, answers=10, bad_answers=3), 3),
        (Tally(attempts=10, answers=7, open=3), 0),
        (Tally(attempts=10, answers=7, faults=6), 3),
        (Tally(attempts=10, answers=7), 3),
        (Tally(attempts=10, answers=7, faults=3, open=50), 3),
        (Tally(attempts=10, answers=12), 0),
    ],
    ids=["5xx", "in progress", "counted twice", "given up by clients", "beside streams", "begun earlier"],
)
def test_what_counts_as_a_failed_request(tally, failed):
    assert error_rates.rate(tally).failed == failed


def test_requests_in_progress_fail_only_far_past_the_others():
    slow = Tally(attempts=100, answers=70, open=30)
    assert error_rates.final_rate(slow, Tally(attempts=300, answers=220, open=80)).failed == 0
    assert error_rates.final_rate(slow, Tally(attempts=300, answers=300)).failed == 25


@pytest.mark.parametrize(
    ("host", "others", "early", "final"),
    [
        ((12, 25), (0, 75), True, True),
        ((24, 300), (9, 900), False, True),
        ((15, 300), (0, 900), False, False),
        ((2, 25), (30, 3000), False, False),
        ((300, 1000), (840, 3000), False, False),
        ((10, 20), (0, 0), True, True),
        ((1, 10), (0, 0), False, False),
        ((0, 0), (0, 0), False, False),
        ((50, 50), (150, 150), False, False),
    ],
)
def test_verdicts(host, others, early, final):
    arguments = Rate(*host), Rate(*others), 0.05
    assert (error_rates.is_surely_worse(*arguments), error_rates.is_worse(*arguments)) == (early, final)


@pytest.mark.parametrize("background", [0.01, 0.2])
def test_chance_alone_raises_hardly_any_alarm(background):
    chance, alarms = random.Random(1), 0
    for _ in range(1000):
        failed, each = [0, 0], chance.choice([1, 3, 10])
        for reading in range(1, 11):
            for who, requests in enumerate((each, 3 * each)):
                failed[who] += sum(chance.random() < background for _ in range(requests))
            rates = Rate(failed[0], reading * each), Rate(failed[1], reading * each * 3), 0.05
            alarms += error_rates.is_surely_worse(*rates)
        alarms += error_rates.is_worse(*rates)
    assert alarms <= 1


def reading(host, epoch, attempts, bad_answers):
    return {"host": host, "pool": "www", "server": host, "epoch": epoch, "due": bool(host), "serving": 1} | {
        "attempts": attempts,
        "answers": attempts,
        "bad_answers": bad_answers,
        **dict.fromkeys(("faults", "open", "downs"), 0),
    }


def test_counts_are_summed_over_balancers_and_reloads_from_the_first_reading():
    window = state.Window(100, 0)
    watch.take_in(window, "lb1", [reading("a", "1", 900, 800), reading("a", "1", 910, 801), reading("a", "2", 2, 0)])
    watch.take_in(window, "lb2", [reading("a", "1", 5, 0), reading("a", "1", 25, 2)])
    watch.take_in(window, "lb1", [reading("a", "2", 42, 4), reading(None, "2", 99, 9)])
    assert watch.traffic(window, "a") == (7, 70)
