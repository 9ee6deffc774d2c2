"""What the manager does to hold less memory."""

import pytest

from cotal.models.launch import Launch
from cotal_manager.app import memory
from cotal_manager.compact import compact
from cotal_manager.lifecycle.rows import Spec


def spec(alias, *command):
    launch = Launch(command=list(command), cwd="/")
    return Spec(alias=alias, desired="running", run=1, launch=launch)


def test_decoded_rows_share_a_launch_only_if_it_is_the_same():
    written = [spec("a", "sleep", "1"), spec("b", "sleep", "1"), spec("c", "sleep", "2")]
    a, b, c = read = [Spec.model_validate_json(row.encode()) for row in written]
    assert read == written
    assert a.launch is b.launch is not c.launch


def test_a_copy_of_a_compact_model_changes_no_other():
    a, b = compact(spec("a", "true")), compact(spec("b", "true"))
    assert a.model_fields_set is b.model_fields_set
    assert "sessions_from" in a.model_copy(update={"sessions_from": 1}).model_fields_set
    assert b.model_fields_set == spec("b", "true").model_fields_set


@pytest.mark.parametrize(
    ("since_tidying_s", "lately_s", "is_due"),
    [(0.1, 0.01, False), (2, 0.01, True), (2, 2, False), (6, 2, True)],
    ids=["idle", "after-a-burst", "during-a-burst", "never-quiet"],
)
def test_memory_is_given_back_after_a_burst_and_not_during_one(since_tidying_s, lately_s, is_due):
    assert memory.is_due(since_tidying_s=since_tidying_s, lately_s=lately_s) is is_due
