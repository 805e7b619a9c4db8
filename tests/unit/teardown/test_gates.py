"""When the teardown stops, and the one variable that lets it go on."""

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils import teardown
from ansible_collections.sluice.lb.plugins.plugin_utils.teardown import Stop

SETTINGS = {
    "name": "lab",
    "cluster_tag": ["cluster", "a"],
    "cluster_dir": "cluster",
    "destroy_command": True,
    "archive_paths": [],
    "bastion_resource": "Bastion",
    "leave_cluster": False,
    "allow_missing_evidence": False,
    "timeout": "60",
    "start_timeout": 60,
    "poll_interval": 1,
}
NOTHING = {"cluster": [], "bastions": [], "denied": ""}
VARIABLES = {"leave_cluster", "allow_missing_evidence"}
ARCHIVE = {"archive_paths": ["notes"]}


def stack(status, **more):
    return {"status": status, "reason": "In use", "root_id": None, "protected": False, "region": "here", **more}


def choose(status):
    return lambda settings: teardown.path(settings, stack(status), check_mode=False)


def only_delete(**found):
    return lambda settings: teardown.only_delete(settings, stack("CREATE_FAILED"), NOTHING | found)


def bastion(missing, **found):
    return lambda settings: teardown.bastion(settings, NOTHING | found, missing)


@pytest.mark.parametrize(
    ("gate", "settings", "cause", "variable"),
    [
        (choose("CREATE_FAILED"), {"cluster_tag": []}, "may have built a cluster", "leave_cluster"),
        (choose("DELETE_FAILED"), {"cluster_tag": []}, "may have built a cluster", "leave_cluster"),
        (only_delete(denied="No"), {}, "no right to look", "leave_cluster"),
        (only_delete(cluster=["i-1"]), {}, "has instances: i-1", "leave_cluster"),
        (only_delete(bastions=["i-1"]), ARCHIVE, "may still have notes", "allow_missing_evidence"),
        (only_delete(denied="No"), ARCHIVE | {"leave_cluster": True}, "may still have", "allow_missing_evidence"),
        (bastion(["cluster"]), {}, "lacks cluster,.*cluster_dir", "allow_missing_evidence"),
        (bastion(["notes"]), ARCHIVE, "lacks notes,", "allow_missing_evidence"),
        (bastion(["cluster"]), {"archive_paths": ["cluster"]}, "lacks cluster,", "allow_missing_evidence"),
        (bastion(["two", "lines"]), {"archive_paths": ["two\nlines"]}, "lacks two", "allow_missing_evidence"),
    ],
)
def test_only_the_variable_that_a_stop_names_goes_on(gate, settings, cause, variable):
    (other,) = VARIABLES - {variable}
    for more in ({}, {other: True}):
        with pytest.raises(Stop, match=f"(?s){cause}.*stack_teardown_{variable}=true"):
            gate(SETTINGS | settings | more)
    gate(SETTINGS | settings | {variable: True})


@pytest.mark.parametrize(
    ("status", "settings", "looks"),
    [
        ("ROLLBACK_COMPLETE", {}, True),
        ("ROLLBACK_COMPLETE", {"leave_cluster": True}, False),
        ("ROLLBACK_COMPLETE", {"leave_cluster": True, **ARCHIVE}, True),
        ("REVIEW_IN_PROGRESS", {"cluster_tag": []}, False),
        ("CREATE_COMPLETE", {}, False),
    ],
)
def test_a_stack_that_ever_had_resources_is_looked_at_before_it_is_only_deleted(status, settings, looks):
    assert choose(status)(SETTINGS | settings)["looks"] is looks


def test_a_live_cluster_without_its_folder_takes_both_variables():
    gate = bastion(["cluster"], cluster=["i-1"])
    with pytest.raises(Stop, match=r"has no folder cluster.*leave_cluster=true.*allow_missing_evidence=true"):
        gate(SETTINGS | {"allow_missing_evidence": True})
    gate(SETTINGS | dict.fromkeys(VARIABLES, True))


def test_nothing_stops_where_nothing_would_be_lost():
    assert only_delete(bastions=["i-1"])(SETTINGS) == only_delete()(SETTINGS | ARCHIVE) == {}
    assert bastion([])(SETTINGS | ARCHIVE) == {"mode": "once"}
    assert teardown.path(SETTINGS, stack("DELETE_COMPLETE", protected=True), check_mode=False)["steps"] == []


def test_the_stack_is_deleted_only_after_its_cluster_was_seen_gone():
    built = choose("CREATE_COMPLETE")
    assert built(SETTINGS)["steps"][-4:] == ["destroy", "remains", "forget", "delete"]
    assert "remains" not in built(SETTINGS | {"leave_cluster": True})["steps"]
    assert teardown.remains(NOTHING) == {}
    for found in ({"cluster": ["i-1"]}, {"denied": "No"}):
        with pytest.raises(Stop, match="stack_teardown_leave_cluster=true"):
            teardown.remains(NOTHING | found)


def test_the_destroy_command_is_repeated_while_instances_are_left():
    assert bastion([], cluster=["i-1"])(SETTINGS) == {"mode": "again"}
    assert bastion([], cluster=["i-1"])(SETTINGS | {"leave_cluster": True}) == {"mode": "once"}


@pytest.mark.parametrize("outcome", ["", "exit status 1", "stopped after 1 s", "destroyed\nmore"])
def test_any_other_outcome_of_the_command_is_a_failure(outcome):
    with pytest.raises(Stop, match="did not succeed"):
        teardown.destroyed(outcome, "evidence")


@pytest.mark.parametrize(("delete", "cause"), [({"output": "Deleted", "msg": "x"}, "In use"), ({"msg": "No"}, "No")])
def test_a_delete_that_did_not_happen_is_explained_by_whoever_refused(delete, cause):
    assert teardown.deleted(SETTINGS, stack("DELETE_COMPLETE"), delete) == {}
    with pytest.raises(Stop, match=rf"it is DELETE_FAILED \({cause}\)"):
        teardown.deleted(SETTINGS, stack("DELETE_FAILED"), delete)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("name", ["", "a; b", "a*", "a\n", 7]),
        ("cluster_tag", [[""], ["*"], ["a", "*"], ["a/?"], ["a", ""], ["", "owned"], ["a\\"]]),
        ("bastion_resource", ["", "*"]),
        ("poll_interval", [0, "-1"]),
    ],
)
def test_a_bad_argument_is_named(name, values):
    assert teardown.arguments(SETTINGS, ["localhost"], None, check_mode=True) == {"busy": []}
    for value in values:
        with pytest.raises(Stop, match=f"stack_teardown_{name} (is not|must be)"):
            teardown.arguments(SETTINGS | {name: value}, ["localhost"], "", check_mode=False)
