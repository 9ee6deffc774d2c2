"""This home's own copy of the little that must outlive a store which loses data."""

import contextlib
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import ValidationError

from cotal import files
from cotal.models.base import Wire

W = TypeVar("W", bound=Wire)


class Mirror(Generic[W]):
    """A value that is saved to a file. With no path, it lasts only as long as the object."""

    def __init__(self, model: type[W], path: Path | None = None) -> None:
        self._path = path
        self._unsaved = False
        self.value: W | None = None
        if path is not None:
            with contextlib.suppress(OSError, ValidationError):
                self.value = model.model_validate_json(path.read_bytes())

    def keep(self, value: W) -> None:
        """Save the value if the disk allows. It is a second copy, so a failure stops no work."""
        self._unsaved |= value != self.value
        if self._unsaved and self._path is not None:
            with contextlib.suppress(OSError):
                self._path.parent.mkdir(mode=0o700, exist_ok=True)
                files.replace(self._path, value.encode(), durable=False)
                self._unsaved = False
        self.value = value
