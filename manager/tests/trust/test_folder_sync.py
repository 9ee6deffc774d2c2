"""A sync of the broker's folder skips a file only if it cannot have changed."""

import time

import pytest

from cotal import files
from cotal_manager.trust.folder_sync import FolderSync


@pytest.fixture
def synced_by_a_run(tmp_path, monkeypatch):
    """Return a function that syncs the folder, at a time after its last change, and names what."""
    (tmp_path / "block").write_text("old")
    folder_sync = FolderSync(tmp_path)

    def run(seconds_later):
        names = set()
        changed_ns = max(path.stat().st_ctime_ns for path in (tmp_path, *tmp_path.iterdir()))
        with monkeypatch.context() as patch:
            patch.setattr(files, "sync", lambda path: names.add(path.name))
            patch.setattr(time, "time_ns", lambda: changed_ns + seconds_later * 10**9)
            folder_sync.run()
        return names

    return run


def test_a_settled_file_is_synced_again_only_once_it_has_changed(synced_by_a_run, tmp_path):
    assert synced_by_a_run(60) == {"block", tmp_path.name}
    assert synced_by_a_run(60) == set()
    (tmp_path / "block").write_text("longer")
    assert synced_by_a_run(60) == {"block"}


@pytest.mark.parametrize("seconds_later", [0, -3600], ids=["just-written", "clock-set-back"])
def test_a_file_that_could_change_unseen_is_synced_each_time(synced_by_a_run, seconds_later):
    assert "block" in synced_by_a_run(seconds_later) & synced_by_a_run(seconds_later)
