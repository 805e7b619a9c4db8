"""The role's tables, against CloudFormation's API and the manual."""

import re

import botocore.session
import yaml
from ansible_collections.sluice.lb.plugins.plugin_utils.teardown import PATHS as TABLE

from support.paths import ROOT

ROLE, MANUAL = ROOT / "collection/roles/stack_teardown", ROOT / "docs/teardown.md"
DELETE_ONLY = ["CREATE_FAILED", "ROLLBACK_COMPLETE", "ROLLBACK_FAILED", "REVIEW_IN_PROGRESS", "DELETE_FAILED"]


def test_the_table_has_exactly_the_statuses_of_the_api():
    model = botocore.session.get_session().get_service_model("cloudformation")
    expected = {
        status: "wait" if status.endswith("_IN_PROGRESS") else "full" for status in model.shape_for("StackStatus").enum
    }
    assert {**expected, **dict.fromkeys(DELETE_ONLY, "delete"), "DELETE_COMPLETE": "none"} == TABLE


def test_the_manual_and_the_argument_spec_match_the_role():
    rows = re.findall(r"^\| `(delete|full|wait|none)` \|(.*)", MANUAL.read_text(), re.MULTILINE)
    assert {status: path for path, row in rows for status in re.findall("`([A-Z_]+)`", row)} == TABLE
    options = yaml.safe_load((ROLE / "meta/argument_specs.yml").read_text())["argument_specs"]["main"]["options"]
    defaults = {name: option["default"] for name, option in options.items() if "default" in option}
    assert defaults == yaml.safe_load((ROLE / "defaults/main.yml").read_text())
    assert set(re.findall(r"stack_teardown_\w+", MANUAL.read_text())) - set(options) == {"stack_teardown_path"}
