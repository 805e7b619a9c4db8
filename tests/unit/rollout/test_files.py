"""The user's files: inventories as people save them, and tasks."""

import pytest
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.config import files


@pytest.fixture
def check(tmp_path, monkeypatch):
    def check(name, content):
        (tmp_path / name).write_bytes(content)
        monkeypatch.setattr("ansible.context.CLIARGS", {"inventory": [str(tmp_path / name)]})
        inventory = InventoryManager(DataLoader(), [str(tmp_path / name)])
        files.require_parsed_inventory(inventory._inventory.processed_sources)

    return check


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("hosts.ini", "[web]\nweb1\n".encode("utf-8-sig")),
        ("hosts.ini", "[web]\nweb1\n".encode("utf-16")),
        ("hosts.yml", "# Zürich\nweb: {hosts: {web1: }}\n".encode("latin-1")),
        ("hosts.ini", b"[web\nweb1\n"),
    ],
    ids=["byte order mark", "UTF-16", "Latin-1", "a slip"],
)
def test_one_that_ansible_cannot_parse_is_named(check, name, content):
    with pytest.raises(Exception, match=f"cannot parse .*{name}.*UTF-8, without a byte order mark"):
        check(name, content)


@pytest.mark.parametrize(("name", "content"), [("hosts.ini", b"[web]\r\n"), ("hosts.yml", b"web: {hosts: }\n")])
def test_one_that_only_has_no_hosts_is_no_fault(check, name, content):
    check(name, content)


def test_a_missing_file_of_tasks_is_named_with_the_places_that_were_tried(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Exception, match=f"cannot find the file 'absent.yml'; tried {tmp_path}/absent.yml"):
        files.find_tasks("rolling_verify", "absent.yml")
