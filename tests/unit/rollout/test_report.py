"""Where the report goes."""

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.views import report


@pytest.mark.parametrize("path", [".", "file/report.json"])
def test_a_place_that_cannot_take_it_is_a_problem(tmp_path, path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="rolling_report cannot be written"):
        report.clear(str(tmp_path / path))
