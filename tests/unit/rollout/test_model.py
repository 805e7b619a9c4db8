"""Whole rollouts against a simulated fleet, through random histories, and their four promises.

1. The user's tasks run only on a host that is out and drained, and no request is lost to take it out. If one reaches
   it all the same, the run says so and stops.
2. Exit 0 means that every planned host was rolled, and serves wherever it served before. A watched build that
   fails requests is never done.
3. The last message, the report and the balancers agree on who is done, out and untouched.
4. From wherever a run died, the same command reaches the end. Two live runs never own the same host.
"""

import asyncio
import collections

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.core import (
    balancer,
    leaving,
    ownership,
    readings,
    state,
)
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.kinds import tasks

from support import simulator
from support.histories import BrokenPromiseError, Rollout, live_through

HISTORIES = 200


@pytest.fixture(scope="module")
def program():
    with simulator.start() as process:
        yield process


def test_the_four_promises_hold(program):
    seen = collections.Counter()
    for seed in range(HISTORIES):
        try:
            asyncio.run(live_through(seed, program, seen))
        except BrokenPromiseError as broken:
            pytest.fail(f"seed {seed}: {broken}")
    faults = ["kill", "interrupt", "reload", "rename", "stop", "doubt", "busy", "second rollout", "lost reply"]
    outcomes = [
        *("success", "refused", "exposure", "guarded", "take over", "listed out", "at the floor", "two in a window"),
        *("host fails", "host vanishes", "host sickens", "bug caught", "preparation fails", "went on", "pause"),
        *("rollback works", "the done rolled back", "reported rolled_back", "file fails"),
    ]
    assert {name: seen[name] for name in faults + outcomes if seen[name] < 2} == {}


def ignoring(key, call=Rollout.call):
    """The run does not see this part of a reply."""

    async def without(*arguments):
        return {name: value for name, value in (await call(*arguments)).items() if name != key}

    return without


def asking_for(call=Rollout.call, **more):
    return lambda self, machine, request, check_mode: call(self, machine, request | more, check_mode)


async def nothing(*_):
    pass


def undrained(batch, drain=leaving._drain):
    return nothing() if batch.in_phase(state.Phase.WITHDRAWING) else drain(batch, state.Phase.LEAVING)


# What to replace and with what, the promise that then breaks, and a history to try first, which only saves time.
FIXES = {
    "the floor is sent": (Rollout, "call", asking_for(min_available="0"), 1, 79),
    "sessions are cut only when asked": (Rollout, "call", asking_for(shutdown_sessions=True), 1, 33),
    "some balancer must answer": (state.Batch, "unanswered", lambda *_: [], 1, 69),
    "an exposure stops the run": (Rollout, "call", ignoring("exposed"), 1, 29),
    "a drain in doubt stops it": (Rollout, "call", ignoring("doubts"), 1, 8),
    "a sick host is not done": (Rollout, "call", ignoring("sick"), 2, 23),
    "the last message goes by what was observed": (balancer.Balancer, "keeps_out", lambda *_: False, 3, 2),
    "a watch judges the requests": (readings.Readings, "faults", lambda *_: [], 2, 19),
    "a rollback waits for a drain": (leaving, "_drain", lambda batch, _phase: undrained(batch), 1, 17),
    "hosts that were left out go first": (ownership, "note", lambda *_: None, 4, 39),
    "tasks take a host out": (tasks.Tasks, "drain", nothing, 1, 7),
    "a live owner keeps its hosts": (Rollout, "is_alive", lambda *_: False, 4, 81),
}


@pytest.mark.parametrize("fix", FIXES)
def test_without_one_of_the_fixes_a_promise_breaks(monkeypatch, program, fix):
    owner, name, without, number, likely = FIXES[fix]
    monkeypatch.setattr(owner, name, without)

    def broken(seed):
        try:
            return asyncio.run(live_through(seed, program, collections.Counter()))
        except BrokenPromiseError as error:
            return error.number

    assert number in map(broken, [likely, *range(HISTORIES)])
