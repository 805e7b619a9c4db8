# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What internal_rolling_step takes and returns. `make docs` writes this from its Rust types."""

from __future__ import annotations

from typing import Literal, TypedDict


class Result(TypedDict, total=False):
    changed: bool
    failed: bool
    msg: str
    warnings: list[str]
    diff: dict[str, str]


class BalancerOptions(TypedDict, total=False):
    type: Literal[
        "haproxy",
        "ipvs",
        "vrrp",
        "tasks",
    ]
    socket: list[str]
    master_socket: list[str]
    state_file: str
    agent: bool
    record_dir: str
    hold_connections: bool
    hold_timeout: int


class ServerOptions(TypedDict, total=False):
    host: str
    server: str
    address: str
    backend: list[str]
    service_address: list[str]
    protocol: Literal[
        "tcp",
        "udp",
        "sctp",
        "fwmark",
    ]
    track_file: str
    probe: bool
    probe_port: int
    probe_path: str
    probe_https: bool
    probe_host: str
    health: Literal[
        "all",
        "any",
    ]
    handlers: list[str]
    has_bad_build: bool


class OwnerOptions(TypedDict, total=False):
    id: str
    user: str
    controller: str
    by: Literal[
        "playbook",
        "role",
    ]
    reason: str
    machine: str
    pid: int
    started: str


class Request(TypedDict, total=False):
    step: Literal[
        "check",
        "stop",
        "drain",
        "undo",
        "start",
        "restore",
        "survey",
        "release",
        "status",
        "watch",
        "eject",
        "weigh",
        "note",
        "forget",
        "guard",
        "inspect",
        "yield",
        "resume",
    ]
    balancer: BalancerOptions
    servers: list[ServerOptions]
    run: str
    timeout: int
    shutdown_sessions: bool
    min_available: str
    owner: OwnerOptions
    take_over: list[str]
    taken_out: list[str]
    served: list[str]
    backups: list[str]
    list_servers: bool
    entries: list[str]
    releases: bool
    await_certainty: bool
    share: int
    watched_pools: list[str]
    probes: int
    cordon: Literal[
        "set",
        "keep",
    ]
    pools: list[str]
    boost: int
    faulted: list[str]
    addresses: list[str]


class RecordedHost(TypedDict):
    host: str
    owner: Owner | None
    since: str
    phase: Literal[
        "draining",
        "out",
        "returning",
        "failed",
        "watched",
    ]
    locked: bool
    out: bool
    cordon: Cordon | None


class Owner(TypedDict):
    id: str
    user: str
    controller: str
    by: str
    reason: str
    machine: str
    pid: int
    started: str


class Cordon(TypedDict):
    owner: Owner
    since: str


class Listed(TypedDict):
    server: str
    address: str | None
    fqdn: str | None
    backup: bool


class ServerStatus(TypedDict):
    host: str
    pool: str
    server: str
    setting: str
    in_service: bool
    serving: bool
    weight: int
    sessions: int | None
    recorded: RecordedHost | None


class Unfinished(TypedDict):
    handlers: list[str]
    has_bad_build: bool


class Count(TypedDict):
    host: str | None
    pool: str
    server: str
    epoch: str
    in_service: bool
    is_backup: bool
    serving: bool
    attempts: int
    answers: int
    interim: int
    bad_answers: int
    answers_4xx: int
    faults: int
    open: int
    response_ms: int | None
    downs: int


class Inspection(TypedDict):
    instances: list[Instance]
    pools: list[str]
    unfit: str | None
    held: bool


class Instance(TypedDict):
    name: str
    state: Literal[
        "backup",
        "master",
        "fault",
        "init",
    ]
    router_id: int
    interface: str
    sync_group: str | None
    priority: int
    effective_priority: int
    preempts: bool
    preempt_delay: float
    advert_interval: float
    addresses: list[str]
    source_address: str | None
    master_address: str | None
    master_priority: int | None
    hears_adverts: bool


class Reply(Result, total=False):
    cause: Literal[
        "locked",
        "floor",
        "unavailable",
        "not_found",
        "not_drained",
        "not_healthy",
    ]
    missing: str
    sick: dict[str, str]
    recorded: list[RecordedHost]
    doubts: list[str]
    exposed: dict[str, str]
    vanished: dict[str, str]
    entries: dict[str, str]
    serving: list[str]
    guarding: bool
    roster: list[Listed]
    servers: list[ServerStatus]
    unfinished: dict[str, Unfinished]
    pools: list[str]
    counts: list[Count]
    rows: int
    vrrp: Inspection
    lost_connections: int
