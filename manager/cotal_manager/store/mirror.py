"""This home's own copy of the little that must outlive a store which loses data."""

import contextlib
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import ValidationError

from cotal import files
from cotal.models.base import Wire

W = TypeVar("W", bound=Wire)


class Mirror(Generic[W]):
    """With no path, it lasts only as long as the object."""

    def __init__(self, model: type[W], path: Path | None = None) -> None:
        self._path = path
        self._unsaved = False
        self.value: W | None = None
        if path is not None:
            with contextlib.suppress(OSError, ValidationError):
                self.value = model.model_validate_json(path.read_bytes())

    def keep(self, value: W) -> None:
        """It is the second copy, so a full disk does not fail the work that made the first."""
        self._unsaved |= value != self.value
        if self._unsaved and self._path is not None:
            with contextlib.suppress(OSError):
                self._path.parent.mkdir(mode=0o700, exist_ok=True)
                files.replace(self._path, value.encode(), durable=False)
                self._unsaved = False
        self.value = value
