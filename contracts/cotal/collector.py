"""Keeping Python's cycle collector from walking objects that will never be garbage."""

import contextlib
import gc
from collections.abc import Iterator

_YOUNG_OBJECTS = 20_000
"""At the default of 700, collecting takes a fifth of the time of starting a thousand agents."""


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """For a program's imports. What they make is left out of all later collections."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
        gc.enable()
