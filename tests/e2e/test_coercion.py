"""Our coercions beside Ansible's own, value by value."""

import json

import pytest
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from support import modules

SCALARS = [
    *(True, False, 0, 1, 2, 0.0, 1.0, 5.0, 5.5, 1000),
    *("y", "Yes", " ON ", "1", "true", "T", "n", "NO", "off", "0", "False", "f", "", " ", "maybe", "2"),
    *(" 5 ", "+5", "5.0", "5.", "5.5", ".5", "1e3", "1_000", "0x10", "010", "5 5", "a,b", "a, b", ","),
]
PATHS = ["~", "~/a", "~root/a", "~no-such-user/a", "a/~", "$PLACE/a", "${PLACE}a", "$PLACEa", "${PLACE", "$", "$$PLACE"]
OPTIONS = {
    "wait": ({"type": "bool"}, [*SCALARS, None, [], {}]),
    "wait_retries": ({"type": "int"}, [*SCALARS[2:], None, [], {}]),
    "wait_interval": ({"type": "float"}, [*SCALARS[2:], None, [], {}]),
    "weight": ({"type": "str"}, [*SCALARS, None]),
    "backend": ({"type": "list", "elements": "str"}, [*SCALARS, None, {}, [], ["a", 1, 2.5]]),
    "state_file": ({"type": "path"}, [*PATHS, 5, None]),
}


@pytest.mark.parametrize("option", OPTIONS)
def test_coercions_match_ansibles(option, monkeypatch):
    monkeypatch.setenv("PLACE", "/some/place")
    spec, values = OPTIONS[option]
    theirs, ours = {}, {}
    for value in values:
        checked = ArgumentSpecValidator({option: spec}).validate({option: value})
        theirs[json.dumps(value)] = "refused" if checked.error_messages else checked.validated_parameters[option]
        # The empty name stops the module just after validation.
        result = modules.failed(modules.run("haproxy", {"state": "drain", "host": "", option: value}))
        ours[json.dumps(value)] = result["invocation"]["module_args"][option] if "invocation" in result else "refused"
    assert ours == theirs
