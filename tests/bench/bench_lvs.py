"""Converging a large pool, against ipvsadm in the same guest."""

import json
import shlex
import statistics

from support.bench import report
from support.director import boot
from support.paths import binary

SERVICE = "192.0.2.1:80"
ROUNDS = 5


def prepare(director, size):
    addresses = [f"198.18.{number // 250}.{number % 250 + 1}:80" for number in range(size)]
    servers = [{"server_address": address, "weight": 5} for address in addresses]
    rules = [f"-A -t {SERVICE}", *(f"-a -t {SERVICE} -r {address} -g -w 5" for address in addresses)]
    files = {
        "json": json.dumps({"service_address": SERVICE, "servers": servers, "exclusive": True}),
        "rules": "\n".join(rules),
        "sh": "\n".join(f"ipvsadm {rule}" for rule in rules),
    }
    for suffix, content in files.items():
        director.start(f"cat >/run/{size}.{suffix}").communicate(content + "\n")


def seconds(director, command, size):
    """Timed inside the guest. The network namespace is new, since deleted servers linger and slow the kernel."""
    script = f"""
        set -e; ip link set lo up
        start=$EPOCHREALTIME; {command} >/run/output; echo $start $EPOCHREALTIME
        grep -c Route /proc/net/ip_vs; ipvsadm -C
    """
    start, end, count = director.run(f"unshare --net bash -c {shlex.quote(script)}; sleep 1").split()
    assert int(count) == size
    return float(end) - float(start)


def main():
    module = shlex.quote(str(binary("lvs_service")))
    with boot() as director:
        runs = {}
        for size in (1000, 10_000):
            prepare(director, size)
            runs["task", size] = f"{module} /run/{size}.json"
            runs["restore", size] = f"ipvsadm -R </run/{size}.rules"
        # This reads the programs into the guest's cache.
        for kind in ("task", "restore"):
            seconds(director, runs[kind, 1000], 1000)
        rounds = [{run: seconds(director, runs[run], run[1]) for run in runs} for _ in range(ROUNDS)]
        calls = seconds(director, "sh -e /run/1000.sh", 1000)
    task, restore, large_task, large_restore = (statistics.median(timing[run] for timing in rounds) for run in runs)
    report(
        "IPVS: 1,000 servers, against one ipvsadm call each",
        f"{task:.2f} s against {calls:.1f} s: {calls / task:.0f}x faster",
        "at least 20x",
        calls / task >= 20,
    )
    report(
        "IPVS: 1,000 servers, against ipvsadm -R",
        f"{task:.2f} s against {restore:.2f} s: {task / restore:.2f}x the time",
        "at most 2x",
        task / restore <= 2,
    )
    report(
        "IPVS: 10,000 servers, against 1,000",
        f"{large_task:.2f} s: {large_task / task:.1f}x "
        f"(ipvsadm -R: {large_restore:.2f} s, {large_restore / restore:.1f}x)",
        "at most 12x",
        large_task / task <= 12,
    )


if __name__ == "__main__":
    main()
