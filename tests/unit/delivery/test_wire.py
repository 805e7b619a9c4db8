"""What goes to a target, and what is taken from its output."""

import json

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils.delivery import connections, wire


def test_arguments_survive_encoding():
    arguments = {"text": ["\\", "\\\\$", "\\'", '\\"!', "`\n\N{SNOWMAN}"], "none": None}
    encoded = wire.encode(arguments)
    assert json.loads(encoded) == arguments
    assert not set(encoded) & set("$'!`\n")


@pytest.mark.parametrize(
    ("output", "result"),
    [
        ('Welcome\r\n{"motd": 1}\r\n<\r\n{"changed": true}\r\n\r\n>\r\n', {"changed": True}),
        ('<\r\r\nnoise\r\r\n{"changed": true}\r\r\n\r\r\n>\r\r\n{"changed": false}', {"changed": True}),
        ('<\n{"changed": true, "ansible_facts": {}, "_ansible_no_log": false, "add_host": {}}\n>', {"changed": True}),
        ('<\n{"changed": false, "state": "ena\n>', None),
        ('{"changed": false}\n<\n\n>\n{"changed": false}\n', None),
        ('<\n{"motd": 1}\nKilled\n>', None),
        ('<\n{"changed": false}\n', None),
        ("", None),
    ],
)
def test_only_a_whole_result_in_its_frame_counts(output, result):
    assert wire.decode(output.replace("<", "sluice.lb: begins").replace(">", "sluice.lb: ran 0")) == result


def test_what_is_typed_is_measured_in_bytes():
    transports = ["amazon.aws.aws_ssm", "community.aws.aws_ssm", "aws_ssm", "ssh", "community.docker.docker"]
    assert list(filter(connections.is_typed, transports)) == transports[:3]
    lines = ["a" * 4000, "a" * 4001, "\N{SNOWMAN}" * 1400]
    assert list(map(connections.can_be_typed, lines)) == [True, False, False]
