"""The outbox's files, with real writers."""

import fcntl
import subprocess
import sys

from cotal_keeper import outbox
from cotal_keeper.outbox import EntryState, Outbox, event

WRITER = """
import pathlib, sys
from cotal_keeper.outbox import Outbox, event
box = Outbox(pathlib.Path(sys.argv[1]), sys.argv[2])
for number in range(5000):
    assert box.append(event(sys.argv[2], number=number))
"""


def test_no_entry_is_lost_or_reordered_when_files_are_sealed_under_two_writers(tmp_path):
    box, found, files = Outbox(tmp_path / "outbox", "manager"), {"a": [], "b": []}, 0
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, box.folder, n]) for n in found]
    for _ in range(10**7):
        over = all(writer.poll() is not None for writer in writers)
        for sealed in box.sealed() or filter(None, [box.seal(files + 1)]):
            if outbox.close(sealed):
                for fields in (entry.fields() for entry in outbox.entries(sealed)):
                    found[fields["kind"]].append(fields["number"])
                sealed.unlink()
                files += 1
        if over and not list(box.unsent()):
            break
    assert found == {name: list(range(5000)) for name in "ab"}


def test_a_sealed_file_is_not_read_while_a_writer_has_it(tmp_path):
    (box := Outbox(tmp_path, "manager")).append(event("a"))
    with (tmp_path / "current").open("ab") as writer:
        fcntl.flock(writer, fcntl.LOCK_SH)
        assert not outbox.close(sealed := box.seal(1))
    assert outbox.close(sealed)


def test_an_entry_is_settled_once_and_wherever_it_has_moved(tmp_path):
    box = Outbox(tmp_path, "manager")
    entry = box.append(event("a"), EntryState.PREPARED)
    box.seal(1)
    box.append(event("b"), EntryState.PREPARED)
    box.settle(entry, EntryState.COMMITTED, 42)
    box.settle(entry, EntryState.ABANDONED)
    assert [(e.state, e.fields().get("revision")) for e in box.unsent()] == [
        (EntryState.COMMITTED, 42),
        (EntryState.PREPARED, None),
    ]


def test_past_its_bound_entries_are_counted_and_then_recorded_as_a_gap(tmp_path):
    (box := Outbox(tmp_path, "keeper")).append(event("before"))
    with (tmp_path / "current").open("ab") as file:
        file.truncate(outbox.MAX_FILE_BYTES - 1)
    assert [box.append(event("lost")) for _ in range(3)] == [None] * 3
    box.seal(1).unlink()
    box.append(event("after"))
    gap, after = (entry.fields() for entry in box.unsent())
    assert gap["detail"] == "the keeper lost 3 of its entries: the outbox was full"
    assert (after["kind"], Outbox(tmp_path, "keeper").problem) == ("after", None)
