"""The one file in which a host's journal keeps its place."""

import contextlib
from pathlib import Path

from pydantic import ValidationError

from cotal import files
from cotal.models.base import Count, Wire
from cotal_manager.features.history.stream import Cursor


class JournalPosition(Wire):
    lineage: str | None = None
    """None before the first, and after a rollback."""
    archived: Count | None = None
    """After a rollback: how many pending entries went with it."""
    stream: str | None = None
    loss: str | None = None
    """The ids of the history, and of the store's last loss, when the lineage began."""
    cursor: Cursor = Cursor()
    receipt: Count = 0
    """The sequence of the last delivery."""


class Bookmark:
    """It is not synced: the history's last batch is a second copy of the cursor."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.place = JournalPosition()
        with contextlib.suppress(OSError, ValidationError):
            self.place = JournalPosition.model_validate_json(path.read_bytes())

    def move(self, **changes: object) -> None:
        if (place := self.place.model_copy(update=changes)) != self.place:
            self.place = place  # Even if it cannot be saved, what it stands for is not repeated.
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            files.replace(self._path, place.encode(), durable=False)
