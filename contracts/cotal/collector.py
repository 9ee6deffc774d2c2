"""Keeping Python's cycle collector from walking objects that will never be garbage."""

import contextlib
import gc
from collections.abc import Iterator

_YOUNG_OBJECTS = 20_000
"""At the default of 700, collecting takes a fifth of the time of starting a thousand agents."""
_OLDER_THRESHOLDS = (0, 1)
"""These count collections of the generation below, so they must fall as that one's rises.

With these, all generations are looked at after 100,000 new objects, about as by default. Left at
10 each it takes millions, and every closed connection to the broker is a cycle that waits so long.
"""


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """For a program's imports. What they make is left out of all later collections."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS, *_OLDER_THRESHOLDS)
        gc.enable()
