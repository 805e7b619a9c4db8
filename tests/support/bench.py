"""Timing and reporting for the benchmarks."""

import statistics
import time
from pathlib import Path


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def cpu_seconds(*pids):
    """Of all the processes' threads."""
    files = (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def medians(actions, rounds=5):
    """Time each named action in turn, round after round, so that all meet the same noise."""
    timings = [{name: seconds(action) for name, action in actions.items()} for _ in range(rounds)]
    return {name: statistics.median(timing[name] for timing in timings) for name in actions}


def report(measure, figures, goal, met):
    """Print one row. A missed goal is a finding, not an error."""
    print(f"| {measure} | {figures} | {goal} | {'met' if met else 'MISSED'} |", flush=True)
