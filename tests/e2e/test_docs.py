"""The manual's examples, links, commands and messages are real."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.parsing.splitter import parse_kv

from support.paths import INSTALLED, ROOT, VENV

PAGES = [*(ROOT / f"{name}.md" for name in ("README", "CONTRIBUTING", "SECURITY")), *sorted(ROOT.glob("docs/*.md"))]
MODULES = {path.stem: path for path in (INSTALLED / "plugins/modules").glob("*.py")}


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.S | re.M)
    return [(page, block) for page in PAGES for block in pattern.findall(page.read_text())]


def argument_spec(options):
    kept = ("type", "elements", "required", "choices")
    return {
        name: {key: option[key] for key in kept if key in option}
        | ({"options": argument_spec(option["suboptions"])} if "suboptions" in option else {})
        for name, option in options.items()
    }


def module_calls(node):
    if isinstance(node, dict):
        for key, value in node.items():
            # Short names appear only with `k=v` arguments; elsewhere they may name a group or a variable.
            is_call = str(key).startswith("sluice.lb.") or (isinstance(value, str) and "=" in value)
            if is_call and (name := key.removeprefix("sluice.lb.")) in MODULES:
                yield name, parse_kv(value) if isinstance(value, str) else value or {}
            else:
                assert not str(key).startswith("sluice.lb."), f"there is no module {key}"
                yield from module_calls(value)
    elif isinstance(node, list):
        for item in node:
            yield from module_calls(item)


def test_every_task_fits_its_module():
    calls = [(page, *call) for page, block in blocks("yaml") for call in module_calls(yaml.safe_load(block))]
    assert {"haproxy", "haproxy_info", "lvs_server", "port_precheck"} <= {name for _, name, _ in calls}
    for page, name, arguments in calls:
        documentation = re.search(r'DOCUMENTATION = r"""(.*?)"""', MODULES[name].read_text(), re.S)[1]
        spec = argument_spec(yaml.safe_load(documentation)["options"])
        for option in spec.keys() & {key for key, value in arguments.items() if "{{" in json.dumps(value)}:
            spec[option] = {"type": "raw"}
        assert ArgumentSpecValidator(spec).validate(arguments).error_messages == [], page


@pytest.mark.every_haproxy
def test_haproxy_accepts_the_configuration(haproxy, folder):
    configurations = blocks("haproxy")
    assert configurations
    for page, block in configurations:
        (folder / "haproxy.cfg").write_text(block.replace("/var/lib/haproxy", str(folder)))
        check = subprocess.run([haproxy, "-c", "-f", folder / "haproxy.cfg"], capture_output=True, check=False)
        assert check.returncode == 0, (page, check.stderr)


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
    assert {page.name for page in PAGES[1:]} <= {Path(link).name for page, link in links if page == PAGES[0]}


def test_links_to_headings_find_them():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    pattern = re.compile(r"\]\((?!https?:)([^)#]*)#([^)]+)\)")
    links = [(page, name or page.name, anchor) for page in PAGES for name, anchor in pattern.findall(page.read_text())]
    assert links
    assert [(page, name, anchor) for page, name, anchor in links if anchor not in anchors(page.parent / name)] == []


def test_make_targets_exist():
    listing = subprocess.run(["make", "-s", "help"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    named = {target for page in PAGES for target in re.findall(r"(?:`|^)make ([a-z0-9]+)", page.read_text(), re.M)}
    assert {"demo", "test"} <= named <= {line.split()[0] for line in listing.splitlines()}


def test_the_troubleshooting_pages_messages_are_the_codes():
    sources = [*ROOT.glob("modules/*/src/**/*.rs"), *ROOT.glob("collection/**/*.py"), *ROOT.glob("collection/**/*.yml")]
    text = "".join(path.read_text() for path in [*sources, *ROOT.glob("playbooks/*.yml")])
    # Joins the lines of long strings, in each language's way.
    text = re.sub(r"\s+", " ", re.sub(r'\\\n\s*|"\n\s*f?"', "", text))
    pages = (ROOT / "docs/troubleshooting.md").read_text() + (ROOT / "docs/on-call.md").read_text()
    fragments = re.findall(r"^\| `(.+?)` ", pages, re.M)
    assert len(fragments) > 20
    assert [fragment for fragment in fragments if fragment not in text] == []


def test_the_collection_and_the_crates_have_one_version():
    version = yaml.safe_load((ROOT / "collection/galaxy.yml").read_text())["version"]
    assert f'\nversion = "{version}"\n' in (ROOT / "Cargo.toml").read_text()


def test_the_changelog_is_what_its_fragments_give(folder):
    shutil.copytree(ROOT / "collection/changelogs", folder / "changelogs")
    for command in (["lint"], ["generate", "--refresh-fragments"]):
        subprocess.run([VENV / "bin/antsibull-changelog", *command], cwd=folder, check=True)
    assert (folder / "CHANGELOG.rst").read_text() == (ROOT / "CHANGELOG.rst").read_text(), "run `make changelog`"
