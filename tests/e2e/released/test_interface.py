"""The installed collection offers all that the released one did."""

from support import interface
from support.released import INTERFACE, breaks


def broken(**today):
    return breaks({part: INTERFACE[part] for part in today}, today)


def test_modules_filters_and_roles(ansible):
    assert broken(**interface.pages(ansible)) == []


def test_make_targets_playbooks_and_action_groups():
    assert broken(**interface.names()) == []


def test_what_the_filters_return(ansible):
    assert broken(filter_calls=interface.filter_calls(ansible, INTERFACE["inventory"], INTERFACE["filter_calls"])) == []


def test_the_rolling_playbooks_variables(ansible):
    assert broken(rolling_runs=interface.rolling_runs(ansible, INTERFACE["rolling_runs"])) == []


def test_the_other_playbooks_variables(folder):
    assert broken(playbook_runs=interface.playbook_runs(folder, INTERFACE["playbook_runs"])) == []
