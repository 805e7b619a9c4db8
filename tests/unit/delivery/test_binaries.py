"""Finding the binary on the controller."""

from ansible_collections.sluice.lb.plugins.plugin_utils.delivery import binaries


def test_a_binary_that_another_task_has_compiled_is_at_hand(tmp_path, monkeypatch):
    monkeypatch.setattr(binaries, "SHIPPED", tmp_path)
    assert binaries.at_hand() == []
    (tmp_path / "aarch64").mkdir()
    (tmp_path / "aarch64/sluice").write_bytes(b"built")
    assert [(binary.platform, binary.size) for binary in binaries.at_hand()] == [("Linux aarch64", 5)]
