"""Prints the licence notices of the crates that are linked into the binary. `make collection` ships them."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice|unlicense", re.IGNORECASE)
PREFACE = """The binaries in plugins/bin contain the crates below, whose sources are at https://crates.io.
They also contain Rust's standard library (MIT or Apache-2.0), and the GNU C Library (LGPL-2.1-or-later), whose
source is at https://sourceware.org/glibc. `make release` links them again from the collection's source."""


def cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments, "--locked"], stdout=subprocess.PIPE, check=True, text=True).stdout


def linked(target: str) -> list[dict[str, Any]]:
    tree = cargo("tree", "--package=sluice", "--edges=normal,no-proc-macro", "--prefix=none", f"--target={target}")
    names = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates = json.loads(cargo("metadata", "--format-version=1", f"--filter-platform={target}"))["packages"]
    return [each for each in crates if each["source"] and (each["name"], f"v{each['version']}") in names]


def notice(crate: dict[str, Any]) -> str:
    files = (each for each in Path(crate["manifest_path"]).parent.iterdir() if NOTICE.match(each.name))
    texts = [each.read_text(encoding="utf-8").strip() for each in sorted(files) if each.is_file()]
    authors = [f"By {', '.join(crate['authors'])}"] * bool(crate["authors"])
    return "\n\n".join([f"{'=' * 79}\n{crate['name']} {crate['version']}: {crate['license']}", *authors, *texts])


if __name__ == "__main__":
    crates = {each["id"]: each for target in sys.argv[1:] for each in linked(target)}
    sys.stdout.buffer.write("\n\n".join([PREFACE, *map(notice, crates.values())]).encode() + b"\n")
