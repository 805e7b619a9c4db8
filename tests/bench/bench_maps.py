"""Replacing a large map or ACL, beside the bare commands that would do it."""

import itertools
import statistics
import subprocess
from pathlib import Path

from support import modules
from support.bench import report, seconds
from support.edge import Edge
from support.haproxy import ask
from support.paths import DEFAULT_HAPROXY

COUNT = 100_000


def lines(kind, count, generation):
    """No entry is in two generations that follow each other."""
    value = f" backend{generation}" if kind == "map" else ""
    return [f"host{number}.g{generation}.example.com{value}" for number in range(count)]


def bare(edge, kind, entries):
    """Fills a new version in pieces that fit the buffer, reads it back, and commits it. It writes no file."""
    name, socket = edge.files / kind, edge.lb.socket
    version = f"@{ask(socket, f'prepare {kind} {name}').split()[-1]} {name}"
    size = 300 if kind == "map" else 100
    for start in range(0, len(entries), size):
        piece = entries[start : start + size]
        if kind == "map":
            ask(socket, f"add map {version} <<\n" + "\n".join(piece) + "\n")
        else:
            ask(socket, ";".join(f"add acl {version} {entry}" for entry in piece))
    assert ask(socket, f"show {kind} {version}").count("\n") >= len(entries)
    ask(socket, f"commit {kind} {version}")


def replacing(kind, count, rounds):
    """Seconds for the binary and for the bare commands, and the binary's peak memory in MB."""
    with Edge(DEFAULT_HAPROXY, {kind: "\n".join(lines(kind, count, 0))}) as edge:
        source, peak, generations = edge.files / "source", edge.files / "peak", itertools.count(1)

        def ours():
            entries = lines(kind, count, next(generations))
            source.write_text("\n".join(entries))
            task = {"src": str(source), "remote_src": True, "exclusive": True}
            timer = ["/usr/bin/time", "-o", peak, "-f", "%M"]
            taken = seconds(lambda: modules.ok(edge.run(f"haproxy_{kind}", timer, **task)))
            assert edge.live(kind) == entries
            return taken

        def floor():
            entries = lines(kind, count, next(generations))
            taken = seconds(lambda: bare(edge, kind, entries))
            assert edge.live(kind) == entries
            return taken

        times = zip(*((ours(), floor()) for _ in range(rounds)), strict=True)
        return *map(statistics.median, times), int(peak.read_text()) / 1000


def main():
    subprocess.run([Path(__file__).parents[1] / "env/need", "/usr/bin/time:time"], check=True)
    for kind in ("map", "acl"):
        ours, floor, megabytes = replacing(kind, COUNT, 7)
        figures = f"{ours * 1000:.0f} ms; the bare commands {floor * 1000:.0f} ms; {ours / floor:.2f}x"
        report(f"Replacing {COUNT:,} entries of one {kind}", figures, "at most 2x", ours <= 2 * floor)
        report("Its peak memory", f"{megabytes:.0f} MB", "under 64 MB", megabytes < 64)
        large, large_floor, megabytes = replacing(kind, 10 * COUNT, 3)
        figures = (
            f"{large:.2f} s; {large / ours:.1f}x (the bare commands {large_floor / floor:.1f}x); {megabytes:.0f} MB"
        )
        report("Ten times that size", figures, "at most 12x", large <= 12 * ours)


if __name__ == "__main__":
    main()
