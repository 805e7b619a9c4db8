"""The watch's verdict on counts."""

import random

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.core import error_rates, state, watch

Rate, Tally = error_rates.Rate, error_rates.Tally


@pytest.mark.parametrize(
    ("tally", "failed"),
    [
        (Tally(attempts=10, answers=10, bad_answers=3), 3),
        (Tally(attempts=10, answers=7, open=3), 0),
        (Tally(attempts=10, answers=7, faults=6), 3),
        (Tally(attempts=10, answers=7), 3),
        (Tally(attempts=10, answers=7, faults=3, open=50), 3),
        (Tally(attempts=10, answers=12), 0),
        (Tally(attempts=10, answers=7, interim=3), 0),
        (Tally(attempts=10, answers=7, interim=10, faults=3), 3),
    ],
    ids=[
        "5xx",
        "in progress",
        "counted twice",
        "given up by clients",
        "beside streams",
        "begun earlier",
        "upgraded",
        "hints",
    ],
)
def test_what_counts_as_a_failed_request(tally, failed):
    assert error_rates.rate(tally).failed == failed


@pytest.mark.parametrize(
    ("answers", "others", "failed"),
    [
        (70, Tally(attempts=300, answers=220, open=80), 0),
        (70, Tally(attempts=300, answers=300, open=80, latency_ms=3000), 0),
        (70, Tally(attempts=300, answers=300), 25),
        (0, Tally(attempts=300, answers=300), 100),
        (0, Tally(attempts=300, answers=300, open=500, latency_ms=2), 100),
        (0, Tally(open=50), 0),
        (0, Tally(), 95),
    ],
    ids=["a rush", "all are slow", "it is slow", "it hangs", "beside streams", "leastconn", "alone"],
)
def test_requests_in_progress_fail_only_far_past_the_others(answers, others, failed):
    host = Tally(attempts=100, answers=answers, open=100 - answers)
    assert error_rates.final_rate(host, others, 10).failed == failed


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
        ((50, 100), (0, 3), True, True),
        ((50, 100), (2, 3), False, False),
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
        **dict.fromkeys(("faults", "open", "downs", "interim", "latency_ms"), 0),
    }


def test_counts_are_summed_over_balancers_and_reloads_from_the_first_reading():
    window = watch.Window(100, 0)
    watch.take_in(window, "lb1", [reading("a", "1", 900, 800), reading("a", "1", 910, 801), reading("a", "2", 2, 0)])
    watch.take_in(window, "lb2", [reading("a", "1", 5, 0), reading("a", "1", 25, 2)])
    watch.take_in(window, "lb1", [reading("a", "2", 42, 4), reading(None, "2", 99, 9)])
    assert watch.traffic(window, "a") == (7, 70)


def watched(*readings):
    """The verdict and the doubt after a reading a second, each the host's and the others' counts."""
    window, batch = watch.Window(100, 0), state.Batch(None, "", {}, watch=state.Watch(len(readings)))
    for second, counts in enumerate(readings):
        watch.take_in(window, "lb", counts)
        watch.mark(window, second)
    return watch.failure(batch, window, "a", is_final=True), watch.doubt(batch, window, "a")


def steady(seconds):
    return [[reading("a", "1", 20 * n, 0), reading(None, "1", 40 * n, 0)] for n in range(seconds)]


def test_failing_in_the_last_seconds_is_not_diluted_and_an_earlier_blip_is():
    assert watched(*steady(60)) == (None, None)
    failing = [[reading("a", "1", 20 * n, 20 * min(n - 59, 2)), reading(None, "1", 40 * n, 0)] for n in range(60, 80)]
    assert watched(*steady(60), *failing[:2])[0].startswith("as its watch ended, 40 of")
    assert watched(*steady(60), *failing) == (None, None)


def test_a_host_that_hangs_and_gets_no_more_requests_is_a_doubt():
    stuck = reading("a", "1", 80, 0) | {"attempts": 81, "open": 1}
    verdict, doubt = watched(*steady(5), *([stuck, reading(None, "1", 60 * n, 0)] for n in range(5, 12)))
    assert (verdict, "it may hang" in doubt) == (None, True)


def test_requests_in_progress_at_a_reload_have_not_failed():
    slow = [reading("a", "1", 80, 0) | {"attempts": 110, "open": 30}, reading(None, "1", 200, 0)]
    after = ([reading("a", "2", 20 * n, 0), reading(None, "2", 40 * n, 0)] for n in range(3))
    assert watched(*steady(5), slow, *after) == (None, None)


def test_probes_that_fail_in_the_last_seconds_are_not_diluted_either():
    window, batch = watch.Window(100, 0), state.Batch(None, "", {}, watch=state.Watch(120))
    for call in range(30):
        counts = [reading("a", str(call), 0, 0), reading("a", str(call), 40, 40 * (call == 29))]
        watch.take_in(window, "lb", counts, are_probes=True)
        watch.mark(window, 4 * (call + 1))
    assert "as its watch ended" in watch.failure(batch, window, "a", is_final=True)
