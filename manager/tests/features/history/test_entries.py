"""Entries that are too large to deliver whole, or whose write was never proved."""

from datetime import UTC, datetime

from pydantic_core import to_json

from cotal.models.launch import Launch
from cotal_manager.features.history import entries
from cotal_manager.features.history.parity import Fold, Trace
from cotal_manager.lifecycle.rows import Slot


def test_a_change_that_was_cut_from_an_entry_is_no_drift():
    first = Slot(
        write_id="one",
        alias="a",
        lifecycle_uid="0" * 32,
        actor="U" + "A" * 55,
        instance="i",
        host="h",
        phase="active",
        launch=Launch(command=["true"], cwd="/"),
        run=1,
        created_at=datetime.now(UTC),
        detail="short",
    )
    second = first.model_copy(update={"write_id": "two", "detail": "long" * 1000})
    cut, _ = entries.cut_to_fit(entries.transition(first, second, 1, None) | {"revision": 2}, 1000)
    assert len(to_json(cut)) <= 1000

    trace = Trace(second, 2)
    trace.take(cut)
    trace.take(entries.transition(None, first, 0, None) | {"revision": 1})
    assert trace.whole and trace.drift(-1) is None


def test_an_unproved_write_whose_id_is_all_digits_is_no_missing_row():
    fold = Fold({})
    fold.take({"kind": "provisioning", "alias": "a", "writeId": "0123456789012345"})
    assert fold.missing == []
