"""The tests' own proof that a module is still waiting cannot pass for nothing."""

import contextlib
import os
import signal

import pytest

from support.farm import Farm
from support.modules import ok
from support.waiting import looks_in, still_waiting


@pytest.fixture
def farm():
    with Farm() as farm:
        farm.request()
        yield farm


def test_a_module_that_ends_is_not_waiting(farm):
    task = farm.watch(state="drain")
    with pytest.raises(AssertionError, match="it ended"):
        task.still_waiting()
    ok(task.result())


def test_a_module_that_gets_no_time_is_not_shown_to_be_waiting(farm):
    with contextlib.ExitStack() as stack:
        task = farm.watch(state="drain", wait_connections=True)
        stack.callback(task.kill)
        task.still_waiting()
        os.kill(task.process.pid, signal.SIGSTOP)
        with pytest.raises(TimeoutError, match="more looks"):
            task.still_waiting(timeout=0.5)


def test_only_a_question_and_then_a_pause_is_a_look():
    ask, pause = "7  connect(3, {}, 9) = 0\n", "7  clock_nanosleep(CLOCK_MONOTONIC, 0, {}, NULL) = 0\n"
    assert [looks_in(trace) for trace in (ask * 9, pause * 9, (ask * 3 + pause * 2) * 2 + ask)] == [0, 0, 2]


def test_haproxys_count_grows_with_others_requests_alone(farm):
    counts = farm.lb.others_requests()
    before = next(counts)
    with pytest.raises(TimeoutError, match="more looks"):
        still_waiting(lambda: next(counts), lambda: False, times=1, timeout=0.5)
    farm.lb.cli("show stat")
    assert next(counts) == before + 1
