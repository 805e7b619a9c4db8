"""The pure decisions of the role's modules."""

from datetime import datetime, timedelta

import pytest
from ansible_collections.sluice.lb.plugins.module_utils import aws_events, instance_plan

DEADLINE = 600


@pytest.mark.parametrize(
    ("state", "asked", "now", "verdict"),
    [
        ("running", "refused", 0, None),
        ("stopped", "never", 0, "start"),
        ("stopped", "never", DEADLINE, "start"),
        ("stopped", "refused", 0, "cannot_start"),
        ("stopped", "at 0", 59, "wait"),
        ("stopped", "at 0", 60, "cannot_start"),
        ("stopping", "never", DEADLINE - 1, "wait"),
        ("stopping", "never", DEADLINE, "cannot_start"),
        ("pending", "refused", 0, "wait"),
        ("pending", "at 0", DEADLINE, "wait"),
    ],
)
def test_what_becomes_of_an_instance(state, asked, now, verdict):
    started, refused = {"i": 0} if asked == "at 0" else {}, {"i": "No"} if asked == "refused" else {}
    plan = instance_plan.plan([instance_plan.Instance("i", state)], started, refused, now, DEADLINE)
    assert [name for name, ids in plan._asdict().items() if ids] == ([verdict] if verdict else [])


def test_only_an_answer_about_the_instance_is_a_refusal():
    codes = ["IncorrectSpotRequestState", "UnsupportedOperation", "RequestLimitExceeded", "AuthFailure", "502", ""]
    assert list(filter(instance_plan.is_refusal, codes)) == codes[:2]


@pytest.mark.parametrize(
    ("own", "partition", "others"),
    [
        ("eu-west-1", "aws", ["us-east-1"]),
        ("us-east-1", "aws", []),
        ("us-gov-east-1", "aws-us-gov", ["us-gov-west-1"]),
        ("us-iso-west-1", "aws-iso", []),
    ],
)
def test_global_events_are_sought_within_the_partition(own, partition, others):
    assert aws_events.regions(own, partition) == [own, *others]


@pytest.mark.parametrize(("age", "covered", "warnings"), [(1, 1, 0), (90, 90, 0), (91, 90, 1)])
def test_the_lookup_goes_back_90_days_at_most(age, covered, warnings):
    now = datetime(2030, 1, 1)
    since, said = aws_events.window(now - timedelta(days=age), now)
    assert ((now - since).days, len(said)) == (covered, warnings)
