"""The file in which a host's journal keeps its position."""

import contextlib
from pathlib import Path

from pydantic import ValidationError

from cotal import files
from cotal.models.base import Count, Wire
from cotal_manager.features.history.stream import Cursor


class JournalPosition(Wire):
    lineage: str | None = None
    """None before the first lineage begins, and after a rollback."""
    archived: Count | None = None
    """How many pending entries a rollback archived. None unless the journal is rolled back."""
    stream: str | None = None
    loss: str | None = None
    """The ids of the history, and of the store's last loss, when the lineage began."""
    cursor: Cursor = Cursor()
    receipt: Count = 0
    """The sequence of the last delivery."""


class Bookmark:
    """The file is not synced, because the host's last batch holds a second copy of the cursor."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.position = JournalPosition()
        with contextlib.suppress(OSError, ValidationError):
            self.position = JournalPosition.model_validate_json(path.read_bytes())

    def move(self, **changes: object) -> None:
        if (position := self.position.model_copy(update=changes)) != self.position:
            self.position = position  # First, so that no work is repeated if saving fails.
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            files.replace(self._path, position.encode(), durable=False)
