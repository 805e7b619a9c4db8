"""The layout of the Rust crates: imports go one way, and only `sys` knows /proc.

An import is a name that one file takes from another, followed through re-exports to the file that defines it.
A method that a file adds to another file's type is not seen, since that would take the compiler.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

MODULES = Path(__file__).resolve().parents[2] / "modules"
CRATES = sorted(manifest.parent.name for manifest in MODULES.glob("*/Cargo.toml"))

COMMENT = r"//[^\n]*|/\*.*?\*/"
LITERAL = r"""\bb?r(?P<hashes>#*)".*?"(?P=hashes)|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])\'"""
TEXT = re.compile(f"{COMMENT}|(?P<literal>{LITERAL})", re.DOTALL)
FOR_TESTS = re.compile(r"#\[cfg\(test\)\]")
MOD = re.compile(r"\bmod (\w+)\s*[;{]")
USE = re.compile(r"(\bpub(?:\([^)]*\))? )?\buse ([^;]+);")
DEFINITION = re.compile(r"\b(?:struct|enum|trait|type|fn|const|static|macro_rules!) (\w+)")
# A name after one dot is a field or a method, and one before a single colon is a field or a variable.
PATH = re.compile(r"(?<!\w)(?<!::)(?<![^.]\.)\w+(?:::\w+)*\b(?!:[^:])")


@dataclass(eq=False)
class Module:
    file: Path
    parent: Module | None
    children: dict[str, Module] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    # What `use` brings in, by the name that it has here.
    aliases: dict[str, list[str]] = field(default_factory=dict)
    globs: list[list[str]] = field(default_factory=list)
    paths: list[list[str]] = field(default_factory=list)
    literals: list[str] = field(default_factory=list)

    def tree(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.tree()

    def root(self) -> Module:
        return self.parent.root() if self.parent else self

    def resolve(self, path: list[str], asking: tuple[Module, ...] = ()) -> Module | None:
        """The module that defines what a path names. None for a module itself, and for another crate's item."""
        if not path:
            return None
        name, *rest = path
        inner = {"crate": self.root(), "self": self, "super": self.parent, **self.children}.get(name)
        if inner and rest:
            return inner.resolve(rest, asking)
        if self.aliases.get(name, [name]) != [name] and (self.aliases[name][0] != name or inner):
            return self.resolve(self.aliases[name] + rest, asking)
        if name in self.defined:
            return self
        globs = [] if self in asking else self.globs
        return next(filter(None, (self.resolve(glob + path, (*asking, self)) for glob in globs)), None)


def end_of_item(code: str, start: int) -> int:
    depth = 0
    for sign in re.compile(r"[][(){};]").finditer(code, start):
        depth += (sign[0] in "[({") - (sign[0] in "])}")
        if depth < 0 or (depth == 0 and sign[0] in ";}"):
            return sign.end()
    return len(code)


def use_paths(tree: str) -> Iterator[tuple[list[str], str]]:
    """Each path of `a::{b, c::{self, d as e}}`, with the name that it gets."""
    prefixes: list[list[str]] = [[]]
    for text, sign in re.findall(r"([^{},]*)([{},])", tree + ","):
        written, _, alias = text.strip().partition(" as ")
        path = prefixes[-1] + re.findall(r"\w+|\*", written)
        if sign == "{":
            prefixes.append(path)
        elif written:
            path = path[:-1] if path[-1] == "self" else path
            yield path, alias or path[-1]
        if sign == "}":
            prefixes.pop()


def read(file: Path, folder: Path, parent: Module | None = None) -> Module:
    """A file and the modules below it, which are in `folder`, without their tests."""
    literals: list[str] = []

    def set_aside(text: re.Match[str]) -> str:
        literals.append(text[0])
        return f'"{len(literals) - 1}"' if text["literal"] else " "

    code = TEXT.sub(set_aside, file.read_text())
    while test := FOR_TESTS.search(code):
        code = code[: test.start()] + code[end_of_item(code, test.end()) :]
    module = parse(code, Module(file, parent), folder)
    module.literals = [literals[int(number)] for number in re.findall(r'"(\d+)"', code)]
    return module


def parse(code: str, module: Module, folder: Path) -> Module:
    while mod := MOD.search(code):
        name, end = mod[1], end_of_item(code, mod.start())
        if mod[0].endswith("{"):
            module.children[name] = parse(code[mod.end() : end], Module(module.file, module), folder / name)
        else:
            flat = folder / f"{name}.rs"
            module.children[name] = read(flat if flat.exists() else folder / name / "mod.rs", folder / name, module)
        code = code[: mod.start()] + code[end:]
    for is_public, tree in USE.findall(code):
        for path, name in use_paths(tree):
            if name == "*":
                module.globs.append(path[:-1])
                continue
            module.aliases[name] = path
            if not is_public:
                module.paths.append(path)
    code = USE.sub("", code)
    module.defined = set(DEFINITION.findall(code))
    module.paths += [path.split("::") for path in set(PATH.findall(code))]
    return module


def modules_of(crate: Path) -> list[Module]:
    roots = [file for file in (crate / "src/lib.rs", crate / "src/main.rs") if file.exists()]
    assert roots, f"{crate} has no sources"
    return [module for root in roots for module in read(root, root.parent).tree()]


def circle_in(crate: Path) -> list[str]:
    """Files of which each imports the next, and the last is the first again. Empty if there are none."""
    imports: dict[Path, set[Path]] = {}
    for module in modules_of(crate):
        sources = {source.file for source in map(module.resolve, module.paths) if source}
        imports.setdefault(module.file, set()).update(sources - {module.file})
    try:
        TopologicalSorter({file: sorted(sources) for file, sources in imports.items()}).prepare()
    except CycleError as error:
        return [str(file.relative_to(crate / "src")) for file in reversed(error.args[1])]
    return []


def proc_paths_in(crate: Path) -> list[str]:
    is_path = re.compile(r'\w*#*"/proc[/"]').match
    return [f"{module.file}: {text}" for module in modules_of(crate) for text in filter(is_path, module.literals)]


def write_crate(folder: Path, files: dict[str, str]) -> Path:
    for name, code in files.items():
        (folder / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "src" / name).write_text(code)
    return folder


@pytest.mark.parametrize("crate", CRATES)
def test_no_files_import_each_other_in_a_circle(crate: str) -> None:
    circle = circle_in(MODULES / crate)
    assert not circle, " imports ".join(circle)


@pytest.mark.parametrize("crate", [crate for crate in CRATES if crate != "sys"])
def test_only_sys_names_a_path_in_proc(crate: str) -> None:
    assert not proc_paths_in(MODULES / crate)


@pytest.mark.parametrize(
    ("code", "is_circle"),
    [
        ("use crate::a::A;", True),
        ("use super::super::{a::{self, A as Other}};", True),
        ("use crate::Exported;", True),
        ("use crate::a; fn f() { a::A::new(); }", True),
        ("use crate::*; fn f(_: Exported) {}", True),
        ("fn f() { let _ = ('\"', 0..crate::a::A); }", True),
        ("mod inline { use super::super::super::a::A; }", True),
        ("#[cfg(test)] mod tests { fn f() {} } use crate::a::A;", True),
        ("", False),
        ("use other::a::A;", False),
        ("pub use crate::a::A;", False),
        ('/// See [crate::a::A].\nconst TEXT: &str = "crate::a::A";', False),
        ("#[cfg(test)] mod tests { fn f() {} use crate::a::A; }", False),
        ("#[cfg(test)] mod tests;", False),
    ],
)
def test_a_circle_is_found_however_it_is_written(tmp_path: Path, code: str, is_circle: bool) -> None:
    files = {
        "lib.rs": "mod a; mod b; pub use a::A as Exported;",
        "a.rs": "use crate::b::C; pub struct A(C);",
        "b/mod.rs": "mod c; pub use self::c::C;",
        "b/c.rs": f"pub struct C; {code}",
    }
    assert set(circle_in(write_crate(tmp_path, files))) == ({"a.rs", "b/c.rs"} if is_circle else set())


def test_a_parent_that_uses_its_child_may_not_lend_it_anything(tmp_path: Path) -> None:
    files = {"lib.rs": "mod a; pub use a::A; struct Top(A);", "a.rs": "pub struct A(Box<super::Top>);"}
    assert set(circle_in(write_crate(tmp_path, files))) == {"lib.rs", "a.rs"}


def test_a_path_in_proc_is_found_in_code_but_not_in_prose(tmp_path: Path) -> None:
    code = '// "/proc/a"\nfn f() { format!("/proc/{pid}"); "/proc"; "/process"; "cannot read /proc/b"; }'
    found = proc_paths_in(write_crate(tmp_path, {"lib.rs": code}))
    assert [line.split(": ")[1] for line in found] == ['"/proc/{pid}"', '"/proc"']
