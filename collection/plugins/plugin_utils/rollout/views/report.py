# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""How each host fared: the report, and the table."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ..core.state import Host, Phase, Run
from ..core.traffic import Flow
from ..core.trial import Sums
from . import summary

VERSION = 1
# The phases that each of the times is made of.
TIMES = {
    "draining": (Phase.LEAVING, Phase.WITHDRAWING),
    "out": (Phase.OUT, Phase.FAILED, Phase.ROLLING_BACK),
    "warming": (Phase.RETURNING,),
    "watched": (Phase.WATCHED,),
}
FIGURES = {
    "requests (baseline)": ("requests", "{}"),
    "errors": ("error_rate", "{:.1%}"),
    "response": ("response_ms", "{} ms"),
}
AT_REST = (Phase.WAITING, Phase.DONE, Phase.ROLLED_BACK, Phase.CORDONED)

Entry = dict[str, Any]


def entries(run: Run, wall_clock: float) -> dict[str, Entry]:
    """`wall_clock` is the time of day now."""
    done, out, untouched, _remarks = summary.standing(run.batches)
    states = {**dict.fromkeys(done, "done"), **dict.fromkeys(untouched, "untouched"), **dict.fromkeys(out, "out")}
    found = {}
    for batch in run.batches:
        for name, host in batch.planned.items():
            # A host that is not done, untouched or out has failed, and could not be kept out.
            state = states.get(name, "failed")
            if host.phase is Phase.ROLLED_BACK or (state == "done" and run.only_rolls_back):
                state = "rolled_back"
            if run.check_mode:
                state = "out" if name in run.recorded and run.recorded[name].out else "untouched"
            times = _times(run, host, wall_clock) if not run.check_mode else {}
            found[name] = {**never_begun(" ".join(host.causes)), "state": state, "batch": batch.number, **times}
            found[name]["traffic"] = _traffic(host)
            if host.phase is Phase.CORDONED:
                found[name] |= {"state": "cordoned", "cause": f"{summary.left(run.recorded[name])}."}
            if any(balancer.HAS_PEERS for balancer in batch.balancers_of(name)):
                found[name]["lost_connections"] = host.lost_connections
    return found


def never_begun(cause: str) -> Entry:
    seconds = dict.fromkeys(TIMES, 0)
    return {
        "state": "untouched",
        "cause": cause or None,
        "batch": None,
        "began": None,
        "ended": None,
        "seconds": seconds,
        "traffic": None,
    }


def _traffic(host: Host) -> Entry | None:
    """Over all its pools and balancers."""

    def figures(flows: Iterable[Flow]) -> Entry:
        flow = sum(flows, Flow())
        share, ms = flow.share(host.watch.counts_4xx), flow.mean_ms
        return {
            "requests": flow.requests,
            "error_rate": round(share, 4) if flow.requests else None,
            "response_ms": None if ms is None else round(ms),
        }

    trials = [each for each in host.trials.values() if each.sums.own.requests] or list(host.trials.values())
    baseline, total = figures(each.baseline for each in trials), sum((each.sums for each in trials), Sums())
    if total.compared and baseline["requests"]:
        # What the host was judged against.
        baseline["error_rate"] = round(total.rates[1].share, 4)
    return {**figures([total.own]), "baseline": baseline} if trials else None


def _times(run: Run, host: Host, wall_clock: float) -> dict[str, Any]:
    if host.began is None:
        return {}
    rests, now = host.phase in AT_REST, run.world.now()
    spent = {**host.seconds, host.phase: host.seconds.get(host.phase, 0) + (0 if rests else now - host.since)}

    def stamp(moment: float) -> str:
        return datetime.fromtimestamp(wall_clock - now + moment, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")

    return {
        "began": stamp(host.began),
        "ended": stamp(host.since) if rests else None,
        "seconds": {name: round(sum(spent.get(phase, 0) for phase in phases), 1) for name, phases in TIMES.items()},
    }


def document(hosts: dict[str, Entry], failure: str | None, resume_from: list[str], check_mode: bool) -> dict[str, Any]:
    return {
        "version": VERSION,
        "result": "failed" if failure else "paused" if resume_from else "done",
        "check_mode": check_mode,
        "message": failure or (summary.paused(resume_from) if resume_from else None),
        "resume_from": resume_from,
        "hosts": hosts,
    }


def clear(path: str) -> Path:
    """Checks that the report can be written, or raises a ValueError. Removes an old one, which could pass for new."""
    try:
        file = Path(path).expanduser().resolve()
        if file.exists() and not file.is_file():
            raise OSError("it is not a file")
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
        file.unlink(missing_ok=True)
    except (OSError, RuntimeError, ValueError) as error:
        raise ValueError(f"rolling_report cannot be written to {path}: {error}") from None
    return file


def write(file: Path, content: Mapping[str, Any]) -> None:
    draft = file.with_name(f".{file.name}.new")
    draft.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    draft.replace(file)


def table(hosts: Mapping[str, Entry]) -> list[str]:
    times = [name for name in TIMES if name != "watched" or any(each["seconds"][name] for each in hosts.values())]
    has_traffic = any(each["traffic"] and each["traffic"]["requests"] for each in hosts.values())
    rows = [
        [
            *(name, each["state"]),
            *(f"{each['seconds'][time]:.1f} s" if each["began"] else "-" for time in times),
            *(_beside_baseline(each["traffic"], *figure) for figure in FIGURES.values() if has_traffic),
        ]
        for name, each in hosts.items()
    ]
    return columns([["host", "state", *times, *(FIGURES if has_traffic else ())], *rows])


def _beside_baseline(traffic: Entry | None, key: str, style: str) -> str:
    if not traffic:
        return "-"
    own, baseline = ("-" if each[key] is None else style.format(each[key]) for each in (traffic, traffic["baseline"]))
    return f"{own} ({baseline})"


def columns(rows: Iterable[Sequence[str]]) -> list[str]:
    """The first row is the heading."""
    heading, *body = rows
    widths = [max(map(len, column)) for column in zip(heading, *body)]
    lines = [[cell.upper() for cell in heading], *body]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
