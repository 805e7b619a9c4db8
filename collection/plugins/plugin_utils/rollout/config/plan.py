# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Orders hosts into batches."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

from ..core.schedule import Planned
from ..core.words import listing
from .values import HostVars, Problems, given, items, read

LAST = math.inf
# The strategy of machines that share virtual addresses.
VRRP = "backups first"
NUMBER = re.compile(r"[+-]?[0-9]{1,15}(\.[0-9]{1,15})?")
SIZE = re.compile(r"([0-9]{1,15})(?:\.0+)? *(%?)")


class OptionalKeys(TypedDict, total=False):
    zone: str
    window: int


class Batch(OptionalKeys):
    hosts: list[str]
    order: float | None
    strategy: str


class Plan(TypedDict):
    hosts: list[str]
    serial: list[int]
    batches: list[Batch]


class BatchSize(NamedTuple):
    amount: int
    percent: bool

    def of(self, hosts: int) -> int:
        return max(1, hosts * self.amount // 100) if self.percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount}{'%' if self.percent else ''}"


class BatchSizes(tuple[BatchSize, ...]):
    """The last repeats."""

    __slots__ = ()

    def of(self, hosts: int) -> Iterator[int]:
        return (size.of(hosts) for size in itertools.chain(self, itertools.repeat(self[-1])))

    def __str__(self) -> str:
        return str(self[0]) if len(self) == 1 else f"[{', '.join(map(str, self))}]"


class Rules(NamedTuple):
    """What shapes the plan besides the inventory's `patching_*` variables."""

    # For each VRRP host, a key that it shares with the hosts that can take over from it.
    clusters: Mapping[str, Hashable] = {}
    # The play's own `serial`, and `rolling_window`.
    serial: Collection[Any] = ()
    window: str | None = None
    # For each balancer, the balancers that must not be in its batch. Called only if a batch has several hosts.
    rivals: Callable[[], Mapping[str, set[str]]] = dict


class Host(NamedTuple):
    name: str
    order: float
    target_order: float
    strategy: str
    batch_size: BatchSizes | None
    zone: str
    is_balanced: bool


def _position(value: Any) -> float:
    if not NUMBER.fullmatch(str(value)):
        raise ValueError("a number")
    number = float(value)
    return int(number) if number.is_integer() else number


def _strategy(value: Any) -> str:
    strategy = str(value).lower()
    if strategy not in ("parallel", "sequential"):
        raise ValueError("parallel or sequential")
    return strategy


def _batch_sizes(value: Any) -> BatchSizes:
    wanted = ValueError("a count of at least 1, or a percentage from 1% to 100%, or a list of those")
    sizes = []
    for match in map(SIZE.fullmatch, items(value)):
        if not match or int(match[1]) < 1 or (match[2] and int(match[1]) > 100):
            raise wanted
        sizes.append(BatchSize(int(match[1]), percent=bool(match[2])))
    if not sizes:
        raise wanted
    return BatchSizes(sizes)


def _zone(value: Any) -> str:
    if isinstance(value, (list, dict)):
        raise ValueError("a name")
    return str(value)


# In the order of Host's fields: the variable, its parser and its default.
VARIABLES: tuple[tuple[str, Callable[[Any], Any], Any], ...] = (
    ("patching_order", _position, LAST),
    ("patching_target_order", _position, LAST),
    ("patching_order_strategy", _strategy, "parallel"),
    ("patching_batch_size", _batch_sizes, None),
    ("patching_zone", _zone, ""),
)


def _is_balanced(variables: Mapping[str, Any]) -> bool:
    try:
        return given(read(variables, "sluice_balancers")) not in (None, [], "[]")
    except ValueError:
        return True


def _read(hosts: Iterable[str], hostvars: HostVars) -> list[Host]:
    problems, found = Problems(), []
    for name in hosts:
        variables, fields = hostvars[name], []
        for variable, parse, default in VARIABLES:
            try:
                value = given(read(variables, variable))
            except ValueError as problem:
                problems.add(f"{variable} {problem}", name)
                value = None
            try:
                fields.append(default if value is None else parse(value))
            except ValueError as wanted:
                problems.add(f"{variable} must be {wanted}, not {str(value)!r:.80}", name)
                fields.append(default)
        found.append(Host._make([name, *fields, _is_balanced(variables)]))
    problems.raise_any()
    return found


def _require_agreement(group: list[Host], variable: str, value: Callable[[Host], object], problems: Problems) -> None:
    by_value: dict[object, list[str]] = {}
    for host in group:
        by_value.setdefault(value(host), []).append(host.name)
    if len(by_value) > 1:
        whose = "without a patching_order" if group[0].order == LAST else f"with patching_order {group[0].order}"
        sides = "; ".join(f"{side} for {listing(hosts)}" for side, hosts in by_value.items())
        problems.add(f"The hosts {whose} disagree on {variable}: {sides}")


def _zones(group: list[Host]) -> list[list[Host]]:
    """In the order of their first hosts. Those without a zone come last."""
    zones: dict[str, list[Host]] = {}
    for host in group:
        zones.setdefault(host.zone.casefold(), []).append(host)
    return sorted(zones.values(), key=lambda zone: not zone[0].zone)


def _cut(names: list[str], sizes: Iterator[int]) -> list[list[str]]:
    parts, start = [], 0
    while start < len(names):
        parts.append(names[start : start + next(sizes)])
        start += len(parts[-1])
    return parts


def _apart(names: list[str], rules: Rules) -> list[list[str]]:
    """Cuts a batch further, so that no two balancers of one host are in a part."""
    parts: list[dict[str, None]] = [{}]
    for name in names:
        rivals = rules.rivals().get(name, ()) if len(names) > 1 else ()
        free = next((part for part in parts if not any(rival in part for rival in rivals)), None)
        if free is None:
            parts.append(free := {})
        free[name] = None
    return [list(part) for part in parts]


def _by_default(zone: list[Host]) -> Iterator[list[str]]:
    """Behind a balancer one at a time, and otherwise all at once."""
    for is_balanced, hosts in itertools.groupby(zone, lambda host: host.is_balanced):
        names = [host.name for host in hosts]
        yield from _cut(names, itertools.repeat(1 if is_balanced else len(names)))


def _serial(rules: Rules) -> BatchSizes | None:
    """The play's `serial` as batch sizes. To Ansible, 0 or less means all the hosts."""
    given = [(int(str(size).rstrip("%")), str(size)) for size in rules.serial]
    sizes = ["100%" if amount <= 0 or (amount > 100 and "%" in text) else text for amount, text in given]
    return _batch_sizes(sizes) if sizes else None


def _batches(hosts: list[Host], rules: Rules) -> Iterator[Batch]:
    groups: dict[float, list[Host]] = {}
    for host in sorted(hosts, key=lambda host: (host.order, host.target_order)):
        groups.setdefault(host.order, []).append(host)
    problems = Problems()
    for order, group in groups.items():
        strategy, chosen, more = group[0].strategy, group[0].batch_size or _serial(rules), OptionalKeys()
        _require_agreement(group, "patching_order_strategy", lambda host: host.strategy, problems)
        if strategy == "parallel":
            _require_agreement(group, "patching_batch_size", lambda host: host.batch_size or "none", problems)
        sizes = itertools.repeat(1) if strategy == "sequential" else chosen and chosen.of(len(group))
        if rules.window and strategy == "parallel":
            if chosen and len(chosen) > 1:
                problems.add(f"rolling_window cannot follow the batch sizes {chosen}. Give the canary a patching_order")
            sizes, more["window"] = itertools.repeat(len(group)), _batch_sizes(rules.window)[0].of(len(group))
        for zone in _zones(group):
            named = OptionalKeys(zone=zone[0].zone) if zone[0].zone else OptionalKeys()
            for whole in _cut([host.name for host in zone], sizes) if sizes else _by_default(zone):
                for members in _apart(whole, rules):
                    yield {
                        "hosts": members,
                        "order": None if order == LAST else order,
                        "strategy": strategy,
                        **named,
                        **more,
                    }
    problems.raise_any()


def _gather(batches: list[Batch], clusters: Mapping[str, Hashable]) -> list[Batch]:
    """Makes each VRRP cluster one batch, at the place of its first host. The survey later orders its hosts."""
    gathered: list[Batch] = []
    own: dict[Hashable, Batch] = {}
    for batch in batches:
        members = [host for host in batch["hosts"] if host in clusters]
        batch["hosts"] = [host for host in batch["hosts"] if host not in clusters]
        gathered += [batch] if batch["hosts"] else []
        for host in members:
            if clusters[host] not in own:
                gathered.append(own.setdefault(clusters[host], Batch(hosts=[], order=batch["order"], strategy=VRRP)))
            own[clusters[host]]["hosts"].append(host)
    return gathered


def _resume(batches: list[Batch], start: list[str]) -> list[Batch]:
    """Leaves out the batches before the first of `start`, and that batch's other hosts."""
    place = {host: index for index, batch in enumerate(batches) for host in batch["hosts"]}
    problems = Problems()
    for host in start:
        if host not in place:
            problems.add("cannot resume from a host that is not in the plan", host)
    problems.raise_any()
    rest = batches[min(place[host] for host in start) :]
    wanted, hosts = set(start), rest[0]["hosts"]
    if "window" in rest[0]:
        wanted.update(itertools.dropwhile(lambda host: host not in start, hosts))
    rest[0]["hosts"] = [host for host in hosts if host in wanted]
    return rest


def plan(hosts: Iterable[str], hostvars: HostVars, start: list[str], rules: Rules) -> Plan:
    batches = _gather(list(_batches(_read(hosts, hostvars), rules)), rules.clusters)
    if start:
        batches = _resume(batches, start)
    return Plan(
        hosts=[host for batch in batches for host in batch["hosts"]],
        serial=[len(batch["hosts"]) for batch in batches],
        batches=batches,
    )


def for_the_run(batch: Batch) -> Planned:
    order = "" if batch["order"] is None else f"order {batch['order']}, "
    how = f"window of {batch['window']}" if "window" in batch else batch["strategy"]
    zone = f", zone {batch['zone']}" if "zone" in batch else ""
    return Planned(batch["hosts"], f"{order}{how}{zone}", batch.get("window"))
