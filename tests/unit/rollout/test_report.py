"""Where the report goes."""

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout import ending, store, values


@pytest.mark.parametrize("path", [".", "file/report.json"])
def test_a_place_that_cannot_take_it_is_a_problem(tmp_path, monkeypatch, path):
    monkeypatch.setattr("ansible.constants.DEFAULT_LOCAL_TMP", str(tmp_path))
    (tmp_path / "file").touch()
    problems = values.Problems()
    ending.await_report(store.Session(), [], str(tmp_path / path), problems)
    with pytest.raises(Exception, match="rolling_report cannot be written"):
        problems.raise_any()
